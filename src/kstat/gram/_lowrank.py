"""A low-rank factor of a kernel matrix, with a known residual."""

from typing import NamedTuple

import numpy as np

from kstat._cpu import factors
from kstat._machine import require_memory
from kstat._points import Array, Points
from kstat.gram import _door

CANDIDATES = 32  # pivots proposed in each round, so that the columns come from one engine call
MAX_CANDIDATES = 256  # more as the rank grows, since each round reads the whole factor
SMALL = 128  # larger triangles are halved, so that the engine does most of the work


class Factor(NamedTuple):
    """K = features @ features.T + a positive semidefinite rest with diagonal `residual`."""

    pivots: Array
    features: Array
    residual: Array

    def whitening(self) -> Array:
        """W such that the features of any rows are k(rows, pivots) @ W.T."""
        return invert_lower(self.features[self.pivots])


def invert_lower(lower: Array) -> Array:
    """Without LAPACK, whose bits can change with its thread count."""
    inverse, half = np.zeros(lower.shape), len(lower) // 2
    if len(lower) <= SMALL:
        factors.invert_lower(np.ascontiguousarray(lower, np.float64), inverse)
        return inverse
    inverse[:half, :half] = top = invert_lower(lower[:half, :half])
    inverse[half:, half:] = bottom = invert_lower(lower[half:, half:])
    inverse[half:, :half] = -_door.matmul(bottom, _door.matmul(top.T, lower[half:, :half]))
    return inverse


def greedy_cholesky(block: Array, floor: float | Array, rank: int) -> Factor:
    """Factor a small matrix, pivoting on the largest residual that is above its floor."""
    residual = np.diagonal(block).copy()
    across, pivots = np.empty((min(rank, len(block)), len(block))), np.empty(len(block), np.int64)
    found = factors.greedy_cholesky(block, np.full(len(block), floor), residual, across, pivots)
    return Factor(pivots[:found], across[:found].T, np.maximum(residual, 0))


def inverse_root(matrix: Array) -> Array:
    """W such that W.T @ W inverts a positive definite matrix."""
    root, half = np.zeros(matrix.shape), len(matrix) // 2
    if len(matrix) <= SMALL:
        factor = greedy_cholesky(np.ascontiguousarray(matrix), 0.0, SMALL)
        root[: len(factor.pivots), factor.pivots] = factor.whitening()
        return root
    root[:half, :half] = top = inverse_root(matrix[:half, :half])
    link = _door.matmul(matrix[half:, :half], top)
    root[half:, half:] = bottom = inverse_root(matrix[half:, half:] - _door.matmul(link, link))
    root[half:, :half] = -_door.matmul(bottom, _door.matmul(top.T, link))
    return root


def pivoted_cholesky(
    points: Points, rank: int, tolerance: float, rng: np.random.Generator
) -> Factor:
    """Factor a positive semidefinite kernel until the residual trace is `tolerance` of the whole.

    Pivots are drawn in proportion to the residual diagonal, so they follow the mass of the data
    and still reach a rare cluster once the rest is explained. Time O(n·rank²), memory O(n·rank).
    """
    n, rank = len(points), min(rank, len(points))
    require_memory(8.0 * n * (rank * 7 // 4 + 3 * CANDIDATES), f"a factor of rank {rank}")
    diagonal = np.maximum(_door.paired(points, points)[0], 0)
    noise = (1e-12 if points.dtype == np.float64 else 1e-5) * np.maximum(diagonal, diagonal.mean())
    residual = diagonal.copy()
    features = np.zeros((n, rank))
    pivots: list[int] = []
    while (done := len(pivots)) < rank and residual.sum() > tolerance * diagonal.sum():
        mass = np.cumsum(np.where(residual > noise, residual, 0.0))
        if not mass[-1]:
            break
        count = min(max(done // 4, CANDIDATES), MAX_CANDIDATES)
        proposed = np.unique(np.searchsorted(mass, rng.random(count) * mass[-1]))
        known = features[proposed, :done]
        block = _door.matrix(points[proposed], points[proposed])[0]
        block -= _door.matmul(known, known) if done else 0
        # A proposal must keep a fair part of its residual after those taken before it.
        floor = np.maximum(noise[proposed], 0.01 * np.diagonal(block))
        small = greedy_cholesky(block, floor, rank - done)
        if not len(taken := small.pivots):
            residual[proposed] = 0
            continue
        columns = _door.matrix(points, points[proposed[taken]])[0]
        if done:
            columns -= _door.matmul(features[:, :done], known[taken])
        features[:, done : done + len(taken)] = new = _door.matmul(columns, small.whitening())
        residual = np.maximum(residual - np.einsum("ij,ij->i", new, new), 0)
        pivots += proposed[taken].tolist()
    return Factor(np.array(pivots, np.int64), features[:, : len(pivots)], residual)
