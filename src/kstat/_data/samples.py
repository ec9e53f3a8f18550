"""Check the tables of one call against each other, and apply `nan_policy`."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat import _engine
from kstat._data.reading import Reader, Reads
from kstat._data.schema import match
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
    elif engine_for(values).known_finite(values):
        return None
    else:
        found = table.scan(functools.partial(_misses_cells, nan_policy))
    for outcome in found:
        if isinstance(outcome, ValueError):
            raise outcome
    return np.any(np.isnan(values), axis=1) if any(found) else None


def _most_missing(tables: Sequence[Table]) -> str:
    counts = [_engine.to_host(np.isnan(table.values).sum(axis=0)) for table in tables]
    table, count = max(zip(tables, counts, strict=True), key=lambda pair: pair[1].max())
    share = "all" if count.max() == table.n_rows else f"{count.max():,}"
    return f"{table.describe(int(count.argmax()))} is missing in {share} of them"


def without_rows(tables: Sequence[Table], missing: Array | None, min_rows: int) -> list[Table]:
    """Tables on the same rows, less the `missing` ones, with a note on which column misses most."""
    first, kept = tables[0], list(tables)
    if missing is not None and not first.keeps_missing:
        kept = [t._replace(values=engine_for(missing).compress(t.values, ~missing)) for t in tables]
        note = f"dropped {first.n_rows - kept[0].n_rows:,} of {first.n_rows:,} rows"
        kept[0] = kept[0]._replace(notes=(*first.notes, f"{note}: {_most_missing(tables)}"))
    if (count := kept[0].n_rows) < min_rows:
        cause = (
            f"; {kept[0].notes[-1]}. Leave it out, or pass nan_policy='keep'"
            if count < first.n_rows
            else ""
        )
        raise ValueError(
            f"{first.label} has {count} row{'s' * (count != 1)}"
            f"{' without missing cells' * bool(cause)}, but at least {min_rows} are needed{cause}"
        )
    return kept


def _on_one_engine(tables: list[Table], nan_policy: str) -> list[Table]:
    if any(not isinstance(table.values, np.ndarray) for table in tables):
        engine = engine_for(*(table.values for table in tables))
        tables = [table._replace(values=engine.adopt(table.values)) for table in tables]
    return [t._replace(keeps_missing=True) for t in tables] if nan_policy == "keep" else tables


class Passed(NamedTuple):
    """A table as it was passed, which labels given beside it must match."""

    label: str
    n_rows: int
    omitted: Array | None  # marks the rows that `nan_policy` dropped

    @staticmethod
    def of(table: Table, missing: Array | None) -> "Passed":
        return Passed(table.label, table.n_rows, None if table.keeps_missing else missing)


def read_samples(
    named: dict[str, Any],
    nan_policy: str,
    min_rows: int,
    reads: Reads | None = None,
    *,
    in_place: bool = False,
    passed: list[Passed] | None = None,
) -> tuple[list[Table], int]:
    """Samples of the same columns, and the number of rows omitted. See `Reader` for the options.

    An entry for each sample is added to `passed`.
    """
    check_nan_policy(nan_policy)
    reader = Reader(reads, in_place)
    tables = match(
        _on_one_engine([reader(data, label) for label, data in named.items()], nan_policy)
    )
    kept, omitted = [], 0
    for table in map(reader.without_unread, tables):
        kept += without_rows([table], missing := missing_rows(table, nan_policy), min_rows)
        omitted += len(table.values) - len(kept[-1].values)
        if passed is not None:
            passed.append(Passed.of(table, missing))
    return kept, omitted


def read_variables(
    named: dict[str, Any],
    nan_policy: str,
    min_rows: int,
    reads: Sequence[Reads | None] = (),
    *,
    in_place: bool = False,
    passed: list[Passed] | None = None,
) -> tuple[list[Table], int]:
    """Variables measured on the same rows, and the number of rows omitted."""
    check_nan_policy(nan_policy)
    tables = []
    for (label, data), own in zip(named.items(), [*reads, *[None] * len(named)], strict=False):
        reader = Reader(own, in_place)
        tables.append(reader.without_unread(reader(data, label)))
    if len({table.n_rows for table in tables}) > 1:
        counts = ", ".join(f"{table.label} has {table.n_rows:,}" for table in tables)
        raise ValueError(f"the variables must have the same number of rows, but {counts}")
    tables = _on_one_engine(tables, nan_policy)
    flags = [rows for table in tables if (rows := missing_rows(table, nan_policy)) is not None]
    missing = functools.reduce(np.logical_or, flags) if flags else None
    kept = without_rows(tables, missing, min_rows)
    if passed is not None:
        passed.append(Passed.of(tables[0], missing))
    return kept, tables[0].n_rows - kept[0].n_rows


def label_samples(samples: Sequence[Any]) -> dict[str, Any]:
    return {"xy"[k] if k < 2 else f"sample {k + 1}": data for k, data in enumerate(samples)}
