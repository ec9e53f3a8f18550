"""What the files that DuckDB reads have in common.

Paths and options are parameters, and columns go by position, so no user's text becomes SQL.
"""

import contextlib
import functools
import glob
import gzip
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from kstat._utils import Array, thread_count
from kstat._utils.extras import require
from kstat.cli._cells import Reading, cells_sql
from kstat.cli._files import Column, File


def pattern(path: Path) -> str:
    """DuckDB takes every path for a pattern, and a relative one may pass for a URL."""
    escaped = glob.escape(absolute := path.absolute().as_posix())
    if escaped != absolute and "\\" in absolute:  # in a pattern it would separate folders
        raise ValueError(f"{path} has both a backslash and one of * ? [ in its path; rename it")
    return escaped


def _cause(message: str) -> str:
    """An error of DuckDB's on one line, without its advice on options that the command lacks."""
    cause = re.split(r"Possible|Try |LINE \d", message)[0].partition("Error: ")[2].strip()
    lines = re.split(r"\s*\n(?:Original Line:)?\s*", cause.replace("CSV Error on Line:", "line"))
    del lines[2:-1]  # an open quote takes the rest of the file along
    return ": ".join(line[:200] for line in lines)


class QueriedFile(File):
    source: str  # the call of DuckDB's reader
    parameters: dict[str, Any]  # of that call
    advice: str  # what to do about an error of DuckDB's
    missing_words: tuple[str, ...] = ()
    shows_point = False

    @functools.cached_property
    def connection(self) -> Any:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        config = {**offline, "temp_directory": "", "threads": thread_count()}
        connection = require("duckdb", "cli").connect(config=config)
        return connection.execute("SET enable_progress_bar = false")  # it draws on standard output

    @contextlib.contextmanager
    def recoding(self) -> Iterator[tuple[TextIO, TextIO]]:
        """The text, and a copy at `$path` for DuckDB, which knows few codecs and line ends."""
        opener: Any = gzip.open if self.path.suffix.lower() in (".gz", ".gzip") else open
        self.parameters = {"path": pattern(self.copy)}
        try:
            with (
                opener(self.path, "rt", encoding=self.options.encoding) as text,
                self.copy.open("w", encoding="utf-8", newline="") as copy,
            ):
                yield text, copy
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"cannot read {self.path} as {self.options.encoding} ({error}); pass "
                f"{self.options.encoding_advice}, with the file's CODEC, such as cp1252 or utf-16"
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"cannot read {self.path} ({error}); it is not whole gzip") from None

    def arrays(self, query: str, **more: Any) -> list[Array]:
        try:
            result = self.connection.execute(query, self.parameters | more)
            return list(result.fetchnumpy().values())
        except require("duckdb", "cli").Error as error:
            cause = _cause(str(error).replace(str(self.copy), self.path.name))
            raise ValueError(f"cannot read {self.path} ({cause}); {self.advice}") from None
        except RuntimeError as error:
            if "Query interrupted" in str(error):  # how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def cells(self, position: int, longest: int = 80) -> Array:
        cell = f"left(coalesce(#{position + 1}::VARCHAR, ''), {longest})"
        return self.arrays(f"SELECT {cell} FROM {self.source}")[0]

    def read_text(self, readings: Mapping[int, Reading]) -> list[Column]:
        cells = ", ".join(f"#{k + 1}::VARCHAR" for k in readings)
        ways = f"unnest({list(map(int, readings.values()))})" if any(readings.values()) else 0
        query = f"SELECT unnest([{cells}]) AS cell, {ways} AS reading FROM {self.source}"
        missing = ["", *self.missing_words, *(word.strip().lower() for word in self.options.na)]
        query = cells_sql(query, self.options.decimal, bool(self.options.na), self.shows_point)
        arrays = self.arrays(query, missing=missing)
        values, kinds = (array.reshape(-1, len(readings)).T for array in arrays)
        finite = np.isfinite(np.einsum("ij->i", values))  # one pass, in the order of memory
        parts = zip(readings, values, kinds.copy(), finite, strict=True)
        return [Column(self, *part) for part in parts]
