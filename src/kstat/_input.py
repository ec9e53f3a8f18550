"""Read and check what users pass. Everything above this file sees only `Table`."""

import decimal
import functools
import hashlib
import numbers
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._device import on_gpu, to_gpu, to_host
from kstat._engines import engine_for
from kstat._options import require_memory, settings
from kstat._points import Array

NAN_POLICIES = ("raise", "omit", "keep")
CHUNK_CELLS = 2**22
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Table(NamedTuple):
    """One checked sample.

    `values` is 2-D and may be the user's own array, of any real dtype: never write to it. A
    categorical column holds a 52-bit hash of each label, so batches need no shared dictionary.
    A missing cell is NaN, and occurs only if `keeps_missing`.
    """

    values: Array
    label: str
    names: tuple[Hashable, ...] | None = None
    categorical: tuple[int, ...] = ()
    keeps_missing: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])

    def floats(self) -> Array:
        """The values in the precision that they are computed in."""
        values = self.values
        if values.dtype in _FLOATS and getattr(values.flags, "aligned", True):
            return values
        require_memory(8.0 * values.size, f"{self.label} as floating-point numbers")
        single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
        return values.astype(np.float32 if single else np.float64)

    def on_host(self) -> "Table":
        return self._replace(values=to_host(self.values))

    def rows(self, which: slice | Array) -> "Table":
        return self._replace(values=self.values[which])

    def chunks(self) -> Iterator["Table"]:
        step = max(CHUNK_CELLS * (64 if on_gpu(self.values) else 1) // self.n_columns, 1)
        if self.n_rows <= step:
            yield self
        else:
            yield from (self.rows(slice(at, at + step)) for at in range(0, self.n_rows, step))

    def columns(self, positions: Sequence[int]) -> "Table":
        positions = list(positions)
        if positions == list(range(self.n_columns)):
            return self
        return self._replace(
            values=self.values[:, positions],
            names=self.names and tuple(self.names[k] for k in positions),
            categorical=tuple(at for at, k in enumerate(positions) if k in self.categorical),
        )

    def describe(self, column: int) -> str:
        if self.names is None and self.n_columns == 1:
            return self.label
        return f"column {self.names[column] if self.names else column!r} of {self.label}"

    def locate(self, columns: Sequence[Hashable]) -> list[int]:
        """Positions of columns given by name or, failing that, by position."""
        found = []
        for column in columns:
            if self.names is not None and column in self.names:
                found.append(self.names.index(column))
            elif isinstance(column, int) and -self.n_columns <= column < self.n_columns:
                found.append(column % self.n_columns)
            else:
                known = list(self.names) if self.names else f"0 to {self.n_columns - 1}"
                raise ValueError(f"{self.label} has no column {column!r}; its columns are {known}")
        return found

    def matched_to(self, names: tuple[Hashable, ...] | None, n_columns: int, other: str) -> "Table":
        """The table with its columns in the order of another's, by name if both have names."""
        if names is None or self.names is None or names == self.names:
            if self.n_columns != n_columns:
                raise ValueError(
                    f"{self.label} has shape {self.values.shape}, but {other} has {n_columns} "
                    f"column{'s' * (n_columns != 1)}; pass the same columns in both"
                )
            return self if self.names else self._replace(names=names)
        if set(names) != set(self.names):
            raise ValueError(
                f"{self.label} and {other} have different columns: "
                f"only {self.label} has {[name for name in self.names if name not in names]}, "
                f"only {other} has {[name for name in names if name not in self.names]}. "
                "Select or rename them, or pass arrays to match by position"
            )
        return self.columns([self.names.index(name) for name in names])


def pool(tables: Sequence[Table], rows: Array | None = None) -> Table:
    """The matched tables end to end, or only the given rows of that, in the given order."""
    if len(tables) == 1:
        return tables[0] if rows is None else tables[0].rows(rows)
    if rows is None:
        require_memory(sum(table.values.nbytes for table in tables), "the pooled rows")
        values = np.concatenate([table.values for table in tables])
    elif on_gpu(tables[0].values):  # where a copy is cheaper than the host's bookkeeping below
        values = np.concatenate([table.values for table in tables])[rows]
    else:
        dtype = np.result_type(*(table.values.dtype for table in tables))
        require_memory(len(rows) * tables[0].n_columns * dtype.itemsize, "the pooled rows")
        values = np.empty((len(rows), tables[0].n_columns), dtype)
        start = 0
        for table in tables:
            places = np.flatnonzero((rows >= start) & (rows < start + table.n_rows))
            values[places] = table.values[rows[places] - start]
            start += table.n_rows
    return Table(values, " or ".join(table.label for table in tables), *tables[0][2:])


def _label_code(label: object) -> float:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = label if isinstance(label, bytes) else str(label).encode(errors="surrogatepass")
    return float(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 12)


def _encode_labels(cells: list[Any]) -> Array:
    codes = {cell: np.nan if cell is None else _label_code(cell) for cell in set(cells)}
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))


