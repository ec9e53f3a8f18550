"""Normal scores: a monotone map from each numeric column to a standard normal scale."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from kstat import _cpu, _dask
from kstat._input import Table
from kstat._points import Array

ALL_KNOTS = 1024  # a column with more distinct values keeps only some as knots...
KNOTS_PER_UNIT = 64  # ...at the ends of score intervals this short, which bounds the error
DOMINANT_SHARE = 0.99
LEAVING_CONSTANT = 2.0  # the score of a value that differs from a column that never varied
SORTED_CELLS = 2**20

Map = tuple[Array, Array, tuple[float, float]]  # one column's knots, scores and tails


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """The maps of several columns, end to end: column k owns knots[starts[k]:starts[k + 1]].

    Between knots the map is linear. A value beyond them by `gap` moves on by
    tails[k, 0] + log(1 + gap / tails[k, 1]), unless it is the last knot in another precision.
    """

    starts: Array
    knots: Array
    scores: Array
    tails: Array

    @staticmethod
    def fit(sample: Table, tables: Sequence[Table], columns: Sequence[int]) -> "Scores":
        """From `sample`, which is all the rows of `tables` or a subsample of them."""
        fitted = _fit_untied(sample, columns)
        knots, scores, tails = zip(
            *(fitted.get(k) or _fit_column(*count_values(sample, tables, k)) for k in columns),
            strict=True,
        )
        starts = np.cumsum([0, *map(len, knots)])
        return Scores(starts, np.concatenate(knots), np.concatenate(scores), np.array(tails))

    def __call__(self, values: Array, columns: Sequence[int]) -> Array:
        positions = np.array(columns, np.int64)
        return (_dask if _dask.in_dask(values) else _cpu).interpolate(
            values, positions, self.starts, self.knots, self.scores, self.tails
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scores) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in dataclasses.fields(self)
        )

    def __hash__(self) -> int:
        return hash(self.scores.tobytes())


def _scores(counts: Array) -> Array:
    total = counts.sum()
    scores = ndtri((np.cumsum(counts) - counts / 2) / total)
    scores -= (scores * counts).sum() / total
    return scores / np.sqrt((scores * scores * counts).sum() / total)


def _thin(scores: Array) -> tuple[Array, Array]:
    if len(scores) <= ALL_KNOTS:
        return np.arange(len(scores)), scores
    changes = np.diff(np.floor(scores * KNOTS_PER_UNIT)) > 0
    kept = np.flatnonzero(np.r_[True, changes] | np.r_[changes, True])
    return kept, scores[kept]


@functools.lru_cache(maxsize=4)
def _untied(count: int) -> tuple[Array, Array]:
    return _thin(_scores(np.ones(count)))


def _middle_slope(knots: Array, scores: Array) -> Any:
    """Of the middle half of the knots, which no outlier can flatten."""
    low = len(scores) // 4
    high = len(scores) - 1 - low
    return (knots[..., high] / 2 - knots[..., low] / 2) / (scores[high] - scores[low]) * 2


def _fit_untied(sample: Table, columns: Sequence[int]) -> dict[int, Map]:
    """The columns without ties or missing cells, many at a time: they share their scores."""
    fitted: dict[int, Map] = {}
    step = max(SORTED_CELLS // sample.n_rows, 1)
    for start in range(0, len(columns) if sample.n_rows > 1 else 0, step):
        chosen = np.array(columns[start : start + step])
        lines = np.sort(np.ascontiguousarray(sample.floats().T[chosen]), axis=1)
        untied = np.flatnonzero((lines[:, 1:] > lines[:, :-1]).all(axis=1))
        if len(untied):
            kept, scores = _untied(sample.n_rows)
            knots = lines[untied[:, None], kept].astype(np.float64)
            maps = zip(chosen[untied].tolist(), knots, _middle_slope(knots, scores), strict=True)
            fitted.update((k, (own, scores, (0.0, slope))) for k, own, slope in maps)
    return fitted


def _fit_column(values: Array, counts: Array) -> Map:
    if len(values) < 2:
        constant = float(values[0]) if len(values) else 0.0
        return np.array([constant]), np.zeros(1), (LEAVING_CONSTANT, abs(constant) or 1.0)
    kept, scores = _thin(_scores(counts))
    knots = values[kept].astype(np.float64)
    return knots, scores, (0.0, _middle_slope(knots, scores))


def _split_off_rare(column: int, usual: float, dtype: Any, chunk: Table) -> tuple[int, Array]:
    """How many cells hold the usual value, and the others that are not missing."""
    cells = chunk.columns([column]).floats()[:, 0].astype(dtype, copy=False)
    return int(np.count_nonzero(cells == usual)), cells[(cells != usual) & (cells == cells)]


def _merge_roundings(values: Array, counts: Array) -> tuple[Array, Array]:
    """Count 0.1 with its float32 rounding, or a tie would split between samples of two types."""
    if values.dtype == np.float32 or len(values) < 2:
        return values, counts
    rounded = np.clip(values, -1e38, 1e38).astype(np.float32).astype(np.float64)
    places = np.minimum(np.searchsorted(values, rounded), len(values) - 1)
    # Large numbers round to whole ones from far off, and those can be real values.
    moved = (values[places] == rounded) & (rounded != values) & (rounded != np.rint(rounded))
    if not moved.any():
        return values, counts
    counts = counts + np.bincount(places[moved], counts[moved], len(values)).astype(counts.dtype)
    return values[~moved], counts[~moved]


def count_values(sample: Table, tables: Sequence[Table], column: int) -> tuple[Array, Array]:
    """A column's distinct values and counts, from `sample` unless that could miss a rare flag."""
    cells = sample.floats()[:, column]
    values, counts = _merge_roundings(*np.unique(cells[cells == cells], return_counts=True))
    is_subsample = sample.n_rows < sum(table.n_rows for table in tables)
    if not is_subsample or (len(values) and counts.max() < DOMINANT_SHARE * counts.sum()):
        return values, counts
    usual = float(values[counts.argmax()]) if len(values) else 0.0
    split = functools.partial(_split_off_rare, column, usual, cells.dtype)
    usual_counts, rare = zip(*(part for table in tables for part in table.scan(split)), strict=True)
    n_usual = sum(usual_counts)
    values, counts = np.unique(np.concatenate(rare), return_counts=True)
    if not n_usual:
        return values, counts
    place = np.searchsorted(values, usual)
    return _merge_roundings(np.insert(values, place, usual), np.insert(counts, place, n_usual))
