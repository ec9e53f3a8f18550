"""HSIC over every pair of rows, and the choice of its null."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._input import Table
from kstat._points import Array, Moment, Points, Total
from kstat._result import Verdict
from kstat.gram import _door
from kstat.gram._routes import exact_cost
from kstat.kernels import Kernel
from kstat.kernels._aggregate import embed_members, side_by_side
from kstat.kernels._choice import centred_points
from kstat.nulls import Gamma, Permutation, Shift, Spectral, WildBootstrap
from kstat.nulls._centred import (
    Centred,
    centre,
    centre_all,
    permutation_deviation,
    permutation_skewness,
    u_inner,
)
from kstat.nulls._kinds import choose_null
from kstat.nulls._pairing import is_coarse, permute_pairing
from kstat.nulls._several import bonferroni
from kstat.nulls._shift import shift_test
from kstat.nulls._tail import Spectrum, gamma_log_tail
from kstat.nulls._wild import wild_bootstrap

# The spectral tail is trusted within these limits; benchmarks/calibration.py checks them.
MIN_EFFECTIVE_ROWS = 64
MIN_SHARED_ROWS = 10  # expected to be effective in both variables
MAX_EXCESS_SKEWNESS = 0.1


def _embed(kernels: Sequence[Kernel], variables: Sequence[Table]) -> list[Points]:
    return [centred_points(k, table) for k, table in zip(kernels, variables, strict=True)]


def hsic_from_sums(product_sum: float, row_sums: Array, own: Array | None = None) -> float:
    """From ΣK∘L and the [2, n] row sums, without the diagonals. Biased, given those diagonals."""
    n = row_sums.shape[1]
    if own is None:
        return float(u_inner(np.array(product_sum), *row_sums)) / (n * (n - 3))
    left, right = (row_sums + own) / n
    joint = (product_sum + (own[0] * own[1]).sum()) / n**2
    return max(float(joint - 2 * (left * right).mean() + left.mean() * right.mean()), 0.0)


def statistic(
    kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
) -> float:
    points = Points.join(*_embed(kernels, variables))
    sums = _door.moments(points, [Moment((0,), True), Moment((1,), True), Total((0, 1))])
    own = None if unbiased else _door.paired(points, points)
    return hsic_from_sums(2 * sums[2].sum(), sums[:2], own)


def alignment(
    kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
) -> float:
    (left, right), gamma = centre(*_embed(kernels, variables), cubes=False)
    products = [gamma, left.square_sum, right.square_sum]
    if not unbiased:
        # HKH is A plus the centred diagonal matrix of these values, and the two are orthogonal.
        n = len(left.offsets)
        a, b = (_door.paired(c.points, c.points)[0] - 2 * c.offsets for c in (left, right))
        a, b = (d * (np.abs(d).max() > c.noise) for d, c in ((a, left), (b, right)))
        for at, (p, q) in enumerate([(a, b), (a, a), (b, b)]):
            products[at] += (1 - 2 / n) * (p * q).sum() + p.mean() * q.mean()
    if not products[1] or not products[2]:
        return 0.0
    cosine = products[0] / math.sqrt(products[1]) / math.sqrt(products[2])
    return float(min(max(cosine, -1.0 if unbiased else 0.0), 1.0))


def _trusted_spectrum(left: Centred, right: Centred) -> Spectrum | None:
    """The limit law, unless a few rows or pairs dominate and keep the statistic far from it."""
    n = len(left.offsets)
    rows = left.effective_rows, right.effective_rows
    if min(rows) < MIN_EFFECTIVE_ROWS or rows[0] * rows[1] < MIN_SHARED_ROWS * n:
        return None
    a, b = left.spectrum(), right.spectrum()
    cubes = left.cube_sum / left.square_sum**1.5, right.cube_sum / right.square_sum**1.5
    skewness = permutation_skewness(n, cubes, (a.power_sum(3), b.power_sum(3)))
    limit = a.times(b)
    return limit if skewness - limit.skewness <= MAX_EXCESS_SKEWNESS else None


def _trusted(left: Centred, right: Centred) -> Spectrum | None:
    return None if is_coarse(left, right) else _trusted_spectrum(left, right)


def calibrate(
    left: Centred, right: Centred, gamma: float, null: Any, rng: np.random.Generator
) -> Verdict:
    """The test of Γ. `null` is an object, or None for the default."""
    n = len(left.offsets)
    value = gamma / (n * (n - 3))
    deviation = permutation_deviation(n, left.square_sum, right.square_sum)
    if not deviation:
        return Verdict(value, 1.0, 0.0, null or Permutation(), True)
    z = gamma / deviation
    if isinstance(null, Gamma):
        shape = (left.trace() * right.trace() / (n - 1) / deviation) ** 2
        return Verdict.from_tail(value, gamma_log_tail(z, shape), null, z=z)
    if isinstance(null, Spectral):
        return Verdict.from_tail(
            value, left.spectrum().times(right.spectrum()).log_tail(z), null, z=z
        )
    if null is None and (limit := _trusted(left, right)):
        return Verdict.from_tail(value, limit.log_tail(z), Spectral(), z=z)
    verdict = permute_pairing(left, right, z, null or Permutation(), rng, hurry=null is None)
    return verdict._replace(statistic=value, details={"z": z, **verdict.details})


class _Remembered(Centred):
    """A summary that serves in several pairs."""

    @functools.cached_property
    def _spectrum(self) -> Spectrum:
        return super().spectrum()

    def spectrum(self) -> Spectrum:
        return self._spectrum


def _centre_pairs(
    parts: Sequence[Points], places: Sequence[tuple[int, int]]
) -> tuple[list[Centred], list[float]]:
    """In one pass, unless the pairs can take faster routes one at a time."""

    def cost(points: Points, pairs: Sequence[Sequence[int]]) -> float:
        cubes = [Total((v, v, v)) for v in sorted({v for pair in pairs for v in pair})]
        return exact_cost(points, cubes + [Total(tuple(pair)) for pair in pairs])

    if len(places) > 1:
        joined, outputs = side_by_side(parts)
        apart = sum(cost(Points.join(parts[a], parts[b]), [(0, 1)]) for a, b in places)
        # So many tiles outgrow the cache, and take about half as long again as their count says.
        if apart < 1.5 * cost(joined, [(outputs[a], outputs[b]) for a, b in places]):
            summaries: dict[int, Centred] = {}
            gammas = []
            for a, b in places:
                (summaries[a], summaries[b]), gamma = centre(parts[a], parts[b])
                gammas.append(gamma)
            return [summaries[at] for at in range(len(parts))], gammas
    return centre_all(parts, places)


def _calibrate_pairs(
    pairs: Sequence[tuple[Centred, Centred, float]], null: Any, rng: np.random.Generator
) -> Verdict:
    """Bonferroni's test. Leaving out a pair can only raise its p-value, so hopeless ones are."""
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
        free = null is None and left.square_sum and right.square_sum and _trusted(left, right)
        hope = max(limits[at], floor + 1e-9) < min(smallest, -math.log(len(pairs)))
        if free or hope or not rank:
            verdicts[at] = verdict = calibrate(left, right, gamma, null, rng)
            smallest = min(smallest, verdict.log_pvalue)
    return bonferroni(verdicts)


def test(
    kernels: Sequence[Kernel], variables: Sequence[Table], null: Any, rng: np.random.Generator
) -> Verdict:
    null = choose_null(null, (Permutation, Spectral, Gamma, Shift, WildBootstrap), "hsic_test")
    if isinstance(null, (Shift, WildBootstrap)):
        null._check_rows(variables[0].n_rows)
    lefts, rights = (embed_members(k, table) for k, table in zip(kernels, variables, strict=True))
    places = list(itertools.product(range(len(lefts)), range(len(lefts), len(lefts + rights))))
    summaries, gammas = _centre_pairs(lefts + rights, places)
    if isinstance(null, Shift):
        return shift_test(summaries, places, gammas, null, rng)
    if isinstance(null, WildBootstrap):
        return wild_bootstrap(summaries, places, null, rng)
    if len(places) == 1:
        return calibrate(summaries[0], summaries[1], gammas[0], null, rng)
    summaries = [_Remembered(*summary) for summary in summaries]
    pairs = [(summaries[a], summaries[b], g) for (a, b), g in zip(places, gammas, strict=True)]
    return _calibrate_pairs(pairs, null, rng)
