"""Cut time series into blocks of neighbouring rows, with gaps between them."""

import dataclasses
import math

import numpy as np

from kstat._engine import Points
from kstat._statistics.mmd import Bins
from kstat._utils import Array
from kstat.nulls._bins import permute_bins
from kstat.nulls._kinds import MAX_BINS, Permutation
from kstat.nulls._memory import hidden_memory, memory, warn_if_short
from kstat.nulls._pvalues import Calibration
from kstat.nulls._series import MIN_BLOCKS, BlockPermutation

USUAL_BLOCKS = 24  # in the shortest sample: more would add little power
FEWEST_BLOCKS = 5  # two samples then have 126 different splits
GAP_MEMORIES = 2.0
PERIOD_MEMORIES = 6.0


def _choose(points: Points, sizes: Array, null: BlockPermutation) -> tuple[int, int]:
    if null.length != "auto" and null.gap != "auto":
        return null.length, null.gap
    shortest, stops = int(sizes.min()), np.cumsum(sizes)
    remembered = max(memory([points[b - n : b]]) for n, b in zip(sizes, stops, strict=True))
    gap = (
        round(GAP_MEMORIES * remembered + hidden_memory(remembered))
        if null.gap == "auto"
        else null.gap
    )
    if null.length != "auto":
        return null.length, min(gap, shortest - MIN_BLOCKS * null.length)
    count = min(
        max(shortest // max(PERIOD_MEMORIES * remembered, 2 * gap, 1), FEWEST_BLOCKS), USUAL_BLOCKS
    )
    if null.gap == "auto":
        gap = min(gap, int(shortest / count * 0.7))
    warn_if_short(null, shortest, remembered)
    return max(int((shortest + gap) // count) - gap, 1), gap


def plan_runs(
    points: Points, sizes: Array, null: BlockPermutation
) -> tuple[Bins, BlockPermutation]:
    """Pieces that cover the pooled rows in order: blocks in pool 0, and gaps in pool −1."""
    length, gap = _choose(points, sizes, null)
    counts = (sizes + gap) // (length + gap)
    most = MAX_BINS // 2
    if counts.sum() > most and null.length != "auto":
        raise ValueError(
            f"length={length} makes {counts.sum():,} blocks, but at most {most:,} can be permuted; "
            f"make it at least {math.ceil(sizes.sum() / most):,}, or leave it at 'auto'"
        )
    # A far longer series gives evenly spread blocks: the short one limits the power anyway.
    counts = np.minimum(counts, most // len(sizes)) if counts.sum() > most else counts
    pieces = []
    for group, (n, count) in enumerate(zip(sizes, counts, strict=True)):
        starts = np.arange(count) * (n - length) // (count - 1)
        lengths = np.diff(np.column_stack([starts, starts + length]).ravel())
        pools = -(np.arange(len(lengths)) % 2)
        pieces.append(np.array([np.full(len(lengths), group), lengths, pools])[:, lengths > 0])
    return Bins(*np.hstack(pieces)), dataclasses.replace(null, length=length, gap=gap)


def permute_runs(
    sums: Array, pieces: Bins, rounding: float, null: BlockPermutation, rng: np.random.Generator
) -> Calibration:
    """From [kernel, piece, piece] sums. The rows in the gaps are left out."""
    kept = pieces.pools == 0
    runs, moves = Bins(*(column[kept] for column in pieces)), Permutation(null.n_resamples)
    test = permute_bins(sums[:, kept][:, :, kept], runs, rounding, moves, rng)
    details = {**test.details, "permuted": "blocks", "tested_statistic": test.observed}
    return test._replace(null=null, exact_level=False, details=details)
