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
    categorical column holds a 52-bit hash of each label, and a column of vectors spans
    several columns of `values`, which repeat its name.
    A missing cell is NaN, and occurs only if `keeps_missing`. Only a caller that asks for them
    meets the arrays of another engine here.
    """

    values: Array
    label: str
    names: tuple[Hashable, ...] | None = None
    categorical: tuple[int, ...] = ()
    keeps_missing: bool = False
    vectors: tuple[tuple[int, int], ...] = ()  # the start and stop of each column of vectors
    notes: tuple[str, ...] = ()  # on what reading left out
    needs_double: bool = False  # float32 arithmetic would decide the result
    spell: Callable[[float], Any] | None = None  # the label of a code, or None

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
            if values.dtype in _FLOATS[: 2 - self.needs_double] and values.flags.aligned:
                return values
            require_memory(8.0 * values.size, f"{self.label} as floating-point numbers")
        single = values.dtype.kind == "f" and values.dtype.itemsize <= 4 and not self.needs_double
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
        """A vector stays one if all its components are taken, in order."""
        positions = list(positions)
        if len(positions) == self.n_columns and positions == list(range(self.n_columns)):
            return self
        coded, widths = set(self.categorical), {a: b - a for a, b in self.vectors}
        return self._replace(
            values=self.values[:, positions],
            names=self.names and tuple(self.names[k] for k in positions),
            categorical=tuple(at for at, k in enumerate(positions) if k in coded),
            vectors=tuple(
                (at, at + widths[k])
                for at, k in enumerate(positions)
                if k in widths and positions[at : at + widths[k]] == [*range(k, k + widths[k])]
            ),
        )

    def column_spans(self) -> list[range]:
        """The positions in `values` of each column as the user sees it."""
        inner = {k for a, b in self.vectors for k in range(a + 1, b)}
        starts = [k for k in range(self.n_columns) if k not in inner]
        return [*map(range, starts, [*starts[1:], self.n_columns])]

    def describe(self, column: int) -> str:
        if self.names is None and (self.n_columns == 1 or self.vectors):
            return self.label
        return f"column {self.names[column] if self.names else column!r} of {self.label}"

    def locate(self, columns: Sequence[Hashable]) -> list[int]:
        """Positions in `values` of columns given by name or, if no name is a number, by place."""
        if not columns:
            return []
        found: list[int] = []
        spans = self.column_spans()
        named = {self.names[span[0]]: span for span in spans} if self.names else {}
        numbered = any(isinstance(name, int) for name in named)
        for column in columns:
            if column in named:
                found += named[column]
            elif isinstance(column, int) and -len(spans) <= column < (
                0 if numbered else len(spans)
            ):
                found += spans[column]
            else:
                known = list(named) or f"0 to {len(spans) - 1}"
                raise ValueError(f"{self.label} has no column {column!r}; its columns are {known}")
        return found


def _table(fields: Any, values: Array) -> Table:
    return Table(values, *fields)


def _on_block(function: Callable[[Table, int], Any], fields: Any, block: Array, start: int) -> Any:
    return function(Table(block, *fields), start)


def _pooled_fields(tables: Sequence[Table]) -> tuple[Any, ...]:
    return " or ".join(dict.fromkeys(table.label for table in tables)), *tables[0][2:]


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
