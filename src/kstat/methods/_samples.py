"""Test samples through one kernel or all views, exchanging the units declared or found."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._statistics.intervals import unit_spread
from kstat._views.findings import Description, Lead, all_names, as_findings, strongest
from kstat._views.samples import MOST_SAMPLES, WHOLE_VIEWS, Dealt, search_samples
from kstat.kernels import Auto, Kernel
from kstat.kernels._auto import layout_of
from kstat.methods._base import BinSums, Method, Outcome, Tables
from kstat.methods._exact import Exact, binned_outcome
from kstat.methods._exchange import (
    ROWS_ALONE,
    check_keeps_units,
    doubting_rejections,
    is_auto,
    named_among,
    warned,
)
from kstat.methods._residual import FeaturesAndBlocks, half_level
from kstat.nulls import BlockPermutation, Permutation
from kstat.nulls._bins import permute_bins, plan_bins
from kstat.nulls._copies import find_copies, note_on_copies
from kstat.nulls._kinds import choose_null
from kstat.nulls._memory import Series, memory, note_if_short
from kstat.nulls._order import CLEAR, Look, doubt_of_order, note_on_series
from kstat.nulls._pvalues import Calibration, bonferroni
from kstat.nulls._runs import plan_runs
from kstat.nulls._search import KernelSums
from kstat.nulls._units import (
    Binning,
    Units,
    among_samples,
    bin_units,
    log_relabellings,
    note_if_few,
)

SLOWEST_COLUMNS = 3  # whose own memory is read, since a view may rest on one column


def _memory(kernel: Kernel, samples: Tables) -> float:
    def rows_of(table: Table) -> Series:
        one = kernel._members[0]._centred(table)
        return Series(table.n_rows, lambda rows: one._embed(table.rows(rows)))

    return max(memory([rows_of(sample)]) for sample in samples)


@dataclasses.dataclass
class Comparison:
    """With `views`, the kernel is a fitted `Auto`, and other views are searched beside it."""

    method: Method
    kernel: Kernel
    samples: Tables
    rng: Generator
    views: bool = False
    leading: tuple[int, ...] = ()  # the columns that the strongest finding rests on

    def __post_init__(self) -> None:
        self.method = self.method._for_samples(self.kernel, self.samples)
        self.sizes = np.array([sample.n_rows for sample in self.samples])
        self.views &= len(self.samples) <= MOST_SAMPLES and self.sizes.sum() >= 8
        self.views &= isinstance(self.method, (Exact, FeaturesAndBlocks))

    def _search(
        self, dealt: Dealt, sums: BinSums | None, null: Permutation
    ) -> tuple[Calibration, list[Lead]]:
        joint = [KernelSums(table, sums.rounding, 1.0) for table in sums.tables] if sums else []
        work = sums.work if sums else math.inf
        return search_samples(
            layout_of(self.kernel), self.samples, dealt, joint, work, null, self.rng
        )

    def _found(self, outcome: Outcome, leads: list[Lead]) -> Outcome:
        if found := strongest(leads, outcome.calibration.pvalue):
            self.leading = sum(found[0][1].positions, ())
        return outcome._replace(findings=as_findings(found))

    def _by_rows(self, null: Any) -> Outcome:
        chosen = Permutation() if is_auto(null) else named_among(null, [Permutation])
        if not (self.views and chosen):
            return self.method._mmd_search(self.kernel, self.samples, null, self.rng)
        if isinstance(self.method, Exact):
            bins, of_row, (sums,) = self.method._shuffled_sums(
                self.kernel, self.samples, chosen, self.rng
            )
            test, leads = self._search(Dealt(bins, of_row), sums, chosen)
            return self._found(binned_outcome(test, sums.tables[0], bins), leads)
        # Past the exact method's limit no row's bin is kept, so the views deal their own.
        joint = self.method._mmd_search(self.kernel, self.samples, null, self.rng)
        others, leads = self._search(
            Dealt(plan_bins(self.sizes, chosen.bins), None), None, half_level(chosen)
        )
        both, own = bonferroni([joint.calibration, others]), joint.calibration
        whole = Description("joint", all_names(self.samples[0]), WHOLE_VIEWS["joint"])
        leads = [(e - math.log(2), say) for e, say in [(-own.log_pvalue, lambda: whole), *leads]]
        test = own._replace(pvalue=both.pvalue, log_pvalue=both.log_pvalue)
        details = {**joint.details, "joint_pvalue": own.pvalue}
        return self._found(joint._replace(calibration=test, details=details), leads)

    def _by_bins(self, binning: Binning, null: Any) -> Outcome:
        each = self.method._bin_sums(self.kernel, self.samples, binning, self.rng)
        bins = binning.bins
        tables, moves = np.concatenate([one.tables for one in each]), Permutation(null.n_resamples)
        parts, leads = len(each[0].tables), list[Lead]()
        if self.views and bins.sizes[bins.pools >= 0].sum() >= 4:
            test, leads = self._search(Dealt(bins, binning.of_row, True), each[0], moves)
        else:
            error = max(one.rounding for one in each)
            test = permute_bins(tables, bins, error, moves, self.rng, whole_units=True)
        own = np.array(test.own_pvalues or [1.0] * len(tables)).reshape(-1, parts).min(axis=1)
        test = test._replace(
            null=null,
            exact_level=isinstance(null, Permutation),
            draws=test.draws if parts == 1 else None,
            details={**test.details, "permuted": binning.name, "tested_statistic": test.observed},
            strongest=test.strongest // parts,
            own_pvalues=tuple(own.tolist()),
        )
        best = each[test.strongest]
        spread = unit_spread(best.tables[0], bins) if binning.independent else None
        outcome = self._found(
            Outcome(best.method, best.estimator, best.statistic, test, spread), leads
        )
        return outcome.noting(*binning.notes, *note_if_few(log_relabellings(bins), binning.name))

    def _by_runs(self, null: BlockPermutation, look: Look | None = None) -> Outcome:
        null._check_rows(self.sizes)
        remembered = (
            _memory(self.kernel, self.samples) if "auto" in (null.length, null.gap) else 0.0
        )
        if self.views and "auto" in (null.length, null.gap) and self.samples[0].n_columns > 1:
            look = look or Look.at(self.samples, range(self.samples[0].n_columns))
            for k in look.slowest(SLOWEST_COLUMNS):
                column = [sample.columns([k]) for sample in self.samples]
                remembered = max(remembered, _memory(Auto()._fit(column), column))
        binning, chosen = plan_runs(remembered, self.sizes, null)
        # A sample that is one block is only ranked among the other's, whatever its memory.
        rows = self.sizes.max() if chosen.length == self.sizes.min() else self.sizes.min()
        short = note_if_short(null, rows, remembered) if null.length == "auto" else []
        return self._by_bins(binning, chosen).noting(*short)

    def _by_units(self, units: Units, null: Any) -> Outcome:
        null = (
            choose_null(null, [Permutation], "mmd_test with groups, strata or paired")
            or Permutation()
        )
        return self._by_bins(bin_units(units, self.sizes, null.bins, self.rng), null)

    def _as_series(self, look: Look) -> Outcome | None:
        return self.as_series(look) if self.method._keeps_units and look.shows_series() else None

    def as_series(self, look: Look | None = None) -> Outcome:
        outcome = self._by_runs(BlockPermutation(), look)
        treatment = f"runs of {outcome.calibration.null.length:,} rows were exchanged"
        return outcome.noting(note_on_series(self.samples, treatment + ROWS_ALONE))

    def _by_default(self) -> Outcome:
        look = Look.at(self.samples, read := self.kernel._columns_read(self.samples[0]))
        if outcome := self._as_series(look):
            return outcome
        if self.method._keeps_units and (sets := find_copies([self.samples], [read])) is not None:
            outcome = self._by_units(among_samples(sets, None, self.sizes, "copies"), "auto")
            return outcome.noting(note_on_copies(sets, "they were kept together" + ROWS_ALONE))
        outcome, alike = self._by_rows("auto"), look.evidence > CLEAR
        if self.leading and not alike and len(read) > len(self.leading):
            # A look at all the columns may miss the one that a finding rests on.
            closer = Look.at(self.samples, self.leading)
            if series := self._as_series(closer):
                return series
            alike = closer.evidence > CLEAR
        return (
            doubting_rejections(outcome.noting(doubt_of_order(self.samples))) if alike else outcome
        )

    def run(self, units: Units | None, null: Any) -> Outcome:
        """`units` are the declared ones, if any."""
        if units is not None:
            check_keeps_units(self.method, "groups, strata or paired")
            return self._by_units(units, null)
        if runs := named_among(null, [BlockPermutation]):
            check_keeps_units(self.method, f"null={null!r}")
            return warned(self._by_runs(runs))
        return self._by_default() if is_auto(null) else self._by_rows(null)
