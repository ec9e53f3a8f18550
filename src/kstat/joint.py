"""Are several variables jointly independent? The d-variable HSIC (dHSIC)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from kstat._ext import hadamard, shuffles
from kstat._input import Table, read_variables
from kstat._points import Array, Moment, Operation, Points, Step
from kstat._result import TestResult, Verdict
from kstat.gram import _door
from kstat.kernels import Kernel
from kstat.kernels._choice import settle_each
from kstat.methods import Method
from kstat.methods._choice import choose_method
from kstat.methods._exact import Exact
from kstat.nulls import Gamma, Permutation, Spectral
from kstat.nulls._kinds import choose_null
from kstat.nulls._pairing import ALL_ROWS, MAX_ROWS
from kstat.nulls._resample import Pools, Resampler
from kstat.nulls._tail import gamma_log_tail

Kernels = Kernel | tuple[Kernel | None, ...] | None

MAX_VARIABLES = 100
PERMUTED_VARIABLES = 10  # with more, each row's pairing with itself swamps dHSIC
STATISTIC_ROWS = 50_000  # a test that is not exact reports the statistic of this many


def _read(variables: Sequence[Any], nan_policy: str, min_rows: int) -> tuple[list[Table], int]:
    if not 2 <= len(variables) <= MAX_VARIABLES:
        raise ValueError(
            f"dHSIC takes from 2 to {MAX_VARIABLES} variables, not {len(variables)}; pass each as "
            "its own argument, such as *table.T for the columns of an array"
        )
    named = {f"variable {k + 1}": data for k, data in enumerate(variables)}
    return read_variables(named, nan_policy, min_rows)


def _with_product(points: Points) -> Points:
    """One more output: the product of the others."""
    d = points.n_outputs
    steps = [*points.steps, Step(Operation.COPY, argument=d - 1)]
    for k in range(1, d):
        steps += [Step(Operation.COPY, argument=d - k), Step(Operation.MULTIPLY)]
    return Points(tuple(steps), points.arrays, d + 1)


def _statistic(kernels: Sequence[Kernel], variables: Sequence[Table]) -> float:
    # Unlike HSIC, dHSIC changes when a kernel is centred.
    points = Points.join(*(k._embed(table) for k, table in zip(kernels, variables, strict=True)))
    n, d = len(points), len(variables)
    wanted = [Moment((k,), True) for k in range(d)]
    if d <= 3:
        sums = _door.moments(points, [*wanted, Moment(tuple(range(d)))])
    else:
        sums = _door.moments(_with_product(points), [*wanted, Moment((d,))])
    own = _door.paired(points, points)
    means = (sums[:d] + own) / n
    joint = (2 * sums[d].sum() + own.prod(axis=0).sum()) / n**2
    return max(float(joint + means.mean(axis=1).prod() - 2 * means.prod(axis=0).mean()), 0.0)


class _Shuffles:
    """dHSIC with the rows of each variable shuffled separately, as a job for `Resampler`."""

    def __init__(self, tables: Array) -> None:
        self.tables, self.means = tables, tables.mean(axis=2)

    def run(
        self, members: Array, ends: Array, seeds: Array, scratch: Array, out: Array, threads: int
    ) -> None:
        d, n = self.means.shape
        orders = np.tile(np.arange(n, dtype=np.int64), (len(seeds), d - 1, 1))
        if len(members):
            for seed, order in zip(seeds.tolist(), orders, strict=True):
                np.random.default_rng(seed).permuted(order, axis=1, out=order)
        hadamard.product_sums(self.tables, orders, np.empty((threads, n)), out[:, 0])
        cross = math.prod(self.means[k + 1][orders[:, k]] for k in range(d - 1)) * self.means[0]
        out[:, 0] = out[:, 0] / n**2 + self.means.mean(axis=1).prod() - 2 * cross.mean(axis=1)


def _permute(
    kernels: Sequence[Kernel],
    variables: Sequence[Table],
    null: Permutation | None,
    rng: np.random.Generator,
) -> Verdict:
    points = Points.join(*(k._embed(table) for k, table in zip(kernels, variables, strict=True)))
    points = points.astype(np.float64)
    tables = _door.matrix(points, points)
    d, n, _ = tables.shape
    size = np.abs(tables.prod(axis=0)).mean() + math.prod(np.abs(t).mean() for t in tables)
    job = cast(shuffles.Shuffled, _Shuffles(tables))
    resampler = Resampler(job, n, Pools.of(np.arange(n)), (d - 1) * n * (n / 2 + 20) + 2e4)
    verdict = resampler.verdict(
        1e-13 * size, null or Permutation(), rng, hurry=null is None, permuted="rows"
    )
    return verdict._replace(statistic=max(verdict.statistic, 0.0), method="exact")


@dataclasses.dataclass(frozen=True, eq=False)
class _SideBySide(Kernel):
    """The product of settled kernels, on a table with their variables' columns end to end."""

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
        return math.prod(parts[1:], start=parts[0])


