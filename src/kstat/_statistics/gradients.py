"""MMD², HSIC and CKA of weighted rows, with their gradients.

Each gradient is that of Σ wᵢ wⱼ c(i, j) k(i, j) with c held fixed, which the engine's pull gives.
The weights of a sample add up to 1. Gradients stay with the engine that holds the rows.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._engine import Moment, Operation, Points, Pull, Total, pull_width, rounding
from kstat._statistics.centring import roughly_centred
from kstat._utils import Array
from kstat.kernels._slopes import Family

CENTRE_ROWS = 9  # whose median is near the others, whatever one of them is
BLUR = 32  # roundings of a row, within which another counts as the same


def _beside(features: Array, values: Array) -> Array:
    """A column, in the engine and precision of the features."""
    return np.asarray(values[:, None], dtype=features.dtype, like=features)


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i->", left, right))  # BLAS would wake its threads


def _about_centre(features: Array) -> Array:
    some = np.sort(_engine.to_host(features[:: len(features) // CENTRE_ROWS + 1]), axis=0)
    return features - some[len(some) // 2]


def _blur(centred: Array, scale: Array) -> Array:
    """A column: the squared distance from each row within which rounding hides the direction."""
    reach = centred * (BLUR * np.finfo(centred.dtype).eps * scale).astype(centred.dtype)
    reach *= reach
    return reach.sum(axis=1, keepdims=True)


def _pulled(
    family: Family,
    weights: Array,
    regions: Array,
    factors: Array,
    unbiased: bool,
    times: Points | None = None,
) -> tuple[float, Array]:
    """The sum of factor·wᵢ·wⱼ·k over the regions' pairs, and its gradient.

    Unless `unbiased`, the gradient includes each row's pair with itself. With `times`, each pair's
    term is multiplied by that, and the sum is not taken.
    """
    kind, scale = family.metric.operation, np.asarray(family.metric.scale)
    # Beside a kernel in float64, the engine computes in float64.
    dtype = family.features.dtype if times is None else max(family.features.dtype, times.dtype)
    features, blur = family.features.astype(dtype, copy=False), None
    (n, d), w = features.shape, _beside(features, weights)
    width = pull_width(d + (kind == Operation.SQUARED), features.itemsize)
    vectors = np.zeros((n, width), dtype, like=features)
    if kind == Operation.SQUARED:  # Σ c·w·(xⱼ − xᵢ) from Σ c·w·xᵢ and Σ c·w, about a near origin
        features = _about_centre(features)
        blur = None if family.metric.smooth else _blur(features, scale)
        vectors[:, d : d + 1] = w
    points = family.with_slopes(blur)
    if kind == Operation.MANHATTAN:  # only signs are taken, so the weights go with the slopes
        vectors[:, :d] = features
        points = points * Points.metric(Operation.DOT, w)
    else:
        vectors[:, :d] = features * w
    asked = Pull(vectors, factors, kind == Operation.MANHATTAN)
    if times is None:
        sums, pull = _engine.pull(points, regions, [Total(weights=weights)], asked)
        total = _dot(_engine.finite(sums)[0], weights)
    else:
        points = points * times
        total, pull = 0.0, _engine.pull(points, regions, [], asked)[1]

    if kind == Operation.MANHATTAN:
        return total, pull[:, :d] * scale.astype(dtype)
    if kind == Operation.SQUARED:
        gradient = features  # a copy by now
        gradient *= pull[:, d : d + 1]
        gradient -= pull[:, :d]
        gradient *= (2 * scale**2).astype(dtype)
    else:
        gradient = pull[:, :d]
        if not unbiased:
            gradient += _beside(features, 2 * _engine.paired(points, points)[1]) * vectors[:, :d]
        gradient *= (scale**2).astype(dtype)
    gradient *= w
    return total, gradient


def _values(families: Sequence[Family]) -> Points:
    return functools.reduce(operator.add, (family.values() for family in families))


def _summed(points: Points, weights: Array, regions: Array, factors: Array) -> float:
    """The sum of `_pulled` alone."""
    total = 0.0
    for region, factor in zip(regions, factors.tolist(), strict=True):
        sums = _engine.moments(points, [Total(weights=weights)], regions=region[None])
        total += factor * _dot(sums[0], weights)
    return total


def mmd2(
    families: Sequence[Family], left: Array, right: Array, unbiased: bool, needs_gradient: bool
) -> tuple[float, Array | None]:
    """Of the pooled rows, given each sample's weights."""
    m, n, weights = len(left), len(left) + len(right), np.concatenate([left, right])
    regions = np.array([[0, m, 0, m, 1], [m, n, m, n, 1], [0, m, m, n, 0]])
    pairs = [1 - _dot(w, w) if unbiased else 1.0 for w in (left, right)]
    factors = np.array([2 / pairs[0], 2 / pairs[1], -2.0])
    passes = [(weights, regions, factors)]
    if unbiased and (np.count_nonzero(left != left[0]) or np.count_nonzero(right != right[0])):
        # A row must count as much across the samples as within its own, where it lacks the pair
        # with itself. Otherwise the estimate would depend on the origin of `Linear`.
        across = weights * (1 - weights) / np.repeat(pairs, [m, n - m])
        passes = [(weights, regions[:2], factors[:2]), (across, regions[2:], factors[2:])]

    value, gradient = 0.0, None
    if not unbiased:
        points = _values(families)
        value = _dot(_engine.paired(points, points)[0], weights**2)
    if not needs_gradient:
        return value + sum(_summed(_values(families), *one) for one in passes), None
    for family, (shares, some, multiples) in itertools.product(families, passes):
        total, part = _pulled(family, shares, some, multiples, unbiased)
        value += total
        gradient = part if gradient is None else gradient + part
    return value, gradient


