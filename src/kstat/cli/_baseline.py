"""`kstat baseline fit` and `kstat baseline test`."""

import argparse
import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import kstat
from kstat._data import Table
from kstat._data.cells import read_categories
from kstat._utils import Array
from kstat.cli._cells import Kind, Reading
from kstat.cli._columns import Columns
from kstat.cli._commands import READINGS, compared_columns, roles_of, unit_labels
from kstat.cli._files import Column, File
from kstat.cli._names import Names
from kstat.cli._report import Report, as_json

WHOLE_CELL = 2**30
UNLABELLED = "(missing)"


class Facts(NamedTuple):
    facts: dict[str, Any]
    lines: Sequence[str]
    rejected: bool = False

    def json(self) -> str:
        return as_json(self.facts)

    def text(self) -> str:
        return "\n".join([*self.lines, *(f"note: {note}" for note in self.facts["notes"])])


def _labels(column: Column) -> list[Any]:
    """Each row's label as Python would hold it, in the first spelling that the file has."""
    codes, firsts, of_row = np.unique(column.values, True, True)
    texts = column.file.cells(column.position, WHOLE_CELL)[firsts]
    numbers = column.of_kind(Kind.NUMBER, Kind.COMMA_OR_THOUSANDS)[firsts]
    labels = [
        None if code != code else code if is_number else unicodedata.normalize("NFC", text).strip()
        for code, text, is_number in zip(codes.tolist(), texts, numbers, strict=True)
    ]
    return [labels[k] for k in of_row.tolist()]


def _table(columns: Columns, names: Sequence[str], label: str, known: Sequence[Any] = ()) -> Table:
    """With the library's codes for labels, so that Python and the command can share a baseline.

    A label that differs only in case from a `known` one is that one.
    """
    table, exact, spellings = columns.table(names, label), {*known}, dict[float, Any]()
    alike = {one.casefold(): one for one in reversed(known) if isinstance(one, str)}
    values = table.values.astype(np.float64) if table.categorical else table.values
    for k in table.categorical:
        labels = _labels(columns.parts[str((table.names or ())[k])][0])
        other = {
            one: alike.get(one.casefold(), one) for one in {*labels} - exact if isinstance(one, str)
        }
        read = read_categories([other.get(one, one) for one in labels])
        values[:, k] = read.values
        spellings |= {code: one for one, code in (read.codes or {}).items()}
    return table._replace(values=values, spell=spellings.get)


def _units(columns: Columns, named: Mapping[str, str], table: Table) -> dict[str, Any]:
    for name in named.values():
        unit_labels(columns.parts[name][0], table)  # refuses rows without one
    return {role: np.array(_labels(columns.parts[name][0]), object) for role, name in named.items()}


def fit(files: Sequence[File], arguments: argparse.Namespace) -> Facts:
    if arguments.saved.is_file() and arguments.saved.stat().st_size:
        with arguments.saved.open("rb") as old:
            if not old.readline(32).startswith(b"kstat.baseline "):
                raise ValueError(
                    f"{arguments.saved} is not a baseline, so it is not replaced; name a new file"
                )
    columns, roles = compared_columns(files, arguments)
    names = list(columns.parts)
    named = {role: names.pop() for role in reversed(roles)}
    table = _table(columns, names, "reference")
    table = table if files[0].has_header else table._replace(names=None)
    options = {
        name: getattr(arguments, name) for name in ("kernel", "method", "null", "nan_policy")
    }
    baseline = kstat.Baseline(table, rng=arguments.seed, **options, **_units(columns, named, table))
    baseline.save(arguments.saved)
    facts = {
        "command": "baseline fit",
        "files": [str(files[0].path), str(arguments.saved)],
        "n_rows": baseline.n_rows,
        "n_omitted": table.n_rows - baseline.n_rows,
        "columns": names,
        "kernel": repr(baseline.kernel),
        "missing": columns.missing,
        "notes": [*columns.notes, *baseline.notes],
    }
    return Facts(
        facts,
        [f"Saved {arguments.saved}: {baseline.n_rows:,} rows of {len(names):,} columns"],
    )


