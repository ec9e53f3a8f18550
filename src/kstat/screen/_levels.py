"""The work done once per column: a level for each row, and the kernel's features of each level."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from kstat import _cpu
from kstat._input import Table, pool
from kstat._points import Array
from kstat.gram import _door
from kstat.gram._lowrank import pivoted_cholesky
from kstat.kernels import Auto, Delta, Kernel
from kstat.kernels._auto import MISMATCH
from kstat.kernels._choice import centred_points, settle
from kstat.kernels._median import FIT_ROWS, fitting_rows, hash_rows
from kstat.kernels._scores import count_values

ALL_LEVELS = 256  # a column with more distinct numbers is rounded...
LEVELS_PER_UNIT = 32  # ...to this grid of normal scores, which loses 1e-4 of their variance
ALL_GROUPS = 16  # the tail's correction works on a coarser grid
GROUPS_PER_UNIT = 3
MAX_RANK = 64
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
    return np.r_[0, np.cumsum(np.diff(np.floor(scores * per_unit)) > 0)]


def _features(kernel: Kernel, levels: Table, counts: Array) -> Array:
    """The leading principal components, over the column's rows."""
    points = centred_points(kernel, levels)
    # Centring on one level makes a kernel such as −distance positive semidefinite.
    usual = int(counts.argmax())
    against = _door.matrix(points[usual : usual + 1], points)[0, 0]
    points = points.minus_offsets(against - against[usual] / 2)
    factor = pivoted_cholesky(points, MAX_RANK, 1e-9, np.random.default_rng(0)).features
    if not factor.size:
        return np.zeros((len(counts), 1))
    factor = factor - np.einsum("i,ij->j", counts / counts.sum(), factor)
    weighted = factor.T * np.sqrt(counts)
    variances, axes = np.linalg.eigh(_door.matmul(weighted, weighted))
    return _door.matmul(factor, axes.T[variances >= SMALLEST_EIGENVALUE * abs(variances[-1])])


class Coder:
    """Codes the columns of some matched samples, laid end to end."""

    def __init__(self, tables: Sequence[Table], kernel: Any, keep_missing: bool) -> None:
        self.tables, self.keep_missing = tables, keep_missing
        self.categorical = set(tables[0].categorical)
        self.kernel = Auto() if kernel is None else kernel
        self.mismatch = -math.expm1(-0.5)  # under Auto, a mismatch is the median distance
        if isinstance(kernel, Auto):
            if kernel.layout is not None:
                raise ValueError("kernel is fitted on each column, so pass Auto() unfitted")
            self.categorical.update(tables[0].locate(kernel.categorical))
            self.kernel = Auto(bandwidth=kernel.bandwidth)
            if kernel.bandwidth is not None:
                self.mismatch = -math.expm1(-MISMATCH / (2 * kernel.bandwidth**2))
        elif isinstance(kernel, Delta):
            self.categorical, self.mismatch = set(range(tables[0].n_columns)), 1.0
        elif not isinstance(self.kernel, Kernel):
            settle(kernel, tables)  # raises
        self._untied: dict[tuple[int, int], Array] = {}

    def __call__(self, column: int) -> Column:
        parts = [table.columns([column]) for table in self.tables]
        if column in self.categorical:
            labels, codes = np.unique(pool(parts).values[:, 0], return_inverse=True)
            if not self.keep_missing and labels[-1] != labels[-1]:
                codes[codes == len(labels) - 1] = -1
            return _indicators(codes, labels, self.mismatch)
        whole = pool(parts)._replace(label=self.tables[0].describe(column), names=None)
        return self._numeric(whole._replace(values=whole.floats()))

    def _numeric(self, table: Table) -> Column:
        missing = np.isnan(table.values[:, 0])
        n_missing = int(np.count_nonzero(missing))
        if n_missing == table.n_rows:
            return _indicators(np.full(n_missing, self.keep_missing - 1), np.zeros(1), 1.0)
        present = table.rows(~missing) if n_missing else table
        values, counts = count_values(fitting_rows([present]), [present], 0)
        runs = _runs(counts, LEVELS_PER_UNIT, ALL_LEVELS)
        first = np.flatnonzero(np.diff(runs, prepend=-1))
        last = np.append(first[1:], len(runs)) - 1
        ends = np.union1d(first, last)
        places = _cpu.interpolate(
            table.values,
            np.array([0]),
            np.array([0, len(ends)]),
            values[ends].astype(np.float64),
            runs[ends] + 0.5,
            np.array([[0.0, np.inf]]),
        )
        codes = places[:, 0].astype(np.int32)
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

        # Auto sees only ranks, so columns without ties share their features.
        shared = isinstance(self.kernel, Auto) and len(values) == present.n_rows <= FIT_ROWS
        features = self._untied.get(key := (present.n_rows, fitted_on.n_rows)) if shared else None
        if features is None:
            kernel = settle(self.kernel, [fitted_on])
            features = _features(kernel, fitted_on._replace(values=levels[:, None]), sizes)
            if shared:
                self._untied[key] = features
        bounded = isinstance(self.kernel, Auto)
        return Column(codes, sizes, features, groups.astype(np.int32), bounded=bounded)
