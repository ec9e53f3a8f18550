"""Files of named columns, and the simplest of them: .npy, which NumPy maps."""

import abc
import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kstat._utils import Array
from kstat.cli._cells import Kind, Reading


class Column(NamedTuple):
    """A label's value is a hash of it, so two files need no shared dictionary. Missing is NaN."""

    file: "File"
    position: int
    values: Array  # 2-D for vectors
    kinds: Array = np.empty(0, np.uint16)  # none if the file stores the column as numbers
    known_finite: bool = False

    @property
    def name(self) -> str:
        return self.file.names[self.position]

    def of_kind(self, *kinds: int) -> Array:
        """Which rows have a kind from the first of these to the last."""
        if not self.kinds.size:
            filled = ~np.isnan(self.values.reshape(len(self.values), -1)[:, 0])
            return filled & (kinds[0] == Kind.NUMBER)
        return (self.kinds >= int(kinds[0])) & (self.kinds <= int(kinds[-1]))

    def first(self, where: Array) -> str:
        """The place and content of the first cell that is flagged."""
        cell = self.file.cells(self.position)[row := int(where.argmax())]
        return f"{self.file.path}, {self.file.place(row)}: column {self.name!r} has {str(cell)!r}"


class File(abc.ABC):
    names: list[str]  # "" for a column that is not data
    has_header = True

    def __init__(self, options: argparse.Namespace, copy: Path) -> None:
        """`copy` is a path at which the file may keep one."""
        self.options, self.path, self.copy = options, options.path, copy
        self.notes: list[str] = []
        self.open()

    @abc.abstractmethod
    def open(self) -> None:
        """Set `names`."""

    @abc.abstractmethod
    def read(self, readings: Mapping[int, Reading]) -> list[Column]:
        """The columns at these positions."""

    @abc.abstractmethod
    def cells(self, position: int, longest: int = 80) -> Array:
        """A column as the file has it."""

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    def note(self, fact: str) -> None:
        self.notes.append(f"{self.path}: {fact}")


class NpyFile(File):
    has_header = False

    def open(self) -> None:
        try:
            array = np.asarray(np.lib.format.open_memmap(self.path, mode="r"))  # never unpickles
        except ValueError as error:
            raise ValueError(f"cannot read {self.path} ({error}); use numpy.save") from None
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            raise ValueError(
                f"{self.path} holds {array.dtype} in shape {array.shape}; "
                "save real numbers as rows by columns, or a table as Parquet"
            )
        self.array = array[:, None] if array.ndim == 1 else array
        self.names = [str(k) for k in range(self.array.shape[1])]

    def read(self, readings: Mapping[int, Reading]) -> list[Column]:
        # One pass over the file spares one for each column, which pays if most of them are read.
        most = 2 * len(readings) > len(self.names)
        finite = np.isfinite(np.einsum("ij->j", self.array)) if most else [False] * len(self.names)
        return [Column(self, k, self.array[:, k], known_finite=finite[k]) for k in readings]

    def cells(self, position: int, longest: int = 80) -> Array:
        return self.array[:, position]

    def matrix(self, positions: list[int]) -> Array:
        run = range(positions[0], positions[-1] + 1)
        adjacent = positions == list(run)  # then a view will do, and the file stays on disk
        return self.array[:, run.start : run.stop] if adjacent else self.array[:, positions]
