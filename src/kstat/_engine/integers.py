"""Rewrite a pass so that features on a small grid reach the tiles as bytes.

Their squared distances are then exact integers, at two to eight times the speed of floats.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kstat._engine.builds import lattice
from kstat._engine.points import FORMULAS, Operation, Points, Step, rounding
from kstat._utils import Array, spaced, thread_count

BYTE_FEATURES = 32  # with fewer, floats are as fast
MOST_FEATURES = 2**15  # in one step, so that 255² times as many stays below 2³¹
GLANCED_ROWS, GLANCED_COLUMNS = 48, 128
RUN_CELLS = 2**19
BYTES_FROM, BYTES_PARTNERS = 5e7, 48  # multiply-adds, and pairs for each row
BYTES = 1  # the argument of a SQUARED step that reads bytes

Piece = tuple[Step, Sequence[Array]]  # with its rows and columns, if it reads any


class Tools(NamedTuple):
    """What the search needs of an engine. kstat_ext/lattice.pyx describes the counting."""

    count_steps: Callable[[Array, Array, Array], tuple[Array, Array]]
    to_host: Callable[[Array], Array]


class Grid(NamedTuple):
    """The columns that `fit` it are a constant plus `codes` times unit / scale."""

    unit: float
    fit: Array
    codes: Sequence[Array]


def _usual_step(values: Array, ratios: Array, tools: Tools) -> float:
    """The commonest least gap in a column, on a few rows times `ratios`; 0 if none recurs."""
    columns = spaced(values.shape[1], GLANCED_COLUMNS)
    some = np.sort(tools.to_host(values[spaced(len(values), GLANCED_ROWS)[:, None], columns]), 0)
    some = some * ratios[columns]
    gaps = some[1:] - some[:-1]
    least = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    alike = (np.abs(least[:, None] / least - 1) < 1e-3) & (least < np.inf)
    if alike.sum(axis=1).max() < max(np.isfinite(least).sum() / 8, 2):
        return 0.0
    best = alike.sum(axis=1).argmax()
    span = (some[-1] - some[0])[alike[best]].max()  # which has more digits right than one gap
    return float(span / np.rint(span / least[best]))


def _count_steps(values: Array, origin: Array, steps: Array) -> tuple[Array, Array]:
    codes = np.empty(values.shape, np.uint8)
    extremes = np.empty((min(values.size // RUN_CELLS + 1, len(values) // 64 + 1), 3, len(steps)))
    lattice.count_steps(values, origin, steps, codes, extremes, thread_count())
    return codes, extremes.max(axis=0)


CPU = Tools(_count_steps, np.asarray)


def find_grid(sides: Sequence[Array], scale: Array, slack: float, tools: Tools) -> Grid | None:
    """Of one or two arrays. A cell, times its scale, may lie `slack` from the grid."""
    ratios = scale / scale[0]
    if {side.dtype for side in sides} <= {np.dtype(np.uint8), np.dtype(bool)} and (
        ratios == 1
    ).all():
        return Grid(scale[0], np.ones(len(scale), bool), [side.view(np.uint8) for side in sides])
    with np.errstate(all="ignore"):
        if not 1e-150 < (step := _usual_step(max(sides, key=len), ratios, tools)) < 1e150:
            return None
    origin = tools.to_host(sides[0][0]).astype(np.float64)
    floats = (side if side.dtype.kind == "f" else side.astype(np.float32) for side in sides)
    codes, extremes = zip(
        *(tools.count_steps(v, origin, step / ratios) for v in floats), strict=True
    )
    down, up, off = np.max(extremes, axis=0)
    fit = (down + up < 256) & (off * scale <= slack)
    if fit.sum() < max(BYTE_FEATURES, len(fit) / 2):
        return None
    shifted = [own + (down * fit).astype(np.uint8) for own in codes]
    kept = shifted if fit.all() else [own.compress(fit, axis=1) for own in shifted]
    return Grid(step * scale[0], fit, kept)


def _half_squares(values: Array, fit: Array, dtype: np.dtype[np.floating]) -> Array:
    kept = values if fit.all() else values.compress(fit, axis=1)
    return (np.einsum("ij,ij->i", kept, kept, dtype=np.float64) / 2).astype(dtype)[:, None]


def _pieces(step: Step, sides: Sequence[Array], points: Points, tools: Tools) -> Iterator[Piece]:
    """Steps that leave what `step` would."""
    scale, grid, add = step.scale, None, (Step(Operation.ADD), ())
    is_dot = step.operation == Operation.DOT
    if (is_dot or step.operation == Operation.SQUARED) and sides[0].shape[1] >= BYTE_FEATURES:
        assert scale is not None
        # Where the kernel's slope is bounded, a grid that is off by rounding changes as little.
        grid = find_grid(
            sides, scale, 0.6 * rounding(points) / math.sqrt(len(scale)) * step.smooth, tools
        )
    if grid is None or scale is None or not 1e-15 < grid.unit < 1e12:
        yield step, sides
        return
    for at in range(0, grid.codes[0].shape[1], MOST_FEATURES):
        codes = [own[:, at : at + MOST_FEATURES] for own in grid.codes]
        yield Step(Operation.SQUARED, np.full(codes[0].shape[1], grid.unit), BYTES), codes
        yield from [add] * bool(at)
    if is_dot:  # a·b = ½|a|² + ½|b|² − ½|a − b|²
        yield Step(Operation.PROFILE, None, FORMULAS.index("affine"), -0.5), ()
        squares = [_half_squares(side, grid.fit, points.dtype) for side in sides]
        yield from [(Step(Operation.OFFSET, scale[:1] ** 2), squares), add]
    if not grid.fit.all():
        rest = [side.compress(~grid.fit, axis=1) for side in sides]
        yield from [(step._replace(scale=scale[~grid.fit]), rest), add]


def _with_bytes(points: Points, sides: Sequence[Sequence[Array]], tools: Tools) -> Iterator[Piece]:
    """The program of `points`, on the arrays of its rows and, if they differ, of its columns."""
    sources = zip(*sides, strict=True)
    for step in points.steps:
        if step.operation <= Operation.GIVEN:
            yield from _pieces(step, next(sources), points, tools)
        else:
            yield step, ()


def repays(rows: Points, columns: Points, regions: Array) -> bool:
    """Whether each row meets enough others to pay for the search for a grid."""
    widest, count = max(array.shape[1] for array in rows.arrays), len(rows) + len(columns)
    if widest < BYTE_FEATURES or count * count * widest < BYTES_FROM:
        return False
    pairs = np.diff(regions[:, :2]).ravel() @ np.diff(regions[:, 2:4]).ravel().astype(float)
    return bool(pairs >= BYTES_PARTNERS * count and pairs * widest >= BYTES_FROM)


def program(
    rows: Points, columns: Points, readable: Callable[[Array], Array], tools: Tools | None
) -> tuple[Sequence[Step], Sequence[Array], Sequence[Array]]:
    """The steps, and the arrays of the rows and of the columns. Without `tools` all are floats."""
    steps: Sequence[Step] = rows.steps
    sides = [[*map(readable, one.arrays)] for one in (rows, columns)[: 1 + (columns is not rows)]]
    if tools is not None:
        steps, each = zip(*_with_bytes(rows, sides, tools), strict=True)
        sides = [list(side) for side in zip(*filter(None, each), strict=True)]
    if any(array.dtype.kind != "f" for side in sides for array in side):
        sources = [step for step in steps if step.operation <= Operation.GIVEN]
        for side, (k, step) in itertools.product(sides, enumerate(sources)):
            if step.argument != BYTES:
                side[k] = side[k].astype(rows.dtype, copy=False)
    return steps, sides[0], sides[-1]
