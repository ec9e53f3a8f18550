"""A low-rank factor of a kernel matrix, with a known residual."""

from typing import NamedTuple

import numpy as np

from kstat._options import require_memory
from kstat._points import Array, Points
from kstat.gram import _door

CANDIDATES = 32  # pivots proposed in each round, so that the columns come from one engine call


class Factor(NamedTuple):
    """K = features @ features.T + a positive semidefinite rest with diagonal `residual`."""

    pivots: Array
    features: Array
    residual: Array

    def whitening(self) -> Array:
        """W such that the features of any rows are k(rows, pivots) @ W.T."""
        return invert_lower(np.tril(self.features[self.pivots]))


def invert_lower(lower: Array) -> Array:
    """By substitution: LAPACK's bits can change with its thread count."""
    inverse = np.zeros_like(lower)
    for i, row in enumerate(lower):
        inverse[i, :i] = -np.einsum("j,jk->k", row[:i], inverse[:i, :i]) / row[i]
        inverse[i, i] = 1 / row[i]
    return inverse


def _greedy_cholesky(block: Array, floor: Array, most: int) -> tuple[list[int], Array]:
    """Pivots of a small matrix, while they keep a fair part of their diagonal; and their factor."""
    block, start = block.copy(), np.diagonal(block).copy()
    taken: list[int] = []
    columns = []
    while len(taken) < most:
        diagonal = np.diagonal(block)
        usable = np.where((diagonal > floor) & (diagonal > 0.01 * start), diagonal, 0.0)
        if not usable[best := int(usable.argmax())]:
            break
        taken.append(best)
        columns.append(block[best] / np.sqrt(diagonal[best]))
        block -= np.outer(columns[-1], columns[-1])
    return taken, np.tril(np.array(columns).T[taken]) if taken else np.zeros((0, 0))


def pivoted_cholesky(
    points: Points, rank: int, tolerance: float, rng: np.random.Generator
) -> Factor:
    """Factor a positive semidefinite kernel until the residual trace is `tolerance` of the whole.

    Pivots are drawn in proportion to the residual diagonal, so they follow the mass of the data
    and still reach a rare cluster once the rest is explained. Time O(n·rank²), memory O(n·rank).
    """
    n, rank = len(points), min(rank, len(points))
    require_memory(8.0 * n * (rank + 3 * CANDIDATES), f"a factor of rank {rank}")
    diagonal = np.maximum(_door.paired(points, points)[0], 0)
    noise = (1e-12 if points.dtype == np.float64 else 1e-5) * np.maximum(diagonal, diagonal.mean())
    residual = diagonal.copy()
    features = np.zeros((n, rank))
    pivots: list[int] = []
    while (done := len(pivots)) < rank and residual.sum() > tolerance * diagonal.sum():
        mass = np.cumsum(np.where(residual > noise, residual, 0.0))
        if not mass[-1]:
            break
        proposed = np.unique(np.searchsorted(mass, rng.random(CANDIDATES) * mass[-1]))
        known = features[proposed, :done]
        block = _door.matrix(points[proposed], points[proposed])[0]
        block -= np.einsum("ik,jk->ij", known, known)
        taken, lower = _greedy_cholesky(block, noise[proposed], rank - done)
        if not taken:
            residual[proposed] = 0
            continue
        columns = _door.matrix(points, points[proposed[taken]])[0]
        if done:
            columns -= _door.matmul(features[:, :done], known[taken])
        features[:, done : done + len(taken)] = new = _door.matmul(columns, invert_lower(lower))
        residual = np.maximum(residual - np.einsum("ij,ij->i", new, new), 0)
        pivots += proposed[taken].tolist()
    return Factor(np.array(pivots, np.int64), features[:, : len(pivots)], residual)
