"""The nulls that users name, and their options."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, cast

from kstat._utils import check_count, require_memory

MAX_BINS = 2048  # a table of 34 MB


class Null:
    """A way to calibrate a statistic."""


def check_options(null: Any, **ranges: tuple[int, float]) -> None:
    """Its `n_resamples`, and other counts, which may also be "auto"."""
    object.__setattr__(null, "n_resamples", check_count("n_resamples", null.n_resamples, 1))
    require_memory(32.0 * null.n_resamples, f"n_resamples={null.n_resamples:,}")
    for name, bounds in ranges.items():
        if (value := getattr(null, name)) != "auto":
            object.__setattr__(null, name, check_count(name, value, *bounds))


@dataclasses.dataclass(frozen=True)
class Permutation(Null):
    """Recompute the statistic under random relabellings. The level is exact.

    The p-value is (1 + b)/(1 + B), where b of B resamples reach the observed value. Long runs
    stop early once b is 100, and B is then the number made.

    Parameters
    ----------
    n_resamples
        B. The smallest possible p-value is 1/(1 + B).
    bins
        Samples are shuffled and cut into about this many bins (at most 2,048), and whole bins are
        relabelled, so one pass serves every resample. With no more rows than bins, single rows
        are. "auto" is 256, and more where a small sample needs finer bins.
    """

    n_resamples: int = 9999
    bins: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        check_options(self, bins=(8, MAX_BINS))


@dataclasses.dataclass(frozen=True)
class Spectral(Null):
    """The exact permutation variance, with the tail of the limiting weighted χ².

    It reaches p-values far below 1/B and draws nothing. The level is approximate, and fails when
    a few rows or pairs dominate the kernel: the default null of `hsic_test` checks for that, and
    this one does not.
    """


@dataclasses.dataclass(frozen=True)
class Gamma(Null):
    """A gamma law with the biased statistic's mean and variance, for comparison with other tools.

    Its p-values are about right at .05, and too small in the far tail. Prefer `Spectral`.
    """


def choose_null(null: Any, allowed: Sequence[type[Null]], test: str) -> Null | None:
    """The object that `null` names, or None for "auto"."""
    by_name = {kind.__name__.lower(): kind for kind in allowed}
    if isinstance(null, str) and null == "auto":
        return None
    if isinstance(null, str) and (name := null.replace("_", "")) in by_name:
        return by_name[name]()
    if isinstance(null, tuple(allowed)):
        return cast(Null, null)
    raise (ValueError if isinstance(null, (str, Null)) else TypeError)(
        f"null={null!r} does not apply to {test}; choose from {['auto', *by_name]}, "
        "by name or as an object from kstat.nulls"
    )
