"""Test whether an effect exceeds a margin."""

import dataclasses
import math

from kstat._result import TestResult
from kstat._views.findings import LISTED_BELOW
from kstat.nulls._pvalues import clamped


def beyond_margin(result: TestResult, margin: float | None) -> TestResult:
    """An effect beyond any margin is also a difference, so the p-value can only rise."""
    if not margin:
        return result
    if result.spread is None or result.effect_scale is None:
        raise ValueError(
            "margin needs an interval, which strata and method='linear' or 'block' lack"
        )
    own = result.effect_scale.margin_pvalue(result.statistic, result.spread, margin)
    log_pvalue = max(math.log(own) if own else -math.inf, result.log_pvalue)
    return dataclasses.replace(
        result,
        pvalue=clamped(log_pvalue),
        log_pvalue=log_pvalue,
        exact_level=False,
        details={**result.details, "margin": margin, "pvalue_without_margin": result.pvalue},
        findings=result.findings * (clamped(log_pvalue) <= LISTED_BELOW),
    )
