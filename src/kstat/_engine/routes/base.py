"""What the routes share: the unit of cost, the rows' columns, and what a core must answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._engine.points import Points
from kstat._engine.routes.terms import Factor
from kstat._utils import Array, interruptible

# Costs are in the tile engine's multiply-adds. In one of the nanoseconds that the routes count, it
# did 20 on the same AVX2 core; it gains more than they do from wider vectors and further cores.
NANOSECOND = 40.0


def compact(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and each row's place among them."""
    if keys.dtype.kind == "i" and 0 <= keys.min() <= keys.max() < 4 * len(keys):
        present = np.bincount(keys) > 0  # ten times as fast as sorting
        return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
    return interruptible(np.unique, keys, return_inverse=True)


class Groups(NamedTuple):
    """Consecutive runs of rows."""

    starts: Array
    labels: Array  # one for each row

    @staticmethod
    def of(sizes: Array) -> "Groups":
        return Groups(np.cumsum(sizes) - sizes, np.arange(len(sizes)).repeat(sizes))

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)


class Columns:
    """The rows of one call. Sorting is done on first use, and once for all cores."""

    def __init__(self, points: Points) -> None:
        self.arrays, self.n = points.arrays, len(points)
        self._segments: dict[tuple[Factor, ...], Array] = {}
        self._orders: dict[tuple[object, ...], Array] = {}

    def values(self, factor: Factor, rows: slice | Array = slice(None)) -> Array:
        return self.arrays[factor.source][:, factor.column][rows].astype(np.float64, copy=False)

    def segments(self, equal: tuple[Factor, ...]) -> Array:
        """Codes that are the same where all those columns are."""
        if equal not in self._segments:
            levels, codes = compact(self.values(equal[0]))
            if equal[1:]:
                codes = compact(self.segments(equal[1:]) * len(levels) + codes)[1]
            self._segments[equal] = codes
        return self._segments[equal]

    def order(self, factor: Factor | None, equal: tuple[Factor, ...] = ()) -> Array:
        """The rows by segment, then by the factor's column."""
        key = factor and factor[1:3], equal
        if key not in self._orders:
            order = self.order(factor) if factor and equal else None
            if order is not None:
                order = order[interruptible(np.argsort, self.segments(equal)[order], kind="stable")]
            else:
                order = interruptible(
                    np.argsort, self.values(factor) if factor else self.segments(equal)
                )
            self._orders[key] = order
        return self._orders[key]


class Summer:
    """Sums of one core over the pairs i ≠ j. Making one is cheap: the work starts on first use."""

    routes: Sequence[str] = ()
    cost = 0.0  # of the number of products or tables that it was made for

    def product(self, weights: Array) -> Array:
        """[j]: the sum over i ≠ j of weights[i]·core(i, j)."""
        raise NotImplementedError

    def half_product(self, weights: Array) -> Array:
        """The same, with each pair credited once: to a row that the weights have no say in."""
        return self.product(weights) / 2

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        """[a, b]: `half_product` of left within group a, times right and summed within group b."""
        members = (groups.labels == a for a in range(len(groups.starts)))
        return np.array([groups.sum(self.half_product(left * m) * right) for m in members])


class Constant(Summer):
    """The core 1."""

    def __init__(self, n: int, uses: int) -> None:
        self.cost = 3 * NANOSECOND * n * uses

    def product(self, weights: Array) -> Array:
        return weights.sum() - weights

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        return (
            np.outer(groups.sum(left), groups.sum(right)) - np.diag(groups.sum(left * right))
        ) / 2
