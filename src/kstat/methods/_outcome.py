"""What a method's test returns, and the result that users see of it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kstat._result import TestResult
from kstat._statistics.intervals import Spread
from kstat.kernels import Kernel
from kstat.nulls._pvalues import Calibration, bonferroni


class Outcome(NamedTuple):
    """A statistic, its p-value, and the method that gave them."""

    method: Any
    estimator: str
    statistic: float
    calibration: Calibration
    spread: Spread | None = None
    standard_error: float | None = None  # where there is no `spread`
    details: Mapping[str, Any] = {}

    def result(
        self,
        kernels: Sequence[Kernel],
        sizes: Sequence[int],
        omitted: int,
        notes: Sequence[str] = (),
    ) -> TestResult:
        """`kernels` has one for all samples, or one for each variable."""
        test, tried = self.calibration, [c if c[1:] else c[0] for c in candidates(kernels)]
        details = {**test.details, **self.details}
        if any(kernel._members[0] is not kernel for kernel in kernels):
            pvalues = test.own_pvalues or (test.pvalue,)
            details |= {"best": test.strongest, "pvalues": pvalues, "kernels": tuple(tried)}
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
            details=details,
            notes=tuple(notes),
        )


def candidates(kernels: Sequence[Kernel]) -> list[tuple[Kernel, ...]]:
    """Each choice of one member from every aggregate."""
    return list(itertools.product(*(kernel._members for kernel in kernels)))


def strongest(outcomes: Sequence[Outcome]) -> Outcome:
    """That of the best candidate, with the p-value of the whole search."""
    test = bonferroni([outcome.calibration for outcome in outcomes])
    return outcomes[test.strongest]._replace(calibration=test)
