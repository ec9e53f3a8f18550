"""CSV and its relatives: find the separator and the header, and let DuckDB read strictly below.

DuckDB's sniffer is not used, since it takes decimal commas for separators and skips all the rows
above one with a cell too many, without a word.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from kstat.cli._cells import MISSING_WORDS, Reading
from kstat.cli._files import Column
from kstat.cli._query import QueriedFile

HEAD_LINES = 200  # the header is among these
NUMBER = re.compile(r"\s*[-+−]?(\d+(\.\d{3})*[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
NO_SEPARATOR = "\x1e"
TOTAL_OVER_CELL = 5
SUMMED_VALUES = 5  # distinct ones; a few small counts can add up by chance


def _is_total(column: Column, row: int) -> bool:
    """Whether a number is the sum of those above, and too large to be so by chance."""
    total, cells = column.values[row], column.values[:row]
    if not np.isfinite(total) or not total or abs(total) < TOTAL_OVER_CELL * abs(cells[0]):
        return False
    cells = cells[np.isfinite(cells)]
    dwarfs = abs(total) >= TOTAL_OVER_CELL * np.abs(cells).max(initial=0)
    adds_up = abs(cells.sum() - total) <= 1e-3 * abs(total)
    return dwarfs and adds_up and len(np.unique(cells)) >= SUMMED_VALUES


class TextFile(QueriedFile):
    source = """read_csv($path, sep = $sep, skip = $skip, columns = $types, auto_detect = false,
        header = false, quote = '"', escape = '"', hive_partitioning = false)"""
    advice = "correct or remove that line, or pass --sep, or --header with the line of the names"
    missing_words = MISSING_WORDS

    def open(self) -> None:
        above = max((self.options.header or 0) - 1, 0)
        with self.recoding() as (text, copy):
            head = "\n" * above + "".join(itertools.islice(text, above, above + HEAD_LINES))
            if "\0" in (head := head.removeprefix("\ufeff")):
                raise UnicodeError("it holds zero bytes")
            self.sep = self.options.sep or self._separator(head)
            self.shows_point = bool(re.search(r"[,;|\s]-?0\.\d+[,;|\s]", head))
            skip = self._find_header(lines := self._tidied(head))
            copy.write("\n" * skip)
            rest = map(self._tidied, iter(lambda: text.read(2**20) + text.readline(), ""))
            self.n_lines = 0  # that DuckDB does not skip
            for chunk in itertools.chain([lines[skip:]], rest):
                copy.write("\n".join([*chunk, ""]))
                self.n_lines += len(chunk) - (chunk.count("") if len(self.names) > 1 else 0)
        types = {f"c{k}": "VARCHAR" for k in range(len(self.names))}
        self.parameters.update(sep=self.sep, skip=skip, types=types)

    def _separator(self, head: str) -> str:
        """The one that splits the most lines alike, and then into the most cells."""
        lines = list(filter(str.strip, re.sub('"[^"]*"', "q", head).split("\n"))) or [""]

        def fit(mark: str) -> tuple[int, int]:
            count = statistics.mode(counts := [line.count(mark) for line in lines if mark in line])
            maybe_decimal = mark == "," and not re.search(r"\D,|,\D", lines[-1])
            return counts.count(count), 0 if maybe_decimal else count

        lone_numbers = all(NUMBER.fullmatch(line) for line in lines if "," in line)
        decimal = lone_numbers and (self.options.decimal == "comma" or "," not in lines[0])
        marks = "\t;|" if decimal else "\t;|,"
        if common := [m for m in marks if 2 * sum(m in line for line in lines) >= len(lines)]:
            return max(common, key=fit)
        first, last = lines[0].split(), lines[-1].split()
        spaced = all(map(NUMBER.fullmatch, last)) or self.options.suffix not in (".csv", ".tsv")
        return " " if spaced and len(first) > 1 and len(last) > 1 else NO_SEPARATOR

    def _tidied(self, text: str) -> list[str]:
        """The lines, without spaces at their ends or those that only align columns."""
        lines, spaces = text.removesuffix("\n").split("\n"), " \t\u00a0".replace(self.sep, "")
        if self.sep == " " and not self.options.sep:
            return [" ".join(line.split()) for line in lines]
        return [line.rstrip(spaces) for line in lines]

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[range, list[str]]]:
        """The cells of each record with the lines that it spans, which DuckDB does not tell."""
        csv.field_size_limit(2**31 - 1)
        lines = (line.rstrip("\n").replace(self.sep, self.sep[0]) + "\n" for line in lines)
        reader, end = csv.reader(lines, delimiter=self.sep[0], skipinitialspace=True), 0
        for cells in reader:
            yield range(end + 1, (end := reader.line_num) + 1), [" ".join(c.split()) for c in cells]

    def _find_header(self, head: list[str]) -> int:
        """Set `names`, and return the number of lines above the data."""
        records = [(lines, cells) for lines, cells in self._records(head) if any(cells)]
        if not records:
            below = f" from line {self.options.header} on" if self.options.header else ""
            raise ValueError(f"{self.path} is empty{below}")
        spans, rows = zip(*records, strict=True)
        # A separator at the end of every line, or a few rows that are too long, add no column.
        written = statistics.median_high(map(len, rows))
        width = max(k for row in rows for k, cell in enumerate(row, 1) if cell and k <= written)
        # A title neither reaches the last column nor fills most of the others.
        full = (any(row[width - 1 :]) or sum(map(bool, row)) > max(2, width // 2) for row in rows)
        at = 0 if self.options.header is not None else list(full).index(True)
        if at and any(map(NUMBER.fullmatch, rows[at])):
            at -= 1  # those are data, under a header that is too short
        names = rows[at][rows[at][0] == "#" and self.sep == " " :]  # numpy.savetxt adds the #
        numbers = list(filter(NUMBER.fullmatch, names)) if self.options.header is None else []
        # Numbers may be names, such as years, except in the forms that numpy.savetxt writes.
        saved = len(numbers) == width and (self.sep == " " or re.search("e[-+]", numbers[0]))
        if self.options.header == 0 or saved:
            self.has_header, self.names = False, [str(k) for k in range(width)]
            return spans[0].start - 1
        if numbers:
            raise ValueError(
                f"{self.path}, line {spans[at].start} has the number {numbers[0]} where a name is "
                "expected; pass --header with the line of the names, or --header 0 if there is none"
            )
        # R names every column but that of the row labels. In CSV it quotes them.
        labels = {row[0] for row in rows[at + 1 :] if not re.fullmatch(r"-?\d*\.\d+", row[0])}
        from_r = self.sep in "\t " or head[spans[-1].start - 1].startswith('"')
        if from_r and len(names) == width - 1 and len(labels) == len(rows) - at - 1:
            names = ["", *names]
        self.names = names[: max((k for k, name in enumerate(names, 1) if name), default=1)]
        if at:
            self.note(f"line {spans[at].start} is the header; skipped the title above it")
        if unnamed := [str(k) for k, name in enumerate(self.names, 1) if not name]:
            self.note(f"left out column {', '.join(unnamed)}, which has no name")
        return spans[at][-1]

    def _spans(self) -> Iterator[range]:
        """The lines of each row. With one column, an empty line is a row with an empty cell."""
        with self.copy.open(encoding="utf-8") as lines:
            for span, cells in self._records(lines):
                if span.start > self.parameters["skip"] and (cells or len(self.names) == 1):
                    yield span

    def place(self, row: int) -> str:
        span = next(itertools.islice(self._spans(), row, None), None)
        return f"line {span.start}" if span else super().place(row)

    def read(self, readings: Mapping[int, Reading]) -> list[Column]:
        columns = self.read_text(readings)
        last = len(columns[0].values) - 1
        spans = (span for span in self._spans() if len(span) > 1)
        if last + 1 < self.n_lines and (span := next(spans, None)):  # a stray quote looks the same
            self.note(f"a quoted cell joins lines {span.start} to {span[-1]} into one row")
        while last > 0 and all(np.isnan(column.values[last]) for column in columns):
            last -= 1
        numeric = (column for column in columns if readings[column.position] == Reading.VALUE)
        if last > 0 and any(_is_total(column, last) for column in numeric):
            self.note(f"{self.place(last)} holds the totals of the rows above; left it out")
            return [c._replace(values=c.values[:last], kinds=c.kinds[:last]) for c in columns]
        return columns
