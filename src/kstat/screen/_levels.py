"""The work done once per column: a level for each row, and the kernel's features of each level."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from kstat import _engine
from kstat._data import Table, as_labels
from kstat._features.anchor import anchored
from kstat._linalg import greedy_cholesky, matmul, principal_axes
from kstat._statistics.precision import FLAT_DISTINCT, resolved, rounding_would_decide
from kstat._utils import Array, hash_rows, interruptible
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import centred_points, check_kernel, fit_kernel
from kstat.kernels._layout import MOSTLY_UNIQUE, UNIQUE_SHARE, note_on_labels, unique_share
from kstat.kernels._rows import FIT_ROWS, fitting_rows
from kstat.kernels._scores import (
    Scores,
    count_values,
    has_half,
    merge_spellings,
    notes_on_spellings,
)

ALL_LEVELS = 256  # a column with more distinct numbers is rounded...
LEVELS_PER_UNIT = 32  # ...to this grid of normal scores, which loses 1e-4 of their variance
ALL_GROUPS = 16  # the tail's correction works on a coarser grid
GROUPS_PER_UNIT = 3
MAX_RANK = 64
RESOLVED_SHARE = 1e-9  # of the features' variance, left once the farthest level is set aside
OUTLYING = 100  # times the kernel's other values
SMALLEST_EIGENVALUE = 1e-4  # beside the largest; the default kernel then keeps about 11 features


class Column(NamedTuple):
    """Up to terms that no statistic sees, the kernel is `scale` times the features' dot product."""

    codes: Array  # −1 where the cell is omitted
    counts: Array
    features: Array | None  # None stands for the indicator of each level
    groups: Array
    scale: float = 1.0
    labels: Array | None = None
    bounded: bool = True  # known to be, so that no outlier can dwarf the other rows

    @property
    def complete(self) -> bool:
        return bool(self.counts.sum() == len(self.codes))

    def folded(self, most: int) -> "Column":
        """With its categories hashed into at most `most` levels."""
        if self.labels is None or len(self.labels) <= most:
            return self
        buckets = (hash_rows(self.labels[:, None]) % np.uint64(most)).astype(np.int32)
        return _indicators(np.append(buckets, -1)[self.codes], np.arange(most), self.scale)


def _count(codes: Array, n_levels: int) -> Array:
    return np.bincount(codes + 1, minlength=n_levels + 1)[1:].astype(np.float64)


def _indicators(codes: Array, labels: Array, scale: float) -> Column:
    groups = np.arange(len(labels), dtype=np.int32)
    return Column(codes.astype(np.int32), _count(codes, len(labels)), None, groups, scale, labels)


def membership(m: int, n: int) -> Column:
    """The column that is 1 on the first m rows, and 0 on the next n."""
    levels = np.arange(2, dtype=np.int32)
    return Column(levels.repeat([m, n]), np.array([m, n], float), np.array([[1.0], [0]]), levels)


def _runs(counts: Array, per_unit: int, spare: int) -> Array:
    """Number sorted values by their interval of normal scores, unless there are few."""
    if len(counts) <= spare:
        return np.arange(len(counts))
    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    return np.append(0, np.cumsum(np.diff(np.floor(scores * per_unit)) > 0))


def _features(kernel: Kernel, levels: Table, counts: Array) -> Array:
    """The leading principal components, over the column's rows."""
    points = centred_points(kernel, levels)
    points = anchored(points, points[counts.argmax(axis=0, keepdims=True)])
    block = _engine.matrix(points, points)[0]
    shares, own = counts / counts.sum(), block.diagonal()
    # No statistic sees a lone row's pair with itself, which in an outlier would dwarf the rest.
    lone = np.zeros(len(own), bool)
    lone[[0, -1]] = True
    lone &= (counts == 1) & (own > OUTLYING * own[~lone].max(initial=0.0)) & (len(own) > 3)
    floors = np.where(lone, np.inf, 1e-9 * (shares * own)[~lone].sum() + 1e-12 * own)
    factor = greedy_cholesky(block, floors, MAX_RANK).features
    if not factor.size:
        return np.zeros((len(counts), 1))
    factor = factor - np.einsum("i,ij->j", shares, factor)
    axes = principal_axes(factor.T * np.sqrt(counts), MAX_RANK, SMALLEST_EIGENVALUE)
    return matmul(factor, axes) if len(axes) else np.zeros((len(counts), 1))


def _untied_order(cells: Array) -> Array | None:
    """The order of the rows, if no two cells are equal and none is missing."""
    if len(set(some := cells[:32].tolist())) < len(some):
        return None
    order = np.argsort(cells)
    ordered = cells[order]
    return order if (ordered[1:] > ordered[:-1]).all() else None


