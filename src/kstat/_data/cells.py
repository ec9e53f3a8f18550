"""Turn one column of cells into numbers, category codes or vectors."""

import decimal
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data.sameness import label_codes
from kstat._utils import Array, chunks, require_memory

CHECKED_ROWS = 100_000
SPELT_LABELS = 2**16
LISTED_ROWS = 2**17  # turned into Python objects at a time, so that Ctrl-C is heard


class Column(NamedTuple):
    values: Array  # 2-D for vectors
    is_categorical: bool = False
    codes: dict[Any, float] | None = None  # of its labels, unless they are very many


def refuse_type(where: str, kind: object) -> TypeError:
    return TypeError(
        f"{where} holds {kind}, which kstat cannot compare. Use numbers, strings or categories: "
        "convert dates to numbers, and split complex or nested values into columns"
    )


def long_integers(values: Array) -> Array:
    """Some of the distinct values, if any is beyond what float64 holds exactly."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        some = values[:: len(values) // CHECKED_ROWS + 1]
        if some.size and max(int(some.max()), -int(some.min())) > 2**53:
            return np.unique(some)
    return np.zeros(0, np.int64)


class IntegerCheck:
    """Refuses integers that float64 would merge, such as IDs. Timestamps lose only their noise.

    It remembers each column's, since two samples may differ by nothing else.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, Array] = {}

    def __call__(self, values: Array, column: Hashable, where: str) -> None:
        if not len(distinct := long_integers(values)):
            return
        if (seen := self._seen.get(column)) is not None:
            exact = distinct.dtype if seen.dtype == distinct.dtype else object
            distinct = np.unique(np.concatenate([seen[-CHECKED_ROWS:], distinct], dtype=exact))
        if len(np.unique(distinct.astype(np.float64))) < 0.99 * len(distinct):
            raise ValueError(
                f"{where} holds integers beyond 2**53 that float64 cannot tell apart; "
                "subtract an offset, or pass IDs as strings"
            )
        self._seen[column] = distinct


def read_categories(cells: list[Any]) -> Column:
    codes: dict[Any, float] = {None: np.nan}
    encoded = np.empty(len(cells))
    for rows in chunks(len(cells), LISTED_ROWS):
        some = cells[rows]
        new = set(some).difference(codes)
        codes.update(zip(new, label_codes(new), strict=True))
        encoded[rows] = np.fromiter(map(codes.__getitem__, some), np.float64, len(some))
    return Column(encoded, True, codes if len(codes) <= SPELT_LABELS else None)


def encode_labels(cells: list[Any]) -> Array:
    return read_categories(cells).values


def listed(column: Any) -> list[Any]:
    """The cells of a 1-D array or a Narwhals series."""
    cells: list[Any] = []
    for rows in chunks(len(column), LISTED_ROWS):
        cells += column[rows].tolist() if isinstance(column, np.ndarray) else column[rows].to_list()
    return cells


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _read_vectors(cells: Sequence[Any], where: str, check: Callable[[Array], None]) -> Column:
    present = [
        row for row, cell in enumerate(cells) if hasattr(cell, "__len__") or not is_missing(cell)
    ]
    if not present:
        return Column(np.full(len(cells), np.nan))
    lengths = [len(cells[row]) if hasattr(cells[row], "__len__") else 0 for row in present]
    if min(lengths) != max(lengths) or not lengths[0]:
        odd = next((at for at, length in enumerate(lengths) if length != lengths[0]), 0)
        raise ValueError(
            f"{where} has a vector of {lengths[0]} numbers in row {present[0]} and of "
            f"{lengths[odd]} in row {present[odd]}; give its vectors one length, which is not 0"
        )
    require_memory(16.0 * len(cells) * lengths[0], f"the vectors in {where}")
    if any(isinstance(cells[row], (str, bytes, dict)) for row in present):
        raise refuse_type(where, "vectors beside other values")
    stacked = np.array([cells[row] for row in present])
    if stacked.dtype == object and stacked.ndim == 2:
        flat = read_cells(stacked.ravel().tolist(), where, check)
        stacked = (
            stacked
            if flat.is_categorical
            else flat.values.reshape(*stacked.shape, *flat.values.shape[1:])
        )
    if stacked.ndim != 2 or stacked.dtype.kind not in "biuf":
        raise refuse_type(where, "lists of something other than numbers")
    check(stacked.ravel())
    if len(present) == len(cells):
        return Column(stacked)
    vectors = np.full((len(cells), lengths[0]), np.nan, np.result_type(stacked, np.float32))
    vectors[present] = stacked
    return Column(vectors)


def read_cells(cells: list[Any], where: str, check: Callable[[Array], None]) -> Column:
    """A column of Python objects. None and NaN are missing."""
    numeric = (numbers.Real, decimal.Decimal, np.bool_)
    kinds = {kind for kind in set(map(type, cells)) if kind.__name__ != "NoneType"}
    if any(issubclass(kind, (list, tuple, np.ndarray)) for kind in kinds):
        return _read_vectors(cells, where, check)
    for kind in kinds:
        if not issubclass(kind, (str, bytes, *numeric)) and kind.__name__ != "NAType":
            raise refuse_type(where, f"{kind.__name__} values")
    if kinds and all(issubclass(kind, (str, bytes)) for kind in kinds):
        return read_categories(cells)
    absent = {kind for kind in kinds if kind.__name__ == "NAType"}
    cells = [None if type(cell) in absent or cell != cell else cell for cell in cells]
    text = next((row for row, cell in enumerate(cells) if isinstance(cell, (str, bytes))), None)
    if text is None:
        whole = [int(c) for c in cells if isinstance(c, (int, np.integer)) and abs(int(c)) > 2**53]
        if any(abs(cell) >= 2**63 for cell in whole):
            raise ValueError(f"{where} holds integers beyond 64 bits; pass IDs as strings")
        check(np.array(whole, np.int64))
        return Column(np.array([np.nan if cell is None else cell for cell in cells], np.float64))
    if any(issubclass(kind, numeric) for kind in set(map(type, cells))):
        raise TypeError(
            f"{where} mixes numbers with text, such as {cells[text]!r} in row {text}; "
            "make it all numbers or all strings"
        )
    return read_categories(cells)


def read_series(series: Any, where: str, check: Callable[[Array], None]) -> Column:
    """A column of a data frame, through Narwhals."""
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_temporal() or dtype == nw.Struct:
        raise refuse_type(where, f"{dtype} values")
    if dtype.is_nested():
        values = series.to_numpy()
        if values.ndim == 1 or values.dtype == object:
            return _read_vectors(values, where, check)
        if values.ndim > 2 or values.dtype.kind not in "biuf":
            raise refuse_type(where, f"{dtype} values")
        check(values.ravel())
        return Column(values)
    if (dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        values = series.to_numpy()
        if dtype.is_integer():
            check(values if values.dtype.kind in "iu" else series.drop_nulls().to_numpy())
        if values.dtype.kind in "biuf":
            return Column(values)
    cells = listed(series)
    for row in np.flatnonzero(series.is_null().to_numpy()):
        cells[row] = None
    if dtype in (nw.Categorical, nw.Enum) and any(cell is not None for cell in cells):
        return read_categories(cells)
    return read_cells(cells, where, check)
