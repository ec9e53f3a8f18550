"""Say how one column differs between samples, in numbers that can be checked against the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._data import Table
from kstat._utils import Array
from kstat._views.findings import Description, called, name_of, spelt
from kstat.kernels._layout import Layout

DIRECTIONS = {
    "mean": ("higher on average", "lower on average"),
    "rank": ("higher", "lower"),
    "spread": ("more spread out", "less spread out"),
}


class Contrast(NamedTuple):
    """One feature in the `sample` that stands out, and in the others."""

    samples: Sequence[Table]
    sample: int
    sign: float
    means: Array  # [side]
    rows: tuple[Table, Array] | None  # all of them if they are at hand, with [side, row] weights


def _knots(layout: Layout, position: int) -> tuple[Array, Array]:
    assert layout.scores is not None
    k, (starts, knots) = layout.numeric.index(position), (layout.scores.starts, layout.scores.knots)
    return knots[starts[k] : starts[k + 1]], layout.scores.scores[starts[k] : starts[k + 1]]


def _threshold(layout: Layout, position: int, score: float) -> str:
    """The shortest number that parts the knots below the score from the others."""
    knots, scores = _knots(layout, position)
    at = int(np.searchsorted(scores, score).clip(1, len(knots) - 1))
    low, high = float(knots[at - 1]), float(knots[at])
    shown = (float(f"{v:.{d}g}") for d in range(1, 16) for v in (high, low / 2 + high / 2))
    return f"{next((v for v in shown if low < v <= high), high):.15g}"


def _means(position: int, contrast: Contrast) -> tuple[float, float] | None:
    """The plain ones, unless they are not at hand or outliers turn them against the test."""
    if contrast.rows is None:
        return None
    cells = contrast.rows[0].floats()[:, position].astype(np.float64)
    weights = contrast.rows[1] * (cells == cells)
    weights /= weights.sum(axis=1, keepdims=True).clip(1e-300)
    a, b = (weights * np.nan_to_num(cells)).sum(axis=1).tolist()
    return (a, b) if weights.any(axis=1).all() and (a > b) == (contrast.sign > 0) else None


def _state(
    layout: Layout, kind: str, position: int, ends: tuple[float, float], samples: Sequence[Table]
) -> tuple[str, str]:
    """What the rows that a feature counts have in common, and the view that it belongs to."""
    setting = ends[0]
    if kind == "category":
        return "a rare label" if setting != setting else spelt(samples, position, setting), kind
    if kind == "value":
        knots, scores = _knots(layout, position)
        value = knots[np.abs(scores - setting).argmin()]
        digits = 7 if samples[0].values.dtype == np.float32 else 15
        return f"exactly {value:.{digits}g}", "category"
    if kind == "missing":
        return kind, "category"
    if kind == "tail":
        ends = (-math.inf, setting) if setting < 0 else (setting, math.inf)
    bounds = zip(("at least", "below"), ends, strict=True)
    words = [f"{w} {_threshold(layout, position, end)}" for w, end in bounds if math.isfinite(end)]
    return " and ".join(words), "tail" if kind == "tail" and abs(setting) > 1 else "column"


def describe_column(
    layout: Layout, kind: str, position: int, ends: tuple[float, float], contrast: Contrast
) -> Description:
    """`ends` holds the feature's setting, and where a band ends."""
    table, view = contrast.samples[contrast.sample], "column"
    if kind == "mean" and (means := _means(position, contrast)):
        a, b = means
        digits = int(np.clip(3 + math.log10(abs(a) / (abs(a - b) or 1) + 1), 3, 15))
        text = f"has a mean of {a:.{digits}g} in {table.label}, against {b:.{digits}g}"
    elif kind in DIRECTIONS:
        text = f"is {DIRECTIONS[kind][int(contrast.sign < 0)]} in {table.label}"
    else:
        state, view = _state(layout, kind, position, ends, contrast.samples)
        a, b = 100 * contrast.means
        text = f"is {state} in {a:.3g}% of {table.label}, against {b:.3g}%"
    subject = called(table, position)
    return Description(view, (name_of(table, position),), f"{subject} {text}", ((position,),))
