"""From files and column names to checked arrays."""

import argparse
import collections
import difflib
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kstat._utils import Array
from kstat.cli._cells import Column, Kind
from kstat.cli._files import File, NpyFile, ParquetFile
from kstat.cli._text import TextFile

PARQUET = (".parquet", ".parq", ".pq")
UNREADABLE = ".xlsx .xls .ods .json .jsonl .npz .pkl .feather .arrow .h5 .zip .bz2 .xz .zst"
CHUNK_CELLS = 2**20
ROWS_PER_LABEL = 5  # on average; where labels are rarer, a lone one is no surprise


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def open_file(name: str, arguments: argparse.Namespace) -> File:
    path = Path(name)
    if not path.is_file():
        fault = "is a folder, pipe or device" if path.exists() else "does not exist"
        raise ValueError(f"{name} {fault}; pass the path of a local file")
    if (suffix := path.suffix.lower()) in UNREADABLE.split():
        raise ValueError(f"{name} is a {suffix} file; save it as CSV, Parquet or .npy")
    if suffix == ".npy":
        return NpyFile(path, arguments)
    return ParquetFile(path, arguments) if suffix in PARQUET else TextFile(path, arguments)


def _key(name: str) -> str:
    return "".join(name.replace("_", " ").split()).casefold()


