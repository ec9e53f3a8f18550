"""What the default tests share in deciding which rows may be exchanged."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

from kstat.methods._base import Method, Outcome
from kstat.nulls import Null
from kstat.nulls._kinds import choose_null
from kstat.nulls._memory import TOO_SHORT
from kstat.nulls._order import TRENDING

DOUBTED_BELOW = 0.1
ROWS_ALONE = "; null='permutation' takes the rows as independent"


def is_auto(null: Any) -> bool:
    return isinstance(null, str) and null == "auto"


def named_among(null: Any, kinds: Sequence[type[Null]]) -> Any:
    """The null if it is one of these, by name or as an object."""
    with contextlib.suppress(TypeError, ValueError):
        return choose_null(null, kinds, "")
    return None


def check_keeps_units(method: Method, what: str) -> None:
    if not method._keeps_units:
        raise ValueError(
            f"{what} does not apply to method={type(method).__name__.lower()!r}, which shuffles "
            "single rows; use method 'auto', 'exact' or 'nystrom'"
        )


def warned(outcome: Outcome) -> Outcome:
    """Who names a null for time series is also warned if the series is too short for it."""
    for note in outcome.notes:
        if TOO_SHORT in note:
            warnings.warn(note, stacklevel=4)
    return outcome


def doubting_rejections(outcome: Outcome) -> Outcome:
    """A doubt about the order of the rows is dropped if the test found nothing."""
    if outcome.calibration.pvalue < DOUBTED_BELOW:
        return outcome
    return outcome._replace(notes=tuple(note for note in outcome.notes if TRENDING not in note))
