"""Place the steps that a subsample found on all rows."""

import itertools

import numpy as np

from kstat._utils import Array
from kstat.conditional._terms import Inputs, Shape, Terms, term_values


def move_steps(
    terms: Terms, weights: Array, z: Inputs, residual: Array, margin: int
) -> tuple[Terms, Array]:
    """Place each step anew among the `margin` rows on each side of it.

    A subsample places a jump only between two of its own rows. `weights` are the coefficients of
    the products. Also returns the residual of the moved terms.
    """
    steps = {(f.column, f.knot) for term in terms.products for f in term if f.shape is Shape.STEP}
    for column, knots in itertools.groupby(sorted(steps), key=lambda step: step[0]):
        order = np.argsort(z.coordinates[:, column])
        ordered = z.coordinates[order, column]
        for _, knot in knots:
            at = int(np.searchsorted(ordered, knot))
            window = slice(max(at - margin, 0), at + margin)
            rows, values, near = order[window], ordered[window], z.take(order[window])
            now, above, below = (
                np.einsum(
                    "t,tn->n", weights, term_values(terms.moved(column, knot, to).products, near)
                )
                for to in (knot, -np.inf, np.inf)
            )
            left = residual[rows] + now
            costs = np.cumsum((left - below) ** 2 - (left - above) ** 2)[:-1]
            costs[values[1:] == values[:-1]] = np.inf
            best = costs.argmin()
            if costs[best] < costs[at - window.start - 1]:
                terms = terms.moved(column, knot, values[best : best + 2].mean())
                residual[rows] = left - np.where(values > values[best], above, below)
    return terms, residual
