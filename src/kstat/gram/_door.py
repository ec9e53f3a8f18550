"""The one door to an engine: four reductions of a kernel matrix, on `Points`.

Results are float64 NumPy arrays whose first axis is the kernel's outputs, or the moments.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat import _cpu
from kstat._dask import in_dask
from kstat._machine import require_memory
from kstat._options import progress_bar
from kstat._points import Array, Moment, Points
from kstat.gram import _panels, _routes

matmul = _cpu.matmul


def _in_dask(rows: Points, columns: Points) -> bool:
    return in_dask(rows.arrays[0]) or in_dask(columns.arrays[0])


def finite(sums: Array) -> Array:
    if not _cpu.all_finite(sums.reshape(1, -1)):
        raise ValueError(
            "the kernel's values are not finite on this data; rescale the data, pass it as "
            "float64, or use a bounded kernel such as the default"
        )
    return sums


def triangles(starts: Any, stops: Any) -> Array:
    """Regions: the pairs i < j within each run of rows."""
    return np.column_stack([starts, stops, starts, stops, np.ones_like(starts)]).astype(np.int64)


def rectangles(row_starts: Any, row_stops: Any, column_starts: Any, column_stops: Any) -> Array:
    """Regions: all pairs of each run of rows with its run of columns."""
    corners = [row_starts, row_stops, column_starts, column_stops, np.zeros_like(row_starts)]
    return np.column_stack(corners).astype(np.int64)


def _everything(rows: Points, columns: Points | None) -> Array:
    width = len(rows if columns is None else columns)
    return np.array([[0, len(rows), 0, width, columns is None]], np.int64)


def matrix(rows: Points, columns: Points) -> Array:
    """[output, i, j]: the values themselves. Keep one side short."""
    engine = _panels if _in_dask(rows, columns) else _routes
    return finite(engine.matrix(rows, columns))


def paired(rows: Points, columns: Points) -> Array:
    """[output, i]: k(rows[i], columns[i]). Either side may be a strided slice, at no cost."""
    assert len(rows) == len(columns)
    engine = _panels if _in_dask(rows, columns) else _routes
    return finite(engine.paired(rows, columns))


def group_sums(
    rows: Points, sizes: Array, columns: Points | None = None, column_sizes: Array | None = None
) -> Array:
    """[output, a, b]: sums over consecutive groups of the given positive sizes.

    Without `columns` the rows meet themselves, in one triangle, and pairs i = j are left out.
    """
    column_sizes = sizes if column_sizes is None else column_sizes
    require_memory(16.0 * rows.n_outputs * len(sizes) * len(column_sizes), "the table of sums")
    other = rows if columns is None else columns
    regions = _everything(rows, columns)
    if _in_dask(rows, other):
        sums = _panels.group_sums(rows, other, regions, sizes, column_sizes)
    else:
        with progress_bar("kernel sums") as report:
            sums = _routes.group_sums(rows, other, regions, sizes, column_sizes, report)
    return finite(sums + sums.transpose(0, 2, 1) if columns is None else sums)


def moments(
    rows: Points,
    wanted: Sequence[Moment],
    columns: Points | None = None,
    regions: Array | None = None,
) -> Array:
    """[moment, j]: sums over the rows that `regions` pair with column j.

    The default region is the triangle i < j without `columns`, and all pairs with them.
    Mirrored moments need the rows to be the columns.
    """
    other = rows if columns is None else columns
    require_memory(8.0 * len(wanted) * len(other), "the row sums")
    if regions is None:
        regions = _everything(rows, columns)
    else:
        assert (regions >= 0).all()
        assert (regions[:, :4] <= [len(rows), len(rows), len(other), len(other)]).all()
    for moment in wanted:
        assert columns is None or not moment.mirrored
        assert moment.weights is None or moment.weights.shape == (len(rows),)
    if _in_dask(rows, other):
        return finite(_panels.moments(rows, other, regions, wanted))
    with progress_bar("kernel sums") as report:
        return finite(_routes.moments(rows, other, regions, wanted, report))


def times(rows: Points, columns: Points | None, lines: Array, *, diagonal: bool = True) -> Array:
    """lines @ K.T, for one contiguous float64 vector or several. No `columns` means the rows."""
    wanted = [Moment((0,), columns is None, line) for line in np.atleast_2d(lines)]
    if columns is not None:
        return moments(columns, wanted, rows).reshape(*lines.shape[:-1], len(rows))
    product = moments(rows, wanted).reshape(lines.shape)
    return product + lines * paired(rows, rows)[0] if diagonal else product
