"""One p-value for several statistics.

A combined verdict is that of the strongest statistic, with the p-value of the whole search. Its
details give that statistic's position as "best", and each one's own p-value as "pvalues".
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._points import Array
from kstat._result import Verdict


def _reached(values: Array, tolerances: Array) -> Array:
    """For each entry, how many of its row are at least as large, itself included."""
    counts = np.empty(values.shape, np.int64)
    for row, tolerance, count in zip(values, tolerances, counts, strict=True):
        order = np.argsort(row)
        count[order] = len(row) - np.searchsorted(row[order], row[order] - tolerance)
    return counts


def smallest_pvalue(
    values: Array, tolerances: Array, null: Any, exact_level: bool, **details: Any
) -> Verdict:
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
    if len(values) > 1:
        details |= {"best": best, "pvalues": tuple((counts[:, 0] / size).tolist())}
    observed, draws = float(values[best, 0]), values[best, 1:].copy()
    return Verdict(observed, pvalue, math.log(pvalue), null, exact_level, draws, details)


def bonferroni(verdicts: Sequence[Verdict | None]) -> Verdict:
    """The smallest p-value times their number. None stands for a test that was skipped."""
    done = {at: verdict for at, verdict in enumerate(verdicts) if verdict is not None}
    best = min(done, key=lambda at: (done[at].log_pvalue, -done[at].details.get("z", 0.0)))
    strongest = done[best]
    if len(verdicts) == 1:
        return strongest
    log_pvalue = min(strongest.log_pvalue + math.log(len(verdicts)), 0.0)
    pvalues = tuple(None if verdict is None else verdict.pvalue for verdict in verdicts)
    unclamped = strongest.pvalue > sys.float_info.min
    pvalue = min(strongest.pvalue * len(verdicts), 1.0) if unclamped else math.exp(log_pvalue)
    return strongest._replace(
        pvalue=max(pvalue, sys.float_info.min),
        log_pvalue=log_pvalue,
        exact_level=all(verdict.exact_level for verdict in done.values()),
        details={**strongest.details, "best": best, "pvalues": pvalues},
    )
