"""Nyström features, a chunk of rows at a time. Here arrays are [feature, row]."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kstat._points import Array, Operation, Points
from kstat.gram import _door
from kstat.gram._lowrank import greedy_cholesky
from kstat.kernels._radial import LOG2_E

CHUNK_ROWS = 1024  # a hundred features of them stay in L2


def chunks(n: int, size: int = CHUNK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + size, n)) for start in range(0, n, size))


def spaced(n: int, count: int) -> Array:
    """At most `count` evenly spaced positions below n."""
    count = min(count, n)
    return (2 * np.arange(count) + 1) * n // (2 * count)


def gaussian(rows: Array) -> Points:
    """Under the kernel of unit bandwidth."""
    squared = Points.metric(Operation.SQUARED, rows, math.sqrt(0.5), smooth=True)
    return squared.apply("exponential", -LOG2_E)


class Basis(NamedTuple):
    """The features whitening @ k(landmarks, rows), whose inner products approach the kernel."""

    landmarks: Points
    whitening: Array

    @staticmethod
    def choose(candidates: Points, rank: int, tolerance: float) -> "Basis":
        """Greedy pivots reach the edges of the data, where a regression needs them most."""
        block = _door.matrix(candidates, candidates)[0]
        # A very wide kernel is nearly constant, and the tolerance must apply to what varies.
        size, spread = block.max(), (block.diagonal() + block[0, 0] - 2 * block[0]).max()
        factor = greedy_cholesky(block, max(tolerance * min(size, spread), 1e-13 * size), rank)
        return Basis(candidates[factor.pivots], factor.whitening())

    def __call__(self, rows: Points) -> Array:
        if not len(self.landmarks):
            return np.zeros((0, len(rows)))
        return _door.matmul(self.whitening, _door.matrix(rows, self.landmarks)[0])

    def weights(self, coefficients: Array) -> Array:
        """The same combinations of features, as combinations of k(landmarks, ·)."""
        return np.einsum("tf,fl->tl", coefficients, self.whitening)

    def combine(self, coefficients: Array, rows: Points) -> Array:
        """coefficients @ self(rows), without the features."""
        return _door.times(rows, self.landmarks, np.ascontiguousarray(self.weights(coefficients)))
