"""The names and kinds of a table's columns, as kept by whatever was fitted on it."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from kstat._data.table import Table


class Schema(NamedTuple):
    """Positions are those in `Table.values`. A column is numeric unless it is listed."""

    width: int
    names: tuple[Hashable, ...] | None = None
    categorical: tuple[int, ...] = ()
    vectors: tuple[tuple[int, int], ...] = ()
    unknown: tuple[int, ...] = ()  # missing in every row so far, so of either kind

    @staticmethod
    def of(table: Table) -> "Schema":
        return Schema(table.n_columns, table.names, table.categorical, table.vectors)

    def arrange(self, table: Table, other: str) -> Table:
        """The table with its columns in this order: by name if both have names."""
        if self.names is None or table.names is None or self.names == table.names:
            if table.n_columns != self.width:
                raise ValueError(
                    f"{table.label} has shape {table.values.shape}, but {other} has {self.width} "
                    f"column{'s' * (self.width != 1)}; pass the same columns in both"
                )
            if table.names or (self.names is None and not self.vectors):
                return table
            return table._replace(names=self.names, vectors=self.vectors or table.vectors)
        widths = collections.Counter(self.names)
        spans = {table.names[span[0]]: span for span in table.column_spans()}
        if widths.keys() != spans.keys():
            raise ValueError(
                f"{table.label} and {other} have different columns: "
                f"only {table.label} has {[name for name in spans if name not in widths]}, "
                f"only {other} has {[name for name in widths if name not in spans]}. "
                "Select or rename them, or pass arrays to match by position"
            )
        positions: list[int] = []
        for name, width in widths.items():
            if len(span := spans[name]) != width and not _is_empty(table, span):
                raise ValueError(
                    f"{table.describe(span[0])} has {len(span)} number{'s' * (len(span) > 1)} "
                    f"in a cell, but {width} in {other}; give its vectors one length"
                )
            positions += span if len(span) == width else [span[0]] * width
        return table.columns(positions)._replace(vectors=self.vectors)

    def with_kinds(self, table: Table, other: str) -> Table:
        """The arranged table with these categories. An empty column has no kind of its own."""
        if self.categorical == table.categorical:
            return table
        coded = {*self.categorical} | ({*table.categorical} & {*self.unknown})
        for k in coded ^ {*table.categorical}:
            if not _is_empty(table, [k]):
                here, there = ("numeric", "categorical")[:: 1 if k in coded else -1]
                raise TypeError(
                    f"{table.describe(k)} is {here}, but {there} in {other}; "
                    "give it one type in both"
                )
        return table._replace(categorical=tuple(sorted(coded)))

    def conform(self, table: Table, other: str) -> Table:
        return self.with_kinds(self.arrange(table, other), other)


def _is_empty(table: Table, columns: Sequence[int]) -> bool:
    return bool(np.isnan(table.values[:, list(columns)]).all())


def match_kinds(tables: Sequence[Table]) -> list[Table]:
    """Arranged tables, with a column categorical in all if it is in one."""
    coded = tuple(sorted({k for table in tables for k in table.categorical}))
    others = " or ".join(table.label for table in tables if table.categorical)
    return [Schema(table.n_columns, None, coded).with_kinds(table, others) for table in tables]


def match(tables: Sequence[Table]) -> list[Table]:
    """Samples with their columns in one order, and of one kind."""
    if len({(table.n_columns, *table[2:4], table.vectors) for table in tables}) == 1:
        return list(tables)
    # The widest, since a column of vectors that are all missing does not show their length.
    first = max(tables, key=lambda t: (bool(t.names), bool(t.vectors) and t.n_columns))
    return match_kinds([Schema.of(first).arrange(table, first.label) for table in tables])
