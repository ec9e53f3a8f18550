"""Eigenvalues of low-rank factors, with the same bits on any number of threads."""

import math

import numpy as np

from kstat._points import Array, Points
from kstat.gram import _door
from kstat.gram._lowrank import Factor, pivoted_cholesky

MAX_RANK = 4096  # `eigen` is cubic: a second at 1,000
SERIAL_LAPACK = 64  # up to this size no BLAS splits the work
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


def _tridiagonalise(matrix: Array) -> tuple[Array, Array, Array]:
    """Lanczos: the diagonal and off-diagonal of basis @ matrix @ basis.T, and the basis.

    Unlike `factors.tridiagonalise` it hears Ctrl-C, and restarts cleanly where eigenvalues repeat.
    """
    size = len(matrix)
    basis, diagonal, links = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    negligible = 1e-16 * np.abs(matrix).max()
    filled = np.zeros(size)  # how much of each axis the basis already spans
    vector = np.zeros(size)
    for i in range(size):
        done = basis[:i]
        length = _orthogonalise(vector, done)
        if length > negligible:
            links[i] = length
        else:  # the rows so far span an invariant subspace, so start another
            vector = np.eye(1, size, int(filled.argmin()))[0]
            length = _orthogonalise(vector, done)
        basis[i] = vector / length
        filled += basis[i] ** 2
        vector = np.einsum("ij,j->i", matrix, basis[i])
        diagonal[i] = (vector * basis[i]).sum()
        vector -= diagonal[i] * basis[i] + links[i] * basis[i - 1]
    return diagonal, links[1:], basis


def _orthogonalise(vector: Array, rows: Array) -> float:
    """In place, repeated while that cancels much of the vector. Returns what is left of it."""
    length = math.sqrt((vector * vector).sum())
    for _ in range(3):
        vector -= np.einsum("i,ij->j", np.einsum("ij,j->i", rows, vector), rows)
        before, length = length, math.sqrt((vector * vector).sum())
        if length > 0.7 * before:
            return length
    return 0.0


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Of a positive semidefinite matrix: eigenvalues, largest first, and eigenvectors as rows."""
    if len(matrix) <= SERIAL_LAPACK:
        values, columns = np.linalg.eigh(matrix)
        return np.maximum(values[::-1], 0), columns.T[::-1]
    from scipy.linalg import eigh_tridiagonal

    unit = np.abs(matrix).max() or 1.0
    diagonal, links, basis = _tridiagonalise(matrix / unit)
    try:
        values, columns = eigh_tridiagonal(diagonal, links, lapack_driver="stemr")
    except np.linalg.LinAlgError:  # the fast driver can give up on a tight cluster
        values, columns = eigh_tridiagonal(diagonal, links, lapack_driver="stev")
    return unit * np.maximum(values[::-1], 0), _door.matmul(columns.T[::-1], basis.T)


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
