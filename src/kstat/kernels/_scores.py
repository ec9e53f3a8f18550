"""Normal scores: a monotone map from each numeric column to a standard normal scale."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from kstat._data import Table, same_as_previous
from kstat._engine import engine_for
from kstat._utils import Array

ALL_KNOTS = 1024  # a column with more distinct values keeps only some as knots...
KNOTS_PER_UNIT = 64  # ...at the ends of score intervals this short, which bounds the error
DOMINANT_SHARE = 0.99
LEAVING_CONSTANT = 2.0  # the score of a value that differs from a column that never varied
NOTED_WIDTH = 1e-10
SORTED_CELLS = 2**17  # at a time, to stay in cache
WIDE_COLUMNS, WIDE_ROWS = 64, 1000  # from here on `Auto` rounds its scores
CHANCE_TIES = 3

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
        fitted: dict[int, Map] = {}
        step = max(SORTED_CELLS // sample.n_rows, 1)
        for start in range(0, len(columns), step):
            some = np.array(columns[start : start + step])
            fitted |= _fit_some(sample, tables, some, is_wide(sample.n_rows, len(columns)))
        knots, scores, tails = zip(*map(fitted.__getitem__, columns), strict=True)
        starts = np.cumsum([0, *map(len, knots)])
        return Scores(starts, np.concatenate(knots), np.concatenate(scores), np.array(tails))

    def __call__(self, values: Array, columns: Sequence[int], step: float = 0.0) -> Array:
        """Rounded to multiples of `step`, unless that is 0."""
        maps = self.starts, self.knots, self.scores, self.tails, step
        return engine_for(values).interpolate(values, np.array(columns, np.int64), maps)

    def spellings(self) -> list[tuple[int, float, float]]:
        """For each value whose spellings were merged: its column, and the least and greatest."""
        flat = np.flatnonzero(self.scores[1:] == self.scores[:-1])
        columns = np.searchsorted(self.starts, flat, "right") - 1
        inner = flat + 1 < self.starts[columns + 1]
        found = columns[inner], self.knots[flat[inner]], self.knots[flat[inner] + 1]
        return list(zip(*(part.tolist() for part in found), strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scores) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in dataclasses.fields(self)
        )

    def __hash__(self) -> int:
        return hash(self.scores.tobytes())


def is_wide(n_rows: int, n_columns: int, least: int = WIDE_COLUMNS) -> bool:
    return n_columns >= least and n_rows >= WIDE_ROWS


def _middle_slope(knots: Array, scores: Array, starts: Any, lengths: Any) -> Any:
    """Of the middle half of each column's knots, which no outlier can flatten."""
    low, high = starts + lengths // 4, starts + lengths - 1 - lengths // 4
    rise = np.where(low < high, scores[high] - scores[low], 1.0)
    return (knots[..., high] / 2 - knots[..., low] / 2) / rise * 2


def merge_spellings(values: Array, counts: Array, lengths: Array, half: bool) -> tuple[Array, ...]:
    """The least and greatest spelling of each value, its count, and each column's length."""
    if not (same := same_as_previous(values, counts, lengths, half)).any():
        return values, values, counts, lengths
    firsts = np.flatnonzero(~same)
    lasts = np.r_[firsts[1:], len(values)] - 1
    lengths = np.add.reduceat(~same, np.cumsum(lengths) - lengths)
    return values[firsts], values[lasts], np.add.reduceat(counts, firsts), lengths


def notes_on_spellings(table: Table, merged: Sequence[tuple[int, float, float]]) -> list[str]:
    """Of those that differ by more than the last digits of float64, and so might be real."""
    if not (wide := [(k, a, b) for k, a, b in merged if b - a > NOTED_WIDTH * max(-a, b, 1e-3)]):
        return []
    (column, low, high), others = wide[0], len({k for k, _, _ in wide}) - 1
    return [
        f"took {low!r} and {high!r} in {table.describe(column)} for one value, rounded in two ways"
        + f"; so too in {others:,} more column{'s' * (others > 1)}" * bool(others)
    ]


def has_half(tables: Sequence[Table]) -> bool:
    """Whether some samples are in float16, and others not."""
    return len({table.values.dtype == np.float16 for table in tables}) > 1


