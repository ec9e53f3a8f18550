"""Nyström's feature map: a few landmark rows, and the whitening of the kernel between them.

Landmarks come from uniformly drawn rows of the pool, blind to which sample a row is in and to its
partner. A permutation test on the features is therefore as exact as one on the kernel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._input import Table, pool
from kstat._points import Array, Points
from kstat.gram import _door
from kstat.gram._anchor import semidefinite
from kstat.gram._lowrank import pivoted_cholesky
from kstat.kernels import Kernel
from kstat.nulls._centred import u_centre

PILOT_ROWS = 512  # among which landmarks are chosen, and four more for each of those
SCOUT_FROM = 2**17  # rows; with fewer, a cluster that the pilot misses is too small to matter
SCOUT_SHARE = 32  # one row in this many is searched for clusters that the pilot missed...
SCOUT_ROWS, SCOUT_CELLS = 2**16, 2**24  # ...within these limits
SUSPECTS = 512  # the worst explained of them...
MAX_SCOUTED = 32  # ...of which up to this many become landmarks
SLAB_ROWS = 2048  # whose features are formed at once, to stay in cache


def draw_rows(total: int, count: int, rng: np.random.Generator) -> Array:
    """Distinct row numbers in random order; all of them if there are too few."""
    return rng.choice(total, min(count, total), replace=False)


class FeatureMap(NamedTuple):
    """φ(x) = whitening @ k(landmarks, x), so that φ(x)·φ(y) approximates k(x, y)."""

    kernel: Kernel
    landmarks: Points
    rows: Array  # where the landmarks are in the pool
    whitening: Array

    @property
    def rank(self) -> int:
        return len(self.rows)

    @property
    def is_stationary(self) -> bool:
        """Whether k(x, x) seems to be the same for every row."""
        own = _door.paired(self.landmarks, self.landmarks)[0]
        return self.rank > 1 and bool((own == own[0]).all())

    def embed(self, table: Table) -> Points:
        return self.kernel._embed(table)

    def whiten(self, values: Array) -> Array:
        """[i, feature], from kernel values or their sums as [i, landmark]."""
        return _door.matmul(values, self.whitening)

    def features(self, points: Points) -> Array:
        """[row, feature]."""
        return self.whiten(_door.matrix(points, self.landmarks)[0])

    def squared_norms(self, points: Points) -> Array:
        """‖φ‖² of each row."""
        starts = range(0, len(points), SLAB_ROWS)
        slabs = (self.features(points[at : at + SLAB_ROWS]) for at in starts)
        return np.concatenate([np.einsum("if,if->i", slab, slab) for slab in slabs])

    def sums(self, points: Points, sizes: Array) -> Array:
        """[group, landmark]: kernel sums over consecutive groups, not yet whitened."""
        return _door.group_sums(points, sizes, self.landmarks, np.ones(self.rank, np.int64))[0]

    def residual(self, table: Table) -> float:
        """The norm of the kernel matrix that the features miss, over that of the centred matrix.

        It is the noise of a test of the missed part, relative to that of the exact test. The rows
        must not be those that the landmarks were chosen from.
        """
        points = self.embed(table)
        features, whole = self.features(points), _door.matrix(points, points)[0]
        missed = whole - _door.matmul(features, features)
        if np.trace(missed) <= 1e-5 * np.trace(whole):
            return 0.0
        part, everything = _centred_norm(missed), _centred_norm(whole)
        return part / everything if part < everything else 1.0


def _centred_norm(block: Array) -> float:
    return float(np.sqrt(u_centre(block)[1][0].sum()))


def fit_features(
    kernel: Kernel, tables: Sequence[Table], rank: int, tolerance: float, rng: np.random.Generator
) -> FeatureMap:
    """At most `rank` landmarks, and fewer once they leave only `tolerance` of the trace."""
    total = sum(table.n_rows for table in tables)
    rows = draw_rows(total, PILOT_ROWS + 4 * rank, rng)
    pilot = pool(tables, rows).gathered()
    kernel = semidefinite(kernel, pilot)
    points = kernel._embed(pilot)
    spare = min(rank // 8, MAX_SCOUTED) if total >= SCOUT_FROM else 0
    factor = pivoted_cholesky(points, rank - spare, tolerance, rng)
    if len(factor.pivots):
        found = FeatureMap(kernel, points[factor.pivots], rows[factor.pivots], factor.whitening())
    else:  # the kernel is 0 on the whole pilot
        found = FeatureMap(kernel, points[:1], rows[:1], np.zeros((1, 1)))
    return _scout(found, tables, min(rank - found.rank, MAX_SCOUTED), rng) if spare else found


def _scout(
    found: FeatureMap, tables: Sequence[Table], count: int, rng: np.random.Generator
) -> FeatureMap:
    """Add landmarks where unexplained rows lie together: in rare clusters, not at lone outliers."""
    total = sum(table.n_rows for table in tables)
    size = min(total // SCOUT_SHARE, SCOUT_ROWS, max(SCOUT_CELLS // tables[0].n_columns, SUSPECTS))
    rows = draw_rows(total, size, rng)
    points = found.embed(pool(tables, rows))
    own = _door.paired(points, points)[0]
    worst = np.argsort(found.squared_norms(points) - own, kind="stable")[:SUSPECTS]
    rows, points, floor = rows[worst], points[worst], 1e-4 * np.maximum(own[worst], own.mean())
    known = found.features(points)
    missed = _door.matrix(points, points)[0] - _door.matmul(known, known)
    whitening, known = np.pad(found.whitening, (0, count)), np.pad(known, [(0, 0), (0, count)])
    taken = []
    # Cholesky steps, each at the row that explains most of the others.
    for at in range(found.rank, found.rank + count):
        diagonal = np.diagonal(missed)
        if not (usable := np.flatnonzero(diagonal > floor)).size:
            break
        best = usable[(np.einsum("ij,ij->i", missed, missed)[usable] / diagonal[usable]).argmax()]
        whitening[at] = -np.einsum("j,jk->k", known[best], whitening)
        whitening[at, at] = 1
        whitening[at] /= np.sqrt(diagonal[best])
        known[:, at] = missed[best] / np.sqrt(diagonal[best])
        missed -= np.outer(known[:, at], known[:, at])
        taken.append(best)
    rank, chosen = found.rank + len(taken), np.array(taken, np.int64)
    return found._replace(
        landmarks=Points.concatenate([found.landmarks, points[chosen]]),
        rows=np.r_[found.rows, rows[chosen]],
        whitening=whitening[:rank, :rank].copy(),
    )
