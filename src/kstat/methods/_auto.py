"""The default method: exact while that is affordable. See docs/methods.md."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat._checks import generator
from kstat._input import Table, pool
from kstat._result import Verdict
from kstat.gram._routes import exact_cost
from kstat.kernels import Kernel
from kstat.kernels._aggregate import members
from kstat.kernels._choice import centred_points
from kstat.methods import _residual
from kstat.methods._base import Method
from kstat.methods._exact import Exact
from kstat.methods._nystrom import NULLS
from kstat.nulls import Permutation
from kstat.nulls._bins import DEFAULT_BINS
from kstat.nulls._kinds import choose_null
from kstat.nulls._several import bonferroni

EXACT_WORK = 7.5e11  # multiply-adds in a pass: 240,000 pooled rows of ten columns
KERNEL_WORK = 16  # for one kernel value, beside one for each column
ROUTE_CELLS = 2**22  # in the pooled rows, which the faster exact routes hold several copies of
ROUTE_WORK = 5e10  # about what the features and their blocks would take

_EXACT = Exact()


def exact_rows(kernels: Sequence[Kernel], tables: Sequence[Table]) -> int:
    """The most rows that the default pairs exhaustively, given one table for each kernel."""
    outputs = math.prod(len(members(kernel)) for kernel in kernels)
    return int(
        math.sqrt(2 * EXACT_WORK / (sum(t.n_columns for t in tables) + KERNEL_WORK * outputs))
    )


def _may_route(kernels: Sequence[Kernel], tables: Sequence[Table]) -> bool:
    if any(len(members(kernel)) > 1 for kernel in kernels):
        return False
    return sum(table.n_rows * table.n_columns for table in tables) <= ROUTE_CELLS


def _mmd_is_exact(kernel: Kernel, samples: Sequence[Table]) -> bool:
    n = sum(sample.n_rows for sample in samples)
    if n <= exact_rows([kernel], samples[:1]):
        return True
    if not _may_route([kernel], samples):
        return False
    # Tied rows, or one sorted column, may give the exact sums without a pass.
    points = centred_points(kernel, pool(samples).gathered())
    return exact_cost(points, groups=DEFAULT_BINS) <= ROUTE_WORK


def _hsic_is_exact(kernels: Sequence[Kernel], variables: Sequence[Table]) -> bool:
    return variables[0].n_rows <= exact_rows(kernels, variables)


def _ignores_order(null: Any) -> bool:
    """Other nulls, such as those for time series, must not meet a method that shuffles rows."""
    if isinstance(null, str):
        return null in ("auto", *(kind.__name__.lower() for kind in NULLS))
    return type(null) in NULLS


def _each(kernels: Sequence[Kernel], test: Callable[[Sequence[Kernel], float], Verdict]) -> Verdict:
    """Test each choice among aggregates, with a share of the work for blocks, under one p-value."""
    candidates = list(itertools.product(*map(members, kernels)))
    verdict = bonferroni([test(candidate, 1 / len(candidates)) for candidate in candidates])
    return verdict if len(candidates) == 1 else verdict._replace(method=_residual.NAME)


def _too_many_rows(what: str) -> ValueError:
    return ValueError(
        f"method='auto' has no estimate of {what} for this many rows; "
        "pass method='exact', or method=Nystrom(rank) from kstat.methods"
    )


@dataclasses.dataclass(frozen=True)
class Automatic(Method):
    _jobs = Exact._jobs
    _aggregates = True
    _dask = True

    def _recorded(self) -> str:
        return _EXACT._recorded()

    def _mmd2(self, kernel: Kernel, samples: Sequence[Table], unbiased: bool, rng: Any) -> float:
        if _mmd_is_exact(kernel, samples):
            return _EXACT._mmd2(kernel, samples, unbiased, rng)
        if not unbiased:
            raise _too_many_rows("the biased MMD²")
        return self._mmd_test(kernel, samples, Permutation(1), generator(rng)).statistic

    def _mmd_test(
        self, kernel: Kernel, samples: Sequence[Table], null: Any, rng: np.random.Generator
    ) -> Verdict:
        if not _ignores_order(null) or _mmd_is_exact(kernel, samples):
            return _EXACT._mmd_test(kernel, samples, null, rng)
        null = choose_null(null, NULLS, "mmd_test") or Permutation()
        return _each([kernel], lambda k, share: _residual.mmd_test(k[0], samples, null, share, rng))

    def _hsic(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        if _hsic_is_exact(kernels, variables):
            return _EXACT._hsic(kernels, variables, unbiased, rng)
        if not unbiased:
            raise _too_many_rows("the biased HSIC")
        return self._hsic_test(kernels, variables, "gamma", generator(rng)).statistic

    def _cka(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        if not _hsic_is_exact(kernels, variables):
            raise _too_many_rows("CKA")
        return _EXACT._cka(kernels, variables, unbiased, rng)

    def _hsic_test(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], null: Any, rng: Any
    ) -> Verdict:
        if not _ignores_order(null) or _hsic_is_exact(kernels, variables):
            return _EXACT._hsic_test(kernels, variables, null, rng)
        null, most = choose_null(null, NULLS, "hsic_test"), exact_rows(kernels, variables) // 2

        def test(chosen: Sequence[Kernel], share: float) -> Verdict:
            rows = min(most, int(_residual.MATCHED_ROWS * math.sqrt(share)))
            return _residual.hsic_test(chosen, variables, null, max(rows, 4), rng)

        return _each(kernels, test)
