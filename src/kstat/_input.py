"""Read and check what users pass. Everything above this file sees only `Table`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat import _cpu, _dask
from kstat._checks import check_nan_policy
from kstat._dask import in_dask
from kstat._points import Array
from kstat._reading import read_table
from kstat._table import CHUNK_CELLS, Table, pool

__all__ = ["Table", "label_samples", "pool", "read_samples", "read_variables"]


def _is_finite(table: Table) -> bool:
    if table.values.dtype.kind != "f":
        return True
    if table.values.size <= CHUNK_CELLS:
        return _cpu.all_finite(table.floats())
    return all(_cpu.all_finite(chunk.floats()) for chunk in table.chunks())


def _check_block(fields: Any, nan_policy: str, block: Array, start: int) -> bool | ValueError:
    """Whether it misses a cell. An error is returned, so that the first row's can be raised."""
    try:
        return missing_rows(Table(block, *fields), nan_policy, start) is not None
    except ValueError as error:
        return error


def _missing_in_dask(table: Table, nan_policy: str) -> Any:
    if table.values.dtype.kind != "f":
        return None
    found = _dask.scan(table.values, functools.partial(_check_block, table[1:], nan_policy))
    for outcome in found:
        if isinstance(outcome, ValueError):
            raise outcome
    return np.any(np.isnan(table.values), axis=1) if any(found) else None


def missing_rows(table: Table, nan_policy: str, start: int = 0) -> Array | None:
    """Which rows have a missing cell, if any does. Raises for cells that the policy forbids."""
    if in_dask(table.values):
        return _missing_in_dask(table, nan_policy)
    if _is_finite(table):
        return None
    found = []
    for chunk in table.chunks():
        values = chunk.floats()
        forbidden = ~np.isfinite(values) if nan_policy == "raise" else np.isinf(values)
        if forbidden.any():
            row, column = divmod(int(forbidden.argmax()), table.n_columns)
            where = f"{table.describe(column)}, row {start + row},"
            if np.isinf(values[row, column]):
                raise ValueError(
                    f"{where} is infinite; clip it, or set it to NaN and pass nan_policy"
                )
            raise ValueError(
                f"{where} is missing (NaN, null or masked); pass nan_policy='omit' to drop such "
                "rows, or nan_policy='keep' to treat missing as a value"
            )
        found.append(np.isnan(values).any(axis=1))
        start += chunk.n_rows
    return np.concatenate(found)


def _place(tables: list[Table]) -> list[Table]:
    """All in Dask if one is."""
    if any(in_dask(table.values) for table in tables):
        return [table._replace(values=_dask.by_rows(table.values)) for table in tables]
    return tables


def _read_all(named: dict[str, Any], nan_policy: str, dask: bool) -> list[Table]:
    check_nan_policy(nan_policy)
    tables = _place([read_table(data, label, dask) for label, data in named.items()])
    return [t._replace(keeps_missing=True) for t in tables] if nan_policy == "keep" else tables


def without_rows(table: Table, missing: Array | None, min_rows: int) -> Table:
    if missing is None or table.keeps_missing:
        kept = table
    elif in_dask(missing):
        kept = table._replace(values=_dask.keep(table.values, ~missing))
    else:
        kept = table.rows(~missing)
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
    named: dict[str, Any], nan_policy: str, min_rows: int, *, dask: bool = False
) -> tuple[list[Table], int]:
    """Samples of the same columns, and the number of rows omitted."""
    tables = _read_all(named, nan_policy, dask)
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
    named: dict[str, Any], nan_policy: str, min_rows: int, *, dask: bool = False
) -> tuple[list[Table], int]:
    """Variables measured on the same rows, and the number of rows omitted."""
    tables = _read_all(named, nan_policy, dask)
    if len({table.n_rows for table in tables}) > 1:
        counts = ", ".join(f"{table.label} has {table.n_rows:,}" for table in tables)
        raise ValueError(f"the variables must have the same number of rows, but {counts}")
    flags = [rows for table in tables if (rows := missing_rows(table, nan_policy)) is not None]
    missing = functools.reduce(np.logical_or, flags) if flags else None
    kept = [without_rows(table, missing, min_rows) for table in tables]
    return kept, tables[0].n_rows - kept[0].n_rows


def label_samples(samples: Sequence[Any]) -> dict[str, Any]:
    return {"xy"[k] if k < 2 else f"sample {k + 1}": data for k, data in enumerate(samples)}
