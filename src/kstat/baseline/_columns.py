"""Each column's MMD² and effect size, from histograms of its normal scores or labels."""

import math
from typing import NamedTuple

import numpy as np

from kstat._data import Table
from kstat._ext import bins
from kstat._linalg import matmul
from kstat._statistics.effects import column_moments, level_effects, plain_effects
from kstat._utils import Array
from kstat.baseline._features import FeatureSummary
from kstat.kernels._layout import MISMATCH

REACH, STEPS = 8, 4  # of the histogram, in normal scores, and its cells in each
BANDWIDTH = 0.954  # the median distance of normal scores
LABEL_GAP = -math.expm1(-0.5)  # 1 − k of a mismatch, as in the screens


def _cell_kernel() -> Array:
    """A last cell holds the missing values."""
    scores = np.r_[np.arange(-REACH * STEPS, REACH * STEPS + 1) / STEPS, 0]
    missing = np.arange(len(scores)) == len(scores) - 1
    squares = np.subtract.outer(scores, scores) ** 2 + MISMATCH * (missing[:, None] != missing)
    return np.exp(-squares / (2 * BANDWIDTH**2))


CELL_KERNEL = _cell_kernel()


class ColumnEffects(NamedTuple):
    """[window, column]."""

    statistic: Array
    effect_size: Array
    effect_low: Array
    effect_high: Array
    alignment: Array


def _histograms(scores: Array, sizes: Array) -> Array:
    counts = np.zeros((len(sizes), scores.shape[1], len(CELL_KERNEL)))
    cells = np.arange(len(CELL_KERNEL) - 1, dtype=np.uint8)
    bins.count_cells(
        np.ascontiguousarray(scores), -REACH - 0.5 / STEPS, STEPS, cells, sizes, counts
    )
    return counts


def _times(counts: Array, kernel: Array) -> Array:
    return matmul(counts.reshape(-1, len(kernel)), kernel).reshape(counts.shape)


def _effects(there: Array, here: Array, kernel: Array, bends: bool, at_least: Array) -> Array:
    images = [_times(counts, kernel) for counts in (there, here)]
    found = level_effects([there, here], images, kernel.diagonal(), bends, at_least)
    m, n = there.sum(axis=-1), here.sum(axis=-1)
    shares, means = (
        (there + here) / (m + n)[..., None],
        (images[0] + images[1]) / (m + n)[..., None],
    )
    squares = (shares * (_times(shares, kernel**2) - 2 * means**2)).sum(axis=-1)
    squares += (shares * means).sum(axis=-1) ** 2
    weights = 1 / (m * (m - 1)).clip(1) + 1 / (n * (n - 1)).clip(1) + 2 / (m * n).clip(1)
    alignment = found.mmd2 / np.sqrt(np.where(squares > 1e-12, squares, np.inf) * weights) / (m + n)
    return np.array([*found, alignment.clip(-1, 1)])


class ColumnSummary:
    """`scores` are NaN where a cell is missing. Columns of vectors are left out."""

    def __init__(self, features: FeatureSummary, rows: Table, scores: Array) -> None:
        self._features, whole = features, np.array([rows.n_rows])
        self._numeric = list(features.columns.layout.numeric)
        self._coded = np.unique(features.columns.kinds["category"].positions).tolist()
        self.positions = np.array(sorted([*self._numeric, *self._coded]), np.int64)
        self._counts, self.moments = (
            _histograms(scores, whole),
            column_moments(rows.floats(), whole),
        )

    def effects(self, scores: Array, sums: Array, sizes: Array, plain: Array) -> ColumnEffects:
        found = np.empty((5, len(sizes), len(self.positions)))
        found[..., np.searchsorted(self.positions, self._numeric)] = _effects(
            self._counts, _histograms(scores, sizes), CELL_KERNEL, True, plain[:, self._numeric]
        )
        for k in self._coded:
            there, here = self._features.label_counts(sums, k)
            own = _effects(there, here, LABEL_GAP * np.eye(len(there)), False, np.zeros(1))
            found[..., np.searchsorted(self.positions, k)] = own
        return ColumnEffects(*found)

    def plain(self, rows: Table, sizes: Array) -> tuple[Array, Array]:
        """[window, column of the table]: the means, and the `plain_effects`."""
        moments = column_moments(rows.floats(), sizes)
        return moments[1], plain_effects(self.moments, moments)
