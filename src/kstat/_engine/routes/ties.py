"""Any kernel on rows that repeat: one pass over the distinct rows, weighted by their counts."""

import math
from collections.abc import Sequence

import numpy as np

from kstat._engine import tiles
from kstat._engine.points import Moment, Points, Total, pair_cost
from kstat._engine.routes.base import NANOSECOND, Groups
from kstat._engine.routes.terms import Declined
from kstat._utils import Array, hash_rows, interruptible, progress_bar

SAMPLE_SIZE = 6.0  # times √n: if merging would drop 30% of the rows, it holds 10 equal pairs
MAX_COUNTS = 2**23  # groups × distinct rows
BLOCK_VALUES = 2**21
FEW_GROUPS = 8  # up to here, each group's counts are the weights of one moment


def _hashes(points: Points) -> Array:
    hashes = np.zeros(len(points), np.uint64)
    for array in points.arrays:
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += hash_rows(array)
    return hashes


def _moments(points: Points, wanted: Sequence[Moment]) -> Array:
    triangle = np.array([[0, len(points), 0, len(points), 1]])
    return tiles.moments(points, points, triangle, wanted)


def _may_repeat(points: Points, most: float) -> bool:
    """Whether a sample has nearly as many equal pairs as `most` distinct rows would give it."""
    n = len(points)
    size = int(SAMPLE_SIZE * math.sqrt(n))
    if 2 * size > n:
        return True
    rows = np.random.default_rng(0).choice(n, size, replace=False, shuffle=False)

    def repeats(keys: Array) -> bool:
        counts = np.unique(keys, return_counts=True)[1]
        return (counts * (counts - 1)).sum() >= 0.25 * (n / most - 1) * size**2 / n

    # One column without ties settles it, and much sooner.
    return repeats(points.arrays[0][rows, 0]) and repeats(_hashes(points[rows]))


class Ties:
    """A plan for some moments, or for each output's table of sums over `groups` groups."""

    routes = frozenset({"ties"})

    def __init__(
        self, points: Points, wanted: Sequence[Moment], groups: int, budget: float
    ) -> None:
        n, width = len(points), sum(array.shape[1] for array in points.arrays)
        linear = NANOSECOND * (3e5 + n * (40 + 10 * width + 10 * len(wanted)))
        if groups > FEW_GROUPS:  # blocks are written to memory and read back
            square = (pair_cost(points, 0) + len(wanted) * (40 + groups)) / 2
        else:
            square = pair_cost(points, 2 * len(wanted) * max(groups, 1)) / 2
        most = min(
            math.sqrt(max(budget - linear, 0) / square),
            MAX_COUNTS / max(groups, 1) if groups else n,
        )
        if most < 1 or not _may_repeat(points, most):
            raise Declined
        hashes = _hashes(points)
        self.order = interruptible(np.argsort, hashes)
        hashes = hashes[self.order]
        self.starts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
        if len(self.starts) > most:
            raise Declined
        self.points, self.wanted = points, wanted
        self.cost = linear + square * len(self.starts) ** 2

    def _merge(self) -> tuple[Points, Array]:
        """The distinct rows, and each row's place among them."""
        n, distinct = len(self.order), self.points[self.order[self.starts]]
        codes = np.empty(n, np.int64)
        codes[self.order] = np.arange(len(distinct)).repeat(np.diff(self.starts, append=n))
        for array, merged in zip(self.points.arrays, distinct.arrays, strict=True):
            step = BLOCK_VALUES // array.shape[1] + 1
            for start in range(0, n, step):
                rows = slice(start, start + step)
                if not np.array_equal(array[rows], merged[codes[rows]], equal_nan=True):
                    raise Declined  # two different rows have one hash
        return distinct, codes

    def moments(self) -> Array:
        distinct, codes = self._merge()
        ones = np.ones(len(codes))
        weights = [ones if moment.weights is None else moment.weights for moment in self.wanted]
        totals = [np.add.reduceat(line[self.order], self.starts) for line in weights]
        merged = [Moment(m.factors, True, t) for m, t in zip(self.wanted, totals, strict=True)]
        between = _moments(distinct, merged)
        own = tiles.paired(distinct, distinct)
        sums = np.empty((len(self.wanted), len(codes)))
        for at, moment in enumerate(self.wanted):
            # A row still meets its copies; only its pair with itself is left out.
            within = own[list(moment.factors)].prod(axis=0)[codes]
            sums[at] = between[at][codes] + within * (totals[at][codes] - weights[at])
            if isinstance(moment, Total) and not moment.mirrored:
                sums[at] /= 2
        return sums

    def tables(self, sizes: Array) -> Array:
        distinct, codes = self._merge()
        count, groups = len(distinct), len(sizes)
        cells = Groups.of(sizes).labels * count + codes
        counts = np.bincount(cells, minlength=groups * count).reshape(groups, count).astype(float)
        own = tiles.paired(distinct, distinct)
        tables = np.array([-np.diag((counts * line).sum(axis=1)) for line in own])
        if groups <= FEW_GROUPS:
            wanted = [Moment((k,), True, line) for k in range(len(own)) for line in counts]
            images = _moments(distinct, wanted).reshape(len(own), groups, count)
            images += own[:, None] * counts
            return tables + [[(counts * image).sum(axis=1) for image in each] for each in images]
        step = math.isqrt(BLOCK_VALUES // len(own))
        with progress_bar("kernel sums") as report:
            for top in range(0, count, step):
                for left in range(top, count, step):
                    rows, columns = slice(top, top + step), slice(left, left + step)
                    blocks = tiles.matrix(distinct[rows], distinct[columns])
                    for table, block in zip(tables, blocks, strict=True):
                        part = tiles.matmul(
                            counts[:, rows], tiles.matmul(counts[:, columns], block)
                        )
                        table += part if left == top else part + part.T
                report(1 - (max(count - top - step, 0) / count) ** 2)
        return tables
