"""Rewrite a pass so that features on a small grid reach the tiles as bytes.

Their squared distances are then exact integers, at two to eight times the speed of floats.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kstat._engine.builds import lattice
from kstat._engine.points import FORMULAS, Operation, Points, Step, rounding
from kstat._utils import Array, spaced, thread_count

BYTE_FEATURES = 32  # with fewer, floats are as fast
MOST_FEATURES = 2**15  # in one step, so that 255² times as many stays below 2³¹
GLANCED_ROWS, GLANCED_COLUMNS = 48, 128
RUN_CELLS = 2**19
BYTES = 1  # the argument of a SQUARED step that reads bytes

Piece = tuple[Step, Sequence[Array]]  # with its rows and columns, if it reads any


class Grid(NamedTuple):
    """The columns that `fit` it are a constant plus `codes` times unit / scale."""

    unit: float
    fit: Array
    codes: Sequence[Array]


def _usual_step(values: Array, ratios: Array) -> float:
    """The commonest least gap in a column, on a few rows times `ratios`; 0 if none recurs."""
    columns = spaced(values.shape[1], GLANCED_COLUMNS)
    some = np.sort(values[spaced(len(values), GLANCED_ROWS)[:, None], columns], axis=0)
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


def find_grid(sides: Sequence[Array], scale: Array, slack: float) -> Grid | None:
    """Of one or two arrays. A cell, times its scale, may lie `slack` from the grid."""
    ratios = scale / scale[0]
    if {side.dtype for side in sides} <= {np.dtype(np.uint8), np.dtype(bool)} and (
        ratios == 1
    ).all():
        return Grid(scale[0], np.ones(len(scale), bool), [side.view(np.uint8) for side in sides])
    with np.errstate(all="ignore"):
        if not 1e-150 < (step := _usual_step(max(sides, key=len), ratios)) < 1e150:
            return None
    origin = sides[0][0].astype(np.float64)
    floats = (side if side.dtype.kind == "f" else side.astype(np.float32) for side in sides)
    codes, extremes = zip(*(_count_steps(v, origin, step / ratios) for v in floats), strict=True)
    down, up, off = np.max(extremes, axis=0)
    fit = (down + up < 256) & (off * scale <= slack)
    if fit.sum() < max(BYTE_FEATURES, len(fit) / 2):
        return None
    for own in codes:
        own += (down * fit).astype(np.uint8)
    kept = codes if fit.all() else [own.compress(fit, axis=1) for own in codes]
    return Grid(step * scale[0], fit, kept)


def _half_squares(values: Array, fit: Array, dtype: np.dtype[np.floating]) -> Array:
    kept = values if fit.all() else values.compress(fit, axis=1)
    return (np.einsum("ij,ij->i", kept, kept, dtype=np.float64) / 2).astype(dtype)[:, None]


def _pieces(step: Step, sides: Sequence[Array], points: Points) -> Iterator[Piece]:
    """Steps that leave what `step` would."""
    scale, grid, add = step.scale, None, (Step(Operation.ADD), ())
    is_dot = step.operation == Operation.DOT
    if (is_dot or step.operation == Operation.SQUARED) and sides[0].shape[1] >= BYTE_FEATURES:
        assert scale is not None
        # Where the kernel's slope is bounded, a grid that is off by rounding changes as little.
        grid = find_grid(sides, scale, 0.6 * rounding(points) / math.sqrt(len(scale)) * step.smooth)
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


def with_bytes(points: Points, sides: Sequence[Sequence[Array]]) -> Iterator[Piece]:
    """The program of `points`, on the arrays of its rows and, if they differ, of its columns."""
    sources = zip(*sides, strict=True)
    for step in points.steps:
        if step.operation <= Operation.GIVEN:
            yield from _pieces(step, next(sources), points)
        else:
            yield step, ()
