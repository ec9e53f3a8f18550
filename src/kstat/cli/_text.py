"""CSV and TSV. DuckDB splits every line into cells; here they are held against the header.

Left to skip titles by itself, DuckDB's sniffer also skips all the rows above one with a cell too
many, without a word. So it pads short lines instead, and each line is accounted for.
"""

import argparse
import gzip
import itertools
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kstat._utils import Array
from kstat.cli._cells import Column, Kind, trimmed
from kstat.cli._files import TableFile

HEAD_RECORDS = 200  # the header is among these
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
QUOTED = re.compile(r'(?<![^,;|\t ])"(?:[^"]|"")*+("?)')
TOTAL_OVER_CELL = 5
SUMMED_VALUES = 5  # distinct ones; a few small counts can add up by chance
DATA, SPANS_LINES, EMPTY, SHORT, LONG = range(5)
OPTIONS = {
    "header": False,
    "all_varchar": True,
    "null_padding": True,
    "nullstr": "\x1f",  # in no file, so NULL is padding and an empty cell is ''
    "parallel": False,  # or else padding rules out line breaks inside quotes
    "quote": '"',
    "escape": '"',
    "comment": "",  # a sniffed comment mark would drop the rows that start with it
    "hive_partitioning": False,
}


def _filled(cell: str | None) -> bool:
    return bool(cell and cell.strip())


def _ends_in_total(column: Column, rows: Array) -> bool:
    """Whether the last number is the sum of those above, and too large to be so by chance."""
    assert column.kinds is not None
    last, above = column.values[rows[-1]], rows[:-1]
    if column.kinds[rows[-1]] >= Kind.NUMBER_LIKE or not np.isfinite(last) or not last:
        return False
    cells = column.values[above]
    cells = cells[np.isfinite(cells)]
    dwarfs = abs(last) >= TOTAL_OVER_CELL * np.abs(cells).max(initial=0)
    if not dwarfs or abs(cells.sum() - last) > 1e-3 * abs(last):
        return False
    return len(np.unique(cells)) >= SUMMED_VALUES


