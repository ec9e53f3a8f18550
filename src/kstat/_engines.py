"""Which engine serves an array."""

from types import ModuleType
from typing import Any

from kstat import _cpu
from kstat._device import on_gpu


def cuda() -> ModuleType:
    from kstat._cuda import engine

    return engine


def engine_for(array: Any) -> ModuleType:
    return cuda() if on_gpu(array) else _cpu
