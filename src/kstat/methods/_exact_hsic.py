"""HSIC over every pair of rows."""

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
from kstat.kernels._choice import centred_each
from kstat.kernels._sharing import embed_members, side_by_side
from kstat.nulls import Gamma, Permutation, Shift, Spectral, WildBootstrap
from kstat.nulls._centred import Centred, centre, centre_all, u_inner
from kstat.nulls._dependence import calibrate_pairs
from kstat.nulls._kinds import choose_null
from kstat.nulls._shift import shift_test
from kstat.nulls._wild import wild_bootstrap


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
    points = Points.join(*centred_each(kernels, variables))
    sums = _door.moments(points, [Moment((0,), True), Moment((1,), True), Total((0, 1))])
    own = None if unbiased else _door.paired(points, points)
    return hsic_from_sums(2 * sums[2].sum(), sums[:2], own)


def alignment(
    kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
) -> float:
    (left, right), gamma = centre(*centred_each(kernels, variables), cubes=False)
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
    pairs = [(summaries[a], summaries[b], g) for (a, b), g in zip(places, gammas, strict=True)]
    return calibrate_pairs(pairs, null, rng)
