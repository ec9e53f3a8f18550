"""Nyström's feature map: a few landmark rows, and the whitening of the kernel between them.

Landmarks come from uniformly drawn rows of the pool, blind to which sample a row is in and to its
partner. A permutation test on the features is therefore as exact as one on the kernel.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._input import Table, pool
from kstat._points import Array, Operation, Points, Step
from kstat.gram import _door
from kstat.gram._lowrank import pivoted_cholesky
from kstat.kernels import Kernel

PILOT_ROWS = 1024  # or four for each landmark, if that is more
SCOUT_FROM = 2**17  # rows; with fewer, a cluster that the pilot misses is too small to matter
SCOUT_SHARE = 32  # one row in this many is searched for clusters that the pilot missed...
SCOUT_ROWS, SCOUT_CELLS = 2**16, 2**24  # ...within these limits
SCOUTED = 512  # the worst explained of them, among which the last landmarks are chosen
SLAB_ROWS = 2048  # whose features are formed at once, to stay in cache


@dataclasses.dataclass(frozen=True, eq=False)
class _Anchored(Kernel):
    """k(x, y) − k(x, a) − k(a, y) + k(a, a), positive semidefinite even if k is −‖x − y‖."""

    kernel: Kernel
    anchor: Points

    def _embed(self, table: Table) -> Points:
        points = self.kernel._embed(table)
        own = _door.paired(self.anchor, self.anchor)[0, 0]
        return points.minus_offsets(_door.matrix(points, self.anchor)[0, :, 0] - own / 2)


def _semidefinite(kernel: Kernel, pilot: Table) -> Kernel:
    """A kernel with the same statistics that can be factored, and rounds little far from 0."""
    centred = kernel._centred(pilot)
    if centred == kernel or (points := centred._embed(pilot)).n_outputs > 1:
        return kernel
    few = points[:64]
    gaps = _door.paired(few, few)[0] - 2 * _door.matrix(few, few)[0].mean(axis=1)
    return _Anchored(centred, few[gaps.argmin(keepdims=True)])


def draw_rows(total: int, count: int, rng: np.random.Generator) -> Array:
    """Distinct row numbers in random order; all of them if there are too few."""
    return rng.choice(total, min(count, total), replace=False)


class FeatureMap(NamedTuple):
    """φ(x) = whitening[output] @ k(landmarks, x), so that φ(x)·φ(y) approximates k(x, y)."""

    kernel: Kernel
    landmarks: Points
    rows: Array  # where the landmarks are in the pool
    whitening: Array  # [output, feature, landmark]

    @property
    def rank(self) -> int:
        return len(self.rows)

    def embed(self, table: Table) -> Points:
        return self.kernel._embed(table)

    def whiten(self, values: Array) -> Array:
        """[output, i, feature], from kernel values or their sums as [output, i, landmark]."""
        return np.stack([_door.matmul(v, w) for v, w in zip(values, self.whitening, strict=True)])

    def features(self, points: Points) -> Array:
        """[output, row, feature]."""
        return self.whiten(_door.matrix(points, self.landmarks))

    def squared_norms(self, points: Points) -> Array:
        """[output, row]: ‖φ‖²."""
        slabs = (
            self.features(points[at : at + SLAB_ROWS]) for at in range(0, len(points), SLAB_ROWS)
        )
        return np.concatenate([np.einsum("oif,oif->oi", slab, slab) for slab in slabs], axis=1)

    def sums(self, points: Points, sizes: Array) -> Array:
        """[output, group, landmark]: kernel sums over consecutive groups, not yet whitened."""
        return _door.group_sums(points, sizes, self.landmarks, np.ones(self.rank, np.int64))

    def residual(self, table: Table) -> float:
        """The norm of the kernel matrix that the features miss, over that of the centred matrix.

        It is the noise of a test of the missed part, relative to that of the exact test. The rows
        must be fresh ones. With several outputs it is the largest.
        """
        points = self.embed(table)
        features = self.features(points)
        shares = []
        for whole, part in zip(_door.matrix(points, points), features, strict=True):
            missed = whole - _door.matmul(part, part)
            if np.trace(missed) <= 1e-5 * np.trace(whole):
                missed[:] = 0
            has_missed, norms = missed.any(), []
            for block in (missed, whole):
                np.fill_diagonal(block, 0)
                means = block.sum(axis=1) / (len(block) - 1)
                block -= means + (means - means.mean())[:, None]
                np.fill_diagonal(block, 0)
                norms.append(np.sqrt(np.einsum("ij,ij->", block, block)))
            # Rows that resemble no other row give no norms to compare.
            shares.append(norms[0] / norms[1] if norms[0] < norms[1] else float(has_missed))
        return float(max(shares))


def _summed(points: Points) -> Points:
    """The sum of the outputs, whose landmarks must serve them all."""
    return Points((*points.steps, *[Step(Operation.ADD)] * (points.n_outputs - 1)), points.arrays)


def _whitened(kernel: Kernel, landmarks: Points, rows: Array) -> FeatureMap:
    """Each output keeps the landmarks that add to its span by more than rounding."""
    whitening = np.zeros((landmarks.n_outputs, len(rows), len(rows)))
    places = Points.metric(Operation.DOT, np.arange(len(rows), dtype=landmarks.dtype)[:, None])
    for output, block in enumerate(_door.matrix(landmarks, landmarks)):

        def look_up(a: Array, b: Array, block: Array = block) -> Array:
            return block[np.ix_(a[:, 0].astype(int), b[:, 0].astype(int))]

        one = Points((Step(Operation.GIVEN, function=look_up),), places.arrays)
        factor = pivoted_cholesky(one, len(rows), 0.0, np.random.default_rng(0))
        whitening[output][: len(factor.pivots), factor.pivots] = factor.whitening()
    return FeatureMap(kernel, landmarks, rows, whitening)


def fit_features(
    kernel: Kernel, tables: Sequence[Table], rank: int, tolerance: float, rng: np.random.Generator
) -> FeatureMap:
    """At most `rank` landmarks, and fewer once they leave only `tolerance` of the trace."""
    total = sum(table.n_rows for table in tables)
    rows = draw_rows(total, max(PILOT_ROWS, 4 * rank), rng)
    pilot = pool(tables, rows)
    kernel = _semidefinite(kernel, pilot)
    points = kernel._embed(pilot)
    spare = min(rank // 8, 32) if total >= SCOUT_FROM else 0
    factor = pivoted_cholesky(_summed(points), rank - spare, tolerance, rng)
    if not len(factor.pivots):  # the kernel is 0 on the whole pilot
        found = FeatureMap(kernel, points[:1], rows[:1], np.zeros((points.n_outputs, 1, 1)))
    else:
        whitening = factor.whitening()[None]
        found = FeatureMap(kernel, points[factor.pivots], rows[factor.pivots], whitening)
    if spare:
        found = _scout(found, tables, min(rank - found.rank, 32), tolerance, rng)
    if found.landmarks.n_outputs > len(found.whitening):
        return _whitened(kernel, found.landmarks, found.rows)
    return found


def _scout(
    found: FeatureMap,
    tables: Sequence[Table],
    count: int,
    tolerance: float,
    rng: np.random.Generator,
) -> FeatureMap:
    """Add landmarks where unexplained rows lie together: in rare clusters, not at lone outliers."""
    total = sum(table.n_rows for table in tables)
    size = min(total // SCOUT_SHARE, SCOUT_ROWS, max(SCOUT_CELLS // tables[0].n_columns, SCOUTED))
    rows = draw_rows(total, size, rng)
    points = found.embed(pool(tables, rows))
    joint = found._replace(landmarks=_summed(found.landmarks), whitening=found.whitening[:1])
    own = _door.paired(_summed(points), _summed(points))[0]
    worst = np.argsort(joint.squared_norms(_summed(points))[0] - own, kind="stable")[:SCOUTED]
    rows, points = rows[worst], points[worst]
    known = joint.features(_summed(points))[0]
    missed = _door.matrix(_summed(points), _summed(points))[0] - _door.matmul(known, known)
    floor = max(tolerance, 1e-4) * np.maximum(own[worst], own.mean())
    # Cholesky steps, each at the row that explains most of the others.
    whitening = np.pad(joint.whitening[0], (0, count))
    known = np.pad(known, [(0, 0), (0, count)])
    taken: list[int] = []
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
    landmarks = Points.concatenate([found.landmarks, points[chosen]])
    return FeatureMap(
        found.kernel,
        landmarks,
        np.r_[found.rows, rows[chosen]],
        whitening[None, :rank, :rank].copy(),
    )
