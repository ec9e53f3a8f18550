"""The p-values of a screen whose rows are not independent, from the nulls of the single tests."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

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
from kstat.nulls._memory import ENOUGH_MEMORIES, Series, autocorrelations, mean_lag, memory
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
CAUTION = 2.5  # a memory may be so many times longer than it looks
CLEAR_BELOW, UNCLEAR_BELOW = math.log(0.01), math.log(0.1)  # series are resampled between these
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


def _diluted(log_pvalue: Array, factors: Array) -> Array:
    """That of a normal score whose variance is so many times larger than was thought."""
    return math.log(2) + log_ndtr(ndtri_exp(log_pvalue - math.log(2)) / np.sqrt(factors))


def _each_pair(
    test: Callable[[Centred, Centred], float], columns: Sequence[Column], left: Array, right: Array
) -> Array:
    @functools.lru_cache(KEPT_COLUMNS)
    def summary(k: int) -> Centred:
        return centre(_points(columns[k]), cubes=False)[0][0]

    found = np.empty(len(left))
    with progress_bar("resampled pairs") as report:
        for at, (a, b) in enumerate(zip(left.tolist(), right.tolist(), strict=True)):
            found[at] = test(summary(a), summary(b))
            report((at + 1) / len(left))
    return found


class Retest:
    """What the screen's tables call for, and the notes on it."""

    def __init__(
        self, tables: Variables, units: Units | None, rng: Any, looks: bool = True
    ) -> None:
        self.tables, self.units, self.rng = tables, units, generator(rng, fixed=True)
        self.looks, self.notes, self.saw_series = looks, list[str](), False

    def _finish(self, retested: Array, doubted: Array, log_pvalue: Array) -> None:
        every = [table for samples in self.tables for table in samples]
        if retested.any():
            self.saw_series = True
            self.notes.append(f"in some columns {note_on_series(every, 'p allows for that')}")
        if (doubted & (log_pvalue < math.log(0.05))).any():
            self.notes.append(f"in some columns {doubt_of_order(every)}")

    def two_sample(self, coder: Coder, log_pvalue: Array, views: bool) -> Array:
        sizes = np.array([sample.n_rows for sample in coder.tables])
        by_bins = functools.partial(self._by_bins, coder, len(log_pvalue), views)
        if self.units is not None:
            binning = bin_units(self.units, sizes, "auto", self.rng)
            self.notes += binning.notes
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
        dealt = Dealt(bins, binning.of_row[present], True)
        joint = [KernelSums(sums[0], rounding(points), 1.0)]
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
            return self._by_units(columns, left, right, self.units)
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
        log_pvalue[at], series[at] = self._as_series(columns, left[at], right[at], log_pvalue[at])
        self._finish(series, ~series & is_shared(each[left], each[right]), log_pvalue)
        return log_pvalue

    def _by_units(
        self, columns: Sequence[Column], left: Array, right: Array, units: Units
    ) -> Array:
        def test(a: Centred, b: Centred) -> float:
            permute = functools.partial(permute_unit_pairing, a, b, units, rng=self.rng)
            return _resolved(permute, len(left))

        return _each_pair(test, columns, left, right)

    def _as_series(
        self, columns: Sequence[Column], left: Array, right: Array, log_pvalue: Array
    ) -> tuple[Array, Array]:
        """The new log p-values, and which pairs are long enough to be told from trends.

        A series holds about one independent row in 1 + 2·memory, and its evidence shrinks as much.
        That settles the clear cases, and reaches further than resampling can.
        """
        n = len(columns[0].codes)
        own = {k: autocorrelations(Series.of(_points(columns[k]))) for k in {*left, *right}}
        remembered = np.array(
            [mean_lag(own[a] * own[b], n) for a, b in zip(left, right, strict=True)]
        )
        long = n >= ENOUGH_MEMORIES * remembered
        rough, cautious = (_diluted(log_pvalue, by * (1 + 2 * remembered)) for by in (1, CAUTION))
        found = np.where(long, np.where(cautious < CLEAR_BELOW, cautious, rough), log_pvalue)

        def test(a: Centred, b: Centred) -> float:
            remembered = memory([Series.of(a.points), Series.of(b.points)])
            return calibrate_series([a, b], [(0, 1)], remembered, self.rng, quick=True).log_pvalue

        at = long & (cautious >= CLEAR_BELOW) & (rough < UNCLEAR_BELOW)
        found[at] = np.maximum(log_pvalue[at], _each_pair(test, columns, left[at], right[at]))
        return found, long
