"""HSIC, CKA and dHSIC over every pair of rows."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kstat import _engine
from kstat._engine import Moment, Operation, Points, Step, Total, exact_cost
from kstat._statistics.centring import Centred, centre, centre_all, u_inner
from kstat._utils import Array
from kstat.kernels._sharing import side_by_side


def hsic_from_sums(product_sum: float, row_sums: Array, own: Array | None = None) -> float:
    """From ΣK∘L and the [2, n] row sums, without the diagonals. Biased, given those diagonals."""
    n = row_sums.shape[1]
    if own is None:
        return float(u_inner(np.array(product_sum), *row_sums)) / (n * (n - 3))
    left, right = (row_sums + own) / n
    joint = (product_sum + (own[0] * own[1]).sum()) / n**2
    return max(float(joint - 2 * (left * right).mean() + left.mean() * right.mean()), 0.0)


def alignment(product: float, left_squares: float, right_squares: float) -> float:
    """The cosine between two centred matrices, or 0 if one of them is 0."""
    if left_squares <= 0 or right_squares <= 0:
        return 0.0
    return float(min(max(product / math.sqrt(left_squares) / math.sqrt(right_squares), -1), 1))


def exact_hsic(variables: Sequence[Points], unbiased: bool) -> float:
    points = Points.join(*variables)
    sums = _engine.moments(points, [Moment((0,), True), Moment((1,), True), Total((0, 1))])
    own = None if unbiased else _engine.paired(points, points)
    return hsic_from_sums(2 * sums[2].sum(), sums[:2], own)


def exact_cka(variables: Sequence[Points], unbiased: bool) -> float:
    if len(variables[0]) < 4:  # too few to U-centre
        a, b = variables
        return alignment(*(exact_hsic(pair, False) for pair in ((a, b), (a, a), (b, b))))
    (left, right), gamma = centre(*variables, cubes=False)
    products = [gamma, left.square_sum, right.square_sum]
    if not unbiased:
        n = len(left.offsets)  # the two parts of HKH are orthogonal
        a, b = (c.diagonal * (np.abs(c.diagonal).max() > c.noise) for c in (left, right))
        for at, (p, q) in enumerate([(a, b), (a, a), (b, b)]):
            products[at] += (1 - 2 / n) * (p * q).sum() + p.mean() * q.mean()
    return alignment(products[0] if unbiased else max(products[0], 0.0), *products[1:])


def centre_choices(
    lefts: Sequence[Points], rights: Sequence[Points], *, cubes: bool = True
) -> tuple[list[Centred], list[tuple[int, int]], list[float]]:
    """The summaries of all the kernels, the places of each left and right one, and their Γ.

    It takes one pass, unless the pairs can take faster routes one at a time.
    """
    parts = [*lefts, *rights]
    places = list(itertools.product(range(len(lefts)), range(len(lefts), len(parts))))

    def cost(points: Points, pairs: Sequence[Sequence[int]]) -> float:
        thirds = [Total((v, v, v)) for v in sorted({v for pair in pairs for v in pair})]
        return exact_cost(points, thirds + [Total(tuple(pair)) for pair in pairs])

    if len(places) > 1:
        joined, outputs = side_by_side(parts)
        apart = sum(cost(Points.join(parts[a], parts[b]), [(0, 1)]) for a, b in places)
        # So many tiles outgrow the cache, and take about half as long again as their count says.
        if apart < 1.5 * cost(joined, [(outputs[a], outputs[b]) for a, b in places]):
            summaries: dict[int, Centred] = {}
            gammas = []
            for a, b in places:
                (summaries[a], summaries[b]), gamma = centre(parts[a], parts[b], cubes=cubes)
                gammas.append(gamma)
            return [summaries[at] for at in range(len(parts))], places, gammas
    found, gammas = centre_all(parts, places, cubes=cubes)
    return found, places, gammas


def _with_product(points: Points) -> Points:
    """One more output: the product of the others."""
    d = points.n_outputs
    steps = [*points.steps, Step(Operation.COPY, argument=d - 1)]
    for k in range(1, d):
        steps += [Step(Operation.COPY, argument=d - k), Step(Operation.MULTIPLY)]
    return Points(tuple(steps), points.arrays, d + 1)


def exact_dhsic(points: Points) -> float:
    """With an output for each variable. Unlike HSIC, it changes when a kernel is centred."""
    n, d = len(points), points.n_outputs
    wanted = [Moment((k,), True) for k in range(d)]
    if d <= 3:
        sums = _engine.moments(points, [*wanted, Moment(tuple(range(d)))])
    else:
        sums = _engine.moments(_with_product(points), [*wanted, Moment((d,))])
    own = _engine.paired(points, points)
    means = (sums[:d] + own) / n
    joint = (2 * sums[d].sum() + own.prod(axis=0).sum()) / n**2
    return max(float(joint + means.mean(axis=1).prod() - 2 * means.prod(axis=0).mean()), 0.0)
