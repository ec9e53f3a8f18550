"""Where two samples differ."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kstat import embedding
from kstat._data import Table, pool, read_samples
from kstat._utils import Array, column_tuple
from kstat._utils.checks import Columns
from kstat._utils.extras import require
from kstat.kernels import Kernel
from kstat.kernels._choice import columns_read
from kstat.plot._figure import BLUE, RED, axes, legend_below
from kstat.screen import two_sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWN_ROWS = 500  # of each sample; more would hide each other


def _limits(samples: Sequence[Table], column: int) -> tuple[float, float]:
    """A range that holds nearly all of each sample, so that an outlier does not set the scale."""
    cells = [sample.values[:, column].astype(np.float64) for sample in samples]
    for tail in (0.01, 0.0):
        ends = [np.nanquantile(c, [tail, 1 - tail]) for c in cells if not np.isnan(c).all()]
        low, high = np.min(ends or 0.0), np.max(ends or 0.0)
        if low < high:
            return low - (high - low) / 8, high + (high - low) / 8
    return low - max(abs(low) / 10, 1), high + max(abs(low) / 10, 1)


def _shown_columns(
    samples: Sequence[Table], columns: Columns | None, read: Collection[int]
) -> list[int]:
    table = samples[0]
    numeric = [k for k in range(table.n_columns) if k not in table.categorical]
    if columns is None:
        shown = numeric = [k for k in numeric if k in read]
    else:
        shown = table.locate(column_tuple(columns))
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
    """Draw where two samples differ: red where `x` has more mass, and blue where `y` has.

    Parameters
    ----------
    x, y
        As for `kstat.embedding.witness`.
    kernel
        As for `kstat.embedding.witness`. Pass a test's `result.kernel` to see what that test saw.
    nan_policy
        As for `kstat.embedding.witness`.
    columns
        One or two numeric columns for the axes. The default is the two that differ most.
    labels
        What to call the samples.
    ax
        The axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Notes
    -----
    The witness is never flat, even for samples from one distribution, so test first.

    For one column it is a curve over two histograms, and for two a surface under the rows. With
    more columns, or with categories, it is the colour of each row. It is computed from all rows and
    columns, but at most 500 rows of each sample are drawn. The axes cover the middle 98% of each
    sample and a margin, so outliers may fall outside.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> kstat.plot.witness(x, y + [0, 0, 0, 1, 0]).get_xlabel()
    'column 3'
    """
    if isinstance(labels, str) or len(labels) != 2:
        raise ValueError(f"labels must be two names, one for each sample, not {labels!r}")
    require("matplotlib", "plot")
    samples, _ = read_samples({"x": x, "y": y}, nan_policy, 2, reads := columns_read(kernel))
    table = samples[0]
    shown = _shown_columns(samples, columns, reads(table) if reads else range(table.n_columns))
    function = embedding.witness(x, y, kernel=kernel, nan_policy=nan_policy)
    limits = [_limits(samples, k) for k in shown]
    unnamed = "column {}" if table.n_columns > 1 else "value"
    names = [str(table.names[k]) if table.names else unnamed.format(k) for k in shown]
    smooth = len(shown) == table.n_columns and not function.kernel._coded_columns(table)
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

    ax = axes(ax, 3.6 if len(shown) == 1 else 4.8)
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
    legend_below(ax, handles)
    return ax


def _draw_curve(
    ax: "Axes", samples: Sequence[Table], labels: Sequence[str], grid: Array, heights: Array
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
    legend_below(ax)
