"""Centre a kernel on one row, which no statistic sees, so that it can be factored."""

import dataclasses

from kstat import _engine
from kstat._data import Table
from kstat._engine import Points
from kstat._utils import Array
from kstat.kernels import Kernel

CANDIDATES = 64


def anchored(points: Points, anchor: Points) -> Points:
    """k(x, y) − k(x, a) − k(a, y) + k(a, a), positive semidefinite even if k is −‖x − y‖."""
    own = _engine.paired(anchor, anchor)[0, 0]
    return points.minus_offsets(_engine.matrix(anchor, points)[0, 0] - own / 2)


def most_central(points: Points) -> Array:
    """The position, in an array, of the row nearest to the kernel mean, among a few spaced ones."""
    step = -(-len(points) // CANDIDATES)
    block = _engine.matrix(points[::step], points[::step])[0]
    return step * (block.diagonal() - 2 * block.mean(axis=1)).argmin(keepdims=True)


@dataclasses.dataclass(frozen=True, eq=False)
class _Anchored(Kernel):
    kernel: Kernel
    anchor: Points

    def _embed(self, table: Table) -> Points:
        return anchored(self.kernel._embed(table), self.anchor)


def semidefinite(kernel: Kernel, pilot: Table) -> Kernel:
    """A kernel with the same statistics that can be factored, and rounds little far from 0."""
    centred = kernel._centred(pilot)
    if centred == kernel:
        return kernel
    few = centred._embed(pilot.rows(slice(CANDIDATES)))
    return _Anchored(centred, few[most_central(few)])