def _refuse_type(where: str, kind: object) -> TypeError:
    return TypeError(
        f"{where} holds {kind}, which kstat cannot compare. Use numbers, strings or categories: "
        "convert dates to numbers, and split complex or nested values into columns"
    )


def _read_cells(cells: list[Any], where: str) -> tuple[Array, bool]:
    """A column of Python objects, and whether it is categorical. None and NaN are missing."""
    numeric = (numbers.Real, decimal.Decimal, np.bool_)
    kinds = set(map(type, cells)) - {type(None)}
    missing_kinds = {kind for kind in kinds if kind.__name__ == "NAType"}
    for kind in kinds - missing_kinds:
        if not issubclass(kind, (str, bytes, *numeric)):
            raise _refuse_type(where, f"{kind.__name__} values")
    if not all(issubclass(kind, (str, bytes)) for kind in kinds):
        cells = [None if type(cell) in missing_kinds or cell != cell else cell for cell in cells]
    text = next((row for row, cell in enumerate(cells) if isinstance(cell, (str, bytes))), None)
    if text is None:
        return np.array([np.nan if cell is None else cell for cell in cells], np.float64), False
    if any(issubclass(kind, numeric) for kind in set(map(type, cells))):
        raise TypeError(
            f"{where} mixes numbers with text, such as {cells[text]!r} in row {text}; "
            "make it all numbers or all strings"
        )
    return _encode_labels(cells), True


def _read_series(series: Any, where: str) -> tuple[Array, bool]:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_temporal() or dtype.is_nested():
        raise _refuse_type(where, f"{dtype} values")
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = series.to_numpy()
        if values.dtype.kind in "biuf":
            return values, False
    cells = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        cells[row] = None
    if dtype in (nw.Categorical, nw.Enum) and any(cell is not None for cell in cells):
        return _encode_labels(cells), True
    return _read_cells(cells, where)


def _assemble(read: list[tuple[Array, bool]], label: str, names: Any = None) -> Table:
    if not read:
        raise ValueError(f"{label} has no columns")
    single = all(column.dtype.kind == "f" and column.itemsize <= 4 for column, _ in read)
    values = np.stack([column for column, _ in read], axis=1, dtype="f4" if single else "f8")
    return Table(values, label, names, tuple(k for k, (_, coded) in enumerate(read) if coded))


def _read_frame(data: Any, label: str) -> Table | None:
    import narwhals as nw

    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{label} is a lazy table; collect it first")
    if isinstance(frame, nw.Series):
        return _assemble([_read_series(frame, label)], label)
    if not isinstance(frame, nw.DataFrame):
        return None
    names = tuple(frame.columns)
    read = [_read_series(frame.get_column(name), f"column {name!r} of {label}") for name in names]
    return _assemble(read, label, names)


def _as_array(data: Any, label: str) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind not in "biuf":
            return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
        return np.asarray(np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data)
    if hasattr(data, "detach"):  # a tensor; NumPy has no bfloat16
        data = data.detach()
        data = data.float() if str(data.dtype).endswith("bfloat16") else data
    if on_gpu(data):
        return to_gpu(data)
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{label} is not a rectangular table: {error}") from None
    # NumPy turns the numbers in a list of mixed rows into strings.
    mixed = values.dtype.kind in "US" and not isinstance(data, np.ndarray)
    return np.array(data, dtype=object) if mixed else values


def _read(data: Any, label: str) -> Table:
    if type(data) is np.ndarray:
        values = data
    elif not isinstance(data, (np.ndarray, list, tuple)) and (frame := _read_frame(data, label)):
        return frame
    else:
        values = _as_array(data, label)
    if values.ndim == 0:
        raise TypeError(f"{label} must be a dense array, list or table, not {type(data).__name__}")
    if values.ndim > 2:
        raise ValueError(
            f"{label} has shape {values.shape}; make it rows by columns, "
            f"for example with {label}.reshape(len({label}), -1)"
        )
    table = Table(values[:, None] if values.ndim == 1 else values, label)
    if table.n_columns == 0:
        raise ValueError(f"{label} has no columns")
    if values.dtype.kind in "biuf":
        return table
    if values.dtype.kind not in "OUST":
        raise _refuse_type(label, f"{values.dtype} values")
    cells = table.values.T.tolist()
    return _assemble([_read_cells(cell, table.describe(k)) for k, cell in enumerate(cells)], label)


