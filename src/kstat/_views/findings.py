"""From the evidence of a search to findings that an analyst can act on."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from kstat._data import Table
from kstat._result import Finding
from kstat.nulls._pvalues import clamped

LISTED_BELOW = 0.05
MOST_FINDINGS = 20
CONSIDERED = 200  # statistics of one kind, of which many repeat a finding


class Description(NamedTuple):
    view: str
    columns: tuple[Hashable, ...]
    text: str
    positions: tuple[tuple[int, ...], ...] = ()  # in `Table.values`, for each variable


Lead = tuple[float, Callable[[], Description]]  # with minus the logarithm of its p-value


def name_of(table: Table, position: int) -> Hashable:
    if table.names:
        return table.names[position]
    return (table.label, position) if table.label.startswith("variable ") else position


def all_names(table: Table) -> tuple[Hashable, ...]:
    return tuple(name_of(table, span[0]) for span in table.column_spans())


def called(table: Table, position: int, whose: str = "") -> str:
    """A column in a sentence. `whose` names its table, where that is not plain."""
    start = next((a for a, b in table.vectors if a <= position < b), None)
    if isinstance(own := table.names[position] if table.names else position, str):
        name = repr(own)
    elif table.names is None and (table.n_columns == 1 or start is not None):
        name = whose or "the value"
    else:
        name = f"column {own!r}" + f" of {whose}" * bool(whose)
    return name if start is None else f"component {position - start} of {name}"


def spelt(tables: Sequence[Table], position: int, code: float) -> str:
    if code != code or math.isinf(code):
        return "missing"
    labels = (table.spell(code) for table in tables if table.spell)
    if (label := next((one for one in labels if one is not None), None)) is not None:
        return repr(label)
    return "one label" if position in tables[0].categorical and code > 2**32 else f"{code:.15g}"


def strongest(leads: Iterable[Lead], pvalue: float) -> list[tuple[float, Description]]:
    """One for each view of a set of columns. The first is listed whenever the test rejects."""
    if pvalue > LISTED_BELOW:
        return []
    found: dict[tuple[str, tuple[Hashable, ...]], tuple[float, Description]] = {}
    for evidence, describe in sorted(leads, key=lambda lead: -lead[0]):
        if found and (evidence < -math.log(LISTED_BELOW) or len(found) == MOST_FINDINGS):
            break
        described = describe()
        if not (found and described.view == "detail"):  # a narrow kernel sees coarse things too
            found.setdefault(described[:2], (evidence, described))
    return list(found.values())


def as_findings(found: Iterable[tuple[float, Description]]) -> tuple[Finding, ...]:
    return tuple(Finding(d.view, d.columns, clamped(min(-e, 0.0)), d.text) for e, d in found)
