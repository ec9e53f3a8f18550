"""What a test returns."""

import dataclasses
import numbers
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from kstat._statistics.effects import EffectScale
from kstat._statistics.intervals import ConfidenceInterval, Spread, normal_interval
from kstat._utils import Array

SHOWN_FINDINGS = 3


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Finding):
        return _plain(vars(value))
    if hasattr(value, "to_frame"):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [_plain(item) for item in value]
    return value if isinstance(value, (str, int, float, type(None))) else repr(value)


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing that a default test found. Printing it gives `text`.

    Attributes
    ----------
    view
        "joint", "column", "tail", "category", "relation", "pair", "linear" or "detail".
    columns
        Their names, or their positions if they have none. `dhsic_test` then gives pairs such as
        ("variable 3", 0).
    pvalue
        Its own, already multiplied for all that the test tried. It is approximate: it ranks the
        findings, and the result's `pvalue` decides.
    text
        What was found, in plain words.

    Notes
    -----
    A result lists at most 20 findings. Trust the first most, since one change can show in several
    views. Within pairs or strata the figures weight both samples alike, and say "like for like".

    Examples
    --------
    >>> x, y = ["north", "south"] * 100, ["north", "south"] * 90 + ["unknown"] * 20
    >>> finding = kstat.mmd_test(x, y, rng=0).findings[0]
    >>> finding.view, finding.columns, finding.text
    ('category', (0,), "the value is 'unknown' in 10% of y, against 0%")
    """

    view: str
    columns: tuple[Hashable, ...]
    pvalue: float
    text: str

    def __str__(self) -> str:
        return self.text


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
    spread
        The parts of that error, where they are known; `confidence_interval` reads them.
    effect_size
        For two samples, how far apart they are, like Cohen's d: about δ for normal rows that are
        shifted by a distance of δ standard deviations. `effect_interval` gives its limits.
    effect_scale
        The MMD² of an effect of 1, and the relative error that this adds to an effect.
    columns
        From a `Baseline`, a `kstat.screen.ScreenResult` with a test and an effect for each column.
    details
        Facts particular to the method and null, such as what was permuted.
    findings
        What the default kernel's views found and where, strongest first; see `Finding`. It is
        empty if `pvalue` is above .05, or if one kernel was tested.
    notes
        What kstat noticed, in plain words, such as columns that it ignored.

    Notes
    -----
    `effect_size` is √(MMD² / `effect_scale.unit`), and 0 where MMD² is negative. It is Cohen's d
    along the direction in which the kernel sees the samples differ, whatever the numbers of rows
    and columns. Tests of dependence, tests of three or more samples, and sequential tests have
    None. To test whether an effect exceeds some size, use the `margin` of `Baseline.test`.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> kstat.mmd_test(x, y + 0.5, kernel=kstat.kernels.Gaussian(1.0), rng=0)
    TestResult(
      statistic 0.0180595 (unbiased MMD²)
      pvalue    0.0025
      effect    0.327
      kernel    Gaussian(bandwidth=1.0)
      method    'exact'
      null      Permutation(n_resamples=9999, bins='auto'), exact level
      rows      200 + 200
    )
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
    spread: Spread | None = None
    effect_size: float | None = None
    effect_scale: EffectScale | None = None
    columns: Any = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.null_distribution is not None:
            self.null_distribution.flags.writeable = False

    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """An approximate interval for the true value of `statistic`, under `kernel`.

        Parameters
        ----------
        confidence_level
            Between 0 and 1.

        Returns
        -------
        ConfidenceInterval
            A named pair (`low`, `high`). Neither limit is negative.

        Notes
        -----
        The error comes from a jackknife over the test's own bins, so it takes no further pass. The
        interval is not symmetric, since the variance and skewness of MMD² grow with its true value.
        Near the threshold it can disagree with the p-value about 0.

        It needs at least four independent rows, groups or runs in each sample. HSIC, pairs and
        strata have none, and raise `ValueError`.

        Examples
        --------
        The true MMD² here is 0.177.

        >>> x, y = np.random.default_rng(0).normal(size=(2, 2000))
        >>> result = kstat.mmd_test(x, y + 1, kernel=kstat.kernels.Gaussian(1.0), rng=0)
        >>> np.round(result.confidence_interval(), 2)
        array([0.15, 0.2 ])
        """
        if not isinstance(confidence_level, numbers.Real):
            raise TypeError(f"confidence_level must be a number, not {confidence_level!r}")
        if not 0 < confidence_level < 1:
            raise ValueError(
                f"confidence_level must be between 0 and 1, such as 0.95, not {confidence_level}"
            )
        tail = (1 - float(confidence_level)) / 2
        if self.spread is not None:
            return self.spread.interval(self.statistic, tail)
        if self.standard_error is None:
            raise ValueError(
                f"this {self.estimator} has no standard error, so no interval; mmd_test gives one "
                "if each sample has at least four rows or groups, unpaired and without strata"
            )
        return normal_interval(self.statistic, self.standard_error, tail)

    def effect_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """An approximate interval for `effect_size`, where there is one for MMD².

        Parameters
        ----------
        confidence_level
            Between 0 and 1.

        Returns
        -------
        ConfidenceInterval
            A named pair (`low`, `high`), in standard deviations.

        Examples
        --------
        >>> x, y = np.random.default_rng(0).normal(size=(2, 2000))
        >>> result = kstat.mmd_test(x, y + 0.5, rng=0)
        >>> np.round([result.effect_size, *result.effect_interval()], 1)
        array([0.5, 0.4, 0.6])
        """
        if self.effect_scale is None:
            raise ValueError(
                "only the MMD² of two samples, of four rows or more, has an effect size"
            )
        limits = self.confidence_interval(confidence_level)
        estimate = self.statistic - (self.spread.bias if self.spread else 0.0)
        return self.effect_scale.interval(estimate, limits, (1 - confidence_level) / 2)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.__post_init__()

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values that `json.dumps` accepts.

        Returns
        -------
        dict
            A key for each attribute. Arrays become lists, and kernels and nulls their text.
        """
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
            **({} if self.effect_size is None else {"effect": f"{self.effect_size:.3g}"}),
            **({"margin": f"{self.details['margin']:g}"} if "margin" in self.details else {}),
            "kernel": repr(self.kernel),
            "method": repr(self.method),
            "null": f"{self.null!r}, {'exact' if self.exact_level else 'approximate'} level",
            "rows": " + ".join(f"{size:,}" for size in self.sample_sizes)
            + f" ({self.n_omitted:,} omitted)" * bool(self.n_omitted),
        }
        found = [f"{one.text} (p ≈ {one.pvalue:.1g})" for one in self.findings[:SHOWN_FINDINGS]]
        found += [f"and {len(self.findings) - len(found)} more"] * (len(self.findings) > len(found))
        shown = [*lines.items(), *(("found", text) for text in found)]
        shown += [("note", note) for note in self.notes]
        return "TestResult(\n" + "".join(f"  {k:<9} {v}\n" for k, v in shown) + ")"
