"""Cut the pairs of a reduction into the blocks and segments of sweep.py."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from kstat._engine.gpu import sweep
from kstat._engine.gpu.stages import Program
from kstat._engine.points import Operation
from kstat._utils import Array

BELOW, ABOVE, SELF = sweep.BELOW.value, sweep.ABOVE.value, sweep.SELF.value
ITEMS = 4096  # in a pass, to keep the device busy
LONGEST, MOST_SEGMENTS = 16_384, 2**15  # points in a segment, and segments in a launch
LONG_PROGRAM = 12  # steps, whose constants and temporaries crowd the registers in float64
STACK_GROWTH: dict[int, int] = {
    Operation.PROFILE: 0,
    Operation.DERIVE: 0,
    Operation.SEED: 2,
    Operation.ADD: -1,
    Operation.MULTIPLY: -1,
    Operation.REPLACE: -1,
}


class Shape(NamedTuple):
    height: int
    width: int
    warps: int
    stages: int = 3


def _live_tiles(steps: Sequence[tuple[int, ...]]) -> int:
    return max(itertools.accumulate(STACK_GROWTH.get(step[0], 1) for step in steps))


def choose_shape(program: Program, n_moments: int, pulls: bool = False) -> Shape:
    """The largest tiles that stay in registers."""
    widest = max(step[2] * (step[0] >= sweep.EXPANDED.value) for step in program.steps)
    crowded = pulls or n_moments > 1 or _live_tiles(program.steps) > 1 or not widest
    has_products = any(step[0] == sweep.PRODUCT.value for step in program.steps)
    if program.numbers.dtype == torch.float64 or has_products:
        if len(program.steps) > LONG_PROGRAM:
            return Shape(32, 16, 8, 1)
        return Shape(64, 16, 4, 2) if crowded else Shape(64, 64, 4)
    if crowded:
        return Shape(64, 32, 4, 2)
    return Shape(128, 64, 4) if widest <= 128 else Shape(128, 128, 8)


def spans_of(regions: Array, mirrored: bool) -> tuple[Array, Array]:
    """With the columns as own points, and the region of each span. Mirrored, the rows are too."""
    top, bottom, left, right, upper = regions.T
    square = (upper * mirrored * (top == left) * (bottom == right)).astype(bool)
    down = np.column_stack([left, right, top, bottom, upper * np.where(square, SELF, SELF | ABOVE)])
    across = np.column_stack([top, bottom, left, right, upper * (SELF | BELOW)])
    twice = np.flatnonzero(~square & mirrored)
    return np.vstack([down, across[twice]]), np.r_[np.arange(len(regions)), twice]


def cut(spans: Array, height: int) -> tuple[Array, Array]:
    """Rows of `sweep`'s blocks, and the span that each came from.

    A span is the start and stop of its own points and of their partners, and its flags.
    """
    counts = -((spans[:, 0] - spans[:, 1]) // height)
    owners = np.arange(len(spans)).repeat(counts)
    first, stop, low, high, flags = spans[owners].T
    first = first + height * (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])
    last = np.minimum(first + height, stop)
    low = np.where(flags & BELOW, np.maximum(low, first), low)
    high = np.where(flags & ABOVE, np.minimum(high, last), high)
    return np.column_stack([first, last, low, np.maximum(high, low), low, flags]), owners


def even_edges(blocks: Array, shape: Shape) -> Array:
    """Of segments of whole tiles, from each block's first partner."""
    lengths = blocks[:, 3] - blocks[:, 2]
    longest = int(lengths.max(initial=1))
    length = int(np.clip(lengths.sum() // ITEMS, 4 * shape.width, LONGEST))
    length = max(length, longest // MOST_SEGMENTS + shape.width) // shape.width * shape.width
    return np.arange(0, longest + length, length)
