"""Rows on their way into a stream: checked against earlier batches, then queued."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data import Reader, Schema, Table, match_kinds, missing_rows, without_rows
from kstat._ext import streams
from kstat._utils import Array, require_memory

EARLIER = "the stream so far"

stage_rows = streams.stage_rows


class Queue:
    """Rows in float64. `plus` and `minus` leave the old queue as it was, and seldom copy."""

    __slots__ = ("limit", "room", "start", "stop")

    def __init__(self, room: Array, start: int = 0, stop: int | None = None) -> None:
        self.room, self.start = room, start
        self.stop = len(room) if stop is None else stop
        self.limit = self.stop  # small batches may be staged up to here

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> Array:
        return self.room[self.start : self.stop]

    def with_room(self, spare: int) -> "Queue":
        needed = len(self) + spare
        if self.stop + spare <= len(self.room) <= 4 * needed + 1024:
            return Queue(self.room, self.start, self.stop)
        shape = (needed + len(self) // 2, self.room.shape[1])
        require_memory(8.0 * shape[0] * shape[1], "the rows that the stream keeps")
        room = np.empty(shape)
        room[: len(self)] = self.rows
        return Queue(room, 0, len(self))

    def plus(self, rows: Array) -> "Queue":
        longer = self.with_room(len(rows))
        if len(rows):
            longer.room[longer.stop : longer.stop + len(rows)] = rows
        return Queue(longer.room, longer.start, longer.stop + len(rows))

    def minus(self, count: int) -> "Queue":
        return Queue(self.room, min(self.start + count, self.stop), self.stop)


_copied = Queue  # the name in pickles of release 5d5e330


class Side(NamedTuple):
    """The rows that were waiting, then a new batch, which may be a memory map."""

    columns: Table
    waiting: Queue
    batch: Array

    @property
    def n_rows(self) -> int:
        return len(self.waiting) + len(self.batch)

    def take(self, start: int, stop: int) -> Table:
        held = len(self.waiting)
        values = self.batch[max(start - held, 0) : max(stop - held, 0)]
        if start < held:
            values = np.concatenate([self.waiting.rows[start:stop], values], dtype=np.float64)
        return self.columns._replace(values=np.require(values, np.float64, ["A"]))

    def after(self, used: int) -> Queue:
        return self.waiting.minus(used).plus(self.batch[max(used - len(self.waiting), 0) :])


def drop_incomplete(sides: Sequence[Side]) -> tuple[list[Side], int]:
    """Omit the rows that have met their partner, if either has a missing cell."""
    met = min(side.n_rows for side in sides)
    tables = [side.take(0, side.n_rows).values for side in sides]
    missing = np.any([np.isnan(values[:met]).any(axis=1) for values in tables], axis=0)
    if not missing.any():
        return list(sides), 0
    kept = [np.delete(values, np.flatnonzero(missing), axis=0) for values in tables]
    rest = [
        Side(s.columns, Queue(rows[:0].copy()), rows) for s, rows in zip(sides, kept, strict=True)
    ]
    return rest, int(missing.sum())


def _is_flat(data: Any, length: int) -> bool:
    if not isinstance(data, (list, tuple)) and getattr(data, "shape", ()) != (length,):
        return False
    if isinstance(data, (list, tuple)) or (hasattr(data, "ndim") and data.dtype == object):
        return len(data) == length and np.ndim(next(iter(data))) == 0
    return hasattr(data, "ndim")


def read_batch(reader: Reader, data: Any, label: str, width: int, nan_policy: str) -> Table | None:
    """The batch with its cells not yet checked, or None if it has no rows. `width` may be 0."""
    if data is None:
        return None
    if isinstance(data, (numbers.Real, str, np.bool_)):
        data = [data]
    elif (
        width > 1 and not isinstance(data, Table) and _is_flat(data, width)
    ):  # it can only be one row
        if hasattr(data, "iloc"):
            data = data.to_frame().T
        else:
            data = data.reshape(1, -1) if hasattr(data, "reshape") else [data]
    table = reader(data, label)
    return table._replace(keeps_missing=nan_policy == "keep") if table.n_rows else None


def check_not_a_row(data: Any, earlier: Any, label: str) -> None:
    """Pieces of one pandas column share a name, and rows of one table share an index."""
    if earlier is None or data.name == earlier[0] or len(data) == 1:
        return
    is_column = isinstance(data.name, str) and data.index.inferred_type != "string"
    if data.index.equals(earlier[1]) and not is_column:
        raise ValueError(
            f"{label} seems to be a row of a table, but the one before it was read as "
            f"{len(data)} rows of one column; start a new stream, and pass rows as table.iloc[[i]]"
        )


def match(columns: Table | None, tables: Sequence[Table]) -> tuple[Table, list[Table]]:
    """The tables in the stream's order of columns, and what is now known about those.

    That is a table of one row, which is NaN where a column has shown no value, and so no kind.
    """
    if columns is None:
        first = next((table for table in tables if table.names), tables[0])
        columns = first._replace(values=np.full((1, first.n_columns), np.nan))
    matched = []
    for table in tables:
        matched.append(Schema.of(columns).arrange(table, columns.label))
        columns = columns._replace(names=matched[-1].names, vectors=matched[-1].vectors)
    if columns.categorical or any(table.categorical for table in matched):
        columns, *matched = match_kinds([columns, *matched])
    known = columns.values
    for table in matched:
        if np.isnan(known).any():
            whole = np.isnan(table.values[0]).any()
            known = np.where(np.isnan(table.values[: None if whole else 1]).all(axis=0), known, 0.0)
    notes = tuple(dict.fromkeys(note for table in [columns, *matched] for note in table.notes))
    return columns._replace(values=known, label=EARLIER, notes=notes), matched


def check_cells(table: Table, nan_policy: str, paired: bool) -> Table:
    """Refuse what the policy forbids. Paired rows are omitted later, with their partners."""
    missing = missing_rows(table, nan_policy)
    return table if paired else without_rows([table], missing, 0)[0]
