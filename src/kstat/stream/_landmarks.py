"""A Nyström map in the form that streams store: the landmarks' raw rows, and the whitening."""

import numpy as np

from kstat._data import Table
from kstat._features.landmarks import eigen_map
from kstat._features.nystrom import NystromMap
from kstat._utils import Array
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points

MAX_LANDMARKS = 128
NOISE = 1e-7  # of a feature's size, and well above its rounding


StoredMap = tuple[Array, Array]


def fit_map(kernel: Kernel, landmarks: Table, rank: int) -> StoredMap:
    points = centred_points(kernel, landmarks)
    return landmarks.values.copy(), eigen_map(points, rank).whitening


def features_of(stored: StoredMap, kernel: Kernel, table: Table) -> Array:
    landmarks = table._replace(values=stored[0])
    kernel = kernel._centred(landmarks)
    return NystromMap(kernel._embed(landmarks), stored[1])(kernel._embed(table))


def alert_to_novelty(stored: StoredMap, kernel: Kernel, columns: Table) -> StoredMap:
    """Give the first feature, the likeness to all landmarks, about the spread of the others.

    It hardly varies among ordinary rows, and is the only one to notice an unseen kind of row.
    """
    seen = features_of(stored, kernel, columns._replace(values=stored[0]))
    spreads, whitening = seen.std(axis=0), stored[1].copy()
    if spreads.max() > noise_floor(seen):
        whitening[0] *= max(0.7 / max(spreads[0] / spreads.max(), 0.07), 1.0)
    return stored[0], whitening


def noise_floor(features: Array) -> float:
    """The length below which a difference between features may be only rounding."""
    return NOISE * float(np.sqrt((features * features).sum(axis=1).mean())) or 1e-100
