"""What a cell of text means: SQL that turns it into a number and a kind, in one pass."""

import enum
from typing import NamedTuple

from kstat._utils import Array

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
# Percentages, prices, amounts with a unit, dates and times.
NUMBER_LIKE = r"[^\pL]*\p{Nd}[^\pL]*(\pL{1,3}[^\pL]*){0,2}"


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
    return f"trim(replace({cell}, chr(9), ' '))"  # far faster than trimming a set of characters


def _number_sql(decimal: str | None) -> str:
    """The number in a `text` that a plain cast does not read, or NULL."""
    text = "replace(text, '−', '-')"
    if decimal is not None:
        mark, group = ".," if decimal == "point" else ",."
        groups = f"[{group}'' \u00a0\u202f]"
        grouped = rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?"
        text = f"""CASE
            WHEN regexp_full_match({text}, '{grouped}')
                THEN regexp_replace({text}, '{groups}', '', 'g')
            WHEN NOT contains(text, '{group}') THEN {text} END"""
    return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"


def cells_sql(cells: str, decimal: str | None, has_own_words: bool) -> str:
    """A query for the `tag`, `value` and `kind` of each cell.

    `cells` is a query for `tag`, `cell`, and whether the cell's case is `exact`. With one row per
    cell the SQL does not grow with the columns, which would take minutes to plan for a thousand.
    The user's own words for missing are in the parameter `$missing`.
    """
    plain = "NULL::DOUBLE" if decimal == "comma" else "try_cast(cell AS DOUBLE)"
    own = f"list_contains($missing, lower({trimmed('cell')}))" if has_own_words else "false"
    missing = ", ".join(f"'{word}'" for word in MISSING_WORDS)
    return rf"""
    WITH cast_cells AS (
        SELECT *, CASE WHEN cell IS NULL OR {own} THEN 'nan'::DOUBLE ELSE {plain} END AS plain
        FROM ({cells})
    ), texts AS (  -- NULL for most cells, which keeps the steps below cheap
        SELECT *, CASE WHEN plain IS NULL THEN nfc_normalize({trimmed("cell")}) END AS text
        FROM cast_cells
    ), folded AS (
        SELECT *, lower(text) AS word FROM texts
    ), numbers AS (
        SELECT *, CASE
            WHEN plain IS NOT NULL THEN plain
            WHEN word IN ({missing}) THEN 'nan'::DOUBLE
            WHEN word IN ('true', 'false') THEN (word = 'true')::DOUBLE
            ELSE {_number_sql(decimal)} END AS number
        FROM folded
    )
    SELECT
        tag,
        coalesce(number, (hash(CASE WHEN exact THEN text ELSE word END) >> 12)::DOUBLE) AS value,
        CASE
            WHEN number IS NULL THEN CASE
                WHEN regexp_full_match(text, '{NUMBER_LIKE}') THEN {Kind.NUMBER_LIKE}
                ELSE {Kind.WORD} + (hash(text) >> 49)::INTEGER END
            WHEN isnan(number) THEN {Kind.MISSING}
            WHEN {decimal is not None} THEN {Kind.NUMBER}
            WHEN contains(cell, '.') THEN {Kind.POINT}
            WHEN NOT contains(cell, ',') THEN {Kind.NUMBER}
            WHEN regexp_full_match(text, '[-+−]?[1-9]\d{{0,2}},\d{{3}}')
                THEN {Kind.COMMA_OR_THOUSANDS}
            ELSE {Kind.COMMA} END::USMALLINT AS kind
    FROM numbers"""
