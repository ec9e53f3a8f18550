"""The p-value of HSIC on independent rows: from the limit law if that holds, else by permuting."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table, deferred, spans
from kstat._engine import rounding
from kstat._features.landmarks import FeatureMap
from kstat._linalg import matmul
from kstat._statistics.centring import Centred
from kstat._statistics.features import FeatureMoments
from kstat._utils import Array
from kstat.nulls._kinds import Null, Permutation, Spectral
from kstat.nulls._limit import (
    is_near_limit,
    limit_test,
    permutation_deviation,
    permutation_skewness,
)
from kstat.nulls._pairing import is_coarse, permute_pairing
from kstat.nulls._pvalues import Calibration, bonferroni, or_cantelli
from kstat.nulls._resample import table_resampler

# With fewer, not even the skewness can be measured; benchmarks/calibration.py checks them.
MIN_EFFECTIVE_ROWS = 64
MIN_SHARED_ROWS = 10  # expected to be effective in both variables
SWAP_BINS = 64
SWAP_CELLS = 2**23  # in the cross-covariances of all those bins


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
    left: Centred, right: Centred, gamma: float, null: Any, rng: Generator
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
    pairs: Sequence[tuple[Centred, Centred, float]], null: Any, rng: Generator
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


def _swap_sums(maps: Sequence[FeatureMap], chunks: Sequence[Table], bins: int, seed: int) -> Array:
    """[bin, landmark × landmark]: Σ (φ(x) − φ(x′)) ⊗ (ψ(y) − ψ(y′)) over random pairs of rows."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(chunks[0].n_rows)
    pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
    embedded = [one.embed(chunk) for one, chunk in zip(maps, chunks, strict=True)]
    sums = np.zeros((bins, maps[0].rank * maps[1].rank))
    for at, rows in zip(rng.permutation(bins), np.array_split(pairs, bins), strict=True):
        if len(rows):
            gaps = []
            for one, points in zip(maps, embedded, strict=True):
                values = one.similarities(points[rows.ravel()])
                gaps.append(matmul(one.whitening, values[::2] - values[1::2]))
            sums[at] = matmul(*gaps).ravel()
    return sums


def _swap_partners(
    maps: Sequence[FeatureMap],
    variables: Sequence[Table],
    z: float,
    null: Permutation,
    rng: Generator,
) -> Calibration:
    """Swap y within the pairs of a bin, which flips the sign of its sum. The level is exact."""
    n = variables[0].n_rows
    bins = max(min(SWAP_BINS, SWAP_CELLS // (maps[0].rank * maps[1].rank)), 24)
    order, runs = rng.permutation(n), spans(variables)  # neighbours in sorted input are no partners
    jobs = (
        (
            maps,
            [deferred([t], np.sort(order[run])) for t in variables],
            bins,
            int(rng.integers(2**63)),
        )
        for run in runs
    )
    sums = variables[0].add_up(_swap_sums, jobs, len(runs)) / (n // 2 * 2)
    table = matmul(sums, sums)
    tolerance = 100 * max(rounding(one.landmarks) for one in maps) * float(np.abs(table).sum())
    np.fill_diagonal(table, 0)
    # Each bin trades places with its own negative, which has no weight.
    signed = np.block([[table, -table], [-table, table]])
    pools = [np.array([at, bins + at]) for at in range(bins)]
    resampler = table_resampler(signed, np.ones((bins, bins)), pools)
    return resampler.calibrate(tolerance, null, rng, z=z, permuted="pairs", bins=bins)


def calibrate_features(
    sums: FeatureMoments,
    maps: Sequence[FeatureMap],
    variables: Sequence[Table],
    null: Null | None,
    rng: Generator,
) -> Calibration:
    """`null` is None for the default, which is spectral where that can be trusted."""
    n, gamma, left, right = sums.n, sums.inner(0, 1), sums.summary(0), sums.summary(1)
    if not (deviation := permutation_deviation(n, left.square_sum, right.square_sum)):
        return Calibration.all_tie(sums.hsic(), null or Permutation())
    if null is None:
        excess = math.sqrt(2) * sums.skewness_bound(0, left) * sums.skewness_bound(1, right) / n
        null = Spectral() if is_near_limit(excess, measured=False) else Permutation()
    if not isinstance(null, Permutation):
        return limit_test(sums.hsic(), gamma, n, left, right, null)
    z = gamma / deviation
    # The draws are of the swaps' own statistic, so a result must not show them beside HSIC.
    return or_cantelli(_swap_partners(maps, variables, z, null, rng), z, 0.1)._replace(draws=None)
