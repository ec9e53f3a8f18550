"""Pictures of results, with Matplotlib: `pip install "kstat[plot]"`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kstat import embedding
from kstat._extras import require
from kstat._input import read_samples
from kstat._options import check_count
from kstat._points import Array
from kstat._result import TestResult
from kstat._table import Table, pool
from kstat.conditional._kernels import coded_columns
from kstat.kernels import Kernel
from kstat.kernels._base import Columns, column_tuple
from kstat.screen import ScreenResult, two_sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["evidence", "null_distribution", "screen", "witness"]

RED, BLUE, GREY = "#b2182b", "#2166ac", "#b0b0b0"
DRAWN_ROWS = 500  # of each sample; more would hide each other


def _axes(ax: "Axes | None", height: float = 3.6) -> "Axes":
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]


def _check_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def _legend_below(ax: "Axes", handles: Sequence[Any] | None = None) -> None:
    """Under the axis label, where it covers no data."""
    transforms = require("matplotlib.transforms", "plot")
    below = transforms.offset_copy(ax.transAxes, ax.get_figure(), y=-32, units="points")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    ax.legend(handles=handles, ncols=4, frameon=False, **place)


def null_distribution(result: TestResult, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a test's statistic on a histogram of its resampled values.

    A test that resampled nothing keeps only the statistic's distance from the null's mean, in
    standard deviations, so that is drawn. For the histogram, test with `null="permutation"`.
    A statistic far off the scale becomes an arrow at the edge.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100))
    >>> kstat.plot.null_distribution(kstat.mmd_test(x, y + 2, rng=0)).get_title()
    'p = 0.0001'
    """
    _check_kind("result", result, TestResult)
    draws = result.null_distribution
    if draws is None and "z" not in result.details:
        raise ValueError(
            "this result keeps no null distribution; run the test with method='exact' and "
            "null='permutation' or, for a sequential test, use kstat.plot.evidence"
        )
    ax = _axes(ax, 2.2 if draws is None else 3.6)
    if draws is None:
        observed, low, high = result.details["z"], -3.0, 3.0
        for reach in (1, 2, 3):
            label = "null's mean ± 1, 2, 3 deviations" if reach == 1 else None
            ax.axvspan(-reach, reach, color=GREY, alpha=0.35, linewidth=0, label=label)
        ax.set(xlabel=f"{result.estimator}, in standard deviations of the null", yticks=[])
    else:
        observed, low, high = result.statistic, draws.min(), draws.max()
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
    ax.set_title(f"p = {result.pvalue:.2g}" if result.pvalue > 1e-300 else "p < 1e-300")
    _legend_below(ax)
    return ax


def _limits(samples: Sequence[Table], column: int) -> tuple[float, float]:
    """A range that holds nearly all of each sample, so that an outlier does not set the scale."""
    cells = [sample.values[:, column].astype(np.float64) for sample in samples]
    for tail in (0.01, 0.0):
        ends = [np.nanquantile(c, [tail, 1 - tail]) for c in cells if not np.isnan(c).all()]
        low, high = np.min(ends or 0.0), np.max(ends or 0.0)
        if low < high:
            return low - (high - low) / 8, high + (high - low) / 8
    return low - max(abs(low) / 10, 1), high + max(abs(low) / 10, 1)


def _shown_columns(samples: Sequence[Table], columns: Columns | None) -> list[int]:
    table = samples[0]
    numeric = [k for k in range(table.n_columns) if k not in table.categorical]
    shown = numeric if columns is None else table.locate(column_tuple(columns))
    if not shown or not set(shown) <= set(numeric):
        raise ValueError("the axes need numeric columns; for categories use kstat.plot.screen")
    if len(shown) > 2 and columns is None:
        found = two_sample(*(sample.values[:, numeric] for sample in samples), nan_policy="omit")
        return [numeric[k] for k in found.top(2, by="statistic").column]
    if len(shown) > 2 or len(set(shown)) < len(shown):
        raise ValueError(f"columns must name one column or two different ones, not {columns!r}")
    return shown


