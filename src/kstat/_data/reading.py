"""Turn arrays, lists, tensors and data frames into `Table`s."""

import functools
import itertools
import math
import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data.cells import (
    CHECKED_ROWS,
    Column,
    IntegerCheck,
    listed,
    long_integers,
    read_cells,
    read_series,
    refuse_type,
)
from kstat._data.dask_arrays import as_dask_array, gather_small, is_dask_collection, read_blocks
from kstat._data.table import Table
from kstat._engine import DeviceArray, is_on_device
from kstat._utils import Array, require_memory
from kstat._utils.options import settings

SAVED_INDEX = re.compile(r"__index_level_\d+__")

Reads = Callable[[Table], Collection[int]]  # the columns that a kernel reads


def _float_type(types: Iterable[np.dtype[Any]]) -> type:
    single = all(kind.kind == "f" and kind.itemsize <= 4 for kind in types)
    return np.float32 if single else np.float64


def _spell(known: Sequence[Mapping[Any, float]], code: float) -> Any:
    return next((label for codes in known for label, own in codes.items() if own == code), None)


def _assemble(
    columns: Sequence[Column], label: str, names: Sequence[Hashable] | None = None
) -> Table:
    if not columns:
        raise ValueError(f"{label} has no columns")
    arrays = [column.values for column in columns]
    dtype = _float_type(array.dtype for array in arrays)
    widths = [array.shape[1] if array.ndim == 2 else 1 for array in arrays]
    starts = [0, *itertools.accumulate(widths)]
    vectors = tuple((starts[k], starts[k + 1]) for k, a in enumerate(arrays) if a.ndim == 2)
    values: Array = (
        np.column_stack(arrays).astype(dtype, copy=False) if vectors else np.array(arrays, dtype).T
    )
    each = names and tuple(name for name, n in zip(names, widths, strict=True) for _ in range(n))
    coded = tuple(starts[k] for k, column in enumerate(columns) if column.is_categorical)
    known = [column.codes for column in columns if column.codes]
    spell = functools.partial(_spell, known) if known else None
    return Table(values, label, tuple(each) if each else None, coded, vectors=vectors, spell=spell)


def table_of_columns(
    columns: Mapping[str, Array], label: str, categorical: Collection[str]
) -> Table:
    """From arrays of numbers or of category codes; a 2-D one is a column of vectors."""
    read = [Column(values, name in categorical) for name, values in columns.items()]
    return _assemble(read, label, list(columns))


def _saved_index(data: Any, names: Sequence[Hashable]) -> list[Hashable]:
    """The columns in which pandas stored its index, which a data frame would not show."""
    listed = (getattr(getattr(data, "schema", None), "pandas_metadata", None) or {}).get(
        "index_columns", []
    )
    return [n for n in names if isinstance(n, str) and (n in listed or SAVED_INDEX.fullmatch(n))]


def _as_array(data: Any, label: str) -> Array:
    if isinstance(data, (list, tuple)) and data and isinstance(data[0], np.ma.MaskedArray):
        return np.ma.stack(data)  # np.asarray would drop the rows' masks
    if isinstance(data, np.ma.MaskedArray):
        return data
    if isinstance(data, (list, tuple)) and data and is_dask_collection(data[0]):
        raise TypeError(f"{label} is a list of Dask collections; join them with dask.array.stack")
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(data):
        require_memory(16.0 * math.prod(data.shape), f"{label} as a dense array")
        return data.toarray()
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


