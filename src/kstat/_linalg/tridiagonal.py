"""Eigenvalues and shifted solutions of a symmetric matrix, by reduction to a tridiagonal one."""

import numpy as np

from kstat._engine import matmul
from kstat._engine.builds import factors
from kstat._utils import Array

MAX_RANK = 4096  # `Tridiagonal` is cubic: some seconds here
SERIAL_LAPACK = 25  # past this `eigh` wakes BLAS's threads, which then spin beside the engine's


class Tridiagonal:
    """A positive semidefinite matrix as Q·T·Qᵀ with T tridiagonal, where the rest costs little.

    Vectors are the rows of an array. `solve` takes and gives them in T's coordinates.
    """

    def __init__(self, matrix: Array) -> None:
        size = len(matrix)
        self._unit = float(matrix.diagonal().max(initial=0)) or 1.0
        self._reflectors = np.divide(matrix, self._unit, order="C")
        self._beside = np.zeros(size)
        factors.tridiagonalise(self._reflectors, self._beside, np.zeros((2, size)))
        self._diagonal = self._reflectors.diagonal().copy()

    def apply_q(self, vectors: Array, *, transposed: bool = False) -> Array:
        """Q·v, out of T's coordinates; or Qᵀ·v, into them."""
        vectors = np.array(vectors, order="C")
        factors.reflect(self._reflectors, vectors, not transposed)
        return vectors

    def solve(self, rotated: Array, shifts: Array) -> tuple[Array, Array]:
        """[coordinate, vector, shift]: (T + shift)⁻¹·vector. Also each log det(1 + T/shift)."""
        solutions = (rotated.T / self._unit)[:, :, None].repeat(len(shifts), axis=2)
        scratch, logs = np.empty((len(solutions), len(shifts))), np.empty(len(shifts))
        shifts = shifts / self._unit
        factors.solve_shifted(self._diagonal, self._beside, shifts, solutions, scratch, logs)
        return solutions, logs

    def eigenvalues(self) -> Array:
        """Largest first."""
        from scipy.linalg.lapack import dsterf

        if len(self._diagonal) < 2:
            return self._unit * np.maximum(self._diagonal, 0)
        return self._unit * np.maximum(dsterf(self._diagonal, self._beside[:-1])[0][::-1], 0)

    def eigenvectors(self, stop: int, start: int = 0) -> Array:
        """Those of `eigenvalues()[start:stop]`, in T's coordinates."""
        from scipy.linalg import eigh_tridiagonal

        size, bands = len(self._diagonal), (self._diagonal, self._beside[:-1])
        if stop == start:
            return np.zeros((0, size))
        try:
            _, columns = eigh_tridiagonal(
                *bands,
                select="i",
                select_range=(size - stop, size - 1 - start),
                lapack_driver="stemr",
            )
        except np.linalg.LinAlgError:  # the fast driver can give up on a tight cluster
            _, columns = eigh_tridiagonal(*bands, lapack_driver="stev")
            columns = columns[:, size - stop : size - start]
        return columns.T[::-1]


def principal_axes(features: Array, count: int, least_share: float, floor: float = 0.0) -> Array:
    """As rows, the `count` leading axes of [feature, row] values that have mean 0.

    Those with at most `least_share` of the first one's sum of squares, or `floor`, are left out.
    """
    scatter = matmul(features, features)
    if len(scatter) <= SERIAL_LAPACK:
        squares, axes = np.linalg.eigh(scatter)
        return axes.T[squares > max(least_share * squares[-1], floor)][::-1][:count]
    reduced = Tridiagonal(scatter)
    squares = reduced.eigenvalues()[:count]
    kept = int((squares > max(least_share * squares[0], floor)).sum())
    return reduced.apply_q(reduced.eigenvectors(kept))


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Of a small symmetric matrix: eigenvalues of either sign, and eigenvectors as rows."""
    shift = float(np.abs(matrix).sum(axis=1).max())  # which makes it positive semidefinite
    reduced = Tridiagonal(matrix + shift * np.eye(len(matrix)))
    return reduced.eigenvalues() - shift, reduced.apply_q(reduced.eigenvectors(len(matrix)))
