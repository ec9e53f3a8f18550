"""The columns that a test uses, checked. Unlike the library's, these messages know the line.

`parts` are the same column in each file.
"""

import functools
import shlex
from collections.abc import Iterable, Sequence

import numpy as np

from kstat._data.reading import table_of_columns
from kstat._data.table import Table
from kstat.cli._arguments import option
from kstat.cli._cells import Kind, Reading
from kstat.cli._files import Column, File, NpyFile

ROWS_PER_LABEL = 5  # on average; where labels are rarer, a lone one is no surprise
RISING_ROWS = 10  # fewer may rise by chance
NUMBERS = Kind.NUMBER, Kind.COMMA_OR_THOUSANDS
NOT_NUMBERS, WORDS = (Kind.NUMBER_LIKE, 2**16 - 1), (Kind.WORD, 2**16 - 1)


def _count(columns: Iterable[Column], *kinds: int) -> int:
    return sum(int(np.count_nonzero(column.of_kind(*kinds))) for column in columns)


def _first(columns: Iterable[Column], *kinds: int) -> str:
    return next(c.first(where) for c in columns if (where := c.of_kind(*kinds)).any())


def _check_decimal_marks(own: Sequence[Column], others: Sequence[Column]) -> None:
    """A mark before three digits may group thousands, unless another cell of the file settles it.

    1.500 is so common that it is doubted only beside a number in the hundreds or more.
    """
    fix = "pass --decimal point if 1.500 is one and a half, or --decimal comma if 1,500 is"
    points, doubt = (Kind.POINT, Kind.POINT_OR_THOUSANDS), "which could mean two numbers"
    texts = [column for column in own if column.kinds.size]
    if _count(texts, Kind.COMMA):
        if _count(texts, *points):
            raise ValueError(f"{_first(texts, Kind.COMMA)}, but {_first(texts, *points)}; {fix}")
    elif _count(texts, Kind.COMMA_OR_THOUSANDS):
        raise ValueError(f"{_first(texts, Kind.COMMA_OR_THOUSANDS)}, {doubt}; {fix}")
    elif texts and not any(column.of_kind(Kind.POINT).any() for column in texts):
        for parts in zip(own, others, strict=True):
            sure = (part.values[part.of_kind(Kind.NUMBER, Kind.POINT)] for part in parts)
            if _count(parts[:1], *points) and any((abs(values) >= 100).any() for values in sure):
                raise ValueError(f"{_first(parts, *points)}, {doubt}; {fix}")


def _holds_words(parts: Sequence[Column]) -> bool:
    """Only a column of words does: a number among them, or most like numbers, is an error."""
    if all(part.kinds.max(initial=0) < Kind.NUMBER_LIKE for part in parts):
        return False
    ways_out = " or ".join(option(flag, parts[0].name) for flag in ("--categorical", "--exclude"))
    n_numbers, n_words = _count(parts, *NUMBERS), _count(parts, *WORDS)
    if _count(parts, Kind.NUMBER_LIKE) > n_words:
        raise ValueError(
            f"{_first(parts, Kind.NUMBER_LIKE)}, which is not a plain number; remove units and "
            f"convert dates, or pass --decimal if thousands are grouped, --sep, {ways_out}"
        )
    if n_numbers > n_words:
        part = next(part for part in parts if _count([part], *NOT_NUMBERS))
        word = part.file.cells(part.position)[part.of_kind(*NOT_NUMBERS).argmax()].strip()
        raise ValueError(
            f"{_first(parts, *NOT_NUMBERS)} among numbers; correct it, or pass "
            f"--na={shlex.quote(word)} if it means missing, --header if it is a name, {ways_out}"
        )
    if n_numbers:
        raise ValueError(f"{_first(parts, *NUMBERS)} among labels; correct it, or pass {ways_out}")
    return True


def _odd_labels(parts: Sequence[Column]) -> Iterable[str]:
    texts = [(part, part.of_kind(*WORDS)) for part in parts if part.kinds.size]
    labels = np.concatenate([part.values[words] for part, words in texts])
    spellings = np.concatenate([part.kinds[words] for part, words in texts])
    distinct, counts = np.unique(labels, return_counts=True)
    if len(np.unique(labels + spellings)) > len(distinct):
        fix = f"{option('--categorical', parts[0].name)} keeps them apart"
        yield f"labels in {parts[0].name} that differ only in case count as one; {fix}"
    if len(lone := distinct[counts == 1]) and len(distinct) * ROWS_PER_LABEL <= len(labels):
        cell = next(part.first(part.values == lone[0]) for part in parts if lone[0] in part.values)
        more = f" (as do {len(lone) - 1:,} more)" * (len(lone) > 1)
        yield f"{cell}, a label that occurs only once{more}; if it is misspelt, correct it"


