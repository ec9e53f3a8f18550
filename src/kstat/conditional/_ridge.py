"""Ridge regression, with each target's penalty chosen by the evidence."""

import numpy as np

from kstat._points import Array
from kstat.gram._spectrum import Reduced

RIDGES = 10.0 ** np.arange(-7, 4.1, 0.5)
UNDERSMOOTHING = 0.03  # of the evidence's penalty: at 0.3 a ten-column null was rejected in 11%
LEAST_RESIDUAL = 1e-9  # as a share of the total; less is rounding


def evidence_cost(totals: Array, explained: Array, log_determinants: Array, dof: int) -> Array:
    """[target, ridge]: −2 log of the marginal likelihood, at the best noise variance."""
    left = np.maximum(totals[:, None] - explained, LEAST_RESIDUAL * totals[:, None] + 1e-300)
    return dof * np.log(left) + log_determinants


class Ridge:
    """From the sums BBᵀ, FBᵀ and ΣF² of a basis B and targets F, with `dof` free rows.

    BBᵀ is reduced to a tridiagonal matrix once, and then each penalty costs next to nothing.
    """

    def __init__(self, scatter: Array, cross: Array, totals: Array, dof: int) -> None:
        self._reduced = Reduced(scatter)
        self._cross = self._reduced.turn(cross)
        solutions, log_determinants = self._reduced.solve(self._cross, RIDGES)
        explained = np.einsum("its,ti->ts", solutions, self._cross)
        costs = evidence_cost(totals, explained, log_determinants, dof)
        self.cost, self.penalties = float(costs.min(axis=1).sum()), RIDGES[costs.argmin(axis=1)]

    def coefficients(self, penalties: Array) -> Array:
        """[target, feature], with one penalty for each target."""
        solved = np.einsum("itt->ti", self._reduced.solve(self._cross, penalties)[0])
        return self._reduced.turn(solved, back=True)

    def degrees_of_freedom(self, penalties: Array) -> Array:
        """tr(2H − H²) for each penalty's hat matrix H: what the residuals lose."""
        kept = penalties[:, None] / (self._reduced.eigenvalues() + penalties[:, None])
        return (1 - kept * kept).sum(axis=1)
