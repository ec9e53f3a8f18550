"""Are several variables jointly independent? The d-variable HSIC (dHSIC)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table, read_variables
from kstat._engine import Points, reads_tensors
from kstat._result import TestResult
from kstat._statistics.hsic import exact_dhsic
from kstat._statistics.precision import resolved_each
from kstat._utils import generator
from kstat._views.variables import Features, Rows, as_asked, finer, joint_view, pairs_view
from kstat.kernels import Kernel
from kstat.kernels._auto import layout_of
from kstat.kernels._choice import KernelChoice, columns_each_reads, embed_each, fit_each, notes_on
from kstat.methods import Method
from kstat.methods._base import Kernels, Outcome, Tables
from kstat.methods._choice import choose_method
from kstat.methods._exact import Exact
from kstat.methods._exchange import doubting_rejections, is_auto, named_among
from kstat.methods._variables import (
    SERIES_NULLS,
    noting_views,
    relate_in_order,
    searches_views,
    without_copies,
)
from kstat.nulls import Gamma, Permutation, Spectral
from kstat.nulls._kinds import choose_null
from kstat.nulls._order import Look, is_shared
from kstat.nulls._pairing import ALL_ROWS, MAX_ROWS, permute_jointly
from kstat.nulls._pvalues import Calibration, clamped, fisher_log_pvalue

MAX_VARIABLES = 100
SHARES = {"chain": 0.35, "pairs": 0.3, "shuffled": 0.35}  # of the level
PERMUTED_VARIABLES = 10  # with more, each row's pairing with itself swamps dHSIC
STATISTIC_ROWS = 50_000  # a test that is not exact reports the statistic of this many


@dataclasses.dataclass(frozen=True, eq=False)
class _SideBySide(Kernel):
    """The product of fitted kernels, on a table with their variables' columns end to end."""

    kernels: Sequence[Kernel]
    variables: Sequence[Table]

    def table(self) -> Table:
        values = np.concatenate([variable.floats() for variable in self.variables], axis=1)
        starts = np.cumsum([0, *(variable.n_columns for variable in self.variables)]).tolist()
        coded = [starts[at] + k for at, one in enumerate(self.variables) for k in one.categorical]
        return Table(values, "the variables", None, tuple(coded), self.variables[0].keeps_missing)

    def _embed(self, table: Table) -> Points:
        parts, start = [], 0
        for kernel, variable in zip(self.kernels, self.variables, strict=True):
            values = table.values[:, start : (start := start + variable.n_columns)]
            parts.append(kernel._embed(variable._replace(values=values)))
        return Points.product(parts)


def _permute_all(
    kernels: Kernels, variables: Tables, null: Permutation | None, rng: Generator
) -> Outcome:
    test = permute_jointly(embed_each(kernels, variables), null, rng)
    return Outcome("exact", "biased dHSIC", max(test.observed, 0.0), test)


def _look_independent(kernels: Kernels, variables: Tables) -> bool:
    looks = (Look.at([t], k._columns_read(t)) for k, t in zip(kernels, variables, strict=True))
    return not is_shared(*sorted(look.evidence for look in looks)[-2:])


def _chain(
    method: Method, kernels: Kernels, variables: Tables, null: Any, rng: Generator
) -> Outcome:
    """Test each variable against all those before it, and combine by Fisher's method.

    Under the null each p-value is valid given the earlier variables, which fix the earlier ones.
    """
    steps = []
    for k in range(1, len(variables)):
        earlier = _SideBySide(kernels[:k], variables[:k])
        both = [earlier if k > 1 else kernels[0], kernels[k]]
        pair = [earlier.table() if k > 1 else variables[0], variables[k]]
        if is_auto(null):
            steps.append(relate_in_order(method, both, pair, rng))
        else:
            steps.append(method._for_variables(both, pair)._hsic_test(both, pair, null, rng))
    tests = [step.calibration for step in steps]
    log_pvalue, nulls = fisher_log_pvalue(tests), tuple(test.null for test in tests)
    used, exact = nulls[0] if len(set(nulls)) == 1 else "auto", all(t.exact_level for t in tests)
    details = {"step_pvalues": tuple(test.pvalue for test in tests), "step_nulls": nulls}
    test = Calibration(math.nan, clamped(log_pvalue), log_pvalue, used, exact, None, details)
    notes = next((step.notes for step in steps if step.notes), ())
    return Outcome(steps[-1].method, "biased dHSIC", math.nan, test, notes=notes)


