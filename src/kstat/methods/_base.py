"""What the statistics and tests ask of a method, and what it returns."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._engine import Points
from kstat._result import Finding, TestResult
from kstat._statistics.effects import EffectScale, effect_scale
from kstat._statistics.intervals import Spread
from kstat._statistics.precision import check_not_flat
from kstat._utils import Array, generator
from kstat.kernels import Kernel
from kstat.nulls._pvalues import Calibration, bonferroni
from kstat.nulls._units import Binning


class Outcome(NamedTuple):
    """A statistic, its p-value, and the method that gave them."""

    method: Any
    estimator: str
    statistic: float
    calibration: Calibration
    spread: Spread | None = None
    standard_error: float | None = None  # where there is no `spread`
    details: Mapping[str, Any] = {}
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    work: float = math.inf  # multiply-adds, if the sums took an exact pass
    scale: EffectScale | None = None  # if the method has its own

    def noting(self, *notes: str) -> "Outcome":
        return self._replace(notes=(*self.notes, *notes)) if notes else self

    def explain_nothing(self, kernels: Sequence[Kernel], tables: Sequence[Table] = ()) -> list[str]:
        """A note if the statistic could not have come out otherwise; an error if rows do differ."""
        test = self.calibration
        if min(test.pvalue, self.details.get("joint_pvalue", 1)) < 1 or test.details.get("z"):
            return []
        if test.draws is not None and np.ptp(test.draws) > 1e-9:
            return []
        for k, kernel in enumerate(kernels if tables else ()):
            check_not_flat(kernel, tables if len(kernels) == 1 else tables[k : k + 1])
        return ["the statistic is the same however the rows are dealt, so nothing could be found"]

    def result(
        self,
        kernels: Sequence[Kernel],
        sizes: Sequence[int],
        omitted: int,
        notes: Sequence[str] = (),
        samples: Sequence[Table] = (),
    ) -> TestResult:
        """`kernels` has one for all samples, or one for each variable.

        Two `samples`, or some rows of them, give the effect size.
        """
        test, tried = self.calibration, [c if c[1:] else c[0] for c in candidates(kernels)]
        details = {**test.details, **self.details}
        if any(kernel._members[0] is not kernel for kernel in kernels):
            pvalues = test.own_pvalues or (test.pvalue,)
            details |= {"best": test.strongest, "pvalues": pvalues, "kernels": tuple(tried)}
        scale = self.scale
        if len(samples) == 2:
            by_rows = "tested_statistic" not in details and [*sizes] == [s.n_rows for s in samples]
            best = kernels[0]._members[test.strongest]
            scale = effect_scale(best, samples, self.statistic, self.spread if by_rows else None)
        bias = self.spread.bias if self.spread else 0.0
        return TestResult(
            statistic=self.statistic,
            pvalue=test.pvalue,
            log_pvalue=test.log_pvalue,
            estimator=self.estimator,
            kernel=tried[test.strongest],
            method=self.method,
            null=test.null,
            sample_sizes=tuple(sizes),
            n_omitted=omitted,
            exact_level=test.exact_level,
            null_distribution=test.draws,
            standard_error=self.spread.standard_error if self.spread else self.standard_error,
            spread=self.spread,
            effect_size=scale.size(self.statistic - bias) if scale else None,
            effect_scale=scale,
            details=details,
            findings=self.findings,
            notes=tuple(dict.fromkeys([*notes, *self.notes])),
        )


class BinSums(NamedTuple):
    """[part, bin, bin] tables that a test may search, and the MMD² that they give."""

    method: Any
    estimator: str
    tables: Array
    statistic: float
    rounding: float
    work: float = math.inf  # multiply-adds, if they took an exact pass


def candidates(kernels: Sequence[Kernel]) -> list[tuple[Kernel, ...]]:
    """Each choice of one member from every aggregate."""
    return list(itertools.product(*(kernel._members for kernel in kernels)))


def strongest(outcomes: Sequence[Outcome]) -> Outcome:
    """That of the best candidate, with the p-value of the whole search."""
    test = bonferroni([outcome.calibration for outcome in outcomes])
    return outcomes[test.strongest]._replace(calibration=test)


Kernels = Sequence[Kernel]
Tables = Sequence[Table]


class Method:
    """The base of `Nystrom` and `Block`: a choice of which pairs or features to evaluate.

    Notes
    -----
    It has no public methods. Inside kstat, a subclass lists in `_jobs` the calls that it serves,
    and overrides their hooks. Kernels arrive fitted and tables checked; `null` arrives as the user
    gave it. The searches take aggregates.
    """

    _jobs: ClassVar[frozenset[str]] = frozenset()
    _keeps_units: ClassVar[bool] = False  # whether it has `_bin_sums` and `_whole_rows`
    _in_place: ClassVar[bool] = False  # whether rows may stay with another engine than the CPU's

    def _for_samples(self, kernel: Kernel, samples: Tables) -> "Method":
        """The method that runs: itself, unless it only chooses among others."""
        return self

    def _for_variables(self, kernels: Kernels, variables: Tables) -> "Method":
        return self

    def _mmd2(self, kernel: Kernel, samples: Tables, unbiased: bool, rng: Any) -> float:
        self._check_unbiased(unbiased)
        return self._mmd_test(kernel, samples, "auto", generator(rng)).statistic

    def _hsic(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        self._check_unbiased(unbiased)
        return self._hsic_test(kernels, variables, "auto", generator(rng)).statistic

    def _check_unbiased(self, unbiased: bool) -> None:
        if not unbiased:
            name = type(self).__name__.lower()
            raise ValueError(
                f"method={name!r} is unbiased; estimator='biased' needs method='exact'"
            )

    def _cka(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        raise NotImplementedError

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        raise NotImplementedError

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        raise NotImplementedError

    def _bin_sums(
        self, kernel: Kernel, samples: Tables, binning: Binning, rng: Generator
    ) -> list[BinSums]:
        """For each member of the kernel, in bins that a null has laid down."""
        raise NotImplementedError

    def _whole_rows(self, kernel: Kernel, variable: Table, rng: Generator) -> list[Points]:
        """For each member of the kernel, every row in its order, as this method sees it."""
        raise NotImplementedError

    def _mmd_search(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        return strongest([self._mmd_test(one, samples, null, rng) for one in kernel._members])

    def _hsic_search(
        self, kernels: Kernels, variables: Tables, null: Any, rng: Generator
    ) -> Outcome:
        return strongest(
            [self._hsic_test(one, variables, null, rng) for one in candidates(kernels)]
        )
