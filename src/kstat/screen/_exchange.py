"""The p-values of a screen whose rows are not independent, from the nulls of the single tests."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data import Table
from kstat._engine import Operation, Points, rounding
from kstat._statistics.centring import Centred, centre
from kstat._utils import Array, generator, progress_bar
from kstat.nulls import BlockPermutation, Permutation
from kstat.nulls._bins import permute_units
from kstat.nulls._memory import Series, memory
from kstat.nulls._order import CLEAR, LIKELY, Look, doubt_of_order, is_shared, note_on_series
from kstat.nulls._pvalues import Calibration
from kstat.nulls._runs import plan_runs
from kstat.nulls._unit_pairing import calibrate_series, permute_unit_pairing
from kstat.nulls._units import Binning, Units, bin_units, block_units, log_relabellings, note_if_few
from kstat.screen._levels import Column

RETESTED_BELOW = 0.25  # dependent rows make a p-value smaller, so a larger one stands
FIRST_RESAMPLES = 499  # and twenty times as many, while the p-value is near their floor
MAX_INDICATORS, KEPT_COLUMNS = 256, 64
SIGN_OF_SERIES = 1.0  # standard errors, in a column of a table that has shown clear ones


def _points(column: Column) -> Points:
    """A cell that is omitted is put at the mean, where it adds nothing."""
    if column.features is None and column.complete:
        return Points.metric(Operation.MISMATCH, column.codes[:, None].astype(np.float64)).apply(
            "indicator"
        )
    column = column.folded(MAX_INDICATORS)
    features = np.eye(len(column.counts)) if column.features is None else column.features
    features = features - np.einsum("i,ij->j", column.counts, features) / max(
        column.counts.sum(), 1
    )
    return Points.metric(Operation.DOT, np.vstack([features, 0 * features[:1]])[column.codes])


def _resolved(test: Callable[[int], Calibration], n_tests: int) -> float:
    """The log p-value, from as many resamples as a discovery among so many tests could need."""
    count = FIRST_RESAMPLES
    while (found := test(count)).pvalue * (count + 1) < 10 and count < max(100 * n_tests, 9000):
        count = 20 * (count + 1) - 1
    return found.log_pvalue


class Retest:
    """What the screen's tables call for, and the notes on it."""

    def __init__(self, tables: Sequence[Sequence[Table]], units: Units | None, rng: Any) -> None:
        self.units, self.rng = units, generator(rng, fixed=True)
        self.notes: list[str] = []
        self.looks = [
            Look.at(own, range(own[0].n_columns), sys.maxsize) for own in tables if units is None
        ]
        self.labels = [table for own in tables for table in own]

    def _series(self, look: Look, least: float) -> Array:
        """Which columns to test as series."""
        series = look.each > least
        if series.any():
            series[series] = look.fades(look.columns[series])
        return series

    def finish(self, retested: Array, doubted: Array, log_pvalue: Array) -> None:
        if retested.any():
            treatment = f"{retested.sum():,} of the tests allow for that"
            self.notes.append(note_on_series(self.labels, treatment))
        if (doubted & (log_pvalue < math.log(0.05))).any():
            self.notes.append(doubt_of_order(self.labels))

    def two_sample(self, coder: Callable[[int], Column], sizes: Array, log_pvalue: Array) -> Array:
        count = len(log_pvalue)
        if self.units is not None:
            binning = bin_units(self.units, sizes, "auto", self.rng)
            self.notes += note_if_few(log_relabellings(binning.bins), self.units.name)
            return np.array(
                [self._by_bins(_points(coder(k)), binning, count) for k in range(count)]
            )
        if not self.looks or (look := self.looks[0]).evidence <= CLEAR:
            return log_pvalue
        series = self._series(look, SIGN_OF_SERIES) & look.has_blocks
        for k in np.flatnonzero(series & (log_pvalue < math.log(RETESTED_BELOW))):
            points = _points(coder(int(k)))
            remembered = max(
                memory([Series.of(part)]) for part in (points[: sizes[0]], points[sizes[0] :])
            )
            binning = plan_runs(remembered, sizes, BlockPermutation())[0]
            log_pvalue[k] = max(log_pvalue[k], self._by_bins(points, binning, count))
        self.finish(series, ~series & (look.each > CLEAR), log_pvalue)
        return log_pvalue

    def _by_bins(self, points: Points, binning: Binning, n_tests: int) -> float:
        ordered = points[np.argsort(binning.of_row, kind="stable")]
        sums = _engine.group_sums(ordered, binning.bins.sizes)
        return _resolved(
            lambda count: permute_units(
                sums, binning.bins, rounding(points), Permutation(count), self.rng
            ),
            n_tests,
        )

    def independence(
        self, columns: Sequence[Column], left: Array, right: Array, log_pvalue: Array
    ) -> Array:
        chosen = np.ones(len(left), bool)
        if self.units is None:
            found = [look.evidence for look in self.looks] or [0.0]
            if not (is_shared(*found) if len(found) > 1 else found[0] > CLEAR):
                return log_pvalue
            each = np.concatenate([look.each for look in self.looks])
            fading = np.concatenate([self._series(look, LIKELY) for look in self.looks])
            series = fading[left] & fading[right]
            chosen = series & (log_pvalue < math.log(RETESTED_BELOW))
        summary = functools.lru_cache(KEPT_COLUMNS)(
            lambda k: centre(_points(columns[k]), cubes=False)[0][0]
        )
        with progress_bar("resampled pairs") as report:
            for done, at in enumerate(np.flatnonzero(chosen), 1):
                own = self._pair(summary(left[at]), summary(right[at]), len(left))
                log_pvalue[at] = own if self.units is not None else max(own, log_pvalue[at])
                report(done / chosen.sum())
        if self.units is None:
            self.finish(series, ~series & is_shared(each[left], each[right]), log_pvalue)
        else:
            self.notes += note_if_few(
                block_units(self.units, sys.maxsize, self.rng).log_moves, self.units.name
            )
        return log_pvalue

    def _pair(self, a: Centred, b: Centred, n_tests: int) -> float:
        if (units := self.units) is not None:
            return _resolved(
                lambda count: permute_unit_pairing(a, b, units, Permutation(count), self.rng),
                n_tests,
            )
        remembered = memory([Series.of(a.points), Series.of(b.points)])
        return calibrate_series([a, b], [(0, 1)], remembered, self.rng, 1999).log_pvalue
