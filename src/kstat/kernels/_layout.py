"""What `Auto` learns of each column: its kind, and how to measure distances in it."""

import dataclasses
import functools
import math
import operator
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from kstat._data import Schema, Table
from kstat._engine import Operation, Points
from kstat._utils import Array, chunks, hash_rows
from kstat.kernels._base import FITTED_ON
from kstat.kernels._rounded import to_grid
from kstat.kernels._rows import (
    comparable_codes,
    median_distance,
    radii,
    scattered,
)
from kstat.kernels._scores import WIDE_COLUMNS, Scores, is_wide

MISMATCH = 2.0  # the mean squared difference of two unit-variance scores
MEDIAN_ROWS = 512  # the median of their pairs is within about 2% of the median of all
CURVATURE = 0.02  # of a sum of scores, so that rows of opposite ones do not tie
SCORE_STEP = 1 / 16  # so that 256 levels reach from −8 to 8
CLEAR = 8  # a bandwidth so many times what rounding moves a distance by

# Labels tell nothing if this share of the rows has one to itself, and none is common.
UNIQUE_SHARE, COMMON_LABEL, LEAST_LABELS = 0.9, 5, 20
MOSTLY_UNIQUE = 0.5


@dataclasses.dataclass(frozen=True)
class Vector:
    """A column of vectors, scaled as a whole so that its median squared distance is `MISMATCH`."""

    start: int
    stop: int
    scale: float
    centre: tuple[float, ...]  # which stands in for missing components

    @staticmethod
    def fit(sample: Table, tables: Sequence[Table], start: int, stop: int) -> "Vector":
        own = sample.columns(range(start, stop))
        whole: Array = ~np.any(np.isnan(own.values), axis=1)
        if not whole.any():
            return Vector(start, stop, 1.0, (0.0,) * (stop - start))
        chosen = own if whole.all() else own.rows(whole)
        if chosen.n_rows > MEDIAN_ROWS:
            chosen = chosen.rows(
                np.argsort(radii(chosen.values))[scattered(chosen.n_rows, MEDIAN_ROWS)]
            )
        unit = 2.0 ** math.frexp(float(np.median(np.abs(chosen.values).max(axis=1))))[1]
        ordered = np.sort(chosen.values, axis=0)
        raw = Vector(0, stop - start, 1 / unit, tuple(ordered[len(ordered) // 2].tolist()))
        every = [table.columns(range(start, stop)) for table in tables]
        median = median_distance(every, chosen, raw.squared_distances, unit)
        return Vector(start, stop, math.sqrt(MISMATCH) / median, raw.centre)

    def grid_step(self, step: float) -> float:
        """For its components: the power of two nearest to `step` typical deviations."""
        return 2.0 ** round(math.log2(step / self.scale / math.sqrt(self.stop - self.start)))

    def squared_distances(
        self, table: Table, scale: float = 1.0, smooth: bool = False, step: float = 0.0
    ) -> Points:
        values = table.floats()[:, self.start : self.stop]
        if table.keeps_missing:
            values = np.where(np.isnan(values), np.array(self.centre, values.dtype), values)
        if step:
            values = to_grid(values, np.full(values.shape[1], self.grid_step(step)))
        return Points.metric(Operation.SQUARED, values, self.scale * scale, smooth=smooth)


def unique_share(codes: Array) -> float:
    """Of the rows, those whose label occurs once; at most `MOSTLY_UNIQUE` if a label is common."""
    if len(codes) < LEAST_LABELS:
        return 0.0
    if len(set(codes[:LEAST_LABELS].tolist())) < LEAST_LABELS // 4:  # which spares most sorts
        return 0.0
    counts = np.unique(codes, return_counts=True)[1]
    share = float((counts == 1).sum() / len(codes))
    return share if counts.max() < COMMON_LABEL else min(share, MOSTLY_UNIQUE)


def note_on_labels(where: str, ignored: bool) -> str:
    finding = (
        f"ignored {where} unless a label repeats: nearly all differed when the kernel was fitted"
        if ignored
        else f"most labels in {where} occur only once, so just its repeats count"
    )
    return f"{finding}. If they are numbers or dates held as text, convert them; embed free text"


@dataclasses.dataclass(frozen=True)
class Layout:
    """The columns that `Auto` was fitted on, by their positions in `Table.values`."""

    names: tuple[Hashable, ...] | None
    numeric: tuple[int, ...]
    coded: tuple[int, ...]
    labelled: tuple[int, ...]  # those that held strings or categories
    scores: Scores | None
    vectors: tuple[Vector, ...] = ()
    uninformative: tuple[int, ...] = ()  # left out of distances, unless there is nothing else
    mostly_unique: tuple[int, ...] = ()
    unknown: tuple[int, ...] = ()  # missing in every row, so both numeric and coded

    @staticmethod
    def fit(sample: Table, tables: Sequence[Table], marked: Collection[int]) -> "Layout":
        """From `sample`, which is all the rows of `tables` or a subsample of them."""
        spans = [(a, b) for a, b in sample.vectors if a not in marked]
        inner = {k for a, b in spans for k in range(a, b)}
        unknown: list[int] = []
        if sample.keeps_missing:
            empty = np.flatnonzero(np.isnan(sample.values).all(axis=0)).tolist()
            unknown = [k for k in empty if k not in inner and k not in marked]
        coded = sorted({*sample.categorical, *marked} - {*unknown})
        shares = [*map(unique_share, comparable_codes(sample.columns(coded)).T)] if coded else []
        ignored = tuple(k for k, share in zip(coded, shares, strict=True) if share >= UNIQUE_SHARE)
        sparse = [
            k
            for k, share in zip(coded, shares, strict=True)
            if MOSTLY_UNIQUE <= share < UNIQUE_SHARE
        ]
        others = inner.union(coded)
        numeric = tuple(k for k in range(sample.n_columns) if k not in others)
        if len(ignored) < sample.n_columns:
            coded = sorted({*coded, *unknown} - {*ignored})
        return Layout(
            sample.names,
            numeric,
            tuple(coded),
            tuple(k for k in sample.categorical if k not in unknown),
            Scores.fit(sample, tables, numeric) if numeric else None,
            tuple(Vector.fit(sample, tables, *span) for span in spans),
            ignored,
            tuple(sparse),
            tuple(unknown),
        )

    @functools.cached_property
    def schema(self) -> Schema:
        spans = tuple((vector.start, vector.stop) for vector in self.vectors)
        width = len({*self.numeric, *self.coded, *self.uninformative}) + sum(
            b - a for a, b in spans
        )
        return Schema(width, self.names, self.labelled, spans, self.unknown)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "schema"}

    def score_step(self, n_rows: int, bandwidth: float, least: int = WIDE_COLUMNS) -> float:
        """`SCORE_STEP` where rounding saves time and the kernel is too wide to see it; else 0."""
        blur = SCORE_STEP * math.sqrt(len(self.numeric) / 6)  # of a distance
        return SCORE_STEP * (
            is_wide(n_rows, len(self.numeric), least) and bandwidth >= CLEAR * blur
        )

    def _quartile_keys(self, sample: Table) -> Array:
        """From how many of each row's numbers lie above three knots of their columns."""
        assert self.scores is not None
        values, starts = sample.columns(self.numeric).floats(), self.scores.starts
        places = starts[:-1] + np.outer([2, 2.5, 3], np.diff(starts)) // 5
        cuts = self.scores.knots[places.astype(np.int64), None].astype(values.dtype).swapaxes(1, 2)
        above = (values[rows] > cuts for rows in chunks(len(values), 2**16 // len(starts) + 1))
        counts = [some.view(np.uint8).sum(axis=2, dtype=np.uint16) for some in above]
        return hash_rows(np.hstack(counts).T)

    def _score_keys(self, sample: Table) -> Array:
        """[key, row], the last of which ranks first."""
        values, parts = sample.floats(), []
        if self.scores is not None:
            scores = self.scores(values, self.numeric)
            parts.append(scores * (1 + CURVATURE * scores))
        parts += [radii(values[:, vector.start : vector.stop])[:, None] for vector in self.vectors]
        for codes in comparable_codes(sample.columns(self.coded)).T if self.coded else ():
            _, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
            parts.append(np.log(counts)[places, None])
        terms = parts[0] if len(parts) == 1 else np.hstack(parts)
        sums = np.einsum("ij->i", terms, dtype=np.float64).round(9)
        if np.diff(np.sort(sums)).all():
            return sums[None]
        # Rows may hold one set of values in two orders.
        return np.array([np.einsum("ij,j->i", terms, np.cos(np.arange(terms.shape[1]))), sums])

    def typical_rows(self, sample: Table) -> Table:
        """A few that no order of rows or columns, unit, rotation or name of a label changes."""
        if sample.n_rows <= MEDIAN_ROWS:
            return sample
        places = scattered(sample.n_rows, MEDIAN_ROWS)
        if not is_wide(sample.n_rows, len(self.numeric)):
            keys = self._score_keys(sample)
            return sample.rows((np.lexsort(keys) if keys[1:].size else keys[0].argsort())[places])
        # Scores cost much here, so they only rank the rows that tie with a chosen one.
        first = self._quartile_keys(sample)
        ordered = np.sort(first)
        tied = np.flatnonzero(np.isin(first, ordered[places]))
        tied = tied[np.lexsort([*self._score_keys(sample.rows(tied)), first[tied]])]
        depths = places - np.searchsorted(ordered, ordered[places])
        return sample.rows(tied[np.searchsorted(first[tied], ordered[places]) + depths])

    def channels(self, table: Table) -> tuple[Table, Table]:
        """The matched table, to read numbers from and to read codes from.

        A column of unknown kind is missing in the one that does not suit it.
        """
        table = self.schema.conform(table, FITTED_ON)
        if not self.unknown:
            return table, table
        is_unknown, is_coded = np.zeros((2, table.n_columns), bool)
        is_unknown[list(self.unknown)] = is_coded[list(table.categorical)] = True
        numbers, codes = (
            table._replace(
                values=np.where(is_unknown & hidden, np.nan, table.values), keeps_missing=True
            )
            for hidden in (is_coded, ~is_coded)
        )
        return numbers, codes

    def squared_distances(
        self, table: Table, scale: float = 1.0, *, smooth: bool = False, step: float = 0.0
    ) -> Points:
        """scale² times the squared distance between rows, with scores rounded to `step`."""
        table, labels = self.channels(table)
        parts = [vector.squared_distances(table, scale, smooth, step) for vector in self.vectors]
        features = []
        if self.scores is not None:
            features.append(self.scores(table.floats(), self.numeric, step))
        if table.keeps_missing and (self.numeric or self.vectors):
            missing = np.isnan(values := table.floats())
            flags: list[Any] = [missing[:, list(self.numeric)]] * bool(self.numeric)
            flags += [missing[:, v.start : v.stop].any(axis=1, keepdims=True) for v in self.vectors]
            features += [flag.astype(values.dtype) * math.sqrt(MISMATCH) for flag in flags]
        # Rounded scores lie on one grid, and the flags on another.
        for some in filter(None, [features[:1], features[1:]] if step else [features]):
            scores = some[0] if len(some) == 1 else np.concatenate(some, axis=1)
            parts.append(Points.metric(Operation.SQUARED, scores, scale, smooth=smooth))
        if self.coded:
            codes = comparable_codes(labels.columns(self.coded))
            parts.append(Points.metric(Operation.MISMATCH, codes, MISMATCH * scale**2))
        return functools.reduce(operator.add, parts)
