"""Check the arguments that are not data."""

import math
import numbers
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

Columns = Hashable | Iterable[Hashable]
NAN_POLICIES = ("raise", "omit", "keep")


def check_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value` as an int, or an error that names the option and its range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        limit = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise ValueError(f"{name} must be {limit}, not {value}")
    return int(value)


def check_positive(name: str, value: Any, *, zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (1e-300 <= number < math.inf or (zero and number == 0)):
        kind = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be {kind} and finite, not {value!r}")
    return number


def column_tuple(columns: Any) -> tuple[Hashable, ...]:
    if isinstance(columns, slice):
        raise TypeError("columns must be names or positions, not a slice; try range(start, stop)")
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)
    if any(isinstance(column, (bool, np.bool_)) for column in listed):
        raise TypeError("columns must be names or positions, not a mask of booleans")
    return tuple(column.item() if isinstance(column, np.generic) else column for column in listed)


def check_per_column(name: str, value: Any) -> float | tuple[float, ...]:
    """One positive number, or one for each column."""
    # `torch.compile` can trace the first test, but not NumPy's.
    if isinstance(value, (int, float)) or (np.ndim(value) == 0 and not isinstance(value, dict)):
        return check_positive(name, value[()] if isinstance(value, np.ndarray) else value)
    if hasattr(value, "keys") or not len(value):
        raise TypeError(
            f"{name} must be a number, or a list in the order of the columns; to set it by "
            "column name, multiply kernels made with .on(name)"
        )
    return tuple(check_positive(name, entry) for entry in value)


def is_unbiased(estimator: str) -> bool:
    if estimator not in ("unbiased", "biased"):
        raise ValueError(f"estimator must be 'unbiased' or 'biased', not {estimator!r}")
    return estimator == "unbiased"


def check_nan_policy(nan_policy: str) -> None:
    if nan_policy not in NAN_POLICIES:
        raise ValueError(f"nan_policy must be one of {NAN_POLICIES}, not {nan_policy!r}")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_, int)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def generator(rng: Any, *, fixed: bool = False) -> np.random.Generator:
    """With `fixed`, None is one seed, for results that should repeat without being asked to."""
    try:
        return np.random.default_rng(0 if fixed and rng is None else rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be None, a non-negative integer or a numpy.random.Generator, not {rng!r}"
        ) from None
