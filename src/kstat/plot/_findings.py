"""What a default test found."""

import math
import textwrap
from typing import TYPE_CHECKING

from kstat._result import TestResult
from kstat._utils import check_count
from kstat.plot._figure import GREY, RED, axes, check_kind

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def findings(result: TestResult, *, top: int = 8, ax: "Axes | None" = None) -> "Axes":
    """Draw a bar for each finding of a test, as long as its evidence. The strongest is on top.

    Parameters
    ----------
    result
        From a test with `kernel=None`.
    top
        The most findings to draw.
    ax
        The axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> y[:, 3] *= 2
    >>> kstat.plot.findings(kstat.mmd_test(x, y, rng=0)).get_yticklabels()[0].get_text()
    'column 3 is more spread out in y'
    """
    check_kind("result", result, TestResult)
    shown = result.findings[: check_count("top", top, 1)]
    ax = axes(ax, 1.3 + 0.45 * max(len(shown), 1))
    ax.barh(range(len(shown)), [-math.log10(one.pvalue) for one in shown], 0.6, color=RED)
    texts = [textwrap.fill(one.text, 48) for one in shown]
    ax.set_yticks(range(len(shown)), texts, parse_math=False)  # a column's name may hold a $
    ax.axvline(-math.log10(0.05), color=GREY, linestyle="--")
    ax.set(
        xlabel="−log₁₀ of its own p-value; dashed at .05",
        ylim=(max(len(shown), 1) - 0.5, -0.5),
        xlim=(0, None),
    )
    ax.set_title(f"p = {result.pvalue:.2g}" + ", no findings" * (not shown))
    return ax
