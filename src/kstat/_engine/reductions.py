"""The reductions of a kernel matrix, on `Points`, by whichever engine owns their arrays.

Results are float64 NumPy arrays whose first axis is the kernel's outputs, or the moments.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._engine import cpu, dask, tiles
from kstat._engine.gpu.arrays import DeviceArray
from kstat._engine.interface import Engine
from kstat._engine.points import Moment, Points, Pull, each_output
from kstat._utils import Array, require_memory
from kstat._utils.options import settings

DEVICE_PAIRS = 2**16  # fewer are done on the CPU before a GPU could start


def _gpu() -> Any:
    return importlib.import_module("kstat._engine.gpu.engine")  # which imports Triton


def engine_for(*arrays: Any) -> Engine:
    """The engine that owns one of the arrays; the others then move to it."""
    for array in arrays:
        if type(array) is not np.ndarray:
            if isinstance(array, DeviceArray):
                return _gpu()
            if dask.owns(array):
                return dask
    return cpu


def _summing(rows: Points, columns: Points) -> Any:
    """The engine for sums. Those over rows in main memory go to the device of `options`."""
    engine = engine_for(rows.arrays[0], columns.arrays[0])
    if engine is cpu and settings.get().device not in (None, "cpu"):
        _gpu().check_supported(rows)
        return _gpu() if len(rows) * len(columns) >= DEVICE_PAIRS else cpu
    return engine


def to_host(array: Array) -> Array:
    return engine_for(array).to_host(array)


def finite(sums: Array) -> Array:
    if not tiles.all_finite(sums.reshape(1, -1)):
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
    engine = engine_for(rows.arrays[0], columns.arrays[0])
    return finite(engine.matrix(rows, columns))


def paired(rows: Points, columns: Points) -> Array:
    """[output, i]: k(rows[i], columns[i]). Either side may be a strided slice, at no cost."""
    assert len(rows) == len(columns)
    engine = engine_for(rows.arrays[0], columns.arrays[0])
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
    sums = _summing(rows, other).group_sums(rows, other, regions, sizes, column_sizes)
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
    return finite(_summing(rows, other).moments(rows, other, regions, wanted))


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, Array]:
    """For a gradient: `moments` that are times each region's factor, and the pull in the same pass.

    Each pair pulls on both its points. The pull stays with the engine of the vectors.
    """
    return _summing(points, points).pull(points, regions, wanted, asked)


def speed() -> float:
    """About how many times as fast as two cores the exact sums run."""
    return 1.0 if settings.get().device in (None, "cpu") else 200.0


def times(rows: Points, columns: Points | None, lines: Array, *, diagonal: bool = True) -> Array:
    """lines @ K.T, for one contiguous float64 vector or several. No `columns` means the rows."""
    wanted = [Moment((0,), columns is None, line) for line in np.atleast_2d(lines)]
    if columns is not None:
        return moments(columns, wanted, rows).reshape(*lines.shape[:-1], len(rows))
    product = moments(rows, wanted).reshape(lines.shape)
    return product + lines * paired(rows, rows)[0] if diagonal else product


def exact_cost(points: Points, wanted: Sequence[Moment] | None = None, groups: int = 0) -> float:
    """About how many multiply-adds the cheapest exact route takes over all pairs of the rows.

    That is for each output's row sums, or the `wanted` moments, or a table over `groups` groups.
    """
    return _summing(points, points).cost(points, wanted or each_output(points), groups)
