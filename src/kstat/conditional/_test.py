"""The conditional independence test."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data import Table
from kstat._result import TestResult
from kstat._utils import generator, progress_bar
from kstat.conditional._arguments import read_method, read_triple, split_kernels
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._misfit import trusted_rows
from kstat.conditional._regression import Side, default_rank, regress
from kstat.conditional._residual_test import residual_test
from kstat.conditional._variable import Variable
from kstat.independence import hsic_test
from kstat.methods._base import Outcome
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._kinds import choose_null
from kstat.nulls._pvalues import Calibration

MAX_RANK = 1024
RETESTED_BELOW = 0.1  # a larger p-value rejects nothing, so its cause need not be sought
MAX_RETESTS, MIN_ROWS = 8, 60


class Plan(NamedTuple):
    """The checked `method` and `null`."""

    method: Any
    rank: int | None
    null: Null | None

    @staticmethod
    def read(method: Any, null: Any) -> "Plan":
        _, rank = read_method(method, ("auto", "nystrom"), "conditional_test")
        if rank is not None and rank > MAX_RANK:
            raise ValueError(f"conditional_test takes a rank of at most {MAX_RANK}, not {rank}")
        return Plan(method, rank, choose_null(null, (Spectral, Permutation), "conditional_test"))

    def check(self, given: Conditioning) -> None:
        if isinstance(self.null, Permutation) and not given.is_discrete:
            raise ValueError(
                "null='permutation' shuffles rows that have the same z, but z is continuous; use "
                "null='auto', or mark its codes with kernel=(None, None, Auto(categorical=...))"
            )

    def unconditional(
        self, tables: list[Table], kernels: list[Any], rng: np.random.Generator, omitted: int
    ) -> TestResult:
        """What `hsic_test` returns."""
        choices = {"kernel": tuple(kernels), "method": self.method, "null": self.null or "auto"}
        policy = "keep" if tables[0].keeps_missing else "raise"
        result = hsic_test(*tables, **choices, rng=rng, nan_policy=policy)
        return dataclasses.replace(result, n_omitted=omitted)

    def _test_away_from_misfit(
        self,
        pair: Sequence[Variable],
        sides: Sequence[Side],
        given: Conditioning,
        rng: np.random.Generator,
    ) -> tuple[Calibration, int]:
        """The largest p-value as suspect rows are left out, and the rows that gave it."""
        n = pair[0].table.n_rows
        test, products = residual_test(sides[0], sides[1], given, self.null, rng)
        tested, rank = n, self.rank or default_rank(n)
        for again in range(MAX_RETESTS):
            if not products or test.pvalue >= RETESTED_BELOW or pair[0].table.n_rows < MIN_ROWS:
                break
            mappings = [side.mapping for side in sides if side.mapping is not None]
            if (rows := trusted_rows(products, mappings, given, again=again > 0)) is None:
                break
            pair = [Variable(one.table.rows(rows), one.kernel) for one in pair]
            given = Conditioning(given.variable.table.rows(rows), given.variable.kernel)
            sides = [regress(one, given, rank, lambda share: None) for one in pair]
            later, products = residual_test(sides[0], sides[1], given, self.null, rng)
            if later.log_pvalue > test.log_pvalue:
                test = test._replace(pvalue=later.pvalue, log_pvalue=later.log_pvalue)
                tested = len(rows)
        return test, tested

    def conditional(
        self,
        pair: tuple[Variable, Variable],
        given: Conditioning,
        rng: np.random.Generator,
        omitted: int,
        fit: Callable[
            [Variable, Conditioning, int | None, Callable[[float], None]], Side
        ] = regress,
    ) -> TestResult:
        self.check(given)
        n, sizes = pair[0].table.n_rows, given.strata.sizes
        with progress_bar("conditional test") as report:
            x = fit(pair[0], given, self.rank, lambda share: report(0.4 * share))
            y = fit(pair[1], given, self.rank, lambda share: report(0.4 + 0.4 * share))
            test, tested = self._test_away_from_misfit(pair, (x, y), given, rng)
        details = {
            "strata": len(sizes),
            "small_strata": int((sizes == 1).sum()),
            "rows_tested": tested,
            "components": (len(x.coarse.values), len(y.coarse.values)),
            "unexplained": (x.unexplained, y.unexplained),
            **({} if given.is_discrete else {"rank": self.rank or default_rank(n)}),
        }
        method = "nystrom" if self.rank is None else self.method
        estimator = "HSIC within strata" if given.is_discrete else "HSIC of residuals"
        outcome = Outcome(method, estimator, test.observed, test, details=details)
        return outcome.result([pair[0].kernel, pair[1].kernel, given.variable.kernel], [n], omitted)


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
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether x and y are independent given z. Rows must be independent of each other.

    Kernel principal components of x and of y are regressed on z, and the test asks whether the
    products of their residuals, weighted by functions of z, have mean zero. The level is
    approximate, and needs one of the two regressions to be good. A discrete z needs no regression:
    x and y are compared within its strata. Time and memory are about linear in the rows.

    Parameters
    ----------
    x, y, z
        Rows by columns: continuous, categorical or mixed. If z is None, has no columns or is
        constant, the result is that of `hsic_test`.
    kernel
        One kernel for all, or one each for x, y and z; None means `Auto()`, whose bandwidth is
        here 1.5 times the median for x and y. The kernel of z says which columns are categories
        and how the dependence may vary with z. The regressions learn their own.
    method
        "auto", or `Nystrom(rank)` to set the rank of the regressions, at most 1,024. The default
        is 100 up to 2,000 rows, and grows as the fifth root.
    null
        "auto", "spectral" or, for a discrete z, "permutation", whose level is exact. "auto"
        permutes where the strata hold too little for the spectral tail.
    rng
        A seed or `numpy.random.Generator`, for permutations. Nothing else is drawn.
    nan_policy
        "raise", "omit" to drop rows missing in any variable, or "keep" to treat missing as a value.

    Returns
    -------
    TestResult
        Its `details` count the `strata` and the `small_strata`, whose single row tells nothing,
        and give the share of the variance of x and of y that z left `unexplained`. Rows beside a
        jump that both regressions miss are left out of the p-value; `rows_tested` are the others.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 1000))
    >>> x, y = np.sin(z) + a, z**3 + b
    >>> kstat.hsic_test(x, y).pvalue < 1e-9, kstat.conditional_test(x, y, z).pvalue > 0.05
    (True, True)
    """
    plan, rng = Plan.read(method, null), generator(rng)
    tables, omitted = read_triple(x, y, z, nan_policy, 4, kernel)
    needs_z = len(tables) == 3 and not is_constant(tables[2])
    kernels = split_kernels(kernel, tables, needs_z)
    if not needs_z:
        return plan.unconditional(tables[:2], kernels[:2], rng, omitted)
    pair = Variable(tables[0], kernels[0]), Variable(tables[1], kernels[1])
    return plan.conditional(
        pair, Conditioning(tables[2]._replace(vectors=()), kernels[2]), rng, omitted
    )
