"""What kernels of raw numbers ask of a table."""

from typing import Any

import numpy as np

from kstat._data import Table
from kstat._engine import BYTE_FEATURES
from kstat._utils import Array
from kstat.kernels._base import GLANCED_ROWS, Kernel


def numeric_values(table: Table, kernel: Kernel, *, narrow: bool = False) -> Array:
    """The table for a kernel that knows neither categories nor missing cells.

    If `narrow`, wide rows of bytes stay bytes, as `Points` may hold them.
    """
    name, table = type(kernel).__name__.lstrip("_"), kernel._arranged(table)
    if table.categorical:
        raise TypeError(
            f"{table.describe(table.categorical[0])} is categorical, but {name} needs numbers; "
            f"use the default kernel, or {name}().on(numeric) * Delta().on(categorical)"
        )
    is_wide = narrow and table.n_columns >= BYTE_FEATURES and type(table.values) is np.ndarray
    if is_wide and table.values.itemsize == 1:
        return table.values
    values = table.floats()
    if table.keeps_missing and (missing := np.isnan(values).any(axis=0)).any():
        raise ValueError(
            f"{table.describe(int(missing.argmax()))} has missing cells, which {name} cannot keep; "
            "use the default kernel, or nan_policy='omit'"
        )
    return values


def spread_over_columns(name: str, value: Any, table: Table, kernel: Kernel) -> tuple[float, ...]:
    """One number for each column of `numeric_values`. A vector's components may share theirs."""
    if not isinstance(value, tuple):
        return (value,) * table.n_columns
    if len(value) == table.n_columns:
        return value
    if len(value) != len(spans := kernel._arranged(table).column_spans()):
        raise ValueError(
            f"{name} has {len(value)} values, but {table.label} has "
            f"{len(spans)} columns; give one number, or one for each column"
        )
    return tuple(one for one, span in zip(value, spans, strict=True) for _ in span)


def check_numbers(table: Table, reader: str) -> None:
    """Labels are kept only as hashes, which a user's function would take for measurements."""
    if table.categorical:
        raise TypeError(
            f"{table.describe(table.categorical[0])} is categorical, but {reader} is given only "
            "numbers; pass your own codes for the labels, or leave the column to Delta().on(...)"
        )


def may_hold_huge_cells(table: Table) -> bool:
    """For a kernel that ignores shifts and scale: False if float64 surely resolves these rows."""
    values = table.values
    if not isinstance(values, np.ndarray) or values.dtype != np.float64 or len(values) < 4:
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        span, some = values.max() - values.min(), values[:GLANCED_ROWS]
        gaps = np.sort(np.abs(some[1:] - some[:-1]).max(axis=1))
    return not 1e-15 < span < 1e4 * gaps[len(gaps) // 2]
