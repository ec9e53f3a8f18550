"""A Nyström map in the form that streams store: the landmarks' raw rows, and the whitening."""

import numpy as np

from kstat._data import Table
from kstat._features.landmarks import eigen_map
from kstat._features.nystrom import NystromMap
from kstat._utils import Array
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points
from kstat.kernels._rows import comparable_codes

MAX_LANDMARKS, MAX_FLAGS = 128, 16  # more columns share their flags
FLAG_VARIANCE = 0.1  # of all flags, beside that of the features
NOISE = 1e-7  # of a feature's size, and well above its rounding


StoredMap = tuple[Array, Array]
Outside = tuple[Array, Array, Array]  # the columns with flags, those of labels, and their weights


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


def _outside(stored: StoredMap, table: Table, columns: Array, coded: Array) -> Array:
    """[row, column]: whether the cell is missing, or a label that no landmark has."""
    flags = np.isnan(table.values[:, columns])
    landmarks = table._replace(values=stored[0])
    for k in coded.tolist():
        own, known = (comparable_codes(one.columns([k])) for one in (table, landmarks))
        flags[:, np.searchsorted(columns, k)] |= (own != known.T).all(axis=1)
    return flags


def fit_outside(stored: StoredMap, kernel: Kernel, table: Table, features: Array) -> Outside:
    """The map hardly sees a cell that is equally far from every landmark's, so those get flags.

    A flag weighs as much as the oddest row, or less if it is common in the reference.
    """
    read = kernel._columns_read(table)
    coded = np.array(sorted(read & {*table.categorical, *kernel._coded_columns(table)}), np.int64)
    columns = np.array(sorted(read), np.int64) if table.keeps_missing else coded
    rates = _outside(stored, table, columns, coded).mean(axis=0)
    lengths = np.linalg.norm(features - features.mean(axis=0), axis=1)
    budget = FLAG_VARIANCE * np.mean(lengths**2) / max(np.count_nonzero(rates), 1)
    longest = max(float(lengths.max()), noise_floor(features))
    weights = np.sqrt(np.minimum(longest**2, (budget + 1e-200) / (rates + 1e-250)))
    return columns, coded, weights


def with_outside(
    stored: StoredMap, outside: Outside | None, table: Table, features: Array
) -> Array:
    if outside is None or not (count := len(outside[0])):
        return features
    flags = _outside(stored, table, *outside[:2]) * outside[2]
    shared = np.add.reduceat(flags, np.unique(np.arange(MAX_FLAGS) * count // MAX_FLAGS), axis=1)
    return np.hstack([features, shared])
