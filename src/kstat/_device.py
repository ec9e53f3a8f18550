"""Where an array lives, and moving it. CuPy is imported only when a GPU is asked for."""

from types import ModuleType
from typing import Any

import numpy as np

from kstat._points import Array

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def require_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "kstat needs CuPy to run on a GPU: pip install 'kstat[cuda12]' or 'kstat[cuda13]', "
            "to match your CUDA version"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"kstat found no usable CUDA GPU ({error}); use device='cpu'") from None
    return cupy


def on_gpu(data: Any) -> bool:
    if isinstance(data, np.ndarray) or not hasattr(data, "__dlpack_device__"):
        return False
    return hasattr(data, "device") and data.__dlpack_device__()[0] in _DLPACK_CUDA


def to_gpu(data: Any) -> Array:
    """A CuPy array. What is on the GPU already is shared, not copied."""
    cupy = require_cupy()
    if isinstance(data, cupy.ndarray):
        return data
    return cupy.from_dlpack(data) if on_gpu(data) else cupy.asarray(data)


def to_host(array: Any) -> Array:
    return array.get() if on_gpu(array) else array