class Reader:
    """Reads tables that have the same columns.

    With `in_place` the rows stay with their engine. With `reads`, a column of a data frame that
    cannot be read is an error only if the kernel turns out to need it.
    """

    def __init__(self, reads: Reads | None = None, in_place: bool = False) -> None:
        self._reads, self._in_place, self._integers = reads, in_place, IntegerCheck()
        self._errors: dict[Hashable, Exception] = {}

    def _checker(self, column: Hashable, where: str) -> Callable[[Array], None]:
        return functools.partial(self._integers, column=column, where=where)

    def _numpy_columns(self, frame: Any, label: str) -> Table | None:
        """A pandas table of plain numbers in one step, which is far quicker than by column."""
        types, names = set(frame.dtypes.tolist()), tuple(frame.columns.tolist())
        plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in types)
        if not plain or not names or len(set(names)) < len(names) or "__index_level_0__" in names:
            return None
        values = frame.to_numpy(_float_type(types), copy=True)  # some callers keep the table
        if any(kind.kind in "iu" for kind in types):
            some = values[:: len(values) // CHECKED_ROWS + 1]
            if (np.abs(some) >= 2**53).any():
                return None
        return Table(values, label, names)

    def _column(self, frame: Any, name: Hashable, label: str) -> Column:
        where = f"column {name!r} of {label}"
        try:
            return read_series(frame.get_column(name), where, self._checker(name, where))
        except (TypeError, ValueError) as error:
            if self._reads is None:
                raise
            self._errors.setdefault(name, error)
            return Column(np.zeros(len(frame), np.float32))

    def _frame(self, data: Any, label: str) -> Table | None:
        import narwhals as nw

        pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
        if (
            pandas
            and type(data) is pandas.DataFrame
            and (table := self._numpy_columns(data, label))
        ):
            return table
        if pandas and isinstance(data, (pandas.api.extensions.ExtensionArray, pandas.Index)):
            data = pandas.Series(data)  # a bare column, such as a Categorical
        elif arrow and isinstance(data, arrow.Array):
            data = arrow.chunked_array([data])
        elif arrow and isinstance(data, arrow.RecordBatch):
            data = arrow.Table.from_batches([data])
        try:
            frame = nw.from_native(data, allow_series=True, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            raise ValueError(
                f"{label} repeats a column name; rename or drop one. {error}"
            ) from None
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"{label} is a lazy table; collect it first")
        if isinstance(frame, nw.Series):
            return _assemble([read_series(frame, label, self._checker(0, label))], label)
        if not isinstance(frame, nw.DataFrame):
            return None
        index = _saved_index(
            data if arrow and isinstance(data, arrow.Table) else None, frame.columns
        )
        names = [name for name in frame.columns if name not in index]
        table = _assemble([self._column(frame, name, label) for name in names], label, names)
        notes = (
            f"ignored column {name!r} of {label}, an index that pandas saved" for name in index
        )
        return table._replace(notes=tuple(notes))

    def _array(self, values: Array, label: str) -> Table:
        if values.ndim == 0:
            raise TypeError(
                f"{label} must be a dense array, list or table, not {type(values).__name__}"
            )
        if values.ndim > 2:
            raise ValueError(
                f"{label} has shape {values.shape}; make it rows by columns, "
                f"for example with {label}.reshape(len({label}), -1)"
            )
        table = Table(values[:, None] if values.ndim == 1 else values, label)
        if table.n_columns == 0:
            raise ValueError(f"{label} has no columns")
        if type(values) is np.ndarray and values.dtype.kind == "f":
            return table
        if values.dtype.kind not in "biufOUST":
            raise refuse_type(label, f"{values.dtype} values")
        if isinstance(values, DeviceArray):
            if values.dtype.kind != "f":  # which refuses integers that floats would merge
                self._array(table.rows(slice(None, None, len(values) // 4096 + 1)).values, label)
            return table
        if not isinstance(values, np.ndarray):
            return read_blocks(table, self._integers)
        if values.dtype.kind not in "biuf":
            places = map(table.describe, range(table.n_columns))
            each = enumerate(zip(table.values.T, places, strict=True))
            return _assemble(
                [read_cells(listed(c), w, self._checker(k, w)) for k, (c, w) in each], label
            )
        cells, mask = np.ma.getdata(table.values, subok=False), np.ma.getmask(table.values)
        if len(long_integers(cells)):
            for k in range(table.n_columns):
                self._integers(np.ma.compressed(table.values[:, k]), k, table.describe(k))
        return Table(np.where(mask, np.nan, cells) if np.any(mask) else cells, label)

    def __call__(self, data: Any, label: str) -> Table:
        if type(data) is np.ndarray:
            return self._array(data, label)
        if isinstance(data, Table):
            return data
        if is_on_device(data):
            held: Any = DeviceArray.of(data)
            stays = self._in_place and settings.get().device != "cpu"
            return self._array(held if stays else held.to_host(), label)
        if is_dask_collection(data):
            values = as_dask_array(data, label)
            return self._array(values if self._in_place else gather_small(values, label), label)
        if not isinstance(data, (np.ndarray, list, tuple)) and (frame := self._frame(data, label)):
            return frame
        if (values := _as_array(data, label)).ndim == 0:
            raise TypeError(
                f"{label} must be a dense array, list or table, not {type(data).__name__}"
            )
        return self._array(values, label)

    def without_unread(self, table: Table) -> Table:
        """With 0 for the bad cells of columns that the kernel does not read, once it is matched."""
        if self._reads is None:
            return table
        is_read = np.zeros(table.n_columns, bool)
        is_read[list(self._reads(table))] = True
        for k in np.flatnonzero(is_read) if self._errors and table.names else ():
            if (error := self._errors.get(table.names[k])) is not None:  # type: ignore[index]
                raise error
        values = table.values
        if values.dtype.kind != "f" or is_read.all() or all(table.scan(_is_finite)):
            return table
        return table._replace(values=np.where(is_read | np.isfinite(values), values, 0))


def _is_finite(chunk: Table, start: int) -> bool:
    return _engine.all_finite(chunk.floats())