def _search(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    null: Any,
    shuffles: bool,
    views: bool,
    rng: Generator,
) -> Outcome:
    """The chain; dHSIC itself if it `shuffles`; and with `views` all pairs of columns."""
    named = named_among(null, [Permutation])
    more = finer(named, SHARES["shuffled"]) if views else named
    shuffled = _permute_all(kernels, variables, more, rng) if shuffles else None
    if shuffled and named and not views:
        return shuffled
    outcome = _chain(method, kernels, variables, more or (Permutation() if shuffles else null), rng)
    test, parts = outcome.calibration, {"chain": joint_view(outcome.calibration, variables)}
    if shuffled:
        parts["shuffled"] = joint_view(shuffled.calibration, variables)
        outcome = shuffled._replace(details=test.details)
    if views and (features := Features.of([*map(layout_of, kernels)], variables, None, rng)):
        is_series = any(isinstance(step, SERIES_NULLS) for step in test.details["step_nulls"])
        exact = (named or Permutation()) if test.exact_level else None
        rows = Rows(None, exact, None if is_auto(null) and not is_series else is_series)
        parts["pairs"] = pairs_view(features, rows, SHARES["pairs"], rng)
    outcome = outcome._replace(calibration=as_asked(outcome.calibration, named))
    total = sum(SHARES[name] for name in parts)
    found = noting_views(outcome, [(view, SHARES[name] / total) for name, view in parts.items()])
    return (found if len(parts) > 1 else outcome)._replace(findings=found.findings * views)


def _read(
    variables: Sequence[Any], kernel: Any, nan_policy: str, min_rows: int
) -> tuple[list[Table], int]:
    if not 2 <= len(variables) <= MAX_VARIABLES:
        raise ValueError(
            f"dHSIC takes from 2 to {MAX_VARIABLES} variables, not {len(variables)}; pass each as "
            "its own argument, such as *table.T for the columns of an array"
        )
    named = {f"variable {k + 1}": data for k, data in enumerate(variables)}
    return read_variables(named, nan_policy, min_rows, columns_each_reads(kernel, len(named)))


@reads_tensors(is_float=True)
def dhsic(*variables: Any, kernel: KernelChoice = None, nan_policy: str = "raise") -> float:
    """The d-variable HSIC (dHSIC): how far several variables are from joint independence.

    Parameters
    ----------
    *variables
        From 2 to 100, each rows by columns as for `hsic`. Rows are paired by position.
    kernel
        One kernel for all variables, or a tuple with one each; None means `Auto()`.
    nan_policy
        "raise", "omit" to drop rows missing in any variable, or "keep" to treat missing as a value.

    Returns
    -------
    float
        The biased estimate, which is never negative. For two variables it equals
        `hsic(x, y, estimator="biased")`.

    Notes
    -----
    dHSIC is the MMD² between the joint distribution and the product of all the margins. It takes
    one pass over all pairs of rows, in linear memory. The bias is of order 1/n and grows with the
    number of variables, so compare values only at equal sizes.

    References
    ----------
    - Pfister, Bühlmann, Schölkopf and Peters (2018). Kernel-based tests for joint independence.
      *Journal of the Royal Statistical Society B* 80, 5–31.

    Examples
    --------
    Any two of these are independent, but the three are not.

    >>> x, y, z = [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]
    >>> delta = kstat.kernels.Delta()
    >>> kstat.dhsic(x, z, kernel=delta), kstat.dhsic(x, y, z, kernel=delta)
    (0.0, 0.125)
    """
    tables, _ = _read(variables, kernel, nan_policy, 2)
    return exact_dhsic(embed_each(fit_each(kernel, tables), tables))