def _chain(
    method: Method,
    kernels: Sequence[Kernel],
    variables: Sequence[Table],
    null: Any,
    rng: np.random.Generator,
) -> Verdict:
    """Test each variable against all those before it, and combine by Fisher's method.

    Under the null each p-value is valid given the earlier variables, which fix the earlier ones.
    """
    steps = [method._hsic_test(kernels[:2], variables[:2], null, rng)]
    for k in range(2, len(variables)):
        earlier = _SideBySide(kernels[:k], variables[:k])
        pair = [earlier.table(), variables[k]]
        steps.append(method._hsic_test([earlier, kernels[k]], pair, null, rng))
    count, total = len(steps), -sum(step.log_pvalue for step in steps)
    log_pvalue = gamma_log_tail((total - count) / math.sqrt(count), count) if total else 0.0
    details = {
        "step_pvalues": tuple(step.pvalue for step in steps),
        "step_nulls": tuple(step.null for step in steps),
    }
    n = variables[0].n_rows
    if n > STATISTIC_ROWS and not isinstance(method, Exact):
        rows = np.sort(rng.choice(n, STATISTIC_ROWS, replace=False))
        variables = [variable.rows(rows) for variable in variables]
    verdict = Verdict.from_tail(
        _statistic(kernels, variables),
        log_pvalue,
        steps[0].null if len({step.null for step in steps}) == 1 else "auto",
        statistic_rows=variables[0].n_rows,
        **details,
    )
    exact_level = all(step.exact_level for step in steps)
    return verdict._replace(exact_level=exact_level, method=steps[-1].method)


def dhsic(*variables: Any, kernel: Kernels = None, nan_policy: str = "raise") -> float:
    """The d-variable HSIC (Pfister et al. 2018), which is 0 under joint independence.

    This is the biased estimate, so it is never negative, and for two variables it equals
    `hsic(x, y, estimator="biased")`. It takes one pass over all pairs of rows, in linear memory.

    Parameters
    ----------
    *variables
        From 2 to 100, each rows by columns as for `hsic`. Rows are paired by position.
    kernel
        One kernel for all variables, or a tuple with one each; None means `Auto()`.
    nan_policy
        "raise", "omit" to drop rows missing in any variable, or "keep" to treat missing as a value.

    Examples
    --------
    Any two of these are independent, but the three are not.

    >>> x, y, z = [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]
    >>> delta = kstat.kernels.Delta()
    >>> kstat.dhsic(x, z, kernel=delta), kstat.dhsic(x, y, z, kernel=delta)
    (0.0, 0.125)
    """
    tables, _ = _read(variables, nan_policy, 2)
    return _statistic(settle_each(kernel, tables), tables)


def dhsic_test(
    *variables: Any,
    kernel: Kernels = None,
    method: str | Method = "auto",
    null: Any = "auto",
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether variables are jointly independent. Rows must be independent of each other.

    Up to 256 rows and 10 variables, dHSIC is recomputed with each variable shuffled separately,
    and the level is exact. Beyond that each variable gets an `hsic_test` against all those before
    it. Those tests are independent under the null, so Fisher's method combines them;
    `result.details` then lists their "step_pvalues" and "step_nulls".

    Parameters
    ----------
    *variables, kernel, nan_policy
        As for `dhsic`, with at least four rows.
    method
        As for `hsic_test`. Unless it is "exact", the statistic comes from at most 50,000 random
        rows; the p-value uses them all.
    null
        "auto"; `Permutation`, which has an exact level and shuffles dHSIC itself up to 1,024 rows;
        or `Spectral` or `Gamma` for every step.
    rng
        A seed or `numpy.random.Generator`. One seed gives the same bits on any number of threads.

    Examples
    --------
    >>> x, y, noise = np.random.default_rng(0).normal(size=(3, 200))
    >>> kstat.dhsic_test(x, y, np.sign(x * y) * abs(noise), rng=0).pvalue < 0.01
    True
    """
    chosen, rng = choose_method(method, "hsic_test", "dhsic_test"), np.random.default_rng(rng)
    named = choose_null(null, (Permutation, Spectral, Gamma), "dhsic_test")
    tables, omitted = _read(variables, nan_policy, 4)
    fitted, n = settle_each(kernel, tables), tables[0].n_rows
    small = n <= (MAX_ROWS if named else ALL_ROWS) and len(tables) <= PERMUTED_VARIABLES
    if small and method in ("auto", "exact") and isinstance(named, Permutation | None):
        verdict = _permute(fitted, tables, named, rng)
    else:
        verdict = _chain(chosen, fitted, tables, null, rng)
    return verdict.result(
        estimator="biased dHSIC",
        kernel=fitted,
        method=chosen._recorded(),
        sample_sizes=(n,),
        n_omitted=omitted,
    )
