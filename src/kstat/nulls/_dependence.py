"""The p-value of HSIC on independent rows: from the limit law if that holds, else by permuting."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._result import Verdict
from kstat.nulls._centred import Centred, permutation_deviation, permutation_skewness
from kstat.nulls._kinds import Permutation, Spectral
from kstat.nulls._limit import limit_verdict
from kstat.nulls._pairing import is_coarse, permute_pairing
from kstat.nulls._several import bonferroni

# The spectral tail is trusted within these limits; benchmarks/calibration.py checks them.
MIN_EFFECTIVE_ROWS = 64
MIN_SHARED_ROWS = 10  # expected to be effective in both variables
MAX_EXCESS_SKEWNESS = 0.1


def _trusts_limit(left: Centred, right: Centred) -> bool:
    """Not if a few rows, pairs or cells dominate, and keep the statistic far from its limit."""
    n = len(left.offsets)
    rows = left.effective_rows, right.effective_rows
    if min(rows) < MIN_EFFECTIVE_ROWS or rows[0] * rows[1] < MIN_SHARED_ROWS * n:
        return False
    if is_coarse(left, right):
        return False
    traces = left.spectrum.power_sum(3), right.spectrum.power_sum(3)
    cubes = left.cube_sum / left.square_sum**1.5, right.cube_sum / right.square_sum**1.5
    limit = left.spectrum.times(right.spectrum)
    return permutation_skewness(n, cubes, traces) - limit.skewness <= MAX_EXCESS_SKEWNESS


def calibrate(
    left: Centred, right: Centred, gamma: float, null: Any, rng: np.random.Generator
) -> Verdict:
    """The test of Γ. `null` is an object, or None for the default."""
    n = len(left.offsets)
    value = gamma / (n * (n - 3))
    deviation = permutation_deviation(n, left.square_sum, right.square_sum)
    if not deviation:
        return Verdict(value, 1.0, 0.0, null or Permutation(), True)
    if null is None and _trusts_limit(left, right):
        null = Spectral()
    if not isinstance(null, Permutation | None):
        return limit_verdict(value, gamma, n, left, right, null)
    z = gamma / deviation
    verdict = permute_pairing(left, right, z, null or Permutation(), rng, hurry=null is None)
    return verdict._replace(statistic=value, details={"z": z, **verdict.details})


def calibrate_pairs(
    pairs: Sequence[tuple[Centred, Centred, float]], null: Any, rng: np.random.Generator
) -> Verdict:
    """Bonferroni's test. Leaving out a pair can only raise its p-value, so hopeless ones are."""
    if len(pairs) == 1:
        return calibrate(*pairs[0], null, rng)
    if null is not None and not isinstance(null, Permutation):
        return bonferroni([calibrate(*pair, null, rng) for pair in pairs])
    if null is not None:  # keep the smallest p-value within reach after the correction
        enough = min(len(pairs) * (null.n_resamples + 1) - 1, Permutation().n_resamples)
        null = dataclasses.replace(null, n_resamples=max(null.n_resamples, enough))
    limits = [calibrate(*pair, Spectral(), rng).log_pvalue for pair in pairs]
    verdicts: list[Verdict | None] = [None] * len(pairs)
    smallest, floor = 0.0, -math.log((null or Permutation()).n_resamples + 1)
    for rank, at in enumerate(np.argsort(limits, kind="stable")):
        left, right, gamma = pairs[at]
        free = null is None and left.square_sum and right.square_sum and _trusts_limit(left, right)
        hope = max(limits[at], floor + 1e-9) < min(smallest, -math.log(len(pairs)))
        if free or hope or not rank:
            verdicts[at] = verdict = calibrate(left, right, gamma, null, rng)
            smallest = min(smallest, verdict.log_pvalue)
    return bonferroni(verdicts)
