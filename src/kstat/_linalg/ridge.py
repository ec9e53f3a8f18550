"""Ridge regression, and the evidence for each penalty."""

import numpy as np

from kstat._engine import matmul
from kstat._linalg.cholesky import inverse_root
from kstat._linalg.tridiagonal import Tridiagonal
from kstat._utils import Array


def evidence_cost(
    totals: Array, explained: Array, log_determinants: Array, dof: int, floor: float = 1e-9
) -> Array:
    """[target, penalty]: −2 log of the marginal likelihood, at the best noise variance.

    A residual below `floor`, as a share of the total, counts as rounding.
    """
    left = np.maximum(totals[:, None] - explained, floor * totals[:, None] + 1e-300)
    return dof * np.log(left) + log_determinants


class Ridge:
    """From the sums BBᵀ, FBᵀ and ΣF² of a basis B and targets F, with `dof` free rows.

    BBᵀ is reduced to a tridiagonal matrix once, and then each penalty costs next to nothing.
    """

    def __init__(self, scatter: Array, cross: Array, totals: Array, dof: int) -> None:
        self._reduced, self._totals, self._dof = Tridiagonal(scatter), totals, dof
        self._cross = self._reduced.apply_q(cross, transposed=True)

    def evidence(self, penalties: Array, floor: float = 1e-9) -> tuple[Array, Array]:
        """[target, penalty]: the `evidence_cost`, and the sum of squares that the fit explains."""
        solutions, log_determinants = self._reduced.solve(self._cross, penalties)
        explained = np.einsum("its,ti->ts", solutions, self._cross)
        return evidence_cost(self._totals, explained, log_determinants, self._dof, floor), explained

    def coefficients(self, penalties: Array) -> Array:
        """[target, feature], with one penalty for each target."""
        solved = np.einsum("itt->ti", self._reduced.solve(self._cross, penalties)[0])
        return self._reduced.apply_q(solved)

    def degrees_of_freedom(self, penalties: Array) -> Array:
        """tr(2H − H²) for each penalty's hat matrix H: what the residuals lose."""
        kept = penalties[:, None] / (self._reduced.eigenvalues() + penalties[:, None])
        return (1 - kept * kept).sum(axis=1)


def ridge_whitening(scatter: Array, penalty: float) -> Array:
    """W with WᵀW = (scatter + penalty)⁻¹."""
    return inverse_root(scatter + penalty * np.eye(len(scatter)))


def partial_out(yx: Array, yz: Array, xz: Array, whitening: Array) -> Array:
    """The conditional operator Σ_YX − Σ_YZ·(Σ_ZZ + ridge)⁻¹·Σ_ZX, given z's `ridge_whitening`."""
    return yx - matmul(matmul(yz, whitening), matmul(xz, whitening))