class TextFile(TableFile):
    def __init__(self, path: Path, arguments: argparse.Namespace) -> None:
        super().__init__(path, arguments)
        self.gzipped = path.suffix.lower() == ".gz"
        options = {
            **OPTIONS,
            **({} if arguments.sep is None else {"sep": arguments.sep}),
            "encoding": arguments.encoding,
            "compression": "gzip" if self.gzipped else "none",
        }
        self.parameters |= options
        self.source = f"read_csv($path, {', '.join(f'{name} = ${name}' for name in options)})"
        head = self.records(0, HEAD_RECORDS + (arguments.header or 0))
        rows = [row for row in head if any(map(_filled, row))]
        if not rows:
            raise ValueError(f"{path} is empty")
        self.n_cells = len(rows[0])
        # A separator at the end of every line, or a few rows that are too long, add no column.
        written = statistics.median_high(len(row) - row.count(None) for row in rows)
        width = next(
            (k + 1 for k in reversed(range(written)) if any(_filled(row[k]) for row in rows)),
            written,
        )
        self.has_header = arguments.header != 0
        if self.has_header:
            self.start = self._header(head, width) + 1
            self._name_columns(head[self.start - 1], width)
        else:
            self.start, self.names = 0, [str(k) for k in range(width)]

    def advice(self, message: str) -> str:
        if re.search("unicode|encod", message, re.IGNORECASE):
            return "pass --encoding latin-1 or --encoding utf-16, or save it as UTF-8"
        return (
            "check that rows have as many cells as the header, that quotes are closed, and that "
            "LF and CRLF line ends are not mixed"
        )

    def _lines(self) -> Iterator[int]:
        """The line on which each record starts, which DuckDB does not tell."""
        opener: Any = gzip.open if self.gzipped else open
        keeps_blank, quoted = self.n_cells == 1, False
        with opener(self.path, "rt", encoding=self.arguments.encoding, errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                if not quoted and (keeps_blank or line.strip("\ufeff\n")):
                    yield number
                quoted = "" in QUOTED.findall('"' * quoted + line)

    def _at(self, record: int) -> str:
        return f"{self.path}, line {next(itertools.islice(self._lines(), record, None), '?')}"

    def _header(self, head: list[tuple[Any, ...]], width: int) -> int:
        """The record with the names: the one asked for, or the first to reach the last column."""
        if line := self.arguments.header:
            starts = list(itertools.islice(self._lines(), len(head)))
            if line not in starts:
                raise ValueError(f"{self.path} has no names on line {line}; correct --header")
            return starts.index(line)
        found = next((k for k, row in enumerate(head) if _filled(row[width - 1])), 0)
        above = [k for k in range(found) if any(map(_filled, head[k]))]
        number = next((c for c in head[found] if c and NUMBER.fullmatch(c.strip())), None)
        table_like = any(sum(map(_filled, head[k])) > max(2, width // 2) for k in above)
        if table_like or (number is not None and above):
            cells = [cell for cell in head[above[-1]] if _filled(cell)]
            mark = re.search(r"[;|\t]", cells[0])
            fix = f"pass --sep {mark[0]!r}" if mark else "name every column, or pass --sep"
            raise ValueError(
                f"{self._at(found)} has {width} cells, but the line above has {len(cells)}; "
                f"{fix}. If that line is a title, pass --header with the line of the names"
            )
        if number is not None:
            raise ValueError(
                f"{self._at(found)} has the number {number.strip()} where a column's name is "
                "expected; pass --header with the line of the names, or --header 0 if there is none"
            )
        if above:
            lines = f"{len(above)} line{'s' * (len(above) > 1)}"
            self.notes.append(f"{self._at(found)} is the header; skipped {lines} of title above it")
        return found

    def _name_columns(self, header: tuple[Any, ...], width: int) -> None:
        width = max([width, *(k + 1 for k, cell in enumerate(header) if _filled(cell))])
        self.names = [" ".join((cell or "").split()) for cell in header[:width]]
        if width == 1 and self.arguments.sep is None and re.search("[,;|\t]", header[0] or ""):
            raise ValueError(
                f"{self._at(self.start - 1)}: {header[0][:60]!r} reads as one column, because the "
                "lines below do not split like it; close any open quote, or pass --sep"
            )
        if not self.names[0]:
            self.notes.append(f"{self.path}: left out the first column, which has no name")

    def _shape_sql(self) -> str:
        cells = [f"#{k + 1}" for k in range(self.n_cells)]
        blank = [f"({cell} IS NULL OR {trimmed(cell)} = '')" for cell in cells]
        named = {0, *(k for k, name in enumerate(self.names) if name)}
        unnamed = [test for k, test in enumerate(blank) if k not in named]
        joined = f"concat({', '.join(cells)})"
        return f"""CASE
            WHEN CASE WHEN {blank[0]} THEN {trimmed(joined)} = '' END THEN {EMPTY}
            WHEN {cells[len(self.names) - 1]} IS NULL THEN {SHORT}
            WHEN NOT ({" AND ".join(unnamed) or "true"}) THEN {LONG}
            WHEN contains({joined}, chr(10)) THEN {SPANS_LINES}
            ELSE {DATA} END::UTINYINT"""

    def read(self, positions: Sequence[int], marked: Collection[int]) -> list[Column]:
        columns, shapes = self.read_text(positions, marked, self._shape_sql())
        shapes[: self.start] = EMPTY
        if (misfits := np.flatnonzero(shapes > EMPTY)).size:
            cells = [cell for cell in self.records(int(misfits[0]), 1)[0] if cell is not None]
            fault = (
                f"ends after {len(cells)} of {len(self.names)} cells; complete or remove the line"
                if shapes[misfits[0]] == SHORT
                else "has a cell under no name in the header; name its column, quote any cell "
                "that contains the separator, or remove the line"
            )
            raise ValueError(f"{self._at(int(misfits[0]))} ({cells[0][:30]!r}, ...) {fault}")
        if (spanning := np.flatnonzero(shapes == SPANS_LINES)).size:  # or a stray quote ate rows
            self.notes.append(
                f"{self._at(int(spanning[0]))} has a quoted cell that runs over several lines, "
                "which count as one row"
            )
        self.rows = np.flatnonzero(shapes < EMPTY)
        numeric = (c for k, c in zip(positions, columns, strict=True) if k not in marked)
        if len(self.rows) and any(_ends_in_total(column, self.rows) for column in numeric):
            self.notes.append(f"{self.place(-1)} holds the totals of the rows above; left it out")
            self.rows = self.rows[:-1]
        whole = len(self.rows) == len(shapes) - self.start
        kept = slice(self.start, None) if whole else self.rows
        return [Column(*(part[kept] for part in column if part is not None)) for column in columns]

    def cell(self, row: int, position: int) -> object:
        return self.records(int(self.rows[row]), 1)[0][position]

    def place(self, row: int) -> str:
        return self._at(int(self.rows[row]))