class Coder:
    """Codes the columns of some matched samples, laid end to end."""

    def __init__(self, tables: Sequence[Table], kernel: Kernel | None, keep_missing: bool) -> None:
        check_kernel(kernel)
        self.tables, self.keep_missing = tables, keep_missing
        self.kernel, self.categorical, self.mismatch = (kernel or Auto())._for_screen(tables[0])
        self._all = tables[0]._replace(label=" and ".join(table.label for table in tables))
        self._notes = [*dict.fromkeys(note for table in tables for note in table.notes)]
        self._merged: list[tuple[int, float, float]] = []
        self._ignored: set[int] = set()
        # Auto sees only ranks, so columns without ties differ only in the order of their codes.
        self._untied: tuple[Column, Array] | None = None
        self._shares = self.kernel._reads_ranks and sum(t.n_rows for t in tables) <= FIT_ROWS

    @property
    def notes(self) -> list[str]:
        return [*dict.fromkeys(self._notes), *notes_on_spellings(self._all, self._merged)]

    @property
    def n_ignored(self) -> int:
        return len(self._ignored)

    def __call__(self, column: int) -> Column:
        cells = np.concatenate([table.values[:, column] for table in self.tables])
        if column in self.categorical:
            labels, codes = interruptible(np.unique, cells, return_inverse=True)
            if labels.dtype.kind == "f" and (spelt := as_labels(labels)) is not labels:
                labels, places = np.unique(spelt, return_inverse=True)
                codes = places[codes]
            if not self.keep_missing and labels[-1] != labels[-1]:
                codes[codes == len(labels) - 1] = -1
            self._note_labels(column, codes[:: len(codes) // FIT_ROWS + 1])
            return _indicators(codes, labels, self.mismatch)
        first = self.tables[0]
        table = Table(cells[:, None], first.describe(column), keeps_missing=first.keeps_missing)
        order = _untied_order(cells) if self._shares else None
        if order is not None and self._untied is not None:
            model, ordered_codes = self._untied
            codes = np.empty_like(ordered_codes)
            codes[order] = ordered_codes
            return model._replace(codes=codes)
        found = self._numeric(table._replace(values=table.floats()), column)
        if order is not None:
            self._untied = found, found.codes[order]
        return found

    def _note_labels(self, column: int, codes: Array) -> None:
        if (share := unique_share(codes[codes >= 0])) >= MOSTLY_UNIQUE:
            self._notes.append(note_on_labels(self._all.describe(column), share >= UNIQUE_SHARE))
            self._ignored |= {column} if share >= UNIQUE_SHARE else set()

    def _numeric(self, table: Table, column: int) -> Column:
        missing = np.isnan(table.values[:, 0])
        n_missing = int(np.count_nonzero(missing))
        if n_missing == table.n_rows:
            self._notes.append(f"{self._all.describe(column)} is missing in every row")
            return _indicators(np.full(n_missing, self.keep_missing - 1), np.zeros(1), 1.0)
        present = table.rows(~missing) if n_missing else table
        values, counts = count_values(fitting_rows([present]), [present], 0)
        half = has_half(self.tables)
        values, highs, counts, _ = merge_spellings(values, counts, np.array([len(values)]), half)
        wide = np.flatnonzero(highs != values)
        self._merged += [(column, float(values[k]), float(highs[k])) for k in wide]
        runs = _runs(counts, LEVELS_PER_UNIT, ALL_LEVELS)
        first = np.flatnonzero(np.diff(runs, prepend=-1))
        last = np.append(first[1:], len(runs)) - 1
        ends = np.union1d(first, last)
        knots, flat = values[ends].astype(np.float64), np.array([[0.0, np.inf]])
        to_runs = Scores(np.array([0, len(ends)]), knots, runs[ends] + 0.5, flat)
        codes = to_runs(table.values, [0])[:, 0].astype(np.int32)
        ranks = np.cumsum(counts)
        middles = np.searchsorted(ranks, (ranks[first] - counts[first] + ranks[last]) / 2)
        levels = values[middles].astype(np.float64)
        groups = _runs(np.add.reduceat(counts, first), GROUPS_PER_UNIT, ALL_GROUPS)
        fitted_on = present._replace(keeps_missing=False)
        if n_missing:
            codes[missing] = len(levels) if self.keep_missing else -1
            if self.keep_missing:
                levels, groups = np.append(levels, np.nan), np.append(groups, groups[-1] + 1)
                fitted_on = table
        sizes = _count(codes, len(levels))

        kernel = fit_kernel(self.kernel, [fitted_on])
        features = _features(kernel, fitted_on._replace(values=levels[:, None]), sizes)
        if self.kernel._reads_ranks:
            return Column(codes, sizes, features, groups.astype(np.int32))
        resolved(kernel, [fitted_on])
        unit = float(np.abs(features).max()) or 1.0
        central = features[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
        squares = np.sort(sizes * (((features - central) / unit) ** 2).sum(axis=1))
        if len(levels) >= FLAT_DISTINCT and squares[:-1].sum() < RESOLVED_SHARE:
            raise rounding_would_decide(kernel, [fitted_on])
        return Column(codes, sizes, features / unit, groups.astype(np.int32), unit**2, None, False)
