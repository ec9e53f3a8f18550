"""What a cell of text means: SQL that turns it into a number and a kind, in one pass."""

import enum
from typing import NamedTuple

from kstat._points import Array

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
# Percentages, prices, amounts with a unit, dates and times.
NUMBER_LIKE = r"[^\pL]*\d[^\pL]*(\pL{1,3}[^\pL]*){0,2}"


class Kind(enum.IntEnum):
    MISSING = 0
    NUMBER = 1  # whose value is beyond doubt
    POINT = 2  # 1.5
    COMMA = 3  # 1,5
    COMMA_OR_THOUSANDS = 4  # 1,500
    NUMBER_LIKE = 5
    WORD = 6  # and up: the rest is a hash of its exact spelling


class Column(NamedTuple):
    """A label's value is a hash of it, so two files need no shared dictionary. Missing is NaN."""

    values: Array
    kinds: Array | None = None  # None if the file stores the column as numbers


def trimmed(cell: str) -> str:
    return f"trim({cell}, ' \t\r\n\u00a0')"


def _parse(text: str, decimal: str | None) -> str:
    text = f"replace({text}, '−', '-')"
    if decimal is None:
        return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    mark, group = ".," if decimal == "point" else ",."
    groups = f"[{group}'' \u00a0\u202f]"
    grouped = rf"regexp_full_match({text}, '[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?')"
    digits = (
        f"CASE WHEN {grouped} THEN regexp_replace({text}, '{groups}', '', 'g') "
        f"WHEN NOT contains({text}, '{group}') THEN {text} END"
    )
    return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"


def number_sql(cell: str, decimal: str | None, has_own_words: bool) -> str:
    """The cell as a number, or NULL. The user's words for missing are in `$missing`."""
    number = _parse(trimmed(cell), decimal)
    if decimal != "comma":  # most cells need no more than a cast
        number = f"coalesce(try_cast({cell} AS DOUBLE), {number})"
    if has_own_words:
        missing = f"list_contains($missing, lower({trimmed(cell)}))"
        number = f"CASE WHEN {missing} THEN 'nan'::DOUBLE ELSE {number} END"
    return number


def value_and_kind_sql(cell: str, number: str, decimal: str | None, exact: bool) -> list[str]:
    """Labels are compared in lower case unless `exact`."""
    text = trimmed(cell)
    words = ", ".join(f"'{word}'" for word in MISSING_WORDS)
    missing = f"{cell} IS NULL OR lower({text}) IN ({words})"
    label = text if exact else f"lower({text})"
    value = f"""CASE WHEN {number} IS NOT NULL THEN {number}
        WHEN {missing} THEN 'nan'::DOUBLE
        WHEN lower({text}) IN ('true', 'false') THEN (lower({text}) = 'true')::DOUBLE
        ELSE (hash({label}) >> 12)::DOUBLE END"""
    marks = rf"""WHEN contains({cell}, '.') THEN {Kind.POINT}
        WHEN NOT contains({cell}, ',') THEN {Kind.NUMBER}
        WHEN regexp_full_match({text}, '[-+−]?[1-9]\d{{0,2}},\d{{3}}')
            THEN {Kind.COMMA_OR_THOUSANDS}
        ELSE {Kind.COMMA}"""
    kind = f"""CASE WHEN {number} IS NOT NULL THEN CASE WHEN isnan({number}) THEN {Kind.MISSING}
            {marks if decimal is None else f"ELSE {Kind.NUMBER}"} END
        WHEN {missing} THEN {Kind.MISSING}
        WHEN lower({text}) IN ('true', 'false') THEN {Kind.NUMBER}
        WHEN regexp_full_match({text}, '{NUMBER_LIKE}') THEN {Kind.NUMBER_LIKE}
        ELSE {Kind.WORD} + (hash({text}) >> 49)::INTEGER END::USMALLINT"""
    return [value, kind]
