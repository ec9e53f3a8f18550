"""The table of many windows, and the splitting of a frame into them."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from kstat._data import Passed
from kstat._data.cells import is_missing
from kstat._data.labels import kept_labels
from kstat._engine import to_host
from kstat._result import TestResult
from kstat._result_table import SHOWN_ROWS, ResultTable
from kstat._utils import Array, check_count
from kstat._views.samples import WHOLE_VIEWS


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupResult(ResultTable):
    """A table with a row for each group or period, in the order of their labels.

    Each field down to `finding` is an array with one entry per group. A group has NaN if it is
    left with one row or none.

    Attributes
    ----------
    group, n_rows
        The label, and the rows used.
    effect_size, effect_low, effect_high
        As in `kstat.TestResult`, with a 95% interval.
    pvalue, adjusted_pvalue
        The second is by Benjamini and Hochberg's method: keeping those at or below α holds the
        false discovery rate at α.
    finding
        The leading one in words, or "" if `pvalue` is above .05.
    columns, column_effects
        The columns' names, and each one's effect size as [group, column].
    margin
        The effect that the p-values are for exceeding, or None.
    notes
        What kstat noticed, in plain words.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1200, 2))
    >>> y[900:, 1] += 0.8
    >>> table = kstat.Baseline(x).test_groups(y, by=np.repeat(["a", "b", "c", "d"], 300))
    >>> table.top(1).group.tolist(), table.top(1).column_effects.round(1)
    (['d'], array([[0. , 0.9]]))
    """

    group: Array
    n_rows: Array
    effect_size: Array
    effect_low: Array
    effect_high: Array
    pvalue: Array
    adjusted_pvalue: Array
    finding: Array
    columns: tuple[Hashable, ...]
    column_effects: Array
    margin: float | None = None
    notes: tuple[str, ...] = ()

    _listed = (
        "group", "n_rows", "effect_size", "effect_low", "effect_high", "pvalue", "adjusted_pvalue",
        "finding",
    )  # fmt: skip
    _beside = ("column_effects",)

    def top(self, count: int | None = None) -> "GroupResult":
        """The strongest groups: by p-value, and then by effect.

        Parameters
        ----------
        count
            How many; None means all.

        Returns
        -------
        GroupResult
            Those rows, strongest first.
        """
        count = None if count is None else check_count("count", count, 0)
        return self._rows(np.lexsort((-self.effect_size, self.pvalue))[:count])

    def significant(self, fdr: float = 0.05) -> "GroupResult":
        """The groups whose adjusted p-value is at most `fdr`.

        Parameters
        ----------
        fdr
            The false discovery rate: the expected share of false alarms among those returned.

        Returns
        -------
        GroupResult
            Those rows, strongest first.
        """
        return self._discoveries(fdr).top()

    def __repr__(self) -> str:
        shown = self if len(self) <= SHOWN_ROWS else self.top(SHOWN_ROWS)
        return self._text(f"group{'s' * (len(self) != 1)}", shown, ())


def take_labels(frame: Any, **given: Any) -> tuple[Any, dict[str, Any]]:
    """The frame without the columns that some arguments name, and those arguments as arrays."""
    named = {role: name for role, name in given.items() if name is not None and np.ndim(name) == 0}
    if not named:
        return frame, given
    import narwhals as nw

    table = nw.from_native(frame, eager_only=True, pass_through=True)
    for role, name in named.items():
        if not isinstance(table, nw.DataFrame) or name not in table.columns:
            known = (
                f"its columns are {table.columns}" if hasattr(table, "columns") else "it has none"
            )
            raise ValueError(
                f"{role}={name!r} names no column: {known}. Pass a name, or a label for each row"
            )
    columns = {role: table.get_column(name) for role, name in named.items()}
    if "by" in columns and getattr(columns["by"].dtype, "time_zone", None):
        local = columns["by"].dt.replace_time_zone(None)  # NumPy would show them in UTC
        if local.n_unique() == columns["by"].n_unique():
            columns["by"] = local
    labels = {role: column.to_numpy() for role, column in columns.items()}
    return table.drop([*{*named.values()}]).to_native(), given | labels


def split(by: Any, passed: Passed) -> tuple[Array, Array, Array]:
    """The labels in order, the rows group by group, and the groups' sizes.

    A group whose rows were all omitted stays, so that an outage does not pass unseen.
    """
    labels = kept_labels(by, "by", passed)
    n_kept = len(labels)
    if passed.omitted is not None:
        lost = np.ma.asarray(by).ravel()[to_host(passed.omitted)].compressed()
        lost = lost[[not is_missing(one) for one in lost] if lost.dtype == object else lost == lost]
        labels = np.concatenate([labels, lost.astype(labels.dtype)])
    if labels.dtype == object:  # which sorts too slowly, and may be of several types
        places: dict[Any, int] = {}
        of_row = np.array([places.setdefault(label, len(places)) for label in labels.tolist()])
        order = sorted(places, key=lambda label: (isinstance(label, str), label))
        of_row = np.argsort([places[label] for label in order])[of_row]
        groups = np.fromiter(order, object, len(order))
    else:
        groups, of_row = np.unique(labels, return_inverse=True)
    if groups.dtype.kind == "M":  # nanoseconds would be listed as integers
        days = groups.astype("datetime64[D]")
        groups = days if (days == groups).all() else groups.astype("datetime64[us]")
    of_row = of_row[:n_kept]
    return groups, np.argsort(of_row, kind="stable"), np.bincount(of_row, minlength=len(groups))


def row_of(result: TestResult) -> tuple[list[float], str]:
    """The effect, its limits, the p-value and its logarithm; and the finding."""
    has_interval = result.effect_scale is not None and result.standard_error is not None
    limits = result.effect_interval() if has_interval else (math.nan, math.nan)
    effect = math.nan if result.effect_size is None else result.effect_size
    # That the samples differ as a whole says least, so any other finding leads.
    leading = min(result.findings, key=lambda one: one.view in WHOLE_VIEWS, default="")
    return [effect, *limits, result.pvalue, result.log_pvalue], str(leading)
