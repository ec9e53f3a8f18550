"""The wealth of a sequential test."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from kstat._result import TestResult
from kstat._utils.extras import require
from kstat.plot._figure import BLUE, GREY, RED, axes, legend_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def evidence(
    results: Iterable[TestResult], *, alpha: float = 0.05, ax: "Axes | None" = None
) -> "Axes":
    """Draw the wealth of a sequential test over time, and the line at which it rejects.

    Parameters
    ----------
    results
        The `result()` of one `SequentialMMD` or `SequentialHSIC` after each batch. A stream keeps
        no history, so collect them as it runs.
    alpha
        The level. The test rejects once its wealth has reached 1/alpha.
    ax
        The axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> stream, results = kstat.stream.SequentialMMD(), []
    >>> for x, y in np.random.default_rng(0).normal(size=(30, 2, 10)):
    ...     stream.update(x, y + 1)
    ...     results.append(stream.result())
    >>> kstat.plot.evidence(results).get_title()
    'Rejected at level 0.05 by row ...'
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}")
    looks = list(results) if np.iterable(results) else []
    if not looks or any(getattr(look, "method", None) != "sequential" for look in looks):
        raise ValueError(
            "results must list the result() of a SequentialMMD or SequentialHSIC after each batch"
        )
    rows = np.array([look.sample_sizes[0] for look in looks])
    if (np.diff(rows) < 0).any():
        raise ValueError("results must come from one stream, in the order in which they were read")
    # Wealth outgrows a float, so the axis holds its exponent.
    wealth, peak = np.array([(look.statistic, -look.log_pvalue) for look in looks]).T / math.log(10)
    line = -math.log10(alpha)
    ax, ticker = axes(ax), require("matplotlib.ticker", "plot")
    ax.plot(rows, wealth, color=BLUE, marker="." if len(rows) < 20 else "", label="wealth")
    ax.plot(
        rows, peak, color=GREY, linewidth=3, drawstyle="steps-post", label="its peak, 1/p", zorder=1
    )
    ax.axhline(line, color=RED, linestyle="--", label=f"1/α = {1 / alpha:g}")
    title = f"Not rejected at level {alpha:g} after {rows[-1]:,} rows"
    if peak[-1] >= line:
        first = int(np.argmax(peak >= line))
        ax.plot(rows[first], peak[first], "o", color=RED)
        title = f"Rejected at level {alpha:g} by row {rows[first]:,}"
    ax.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:g}}}$")
    paired = len(looks[0].sample_sizes) == 1
    ax.set(title=title, xlabel="rows" if paired else "rows of each sample", ylabel="evidence")
    legend_below(ax)
    return ax
