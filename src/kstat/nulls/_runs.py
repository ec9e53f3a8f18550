"""Cut time series into blocks of neighbouring rows, with gaps between them."""

import dataclasses
import math

import numpy as np

from kstat._statistics.mmd import Bins
from kstat._utils import Array
from kstat.nulls._kinds import MAX_BINS
from kstat.nulls._memory import hidden_memory
from kstat.nulls._series import MIN_BLOCKS, ONE_BLOCK_AMONG, BlockPermutation
from kstat.nulls._units import Binning

USUAL_BLOCKS = 24  # in the shortest sample: more would add little power
# The shortest sample is cut into 5 blocks even if its memory is long, or it would have too few
# splits: 126 beside another. It needs one fewer for each of these ratios of all rows to its own.
LONGER = (3, 5, 10, ONE_BLOCK_AMONG)
GAP_MEMORIES = 2.0
PERIOD_MEMORIES = 6.0


def _choose(remembered: float, sizes: Array, null: BlockPermutation) -> tuple[int, int]:
    if null.length != "auto" and null.gap != "auto":
        return null.length, null.gap
    shortest = int(sizes.min())
    gap = (
        round(GAP_MEMORIES * remembered + hidden_memory(remembered))
        if null.gap == "auto"
        else null.gap
    )
    if null.length != "auto":
        return null.length, min(gap, max(shortest - MIN_BLOCKS * null.length, 0))
    fewest = 5 - sum(sizes.sum() >= ratio * shortest for ratio in LONGER) * (len(sizes) == 2)
    count = min(
        max(shortest // max(PERIOD_MEMORIES * remembered, 2 * gap, 1), fewest), USUAL_BLOCKS
    )
    if null.gap == "auto":
        gap = min(gap, int(shortest / count * 0.7) * (count > 1))
    return max(int((shortest + gap) // count) - gap, 1), gap


def plan_runs(
    remembered: float, sizes: Array, null: BlockPermutation
) -> tuple[Binning, BlockPermutation]:
    """Pieces that cover the pooled rows in order: blocks in pool 0, and gaps in pool −1."""
    length, gap = _choose(remembered, sizes, null)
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
        starts = np.arange(count) * (n - length) // max(count - 1, 1)
        lengths = np.diff(np.column_stack([starts, starts + length]).ravel(), append=n)
        pools = -(np.arange(len(lengths)) % 2)
        pieces.append(np.array([np.full(len(lengths), group), lengths, pools])[:, lengths > 0])
    bins = Bins(*np.hstack(pieces))
    of_row = np.arange(len(bins.sizes), dtype=np.int16).repeat(bins.sizes)
    return Binning(bins, of_row, "blocks", True), dataclasses.replace(null, length=length, gap=gap)
