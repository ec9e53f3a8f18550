"""HSIC on Nyström features: the norm of their cross-covariance, summed over chunks."""

import math
from collections.abc import Sequence

import numpy as np

from kstat._input import Table
from kstat._points import Array, Operation, Points
from kstat._result import Verdict
from kstat.gram import _door
from kstat.methods._chunks import add_up, spans
from kstat.methods._feature_moments import Moments, chunk_moments, origin
from kstat.methods._landmarks import FeatureMap
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._centred import centre, permutation_deviation, rounding
from kstat.nulls._dependence import calibrate
from kstat.nulls._limit import limit_verdict
from kstat.nulls._resample import table_resampler

IN_MEMORY_ROWS = 4096  # up to here the exact test's nulls run on the features themselves
MAX_EXCESS_SKEWNESS = 0.04  # two rare flags reach it when 35 rows are expected to have both
SWAP_BINS = 64
SWAP_CELLS = 2**23  # in the cross-covariances of all those bins


def moments(maps: Sequence[FeatureMap], variables: Sequence[Table]) -> Moments:
    origins = [origin(one, table) for one, table in zip(maps, variables, strict=True)]
    jobs = [
        (maps, origins, [table.rows(run, later=True) for table in variables])
        for run in spans(variables)
    ]
    return Moments(add_up(chunk_moments, jobs, len(jobs)), maps, origins)


def statistic(sums: Moments, unbiased: bool) -> float:
    return sums.inner(0, 1, unbiased) / (sums.n * (sums.n - 3 * unbiased))


def alignment(sums: Moments, unbiased: bool) -> float:
    left, right = (sums.inner(a, a, unbiased) for a in (0, 1))
    if left <= 0 or right <= 0:
        return 0.0
    return min(max(sums.inner(0, 1, unbiased) / math.sqrt(left) / math.sqrt(right), -1.0), 1.0)


def swap_sums(maps: Sequence[FeatureMap], chunks: Sequence[Table], bins: int, seed: int) -> Array:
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
                values = _door.matrix(points[rows.ravel()], one.landmarks)[0]
                gaps.append(_door.matmul(one.whitening, values[::2] - values[1::2]))
            sums[at] = _door.matmul(*gaps).ravel()
    return sums


def _swap_partners(
    maps: Sequence[FeatureMap],
    variables: Sequence[Table],
    null: Permutation,
    rng: np.random.Generator,
) -> Verdict:
    """Swap y within the pairs of a bin, which flips the sign of its sum. The level is exact."""
    n = variables[0].n_rows
    bins = max(min(SWAP_BINS, SWAP_CELLS // (maps[0].rank * maps[1].rank)), 24)
    order, runs = rng.permutation(n), spans(variables)  # neighbours in sorted input are no partners
    jobs = (
        (
            maps,
            [t.rows(np.sort(order[run]), later=True) for t in variables],
            bins,
            int(rng.integers(2**63)),
        )
        for run in runs
    )
    sums = add_up(swap_sums, jobs, len(runs)) / (n // 2 * 2)
    table = _door.matmul(sums, sums)
    tolerance = 100 * max(rounding(one.landmarks) for one in maps) * float(np.abs(table).sum())
    np.fill_diagonal(table, 0)
    # Each bin trades places with its own negative, which has no weight.
    signed = np.block([[table, -table], [-table, table]])
    pools = [np.array([at, bins + at]) for at in range(bins)]
    resampler = table_resampler(signed, np.ones((bins, bins)), pools)
    return resampler.verdict(tolerance, null, rng, permuted="pairs", bins=bins)


def test(
    maps: Sequence[FeatureMap],
    variables: Sequence[Table],
    null: Null | None,
    rng: np.random.Generator,
) -> Verdict:
    """`null` is None for the default, which is spectral where that can be trusted."""
    n = variables[0].n_rows
    if n <= IN_MEMORY_ROWS:
        features = [one.features(one.embed(t)) for one, t in zip(maps, variables, strict=True)]
        (a, b), gamma = centre(*(Points.metric(Operation.DOT, f) for f in features))
        return calibrate(a, b, gamma, null, rng)
    sums = moments(maps, variables)
    value, gamma = statistic(sums, True), sums.inner(0, 1)
    left, right = sums.summary(0), sums.summary(1)
    if not (deviation := permutation_deviation(n, left.square_sum, right.square_sum)):
        return Verdict(value, 1.0, 0.0, null or Permutation(), True)
    if null is None:
        # What single pairs of rows add to the skewness of the limit law.
        excess = math.sqrt(2) * sums.skewness_bound(0, left) * sums.skewness_bound(1, right) / n
        null = Spectral() if excess <= MAX_EXCESS_SKEWNESS else Permutation()
    if not isinstance(null, Permutation):
        return limit_verdict(value, gamma, n, left, right, null)
    verdict = _swap_partners(maps, variables, null, rng)
    # Swaps cannot resolve a few coincidences of rare values. Those make z huge, and Cantelli's
    # inequality bounds the p-value of a full permutation by z alone. The two share the level.
    z = gamma / deviation
    pvalue = min(verdict.pvalue / 0.9, 10 / (1 + max(z, 0.0) ** 2), 1.0)
    details = {"z": z, **verdict.details}
    return Verdict(value, pvalue, math.log(pvalue), null, True, None, details)