class Names:
    """Finds a file's columns: by exact name, or else without regard to case and spacing."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.all = [k for k, name in enumerate(file.names) if name]
        self._alike = collections.defaultdict(list)
        for k in self.all:
            self._alike[_key(file.names[k])].append(k)

    def find(self, name: str) -> list[int]:
        alike = self._alike.get(_key(name), [])
        return [k for k in alike if self.file.names[k] == name] or alike

    def expand(self, lists: Sequence[str]) -> tuple[list[int], list[str]]:
        """The positions that lists such as "a,b,p0..p9" name, and the names that are not there."""
        found, unknown = [], []
        for text in lists:
            for name in [text] if self.find(text) else filter(None, text.split(",")):
                ends = [self.find(end) for end in name.split("..")]
                if own := self.find(name):
                    found += own
                elif len(ends) == 2 and all(ends):
                    first, last = sorted(end[0] for end in ends)
                    found += [k for k in self.all if first <= k <= last]
                else:
                    unknown.append(name.strip())
        return list(dict.fromkeys(found)), unknown

    def refuse(self, name: str) -> ValueError:
        names = [self.file.names[k] for k in self.all]
        close = difflib.get_close_matches(name, names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(names, 20)}"
        return ValueError(f"{self.file.path} has no column {name!r}; {hint}")

    def choose(self, lists: Sequence[str]) -> list[int]:
        found, unknown = self.expand(lists)
        if unknown:
            raise self.refuse(unknown[0])
        return found

    def check_distinct(self, positions: Sequence[int]) -> None:
        for name in (self.file.names[k] for k in positions):
            if len(self.find(name)) > 1:
                raise ValueError(
                    f"{self.file.path} has several columns named {name!r}; "
                    "rename them, or name them in --exclude"
                )


class Sample(NamedTuple):
    """The columns of one file that a test uses."""

    file: File
    columns: dict[int, Column]  # by position in the file

    def first(self, position: int, where: Array) -> str:
        return self.file.describe(int(where.argmax()), position)

    def matrix(self, positions: Sequence[int]) -> Array:
        return self.file.matrix(positions, [self.columns[k] for k in positions])


def _is_number(column: Column) -> Array:
    if column.kinds is None:
        return ~np.isnan(column.values)
    return (column.kinds > Kind.MISSING) & (column.kinds < Kind.NUMBER_LIKE)


def _check_decimal_marks(sample: Sample, marked: Collection[int]) -> None:
    """A comma is a decimal mark only where nothing in the file suggests otherwise."""
    seen: dict[Kind, tuple[int, Array]] = {}
    for k, (_, kinds) in sample.columns.items():
        for kind in (Kind.POINT, Kind.COMMA, Kind.COMMA_OR_THOUSANDS):
            if kinds is not None and k not in marked and kind not in seen and kind in kinds:
                seen[kind] = k, kinds == kind
    point, comma = seen.get(Kind.POINT), seen.get(Kind.COMMA)
    fix = "pass --decimal point if commas group thousands, or --decimal comma if they are decimal"
    if point and comma:
        raise ValueError(
            f"{sample.first(*comma)}, but {sample.first(*point)}; write one decimal mark "
            "throughout, or pass --decimal comma if points group thousands"
        )
    if not comma and (unsure := seen.get(Kind.COMMA_OR_THOUSANDS)):
        raise ValueError(f"{sample.first(*unsure)}, which could mean two numbers; {fix}")


def read_sample(file: File, positions: Sequence[int], marked: Collection[int]) -> Sample:
    sample = Sample(file, dict(zip(positions, file.read(positions, marked), strict=True)))
    if not len(sample.columns[positions[0]].values):
        raise ValueError(f"{file.path} has no rows")
    _check_decimal_marks(sample, marked)
    return sample


def holds_words(parts: Sequence[tuple[Sample, int]]) -> bool:
    """Whether a column, given by its position in each sample, is categorical without being marked.

    Only one of words is: a number among them, or a majority that look like numbers, is an error.
    """
    texts = [
        (sample, k, kinds)
        for sample, k in parts
        if (kinds := sample.columns[k].kinds) is not None and kinds.max() >= Kind.NUMBER_LIKE
    ]
    if not texts:
        return False
    file, position = parts[0][0].file, parts[0][1]
    name = shlex.quote(file.names[position])
    ways_out = f"--categorical {name} or --exclude {name}"
    numbers = [(sample, k, _is_number(sample.columns[k])) for sample, k in parts]
    n_numbers = sum(np.count_nonzero(where) for *_, where in numbers)
    n_alike = sum(np.count_nonzero(kinds == Kind.NUMBER_LIKE) for *_, kinds in texts)
    n_words = sum(np.count_nonzero(kinds >= Kind.WORD) for *_, kinds in texts)
    if n_alike > n_words:
        sample, k, kinds = next(text for text in texts if Kind.NUMBER_LIKE in text[2])
        raise ValueError(
            f"{sample.first(k, kinds == Kind.NUMBER_LIKE)}, which is not a plain number; remove "
            "units and convert dates, pass --decimal point or --decimal comma if thousands are "
            f"grouped, or pass --sep, {ways_out}"
        )
    if n_numbers > n_words:
        sample, k, kinds = texts[0]
        where = kinds >= Kind.NUMBER_LIKE
        word = shlex.quote(str(sample.file.cell(int(where.argmax()), k)).strip())
        header = "--header with its line if it is the column's name, " * bool(where[0])
        raise ValueError(
            f"{sample.first(k, where)} among numbers; correct it, or pass --na={word} if it means "
            f"missing, {header}{ways_out}"
        )
    if n_numbers:
        sample, k, where = next(part for part in numbers if part[2].any())
        raise ValueError(f"{sample.first(k, where)} among words; correct it, or pass {ways_out}")
    _note_odd_labels(file, name, texts)
    return True


def _note_odd_labels(file: File, name: str, texts: Sequence[tuple[Sample, int, Array]]) -> None:
    labels = np.concatenate(
        [sample.columns[k].values[kinds >= Kind.WORD] for sample, k, kinds in texts]
    )
    spellings = np.concatenate([kinds[kinds >= Kind.WORD] for *_, kinds in texts])
    order = np.argsort(labels)
    if np.any((np.diff(labels[order]) == 0) & (np.diff(spellings[order]) != 0)):
        file.notes.append(
            f"labels in {name} that differ only in case count as one; --categorical {name} "
            "keeps them apart"
        )
    distinct, counts = np.unique(labels, return_counts=True)
    lone = distinct[counts == 1]
    if len(lone) and len(distinct) * ROWS_PER_LABEL <= len(labels):
        sample, k, _ = next(text for text in texts if lone[0] in text[0].columns[text[1]].values)
        file.notes.append(
            f"{sample.first(k, sample.columns[k].values == lone[0])}, a label that occurs only "
            f"once{f' (as do {len(lone) - 1:,} more)' * (len(lone) > 1)}; if it is misspelt, "
            "correct it"
        )


def count_missing(sample: Sample, positions: Sequence[int], values: Array, policy: str) -> Array:
    """The missing cells in each column. Unlike the library's, these errors know the line."""
    counts = np.zeros(len(positions), np.int64)
    step = max(CHUNK_CELLS // len(positions), 1)
    for start in range(0, len(values) * (values.dtype.kind == "f"), step):
        chunk = values[start : start + step]
        if (finite := np.isfinite(chunk)).all():
            continue
        if (refused := ~finite if policy == "raise" else np.isinf(chunk)).any():
            row, k = divmod(int(refused.argmax()), len(positions))
            fix = (
                "which is infinite; clip it, or make it missing"
                if np.isinf(chunk[row, k])
                else "which is missing; fill it in, or pass --nan-policy omit or keep"
            )
            raise ValueError(f"{sample.file.describe(start + row, positions[k])}, {fix}")
        counts += len(chunk) - finite.sum(axis=0)
    if policy == "omit" and counts.max() == len(values):
        name = sample.file.names[positions[int(counts.argmax())]]
        raise ValueError(
            f"{sample.file.path}: column {name!r} is missing in every row; "
            f"pass --exclude {shlex.quote(name)} or --nan-policy keep"
        )
    return counts
