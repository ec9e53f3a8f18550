"""The engine for NumPy arrays; see interface.py."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kstat._engine import tiles
from kstat._engine.interface import Job, Rows
from kstat._engine.routes import planner
from kstat._utils import Array, progress_bar, require_memory

BLOCK_CELLS = 2**22  # bounds temporary arrays, and the wait for Ctrl-C

cost, group_sums, moments = planner.cost, planner.group_sums, planner.moments
interpolate, matrix, paired = tiles.interpolate, tiles.matrix, tiles.paired
pull = planner.pull


def adopt(values: Array) -> Array:
    return values


def to_host(array: Array) -> Array:
    return array


def known_finite(values: Array) -> bool:
    return False  # a scan is as quick


def take(arrays: Sequence[Array], rows: Rows) -> Array:
    if len(arrays) == 1:
        # `take` is the quicker, but would copy the whole of an array in another layout.
        quick = not isinstance(rows, slice) and rows.dtype != bool and arrays[0].flags.c_contiguous
        return arrays[0].take(rows, axis=0) if quick else arrays[0][rows]  # type: ignore[arg-type]
    assert not isinstance(rows, slice)
    dtype, width, start = np.result_type(*arrays), arrays[0].shape[1], 0
    require_memory(len(rows) * width * dtype.itemsize, "the pooled rows")
    taken = np.empty((len(rows), width), dtype)
    for array in arrays:
        places = np.flatnonzero((rows >= start) & (rows < start + len(array)))
        taken[places] = array[rows[places] - start]
        start += len(array)
    return taken


def concatenate(arrays: Sequence[Array], order: Array | None) -> Array:
    if order is not None:
        return take(arrays, order)
    require_memory(sum(array.nbytes for array in arrays), "the pooled rows")
    return np.concatenate(arrays)


def compress(values: Array, mask: Array) -> Array:
    return values[mask]


def map_rows(values: Array, function: Callable[[Array], Array], width: int, dtype: Any) -> Array:
    return function(values)


def scan(values: Array, function: Callable[[Array, int], Any]) -> list[Any]:
    step = BLOCK_CELLS // values.shape[1] or 1
    return [function(values[at : at + step], at) for at in range(0, len(values), step)]


def defer(arrays: Sequence[Array], rows: Rows, wrap: Callable[[Array], Any]) -> Any:
    return wrap(take(arrays, rows))


def add_up(function: Callable[..., Any], jobs: Iterable[Job], count: int, label: str) -> Any:
    total = None
    with progress_bar(label) as report:
        for done, job in enumerate(jobs, 1):
            total = function(*job) if total is None else total + function(*job)
            report(done / count)
    return total
