"""The groups or periods that were tested against a baseline."""

from typing import TYPE_CHECKING

import numpy as np

from kstat._utils import check_count, spaced
from kstat.baseline import GroupResult
from kstat.plot._figure import GREY, RED, axes, check_kind

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABELLED_GROUPS = 12


def groups(
    result: GroupResult, *, fdr: float = 0.05, top: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """Draw each group's effect and interval in order, above a heat map of its columns' effects.

    Parameters
    ----------
    result
        From `kstat.Baseline.test_groups`.
    fdr
        The discoveries at this false discovery rate are red.
    top
        The most columns in the heat map. Those with the largest effects are kept.
    ax
        The space to fill. Its `child_axes` are the effects, the heat map and the colour bar.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the panels.

    Notes
    -----
    A margin is drawn as a dashed line.

    Examples
    --------
    >>> x, days = np.random.default_rng(0).normal(size=(2, 3000, 4)), np.arange(3000) // 100
    >>> x[1, days >= 20, 2] += 1
    >>> ax = kstat.plot.groups(kstat.Baseline(x[0]).test_groups(x[1], by=days), fdr=0.01)
    >>> print(ax.child_axes[0].get_title())
    10 of 30 significant at a false discovery rate of 0.01 (red)
    """
    check_kind("result", result, GroupResult)
    count, places = len(result.significant(fdr)), np.arange(len(result))
    effects = np.nan_to_num(result.column_effects, nan=0.0, posinf=1e3)
    shown = np.sort(
        np.argsort(-effects.max(axis=0, initial=0), kind="stable")[: check_count("top", top, 1)]
    )
    height = 0.2 * max(len(shown), 4)
    ax, share = axes(ax, 3.2 + height), height / (height + 2.0)
    ax.set_axis_off()
    above = ax.inset_axes((0, share + 0.04, 0.9, 0.96 - share))
    below = ax.inset_axes((0, 0, 0.9, share), sharex=above)
    if effects.size:
        image = below.imshow(
            result.column_effects[:, shown].T, "Reds", aspect="auto", interpolation="nearest"
        )
        image.set_clim(0, np.clip(effects.max(), 0.5, 3))
        ax.figure.colorbar(image, ax.inset_axes((0.93, 0, 0.03, share)), label="effect size")
    names, ticks = [str(result.columns[k]) for k in shown], spaced(len(result), LABELLED_GROUPS)
    below.set_yticks(range(len(shown)), names, fontsize="small", parse_math=False)
    labels = [str(label) for label in result.group[ticks]]
    below.set_xticks(ticks, labels, rotation=30, ha="right", fontsize="small", parse_math=False)

    colours = np.where(result.adjusted_pvalue <= fdr, RED, GREY)
    above.vlines(places, result.effect_low, result.effect_high, colours.tolist(), linewidth=1)
    above.scatter(places, result.effect_size, 14, colours)
    if result.margin:
        above.axhline(result.margin, color=GREY, linestyle="--")
    above.set(ylabel="effect size", ylim=(0, None), xlim=(-0.5, max(len(result), 1) - 0.5))
    above.tick_params(labelbottom=False)
    title = f"{count:,} of {len(result):,} significant at a false discovery rate of {fdr:g} (red)"
    above.set_title(title, fontsize="medium")
    return ax
