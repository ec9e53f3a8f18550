"""The table that a screen returns."""

import dataclasses
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from kstat._utils import Array, check_count
from kstat.nulls._pvalues import benjamini_hochberg

NUMBERS = ("statistic", "alignment", "pvalue", "adjusted_pvalue", "log_pvalue", "n_rows")
SHOWN_ROWS = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScreenResult:
    """A table with one row per test, in the order of the columns. Frozen and picklable.

    Each field down to `n_rows` is an array with one entry per test. Printing shows the ten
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
    estimator
        "unbiased MMD²" or "unbiased HSIC".
    names, other_names
        All the columns that were screened: the axes of `matrix()`.
    notes
        What kstat noticed, in plain words, such as columns that it skipped.
    """

    statistic: Array
    alignment: Array
    pvalue: Array
    adjusted_pvalue: Array
    log_pvalue: Array
    n_rows: Array
    estimator: str
    names: tuple[Hashable, ...]
    other_names: tuple[Hashable, ...] | None
    _positions: Array  # [test, axis] in `names` and `other_names`
    _symmetric: bool = False
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in NUMBERS:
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
        return np.fromiter(self.names, object)[self._positions[:, 0]]

    @property
    def other(self) -> Array | None:
        if self.other_names is None:
            return None
        return np.fromiter(self.other_names, object)[self._positions[:, 1]]

    def __len__(self) -> int:
        return len(self.pvalue)

    def _field(self, name: str) -> Array:
        if name not in NUMBERS:
            raise ValueError(f"{name!r} is not a numeric field; choose from {list(NUMBERS)}")
        return getattr(self, name)

    def _rows(self, rows: Array) -> "ScreenResult":
        kept = {name: getattr(self, name)[rows] for name in (*NUMBERS, "_positions")}
        return dataclasses.replace(self, **kept)

    def top(self, count: int | None = None, *, by: str = "pvalue") -> "ScreenResult":
        """The `count` strongest tests, or all, strongest first.

        With millions of rows small differences are significant too: rank `by="statistic"`.
        """
        keys = self._field(by)
        keys = self.log_pvalue if by.endswith("pvalue") else -keys
        count = len(self) if count is None else check_count("count", count, 0)
        last = np.partition(keys, count)[count] if count < len(self) else np.inf
        some = np.flatnonzero(~(keys > last))
        return self._rows(some[np.lexsort((-self.statistic[some], keys[some]))[:count]])

    def significant(self, fdr: float = 0.05) -> "ScreenResult":
        """The discoveries at a false discovery rate of `fdr`, strongest first."""
        if not 0 < fdr <= 1:
            raise ValueError(f"fdr must be above 0 and at most 1, not {fdr!r}")
        return self._rows(np.flatnonzero(self.adjusted_pvalue <= fdr)).top()

    def matrix(self, field: str = "alignment") -> Array:
        """A field laid out as `names` by `other_names`, with NaN where there is no test.

        The pairs within one table fill both triangles. Two samples give a single column.
        """
        grid = np.full((len(self.names), len(self.other_names or [0])), np.nan)
        rows, columns = self._positions.T
        grid[rows, columns] = self._field(field)
        if self._symmetric:
            grid[columns, rows] = self._field(field)
        return grid

    def to_dict(self) -> dict[str, list[Any]]:
        """Each field as a list of plain values."""
        names = ("column", "other", *NUMBERS)
        return {name: v.tolist() for name in names if (v := getattr(self, name)) is not None}

    def to_frame(self, backend: Any = "pandas") -> Any:
        """The table as a data frame of "pandas", "polars" or "pyarrow"."""
        import narwhals as nw

        return nw.from_dict(self.to_dict(), backend=backend).to_native()

    def __repr__(self) -> str:
        shown = self.top(SHOWN_ROWS).to_dict()
        del shown["log_pvalue"]
        texts = []
        for name, cells in shown.items():
            layout = "{:,}" if name == "n_rows" else "{:.3g}"
            lines = [name, *map(layout.format if name in NUMBERS else str, cells)]
            align = str.rjust if name in NUMBERS else str.ljust
            texts.append([align(line, max(map(len, lines))) for line in lines])
        found = np.count_nonzero(self.adjusted_pvalue <= 0.05)
        title = (
            f"{len(self):,} test{'s' * (len(self) != 1)} of {self.estimator}, "
            f"{found:,} significant at a false discovery rate of .05"
        )
        more = [f"and {len(self) - SHOWN_ROWS:,} more"] * (len(self) > SHOWN_ROWS)
        more += [f"note: {note}" for note in self.notes]
        return "\n".join([title, *map("  ".join, zip(*texts, strict=True)), *more])
