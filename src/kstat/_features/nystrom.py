"""Nyström's map: the kernel against a few landmark rows, whitened."""

import dataclasses

import numpy as np

from kstat import _engine
from kstat._engine import Points
from kstat._linalg import CholeskyFactor, matmul
from kstat._utils import Array, chunks

SLAB_ROWS = 2048  # whose features are formed at once, to stay in cache


@dataclasses.dataclass(frozen=True, eq=False)
class NystromMap:
    """φ(x) = whitening @ k(landmarks, x), so that φ(x)·φ(y) approximates k(x, y)."""

    landmarks: Points
    whitening: Array

    @staticmethod
    def of_factor(points: Points, factor: CholeskyFactor) -> "NystromMap":
        return NystromMap(points[factor.pivots], factor.whitening())

    @property
    def rank(self) -> int:
        return len(self.whitening)

    def similarities(self, points: Points) -> Array:
        """[row, landmark]."""
        return _engine.matrix(points, self.landmarks)[0]

    def whiten(self, values: Array) -> Array:
        """[i, feature], from similarities or their sums."""
        return matmul(values, self.whitening)

    def __call__(self, points: Points) -> Array:
        """[row, feature]."""
        return self.whiten(self.similarities(points))

    def transposed(self, points: Points) -> Array:
        """[feature, row]."""
        return matmul(self.whitening, self.similarities(points))

    def squared_norms(self, points: Points) -> Array:
        """‖φ‖² of each row."""
        slabs = (self(points[rows]) for rows in chunks(len(points), SLAB_ROWS))
        return np.concatenate([np.einsum("if,if->i", slab, slab) for slab in slabs])

    def sums(self, points: Points, sizes: Array) -> Array:
        """[group, landmark]: similarities summed over consecutive groups."""
        each = np.ones(len(self.landmarks), np.int64)
        return _engine.group_sums(points, sizes, self.landmarks, each)[0]

    def weights(self, coefficients: Array) -> Array:
        """The same combinations of features, as combinations of k(landmarks, ·)."""
        return np.einsum("...f,fl->...l", coefficients, self.whitening)

    def combine(self, coefficients: Array, points: Points) -> Array:
        """coefficients @ self.transposed(points), without the features."""
        weights = np.ascontiguousarray(self.weights(coefficients))
        return _engine.times(points, self.landmarks, weights)
