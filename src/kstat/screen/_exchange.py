"""The p-values of a screen whose rows are not independent, from the nulls of the single tests."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._engine import Operation, Points, rounding
from kstat._statistics.centring import Centred, centre
from kstat._utils import Array, generator, progress_bar
from kstat._views.samples import Dealt, search_samples
from kstat.kernels import Auto
from kstat.kernels._auto import layout_of
from kstat.nulls import BlockPermutation, Permutation
from kstat.nulls._bins import permute_bins
from kstat.nulls._copies import Variables
from kstat.nulls._memory import Series, memory
from kstat.nulls._order import CLEAR, LIKELY, Look, doubt_of_order, is_shared, note_on_series
from kstat.nulls._pvalues import Calibration
from kstat.nulls._runs import plan_runs
from kstat.nulls._search import KernelSums
from kstat.nulls._unit_pairing import calibrate_series, permute_unit_pairing
from kstat.nulls._units import Binning, Units, bin_units, block_units, log_relabellings, note_if_few
from kstat.screen._levels import Coder, Column

RETESTED_BELOW = math.log(0.25)  # dependent rows make a p-value smaller, so a larger one stands
FIRST_RESAMPLES = 499  # and twenty times as many, while the p-value is near their floor
MAX_INDICATORS, KEPT_COLUMNS = 256, 64
SIGN_OF_SERIES = 1.0  # standard errors, in a column of a table that has shown clear ones


def _points(column: Column) -> Points:
    """A cell that is omitted is put at the mean, where it adds nothing."""
    if column.features is None and column.complete:
        codes = column.codes[:, None].astype(np.float64)
        return Points.metric(Operation.MISMATCH, codes).apply("indicator")
    column = column.folded(MAX_INDICATORS)
    features = np.eye(len(column.counts)) if column.features is None else column.features
    mean = np.einsum("i,ij->j", column.counts, features) / max(column.counts.sum(), 1)
    return Points.metric(Operation.DOT, np.vstack([features - mean, 0 * mean])[column.codes])


def _resolved(test: Callable[[Permutation], Calibration], n_tests: int) -> float:
    """The log p-value, from as many resamples as a discovery among so many tests could need."""
    count = FIRST_RESAMPLES
    while (found := test(Permutation(count))).pvalue * (count + 1) < 10:
        if count >= max(100 * n_tests, 9000):
            break
        count = 20 * (count + 1) - 1
    return found.log_pvalue


class Retest:
    """What the screen's tables call for, and the notes on it."""

    def __init__(
        self, tables: Variables, units: Units | None, rng: Any, looks: bool = True
    ) -> None:
        self.tables, self.units, self.rng = tables, units, generator(rng, fixed=True)
        self.looks, self.notes = looks, list[str]()

    def _finish(self, retested: Array, doubted: Array, log_pvalue: Array) -> None:
        every = [table for samples in self.tables for table in samples]
        if retested.any():
            self.notes.append(note_on_series(every, "the p-values allow for that"))
        if (doubted & (log_pvalue < math.log(0.05))).any():
            self.notes.append(doubt_of_order(every))

    def two_sample(self, coder: Coder, log_pvalue: Array, views: bool) -> Array:
        sizes = np.array([sample.n_rows for sample in coder.tables])
        by_bins = functools.partial(self._by_bins, coder, len(log_pvalue), views)
        if self.units is not None:
            binning = bin_units(self.units, sizes, "auto", self.rng)
            self.notes += note_if_few(log_relabellings(binning.bins), self.units.name)
            return np.array([by_bins(k, coder(k), binning) for k in range(len(log_pvalue))])
        small = np.flatnonzero((log_pvalue < RETESTED_BELOW) & self.looks)
        if not len(small) or (look := Look.at(coder.tables, small, sys.maxsize)).evidence <= CLEAR:
            return log_pvalue
        series = look.fading(SIGN_OF_SERIES) & look.has_blocks
        for k in look.columns[series].tolist():
            points = _points(column := coder(k))
            parts = points[: sizes[0]], points[sizes[0] :]
            remembered = max(memory([Series.of(part)]) for part in parts)
            binning = plan_runs(remembered, sizes, BlockPermutation())[0]
            log_pvalue[k] = max(log_pvalue[k], by_bins(k, column, binning))
        self._finish(series, ~series & (look.each > CLEAR), log_pvalue[look.columns])
        return log_pvalue

    def _by_bins(
        self, coder: Coder, n_tests: int, views: bool, k: int, column: Column, binning: Binning
    ) -> float:
        points, bins, present = _points(column), binning.bins, column.codes >= 0
        sums = _engine.group_sums(points[np.argsort(binning.of_row, kind="stable")], bins.sizes)
        masks = np.split(present, [coder.tables[0].n_rows])
        samples = [
            table.columns([k]).rows(own) for table, own in zip(coder.tables, masks, strict=True)
        ]
        if min(sample.n_rows for sample in samples) < 2:
            return 0.0
        if not views or bins.sizes[bins.pools >= 0].sum() < 8:
            test = functools.partial(permute_bins, sums, bins, rounding(points), whole_units=True)
            return _resolved(lambda null: test(null, self.rng), n_tests)
        dealt, joint = (
            Dealt(bins, binning.of_row[present], True),
            [KernelSums(sums[0], rounding(points), 1.0)],
        )
        search = functools.partial(
            search_samples, layout_of(Auto()._fit(samples)), samples, dealt, joint, 0.0
        )
        return _resolved(lambda null: search(null, self.rng)[0], n_tests)

    def independence(
        self, columns: Sequence[Column], left: Array, right: Array, log_pvalue: Array
    ) -> Array:
        if self.units is not None:
            moves = block_units(self.units, sys.maxsize, self.rng).log_moves
            self.notes += note_if_few(moves, self.units.name)
            return self._pairs(columns, left, right, len(left))
        looks = []
        for samples in self.tables if self.looks else ():
            looks.append(Look.at(samples, range(samples[0].n_columns), sys.maxsize))
            if looks[-1].evidence <= (LIKELY if len(self.tables) > 1 else CLEAR):
                return log_pvalue
        if not (looks and is_shared(looks[0].evidence, looks[-1].evidence)):
            return log_pvalue
        each, fading = (
            np.concatenate(parts)
            for parts in zip(*((look.each, look.fading(LIKELY)) for look in looks), strict=True)
        )
        series = fading[left] & fading[right]
        at = np.flatnonzero(series & (log_pvalue < RETESTED_BELOW))
        log_pvalue[at] = np.maximum(
            log_pvalue[at], self._pairs(columns, left[at], right[at], len(left))
        )
        self._finish(series, ~series & is_shared(each[left], each[right]), log_pvalue)
        return log_pvalue

    def _pairs(self, columns: Sequence[Column], left: Array, right: Array, n_tests: int) -> Array:
        @functools.lru_cache(KEPT_COLUMNS)
        def summary(k: int) -> Centred:
            return centre(_points(columns[k]), cubes=False)[0][0]

        found = np.empty(len(left))
        with progress_bar("resampled pairs") as report:
            for at, (a, b) in enumerate(zip(left.tolist(), right.tolist(), strict=True)):
                found[at] = self._pair(summary(a), summary(b), n_tests)
                report((at + 1) / len(left))
        return found

    def _pair(self, a: Centred, b: Centred, n_tests: int) -> float:
        if (units := self.units) is not None:
            return _resolved(
                lambda null: permute_unit_pairing(a, b, units, null, self.rng), n_tests
            )
        remembered = memory([Series.of(a.points), Series.of(b.points)])
        return calibrate_series([a, b], [(0, 1)], remembered, self.rng, 1999).log_pvalue
