"""Rows held in Dask arrays: fetch a few, or send work to the blocks. See docs/dask.md.

Dask is imported only once a caller has passed one of its arrays.
"""

# mypy: allow-untyped-calls

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat import _cpu
from kstat._machine import require_memory
from kstat._points import Array
from kstat._tasks import Sums, Task, compute, for_worker, new_key, run, task

MERGED_BYTES = 2**24  # small chunks are merged up to this size...
MERGED_BLOCKS = 64  # ...unless that leaves fewer than this many


def in_dask(array: Any) -> bool:
    return type(array) is not np.ndarray and hasattr(array, "__dask_graph__")


def accept(data: Any, label: str) -> Any:
    """A Dask array of NumPy blocks whose sizes are known, from any Dask collection, or an error."""
    import dask.array as da

    if not isinstance(data, da.Array):
        if type(data).__module__.startswith("xarray") and isinstance(data.data, da.Array):
            return accept(data.data, label)
        way = "its .to_dask_array(lengths=True), or " * hasattr(type(data), "to_dask_array")
        raise TypeError(
            f"{label} is a Dask {type(data).__name__}, but kstat reads only Dask arrays; "
            f"pass {way}its .compute() if that fits in memory"
        )
    if any(map(math.isnan, data.shape)):
        raise ValueError(f"{label} has unknown chunk sizes; call its .compute_chunk_sizes()")
    if not isinstance(data._meta, np.ndarray):
        raise TypeError(
            f"{label} has chunks of type {type(data._meta).__name__}; "
            "make them NumPy arrays with its .map_blocks"
        )
    if isinstance(data._meta, np.ma.MaskedArray) and data.dtype.kind in "biuf":
        floats = data if data.dtype.kind == "f" else data.astype(np.float64)
        return floats.map_blocks(np.ma.filled, np.nan, meta=np.empty(0, floats.dtype))
    return data


def by_rows(values: Any) -> Array:
    """A 2-D array as a Dask array whose blocks are whole rows, and not needlessly many."""
    import dask.array as da

    if not in_dask(values):
        require_memory(2.0 * values.nbytes, "an array that is passed beside a Dask array")
        return da.from_array(values, ("auto", -1), name=False)
    most = min(len(values) // MERGED_BLOCKS, MERGED_BYTES // (values.shape[1] * values.itemsize))
    sizes = [0]
    for size in filter(None, values.chunks[0]):
        if sizes[-1] and sizes[-1] + size > most:
            sizes.append(0)
        sizes[-1] += size
    return values.rechunk((tuple(sizes), -1))


def _select(rows: slice | Array, block: Array) -> Array:
    return np.asarray(block)[rows]


def _assemble(order: Array | None, *pieces: Array) -> Array:
    joined = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return joined if order is None else joined[order]


class Blocks:
    """The blocks of rows of a 2-D Dask array. Selections cost no new layers in its graph."""

    def __init__(self, values: Any) -> None:
        values = values.rechunk({1: -1})
        self.tasks = [Task(key, source=values) for (key,) in values.__dask_keys__()]
        self.edges = np.cumsum([0, *values.chunks[0]])

    def holding(self, rows: Any) -> Any:
        return np.searchsorted(self.edges[1:-1], rows, "right")

    def select(self, rows: slice | Array) -> Task:
        """A task for some rows: a run with its start and stop, or row numbers in any order."""
        cuts: list[tuple[int, slice | Array]]
        if isinstance(rows, slice):
            order = None
            first, last = self.holding([rows.start, max(rows.stop - 1, rows.start)])
            cuts = [
                (k, slice(max(rows.start - self.edges[k], 0), rows.stop - self.edges[k]))
                for k in range(first, last + 1)
            ]
        else:
            distinct, order = np.unique(rows, return_inverse=True)
            split = enumerate(np.split(distinct, np.searchsorted(distinct, self.edges[1:-1])))
            cuts = [(k, some - self.edges[k]) for k, some in split if len(some)] or [(0, slice(0))]
        # Each block is cut where it is, so that only the pieces travel.
        pieces = (task(functools.partial(_select, cut), self.tasks[k]) for k, cut in cuts)
        return task(functools.partial(_assemble, order), *pieces)


class Deferred:
    """Rows of a Dask array that are only named here, and will be read by a task."""

    def __init__(self, arrays: Sequence[Any], rows: slice | Array) -> None:
        self.arrays = arrays  # end to end
        if isinstance(rows, slice):
            rows = slice(*rows.indices(sum(map(len, arrays)))[:2])
        self.rows = rows
        self.shape = (len(self), arrays[0].shape[1])

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start if isinstance(self.rows, slice) else len(self.rows)


def gathered(array: Any, purpose: str = "rows of a Dask array") -> Array:
    """In this process's memory, if it is in Dask and fits."""
    if not in_dask(array):
        return array
    require_memory(2.0 * array.nbytes, purpose)
    return array.compute()


def keep(values: Any, mask: Any) -> Array:
    """The rows that a Dask mask marks, still in Dask. One pass counts them."""
    kept = values[mask]
    return by_rows(kept.compute_chunk_sizes())


def fetch(values: Any, rows: slice | Array) -> Array:
    """Some rows of a 2-D Dask array, in this process's memory."""
    if in_dask(rows):
        return gathered(keep(values, rows))
    if isinstance(rows, slice):
        span = range(len(values))[rows]
        require_memory(2.0 * len(span) * values.shape[1] * values.itemsize, "rows of a Dask array")
        rows = slice(span.start, span.stop) if span.step == 1 else np.asarray(span)
    else:
        require_memory(2.0 * len(rows) * values.shape[1] * values.itemsize, "rows of a Dask array")
    return compute(Blocks(values).select(rows))


def _scan(function: Callable[[Array, int], Any], start: int, block: Array) -> Sums:
    return {start: [function(np.asarray(block), start)]}


def scan(values: Any, function: Callable[[Array, int], Any]) -> list[Any]:
    """function(block, its first row) for each block of rows, in order."""
    blocks = Blocks(values)
    pairs = zip(blocks.edges.tolist(), blocks.tasks, strict=False)
    found = run([task(functools.partial(_scan, function, at), b) for at, b in pairs], "reading")
    return [result for start in sorted(found) for result in found[start]]


def map_rows(values: Any, function: Callable[[Array], Array], width: int, dtype: Any) -> Array:
    """The Dask array of function(block), which has a row of `width` cells for each of its rows."""
    values = values.rechunk({1: -1})
    return values.map_blocks(
        for_worker(function),
        name=new_key("rows"),
        chunks=(values.chunks[0], width),
        meta=np.empty((0, 0), dtype),
    )


def _interpolate(knots: tuple[Array, ...], values: Array) -> Array:
    return _cpu.interpolate(np.require(values, requirements="A"), *knots)


def interpolate(values: Array, columns: Array, *knots: Array) -> Array:
    """As in _cpu.py."""
    function = functools.partial(_interpolate, (columns, *knots))
    return map_rows(values, function, len(columns), values.dtype)
