"""Cut time series into blocks of neighbouring rows, with gaps between them."""

import dataclasses
import math

import numpy as np

from kstat._statistics.mmd import Bins
from kstat._utils import Array
from kstat.nulls._kinds import MAX_BINS
from kstat.nulls._memory import hidden_memory
from kstat.nulls._series import MIN_BLOCKS, BlockPermutation
from kstat.nulls._units import Binning

USUAL_BLOCKS = 24  # in the shortest sample: more would add little power
FEWEST_BLOCKS = 5  # two samples then have 126 different splits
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
        return null.length, min(gap, shortest - MIN_BLOCKS * null.length)
    count = min(
        max(shortest // max(PERIOD_MEMORIES * remembered, 2 * gap, 1), FEWEST_BLOCKS), USUAL_BLOCKS
    )
    if null.gap == "auto":
        gap = min(gap, int(shortest / count * 0.7))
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
        starts = np.arange(count) * (n - length) // (count - 1)
        lengths = np.diff(np.column_stack([starts, starts + length]).ravel())
        pools = -(np.arange(len(lengths)) % 2)
        pieces.append(np.array([np.full(len(lengths), group), lengths, pools])[:, lengths > 0])
    bins = Bins(*np.hstack(pieces))
    of_row = np.arange(len(bins.sizes), dtype=np.int16).repeat(bins.sizes)
    return Binning(bins, of_row, "blocks", True), dataclasses.replace(null, length=length, gap=gap)