def _check_long_numbers(parts: Sequence[Column]) -> None:
    """Refuse IDs that float64 merges. Timestamps lose only their noise."""
    if any(part.values.ndim == 1 and 2**53 < abs(float(part.values[0])) < 1e22 for part in parts):
        exact = [part.file.read({part.position: Reading.EXACT_LABEL})[0].values for part in parts]
        rounded = np.concatenate([part.values.astype(float) for part in parts], axis=None)
        if len(np.unique(rounded)) < 0.99 * len(np.unique(np.concatenate(exact))):
            raise ValueError(
                f"column {parts[0].name!r} has numbers too long to tell apart; subtract an offset, "
                f"or for codes in a table pass {option('--categorical', parts[0].name)}"
            )


def _counts_up(parts: Sequence[Column]) -> bool:
    runs = (part.values[:n] for n in (RISING_ROWS, None) for part in parts)
    return all(len(r) >= RISING_ROWS and (r[1:] > r[:-1]).all() and not (r % 1).any() for r in runs)


def _count_missing(column: Column, policy: str) -> int:
    if column.known_finite or np.isfinite(column.values).all():
        return 0
    cells = column.values.reshape(len(column.values), -1)
    missing, infinite = (np.asarray(test(cells).any(axis=1)) for test in (np.isnan, np.isinf))
    if infinite.any():
        raise ValueError(f"{column.first(infinite)}, which is infinite; clip it, or leave it empty")
    if policy == "raise" or (policy == "omit" and missing.all()):
        raise ValueError(
            f"{column.first(missing)}, which is missing{' in every row' * bool(missing.all())}; "
            f"pass {option('--exclude', column.name)} or another --nan-policy"
        )
    return int(missing.sum())


def _spell(columns: Sequence[Column], code: float) -> str | None:
    for column in columns:
        if (rows := column.values == code).any():
            return str(column.file.cells(column.position)[rows.argmax()]).strip()
    return None


class Columns:
    """Reads the same columns, given by their positions, from one file or two."""

    def __init__(
        self, files: Sequence[File], positions: Sequence[list[int]], readings: Sequence[Reading]
    ) -> None:
        self.parts: dict[str, tuple[Column, ...]] = {}
        self.kinds: dict[str, str] = {}
        self.missing: dict[str, int] = {}  # cells
        options = files[0].options
        read = [
            file.read(dict(zip(own, readings, strict=True)))
            for file, own in zip(files, positions, strict=True)
        ]
        self.notes = [note for file in files for note in file.notes]
        for own, others in zip(read, reversed(read), strict=True):
            if not len(own[0].values):
                raise ValueError(f"{own[0].file.path} has no rows")
            _check_decimal_marks(own, others)
        for parts, reading in zip(zip(*read, strict=True), readings, strict=True):
            self.parts[name := parts[0 if files[0].has_header else -1].name] = parts
            if reading != Reading.VALUE or _holds_words(parts):
                self.kinds[name] = "categorical"
                if reading != Reading.EXACT_LABEL and parts[0].kinds.size:
                    self.notes += _odd_labels(parts)
            elif any(part.values.ndim > 1 for part in parts):
                self.kinds[name] = "vectors"
            else:
                self.kinds[name] = "numeric"
                if options.command != "independence" and _counts_up(parts):
                    self.notes.append(
                        f"{name} counts up like a row number, which alone can make samples differ; "
                        f"{option('--exclude', name)} leaves it out"
                    )
            _check_long_numbers(parts)
            if count := sum(_count_missing(part, options.nan_policy) for part in parts):
                self.missing[name] = count

    def can_screen(self, names: Sequence[str]) -> bool:
        return any(self.kinds[name] != "vectors" for name in names)

    def table(self, names: Sequence[str], label: str, index: int = 0) -> Table:
        """These columns of the file at `index`."""
        columns = [self.parts[name][index] for name in names]
        coded = tuple(k for k, name in enumerate(names) if self.kinds[name] == "categorical")
        if isinstance(file := columns[0].file, NpyFile):
            return Table(file.matrix([c.position for c in columns]), label, tuple(names), coded)
        arrays = {name: column.values for name, column in zip(names, columns, strict=True)}
        table = table_of_columns(arrays, label, [names[k] for k in coded])
        return table._replace(spell=functools.partial(_spell, [columns[k] for k in coded]))
