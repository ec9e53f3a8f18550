"""A checked sample, whichever engine holds its rows."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat import _engine
from kstat._engine import engine_for
from kstat._utils import Array, require_memory

CHUNK_ROWS = 2**16
CHUNK_CELLS = 2**22
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Table(NamedTuple):
    """One checked sample.

    `values` is 2-D and may be the user's own array, of any real dtype: never write to it. A
    categorical column holds a 52-bit hash of each label, so batches need no shared dictionary.
    A missing cell is NaN, and occurs only if `keeps_missing`. Only a caller that asks for them
    meets the arrays of another engine here.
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
        if isinstance(values, np.ndarray):
            if values.dtype in _FLOATS and values.flags.aligned:
                return values
            require_memory(8.0 * values.size, f"{self.label} as floating-point numbers")
        single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
        return values.astype(np.float32 if single else np.float64)

    def to_host(self) -> "Table":
        return self._replace(values=_engine.to_host(self.values))

    def rows(self, which: slice | Array) -> "Table":
        """In main memory."""
        return Table(engine_for(self.values).take([self.values], which), *self[1:])

    def scan(self, function: Callable[["Table", int], Any]) -> list[Any]:
        """function(chunk, its first row) for each chunk in order, computed where the chunk is."""
        on_block = functools.partial(_on_block, function, self[1:])
        return engine_for(self.values).scan(self.values, on_block)

    def add_up(
        self,
        function: Callable[..., Any],
        jobs: Iterable[Any],
        count: int,
        label: str = "feature sums",
    ) -> Any:
        """The sum of function(*job) over the `count` jobs, which read `deferred` rows."""
        return engine_for(self.values).add_up(function, jobs, count, label)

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


def _table(fields: Any, values: Array) -> Table:
    return Table(values, *fields)


def _on_block(function: Callable[[Table, int], Any], fields: Any, block: Array, start: int) -> Any:
    return function(Table(block, *fields), start)


def _pooled_fields(tables: Sequence[Table]) -> tuple[Any, ...]:
    return " or ".join(table.label for table in tables), *tables[0][2:]


def pool(tables: Sequence[Table], order: Array | None = None) -> Table:
    """The matched tables end to end, or in the given order. The rows stay with their engine."""
    if len(tables) == 1 and order is None:
        return tables[0]
    arrays = [table.values for table in tables]
    return Table(engine_for(*arrays).concatenate(arrays, order), *_pooled_fields(tables))


def pooled_rows(tables: Sequence[Table], rows: Array) -> Table:
    """Some rows of the pool, in main memory."""
    arrays = [table.values for table in tables]
    return Table(engine_for(*arrays).take(arrays, rows), *_pooled_fields(tables))


def deferred(tables: Sequence[Table], rows: slice | Array) -> Any:
    """`pooled_rows` as the argument of a job of `add_up`, to be read where the job runs."""
    arrays = [table.values for table in tables]
    wrap = functools.partial(_table, _pooled_fields(tables))
    return engine_for(*arrays).defer(arrays, rows, wrap)


def spans(tables: Sequence[Table]) -> list[slice]:
    """Runs of rows, for tables that are read side by side."""
    step = max(min(CHUNK_ROWS, CHUNK_CELLS // sum(table.n_columns for table in tables)), 2) // 2 * 2
    total = tables[0].n_rows
    return [slice(at, min(at + step, total)) for at in range(0, total, step)]
