"""Cores with a kink at gap 0, of one or two columns: Laplacian, Matérn, Distance and Delta."""

import functools
import math

import numpy as np

from kstat._engine.routes.base import NANOSECOND, Columns, Groups, Summer
from kstat._engine.routes.terms import Core, Declined, Factor
from kstat._ext import scans
from kstat._utils import Array, thread_count

MAX_POWER = 8  # as in kstat_ext/scans.pyx
MAX_SPAN = 1e30  # in scaled units, so that no power of a gap overflows


def _describe(factor: Factor, values: Array) -> dict[str, float]:
    """A Kink of kstat_ext/scans.pyx."""
    if not (float(values.max()) - float(values.min())) * factor.scale < MAX_SPAN:
        raise Declined
    centre = np.median(values[:: len(values) // 64 + 1])
    return {"scale": factor.scale, "rate": factor.rate, "power": factor.power, "centre": centre}


class _Sorted(Summer):
    """A scan credits each pair to its later row; a scan backwards does the other half."""

    routes = ("sorting",)

    @property
    def order(self) -> Array:
        raise NotImplementedError

    def _scan(self, weights: Array, backwards: bool) -> Array:
        raise NotImplementedError

    def _unsorted(self, weights: Array, both_ways: bool) -> Array:
        weights = weights[self.order]
        sums = self._scan(weights, False)
        if both_ways:
            sums += self._scan(weights[::-1].copy(), True)[::-1]
        weights[self.order] = sums
        return weights

    def product(self, weights: Array) -> Array:
        return self._unsorted(weights, True)

    def half_product(self, weights: Array) -> Array:
        return self._unsorted(weights, False)


class Line(_Sorted):
    """At most one kink, within the rows that are equal in some columns."""

    def __init__(self, columns: Columns, kinks: Core, equal: Core, uses: int, groups: int) -> None:
        self.columns, self.factor, self.equal = columns, kinks[0] if kinks else None, equal
        power = kinks[0].power if kinks else 0
        if power > MAX_POWER:
            raise Declined
        each = 40 + 0.3 * groups * (power + 1)
        self.cost = NANOSECOND * (1e5 + columns.n * (30 + 80 * len(equal) + uses * each))

    @property
    def order(self) -> Array:
        return self.columns.order(self.factor, self.equal)

    @functools.cached_property
    def _line(self) -> tuple[Array, Array | None, dict[str, float]]:
        factor = self.factor or Factor("kink", 0)
        values = (
            self.columns.values(factor, self.order) if self.factor else np.zeros(len(self.order))
        )
        segments = self.columns.segments(self.equal)[self.order] if self.equal else None
        return values, segments, _describe(factor, values)

    def _scan(self, weights: Array, backwards: bool) -> Array:
        values, segments, kink = self._line
        if backwards:
            values, kink = -values[::-1], kink | {"centre": -kink["centre"]}
            segments = None if segments is None else segments[::-1].copy()
        return scans.scan(values, segments, kink, weights)

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        ordered = (array[self.order] for array in (left, right, groups.labels))
        weights, factors, labels = ordered
        return scans.scan(*self._line, weights, factors, labels, len(groups.starts)).T


class Plane(_Sorted):
    """Two kinks."""

    def __init__(self, columns: Columns, kinks: Core, uses: int, groups: int) -> None:
        if max(factor.power for factor in kinks) > 1:
            raise Declined
        self.columns, self.kinks = columns, kinks
        level = 40 if any(factor.rate for factor in kinks) else 14  # nanoseconds a row
        each = level * math.log2(columns.n + 1) * max(groups, 1)
        self.cost = NANOSECOND * (1e5 + columns.n * (40 + uses * each))

    @property
    def order(self) -> Array:
        return self.columns.order(self.kinks[0])

    def _scan(self, weights: Array, backwards: bool) -> Array:
        x, y = (self.columns.values(factor, self.order) for factor in self.kinks)
        if backwards:
            x, y = -x[::-1], y[::-1].copy()
        across, along = map(_describe, self.kinks, (x, y))
        return scans.scan_plane(x, y, across, along, weights, thread_count())