def _fit_counts(values: Array, counts: Array, lengths: Array, half: bool = False) -> list[Map]:
    """From the distinct values of some columns, end to end. Each column has at least one."""
    lows, highs, counts, lengths = merge_spellings(values, counts, lengths, half)
    starts = np.cumsum(lengths) - lengths

    def totals(terms: Array) -> Array:
        return np.add.reduceat(terms, starts).repeat(lengths)

    n, below = totals(counts), np.cumsum(counts) - counts
    scores = ndtri((below - below[starts].repeat(lengths) + counts / 2) / n)
    scores -= totals(scores * counts) / n
    scores /= np.sqrt(np.maximum(totals(scores * scores * counts) / n, 1e-300))
    if lengths.max() > ALL_KNOTS:
        changes = np.diff(np.floor(scores * KNOTS_PER_UNIT), prepend=np.inf, append=np.inf) != 0
        changes[starts] = True
        kept = changes[:-1] | changes[1:] | (lengths <= ALL_KNOTS).repeat(lengths)
        lows = lows[kept]
        highs = highs[kept]
        scores = scores[kept]
        lengths = np.add.reduceat(kept, starts)
        starts = np.cumsum(lengths) - lengths
    knots = lows.astype(np.float64)
    slopes = _middle_slope(knots, scores, starts, lengths).tolist()
    columns = zip(starts.tolist(), lengths.tolist(), slopes, strict=True)
    tails = [
        (0.0, slope) if length > 1 else _constant_tails(knots[a]) for a, length, slope in columns
    ]
    edges = np.r_[starts, len(knots)]
    if (wide := np.flatnonzero(highs != lows)).size:  # the map is flat across a value's spellings
        knots = np.insert(knots, wide + 1, highs[wide])
        scores = np.insert(scores, wide, scores[wide])
        edges += np.searchsorted(wide, edges)
    spans = map(slice, edges[:-1].tolist(), edges[1:].tolist())
    return [(knots[span], scores[span], tail) for span, tail in zip(spans, tails, strict=True)]


def _constant_tails(constant: float) -> tuple[float, float]:
    return LEAVING_CONSTANT, abs(constant) or 1.0


@functools.lru_cache(maxsize=4)
def _untied(count: int) -> tuple[Array, Array]:
    """The ranks that become knots, and their scores."""
    ((ranks, scores, _),) = _fit_counts(np.arange(count), np.ones(count), np.array([count]))
    return ranks.astype(np.int64), scores


def _count_sorted(lines: Array) -> tuple[Array, Array, Array]:
    """The arguments of `_fit_counts`, from sorted columns that each start with a number."""
    first = np.ones(lines.shape, bool)
    first[:, 1:] = lines[:, 1:] != lines[:, :-1]
    places = np.flatnonzero(first)
    values, counts = lines.ravel()[places], np.diff(places, append=lines.size)
    present = values == values
    return values[present], counts[present], np.bincount(places[present] // lines.shape[1])


def _fit_some(
    sample: Table, tables: Sequence[Table], columns: Array, may_round: bool
) -> dict[int, Map]:
    lines, n = np.ascontiguousarray(sample.floats().T[columns]), sample.n_rows
    lines.sort()
    # Long float32 columns tie by chance, which moves a score by less than rounding will.
    run = CHANCE_TIES if may_round else 1
    untied, fitted = (lines[:, run:] > lines[:, :-run]).all(axis=1) & (n > 1), {}
    if untied.any():  # these share their scores
        kept, scores = _untied(n)
        knots = lines.take(kept, axis=1)[untied].astype(np.float64, copy=False)
        slopes = _middle_slope(knots, scores, 0, len(kept)).tolist()
        maps = zip(columns[untied].tolist(), knots, slopes, strict=True)
        fitted = {k: (own, scores, (0.0, slope)) for k, own, slope in maps}
    if untied.all():
        return fitted
    plain = ~untied & (lines[:, 0] == lines[:, 0]) & (n == sum(t.n_rows for t in tables))
    if plain.any():
        fitted.update(
            zip(
                columns[plain].tolist(),
                _fit_counts(*_count_sorted(lines[plain]), has_half(tables)),
                strict=True,
            )
        )
    for k in columns[~untied & ~plain].tolist():  # these may hide a rare flag
        values, counts = count_values(sample, tables, k)
        if not len(values):
            values, counts = np.zeros(1), np.ones(1)
        (fitted[k],) = _fit_counts(values, counts, np.array([len(values)]), has_half(tables))
    return fitted


def _split_off_rare(
    column: int, usual: float, dtype: Any, chunk: Table, start: int
) -> tuple[int, Array]:
    """How many cells hold the usual value, and the others that are not missing."""
    cells = chunk.columns([column]).floats()[:, 0].astype(dtype, copy=False)
    return int(np.count_nonzero(cells == usual)), cells[(cells != usual) & (cells == cells)]


def count_values(sample: Table, tables: Sequence[Table], column: int) -> tuple[Array, Array]:
    """A column's distinct values and counts, from `sample` unless that could miss a rare flag."""
    cells = sample.floats()[:, column]
    values, counts = np.unique(cells[cells == cells], return_counts=True)
    if sample.n_rows == sum(table.n_rows for table in tables):
        return values, counts
    if len(values):
        merged = merge_spellings(values, counts, np.array([len(values)]), has_half(tables))[2]
        if merged.max() < DOMINANT_SHARE * counts.sum():
            return values, counts
    usual = float(values[counts.argmax()]) if len(values) else 0.0
    split = functools.partial(_split_off_rare, column, usual, cells.dtype)
    usual_counts, rare = zip(*(part for table in tables for part in table.scan(split)), strict=True)
    values, counts = np.unique(np.concatenate(rare), return_counts=True)
    if not (n_usual := sum(usual_counts)):
        return values, counts
    place = np.searchsorted(values, usual)
    return np.insert(values, place, usual), np.insert(counts, place, n_usual)
