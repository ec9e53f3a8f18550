"""The p-value of HSIC on independent rows: from the limit law if that holds, else by permuting."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._statistics.centring import Centred
from kstat.nulls._kinds import Permutation, Spectral
from kstat.nulls._limit import (
    is_near_limit,
    limit_test,
    permutation_deviation,
    permutation_skewness,
)
from kstat.nulls._pairing import is_coarse, permute_pairing
from kstat.nulls._pvalues import Calibration, bonferroni

# With fewer, not even the skewness can be measured; benchmarks/calibration.py checks them.
MIN_EFFECTIVE_ROWS = 64
MIN_SHARED_ROWS = 10  # expected to be effective in both variables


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
    return is_near_limit(permutation_skewness(n, cubes, traces) - limit.skewness, measured=True)


def calibrate_pair(
    left: Centred, right: Centred, gamma: float, null: Any, rng: np.random.Generator
) -> Calibration:
    """The test of Γ. `null` is an object, or None for the default."""
    n = len(left.offsets)
    value = gamma / (n * (n - 3))
    deviation = permutation_deviation(n, left.square_sum, right.square_sum)
    if not deviation:
        return Calibration.all_tie(value, null or Permutation())
    if null is None and _trusts_limit(left, right):
        null = Spectral()
    if not isinstance(null, Permutation | None):
        return limit_test(value, gamma, n, left, right, null)
    return permute_pairing(left, right, gamma / deviation, null, rng)


def calibrate_pairs(
    pairs: Sequence[tuple[Centred, Centred, float]], null: Any, rng: np.random.Generator
) -> Calibration:
    """Bonferroni's test. Leaving out a pair can only raise its p-value, so hopeless ones are."""
    if len(pairs) == 1:
        return calibrate_pair(*pairs[0], null, rng)
    if null is not None and not isinstance(null, Permutation):
        return bonferroni([calibrate_pair(*pair, null, rng) for pair in pairs])
    if null is not None:  # keep the smallest p-value within reach after the correction
        enough = min(len(pairs) * (null.n_resamples + 1) - 1, Permutation().n_resamples)
        null = dataclasses.replace(null, n_resamples=max(null.n_resamples, enough))
    limits = [calibrate_pair(*pair, Spectral(), rng).log_pvalue for pair in pairs]
    tests: list[Calibration | None] = [None] * len(pairs)
    smallest, floor = 0.0, -math.log((null or Permutation()).n_resamples + 1)
    for rank, at in enumerate(np.argsort(limits, kind="stable")):
        left, right, gamma = pairs[at]
        free = null is None and left.square_sum and right.square_sum and _trusts_limit(left, right)
        hope = max(limits[at], floor + 1e-9) < min(smallest, -math.log(len(pairs)))
        if free or hope or not rank:
            tests[at] = test = calibrate_pair(left, right, gamma, null, rng)
            smallest = min(smallest, test.log_pvalue)
    return bonferroni(tests)
