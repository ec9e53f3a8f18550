"""Which engine serves an array."""

from types import ModuleType
from typing import Any

from kstat import _cpu, _dask
from kstat._device import on_gpu


def cuda() -> ModuleType:
    from kstat._cuda import engine

    return engine


def engine_for(array: Any) -> ModuleType:
    if _dask.in_dask(array):
        return _dask
    return cuda() if on_gpu(array) else _cpu
