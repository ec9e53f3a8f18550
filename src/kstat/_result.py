"""What a test returns."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kstat._points import Array


class Verdict(NamedTuple):
    """The part of a result that a method and its null supply."""

    statistic: float
    pvalue: float
    log_pvalue: float
    null: Any
    exact_level: bool
    null_distribution: Array | None = None
    details: Mapping[str, Any] = {}
    standard_error: float | None = None
    estimator: str | None = None
    method: Any = None

    def result(self, **facts: Any) -> "TestResult":
        """Complete the verdict with the facts of the call; what it states itself stands."""
        stated = {name: value for name, value in self._asdict().items() if value is not None}
        return TestResult(**{**facts, **stated})

    @staticmethod
    def from_tail(statistic: float, log_pvalue: float, null: Any, **details: Any) -> "Verdict":
        """From an approximate tail, which may be too small for a float."""
        pvalue = max(math.exp(log_pvalue), sys.float_info.min)
        return Verdict(statistic, pvalue, log_pvalue, null, False, None, details)


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [_plain(item) for item in value]
    return value if isinstance(value, (str, int, float, type(None))) else repr(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TestResult:
    """The outcome of a test, and everything that was chosen for it. Frozen and picklable.

    Attributes
    ----------
    statistic
        The estimate that `estimator` names. An unbiased one can be negative.
    pvalue
        Never 0: a tail too small for a float is clamped.
    log_pvalue
        The natural logarithm of the p-value, not clamped.
    estimator
        Such as "unbiased MMD²".
    kernel
        The fitted kernel, or a tuple with one for each variable. Pass it back to repeat the
        statistic.
    method, null
        What ran. "auto" is replaced by what it chose.
    sample_sizes
        Rows used: one count for each sample, or one in all for paired variables.
    n_omitted
        Rows dropped by `nan_policy="omit"`.
    exact_level
        True if the test rejects a true null at most as often as its nominal level at every sample
        size; False if that holds approximately.
    null_distribution
        The statistic under each resampling, or None if nothing was resampled.
    standard_error
        Of the statistic, where the method estimates one.
    details
        Facts particular to the method and null, such as what was permuted.
    """

    __test__ = False  # not for pytest to collect

    statistic: float
    pvalue: float
    log_pvalue: float
    estimator: str
    kernel: Any
    method: Any
    null: Any
    sample_sizes: tuple[int, ...]
    n_omitted: int = 0
    exact_level: bool
    null_distribution: Array | None = None
    standard_error: float | None = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.null_distribution is not None:
            self.null_distribution.flags.writeable = False

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values that `json.dumps` accepts; kernels and nulls as their text."""
        return {f.name: _plain(getattr(self, f.name)) for f in dataclasses.fields(self)}

    def __eq__(self, other: object) -> bool:
        same_kernel = isinstance(other, TestResult) and self.kernel == other.kernel
        return same_kernel and self.to_dict() == other.to_dict()  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.statistic, self.pvalue, self.sample_sizes))

    def __repr__(self) -> str:
        clamped = self.pvalue == sys.float_info.min
        lines = {
            "statistic": f"{self.statistic:.6g} ({self.estimator})",
            "pvalue": f"{self.pvalue:.4g}" + f" (clamped; log {self.log_pvalue:.6g})" * clamped,
            "kernel": repr(self.kernel),
            "method": repr(self.method),
            "null": f"{self.null!r}, {'exact' if self.exact_level else 'approximate'} level",
            "rows": " + ".join(f"{size:,}" for size in self.sample_sizes)
            + f" ({self.n_omitted:,} omitted)" * bool(self.n_omitted),
        }
        return "TestResult(\n" + "".join(f"  {k:<9} {v}\n" for k, v in lines.items()) + ")"
