"""A statistic against its null."""

import math
from typing import TYPE_CHECKING, Any

from kstat._result import TestResult
from kstat.plot._figure import GREY, RED, axes, check_kind, legend_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _pvalue(pvalue: float) -> str:
    return f"p = {pvalue:.2g}" if pvalue > 1e-300 else "p < 1e-300"


def null_distribution(result: TestResult, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a test's statistic on a histogram of its resampled values.

    Parameters
    ----------
    result
        From any test that keeps a `null_distribution` or `details["z"]`. Others, such as a
        baseline's quick test, are refused: test with `method="exact", null="permutation"`.
    ax
        The axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Notes
    -----
    The statistic is that of the kernel on all columns. If other views took part, the title gives
    both p-values. A statistic far off the scale becomes an arrow at the edge.

    A test that resampled nothing, as is usual for `hsic_test`, is drawn in standard deviations from
    the null's mean. That null is skewed to the right, so read significance from the p-value, not
    from the bands.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100))
    >>> kstat.plot.null_distribution(kstat.mmd_test(x, y + 2, rng=0)).get_title()
    'p = 0.0001'
    """
    check_kind("result", result, TestResult)
    draws = result.null_distribution
    if draws is None and "z" not in result.details:
        raise ValueError(
            "this result keeps no null distribution; run the test with method='exact' and "
            "null='permutation' or, for a sequential test, use kstat.plot.evidence"
        )
    ax = axes(ax, 2.2 if draws is None else 3.6)
    if draws is None:
        observed, low, high = result.details["z"], -3.0, 3.0
        for reach in (1, 2, 3):
            label = "null's mean ± 1, 2, 3 deviations" if reach == 1 else None
            ax.axvspan(-reach, reach, color=GREY, alpha=0.35, linewidth=0, label=label)
        ax.set(xlabel=f"{result.estimator}, in standard deviations of the null", yticks=[])
    else:
        observed = result.details.get("tested_statistic", result.statistic)
        low, high = draws.min(), draws.max()
        bins = min(60, math.isqrt(len(draws)) + 1)
        # Values that differ only by rounding cannot be cut into bins.
        margin = 0.0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
        low, high = low - margin, high + margin
        label = f"null, {len(draws):,} resamples"
        ax.hist(draws, bins, range=(low, high), color=GREY, label=label)
        ax.set(xlabel=result.estimator, ylabel="resamples")
        ax.locator_params(axis="x", nbins=6)
    label, span = f"observed, {observed:.3g}", high - low
    if observed <= high + 2 * span:
        ax.axvline(observed, color=RED, linewidth=2, label=label)
    else:
        ax.set_xlim(right=high + span / 2)
        arrow = {"arrowstyle": "-|>", "color": RED, "linewidth": 2}
        place: dict[str, Any] = {"xycoords": "axes fraction", "ha": "right", "va": "center"}
        ax.annotate(label, (1, 0.5), (0.92, 0.5), color=RED, arrowprops=arrow, **place)
    title, own = _pvalue(result.pvalue), result.details.get("joint_pvalue", result.pvalue)
    ax.set_title(
        title if _pvalue(own) == title else f"{title}; this statistic alone, {_pvalue(own)}"
    )
    legend_below(ax)
    return ax
