"""The conditional independence test."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kstat._data import Table
from kstat._result import TestResult
from kstat._utils import generator, progress_bar
from kstat.conditional._arguments import read_method, read_triple, split_kernels
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._products import allowance
from kstat.conditional._regression import Model, Side, regress
from kstat.conditional._regressor import CrossFitting
from kstat.conditional._residual_test import residual_test
from kstat.conditional._variable import Variable
from kstat.independence import hsic_test
from kstat.kernels._choice import notes_on
from kstat.methods._base import Outcome
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._kinds import choose_null
from kstat.nulls._order import alike_in_both

MAX_RANK = 1024
NOTED_ERRORS = 0.5  # standard errors of a correlation: a smaller allowance changes little


class Plan(NamedTuple):
    """The checked `method`, `regressor` and `null`."""

    method: Any
    model: Model
    null: Null | None

    @staticmethod
    def read(method: Any, null: Any, regressor: Any, rng: Any) -> "Plan":
        _, rank = read_method(method, ("auto", "nystrom"), "conditional_test")
        if rank is not None and rank > MAX_RANK:
            raise ValueError(f"conditional_test takes a rank of at most {MAX_RANK}, not {rank}")
        model = Model(rank, None if regressor is None else CrossFitting.read(regressor, rng))
        return Plan(method, model, choose_null(null, (Spectral, Permutation), "conditional_test"))

    def check(self, given: Conditioning) -> None:
        if isinstance(self.null, Permutation) and not given.is_discrete:
            raise ValueError(
                "null='permutation' shuffles rows that have the same z, but z is continuous; use "
                "null='auto', or mark its codes with kernel=(None, None, Auto(categorical=...))"
            )

    def unconditional(
        self, tables: list[Table], kernels: list[Any], rng: np.random.Generator, omitted: int
    ) -> TestResult:
        """What `hsic_test` returns for the first two tables, with the notes on all."""
        kernel = None if kernels[:2] == [None, None] else tuple(kernels[:2])
        choices = {"kernel": kernel, "method": self.method, "null": self.null or "auto"}
        policy = "keep" if tables[0].keeps_missing else "raise"
        x, y = (table._replace(label=name) for table, name in zip(tables, "xy", strict=False))
        result = hsic_test(x, y, **choices, rng=rng, nan_policy=policy)
        notes = dict.fromkeys([*(note for table in tables for note in table.notes), *result.notes])
        return dataclasses.replace(result, n_omitted=omitted, notes=tuple(notes))

    def conditional(
        self,
        pair: tuple[Variable, Variable],
        given: Conditioning,
        rng: np.random.Generator,
        omitted: int,
        fit: Callable[[Variable, Conditioning, Model, Callable[[float], None]], Side] = regress,
    ) -> TestResult:
        self.check(given)
        n, sizes = pair[0].table.n_rows, given.strata.sizes
        with progress_bar("conditional test") as report:
            x = fit(pair[0], given, self.model, lambda share: report(0.4 * share))
            y = fit(pair[1], given, self.model, lambda share: report(0.4 + 0.4 * share))
            test = residual_test(x, y, given, self.null, rng)
        details = {
            "strata": len(sizes),
            "small_strata": int((sizes == 1).sum()),
            "components": (len(x.coarse.values), len(y.coarse.values)),
            "unexplained": (x.unexplained, y.unexplained),
        }
        if not given.is_discrete:
            details |= {"rank": self.model.max_rank(n), "allowance": allowance(x.coarse, y.coarse)}
        method = "nystrom" if self.model.rank is None else self.method
        estimator = "HSIC within strata" if given.is_discrete else "HSIC of residuals"
        outcome = Outcome(method, estimator, test.observed, test, details=details)
        variables = *pair, given.variable
        kernels = [one.kernel for one in variables]
        notes = notes_on(kernels, [one.table for one in variables])
        return outcome.result(kernels, [n], omitted, [*notes, *self._notes(x, y, given)])

    def _notes(self, x: Side, y: Side, given: Conditioning) -> Iterator[str]:
        n, alone = given.variable.table.n_rows, int((given.strata.sizes == 1).sum())
        if self.model.cross_fitting and given.is_discrete:
            yield "the regressor was not used: z is discrete, so rows are compared within strata"
        if 2 * alone > n:
            yield f"{alone:,} of {n:,} rows are alone in their stratum of z, and tell nothing"
        for name in (name for name, side in (("x", x), ("y", y)) if not side.unexplained):
            yield f"given z, {name} does not vary, so nothing is left to test"
        if x.unexplained and y.unexplained and _neighbours_are_alike(x, y, given):
            yield (
                "given z, neighbouring rows are still alike in both x and y, but were taken as "
                "independent. Unless they are only sorted, the p-value is too small: add earlier "
                "values or the group to z, or thin the series"
            )
        allowed = allowance(x.coarse, y.coarse)
        if x.unexplained and y.unexplained and allowed * math.sqrt(n) >= NOTED_ERRORS:
            yield (
                "x and y are both hard to predict from z. What both regressions miss could give "
                f"their residuals a correlation of {allowed:.2g}, so the p-value counts only "
                "dependence beyond that. More rows, fewer columns in z or a regressor may lower it"
            )


def _neighbours_are_alike(x: Side, y: Side, given: Conditioning) -> bool:
    leading = (given.in_input_order(side.coarse.values[:2]).T for side in (x, y))
    tables = [Table(values, "residuals", None, ()) for values in leading]
    return bool(alike_in_both(tables, [range(table.n_columns) for table in tables]))


def is_constant(table: Table) -> bool:
    first = table.values[:1]

    def is_like_first(chunk: Table, start: int) -> bool:
        cells = chunk.values
        return bool(((cells == first) | (cells != cells) & (first != first)).all())

    return all(table.scan(is_like_first))


def conditional_test(
    x: Any,
    y: Any,
    z: Any,
    *,
    kernel: Any = None,
    method: Any = "auto",
    null: Any = "auto",
    regressor: Any = None,
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether x and y are independent given z. Rows must be independent of each other.

    Parameters
    ----------
    x, y, z
        Rows by columns: continuous, categorical or mixed. If z is None, has no columns or is
        constant, the result is that of `hsic_test`.
    kernel
        One kernel for all, or one each for x, y and z; None means `Auto()`, whose bandwidth is
        here 1.5 times the median for x and y. The kernel of z says which columns are categories,
        as `Auto(categorical=...)` and `Delta()` do, and how the dependence may vary with z. The
        regressions learn their own.
    method
        "auto", or `Nystrom(rank)` to cap the rank of the regressions' Gaussian kernels, at most
        1,024. The default cap grows with the rows, from 100 to 400.
    null
        "auto", "spectral" or, for a discrete z, "permutation", whose level is exact. "auto"
        permutes where the strata hold too little for the spectral tail.
    regressor
        Any scikit-learn regressor, for a mean whose form you know. Copies of it predict x and y
        from z, cross-fitted in five folds, and each prediction joins z in that variable's
        regression. It gets an array: the numeric columns of z, then indicators of the categories.
    rng
        A seed or `numpy.random.Generator`, for permutations and for a `regressor` whose
        `random_state` is None. Nothing else depends on chance, or on the order of the rows.
    nan_policy
        "raise", "omit" to drop rows missing in any variable, or "keep" to treat missing as a value.

    Returns
    -------
    TestResult
        Its `details` count the `strata` and the `small_strata`, whose single row tells nothing,
        and give the share of the variance of x and of y that z left `unexplained`. The `allowance`
        is the correlation of the residuals that the p-value puts down to the regressions' errors;
        `notes` says so where it is large.

    Notes
    -----
    x and y are each reduced to their leading kernel principal components: four for one column, and
    at most 16. Time and memory are about linear in the rows.

    **A discrete z** needs no regression. The test takes HSIC within its strata, plus the covariance
    that they share. z is discrete if it has only categories, or if it has at least four rows for
    each distinct value and at most 5% of rows alone. If every row is alone, p is 1.

    **Any other z** is regressed out of the components. The products of the residuals, weighted by
    functions of z, must then have mean zero. The level is approximate. The null lets the spreads of
    x and y change with z, and the weights find dependence whose sign does. A column with over 16
    categories makes strata, each with its own mean and curve.

    A signal that both regressions miss looks like dependence, so the model is generous. It is
    chosen on at most 4,000 to 32,000 rows, and fitted on all. It has a spline for each column;
    steps, hinges, products and waves, by forward selection; a Gaussian ridge under a learnt metric;
    and a spline of the mean that those predict. A fit misses about one noise variance for each
    degree of freedom that it spends, which sets the `allowance`.

    A single numeric x or y also gets six finer components, which find oscillating dependence. Their
    tests take 4% of the level each, and are left out where the test permutes. `statistic` and
    `details["z"]` belong to the main test.

    **Limits.**

    - No test keeps its level for every continuous z. If x and y share a signal that the model does
      not find at all, such as a product of several curves, the p-value can be tiny. So true nulls
      are rejected too often at .01, and further out nothing is promised. Check an important
      rejection with a `regressor`.
    - The test is conservative where both fits are hard, with a few dozen rows, and where z is
      continuous and x and y are both rare events.
    - A variable that z fixes, smoothly or in steps along one of its columns, gives p = 1.
    - Dependence outside 16 components is not seen: of a wide x, or among rare categories.
    - z may have 256 columns, counting one for each category of the columns with at most 16. A
      categorical column whose values are all distinct, such as an ID, is left out.
    - If the residuals of both x and y look like series, the test only adds a note.

    References
    ----------
    - Zhang, Peters, Janzing and Schölkopf (2011). Kernel-based conditional independence test and
      application in causal discovery. *Uncertainty in Artificial Intelligence*, 804–813.
    - Shah and Peters (2020). The hardness of conditional independence testing and the generalised
      covariance measure. *Annals of Statistics* 48, 1514–1538.
    - Friedman (1991). Multivariate adaptive regression splines. *Annals of Statistics* 19, 1–67.

    Examples
    --------
    x and y are dependent, but only because z drives both.

    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> x, y = np.sin(z) + a, z**3 + b
    >>> print(f"{kstat.hsic_test(x, y, rng=0).pvalue:.0e}")
    7e-16
    >>> print(f"{kstat.conditional_test(x, y, z).pvalue:.1f}")
    0.9
    """
    rng = generator(rng)
    plan = Plan.read(method, null, regressor, rng)
    tables, omitted = read_triple(x, y, z, nan_policy, 4, kernel)
    needs_z = len(tables) == 3 and not is_constant(tables[2])
    kernels = split_kernels(kernel, tables, needs_z)
    if not needs_z:
        return plan.unconditional(tables, kernels, rng, omitted)
    pair = Variable(tables[0], kernels[0]), Variable(tables[1], kernels[1])
    return plan.conditional(pair, Conditioning(tables[2], kernels[2]), rng, omitted)