def _window(
    file: File, reference: Table, arguments: argparse.Namespace
) -> tuple[Columns, dict[str, str]]:
    """The reference's columns, by name if both have names; and the columns with other roles."""
    finder, spans = Names(file), reference.column_spans()
    roles = roles_of(finder, arguments)
    if reference.names and file.has_header:
        chosen = []
        for name in (str(reference.names[span[0]]) for span in spans):
            if not (found := finder.distinct(finder.find(name))):
                raise finder.refuse(name)
            chosen += found
        if shared := [role for role, k in roles.items() if k in chosen]:
            raise ValueError(
                f"the baseline compares the column of --{shared[0]}; fit it with --exclude"
            )
    elif len(chosen := [k for k in finder.all if k not in roles.values()]) != len(spans):
        raise ValueError(
            f"{file.path} has {len(chosen)} columns and the baseline {len(spans)}; "
            "without names they are matched by position"
        )
    readings = [
        Reading.EXACT_LABEL if span[0] in reference.categorical else Reading.VALUE for span in spans
    ]
    columns = Columns(
        [file], [[*chosen, *roles.values()]], readings + [READINGS[role] for role in roles]
    )
    return columns, {role: file.names[k] for role, k in roles.items()}


def _natural(text: str) -> tuple[bool, float, list[Any]]:
    """Numbers by value, then words with "week 2" before "week 10", then the missing."""
    parts = [float(one) if k % 2 else one for k, one in enumerate(re.split(r"(\d+)", text))]
    value = float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else np.inf
    return text == UNLABELLED, value, parts


def _periods(column: Column) -> tuple[Array, Array]:
    """The labels in order, and each row's place among them. Rows without one are a group too."""
    labels = [UNLABELLED if label is None else label for label in _labels(column)]
    texts = {one: f"{one:.15g}" if isinstance(one, float) else one for one in {*labels}}
    order = sorted(sorted({*texts.values()}), key=_natural)
    places = {text: k for k, text in enumerate(order)}
    whole = all(text.isdecimal() and str(int(text)) == text for text in order)
    shown = np.array([int(text) if whole else text for text in order], object)
    return shown, np.array([places[texts[one]] for one in labels])


def test(files: Sequence[File], arguments: argparse.Namespace) -> Report | Facts:
    baseline = kstat.Baseline.load(arguments.saved)
    reference = baseline._kept.table
    arguments.nan_policy = files[0].options.nan_policy = baseline._choices.nan_policy
    arguments.seed, arguments.command = None, "baseline test"
    try:
        columns, named = _window(files[0], reference, arguments)
    except ValueError as error:
        if fixed := re.findall("--(?:exclude|categorical|nan-policy)", str(error)):
            raise ValueError(f"{error} (`baseline fit` takes {' and '.join(fixed)})") from error
        raise
    names = [name for name in columns.parts if name not in named.values()]
    table = _table(columns, names, "window", baseline._kept.labels)
    table = table._replace(
        names=reference.names if table.n_columns == reference.n_columns else None
    )
    by, samples = named.pop("by", None), [str(arguments.saved), str(files[0].path)]
    options = {"margin": arguments.margin, **_units(columns, named, table)}
    if by is None:
        result = baseline.test(table, **options)
        return Report(
            arguments, columns, {"columns": names}, result, result.columns, samples=samples
        )
    periods, places = _periods(columns.parts[by][0])
    found = baseline.test_groups(table, by=places, **options)
    found = dataclasses.replace(found, group=periods[found.group])
    found = found._rows(np.flatnonzero((found.n_rows > 0) | (found.group != UNLABELLED)))
    fields, significant = found.to_dict(), found.significant(arguments.alpha)
    fields["column_effects"] = found.column_effects.tolist()
    facts = {
        "command": arguments.command,
        "files": samples,
        "rejected": bool(len(significant)),
        "alpha": arguments.alpha,
        "margin": arguments.margin,
        "by": by,
        "columns": list(found.columns),
        "groups": [
            dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
        ],
        "nan_policy": arguments.nan_policy,
        "missing": columns.missing,
        "notes": [*columns.notes, *found.notes],
    }
    opening = "Rejected" if len(significant) else "Not rejected"
    beyond = f" by more than {arguments.margin:g}" if arguments.margin else ""
    verdict = (
        f"{opening}: {len(significant):,} of {len(found):,} groups differ from {samples[0]}"
        f"{beyond} (false discovery rate {arguments.alpha:g})"
    )
    shown = found if len(found) <= 50 else found.top(max(arguments.top, 10))
    return Facts(facts, [verdict, *shown._lines(())], bool(len(significant)))
