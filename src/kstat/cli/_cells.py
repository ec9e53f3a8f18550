"""What a cell of text means: SQL that turns it into a number and a kind, in one pass."""

import enum

MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
EXACT_WHOLES = 1e15  # float64 holds every whole number below this
# Percentages, prices, amounts with a unit, dates and times.
NUMBER_LIKE = r"[^\pL]*\p{Nd}[^\pL]*(\pL{1,3}[^\pL]*){0,2}"
# As programs write a number. Such a code equals the same one in a file that stores numbers.
PLAIN_CODE = r"-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?"


class Reading(enum.IntEnum):
    VALUE = 0  # a number if it can be one, or else a label
    LABEL = 1  # in any letter case
    EXACT_LABEL = 2


class Kind(enum.IntEnum):
    MISSING = 0
    NUMBER = 1  # whose value is beyond doubt
    POINT = 2  # 1.5
    POINT_OR_THOUSANDS = 3  # 1.500
    COMMA = 4  # 1,5
    COMMA_OR_THOUSANDS = 5  # 1,500
    NUMBER_LIKE = 6
    WORD = 7  # and up: the rest is a hash of its exact spelling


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


def _mark_sql(mark: str, sure: Kind, unsure: Kind) -> str:
    return f"""WHEN contains(cell, '{mark}') THEN CASE
        WHEN abs(number) < 1 OR abs(number) >= 1000 THEN {sure}
        WHEN rtrim(cell) LIKE '%{mark}___' THEN {unsure} ELSE {sure} END"""


def cells_sql(cells: str, decimal: str | None, has_own_words: bool, shows_point: bool) -> str:
    """A query for the `value` and `kind` of each cell.

    `cells` is a query for each `cell` and its `reading`. With one row per cell the SQL does not
    grow with the columns, which would take minutes to plan for a thousand. The words for missing
    are in the parameter `$missing`; only the user's own can be numbers, such as -999. A file
    that `shows_point` as its decimal mark is spared the search for grouped thousands.
    """
    plain = "NULL" if decimal == "comma" else "try_cast(cell AS DOUBLE)"
    own = f"list_contains($missing, lower({trimmed('cell')}))" if has_own_words else "false"
    return f"""
    WITH cast_cells AS (
        SELECT *, CASE
            WHEN cell IS NULL OR {own} THEN 'nan'::DOUBLE
            WHEN reading = {Reading.VALUE} THEN {plain} END AS plain
        FROM ({cells})
    ), texts AS (  -- NULL for most cells, which keeps the steps below cheap
        SELECT *, CASE WHEN plain IS NULL THEN nfc_normalize({trimmed("cell")}) END AS text
        FROM cast_cells
    ), folded AS (
        SELECT *, lower(text) AS word FROM texts
    ), numbers AS (
        SELECT *, CASE
            WHEN plain IS NOT NULL THEN plain
            WHEN list_contains($missing, word) THEN 'nan'::DOUBLE
            WHEN reading = {Reading.LABEL} THEN NULL
            WHEN word IN ('true', 'false') THEN (word = 'true')::DOUBLE
            WHEN word BETWEEN 'a' AND 'zz' THEN NULL  -- a short cut for most labels
            WHEN reading = {Reading.VALUE} THEN {_number_sql(decimal)}
            WHEN regexp_full_match(text, '{PLAIN_CODE}') THEN text::DOUBLE END AS number
        FROM folded
    )
    SELECT
        coalesce(number, hash(if(reading = {Reading.EXACT_LABEL}, text, word)) >> 12) AS value,
        CASE
            WHEN number IS NULL THEN CASE
                WHEN CASE WHEN reading = {Reading.VALUE} AND word NOT BETWEEN 'a' AND 'zz'
                    THEN regexp_full_match(text, '{NUMBER_LIKE}') END THEN {Kind.NUMBER_LIKE}
                ELSE {Kind.WORD} + (hash(text) >> 49)::INTEGER END
            WHEN isnan(number) THEN {Kind.MISSING}
            WHEN {decimal is not None} OR reading != {Reading.VALUE} THEN {Kind.NUMBER}
            WHEN {shows_point} AND contains(cell, '.') THEN {Kind.POINT}
            {_mark_sql(".", Kind.POINT, Kind.POINT_OR_THOUSANDS)}
            {_mark_sql(",", Kind.COMMA, Kind.COMMA_OR_THOUSANDS)}
            ELSE {Kind.NUMBER} END::USMALLINT AS kind
    FROM numbers"""
