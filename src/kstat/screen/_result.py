"""The table that a screen returns."""

import dataclasses
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from kstat._result_table import SHOWN_ROWS, ResultTable
from kstat._utils import Array, check_count, chunks
from kstat.nulls._pvalues import benjamini_hochberg

NUMBERS = ("statistic", "alignment", "pvalue", "adjusted_pvalue", "log_pvalue", "n_rows")
EFFECTS = ("effect_size", "effect_low", "effect_high")


def _order_statistic(keys: Array, rank: int) -> float:
    """In chunks, since a copy of a large screen's field would set its peak memory."""
    least = keys[:rank]
    for some in chunks(len(keys) - rank, max(2**16, rank)):
        least = np.partition(np.r_[least, keys[rank:][some]], rank)[: rank + 1]
    return least[rank]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScreenResult(ResultTable):
    """A table with one row per test, in the order of the columns. Frozen and picklable.

    Each field down to `effect_high` is an array with one entry per test. Printing shows the ten
    strongest tests.

    Attributes
    ----------
    column, other
        The names of the columns tested, or their positions if they have none. `other` is None for
        two samples.
    statistic
        The estimate that `estimator` names. NaN if omitting missing cells left too few rows.
    alignment
        An effect size of at most 1, about 0 under the null: the unbiased `kstat.cka` of the two
        columns, or of the column and the sample that each row came from.
    pvalue, log_pvalue
        The level is approximate. `pvalue` is never 0, and its natural logarithm is not clamped.
    adjusted_pvalue
        By Benjamini and Hochberg's method, over all the tests of the screen. Keeping those at or
        below α holds the false discovery rate at α.
    n_rows
        The rows used; for two samples, in both together.
    effect_size, effect_low, effect_high
        For two samples, the column's effect as in `kstat.TestResult`, and its 95% interval. The
        limits are NaN if the rows are not independent.
    estimator
        "unbiased MMD²" or "unbiased HSIC".
    names, other_names
        All the columns that were screened: the axes of `matrix()`.
    notes
        What kstat noticed, in plain words, such as columns that it skipped.

    Notes
    -----
    For two samples, `alignment` depends on the ratio of their sizes; `effect_size` is the better
    measure there. A test with too few cells has a p-value of 1.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> result = kstat.screen.two_sample(x, y + [0, 0.5, 1])
    >>> result.top().column.tolist(), result.top().effect_size.round(1)
    ([2, 1, 0], array([0.9, 0.4, 0. ]))
    """

    statistic: Array
    alignment: Array
    pvalue: Array
    adjusted_pvalue: Array
    log_pvalue: Array
    n_rows: Array
    effect_size: Array | None = None
    effect_low: Array | None = None
    effect_high: Array | None = None
    estimator: str
    names: tuple[Hashable, ...]
    other_names: tuple[Hashable, ...] | None
    _positions: Array  # [test, axis] in `names` and `other_names`
    _symmetric: bool = False
    notes: tuple[str, ...] = ()

    _listed, _beside = ("column", "other", *NUMBERS, *EFFECTS), ("_positions",)

    @property
    def _numbers(self) -> tuple[str, ...]:
        return NUMBERS if self.effect_size is None else NUMBERS + EFFECTS

    def __post_init__(self) -> None:
        for name in self._numbers:
            getattr(self, name).flags.writeable = False

    @staticmethod
    def _from_tails(log_pvalue: Array, **fields: Any) -> "ScreenResult":
        adjusted = benjamini_hochberg(log_pvalue)
        pvalue = np.exp(log_pvalue)
        np.maximum(pvalue, sys.float_info.min, out=pvalue)
        return ScreenResult(
            pvalue=pvalue, adjusted_pvalue=adjusted, log_pvalue=log_pvalue, **fields
        )

    @property
    def column(self) -> Array:
        """The column of each test, by name or position."""
        return np.fromiter(self.names, object)[self._positions[:, 0]]

    @property
    def other(self) -> Array | None:
        """The second column of each pair; None for two samples."""
        if self.other_names is None:
            return None
        return np.fromiter(self.other_names, object)[self._positions[:, 1]]

    def _field(self, name: str) -> Array:
        if name not in self._numbers:
            raise ValueError(f"{name!r} is not a numeric field; choose from {list(self._numbers)}")
        return getattr(self, name)

    def top(self, count: int | None = None, *, by: str = "pvalue") -> "ScreenResult":
        """The strongest tests.

        Parameters
        ----------
        count
            How many; None means all.
        by
            A numeric field: the smallest p-values come first, or the largest of any other. With
            millions of rows tiny differences are significant, so try "effect_size" or "statistic".

        Returns
        -------
        ScreenResult
            Those rows, strongest first.
        """
        keys = self._field(by)
        keys = self.log_pvalue if by.endswith("pvalue") else -keys
        count = len(self) if count is None else check_count("count", count, 0)
        last = _order_statistic(keys, count) if count < len(self) else np.inf
        some = np.flatnonzero(~(keys > last))
        return self._rows(some[np.lexsort((-self.statistic[some], keys[some]))[:count]])

    def significant(self, fdr: float = 0.05) -> "ScreenResult":
        """The tests whose adjusted p-value is at most `fdr`.

        Parameters
        ----------
        fdr
            The false discovery rate: the expected share of false alarms among those returned.

        Returns
        -------
        ScreenResult
            Those rows, strongest first.
        """
        return self._discoveries(fdr).top()

    def matrix(self, field: str = "alignment") -> Array:
        """A field laid out as `names` by `other_names`, as for a heat map.

        Parameters
        ----------
        field
            A numeric field, such as "alignment" or "adjusted_pvalue".

        Returns
        -------
        ndarray
            NaN where there is no test. The pairs within one table fill both triangles. Two samples
            give a single column.

        Examples
        --------
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> kstat.screen.independence(np.c_[x, x + noise, noise]).matrix().round(1) + 0
        array([[nan, 0.4, 0. ],
               [0.4, nan, 0.3],
               [0. , 0.3, nan]])
        """
        grid = np.full((len(self.names), len(self.other_names or [0])), np.nan)
        rows, columns = self._positions.T
        grid[rows, columns] = self._field(field)
        if self._symmetric:
            grid[columns, rows] = self._field(field)
        return grid

    def __repr__(self) -> str:
        what = f"test{'s' * (len(self) != 1)} of {self.estimator}"
        return self._text(what, self.top(SHOWN_ROWS), ["log_pvalue", *EFFECTS[1:]])
