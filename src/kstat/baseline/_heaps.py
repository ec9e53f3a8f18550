"""Rows that pile up where the reference has few: at one value, or beyond a column's range.

The default test finds such places in the pooled rows, so here they are found for each window.
"""

import math
from typing import NamedTuple

import numpy as np

from kstat._linalg import by_bin
from kstat._utils import Array
from kstat._views.columns import LEAST_COUNT
from kstat.nulls._tail import hypergeometric_log_tail

SAME = 2e-4  # scores this close may be one value in two precisions
RANKS = 5.0  # about the sum of 1/rank over a column's repeated values


class Heap(NamedTuple):
    log_pvalue: float = 0.0  # allowing for all columns and values
    column: int = 0  # among the numeric ones
    low: float = math.nan  # and high: the scores that it spans
    high: float = math.nan
    counts: tuple[int, int] = (0, 0)  # in the window and in the reference

    def holds(self, scores: Array) -> Array:
        """Which rows."""
        own = scores[:, self.column].astype(np.float32)
        return (self.low <= own) & (own <= self.high)


def _runs(lines: Array, least: int) -> tuple[Array, Array, Array]:
    """The column, value and length of each run of at least so many, in sorted [column, row]."""
    deep = np.zeros((len(lines), max(lines.shape[1] - least + 3, 2)), bool)
    deep[:, 1:-1] = lines[:, least - 1 :] == lines[:, : 1 - least]
    columns, edges = np.nonzero(deep[:, 1:] != deep[:, :-1])
    return columns[::2], lines[columns[::2], edges[::2]], edges[1::2] - edges[::2] + least - 1


class HeapSummary:
    """From [row, column] normal scores, which are NaN where a cell is missing."""

    def __init__(self, scores: Array) -> None:
        self._lines, self.m = np.sort(scores.T.astype(np.float32, order="C")), len(scores)
        self._ends = np.fmin.reduce(self._lines, axis=1), np.fmax.reduce(self._lines, axis=1)
        columns, _, lengths = _runs(self._lines, 2)
        self._lengths = np.sort(columns * (self.m + 2) + lengths)

    def _count(self, columns: Array, scores: Array) -> Array:
        counts, (some, starts) = np.empty(len(scores), np.int64), np.unique(columns, True)
        for k, own in zip(some, map(slice, starts, [*starts[1:], None]), strict=True):
            line = self._lines[k]
            counts[own] = line.searchsorted(scores[own] + SAME) - line.searchsorted(
                scores[own] - SAME
            )
        return counts

    def beyond_range(self, scores: Array, sizes: Array) -> list[Heap]:
        """For consecutive windows."""
        if not (width := scores.shape[1]):
            return [Heap()] * len(sizes)
        edges, n = np.r_[self._ends[0] - SAME, self._ends[1] + SAME], sizes[:, None]
        counts = by_bin(np.hstack([scores < edges[:width], scores > edges[width:]]), sizes)
        best = counts.argmax(axis=1)[:, None]
        counts = np.take_along_axis(counts, best, 1)
        logs = hypergeometric_log_tail(counts, counts, n, self.m + n) + math.log(2 * width)
        heaps = []
        for log, k, count in zip(
            logs[:, 0].tolist(), best[:, 0].tolist(), counts[:, 0], strict=True
        ):
            low, high = (-math.inf, edges[k]) if k < width else (edges[k], math.inf)
            heaps.append(Heap(min(log, 0.0), k % width, low, high, (int(count), 0)))
        return heaps

    def at_one_value(self, scores: Array) -> Heap:
        lines, n = np.sort(scores.T.astype(np.float32, order="C")), len(scores)
        columns, values, here = _runs(lines, LEAST_COUNT)
        if not len(here):
            return Heap()
        there = self._count(columns, values)
        tails = hypergeometric_log_tail(here, here + there, n, self.m + n) * (
            here * self.m > there * n
        )
        # A value has a share by its rank among the column's pooled counts, which no split changes.
        as_many = ((here + there) * self.m // (self.m + n) - 1).clip(2, self.m + 1)
        ranks = np.searchsorted(self._lengths, (columns + 1) * (self.m + 2))
        ranks -= np.searchsorted(self._lengths, columns * (self.m + 2) + as_many)
        logs = tails + np.log(RANKS * len(lines) * (ranks + np.bincount(columns)[columns] ** 0.5))
        best = int(logs.argmin())
        counts = int(here[best]), int(there[best])
        span = [float(values[best])] * 2
        return Heap(min(float(logs[best]), 0.0), int(columns[best]), span[0], span[1], counts)
