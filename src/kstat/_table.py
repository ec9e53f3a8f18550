"""A checked sample, wherever its rows are: in memory, or in a Dask array."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat import _dask
from kstat._dask import in_dask
from kstat._machine import require_memory
from kstat._points import Array

CHUNK_CELLS = 2**22
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Table(NamedTuple):
    """One checked sample.

    `values` is 2-D and may be the user's own array, of any real dtype: never write to it. A
    categorical column holds a 52-bit hash of each label, so batches need no shared dictionary.
    A missing cell is NaN, and occurs only if `keeps_missing`. Only a caller that asks for them
    meets Dask arrays here.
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
        if not in_dask(values):
            if values.dtype in _FLOATS and getattr(values.flags, "aligned", True):
                return values
            require_memory(8.0 * values.size, f"{self.label} as floating-point numbers")
        single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
        return values.astype(np.float32 if single else np.float64)

    def gathered(self) -> "Table":
        """Out of a Dask array, into this process."""
        return self._replace(values=_dask.gathered(self.values))

    def rows(self, which: slice | Array, *, later: bool = False) -> "Table":
        """Rows of a Dask array are fetched, unless they are for `later`: for a job of `add_up`."""
        if not in_dask(self.values):
            return self._replace(values=self.values[which])
        rows: Any = (
            _dask.Deferred([self.values], which) if later else _dask.fetch(self.values, which)
        )
        return self._replace(values=rows)

    def scan(self, function: Callable[["Table"], Any]) -> list[Any]:
        """function(chunk) for each chunk in order, computed where the chunk is."""
        if not in_dask(self.values):
            return [function(chunk) for chunk in self.chunks()]
        on_block = functools.partial(_scan_block, function, self[1:])
        return [result for block in _dask.scan(self.values, on_block) for result in block]

    def chunks(self) -> Iterator["Table"]:
        """Runs of rows that bound temporary arrays. A Dask array's own blocks do that for it."""
        step = max(CHUNK_CELLS // self.n_columns, 1)
        if self.n_rows <= step or in_dask(self.values):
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

    def with_kinds(self, categorical: tuple[int, ...], other: str) -> "Table":
        """With another's categorical columns. One that is wholly missing has no kind of its own."""
        for k in set(self.categorical) ^ set(categorical):
            if not np.isnan(self.values[:, k]).all():
                here, there = ("numeric", "categorical")[:: 1 if k in categorical else -1]
                raise TypeError(
                    f"{self.describe(k)} is {here}, but {there} in {other}; "
                    "give it one type in both"
                )
        return self if categorical == self.categorical else self._replace(categorical=categorical)


def _scan_block(function: Callable[[Table], Any], fields: Any, block: Array, _: int) -> list[Any]:
    return Table(block, *fields).scan(function)


def _pool_in_dask(arrays: list[Array], rows: Array | None, later: bool) -> Any:
    if rows is not None and later:
        return _dask.Deferred(arrays, rows)
    values = np.concatenate(arrays)
    if rows is None:
        return values
    return values[rows] if len(rows) == len(values) else _dask.fetch(values, rows)


def pool(tables: Sequence[Table], rows: Array | None = None, *, later: bool = False) -> Table:
    """The matched tables end to end, or only the given rows of that, in the given order.

    All the rows of Dask arrays, in any order, stay in Dask. Fewer go as in `Table.rows`.
    """
    if len(tables) == 1:
        return tables[0] if rows is None else tables[0].rows(rows, later=later)
    if in_dask(tables[0].values):
        values = _pool_in_dask([table.values for table in tables], rows, later)
    elif rows is None:
        require_memory(sum(table.values.nbytes for table in tables), "the pooled rows")
        values = np.concatenate([table.values for table in tables])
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
