"""Decide what a test may exchange, from what is declared or found, and run the method on that."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._statistics.hsic import centre_choices
from kstat._statistics.intervals import unit_spread
from kstat.kernels import Kernel
from kstat.methods._base import Kernels, Method, Outcome, Tables, candidates
from kstat.methods._exact import Exact
from kstat.methods._nystrom import Nystrom
from kstat.nulls import BlockPermutation, Null, Permutation, Shift, WildBootstrap
from kstat.nulls._bins import permute_units
from kstat.nulls._copies import find_copies, first_of_each, note_on_copies
from kstat.nulls._kinds import choose_null
from kstat.nulls._memory import TOO_SHORT, Series, memory, note_if_short
from kstat.nulls._order import (
    CLEAR,
    DOUBTED_BELOW,
    Look,
    alike_in_both,
    doubt_of_order,
    note_on_series,
)
from kstat.nulls._pvalues import bonferroni
from kstat.nulls._runs import plan_runs
from kstat.nulls._shift import shift_test
from kstat.nulls._unit_pairing import calibrate_series, permute_unit_pairing
from kstat.nulls._units import (
    Binning,
    Units,
    among_samples,
    bin_units,
    block_units,
    log_relabellings,
    note_if_few,
)
from kstat.nulls._wild import wild_bootstrap, with_length

ROWS_ALONE = "; null='permutation' takes the rows as independent"
SERIES_NULLS = (Shift, WildBootstrap)


def _is_auto(null: Any) -> bool:
    return isinstance(null, str) and null == "auto"


def _named(null: Any, kinds: Sequence[type[Null]]) -> Any:
    """The null if it is one of these, by name or as an object."""
    with contextlib.suppress(TypeError, ValueError):
        return choose_null(null, kinds, "")
    return None


def _check_keeps_units(method: Method, what: str) -> None:
    if not method._keeps_units:
        raise ValueError(
            f"{what} does not apply to method={type(method).__name__.lower()!r}, which shuffles "
            "single rows; use method 'auto', 'exact' or 'nystrom'"
        )


def _rows_of(kernel: Kernel, table: Table) -> Series:
    one = kernel._members[0]._centred(table)
    return Series(table.n_rows, lambda rows: one._embed(table.rows(rows)))


def _warned(outcome: Outcome) -> Outcome:
    """Who names a null for time series is also warned if the series is too short for it."""
    for note in outcome.notes:
        if TOO_SHORT in note:
            warnings.warn(note, stacklevel=4)
    return outcome


def _doubted(outcome: Outcome, tables: Tables) -> Outcome:
    rejects = outcome.calibration.pvalue < DOUBTED_BELOW
    return outcome.noting(doubt_of_order(tables)) if rejects else outcome


def _by_bins(
    method: Method, kernel: Kernel, samples: Tables, binning: Binning, null: Any, rng: Generator
) -> Outcome:
    each, bins = method._bin_sums(kernel, samples, binning, rng), binning.bins
    tables, error = np.concatenate([one.tables for one in each]), max(one.rounding for one in each)
    test = permute_units(tables, bins, error, Permutation(null.n_resamples), rng)
    parts = len(each[0].tables)
    own = np.array(test.own_pvalues or [1.0] * len(tables)).reshape(-1, parts).min(axis=1)
    test = test._replace(
        null=null,
        exact_level=isinstance(null, Permutation),
        draws=test.draws if parts == 1 else None,
        details={"permuted": binning.name, **test.details, "tested_statistic": test.observed},
        strongest=test.strongest // parts,
        own_pvalues=tuple(own.tolist()),
    )
    best = each[test.strongest]
    spread = unit_spread(best.tables[0], bins) if binning.independent else None
    outcome = Outcome(best.method, best.estimator, best.statistic, test, spread)
    return outcome.noting(*note_if_few(log_relabellings(bins), binning.name))


def _by_runs(
    method: Method, kernel: Kernel, samples: Tables, null: BlockPermutation, rng: Generator
) -> Outcome:
    sizes, remembered = np.array([sample.n_rows for sample in samples]), 0.0
    null._check_rows(sizes)
    if "auto" in (null.length, null.gap):
        remembered = max(memory([_rows_of(kernel, sample)]) for sample in samples)
    short = note_if_short(null, sizes.min(), remembered) if null.length == "auto" else []
    return _by_bins(method, kernel, samples, *plan_runs(remembered, sizes, null), rng).noting(
        *short
    )


def _by_units(
    method: Method, kernel: Kernel, samples: Tables, units: Units, null: Any, rng: Generator
) -> Outcome:
    null = (
        choose_null(null, [Permutation], "mmd_test with groups, strata or paired") or Permutation()
    )
    binning = bin_units(units, np.array([sample.n_rows for sample in samples]), null.bins, rng)
    return _by_bins(method, kernel, samples, binning, null, rng)


def compare_samples(
    method: Method, kernel: Kernel, samples: Tables, units: Units | None, null: Any, rng: Generator
) -> Outcome:
    """`units` are the declared ones, if any."""
    method = method._for_samples(kernel, samples)
    if units is not None:
        _check_keeps_units(method, "groups, strata or paired")
        return _by_units(method, kernel, samples, units, null, rng)
    if runs := _named(null, [BlockPermutation]):
        _check_keeps_units(method, f"null={null!r}")
        return _warned(_by_runs(method, kernel, samples, runs, rng))
    if not _is_auto(null):
        return method._mmd_search(kernel, samples, null, rng)
    look = Look.at(samples, read := kernel._columns_read(samples[0]))
    if method._keeps_units:
        if look.shows_series():
            outcome = _by_runs(method, kernel, samples, BlockPermutation(), rng)
            treatment = f"runs of {outcome.calibration.null.length:,} rows were exchanged"
            return outcome.noting(note_on_series(samples, treatment + ROWS_ALONE))
        if (sets := find_copies([samples], [read])) is not None:
            units = among_samples(sets, None, np.array([s.n_rows for s in samples]), "copies")
            outcome = _by_units(method, kernel, samples, units, null, rng)
            return outcome.noting(note_on_copies(sets, "they were kept together" + ROWS_ALONE))
    outcome = method._mmd_search(kernel, samples, null, rng)
    return _doubted(outcome, samples) if look.evidence > CLEAR else outcome


def _by_rows_in_order(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
) -> Outcome:
    """For units, for a series null, or with neither for the default on a series."""
    n, notes = variables[0].n_rows, []
    if isinstance(null, SERIES_NULLS):
        null._check_rows(n)
    rows = map(method._whole_rows, kernels, variables, [rng] * 2)
    summaries, places, gammas = centre_choices(*rows, cubes=False)
    if units is not None:
        pairs = ((summaries[a], summaries[b]) for a, b in places)
        test = bonferroni([permute_unit_pairing(*pair, units, null, rng) for pair in pairs])
        test = test._replace(details={**test.details, "tested_statistic": test.observed})
        notes = note_if_few(block_units(units, n, rng).log_moves, units.name)
    elif isinstance(null, Shift):
        test = shift_test(summaries, places, null, rng)
    else:
        unset = null is None or null.length == "auto"
        remembered = memory([Series.of(summaries[k].points) for k in places[0]]) if unset else 0.0
        if null is None:
            test = calibrate_series(summaries, places, remembered, rng)
        else:
            test = wild_bootstrap(summaries, places, with_length(null, n, remembered), rng)
        notes = note_if_short(test.null, n, remembered)
    estimator, statistic = "unbiased HSIC", gammas[test.strongest] / (n * (n - 3))
    if isinstance(null, WildBootstrap):
        estimator, statistic = "biased HSIC", test.observed
    if isinstance(method, Exact):
        return Outcome("exact", estimator, statistic, test).noting(*notes)
    shown = method if isinstance(method, Nystrom) else "nystrom"
    return Outcome(shown, f"{estimator} of leading features", statistic, test).noting(*notes)


def _columns_read(kernels: Kernels, variables: Tables) -> list[set[int]]:
    return [kernel._columns_read(table) for kernel, table in zip(kernels, variables, strict=True)]


def without_copies(kernels: Kernels, variables: Tables) -> tuple[Tables, list[str]]:
    read = _columns_read(kernels, variables)
    if (sets := find_copies([[table] for table in variables], read)) is None:
        return variables, []
    note = note_on_copies(sets, "the p-value counts each once" + ROWS_ALONE)
    return [table.rows(first_of_each(sets)) for table in variables], [note]


def relate_in_order(method: Method, kernels: Kernels, variables: Tables, rng: Generator) -> Outcome:
    """The default test of two variables. Neighbours that are alike in only one do no harm."""
    method = method._for_variables(kernels, variables)
    looks = alike_in_both(variables, _columns_read(kernels, variables))
    if looks and method._keeps_units and all(look.fades()[0] for look in looks):
        outcome = _by_rows_in_order(method, kernels, variables, None, None, rng)
        return outcome.noting(
            note_on_series(variables, "they were tested as time series" + ROWS_ALONE)
        )
    outcome = method._hsic_search(kernels, variables, "auto", rng)
    return _doubted(outcome, variables) if looks else outcome


def relate_variables(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
) -> Outcome:
    """`units` are the declared ones, if any."""
    chosen = method._for_variables(kernels, variables)
    if units is not None:
        _check_keeps_units(chosen, "groups or strata")
        null = choose_null(null, [Permutation], "hsic_test with groups or strata")
        return _by_rows_in_order(chosen, kernels, variables, units, null, rng)
    if series := _named(null, SERIES_NULLS):
        _check_keeps_units(chosen, f"null={null!r}")
        return _warned(_by_rows_in_order(chosen, kernels, variables, None, series, rng))
    if not _is_auto(null):
        return chosen._hsic_search(kernels, variables, null, rng)
    distinct, notes = without_copies(kernels, variables)
    outcome = relate_in_order(method, kernels, distinct, rng)
    if notes:
        best = candidates(kernels)[outcome.calibration.strongest]
        details = {**outcome.details, "tested_statistic": outcome.statistic}
        outcome = outcome._replace(
            statistic=chosen._hsic(best, variables, True, rng), details=details
        )
    return outcome.noting(*notes)
