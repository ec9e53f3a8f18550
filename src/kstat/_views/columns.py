"""Features of single columns, chosen blind to the samples, and their sums by bin."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from kstat._data import Table
from kstat._ext import bins
from kstat._linalg import by_bin, matmul
from kstat._utils import Array
from kstat._views.column_words import Contrast, describe_column
from kstat._views.findings import Description
from kstat.kernels._layout import Layout
from kstat.kernels._rows import comparable_codes

# Of a numeric column's share of the level; benchmarks/view_power.py measures them.
SHARES = {
    "mean": 0.22,
    "rank": 0.13,
    "spread": 0.08,
    "tail": 0.17,
    "band": 0.06,
    "value": 0.05,
    "missing": 0.03,
}
HISTOGRAM_SHARE = 0.4  # for the χ² test of the bands
PAIRED_MEANS = 6  # times their usual share, where units trade within pairs or strata
SCALE_ROWS, FAR = 128, 20  # cells so many times farther out than most count alike in a mean
FEWEST_IN_TAIL = 8
BANDS, BAND_ROWS, WIDEST_BANDS = 12, 20, 128  # of equal shares of a column's rows
STEPS, REACH = 16, 6  # cuts lie on a grid of normal scores with so many steps to a unit
WIDEST_TAILS = 4096  # columns; more get only their means and spreads
MOST_VALUES, MOST_LEVELS, ALL_LEVELS = 512, 64, 4096
LEAST_COUNT = 3
TESTED = ("category", "band")  # the kinds whose features are the cells of a χ² test


class Kind(NamedTuple):
    """Some features side by side: the column of each, and its cut, value or code."""

    name: str
    positions: Array
    settings: Array


def _counts(cells: Array, sizes: Array, width: int) -> Array:
    """[bin, cell], from [row, column] numbers below `width`."""
    cells += (width * np.arange(len(sizes))).repeat(sizes)[:, None]
    return np.bincount(cells.ravel(), minlength=len(sizes) * width).reshape(len(sizes), width)


def _cuts(n_rows: int, n_columns: int) -> Array:
    """Scores with 8, 16, 32, … rows beyond them on either side; fewer for a large table."""
    ratio = 2 if n_columns <= 32 and n_rows <= 2**13 else 4 if n_columns <= 256 else 16
    counts = FEWEST_IN_TAIL * ratio ** np.arange(40.0)
    tails = ndtri(counts[counts < n_rows / 3] / n_rows).clip(1 - REACH)
    cuts = np.r_[tails, -tails, [0.0] * (ratio < 16)] if n_columns <= WIDEST_TAILS else tails[:0]
    return np.unique(np.rint(cuts * STEPS)) / STEPS


def _bands(n_rows: int, n_columns: int) -> Array:
    """The score at which each begins."""
    count = min(BANDS, n_rows // BAND_ROWS)
    if count < 4 or n_columns > WIDEST_BANDS:
        return np.zeros(0)
    return np.rint(ndtri(np.arange(count) / count) * STEPS) / STEPS


def _histogram(cuts: Array, bands: Array) -> tuple[Array, Array]:
    """The edges of its cells, and which lie beyond each cut, and in each band.

    A last cell holds the missing values.
    """
    starts = np.r_[-np.inf, edges := np.union1d(cuts, bands[1:])]
    inside = np.searchsorted(bands, starts, "right") == np.arange(1, len(bands) + 1)[:, None]
    beyond = (starts >= cuts[:, None]) ^ (cuts[:, None] < 0)
    return edges, np.pad(1.0 * np.vstack([beyond, inside]), [(0, 0), (0, 1)])


def _heaps(layout: Layout, sample: Table) -> tuple[Array, Array]:
    """The columns and scores of the values that most outnumber those beside them."""
    values = sample.floats()
    lines = np.sort(values.T[list(layout.numeric[:WIDEST_TAILS])])
    if layout.scores is None or not (lines[:, LEAST_COUNT:] == lines[:, :-LEAST_COUNT]).any():
        return np.zeros(0, np.int64), np.zeros(0)
    lines = np.sort(layout.scores(values, layout.numeric).T[:WIDEST_TAILS])  # spellings are one
    first = np.ones(lines.shape, bool)
    first[:, 1:] = lines[:, 1:] != lines[:, :-1]
    places = np.flatnonzero(first)
    counts, columns = np.diff(places, append=lines.size), places // lines.shape[1]
    inner = np.r_[False, columns[1:] == columns[:-1], False]
    before, after = np.r_[0, counts[:-1]] * inner[:-1], np.r_[counts[1:], 0] * inner[1:]
    beside = (before + after) / np.maximum(1.0 * inner[:-1] + inner[1:], 1)
    excess = (counts - beside) / np.sqrt(counts + beside / 2) * (np.bincount(columns)[columns] > 2)
    best = np.argsort(-excess, kind="stable")[: min(4 + 2 * len(lines), MOST_VALUES)]
    best = best[excess[best] > 2]
    return columns[best], lines.ravel()[places[best]]


def label_share(n_levels: Any) -> Any:
    """A categorical column's, beside 1 for a numeric one: more labels can change in more ways."""
    return np.sqrt(np.maximum(n_levels / 2, 1))


