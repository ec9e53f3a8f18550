"""Turn one array, list, tensor or data frame into a `Table`."""

# mypy: allow-untyped-calls
import decimal
import hashlib
import math
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data.table import Table
from kstat._engine import engine_for
from kstat._utils import Array

GATHERED_BYTES = 2**28  # of a Dask array, by a call that works in one process
CHECKED_ROWS = 100_000


def _label_code(label: Any) -> float:
    if type(label).__name__ == "Interval":  # pandas writes the same bin as (0, 1] or (0.0, 1.0]
        label = (_label_code(label.left), _label_code(label.right), label.closed)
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


def _check_integers(values: Array, where: str) -> None:
    """Refuse integers that float64 would merge, such as IDs. Timestamps lose only their noise."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not isinstance(values, np.ndarray):
        return
    some = values[:: len(values) // CHECKED_ROWS + 1]
    if some.size and max(int(some.max()), -int(some.min())) > 2**53:
        distinct = np.unique(some)
        if len(np.unique(distinct.astype(np.float64))) < 0.99 * len(distinct):
            raise ValueError(
                f"{where} holds integers beyond 2**53 that float64 cannot tell apart; "
                "subtract an offset, or pass IDs as strings"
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
        whole = [cell for cell in cells if isinstance(cell, int) and abs(cell) > 2**53]
        if any(abs(cell) >= 2**63 for cell in whole):
            raise ValueError(f"{where} holds integers beyond 64 bits; pass IDs as strings")
        _check_integers(np.array(whole, np.int64), where)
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
    if (dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        values = series.to_numpy()
        if dtype.is_integer():
            whole = values if values.dtype.kind in "iu" else series.drop_nulls().to_numpy()
            _check_integers(whole, where)
        if values.dtype.kind in "biuf":
            return values, False
    cells = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        cells[row] = None
    if dtype in (nw.Categorical, nw.Enum) and any(cell is not None for cell in cells):
        return _encode_labels(cells), True
    return _read_cells(cells, where)


def _float_type(types: Iterable[np.dtype[Any]]) -> type:
    single = all(kind.kind == "f" and kind.itemsize <= 4 for kind in types)
    return np.float32 if single else np.float64


def _assemble(read: list[tuple[Array, bool]], label: str, names: Any = None) -> Table:
    if not read:
        raise ValueError(f"{label} has no columns")
    columns = [column for column, _ in read]
    values: Array = np.array(columns, _float_type(column.dtype for column in columns)).T
    return Table(values, label, names, tuple(k for k, (_, coded) in enumerate(read) if coded))


def _read_numpy_columns(frame: Any, label: str) -> Table | None:
    """A pandas table of plain numbers in one step, which is far quicker than by column."""
    types, names = set(frame.dtypes.tolist()), tuple(frame.columns.tolist())
    plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in types)
    if not plain or not names or len(set(names)) < len(names):
        return None
    values = frame.to_numpy(_float_type(types), copy=True)  # some callers keep the table
    if any(kind.kind in "iu" for kind in types):
        some = values[:: len(values) // CHECKED_ROWS + 1]
        for k in np.flatnonzero((np.abs(some) >= 2**53).any(axis=0)):
            _check_integers(frame.iloc[:, k].to_numpy(), f"column {names[k]!r} of {label}")
    return Table(values, label, names)


def _read_frame(data: Any, label: str) -> Table | None:
    import narwhals as nw

    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and type(data) is pandas.DataFrame and (table := _read_numpy_columns(data, label)):
        return table
    if pandas and isinstance(data, (pandas.api.extensions.ExtensionArray, pandas.Index)):
        data = pandas.Series(data)  # a bare column, such as a Categorical
    elif arrow and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    try:
        frame = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{label} repeats a column name; rename or drop one. {error}") from None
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
    if isinstance(data, (list, tuple)) and data and isinstance(data[0], np.ma.MaskedArray):
        data = np.ma.stack(data)  # np.asarray would drop the rows' masks
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind not in "biuf":
            return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
        return np.asarray(np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data)
    if isinstance(data, (list, tuple)) and data and _is_dask_collection(data[0]):
        raise TypeError(f"{label} is a list of Dask collections; join them with dask.array.stack")
    if hasattr(data, "detach"):  # a tensor; NumPy has no bfloat16
        data = data.detach()
        data = data.float() if str(data.dtype).endswith("bfloat16") else data
    try:
        values = np.asarray(data)
    except TypeError as error:  # as from an array on a GPU
        raise TypeError(f"{label} cannot be read as an array in main memory: {error}") from None
    except ValueError as error:
        raise ValueError(f"{label} is not a rectangular table: {error}") from None
    # NumPy turns the numbers in a list of mixed rows into strings.
    mixed = values.dtype.kind in "US" and not isinstance(data, np.ndarray)
    return np.array(data, dtype=object) if mixed else values


def _is_dask_collection(data: Any) -> bool:
    # xarray has the method whatever it wraps.
    return hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None


def _as_dask_array(data: Any, label: str) -> Any:
    """A Dask array of NumPy blocks whose sizes are known, from any Dask collection, or an error."""
    import dask.array as da

    if not isinstance(data, da.Array):
        if type(data).__module__.startswith("xarray") and isinstance(data.data, da.Array):
            return _as_dask_array(data.data, label)
        way = "its .to_dask_array(lengths=True), or " * hasattr(type(data), "to_dask_array")
        raise TypeError(
            f"{label} is a Dask {type(data).__name__}, but kstat reads only Dask arrays; "
            f"pass {way}its .compute() if that fits in memory"
        )
    if any(map(math.isnan, data.shape)):
        raise ValueError(f"{label} has unknown chunk sizes; call its .compute_chunk_sizes()")
    if not isinstance(data._meta, np.ndarray):
        raise TypeError(
            f"{label} has chunks of type {type(data._meta).__name__}; "
            "make them NumPy arrays with its .map_blocks"
        )
    if isinstance(data._meta, np.ma.MaskedArray) and data.dtype.kind in "biuf":
        floats = data if data.dtype.kind == "f" else data.astype(np.float64)
        return floats.map_blocks(np.ma.filled, np.nan, meta=np.empty(0, floats.dtype))
    return data


def _gather_small(values: Array, label: str) -> Array:
    if values.nbytes > GATHERED_BYTES:
        raise ValueError(
            f"{label} is a Dask array of {values.nbytes / 1e9:,.1f} GB, but this call works in "
            f"one process; pass fewer rows, or its .compute() if that fits in memory. mmd2, hsic, "
            "cka, mmd_test and hsic_test take it as it is, with method 'exact', 'nystrom' or 'auto'"
        )
    return _engine.to_host(values)


def _encode_block(block: Array) -> Array:
    return _encode_labels(block.ravel().tolist()).reshape(block.shape)


def _encode_in_dask(table: Table) -> Table:
    """Codes are hashes of the labels, so the blocks agree on them."""
    if table.values.dtype.kind not in "US":
        raise TypeError(
            f"{table.label} is a Dask array of Python objects; convert it with astype(float), "
            "or for labels with a fixed-width string type such as astype('U32')"
        )
    codes = engine_for(table.values).map_rows(
        table.values, _encode_block, table.n_columns, np.float64
    )
    return table._replace(values=codes, categorical=tuple(range(table.n_columns)))


def read_table(data: Any, label: str, in_place: bool = False) -> Table:
    """A Dask array stays one if `in_place`. Otherwise it is computed, or refused if large."""
    if type(data) is np.ndarray:
        values = data
    elif isinstance(data, Table):
        return data
    elif _is_dask_collection(data):
        values = _as_dask_array(data, label)
        values = values if in_place else _gather_small(values, label)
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
        for k in range(table.n_columns if values.dtype.kind in "iu" else 0):
            _check_integers(table.values[:, k], table.describe(k))
        return table
    if values.dtype.kind not in "OUST":
        raise _refuse_type(label, f"{values.dtype} values")
    if not isinstance(values, np.ndarray):
        return _encode_in_dask(table)
    cells = table.values.T.tolist()
    return _assemble([_read_cells(cell, table.describe(k)) for k, cell in enumerate(cells)], label)
