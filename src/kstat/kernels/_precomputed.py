"""A kernel whose values the user has already worked out."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._data import Table, read_samples
from kstat._engine import Operation, Points, Step
from kstat._utils import Array, check_flag, check_positive, chunks
from kstat.kernels._base import Kernel
from kstat.kernels._columns import numeric_values
from kstat.kernels._radial import LOG2_E, MEDIAN_ROWS
from kstat.kernels._rows import fitting_rows, median_distance, representative_rows

ASYMMETRY = 1e-5  # of the largest entry: what rounding in float32 may leave
CHECKED_CELLS = 2**20


def _checked(matrix: Any, distances: bool) -> Array:
    (table,), _ = read_samples({"matrix": matrix}, "raise", 1)
    values = table.floats().view()
    values.flags.writeable = False
    if table.categorical or table.n_rows != table.n_columns:
        raise ValueError(f"matrix must be a square of numbers, not of shape {values.shape}")
    slack = ASYMMETRY * max(values.max(), -values.min())
    for rows in chunks(len(values), CHECKED_CELLS // len(values) + 1):
        if np.abs(values[rows] - values[:, rows].T).max() > slack:
            raise ValueError("matrix must be symmetric, with a row and a column for each item")
    hollow = np.abs(values.diagonal()).max() <= slack
    if distances and (not hollow or values.min() < -slack):
        raise ValueError("distances must be 0 on the diagonal, and never negative")
    if not distances and hollow and slack:
        raise ValueError("matrix is 0 on its diagonal, so it is no kernel; pass distances=True")
    return values


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Precomputed(Kernel):
    """A given matrix of kernel values or of distances. The samples are then its row numbers.

    Use it for text, graphs or anything else that only you can compare.

    Parameters
    ----------
    matrix : array_like
        Square and symmetric, over all the items of all the samples. A float array is not copied, so
        leave it unchanged while the kernel is in use.
    distances : bool
        Whether it holds distances r. The kernel is then exp(−r²/2σ²).
    bandwidth : float, optional
        σ, only with `distances=True`. The default is the median nonzero distance between the rows
        tested.

    Notes
    -----
    For a test of independence, pass `range(n)` as the variable that the matrix describes. A stream
    or baseline with this kernel can be pickled, but not saved.

    Examples
    --------
    Are the first six words as long as the last six?

    >>> words = "to be or not to be that question whether nobler fortune suffer".split()
    >>> gaps = [[abs(len(a) - len(b)) for a in words] for b in words]
    >>> kernel = kstat.kernels.Precomputed(gaps, distances=True)
    >>> round(kstat.mmd_test(range(6), range(6, 12), kernel=kernel, rng=0).pvalue, 3)
    0.002
    """

    matrix: Any
    distances: bool = dataclasses.field(default=False, kw_only=True)
    bandwidth: float | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set(matrix=_checked(self.matrix, check_flag("distances", self.distances)))
        if self.bandwidth is not None and not self.distances:
            raise ValueError("bandwidth applies only with distances=True")
        if self.bandwidth is not None:
            self._set(bandwidth=check_positive("bandwidth", self.bandwidth))

    @property
    def _is_fitted(self) -> bool:
        return self.bandwidth is not None or not self.distances

    def _row_numbers(self, table: Table) -> Array:
        values, count = numeric_values(table, self).astype(np.float64), len(self.matrix)
        if table.n_columns > 1 or ((values % 1 != 0) | (values < 0) | (values >= count)).any():
            raise ValueError(
                f"under Precomputed, {table.label} must be one column of the matrix's row "
                f"numbers, from 0 to {count - 1:,}, such as range({count})"
            )
        return values

    def _entries(self, a: Array, b: Array) -> Array:
        return self.matrix[a.astype(np.intp), b.astype(np.intp).T].astype(np.float64)

    def _lookup(self, table: Table) -> Points:
        return Points((Step(Operation.GIVEN, function=self._entries),), (self._row_numbers(table),))

    def _squares(self, table: Table) -> Points:
        return self._lookup(table).apply("power", 0.0, 2)

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        if self._is_fitted:
            return self
        chosen, fitted = fitting_rows(tables), copy.copy(self)
        if chosen.n_rows > MEDIAN_ROWS:
            chosen = chosen.rows(representative_rows(self._row_numbers(chosen), MEDIAN_ROWS))
        fitted._set(bandwidth=median_distance(tables, chosen, self._squares))
        return fitted

    def _embed(self, table: Table) -> Points:
        if self.bandwidth is None:
            return self._lookup(table)
        return self._squares(table).apply("exponential", -LOG2_E / 2 / self.bandwidth**2)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Precomputed) or repr(self) != repr(other):
            return False
        return self.matrix is other.matrix or np.array_equal(self.matrix, other.matrix)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        options = f", distances=True, bandwidth={self.bandwidth!r}" * self.distances
        return f"Precomputed(<{len(self.matrix):,} items>{options})"
