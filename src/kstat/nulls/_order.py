"""Does the order of the rows matter? A quick look at neighbours, before a test trusts them.

Neighbours are alike in a time series, and in independent rows that were sorted. The likeness of a
series shows all along it, and fades within a small part of its length. That of sorted or trending
rows does not fade, and that of one odd stretch shows only there. benchmarks/dependent_rows.py
checks the limits below.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kstat._data import Table
from kstat._utils import Array, chunks, spaced
from kstat.nulls._series import MAX_SERIES

TRENDING = "are sorted, or follow a trend or a step"
LEAST_ROWS, BLOCK_ROWS = 40, 20  # in a table, to look at it; and in every sample, to cut it up
LOOKED_ROWS, STRETCHES, LOOKED_COLUMNS = 2048, 8, 32
NEIGHBOURS = 4
CLEAR, LIKELY = 3.7, 2.2  # standard errors; independent rows pass the first once in a thousand
PARTS = 16  # likeness must fade within one such part of the rows...
FADED = 1 / 3  # ...by at least this multiple of what remains
ODD_PARTS = 3  # in a row, which must not hold most of what fades
ANCHORS = 4096
LONG_RUN = 1 / 64  # of the rows: a column of such runs, which never return, is a sort key


def _scaled(table: Table, columns: Array) -> Array:
    """[column, row] values and their distances from the middle, both centred.

    They are clipped, so that neither an outlier nor a unit counts.
    """
    cells = np.array(table.values.T[columns], np.float64)
    if table.keeps_missing:
        cells[np.isnan(cells)] = -np.inf
    low, middle, high = np.sort(cells[:, spaced(cells.shape[1], 31)])[:, [4, 15, 26]].T[:, :, None]
    with np.errstate(all="ignore"):
        cells -= middle
        cells /= np.where(high > low, high - low, 0) * 0.7
    both = np.empty((2, *cells.shape), np.float32)
    both[0] = np.nan_to_num(cells.clip(-1, 1), copy=False)
    both[0] -= both[0].mean(axis=1, keepdims=True)
    np.abs(both[0], out=both[1])
    both[1] -= both[1].mean(axis=1, keepdims=True)
    return both


def _neighbour_products(both: Array) -> tuple[Array, Array]:
    """[kind, column, row]: with the next row; with the next few; and the same for the distances.

    Also returns the [kind, column] variances of their sums, were the rows independent.
    """
    n = both.shape[2] - NEIGHBOURS
    products = np.empty((3, both.shape[1], n), np.float32)
    np.multiply(both[0, :, :n], both[0, :, 1 : n + 1], out=products[0])
    products[1:] = both[..., 1 : n + 1]
    for lag in range(2, NEIGHBOURS + 1):
        products[1:] += both[..., lag : n + lag]
    products[1:] *= both[..., :n]
    variances = np.einsum("kci,kci->kc", both, both) ** 2 / both.shape[2]
    return products, variances[[0, 0, 1]] * np.array([[1], [NEIGHBOURS], [NEIGHBOURS]])


def _deviations(products: Array, variances: Array) -> Array:
    """Of their sums from 0. Their own squares keep a rare coincidence small."""
    squares = np.maximum(np.einsum("...i,...i->...", products, products), variances)
    z = products.sum(axis=-1) / np.sqrt(squares + 1e-6)
    return np.maximum(z.max(axis=0), -z[0] - 0.2)


def _stretches(table: Table, count: int) -> Table:
    if table.n_rows <= count:
        return table.to_host()
    length = max(count // STRETCHES, LEAST_ROWS)
    starts = np.arange(STRETCHES) * (table.n_rows - length) // (STRETCHES - 1)
    return table.rows(np.add.outer(starts, np.arange(length)).ravel())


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
        if not (tables := [table for table in tables if table.n_rows >= LEAST_ROWS]):
            return Look(tables, chosen, np.zeros(len(chosen)), 0.0, False)
        count = max(LOOKED_ROWS // len(tables) * (1 + (len(chosen) < 4)), STRETCHES * LEAST_ROWS)
        parts, each = [_stretches(table, count) for table in tables], np.empty(len(chosen))
        together: Any = [0, 0]
        for some in chunks(len(chosen), 16):  # which stay in cache
            found = [_neighbour_products(_scaled(part, chosen[some])) for part in parts]
            products = np.concatenate([own for own, _ in found], axis=2)
            variances = np.sum([own for _, own in found], axis=0)
            each[some] = _deviations(products, variances)
            together = together[0] + products.sum(axis=1), together[1] + variances.sum(axis=1)
        best = math.sqrt(max(max(float(each.max()), 0) ** 2 - 2 * math.log(len(each)), 0))
        return Look(tables, chosen, each, max(best, float(_deviations(*together))), has_blocks)

    def shows_series(self) -> bool:
        """Of samples: whether their neighbours are alike, and blocks of them can be exchanged."""
        return self.evidence > CLEAR and self.has_blocks and self.fades()

    def slowest(self, count: int) -> list[int]:
        """The columns whose neighbours are most clearly alike, but for those that set the order."""
        order = np.argsort(-self.each, kind="stable")[: 4 * count]
        alike = self.columns[order[self.each[order] > LIKELY]].tolist()
        return [k for k in alike if not any(_layout(table, k) for table in self.tables)][:count]

    def fades(self) -> bool:
        """Whether the columns that show the likeness, taken together, look like series."""
        return bool(self._fade(self.each >= min(LIKELY, np.median(self.each)), together=True)[0])

    def fading(self, least: float) -> Array:
        """Which columns have at least that evidence, and look like series."""
        series = self.each > least
        if series.any():
            series[series] = self._fade(series, together=False)
        return series

    def _fade(self, shown: Array, together: bool) -> Array:
        asked, each = self.columns[shown], self.each[shown]
        keys = {*self.columns[spaced(len(self.columns), LOOKED_COLUMNS)].tolist(), *asked.tolist()}
        runs = {k: [_layout(table, k) for table in self.tables] for k in keys}
        counted = np.array([not any(runs[k]) for k in asked])
        each = each * counted
        if together and each.max() > CLEAR:
            counted &= each > each.max() / 2
        lengths = zip(*runs.values(), strict=True)
        sums = np.array([*map(_likeness, self.tables, [asked] * len(self.tables), lengths)])
        totals = sums.sum(axis=(0, 4))
        clearest = (totals[:, 0] ** 2 / (totals[:, 2] + 1e-9)).argmax(axis=0)
        sums = sums[:, clearest, :, np.arange(len(asked))].transpose(2, 0, 1, 3)
        sums[0] *= np.sign(sums[0].sum(axis=(1, 2), keepdims=True))
        sums *= counted[:, None, None]  # [sum, column, table, part]
        if together:
            sums, each = sums.sum(axis=1, keepdims=True), each.max(keepdims=True)
        near, far, _, variance = sums.sum(axis=(2, 3))
        odd = sliding_window_view(sums[0] - sums[1], ODD_PARTS, axis=2).sum(axis=3).max(axis=2)
        share = 0.5 if len(self.tables) > 1 else 0.7  # a variable is checked beside another
        all_along = np.maximum(odd.max(axis=1) / share, odd.sum(axis=1) / 0.8) < near - far
        clearly = near - far > FADED * far + 2.5 * np.sqrt(variance)
        if any(map(any, runs.values())):  # a sort key explains a faint likeness in other columns
            return all_along & clearly & (each > CLEAR)
        return all_along & (clearly | (far < near / 3))


def _layout(table: Table, column: int) -> float:
    """The length of the runs of a column that sets the order of the rows, or 0 if it does not.

    It is then sorted, or holds labels in a few long runs, or repeats exactly as a design's does.
    """
    alone = table._replace(values=table.values[:, column : column + 1])
    step = -(-table.n_rows // (4 * ANCHORS))
    cells = alone.rows(slice(0, table.n_rows, step)).values[:, 0]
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
    """[kind, sum, column, part]: of neighbours, and of rows a part apart; then the variances of the
    first, and of their difference.
    """
    n = table.n_rows
    # Rows sorted by a few classes are alike within each, so the likeness must fade sooner.
    reach = max(min([n / PARTS, *(run / 8 for run in runs if run >= LONG_RUN * n)]), NEIGHBOURS)
    anchors = spaced(n - math.ceil(1.5 * reach), min(ANCHORS, max(2**20 // table.n_columns, 256)))
    far = reach * (0.5 + np.arange(NEIGHBOURS * len(anchors)).reshape(NEIGHBOURS, -1) * 0.618 % 1)
    rows = np.vstack([np.add.outer(np.arange(NEIGHBOURS + 1), anchors), anchors + far.astype(int)])
    distinct, places = np.unique(rows, return_inverse=True)
    table, starts = table.rows(distinct), np.arange(PARTS) * len(anchors) // PARTS
    found = np.empty((2, 2, 4, len(columns), PARTS))
    for some in chunks(len(columns), 16):
        both = _scaled(table, columns[some])
        both = (both / (both.std(axis=2, keepdims=True) + 1e-6))[..., places.reshape(rows.shape)]
        products = both[:, :, :1] * both[:, :, 1:]
        distant = products[:, :, NEIGHBOURS:].mean(axis=2)
        for kind, near in enumerate((products[:, :, 0], products[:, :, :NEIGHBOURS].mean(axis=2))):
            # Beside a trend only the noise varies the difference, and close neighbours have little.
            noise = (1 - np.abs(near.mean(axis=2, keepdims=True))).clip(0.3)
            terms = np.stack([near, distant, near * near, (near * noise) ** 2], axis=1)
            found[:, kind, :, some] = np.add.reduceat(terms, starts, axis=3)
    return found.reshape(4, *found.shape[2:])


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
        f"the rows of {_labels(tables)} {TRENDING}, and were taken as "
        "independent. If they are a time series, or neighbours belong together, the p-value is too "
        "small: remove the trend, or declare groups"
    )
