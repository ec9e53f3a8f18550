"""Check the tables of one call against each other, and apply `nan_policy`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data.reading import read_table
from kstat._data.table import CHUNK_CELLS, Table
from kstat._engine import engine_for
from kstat._utils import Array, check_nan_policy


def _misses_cells(nan_policy: str, chunk: Table, start: int) -> bool | ValueError:
    """An error is returned, so that the first row's can be raised whatever the order of work."""
    if _engine.all_finite(values := chunk.floats()):
        return False
    forbidden = ~np.isfinite(values) if nan_policy == "raise" else np.isinf(values)
    if not forbidden.any():
        return True
    row, column = divmod(int(forbidden.argmax()), chunk.n_columns)
    where = f"{chunk.describe(column)}, row {start + row},"
    if np.isinf(values[row, column]):
        return ValueError(f"{where} is infinite; clip it, or set it to NaN and pass nan_policy")
    return ValueError(
        f"{where} is missing (NaN, null or masked); pass nan_policy='omit' to drop such "
        "rows, or nan_policy='keep' to treat missing as a value"
    )


def missing_rows(table: Table, nan_policy: str) -> Array | None:
    """Which rows have a missing cell, if any does. Raises for cells that the policy forbids."""
    values = table.values
    if values.dtype.kind != "f":
        return None
    if isinstance(values, np.ndarray) and values.size <= CHUNK_CELLS:  # spares small calls a scan
        found = [_misses_cells(nan_policy, table, 0)]
    else:
        found = table.scan(functools.partial(_misses_cells, nan_policy))
    for outcome in found:
        if isinstance(outcome, ValueError):
            raise outcome
    return np.any(np.isnan(values), axis=1) if any(found) else None


def _read_all(named: dict[str, Any], nan_policy: str, in_place: bool) -> list[Table]:
    check_nan_policy(nan_policy)
    tables = [read_table(data, label, in_place) for label, data in named.items()]
    if any(not isinstance(table.values, np.ndarray) for table in tables):
        engine = engine_for(*(table.values for table in tables))
        tables = [table._replace(values=engine.adopt(table.values)) for table in tables]
    return [t._replace(keeps_missing=True) for t in tables] if nan_policy == "keep" else tables


def without_rows(table: Table, missing: Array | None, min_rows: int) -> Table:
    if missing is None or table.keeps_missing:
        kept = table
    else:
        kept = table._replace(values=engine_for(missing).compress(table.values, ~missing))
    if kept.n_rows < min_rows:
        after = " without missing cells" * (kept.n_rows < table.n_rows)
        raise ValueError(
            f"{table.label} has {kept.n_rows} row{'s' * (kept.n_rows != 1)}{after}, "
            f"but at least {min_rows} are needed"
        )
    return kept


def match_kinds(tables: list[Table]) -> list[Table]:
    coded = tuple(sorted({k for table in tables for k in table.categorical}))
    others = " or ".join(table.label for table in tables if table.categorical)
    return [table.with_kinds(coded, others) for table in tables]


def read_samples(
    named: dict[str, Any], nan_policy: str, min_rows: int, *, in_place: bool = False
) -> tuple[list[Table], int]:
    """Samples of the same columns, and the number of rows omitted.

    With `in_place` the rows stay with their engine. Otherwise they come to main memory.
    """
    tables = _read_all(named, nan_policy, in_place)
    first = next((table for table in tables if table.names), tables[0])
    if first.names or any(table.n_columns != first.n_columns for table in tables):
        tables = [table.matched_to(first.names, first.n_columns, first.label) for table in tables]
    if any(table.categorical for table in tables):
        tables = match_kinds(tables)
    kept, omitted = [], 0
    for table in tables:
        kept.append(without_rows(table, missing_rows(table, nan_policy), min_rows))
        omitted += len(table.values) - len(kept[-1].values)
    return kept, omitted


def read_variables(
    named: dict[str, Any], nan_policy: str, min_rows: int, *, in_place: bool = False
) -> tuple[list[Table], int]:
    """Variables measured on the same rows, and the number of rows omitted."""
    tables = _read_all(named, nan_policy, in_place)
    if len({table.n_rows for table in tables}) > 1:
        counts = ", ".join(f"{table.label} has {table.n_rows:,}" for table in tables)
        raise ValueError(f"the variables must have the same number of rows, but {counts}")
    flags = [rows for table in tables if (rows := missing_rows(table, nan_policy)) is not None]
    missing = functools.reduce(np.logical_or, flags) if flags else None
    kept = [without_rows(table, missing, min_rows) for table in tables]
    return kept, tables[0].n_rows - kept[0].n_rows


def label_samples(samples: Sequence[Any]) -> dict[str, Any]:
    return {"xy"[k] if k < 2 else f"sample {k + 1}": data for k, data in enumerate(samples)}
