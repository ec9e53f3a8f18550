"""Exact tests of counts, for what a smooth kernel overlooks: a column's tails and rare levels."""

import math
from collections.abc import Sequence

import numpy as np

from kstat._utils import Array
from kstat.nulls._pvalues import as_if_independent
from kstat.nulls._tail import hypergeometric_log_tail
from kstat.screen._levels import Column

KERNEL_SHARE = 0.7  # of a column's level; the tests of counts have the rest in equal parts
MOST_LEVELS = 320  # the commonest of a categorical column, and all of a numeric one
TRIED_LEVELS = 3  # of those, the most lopsided get the exact test
FEWEST_ROWS = 5


def level_counts(columns: Sequence[Column], first_rows: int) -> tuple[Array, Array, Array]:
    """[column, level] rows in the first sample and in both, and each column's two totals."""
    width = min(max(len(column.counts) for column in columns), MOST_LEVELS)
    (first, both), totals = np.zeros((2, len(columns), width)), np.zeros((2, len(columns), 1))
    for k, column in enumerate(columns):
        own = np.bincount(column.codes[:first_rows] + 1, minlength=len(column.counts) + 1)[1:]
        counts = column.counts
        totals[:, k, 0] = own.sum(), counts.sum()
        if len(counts) > width:
            kept = np.argsort(-counts, kind="stable")[:width]
            own, counts = own[kept], counts[kept]
        first[k, : len(own)], both[k, : len(own)] = own, counts
    return first, both, totals


def _levels(first: Array, both: Array, m: Array, n: Array) -> Array:
    live = (both >= FEWEST_ROWS) & (both <= n - FEWEST_ROWS)
    squares = (first * n - both * m) ** 2 / np.maximum(both * (n - both), 1) * live
    best = np.argpartition(-squares, min(TRIED_LEVELS, both.shape[1] - 1))[:, :TRIED_LEVELS]
    hits, counts, tried = (np.take_along_axis(part, best, 1) for part in (first, both, live))
    tails = hypergeometric_log_tail(hits, counts, m, n) * tried
    return tails.min(axis=1) + np.log(2.0 * live.sum(axis=1).clip(1))


def _ends(first: Array, both: Array, m: Array, n: Array) -> tuple[Array, Array]:
    """Of the lowest 8, 16, 32, … rows; and of the longest run of one sample there."""
    hits, counts = first.cumsum(axis=1), both.cumsum(axis=1)
    run = (counts * ((hits == 0) | (hits == counts))).argmax(axis=1)[:, None]
    wanted = 8 << np.arange(max(int(math.log2(max(n.max(), 1) / 64)) + 1, 1))
    places = np.column_stack([run, *((counts < rows).sum(axis=1) for rows in wanted)]).clip(
        0, both.shape[1] - 1
    )
    hits, counts = (np.take_along_axis(part, places, 1) for part in (hits, counts))
    tails = hypergeometric_log_tail(hits, counts, m, n)
    return tails[:, 1:].min(axis=1) + math.log(4 * len(wanted)), tails[:, 0] + math.log(4)


def with_counts(log_pvalue: Array, columns: Sequence[Column], counts: Sequence[Array]) -> Array:
    """The kernel's p-value of each column, together with those of its `level_counts`."""
    first, both, (m, n) = counts
    is_numeric = np.array([column.features is not None for column in columns])
    ends = [_ends(first[:, ::step], both[:, ::step], m, n) for step in (1, -1)]
    others = np.vstack(
        [_levels(first, both, m, n), np.where(is_numeric, np.min(ends, axis=0), np.inf)]
    )
    others = others.min(axis=0) + np.log(np.where(is_numeric, 3, 1) / (1 - KERNEL_SHARE))
    least = np.minimum(log_pvalue - math.log(KERNEL_SHARE), others)
    # A flag has only one count, which its kernel already tests.
    searched = (np.count_nonzero(both, axis=1) > 2) & ((log_pvalue < 0) | (others < 0))
    return np.where(searched, as_if_independent(least), log_pvalue)
