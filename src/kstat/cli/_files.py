"""Files of named columns. DuckDB reads the tables, and NumPy maps .npy."""

import abc
import argparse
import contextlib
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kstat._utils import Array, thread_count
from kstat._utils.extras import require
from kstat.cli._cells import Column, cells_sql

NUMERIC_TYPES = re.compile(r"BOOLEAN|FLOAT|DOUBLE|DECIMAL\(.*\)|U?\w*INT|U?INTEGER")


class File(abc.ABC):
    names: list[str]  # "" for a column that is not data
    has_header = True

    def __init__(self, path: Path, arguments: argparse.Namespace) -> None:
        self.path, self.arguments = path, arguments
        self.notes: list[str] = []

    @abc.abstractmethod
    def read(self, positions: Sequence[int], marked: Collection[int]) -> list[Column]:
        """The columns at these positions, of which the user has `marked` some as categorical."""

    @abc.abstractmethod
    def cell(self, row: int, position: int) -> object:
        """A cell as the file has it."""

    def place(self, row: int) -> str:
        return f"{self.path}, row {row + 1:,}"

    def describe(self, row: int, position: int) -> str:
        return (
            f"{self.place(row)}: column {self.names[position]!r} has {self.cell(row, position)!r}"
        )

    def matrix(self, positions: Sequence[int], columns: Sequence[Column]) -> Array:
        """Rows by columns, from what `read` gave."""
        return np.array([column.values for column in columns]).T


class NpyFile(File):
    has_header = False

    def __init__(self, path: Path, arguments: argparse.Namespace) -> None:
        super().__init__(path, arguments)
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))  # never unpickles
        except ValueError as error:
            raise ValueError(
                f"{path} is not a whole .npy file of numbers ({error}); save it with numpy.save"
            ) from None
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            raise ValueError(
                f"{path} holds {array.dtype} in shape {array.shape}; "
                "save real numbers as rows by columns, or a table as Parquet"
            )
        self.array = array[:, None] if array.ndim == 1 else array
        self.names = [str(k) for k in range(self.array.shape[1])]

    def read(self, positions: Sequence[int], marked: Collection[int]) -> list[Column]:
        return [Column(self.array[:, k]) for k in positions]

    def cell(self, row: int, position: int) -> object:
        return self.array[row, position].item()

    def matrix(self, positions: Sequence[int], columns: Sequence[Column]) -> Array:
        run = range(positions[0], positions[-1] + 1)
        adjacent = list(positions) == list(run)  # then a view will do, and the file stays on disk
        return self.array[:, run.start : run.stop] if adjacent else self.array[:, list(positions)]


class TableFile(File):
    """Paths and options are parameters, and columns go by position: no user's text becomes SQL."""

    source: str  # the call of DuckDB's reader

    def __init__(self, path: Path, arguments: argparse.Namespace) -> None:
        super().__init__(path, arguments)
        self.duckdb = require("duckdb", "cli")
        self.connection = self.duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": "",
                "threads": thread_count(),
            }
        )
        self.connection.execute("SET enable_progress_bar = false")  # it draws on standard output
        # An absolute path is never a URL; and DuckDB takes every path for a pattern.
        pattern = glob.escape(absolute := path.absolute().as_posix())
        if pattern != absolute and "\\" in absolute:  # in a pattern it would separate folders
            raise ValueError(f"{path} has both a backslash and one of * ? [ in its path; rename it")
        self.parameters: dict[str, Any] = {"path": pattern}

    @abc.abstractmethod
    def advice(self, message: str) -> str:
        """What to do about an error of DuckDB's."""

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except self.duckdb.Error as error:
            # What follows is advice on options of DuckDB's that the command does not have.
            cause = re.split(r"\n\s*\n|Possible|The search space", str(error))[0]
            cause = re.sub("Original Line.*", "", cause)
            cause = " ".join(cause.removeprefix("Invalid Input Error: ").split()).rstrip(".")
            raise ValueError(f"cannot read {self.path} ({cause}); {self.advice(cause)}") from None
        except RuntimeError as error:
            if "Query interrupted" in str(error):  # how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def records(self, start: int, count: int, cells: str = "*") -> list[tuple[Any, ...]]:
        with self.reading():
            query = f"SELECT {cells} FROM {self.source} LIMIT {count} OFFSET {start}"
            return self.connection.execute(query, self.parameters).fetchall()

    def arrays(self, query: str, **more: Any) -> list[Array]:
        with self.reading():
            return list(
                self.connection.execute(query, self.parameters | more).fetchnumpy().values()
            )

    def read_text(
        self, positions: Sequence[int], marked: Collection[int], tag: str = "false"
    ) -> tuple[list[Column], Array]:
        """Columns read as text, and the expression `tag` for each row, in one pass."""
        cells = ", ".join(f"#{k + 1}::VARCHAR" for k in positions)
        exact = [k in marked for k in positions]
        missing = [word.strip().lower() for word in self.arguments.na]
        query = cells_sql(
            f"SELECT tag, unnest(cells) AS cell, {f'unnest({exact})' if any(exact) else False} "
            f"AS exact FROM (SELECT {tag} AS tag, [{cells}] AS cells FROM {self.source})",
            self.arguments.decimal,
            bool(missing),
        )
        arrays = self.arrays(query, missing=missing) if missing else self.arrays(query)
        tags, values, kinds = (array.reshape(-1, len(positions)).T for array in arrays)
        return list(map(Column, values, np.ascontiguousarray(kinds))), tags[0]


class ParquetFile(TableFile):
    source = "read_parquet($path, hive_partitioning = false)"

    def __init__(self, path: Path, arguments: argparse.Namespace) -> None:
        super().__init__(path, arguments)
        with self.reading():
            query = f"DESCRIBE SELECT * FROM {self.source}"
            schema = self.connection.execute(query, self.parameters).fetchall()
        self.names = ["" if row[0].startswith("__index_level_") else row[0] for row in schema]
        self.types = [row[1] for row in schema]
        if "" in self.names:
            self.notes.append(f"{path}: left out the index that pandas saved")

    def advice(self, message: str) -> str:
        return "check that it is a whole Parquet file"

    def read(self, positions: Sequence[int], marked: Collection[int]) -> list[Column]:
        numbers = {
            k: f"coalesce(#{k + 1}::{'FLOAT' if self.types[k] == 'FLOAT' else 'DOUBLE'}, 'nan')"
            for k in positions
            if NUMERIC_TYPES.fullmatch(self.types[k])
        }
        texts = [k for k in positions if k not in numbers]
        for k in texts:
            if self.types[k] != "VARCHAR" and k not in marked:
                raise ValueError(
                    f"{self.path}: column {self.names[k]!r} holds {self.types[k]} values, which "
                    "kstat cannot compare; name it in --exclude or --categorical"
                )
        columns: dict[int, Column] = {}
        if numbers:
            arrays = self.arrays(f"SELECT {', '.join(numbers.values())} FROM {self.source}")
            columns.update(zip(numbers, map(Column, arrays), strict=True))
        if texts:
            columns.update(zip(texts, self.read_text(texts, marked)[0], strict=True))
        return [columns[k] for k in positions]

    def cell(self, row: int, position: int) -> object:
        return self.records(row, 1, f"#{position + 1}::VARCHAR")[0][0]
