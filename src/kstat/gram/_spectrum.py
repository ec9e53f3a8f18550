"""Eigenvalues and ridge solutions, with the same bits on any number of threads."""

import numpy as np

from kstat._cpu import factors
from kstat._points import Array, Points
from kstat.gram import _door
from kstat.gram._lowrank import Factor, pivoted_cholesky

MAX_RANK = 4096  # `Reduced` is cubic: some seconds here
SERIAL_LAPACK = 25  # past this `eigh` wakes BLAS's threads, which then spin beside the engine's
PROBE_ROWS = 4096
CHUNK_ROWS = 1024


def cross_products(left: Array, right: Array) -> Array:
    """left.T @ right, for tall matrices."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left) if total.size else 0, CHUNK_ROWS):
        first = np.ascontiguousarray(left[start : start + CHUNK_ROWS].T)
        second = first if right is left else right[start : start + CHUNK_ROWS].T
        total += _door.matmul(first, second)
    return total


class Reduced:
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

    def turn(self, vectors: Array, *, back: bool = False) -> Array:
        """Into T's coordinates, or back."""
        vectors = np.array(vectors, order="C")
        factors.reflect(self._reflectors, vectors, back)
        return vectors

    def solve(self, turned: Array, shifts: Array) -> tuple[Array, Array]:
        """[coordinate, vector, shift]: (T + shift)⁻¹·vector. Also each log det(1 + T/shift)."""
        solutions = (turned.T / self._unit)[:, :, None].repeat(len(shifts), axis=2)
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
    scatter = _door.matmul(features, features)
    if len(scatter) <= SERIAL_LAPACK:
        squares, axes = np.linalg.eigh(scatter)
        return axes.T[squares > max(least_share * squares[-1], floor)][::-1][:count]
    reduced = Reduced(scatter)
    squares = reduced.eigenvalues()[:count]
    kept = int((squares > max(least_share * squares[0], floor)).sum())
    return reduced.turn(reduced.eigenvectors(kept), back=True)


def factor_within(points: Points, rank: int, tolerance: float, rng: np.random.Generator) -> Factor:
    """`pivoted_cholesky`, without reserving memory for a rank that the kernel does not need."""
    reserved = rank
    if len(points) > 2 * PROBE_ROWS:
        some = points[rng.choice(len(points), PROBE_ROWS, replace=False)]
        needed = len(pivoted_cholesky(some, rank, tolerance, rng).pivots)
        reserved = min(needed * 3 // 2 + 32, rank)
    while True:
        factor = pivoted_cholesky(points, reserved, tolerance, rng)
        if len(factor.pivots) < reserved or reserved == rank:
            return factor
        del factor
        reserved = min(2 * reserved, rank)


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Of a small symmetric matrix: eigenvalues of either sign, and eigenvectors as rows."""
    shift = float(np.abs(matrix).sum(axis=1).max())  # which makes it positive semidefinite
    reduced = Reduced(matrix + shift * np.eye(len(matrix)))
    return reduced.eigenvalues() - shift, reduced.turn(reduced.eigenvectors(len(matrix)), back=True)