@reads_tensors()
def dhsic_test(
    *variables: Any,
    kernel: KernelChoice = None,
    method: str | Method = "auto",
    null: Any = "auto",
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether variables are jointly independent, and not only pair by pair.

    Parameters
    ----------
    *variables
        As for `dhsic`, with at least four rows.
    kernel
        As for `dhsic`.
    nan_policy
        As for `dhsic`.
    method
        As for `hsic_test`. Unless it is "exact", the statistic comes from at most 50,000 random
        rows; the p-value uses them all.
    null
        "auto", which looks at the rows as for `hsic_test`; `Permutation`, which has an exact level
        and shuffles dHSIC itself up to 1,024 rows; or `Spectral` or `Gamma` for every step.
    rng
        A seed or `numpy.random.Generator`. One seed gives the same bits on any number of threads.

    Returns
    -------
    TestResult
        With the `pvalue` and the biased dHSIC as `statistic`. Where the chain runs,
        `details["step_pvalues"]` shows which variable brought the dependence in, and
        `details["step_nulls"]` lists the nulls.

    Notes
    -----
    Up to three tests share the level, in about equal parts:

    1. A chain: `hsic_test` of each variable against all those before it. These tests are
       independent under the null, so Fisher's method combines them.
    2. With `kernel=None`, every pair of columns. `result.findings` names them.
    3. Up to 256 rows and 10 variables, dHSIC itself, with each variable shuffled separately. With
       `null="permutation"` and a kernel of your own, this one runs alone where it can.

    The level is exact where the third runs, and with `null="permutation"`. Otherwise d variables
    cost d − 1 tests of HSIC and the statistic, and the p-value reaches as far as theirs.

    The chain is valid in any order, but its p-value depends on the order. Put the variable that the
    others may drive last. The test notices series and copied rows, but takes no groups.

    References
    ----------
    - Pfister et al. (2018), as for `dhsic`.

    Examples
    --------
    z is independent of x and of y, but not of both together.

    >>> x, y, noise = np.random.default_rng(0).normal(size=(3, 400))
    >>> result = kstat.dhsic_test(x, y, np.sign(x * y) * abs(noise), rng=0)
    >>> print(f"{result.pvalue:.0e}", [f"{p:.0e}" for p in result.details["step_pvalues"]])
    7e-16 ['1e-01', '7e-17']
    """
    chosen, rng = choose_method(method, "hsic_test", "dhsic_test"), generator(rng)
    named = choose_null(null, (Permutation, Spectral, Gamma), "dhsic_test")
    tables, omitted = _read(variables, kernel, nan_policy, 4)
    fitted, n = fit_each(kernel, tables), tables[0].n_rows
    tables = resolved_each(fitted, tables)
    distinct, notes = without_copies(fitted, tables) if named is None else (tables, [])
    shuffles = n <= (MAX_ROWS if named else ALL_ROWS) and len(tables) <= PERMUTED_VARIABLES
    shuffles &= method in ("auto", "exact") and isinstance(named, Permutation | None)
    shuffles = shuffles and (named is not None or _look_independent(fitted, distinct))
    views = kernel is None and method in ("auto", "exact") and searches_views(null)
    outcome = _search(chosen, fitted, distinct, null, shuffles, views, rng)
    if notes or not shuffles:
        some = tables
        if n > STATISTIC_ROWS and not isinstance(chosen, Exact):
            rows = np.sort(rng.choice(n, STATISTIC_ROWS, replace=False))
            some = [table.rows(rows) for table in tables]
        details = {**outcome.details, "statistic_rows": some[0].n_rows}
        outcome = outcome._replace(statistic=exact_dhsic(embed_each(fitted, some)), details=details)
    outcome = doubting_rejections(outcome).noting(*notes)
    notes = notes_on(fitted, tables) + outcome.explain_nothing(fitted, tables)
    return outcome.result(fitted, [n], omitted, notes)
