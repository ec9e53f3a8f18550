"""Rows held in Dask arrays: fetch a few, or send work to the blocks."""

# mypy: allow-untyped-calls
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat._engine import cpu
from kstat._engine.dask.tasks import Sums, Task, compute, for_worker, new_key, run, task
from kstat._engine.interface import Rows
from kstat._engine.points import Maps
from kstat._utils import Array, require_memory

MERGED_BYTES = 2**24  # small chunks are merged up to this size...
MERGED_BLOCKS = 64  # ...unless that leaves fewer than this many


def owns(array: Any) -> bool:
    return type(array) is not np.ndarray and hasattr(array, "__dask_graph__")


def adopt(values: Any) -> Array:
    """A 2-D array as a Dask array whose blocks are whole rows, and not needlessly many."""
    import dask.array as da

    if not owns(values):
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


def to_host(array: Any) -> Array:
    require_memory(2.0 * array.nbytes, "rows of a Dask array")
    return array.compute()


def compress(values: Any, mask: Array) -> Array:
    """One pass counts the rows."""
    return adopt(values[mask].compute_chunk_sizes())


def concatenate(arrays: Sequence[Array], order: Array | None) -> Array:
    values = np.concatenate(arrays)
    return values if order is None else values[order]


def take(arrays: Sequence[Array], rows: Rows) -> Array:
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if not isinstance(rows, slice) and owns(rows):
        return to_host(compress(values, rows))
    span = range(len(values))[rows] if isinstance(rows, slice) else rows
    require_memory(2.0 * len(span) * values.shape[1] * values.itemsize, "rows of a Dask array")
    if isinstance(span, range):
        rows = slice(span.start, span.stop) if span.step == 1 else np.asarray(span)
    return compute(Blocks(values).select(rows))


def _scan(function: Callable[[Array, int], Any], start: int, block: Array) -> Sums:
    return {start: cpu.scan(np.asarray(block), lambda rows, at: function(rows, start + at))}


def scan(values: Any, function: Callable[[Array, int], Any]) -> list[Any]:
    blocks = Blocks(values)
    pairs = zip(blocks.edges.tolist(), blocks.tasks, strict=False)
    found = run([task(functools.partial(_scan, function, at), b) for at, b in pairs], "reading")
    return [result for start in sorted(found) for result in found[start]]


def map_rows(values: Any, function: Callable[[Array], Array], width: int, dtype: Any) -> Array:
    values = values.rechunk({1: -1})
    return values.map_blocks(
        for_worker(function),
        name=new_key("rows"),
        chunks=(values.chunks[0], width),
        meta=np.empty((0, 0), dtype),
    )


def _interpolate(columns: Array, maps: Maps, values: Array) -> Array:
    return cpu.interpolate(np.require(values, requirements="A"), columns, maps)


def interpolate(values: Array, columns: Array, maps: Maps) -> Array:
    function = functools.partial(_interpolate, columns, maps)
    return map_rows(values, function, len(columns), values.dtype)
