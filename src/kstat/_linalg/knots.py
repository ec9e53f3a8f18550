"""Where a step or a hinge would most improve a least-squares fit: every knot, in one sweep."""

import numpy as np

from kstat._engine.builds import knots
from kstat._utils import Array

PADDING = 4  # the widest vector of the compiled sweep


class KnotScan:
    """Over the columns `values`, for `residuals` orthogonal to an orthonormal `basis`.

    Arrays are [feature, row]. `orders` lists each column's rows from the largest value down. The
    fit also has a mean for each run of `sizes` rows, which is 0 for the residuals and the basis.
    """

    def __init__(
        self, values: Array, orders: Array, residuals: Array, basis: Array, sizes: Array
    ) -> None:
        self._values, self._orders = values, orders
        self._groups = np.arange(len(sizes), dtype=np.int64).repeat(sizes), 1 / sizes
        self._start, room = (-(-len(a) // PADDING) * PADDING for a in (residuals, basis))
        self._lines = np.zeros((values.shape[1], self._start + room))
        self._lines[:, : len(residuals)] = residuals.T
        self._lines[:, self._start : self._start + len(basis)] = basis.T

    def __call__(self, parent: Array, stretches: int) -> tuple[Array, Array]:
        """The best falls in the sum of squares, and their knots: [column, stretch, step or hinge].

        The terms are parent·(value > knot) and parent·max(value − knot, 0). Each column is cut
        into `stretches` of equally many rows.
        """
        gains, found = np.zeros((2, len(self._values), stretches, 2))
        work = np.empty((2, self._lines.shape[1])), np.empty((len(self._groups[1]), 2))
        fit = self._lines, self._start, *self._groups
        knots.scan(self._orders, self._values, parent, *fit, gains, found, *work)
        return gains, found
