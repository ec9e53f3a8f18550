"""The alignments of a screen."""

from typing import TYPE_CHECKING

import numpy as np

from kstat._utils import Array, check_count
from kstat._utils.extras import require
from kstat.plot._figure import GREY, RED, axes, check_kind
from kstat.screen import ScreenResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _strongest(grid: Array, count: int) -> Array:
    """The rows with the largest cells, in their own order."""
    best = np.nan_to_num(grid, nan=-np.inf).max(axis=1)
    return np.sort(np.argsort(-best, kind="stable")[:count])


def screen(
    result: ScreenResult, *, fdr: float = 0.05, top: int = 30, ax: "Axes | None" = None
) -> "Axes":
    """Draw a screen's alignments: a heat map for pairs, or bars for two samples or one target.

    Parameters
    ----------
    result
        From `kstat.screen.independence` or `kstat.screen.two_sample`.
    fdr
        The discoveries at this false discovery rate are marked.
    top
        The most columns on an axis. Those with the largest alignments are kept.
    ax
        The axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on. The heat map is grey where there is no test.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(300, 50))
    >>> x[:, 9] += x[:, 2] ** 2
    >>> print(kstat.plot.screen(kstat.screen.independence(x), fdr=0.01).get_title())
    1 of 1,225 significant at a false discovery rate of 0.01 (dots)
    the strongest 30 × 30 of 50 × 50 columns
    """
    check_kind("result", result, ScreenResult)
    top, count = check_count("top", top, 1), len(result.significant(fdr))
    title = f"{count:,} of {len(result):,} significant at a false discovery rate of {fdr:g}"
    grid, found = result.matrix(), result.matrix("adjusted_pvalue") <= fdr
    rows = _strongest(grid, top)
    if grid.shape[1] == 1:
        rows = rows[np.argsort(-grid[rows, 0], kind="stable")]
        ax = axes(ax, 1.3 + 0.2 * len(rows))
        ax.barh(range(len(rows)), grid[rows, 0], color=np.where(found[rows, 0], RED, GREY))
        other = "sample" if result.other_names is None else "target"
        ax.set(xlabel=f"alignment of the column with the {other}", ylim=(len(rows) - 0.5, -0.5))
        title += " (red)" + f"\nthe strongest {top} of {len(grid):,} columns" * (len(grid) > top)
    else:
        columns = _strongest(grid.T, top)
        cells = grid[np.ix_(rows, columns)]
        ax = axes(ax, 2.4 + 0.13 * max(len(rows), 16 * (len(columns) > 2)))
        # On a linear scale one strong pair would bleach all the others.
        highest = np.nan_to_num(cells).max(initial=0.05)
        norm = require("matplotlib.colors", "plot").PowerNorm(0.7, 0, highest)
        image = ax.imshow(cells, "Reds", norm, aspect="auto", interpolation="nearest")
        down, across = np.nonzero(found[np.ix_(rows, columns)])
        ax.scatter(across, down, 14, "black", edgecolors="white", linewidths=0.6)
        names = [str((result.other_names or ())[k]) for k in columns]
        ax.set_xticks(range(len(columns)), names, rotation=90, fontsize="small")
        ax.set_facecolor("0.85")  # shows where there is no test
        ax.figure.colorbar(image, ax=ax, label="alignment")
        part = "\nthe strongest {} × {} of {:,} × {:,} columns".format(*cells.shape, *grid.shape)
        title += " (dots)" + part * (cells.shape != grid.shape)
    ax.set_yticks(range(len(rows)), [str(result.names[k]) for k in rows], fontsize="small")
    ax.set_title(title, fontsize="medium")
    return ax
