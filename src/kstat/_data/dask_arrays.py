"""Read a Dask array without bringing its rows to this process."""

import math
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data.cells import IntegerCheck, encode_labels, long_integers
from kstat._data.table import Table
from kstat._utils import Array

# mypy: allow-untyped-calls

GATHERED_BYTES = 2**28  # of a Dask array, by a call that works in one process


def is_dask_collection(data: Any) -> bool:
    # xarray has the method whatever it wraps.
    return hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None


def as_dask_array(data: Any, label: str) -> Any:
    """A Dask array of NumPy blocks whose sizes are known, from any Dask collection, or an error."""
    import dask.array as da

    if not isinstance(data, da.Array):
        if type(data).__module__.startswith("xarray") and isinstance(data.data, da.Array):
            return as_dask_array(data.data, label)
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
    return data


def gather_small(values: Array, label: str) -> Array:
    if values.nbytes > GATHERED_BYTES:
        raise ValueError(
            f"{label} is a Dask array of {values.nbytes / 1e9:,.1f} GB, but this call works in "
            f"one process; pass fewer rows, or its .compute() if that fits in memory. mmd2, hsic, "
            "cka, mmd_test and hsic_test take it as it is, with method 'exact', 'nystrom' or 'auto'"
        )
    return _engine.to_host(values)


def _inspect(block: Array) -> tuple[bool, list[Array]]:
    columns = block.T if block.itemsize == 8 else ()
    return np.ma.is_masked(block), [long_integers(np.ma.compressed(cells)) for cells in columns]


def _unmasked(block: Array, dtype: Any) -> Array:
    if block.dtype.kind in "US":
        return encode_labels(block.ravel().tolist()).reshape(block.shape)
    return np.ma.filled(block.astype(dtype, copy=False), np.nan if dtype.kind == "f" else 0)


def read_blocks(table: Table, check: IntegerCheck) -> Table:
    """With labels as codes and masked cells as NaN. Any block may be masked, unannounced."""
    from dask.base import compute
    from dask.delayed import delayed

    values: Any = table.values
    if values.dtype.kind not in "biufUS":
        raise TypeError(
            f"{table.label} is a Dask array of Python objects; convert it with astype(float), "
            "or for labels with a fixed-width string type such as astype('U32')"
        )
    dtype = np.dtype(np.float64) if values.dtype.kind in "US" else values.dtype
    if dtype.kind != "f":
        blocks = values.rechunk({1: -1}).to_delayed().ravel()
        masked, integers = zip(*compute(*map(delayed(_inspect), blocks)), strict=True)
        for k, parts in enumerate(zip(*integers, strict=True)):
            check(np.concatenate([p for p in parts if len(p)] or parts), k, table.describe(k))
        dtype = np.dtype(np.float64) if any(masked) else dtype
    plain = values.map_blocks(_unmasked, dtype, meta=np.empty((0, 0), dtype))
    coded = range(table.n_columns if values.dtype.kind in "US" else 0)
    return table._replace(values=plain, categorical=tuple(coded))
