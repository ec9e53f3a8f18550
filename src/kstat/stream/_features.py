"""A fixed map from rows to a few features, whose inner products are close to the kernel."""

from typing import NamedTuple

import numpy as np

from kstat._input import Table
from kstat._points import Array
from kstat.gram import _door
from kstat.gram._spectrum import eigen
from kstat.kernels import Kernel

MAX_LANDMARKS = 128
FAINT = 1e-7  # of the largest eigenvalue
NOISE = 1e-7  # of a feature's size, and well above its rounding


class Features(NamedTuple):
    """φ(x) = whitening @ k(landmarks, x)."""

    landmarks: Array
    whitening: Array

    @staticmethod
    def fit(kernel: Kernel, landmarks: Table, rank: int) -> "Features":
        points = kernel._centred(landmarks)._embed(landmarks)
        values, vectors = eigen(_door.matrix(points, points)[0])
        values = np.abs(values)  # centring can leave one negative
        order = np.argsort(-values)[:rank]
        kept = order[values[order] >= FAINT * values.max()] if values.any() else order[:1]
        whitening = vectors[kept] / np.sqrt(values[kept, None] if values.any() else 1.0)
        return Features(landmarks.values.copy(), np.ascontiguousarray(whitening))

    def alert_to_novelty(self, kernel: Kernel, columns: Table) -> "Features":
        """Give the first feature, the likeness to all landmarks, about the spread of the others.

        It hardly varies among ordinary rows, and is the only one to notice an unseen kind of row.
        """
        seen = self(kernel, columns._replace(values=self.landmarks))
        spreads, whitening = seen.std(axis=0), self.whitening.copy()
        if spreads.max() > noise_floor(seen):
            whitening[0] *= max(0.7 / max(spreads[0] / spreads.max(), 0.07), 1.0)
        return self._replace(whitening=whitening)

    def __call__(self, kernel: Kernel, table: Table) -> Array:
        landmarks = table._replace(values=self.landmarks)
        kernel = kernel._centred(landmarks)
        similarities = _door.matrix(kernel._embed(table), kernel._embed(landmarks))[0]
        return _door.matmul(similarities, self.whitening)


def noise_floor(features: Array) -> float:
    """The length below which a difference between features may be only rounding."""
    return NOISE * float(np.sqrt((features * features).sum(axis=1).mean())) or 1e-100
