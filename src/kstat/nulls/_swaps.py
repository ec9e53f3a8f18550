"""The p-value of HSIC on Nyström features of rows that are read a chunk at a time."""

import math
from collections.abc import Sequence

import numpy as np

from kstat._data import Table, deferred, spans
from kstat._engine import rounding
from kstat._features.landmarks import FeatureMap
from kstat._linalg import matmul
from kstat._statistics.feature_moments import FeatureMoments
from kstat._utils import Array
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._limit import is_near_limit, limit_test, permutation_deviation
from kstat.nulls._pvalues import Calibration, or_cantelli
from kstat.nulls._resample import table_resampler

SWAP_BINS = 64
SWAP_CELLS = 2**23  # in the cross-covariances of all those bins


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
    rng: np.random.Generator,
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
    rng: np.random.Generator,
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
