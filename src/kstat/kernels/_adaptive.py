"""The kernels that `kernel="adaptive"` tries: the default one, and a few that see finer detail.

A fine kernel is set by its reach: its mean over pairs of distinct rows, or about the share of the
rows that each row has as neighbours. Steps of reach mean the same in any dimension, and skip the
scales at which clustered data has no pairs. Nothing here sees labels, so permutation stays exact.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from kstat import _engine
from kstat._data import Table
from kstat._utils import Array
from kstat.kernels._aggregate import Aggregate
from kstat.kernels._auto import Auto, layout_of
from kstat.kernels._base import Kernel
from kstat.kernels._layout import Layout
from kstat.kernels._rows import fitting_rows
from kstat.kernels._scores import Scores

LINEAR_SCORES = 2.0  # the 2% of a column beyond this on each side are pulled in, as outliers


class LinearAuto(Auto):
    """A fitted `Auto` whose scores are linear in each column, but for its tails.

    Normal scores bend the shapes of clusters, which costs a fine kernel much of its power.
    """

    _rare_labels = ()  # the default kernel is tried too, and counts those

    def __repr__(self) -> str:
        return super().__repr__().replace(" numeric", " linearly scaled")


def _straighten(fitted: Scores) -> Scores:
    """Keep two knots of each column, and those between which it is flat: a value's spellings."""
    at, own, starts, lengths = (
        fitted.knots,
        fitted.scores,
        fitted.starts[:-1],
        np.diff(fitted.starts),
    )
    low = starts + (np.add.reduceat(own <= -LINEAR_SCORES, starts) - 1).clip(0)
    high = starts + np.minimum(np.add.reduceat(own < LINEAR_SCORES, starts), lengths - 1)
    tails, rises = fitted.tails.copy(), own[low] < own[high]
    tails[rises, 1] = (at[high] - at[low])[rises] / (own[high] - own[low])[rises]
    flat = np.setdiff1d(np.flatnonzero(own[1:] == own[:-1]), starts - 1)
    kept = np.unique(np.r_[low, high, flat, flat + 1])
    columns, scores = np.searchsorted(starts, kept, "right") - 1, own[kept]
    inner = rises[columns] & (low[columns] <= kept) & (kept < high[columns])
    origins = low[columns[inner]]
    scores[inner] = own[origins] + (at[kept[inner]] - at[origins]) / tails[columns[inner], 1]
    scores[np.searchsorted(kept, flat + 1)] = scores[np.searchsorted(kept, flat)]
    return Scores(np.searchsorted(kept, fitted.starts), at[kept], scores, tails)


def _reaches(n: int, paired: bool) -> Array:
    """Each kernel more costs time and power; benchmarks/adaptive_power.py measures these."""
    if paired:  # a pair of rows must be near in both variables, so the reaches multiply
        return np.array([0.15, min(1.2 / math.sqrt(n), 0.06)])
    return np.geomspace(0.1, min(0.4 / math.sqrt(n), 0.03), 3 if n <= 100_000 else 4)


def _bandwidths(squared_distances: Array, reaches: Array) -> Array:
    counts, edges = np.histogram(np.log(squared_distances), 256)
    logs, shares = (edges[1:] + edges[:-1]) / 2, counts / counts.sum()
    log_variances = np.linspace(logs[0] - 4, logs[-1], 128)
    means = (np.exp(-np.exp(np.minimum(logs - log_variances[:, None], 6)) / 2) * shares).sum(axis=1)
    return np.exp(np.interp(np.log(reaches), np.log(means), log_variances) / 2)


def fine_kernels(
    layout: Layout, rows: Callable[[Layout], Table], reaches: Array, n_rows: int
) -> list[Kernel]:
    """With bandwidths from a few rows(layout). None if those show only one distance."""
    if layout.scores is not None:
        layout = dataclasses.replace(layout, scores=_straighten(layout.scores))
    pairs = _engine.positive_pairs(layout.squared_distances(rows(layout)).astype(np.float64))
    if not len(pairs) or pairs.max() < 1.001 * pairs.min():
        return []
    widths = _bandwidths(pairs, reaches)
    step = layout.score_step(n_rows, widths.min())
    return [LinearAuto(bandwidth=width, layout=layout, step=step) for width in widths]


def adaptive_kernels(tables: Sequence[Table], paired: bool) -> Aggregate:
    """For the pooled samples, or for one of two `paired` variables."""
    default, sample = Auto()._fit(tables), fitting_rows(tables)
    sample = sample._replace(values=sample.floats())
    reaches = _reaches(sum(table.n_rows for table in tables), paired)
    fine = fine_kernels(
        layout_of(default), lambda layout: layout.typical_rows(sample), reaches, sample.n_rows
    )
    return Aggregate(default, *fine)
