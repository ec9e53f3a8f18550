"""Ways to choose the landmarks of a Nyström map.

`fit_features` draws them uniformly from the pool, blind to which sample a row is in and to its
partner. A permutation test on the features is therefore as exact as one on the kernel.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._data import Table, pooled_rows
from kstat._engine import Points
from kstat._features.anchor import semidefinite
from kstat._features.nystrom import NystromMap
from kstat._linalg import eigen, greedy_cholesky, matmul, pivoted_cholesky
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat.kernels import Kernel

FAINT = 1e-7  # of the largest eigenvalue
PILOT_ROWS = 512  # among which landmarks are chosen, and four more for each of those
SCOUT_FROM = 2**17  # rows; with fewer, a cluster that the pilot misses is too small to matter
SCOUT_SHARE = 32  # one row in this many is searched for clusters that the pilot missed...
SCOUT_ROWS, SCOUT_CELLS = 2**16, 2**24  # ...within these limits
SUSPECTS = 512  # the worst explained of them...
MAX_SCOUTED = 32  # ...of which up to this many become landmarks


def greedy_map(candidates: Points, rank: int, tolerance: float) -> NystromMap:
    """Greedy pivots reach the edges of the data, where a regression needs them most."""
    block = _engine.matrix(candidates, candidates)[0]
    # A very wide kernel is nearly constant, and the tolerance must apply to what varies.
    size, spread = block.max(), (block.diagonal() + block[0, 0] - 2 * block[0]).max()
    floor = max(tolerance * min(size, spread), 1e-13 * size)
    # Under a narrow kernel many residuals are equal but for rounding, so earlier rows get an edge.
    edges = np.linspace(1 + 1e-6, 1, len(block))
    factor = greedy_cholesky(block * np.outer(edges, edges), floor, rank)
    return NystromMap(candidates[factor.pivots], factor.whitening() * edges[factor.pivots])


def eigen_map(landmarks: Points, rank: int) -> NystromMap:
    """Keep every landmark, and only the `rank` leading directions among them."""
    values, vectors = eigen(_engine.matrix(landmarks, landmarks)[0])
    values = np.abs(values)  # centring can leave one negative
    order = np.argsort(-values)[:rank]
    kept = order[values[order] >= FAINT * values.max()] if values.any() else order[:1]
    whitening = vectors[kept] / np.sqrt(values[kept, None] if values.any() else 1.0)
    return NystromMap(landmarks, np.ascontiguousarray(whitening))


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureMap(NystromMap):
    """A map that can also embed the rows of a table."""

    kernel: Kernel
    rows: Array  # where the landmarks are in the pool

    @property
    def is_stationary(self) -> bool:
        """Whether k(x, x) seems to be the same for every row."""
        own = _engine.paired(self.landmarks, self.landmarks)[0]
        return self.rank > 1 and bool((own == own[0]).all())

    def embed(self, table: Table) -> Points:
        return self.kernel._embed(table)


def fit_features(
    kernel: Kernel, tables: Sequence[Table], rank: int, tolerance: float, rng: Generator
) -> FeatureMap:
    """At most `rank` landmarks, and fewer once they leave only `tolerance` of the trace."""
    total = sum(table.n_rows for table in tables)
    rows = draw_rows(total, PILOT_ROWS + 4 * rank, rng)
    pilot = pooled_rows(tables, rows)
    kernel = semidefinite(kernel, pilot)
    points = kernel._embed(pilot)
    spare = min(rank // 8, MAX_SCOUTED) if total >= SCOUT_FROM else 0
    factor = pivoted_cholesky(points, rank - spare, tolerance, rng)
    if len(factor.pivots):
        found = FeatureMap(points[factor.pivots], factor.whitening(), kernel, rows[factor.pivots])
    else:  # the kernel is 0 on the whole pilot
        found = FeatureMap(points[:1], np.zeros((1, 1)), kernel, rows[:1])
    return _scout(found, tables, min(rank - found.rank, MAX_SCOUTED), rng) if spare else found


def _scout(found: FeatureMap, tables: Sequence[Table], count: int, rng: Generator) -> FeatureMap:
    """Add landmarks where unexplained rows lie together: in rare clusters, not at lone outliers."""
    total = sum(table.n_rows for table in tables)
    size = min(total // SCOUT_SHARE, SCOUT_ROWS, max(SCOUT_CELLS // tables[0].n_columns, SUSPECTS))
    rows = draw_rows(total, size, rng)
    points = found.embed(pooled_rows(tables, rows))
    own = _engine.paired(points, points)[0]
    worst = np.argsort(found.squared_norms(points) - own, kind="stable")[:SUSPECTS]
    rows, points, floor = rows[worst], points[worst], 1e-4 * np.maximum(own[worst], own.mean())
    known = found(points)
    missed = _engine.matrix(points, points)[0] - matmul(known, known)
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
    return dataclasses.replace(
        found,
        landmarks=Points.concatenate([found.landmarks, points[chosen]]),
        rows=np.r_[found.rows, rows[chosen]],
        whitening=whitening[:rank, :rank].copy(),
    )