def common_codes(codes: Array, most: int, least: int = LEAST_COUNT) -> Array:
    """A column's commonest, in order."""
    values, counts = np.unique(codes, return_counts=True)
    best = np.argsort(-counts, kind="stable")[:most]
    return np.sort(values[best[counts[best] >= least]])


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnView:
    layout: Layout
    kinds: dict[str, Kind]  # in the order of the features
    centres: Array  # and scales, of the columns whose plain means are compared
    scales: Array
    limits: Array  # [low or high, column]: those means, and the normal scores, are of clipped cells
    score_limits: Array | None
    edges: Array  # of a numeric column's histogram
    of_histogram: Array  # [feature, cell]: its tails, and then its bands

    @staticmethod
    def fit(layout: Layout, sample: Table, n_rows: int) -> "ColumnView":
        """From some random rows of the `n_rows`."""
        numeric, coded = np.array(layout.numeric, np.int64), [*layout.coded, *layout.uninformative]
        coded = sorted({*coded} - {*layout.unknown})
        most = max(min(MOST_LEVELS, ALL_LEVELS // max(len(coded), 1)), 1)
        columns = comparable_codes(sample.columns(coded)).T if coded else ()
        # The last level of each, NaN, stands for all its rare labels.
        levels = [np.r_[common_codes(codes, most), np.nan] for codes in columns]
        owners = np.repeat(coded, [*map(len, levels)]).astype(np.int64)
        kinds = [Kind("category", owners, np.concatenate([[], *levels]))]

        merged = [k for k, _, _ in layout.scores.spellings()] if layout.scores else []
        spans = [np.arange(vector.start, vector.stop) for vector in layout.vectors]
        plain = np.concatenate([np.delete(numeric, merged), *spans])
        cells = np.nan_to_num(sample.floats()[:SCALE_ROWS].take(plain, axis=1).astype(np.float64))
        centres = np.sort(cells, axis=0)[len(cells) // 2]
        gaps = np.sort(np.abs(cells - centres), axis=0)
        scales = np.where((usual := gaps[9 * len(gaps) // 10]) > 0, usual, gaps[-1])
        kinds.append(Kind("mean", plain, centres))
        cuts, bands = _cuts(n_rows, len(numeric)), _bands(n_rows, len(numeric))
        if layout.scores is not None:
            columns, values = _heaps(layout, sample)
            kinds += [Kind(name, numeric, 0 * numeric) for name in ("rank", "spread")]
            for name, each in (("tail", cuts), ("band", bands)):
                kinds.append(Kind(name, numeric.repeat(len(each)), np.tile(each, len(numeric))))
            kinds.append(Kind("value", numeric[columns], values))
            kinds += [Kind("missing", numeric, 0 * numeric)] * sample.keeps_missing
        scales = np.where(scales > 0, scales, np.inf)
        return ColumnView(
            layout,
            {kind.name: kind for kind in kinds},
            centres,
            scales,
            np.outer([-FAR, FAR], np.ones(len(plain))),
            None,
            *_histogram(cuts, bands),
        )

    def _categories(self, chunk: Table, sizes: Array) -> Array:
        _, positions, settings = self.kinds["category"]
        coded, starts, lengths = np.unique(positions, return_index=True, return_counts=True)
        cells = np.empty((chunk.n_rows, len(coded)), np.int64)
        columns = comparable_codes(chunk.columns(coded.tolist())).T if len(coded) else ()
        for codes, start, length, out in zip(columns, starts, lengths, cells.T, strict=True):
            levels = settings[start : start + length]
            found = np.searchsorted(levels[:-1], codes)
            out[:] = start + np.where(levels[found] == codes, found, length - 1)
        return _counts(cells, sizes, len(positions))

    def _tails_and_bands(self, scores: Array, missing: Array | None, sizes: Array) -> list[Array]:
        if not len(self.of_histogram):
            return []
        count, width = len(self.edges) + 2, scores.shape[1]
        passed = np.searchsorted(self.edges, np.arange(-REACH, REACH + 1, 1 / STEPS), "right")
        scores = scores if missing is None else np.where(missing, np.nan, scores)
        counts = np.zeros((len(sizes), width, count))
        bins.count_cells(scores, -REACH, STEPS, passed.astype(np.uint8), sizes, counts)
        parts = np.hsplit(
            matmul(counts.reshape(-1, count), self.of_histogram),
            [len(self.kinds["tail"][1]) // width],
        )
        return [part.reshape(len(sizes), -1) for part in parts]

    def within_range(self, rows: Table, scores: Array) -> "ColumnView":
        """The view whose `measures` go no further than they do on these rows."""
        ones = np.ones(rows.n_rows, np.int64)
        plain = self.measures(rows, scores, ones)[:, : len(self.centres)]
        limits, score_limits = (np.array([v.min(axis=0), v.max(axis=0)]) for v in (plain, scores))
        return dataclasses.replace(self, limits=limits, score_limits=score_limits)

    def measures(self, chunk: Table, scores: Array, sizes: Array) -> Array:
        """The part of `sums` that is not counts."""
        plain, means = self.kinds["mean"].positions, np.zeros((len(sizes), len(self.centres)))
        bins.add_clipped(
            chunk.floats(), plain, self.centres, self.scales, self.limits, sizes, means
        )
        scores = scores if self.score_limits is None else scores.clip(*self.score_limits)
        return np.hstack([means, by_bin(scores, sizes), by_bin(scores * scores, sizes)])

    def scores(self, chunk: Table) -> Array:
        maps, values = self.layout.scores, chunk.floats()
        return maps(values, self.layout.numeric) if maps else values[:, :0]

    def sums(self, chunk: Table, scores: Array, sizes: Array) -> Array:
        """[bin, feature], for rows in the order of their bins, and their normal scores."""
        values = chunk.floats()
        parts = [self._categories(chunk, sizes), self.measures(chunk, scores, sizes)]
        if self.layout.scores is not None:
            numeric, heaps = self.layout.numeric, self.kinds["value"]
            missing = np.isnan(values[:, numeric]) if "missing" in self.kinds else None
            at_heaps = np.abs(scores[:, np.searchsorted(numeric, heaps.positions)] - heaps.settings)
            parts += self._tails_and_bands(scores, missing, sizes)
            parts.append(by_bin((at_heaps < 1e-6) & ~np.isnan(values[:, heaps.positions]), sizes))
            parts += [] if missing is None else [by_bin(missing, sizes)]
        return np.hstack(parts, dtype=np.float64)

    def shares(self, totals: Array, n_rows: int, paired: bool) -> tuple[Array, Array, Array]:
        """Given the pooled sums: each feature's share and χ² test, or −1; and each test's share.

        The shares add up to 1. A categorical column keeps half of its own for its χ² test.
        """
        shares, tests, test_shares, at = [], [], list[float](), 0
        for name, positions, _ in self.kinds.values():
            own, at = totals[at : at + len(positions)], at + len(positions)
            live = np.ones(len(own), bool)
            if name not in ("mean", "rank", "spread"):
                live = np.minimum(own, n_rows - own) >= LEAST_COUNT
            if name == "tail":  # tied values make some cuts the same
                live[1:] &= (own[1:] != own[:-1]) | (positions[1:] != positions[:-1])
            counts = np.bincount(positions, live)[positions]
            share = label_share(counts) / 2 if name == "category" else SHARES[name] + 0 * counts
            if name == "mean":
                for vector in self.layout.vectors:  # its components share one column's part
                    share[(positions >= vector.start) & (positions < vector.stop)] = 1 / (
                        vector.stop - vector.start
                    )
                share *= PAIRED_MEANS if paired else 1
            shares.append(share * live / np.maximum(counts, 1))
            tests.append(np.full(len(own), -1))
            if name in TESTED:
                _, first, places = np.unique(positions, return_index=True, return_inverse=True)
                tests[-1] = len(test_shares) + places
                test_shares += [
                    *(counts[first] > 2) * (HISTOGRAM_SHARE if name == "band" else share[first])
                ]
        total = sum(map(np.sum, shares)) + sum(test_shares) or 1.0
        return np.concatenate(shares) / total, np.concatenate(tests), np.array(test_shares) / total

    def features_beside(self, test: int) -> Array:
        """All those of the column that a χ² test is of."""
        return np.flatnonzero(self.owners == self.tested[test])

    @functools.cached_property
    def owners(self) -> Array:
        """The column of each feature."""
        return np.concatenate([kind.positions for kind in self.kinds.values()])

    @functools.cached_property
    def tested(self) -> Array:
        """The column of each χ² test."""
        return np.concatenate(
            [np.unique(self.kinds[k].positions) for k in TESTED if k in self.kinds]
        )

    def are(self, *names: str) -> Array:
        """Which features are of these kinds."""
        sizes = [len(kind.positions) for kind in self.kinds.values()]
        return np.repeat([name in names for name in self.kinds], sizes)

    def missing_features(self) -> dict[int, int]:
        """By the position of their columns."""
        positions = self.kinds["missing"].positions.tolist() if "missing" in self.kinds else []
        start = sum(len(kind.positions) for kind in self.kinds.values()) - len(positions)
        return {position: start + k for k, position in enumerate(positions)}

    def describe(self, feature: int, contrast: Contrast) -> Description:
        for name, positions, settings in self.kinds.values():  # noqa: B007
            if feature < len(positions):
                break
            feature -= len(positions)
        position, setting = int(positions[feature]), float(settings[feature])
        last = feature + 1 == len(positions) or positions[feature + 1] != position
        ends = setting, math.inf if last else float(settings[feature + 1])
        return describe_column(self.layout, name, position, ends, contrast)