class _Centred(NamedTuple):
    """A variable's kernel is `points`, and centred it is that less `offsets` on both sides."""

    points: Points
    offsets: Array

    def times(self, factor: float) -> Points:
        centred = self.points.minus_offsets(self.offsets)
        if factor == 0 or 1e-30 < abs(factor) < 1e30:
            return centred.apply("affine", factor)
        root = math.sqrt(abs(factor))  # which float32 can hold
        return centred.apply("affine", root).apply("affine", factor / root)


def _offsets(row_sums: Array, weights: Array, unbiased: bool) -> Array:
    """Those that make each row's weighted sum 0; if unbiased, without its pair with itself."""
    shares = 1 / (1 - 2 * unbiased * weights)
    mean = (weights * shares * row_sums).sum() / (1 + (weights * shares).sum())
    return shares * (row_sums - mean)


def dependence(
    variables: Sequence[Sequence[Family]],
    weights: Array,
    unbiased: bool,
    aligned: bool,
    needs_gradients: Sequence[bool],
) -> tuple[float, list[Array | None]]:
    """HSIC, or if `aligned` CKA, of two variables."""
    rough, sizes = zip(*(roughly_centred(_values(one)) for one in variables), strict=True)
    joined, pairs = Points.join(*rough), [(0, 1), (0, 0), (1, 1)][: 1 + 2 * aligned]
    wanted = [Moment((0,), True, weights), Moment((1,), True, weights)]
    sums = _engine.moments(joined, wanted + [Total(pair, False, weights) for pair in pairs])
    own = _engine.paired(joined, joined) * weights * (not unbiased)
    rows = sums[:2] + own
    centred = [_Centred(rough[v], _offsets(rows[v], weights, unbiased)) for v in (0, 1)]
    raw = [
        float((2 * sums[2 + k] * weights + own[a] * own[b]).sum()) for k, (a, b) in enumerate(pairs)
    ]
    inner = [
        total - 2 * float((weights * centred[a].offsets * rows[b]).sum())
        for total, (a, b) in zip(raw, pairs, strict=True)
    ]
    factor, pulls_back = 1 / (1 - 3 * unbiased * _dot(weights, weights)), [0.0, 0.0]
    if aligned:
        noise = [1e-12 * raw[1 + v] + (rounding(joined) * sizes[v]) ** 2 for v in (0, 1)]
        varies = inner[1] > noise[0] and inner[2] > noise[1]
        factor = 1 / math.sqrt(inner[1]) / math.sqrt(inner[2]) if varies else 0.0
        pulls_back = [-factor * inner[0] / (squares or 1.0) for squares in inner[1:]]

    n, gradients = len(weights), list[Array | None]([None, None])
    regions, twice = np.array([[0, n, 0, n, 1]]), np.array([2.0])
    for v in itertools.compress((0, 1), needs_gradients):
        times = centred[1 - v].times(factor)
        times = times + centred[v].times(pulls_back[v]) if aligned else times
        parts = (_pulled(f, weights, regions, twice, unbiased, times)[1] for f in variables[v])
        gradients[v] = functools.reduce(operator.add, parts)
    return factor * inner[0], gradients
