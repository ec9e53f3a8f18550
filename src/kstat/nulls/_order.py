"""Does the order of the rows matter? A quick look at neighbours, before a test trusts them.

Neighbours are alike in a time series, and in independent rows that were sorted. The likeness of a
series fades within a small part of its length, and that of sorted or trending rows does not.
benchmarks/dependent_rows.py checks the limits below.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data import Table
from kstat._utils import Array, spaced
from kstat.nulls._series import MAX_SERIES

DOUBTED_BELOW = 0.1  # a larger p-value rejects nothing, so its cause need not be sought
LEAST_ROWS, BLOCK_ROWS = 40, 20  # in a table, to look at it; and in every sample, to cut it up
LOOKED_ROWS, STRETCHES, LOOKED_COLUMNS = 2048, 8, 32
NEIGHBOURS = 4
CLEAR, LIKELY = 3.7, 2.2  # standard errors; independent rows pass the first once in a thousand
PARTS = 16  # likeness must fade within one such part of the rows...
FADED = 1 / 3  # ...by at least this multiple of what remains
ANCHORS = 4096
LONG_RUN = 1 / 64  # of the rows: a column of such runs, which never return, is a sort key


def _scaled(table: Table, rows: slice | Array, columns: Array) -> Array:
    """[column, row], centred and clipped so that neither an outlier nor a unit counts."""
    cells = table.rows(rows).values
    cells = np.array(cells.T[columns], np.float64)
    if table.keeps_missing:
        cells[np.isnan(cells)] = -np.inf
    low, middle, high = np.sort(cells[:, spaced(cells.shape[1], 31)])[:, [4, 15, 26]].T[:, :, None]
    with np.errstate(all="ignore"):
        cells -= middle
        cells /= np.where(high > low, high - low, 0) * 0.7
    scaled = np.nan_to_num(cells.clip(-1, 1).astype(np.float32), copy=False)
    return scaled - scaled.mean(axis=1, keepdims=True)


def _spread_of(scaled: Array) -> Array:
    sizes = np.abs(scaled)
    return sizes - sizes.mean(axis=1, keepdims=True)


def _neighbour_products(scaled: Array) -> Array:
    """[kind, column, row]: with the next row; with the next few; and the same for the spread."""
    both, n = np.stack([scaled, _spread_of(scaled)]), scaled.shape[1] - NEIGHBOURS
    products = np.empty((3, len(scaled), n), np.float32)
    np.multiply(scaled[:, :n], scaled[:, 1 : n + 1], out=products[0])
    products[1:] = both[..., 1 : n + 1]
    for lag in range(2, NEIGHBOURS + 1):
        products[1:] += both[..., lag : n + lag]
    products[1:] *= both[..., :n]
    return products


def _deviations(products: Array) -> Array:
    """Of their sums from 0. Dividing by their own squares keeps a rare coincidence small."""
    z = products.sum(axis=-1) / np.sqrt(np.einsum("...i,...i->...", products, products) + 1e-6)
    return np.maximum(z.max(axis=0), -z[0] - 0.2)


class Look(NamedTuple):
    """How many standard errors say that neighbours are alike: in each of `columns`, and in any."""

    tables: Sequence[Table]
    columns: Array
    each: Array
    evidence: float
    has_blocks: bool

    @staticmethod
    def at(tables: Sequence[Table], columns: Collection[int], most: int = LOOKED_COLUMNS) -> "Look":
        """At the tables of one variable, and at most `most` of the columns."""
        chosen = np.array(sorted(columns))[spaced(len(columns), most)]
        has_blocks = len(tables) <= MAX_SERIES and min(t.n_rows for t in tables) >= BLOCK_ROWS
        tables, parts = [table for table in tables if table.n_rows >= LEAST_ROWS], []
        for table in tables:
            rows: slice | Array = slice(None)
            if table.n_rows > (looked := LOOKED_ROWS // len(tables) * (1 + (len(chosen) < 4))):
                length = max(looked // STRETCHES, LEAST_ROWS)
                starts = np.linspace(0, table.n_rows - length, STRETCHES).astype(np.int64)
                rows = np.add.outer(starts, np.arange(length)).ravel()
            parts.append(_neighbour_products(_scaled(table, rows, chosen)))
        if not parts:
            return Look(tables, chosen, np.zeros(len(chosen)), 0.0, False)
        each = _deviations(products := np.concatenate(parts, axis=2))
        best = math.sqrt(max(max(float(each.max()), 0) ** 2 - 2 * math.log(len(each)), 0))
        overall = float(_deviations(products.sum(axis=1))) if len(each) > 1 else best
        return Look(tables, chosen, each, max(best, overall), has_blocks)

    def shows_series(self) -> bool:
        """Of samples: whether their neighbours are alike, and blocks of them can be exchanged."""
        return self.evidence > CLEAR and self.has_blocks and bool(self.fades()[0])

    def fades(self, columns: Array | None = None) -> Array:
        """Whether the likeness is that of a series: in each column, or in all that show it."""
        asked = self.columns if columns is None else columns
        keys = {*self.columns[spaced(len(self.columns), LOOKED_COLUMNS)].tolist(), *asked.tolist()}
        runs = {k: [_layout(table, k) for table in self.tables] for k in keys}
        free, sets_order = np.array([not any(runs[k]) for k in asked]), any(map(any, runs.values()))
        each = self.each[np.searchsorted(self.columns, asked)] * free
        if columns is None:
            asked = asked[each >= min(LIKELY, np.median(each))]
            free, each = np.array([not any(runs[k]) for k in asked]), each.max(keepdims=True)
        lengths = zip(*runs.values(), strict=True)
        sums = np.sum([*map(_likeness, self.tables, [asked] * len(self.tables), lengths)], axis=0)
        clearest = (sums[:, 0] ** 2 / (sums[:, 2] + 1e-9)).argmax(axis=0)
        sums = sums[clearest, :, np.arange(len(asked))].T * free
        sums[0] = np.abs(sums[0])
        near, far, variance = sums.sum(axis=1, keepdims=True) if columns is None else sums
        clearly = near - far > FADED * far + 2 * np.sqrt(variance)
        # A sort key explains any faint likeness in the columns that go with it.
        return clearly & (each > CLEAR) if sets_order else clearly | (far < near / 3)


def _layout(table: Table, column: int) -> float:
    """The length of the runs of a column that sets the order of the rows, or 0 if it does not.

    It is then sorted, or holds labels in a few long runs, or repeats exactly as a design's does.
    """
    step = -(-table.n_rows // (4 * ANCHORS))
    cells = table.rows(slice(0, table.n_rows, step)).values[:, column]
    starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
    runs, length = cells[starts], table.n_rows / len(starts)
    if len(runs) == 1:
        return 0.0
    if (runs[1:] > runs[:-1]).all() or (runs[1:] < runs[:-1]).all():
        return length
    if length >= LONG_RUN * table.n_rows and len(np.unique(runs)) == len(runs):
        return length
    period = starts[1 + (runs[1:] == runs[0]).argmax()]
    return 1.0 * bool((cells[period:] == cells[:-period]).all() and 2 * period <= len(cells))


def _likeness(table: Table, columns: Array, runs: Sequence[float]) -> Array:
    """[kind, sum, column]: over neighbours, over rows a part apart, and the first's variance."""
    n = table.n_rows
    # Rows sorted by a few classes are alike within each, so the likeness must fade sooner.
    reach = max(min([n / PARTS, *(run / 8 for run in runs if run >= LONG_RUN * n)]), NEIGHBOURS)
    anchors = spaced(n - math.ceil(1.5 * reach), ANCHORS)
    far = reach * (0.5 + np.arange(NEIGHBOURS * len(anchors)).reshape(NEIGHBOURS, -1) * 0.618 % 1)
    rows = np.vstack([np.add.outer(np.arange(NEIGHBOURS + 1), anchors), anchors + far.astype(int)])
    scaled, kinds = _scaled(table, rows.ravel(), columns), []
    for values in (scaled, _spread_of(scaled)):
        values = (values / (values.std(axis=1, keepdims=True) + 1e-9)).reshape(-1, *rows.shape)
        products = values[:, :1] * values[:, 1:]
        distant = products[:, NEIGHBOURS:].mean(axis=1).sum(axis=1)
        for near in (products[:, 0], products[:, :NEIGHBOURS].mean(axis=1)):
            kinds.append([near.sum(axis=1), distant, (near * near).sum(axis=1)])
    return np.array(kinds)


def is_shared(first: Any, second: Any) -> Any:
    """Whether two variables both have neighbours that are alike, given the evidence for each."""
    return (np.minimum(first, second) > LIKELY) & (first + second > CLEAR + LIKELY + 0.5)


def alike_in_both(variables: Sequence[Table], columns: Sequence[Collection[int]]) -> list[Look]:
    """A look at each of two variables if `is_shared`, and otherwise none."""
    if (first := Look.at(variables[:1], columns[0])).evidence <= LIKELY:
        return []
    second = Look.at(variables[1:], columns[1])
    return [first, second] if is_shared(first.evidence, second.evidence) else []


def _labels(tables: Sequence[Table]) -> str:
    return " and ".join(table.label for table in tables)


def note_on_series(tables: Sequence[Table], treatment: str) -> str:
    return f"neighbouring rows of {_labels(tables)} are alike, so {treatment}"


def doubt_of_order(tables: Sequence[Table]) -> str:
    return (
        f"the rows of {_labels(tables)} are sorted or follow a trend, and were taken as "
        "independent. If they are a time series, or neighbours belong together, the p-value is too "
        "small: remove the trend, or declare groups"
    )