def witness(
    x: Any,
    y: Any,
    *,
    columns: Columns | None = None,
    kernel: Kernel | None = None,
    labels: tuple[str, str] = ("x", "y"),
    nan_policy: str = "raise",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the witness of two samples over their rows: red where `x` has more mass, blue for `y`.

    For one column it is a curve over two histograms, and for two a surface under the rows. With
    more columns it is the colour of each row. It is computed from all rows and columns, and at
    most 500 rows of each sample are drawn.

    Parameters
    ----------
    x, y, kernel, nan_policy
        As for `kstat.embedding.witness`. Pass a test's `result.kernel` to see what that test saw.
    columns
        One or two numeric columns for the axes. The default is the two that differ most.
    labels
        What to call the samples.
    ax
        The axes to draw on.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> kstat.plot.witness(x, y + [0, 0, 0, 1, 0]).get_xlabel()
    'column 3'
    """
    if isinstance(labels, str) or len(labels) != 2:
        raise ValueError(f"labels must be two names, one for each sample, not {labels!r}")
    require("matplotlib", "plot")
    samples, _ = read_samples({"x": x, "y": y}, nan_policy, 2)
    table, shown = samples[0], _shown_columns(samples, columns)
    function = embedding.witness(x, y, kernel=kernel, nan_policy=nan_policy)
    limits = [_limits(samples, k) for k in shown]
    unnamed = "column {}" if table.n_columns > 1 else "value"
    names = [str(table.names[k]) if table.names else unnamed.format(k) for k in shown]
    smooth = len(shown) == table.n_columns and not coded_columns(function.kernel, table)
    steps = np.meshgrid(*(np.linspace(*ends, 300 if len(shown) == 1 else 60) for ends in limits))
    rng = np.random.default_rng(0)
    drawn = [sample.rows(rng.permutation(sample.n_rows)[:DRAWN_ROWS]) for sample in samples]
    if smooth:
        grid = np.column_stack([steps[k].ravel() for k in np.argsort(shown)])
        heights = function._at(table._replace(values=grid))
    else:
        heights = function._at(pool(drawn))
    reach = float(np.abs(heights).max()) or 1.0
    scale: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    meaning = f"witness (+ more {labels[0]}, − more {labels[1]})"

    ax = _axes(ax, 3.6 if len(shown) == 1 else 4.8)
    ax.set(xlabel=names[0], xlim=limits[0])
    if smooth and len(shown) == 1:
        _draw_curve(ax, samples, labels, steps[0], heights)
        return ax
    if smooth:
        levels = np.linspace(-reach, reach, 20)
        colours: Any = ax.contourf(*steps, heights.reshape(60, 60), levels, alpha=0.6, **scale)
    handles, by_sample = [], np.split(heights, [drawn[0].n_rows])
    for rows, own, label, colour, marker in zip(
        drawn, by_sample, labels, (RED, BLUE), "o^", strict=True
    ):
        across = rows.values[:, shown[0]]
        up = rows.values[:, shown[1]] if len(shown) == 2 else own
        if smooth:
            ax.scatter(across, up, 13, colour, marker=marker, edgecolors="white", linewidths=0.3)
        else:
            colours = ax.scatter(
                across, up, 18, own, marker=marker, edgecolors="0.4", linewidths=0.3, **scale
            )
        handles += ax.plot([], [], marker, color=colour if smooth else "0.4", label=label)
    if len(shown) == 2:
        ax.set(ylabel=names[1], ylim=limits[1])
        ticks = require("matplotlib.ticker", "plot").MaxNLocator(6, symmetric=True)
        ax.figure.colorbar(colours, ax=ax, label=meaning, ticks=ticks)
    else:
        ax.set_ylabel(meaning)
    _legend_below(ax, handles)
    return ax


def _draw_curve(
    ax: "Axes",
    samples: Sequence[Table],
    labels: Sequence[str],
    grid: Array,
    heights: Array,
) -> None:
    """The histograms stand above and hang below one axis, on the side that each pulls towards."""
    edges: Array = np.linspace(grid[0], grid[-1], 41)
    cells = [sample.values[:, 0].astype(np.float64) for sample in samples]
    if grid[-1] - grid[0] < 80 and not any((column % 1 > 0).any() for column in cells):
        edges = np.arange(round(grid[0]), round(grid[-1]) + 2) - 0.5  # a bar for each integer
    shares = [np.histogram(column, edges)[0] / len(column) for column in cells]
    unit = (np.abs(heights).max() or 1.0) / (np.max(shares) or 1.0)
    for share, label, colour, side in zip(shares, labels, (RED, BLUE), (1, -1), strict=True):
        bars = side * unit * share
        ax.stairs(bars, edges, fill=True, color=colour, alpha=0.35, label=f"rows of {label}")
    ax.plot(grid, heights, color="black", linewidth=2, label="witness")
    ax.set_ylabel("witness")
    _legend_below(ax)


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

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(300, 50))
    >>> x[:, 9] += x[:, 2] ** 2
    >>> print(kstat.plot.screen(kstat.screen.independence(x), fdr=0.01).get_title())
    1 of 1,225 significant at a false discovery rate of 0.01 (dots)
    the strongest 30 × 30 of 50 × 50 columns
    """
    _check_kind("result", result, ScreenResult)
    top, count = check_count("top", top, 1), len(result.significant(fdr))
    title = f"{count:,} of {len(result):,} significant at a false discovery rate of {fdr:g}"
    grid, found = result.matrix(), result.matrix("adjusted_pvalue") <= fdr
    rows = _strongest(grid, top)
    if grid.shape[1] == 1:
        rows = rows[np.argsort(-grid[rows, 0], kind="stable")]
        ax = _axes(ax, 1.3 + 0.2 * len(rows))
        ax.barh(range(len(rows)), grid[rows, 0], color=np.where(found[rows, 0], RED, GREY))
        other = "sample" if result.other_names is None else "target"
        ax.set(xlabel=f"alignment of the column with the {other}", ylim=(len(rows) - 0.5, -0.5))
        title += " (red)" + f"\nthe strongest {top} of {len(grid):,} columns" * (len(grid) > top)
    else:
        columns = _strongest(grid.T, top)
        cells = grid[np.ix_(rows, columns)]
        ax = _axes(ax, 2.4 + 0.13 * max(len(rows), 16 * (len(columns) > 2)))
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
    ax, ticker = _axes(ax), require("matplotlib.ticker", "plot")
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
    _legend_below(ax)
    return ax
