"""The terms that are worth trying on some residuals. Arrays are [feature, row].

The counts here trade time for the breadth of the search. They decide nothing: `_selection` does.
"""

import math
from collections.abc import Iterator

import numpy as np

from kstat._linalg import KnotScan, matmul
from kstat._utils import Array
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Factor, Inputs, Shape, Term, best_first, term_values
from kstat.conditional._waves import Waves

FEW = 3  # proposals of each kind, and for each parent
PARENTS, MAX_FACTORS = 8, 4
STRETCHES = 8  # of a column, that each propose a knot, so that a staircase needs few rounds


class Proposals:
    """Steps and hinges, alone or times an earlier term, the *parent*; products; and waves."""

    def __init__(self, z: Inputs, strata: Strata) -> None:
        self._z, self._sizes, self._columns = z, strata.sizes, z.coordinates.T
        self._orders = np.argsort(-self._columns, axis=1, kind="stable")
        self._waves = Waves(z.positions)
        self._parents: dict[Term, float] = {}  # each with its last gain, or infinity if untried

    def __call__(self, residuals: Array, basis: Array) -> list[Term]:
        """For residuals that are orthogonal to an orthonormal basis."""
        first = residuals[0]
        return [*self._cuts(residuals, basis), *self._products(first), *self._waves(first, FEW)]

    def build_on(self, taken: list[Term], runners_up: list[Term]) -> None:
        """Make parents of the terms taken, of their mirrors, and of all but one of their factors.

        An interaction can show too little in any one factor, so the runners-up give theirs too.
        """
        parents: list[Term] = []
        for term in taken:
            parents += [term, (*term[:-1], term[-1].mirrored())]
            parents += [term[:k] + term[k + 1 :] for k in range(len(term))]
        parents += [(factor,) for term in runners_up[:FEW] for factor in term]
        for parent in parents:
            if 0 < len(parent) < MAX_FACTORS:
                self._parents.setdefault(parent, math.inf)

    def _cuts(self, residuals: Array, basis: Array) -> Iterator[Term]:
        scan = KnotScan(self._columns, self._orders, residuals, basis, self._sizes)
        known, promise = [*self._parents], np.array([*self._parents.values()])
        parents = [(), *(known[k] for k in best_first(promise)[:PARENTS])]
        for parent, values in zip(parents, term_values(parents, self._z), strict=True):
            gains, knots = scan(values, 1 if parent else STRETCHES)
            if parent:
                self._parents[parent] = gains.max()
            for at in best_first(gains)[: FEW if parent else FEW + STRETCHES]:
                if gains.flat[at]:
                    shape = Shape.HINGE if at % 2 else Shape.STEP
                    cut = Factor(shape, at // gains[0].size, knots.flat[at])
                    yield (*parent, cut)
                    if parent:  # alone, the mirror differs by a constant or a line
                        yield (*parent, cut.mirrored())

    def _products(self, residual: Array) -> Iterator[Term]:
        """Of two columns, and of three.

        A product of three need show in no pair, but the residuals spread with each of its columns.
        """
        columns, squares = self._columns, self._columns**2
        spread = np.einsum("kn,n->k", squares, residual**2 - np.mean(residual**2))
        suspects = best_first(spread.clip(0) / squares.std(axis=1).clip(1e-9))[:FEW]
        parents = [(), *((Factor(Shape.LINE, k),) for k in suspects)]
        for parent, values in zip(parents, term_values(parents, self._z), strict=True):
            left = columns * values
            norms = matmul(left * left, squares).clip(1e-9)
            gains = np.triu(matmul(left * residual, columns) ** 2 / norms, 1)
            for at in best_first(gains)[: 1 if parent else FEW]:
                if gains.flat[at]:
                    yield (*parent, *(Factor(Shape.LINE, k) for k in divmod(at, len(columns))))
