"""The engine's interface. What has no kernel here visits the CPU a block of rows at a time."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kstat._engine import cpu, tiles
from kstat._engine.gpu.arrays import DeviceArray, as_tensor
from kstat._engine.interface import Rows
from kstat._engine.points import Maps, Moment, Operation, Points, Pull, rounding, tile_cost
from kstat._utils import Array, require_memory
from kstat._utils.extras import require
from kstat._utils.options import settings

torch, triton = require("torch", "gpu"), require("triton", "gpu")

from kstat._engine.gpu import passes  # noqa: E402

MOST_STEPS = 400  # of a program, enough for CKA of 20 bandwidths; more take minutes to compile
LEAST_CAPABILITY = (8, 0)

add_up, cost = cpu.add_up, tile_cost


def _device_of(*arrays: Any) -> Any:
    for array in arrays:
        if isinstance(array, DeviceArray):
            return array.tensor.device
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    index = torch.device(settings.get().device or "cuda").index
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def adopt(values: Any, device: Any = None) -> Any:
    if isinstance(values, np.ndarray):  # PyTorch does little with other types
        usual = values.dtype.name in ("float32", "float64", "uint8", "int8", "bool")
        single = values.dtype.kind == "f" and values.itemsize <= 4
        values = values.astype(values.dtype.name if usual else "f4" if single else "f8", copy=False)
    return DeviceArray(as_tensor(values, device or _device_of(values)))


def to_host(array: Any) -> Array:
    return array.to_host() if isinstance(array, DeviceArray) else array


def known_finite(values: Any) -> bool:
    return values.is_finite()


def concatenate(arrays: Sequence[Array], order: Array | None) -> Array:
    dtype = np.result_type(*(array.dtype for array in arrays))
    values = np.concatenate([array.astype(dtype, copy=False) for array in arrays])
    return values if order is None else values[order]


def take(arrays: Sequence[Array], rows: Rows) -> Array:
    if len(arrays) == 1:
        return to_host(arrays[0][rows])
    assert not isinstance(rows, slice)
    ends = np.cumsum([0, *map(len, arrays)])
    owners = np.searchsorted(ends, rows, "right") - 1
    parts = [to_host(array[rows[owners == k] - ends[k]]) for k, array in enumerate(arrays)]
    return np.concatenate(parts)[np.argsort(np.argsort(owners, kind="stable"), kind="stable")]


def compress(values: Array, mask: Array) -> Array:
    return values[mask]


def scan(values: Array, function: Callable[[Array, int], Any]) -> list[Any]:
    return cpu.scan(values, lambda block, at: function(to_host(block), at))


def map_rows(values: Array, function: Callable[[Array], Array], width: int, dtype: Any) -> Array:
    mapped = np.zeros((len(values), width), dtype, like=values)

    def fill(block: Array, at: int) -> None:
        mapped[at : at + len(block)] = function(block)

    scan(values, fill)
    return mapped


def interpolate(values: Array, columns: Array, maps: Maps) -> Array:
    return map_rows(values, lambda v: cpu.interpolate(v, columns, maps), len(columns), values.dtype)


def defer(arrays: Sequence[Array], rows: Rows, wrap: Callable[[Array], Any]) -> Any:
    return wrap(take(arrays, rows))


def check_supported(points: Points) -> None:
    way = 'run this call inside kstat.options(device="cpu")'
    if any(step.operation == Operation.GIVEN for step in points.steps):
        raise ValueError(f"Custom and Precomputed kernels do not run on a GPU; {way}")
    if len(points.steps) > MOST_STEPS:
        raise ValueError(f"the kernel has too many terms, or periodic columns, for a GPU; {way}")


@functools.cache
def _check_device(device: Any, dtype: Any) -> None:
    """Refuse a device, or a version of Triton, whose sums differ from the CPU's."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < LEAST_CAPABILITY:
        raise ValueError(f"kstat needs a GPU of compute capability 8.0, which {device} lacks")
    rows = np.cos(np.arange(150.0 * 24) ** 2).reshape(150, 24).astype(dtype)
    rows[100:] = rows[:50]
    points = Points.metric(Operation.SQUARED, rows, 0.15, smooth=True).apply("exponential", -1.0)
    regions, sizes = np.array([[0, 150, 0, 150, 1]]), np.array([70, 80])
    expected = tiles.group_sums(points, points, regions, sizes, sizes)
    points = points.with_arrays([adopt(rows, device)])
    error = np.abs(passes.group_sums(points, points, regions, sizes, sizes) - expected).max()
    if not error < 4 * rounding(points) * sizes.prod():
        raise RuntimeError(
            f"a trial sum on {device} is off by {error:.1e}, so kstat does not use it; try another "
            'version of PyTorch and Triton, or kstat.options(device="cpu")'
        )


@contextlib.contextmanager
def _on_device(rows: Points, columns: Points) -> Iterator[tuple[Points, Points]]:
    """The points on one device, in one precision."""
    check_supported(rows)
    device = _device_of(*rows.arrays, *columns.arrays)
    dtype = rows.dtype if rows.dtype == columns.dtype else np.dtype(np.float64)
    sides = [
        one.with_arrays([adopt(array, device) for array in one.arrays]).astype(dtype)
        for one in (rows, columns)[: 1 + (columns is not rows)]
    ]
    # The interpreter computes with NumPy, which would warn of what a GPU passes over.
    with torch.cuda.device(device) if device.type == "cuda" else np.errstate(all="ignore"):
        _check_device(device, dtype)
        yield sides[0], sides[-1]


def matrix(rows: Points, columns: Points) -> Array:
    require_memory(12.0 * rows.n_outputs * len(rows) * len(columns), "a block of kernel values")
    if not len(rows) * len(columns):
        return np.zeros((rows.n_outputs, len(rows), len(columns)))
    with _on_device(rows, columns) as sides:
        return passes.matrix(*sides)


def paired(rows: Points, columns: Points) -> Array:
    if not len(rows):
        return np.zeros((rows.n_outputs, 0))
    with _on_device(rows, columns) as sides:
        return passes.paired(*sides)


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    with _on_device(rows, columns) as sides:
        return passes.group_sums(*sides, regions, row_sizes, column_sizes)


def moments(rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]) -> Array:
    with _on_device(rows, columns) as sides:
        return passes.moments(*sides, regions, wanted)


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, Any]:
    with _on_device(points, points) as (own, _):
        moved = asked._replace(vectors=adopt(asked.vectors, _device_of(*own.arrays)))
        sums, found = passes.pull(own, regions, wanted, moved)
    return sums, found if isinstance(asked.vectors, DeviceArray) else found.to_host()
