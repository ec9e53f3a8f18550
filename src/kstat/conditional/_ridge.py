"""Ridge regression, with each target's penalty chosen by the evidence."""

import numpy as np

from kstat._ext import factors
from kstat._points import Array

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
        self._reduced, self._cross = scatter.copy(), cross.copy()
        self._diagonal, self._beside = np.zeros((2, len(scatter)))
        factors.tridiagonalise(self._reduced, self._diagonal, self._beside)
        factors.reflect(self._reduced, self._cross, False)
        solutions, log_determinants = self._solve(RIDGES)
        explained = np.einsum("its,ti->ts", solutions, self._cross)
        costs = evidence_cost(totals, explained, log_determinants, dof)
        self.cost, self.penalties = float(costs.min(axis=1).sum()), RIDGES[costs.argmin(axis=1)]

    def _solve(self, penalties: Array) -> tuple[Array, Array]:
        solutions = self._cross.T[:, :, None].repeat(len(penalties), axis=2)
        scratch, logs = np.empty((len(solutions), len(penalties))), np.empty(len(penalties))
        factors.solve_shifted(self._diagonal, self._beside, penalties, solutions, scratch, logs)
        return solutions, logs

    def coefficients(self, penalties: Array) -> Array:
        """[target, feature], with one penalty for each target."""
        solved = np.einsum("itt->ti", self._solve(penalties)[0]).copy()
        factors.reflect(self._reduced, solved, True)
        return solved

    def degrees_of_freedom(self, penalties: Array) -> Array:
        """tr(2H − H²) for each penalty's hat matrix H: what the residuals lose."""
        from scipy.linalg import eigvalsh_tridiagonal

        values = eigvalsh_tridiagonal(self._diagonal, self._beside[:-1], lapack_driver="sterf")
        kept = penalties[:, None] / (np.maximum(values, 0) + penalties[:, None])
        return (1 - kept * kept).sum(axis=1)
