"""Pivoted Cholesky factors of low rank, with a known residual, and inverses from them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._engine import Points, matmul
from kstat._engine.builds import factors
from kstat._utils import Array, require_memory

CANDIDATES = 32  # pivots proposed in each round, so that the columns come from one engine call
MAX_CANDIDATES = 256  # more as the rank grows, since each round reads the whole factor
SMALL = 128  # larger triangles are halved, so that the engine does most of the work
PROBE_ROWS = 4096


class CholeskyFactor(NamedTuple):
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
    inverse[half:, :half] = -matmul(bottom, matmul(top.T, lower[half:, :half]))
    return inverse


def greedy_cholesky(block: Array, floor: float | Array, rank: int) -> CholeskyFactor:
    """Factor a small matrix, pivoting on the largest residual that is above its floor."""
    residual = np.diagonal(block).copy()
    across, pivots = np.empty((min(rank, len(block)), len(block))), np.empty(len(block), np.int64)
    found = factors.greedy_cholesky(block, np.full(len(block), floor), residual, across, pivots)
    return CholeskyFactor(pivots[:found], across[:found].T, np.maximum(residual, 0))


def inverse_root(matrix: Array) -> Array:
    """W such that W.T @ W inverts a positive definite matrix."""
    root, half = np.zeros(matrix.shape), len(matrix) // 2
    if len(matrix) <= SMALL:
        factor = greedy_cholesky(np.ascontiguousarray(matrix), 0.0, SMALL)
        root[: len(factor.pivots), factor.pivots] = factor.whitening()
        return root
    root[:half, :half] = top = inverse_root(matrix[:half, :half])
    link = matmul(matrix[half:, :half], top)
    root[half:, half:] = bottom = inverse_root(matrix[half:, half:] - matmul(link, link))
    root[half:, :half] = -matmul(bottom, matmul(top.T, link))
    return root


def pivoted_cholesky(points: Points, rank: int, tolerance: float, rng: Generator) -> CholeskyFactor:
    """Factor a positive semidefinite kernel until the residual trace is `tolerance` of the whole.

    Pivots are drawn in proportion to the residual diagonal, so they follow the mass of the data
    and still reach a rare cluster once the rest is explained. Time O(n·rank²), memory O(n·rank).
    """
    n, rank = len(points), min(rank, len(points))
    require_memory(8.0 * n * (rank * 7 // 4 + 3 * CANDIDATES), f"a factor of rank {rank}")
    diagonal = np.maximum(_engine.paired(points, points)[0], 0)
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
        block = _engine.matrix(points[proposed], points[proposed])[0]
        block -= matmul(known, known) if done else 0
        # A proposal must keep a fair part of its residual after those taken before it.
        floor = np.maximum(noise[proposed], 0.01 * np.diagonal(block))
        small = greedy_cholesky(block, floor, rank - done)
        if not len(taken := small.pivots):
            residual[proposed] = 0
            continue
        columns = _engine.matrix(points, points[proposed[taken]])[0]
        if done:
            columns -= matmul(features[:, :done], known[taken])
        features[:, done : done + len(taken)] = new = matmul(columns, small.whitening())
        residual = np.maximum(residual - np.einsum("ij,ij->i", new, new), 0)
        pivots += proposed[taken].tolist()
    return CholeskyFactor(np.array(pivots, np.int64), features[:, : len(pivots)], residual)


def factor_within(points: Points, rank: int, tolerance: float, rng: Generator) -> CholeskyFactor:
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
