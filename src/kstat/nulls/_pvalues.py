"""What a null returns, and the ways to make one p-value of several."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._utils import Array, chunks
from kstat.nulls._tail import cantelli_log_tail, gamma_log_tail


class Calibration(NamedTuple):
    """The p-value of the `observed` value. Of several statistics, that is the `strongest` one."""

    observed: float
    pvalue: float
    log_pvalue: float
    null: Any
    exact_level: bool
    draws: Array | None = None
    details: Mapping[str, Any] = {}
    strongest: int = 0
    own_pvalues: tuple[float | None, ...] = ()  # of each statistic; None if it was skipped

    @staticmethod
    def from_tail(observed: float, log_pvalue: float, null: Any, **details: Any) -> "Calibration":
        """From an approximate tail, which may be too small for a float."""
        return Calibration(observed, clamped(log_pvalue), log_pvalue, null, False, None, details)

    @staticmethod
    def all_tie(observed: float, null: Any) -> "Calibration":
        return Calibration(observed, 1.0, 0.0, null, True)


def clamped(log_pvalue: float) -> float:
    return max(math.exp(log_pvalue), sys.float_info.min)


def _reached(values: Array, tolerances: Array) -> Array:
    """For each entry, how many of its row are at least as large, itself included."""
    counts = np.empty(values.shape, np.int64)
    for row, tolerance, count in zip(values, tolerances, counts, strict=True):
        order = np.argsort(row)
        count[order] = len(row) - np.searchsorted(row[order], row[order] - tolerance)
    return counts


def smallest_pvalue(
    values: Array, tolerances: Array, null: Any, exact_level: bool, **details: Any
) -> Calibration:
    """Rank the observed smallest p-value among those of the resamples, which keeps the level.

    `values` is [statistic, resample], with the observed ones first and each resample shared by
    all. Equal smallest p-values are told apart by the largest standard score; without that, every
    statistic's top resample would tie with the observed one, however strong it was.
    """
    size = values.shape[1]
    counts = _reached(values, tolerances)
    deviations = values - values.mean(axis=1, keepdims=True)
    units = np.abs(deviations).max(axis=1)
    varies = units > tolerances
    units = np.where(varies, units, np.inf)
    units *= np.where(varies, (deviations / units[:, None]).std(axis=1), 1.0)
    slack = np.where(varies, tolerances, 0.0) / units
    scores = deviations / units[:, None]
    least, largest = counts.min(axis=0), (scores + slack[:, None]).max(axis=0)
    reaching = (least < least[0]) | ((least == least[0]) & (largest >= scores[:, 0].max()))
    pvalue = int(reaching.sum()) / size
    best = int(np.lexsort([-scores[:, 0], counts[:, 0]])[0])
    own = tuple((counts[:, 0] / size).tolist())
    observed, draws = float(values[best, 0]), values[best, 1:].copy()
    return Calibration(
        observed, pvalue, math.log(pvalue), null, exact_level, draws, details, best, own
    )


def bonferroni(
    tests: Sequence[Calibration | None], shares: Sequence[float] | None = None
) -> Calibration:
    """Each test has its share of the level, by default an equal one. None is a skipped test."""
    done = {at: test for at, test in enumerate(tests) if test is not None}
    if len(tests) == 1:
        return done[0]
    factors = [1 / share for share in shares] if shares else [len(tests)] * len(tests)
    logs = {at: test.log_pvalue + math.log(factors[at]) for at, test in done.items()}
    best = min(done, key=lambda at: (logs[at], -done[at].details.get("z", 0.0)))
    pvalue, log_pvalue = done[best].pvalue, min(logs[best], 0.0)
    unclamped = pvalue > sys.float_info.min  # then a ratio of counts stays exact
    return done[best]._replace(
        pvalue=min(pvalue * factors[best], 1.0) if unclamped else clamped(log_pvalue),
        log_pvalue=log_pvalue,
        exact_level=all(test.exact_level for test in done.values()),
        strongest=best,
        own_pvalues=tuple(test and test.pvalue for test in tests),
    )


def or_cantelli(test: Calibration, z: float, share: float) -> Calibration:
    """Give `share` of the level to Cantelli's bound on the full permutation test, from its z.

    A cheap test may miss dependence among a few close pairs or rare values. Those make z huge.
    """
    pvalue = min(test.pvalue / (1 - share), clamped(cantelli_log_tail(z)) / share, 1.0)
    return test._replace(pvalue=pvalue, log_pvalue=math.log(pvalue))


def fisher_log_pvalue(tests: Sequence[Calibration]) -> float:
    """For tests that are independent under the null."""
    count, total = len(tests), -sum(test.log_pvalue for test in tests)
    return gamma_log_tail((total - count) / math.sqrt(count), count) if total else 0.0


def as_if_independent(log_bonferroni: Any) -> Any:
    """Šidák's log p-value from Bonferroni's. The two agree where small, but this stays below 1."""
    rates = np.exp(np.clip(log_bonferroni, -30, 5))
    return np.where(log_bonferroni < -30, log_bonferroni, np.log(-np.expm1(-rates)))


def benjamini_hochberg(log_pvalues: Array) -> Array:
    """Adjusted p-values. SciPy's would hold five more arrays, which a large screen cannot spare."""
    order, count, least = np.argsort(log_pvalues)[::-1], len(log_pvalues), 1.0
    adjusted = np.empty(count)
    for some in chunks(count, 2**16):
        pvalues = np.maximum(np.exp(log_pvalues[order[some]]), sys.float_info.min)
        ratios = pvalues * (count / (count - np.arange(some.start, some.stop)))
        adjusted[order[some]] = ratios = np.minimum.accumulate(np.minimum(ratios, least))
        least = ratios[-1]
    return adjusted