def _is_finite(table: Table) -> bool:
    if table.values.dtype.kind != "f":
        return True
    return all(engine_for(table.values).all_finite(chunk.floats()) for chunk in table.chunks())


def _missing_rows(table: Table, nan_policy: str) -> Array | None:
    """Which rows have a missing cell, if any does. Raises for cells that the policy forbids."""
    if _is_finite(table):
        return None
    found, start = [], 0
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


def _place(tables: list[Table], gpu: bool) -> list[Table]:
    """All on the GPU if the caller can work there and one is asked for; else all on the host."""
    given = any(on_gpu(table.values) for table in tables)
    if gpu and (given or settings.get().device == "cuda"):
        return [
            t._replace(values=to_gpu(t.values if on_gpu(t.values) else t.floats())) for t in tables
        ]
    return [table.on_host() for table in tables] if given else tables


def _read_all(named: dict[str, Any], nan_policy: str, gpu: bool) -> list[Table]:
    if nan_policy not in NAN_POLICIES:
        raise ValueError(f"nan_policy must be one of {NAN_POLICIES}, not {nan_policy!r}")
    tables = _place([_read(data, label) for label, data in named.items()], gpu)
    return [t._replace(keeps_missing=True) for t in tables] if nan_policy == "keep" else tables


def _without(table: Table, missing: Array | None, min_rows: int) -> Table:
    kept = table if missing is None or table.keeps_missing else table.rows(~missing)
    if kept.n_rows < min_rows:
        after = " without missing cells" * (kept.n_rows < table.n_rows)
        raise ValueError(
            f"{table.label} has {kept.n_rows} row{'s' * (kept.n_rows != 1)}{after}, "
            f"but at least {min_rows} are needed"
        )
    return kept


def _match_kinds(tables: list[Table]) -> list[Table]:
    """A column that is wholly missing has no kind of its own, and takes the others'."""
    coded = {k: table for table in tables for k in table.categorical}
    for table in tables:
        for k in coded.keys() - set(table.categorical):
            if not np.isnan(table.values[:, k]).all():
                raise TypeError(
                    f"{table.describe(k)} is numeric, but categorical in {coded[k].label}; "
                    "give it one type in both"
                )
    return [table._replace(categorical=tuple(sorted(coded))) for table in tables]


def read_samples(
    named: dict[str, Any], nan_policy: str, min_rows: int, *, gpu: bool = False
) -> tuple[list[Table], int]:
    """Samples of the same columns, and the number of rows omitted."""
    tables = _read_all(named, nan_policy, gpu)
    first = next((table for table in tables if table.names), tables[0])
    if first.names or any(table.n_columns != first.n_columns for table in tables):
        tables = [table.matched_to(first.names, first.n_columns, first.label) for table in tables]
    if any(table.categorical for table in tables):
        tables = _match_kinds(tables)
    kept = [_without(table, _missing_rows(table, nan_policy), min_rows) for table in tables]
    return kept, sum(table.n_rows for table in tables) - sum(table.n_rows for table in kept)


def read_variables(
    named: dict[str, Any], nan_policy: str, min_rows: int, *, gpu: bool = False
) -> tuple[list[Table], int]:
    """Variables measured on the same rows, and the number of rows omitted."""
    tables = _read_all(named, nan_policy, gpu)
    if len({table.n_rows for table in tables}) > 1:
        counts = ", ".join(f"{table.label} has {table.n_rows:,}" for table in tables)
        raise ValueError(f"the variables must have the same number of rows, but {counts}")
    flags = [rows for table in tables if (rows := _missing_rows(table, nan_policy)) is not None]
    missing = functools.reduce(np.logical_or, flags) if flags else None
    kept = [_without(table, missing, min_rows) for table in tables]
    return kept, tables[0].n_rows - kept[0].n_rows


def label_samples(samples: Sequence[Any]) -> dict[str, Any]:
    return {"xy"[k] if k < 2 else f"sample {k + 1}": data for k, data in enumerate(samples)}


def is_unbiased(estimator: str) -> bool:
    if estimator not in ("unbiased", "biased"):
        raise ValueError(f"estimator must be 'unbiased' or 'biased', not {estimator!r}")
    return estimator == "unbiased"
