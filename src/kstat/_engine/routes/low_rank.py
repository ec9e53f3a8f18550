"""The pull of a linear kernel. Its values are leftᵢ·rightⱼ, so two thin products give it."""

import math
from collections.abc import Sequence

import numpy as np

from kstat._engine import tiles
from kstat._engine.points import Moment, Points, Pull, Total
from kstat._engine.routes.features import own_products
from kstat._engine.routes.terms import Declined, Terms, read_outputs
from kstat._utils import Array


def _sides(terms: Terms, points: Points, most: float) -> tuple[Array, Array]:
    """Of at most so many columns."""
    if any(sum(f.power if f.kind == "dot" else 2 for f in core) > 1 for core, _, _ in terms):
        raise Declined
    ones = np.ones((len(points), 1))
    cores = [points.arrays[core[0].source] if core else ones for core, _, _ in terms]
    if not 0 < sum(core.shape[1] for core in cores) <= most:
        raise Declined
    left, right = [], []
    for core, ((_, before, after), coefficient) in zip(cores, terms.items(), strict=True):
        own_products([core])
        left.append(core * math.prod((points.arrays[k] for k in before), start=coefficient * ones))
        right.append(core * math.prod((points.arrays[k] for k in after), start=ones))
    return np.hstack(left), np.hstack(right)


def _times(left: Array, right: Array, vectors: Array, regions: Array, factors: Array) -> Array:
    vectors, out = vectors.astype(np.float64), np.zeros(vectors.shape)
    for (top, bottom, start, stop, upper), factor in zip(regions, factors, strict=True):
        rows, columns = slice(top, bottom), slice(start, stop)
        if upper and rows != columns:
            raise Declined
        for own, other in [(columns, rows), (rows, columns)][: 2 - upper]:
            image = tiles.matmul(vectors[other].T, left[other].T)
            out[own] += tiles.matmul(right[own], factor * image)
        if upper:
            out[rows] -= (
                factor * np.einsum("ij,ij->i", left[rows], right[rows])[:, None] * vectors[rows]
            )
    return out


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull, most_columns: float
) -> tuple[Array, Array]:
    """As `reductions.pull`, for moments that are weighted totals of one output."""
    outputs, sums = read_outputs(points), np.zeros((len(wanted), len(points)))
    for own, moment in zip(sums, wanted, strict=True):
        if not isinstance(moment, Total) or moment.weights is None or len(moment.factors) > 1:
            raise Declined
        sides = _sides(outputs[moment.factors[0]], points, most_columns)
        own[:] = _times(*sides, moment.weights[:, None], regions, asked.factors)[:, 0] / 2
    sides = _sides(outputs[-1], points, most_columns)
    return sums, _times(*sides, asked.vectors, regions, asked.factors).astype(asked.vectors.dtype)
