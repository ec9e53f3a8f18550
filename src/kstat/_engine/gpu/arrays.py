"""Tensors on a device, as the code above the engine meets them."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kstat._utils import Array, require_memory
from kstat._utils.options import options, settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
TORCH_NAMES = {"rint": "round", "power": "pow", "equal": "eq", "invert": "bitwise_not"}


def _torch() -> Any:
    return sys.modules["torch"]


def _torch_type(dtype: Any) -> Any:
    return dtype and getattr(_torch(), np.dtype(dtype).name)


def is_on_device(data: Any) -> bool:
    return isinstance(data, DeviceArray) or (
        getattr(type(data), "is_cuda", False) is not False and data.is_cuda is True
    )


def as_tensor(value: Any, device: Any) -> Any:
    """Arrays move to the device. Numbers, slices and the like stay as they are."""
    if isinstance(value, DeviceArray):
        if value.tensor.device != device:
            raise ValueError(
                f"the tensors are on {value.tensor.device} and {device}; use one device"
            )
        return value.tensor
    if isinstance(value, (np.ndarray, list)):
        # PyTorch takes neither read-only arrays nor negative strides.
        return _torch().from_numpy(np.require(np.asarray(value), None, ["C", "W", "A"])).to(device)
    if isinstance(value, tuple):
        return tuple(as_tensor(part, device) for part in value)
    return value.item() if isinstance(value, np.generic) else value


class DeviceArray(NDArrayOperatorsMixin):
    """The part of NumPy's interface that reading and embedding use. All else raises TypeError."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @staticmethod
    def of(data: Any) -> "DeviceArray":
        if isinstance(data, DeviceArray):
            return data
        is_short = data.is_floating_point() and data.element_size() < 4  # NumPy has no bfloat16
        return DeviceArray(data.detach().float() if is_short else data.detach())

    def to_host(self) -> Array:
        require_memory(self.nbytes, "a copy of the tensor")
        return self.tensor.to("cpu", copy=True).numpy()

    def is_finite(self) -> bool:
        return not self.size or bool(_torch().stack(self.tensor.aminmax()).isfinite().all())

    shape = property(lambda self: tuple(self.tensor.shape))
    ndim = property(lambda self: self.tensor.ndim)
    size = property(lambda self: self.tensor.numel())
    itemsize = property(lambda self: self.tensor.element_size())
    nbytes = property(lambda self: self.size * self.itemsize)
    dtype = property(lambda self: np.dtype(str(self.tensor.dtype).removeprefix("torch.")))
    T = property(lambda self: DeviceArray(self.tensor.T))

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __getitem__(self, where: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[as_tensor(where, self.tensor.device)])

    def __setitem__(self, where: Any, value: Any) -> None:
        where, value = as_tensor((where, value), self.tensor.device)
        self.tensor[where] = value

    def astype(self, dtype: Any, copy: bool = True) -> "DeviceArray":
        return DeviceArray(self.tensor.to(_torch_type(dtype), copy=copy))

    def view(self, dtype: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.view(_torch_type(dtype)))

    def compress(self, mask: Array, axis: int) -> "DeviceArray":
        return self[(slice(None),) * axis + (np.flatnonzero(mask),)]

    def _reduce(
        self, name: str, axis: int | None = None, keepdims: bool = False, **more: Any
    ) -> Any:
        types = {name: _torch_type(dtype) for name, dtype in more.items()}
        return DeviceArray(getattr(self.tensor, name)(dim=axis, keepdim=keepdims, **types))

    sum = functools.partialmethod(_reduce, "sum")
    any = functools.partialmethod(_reduce, "any")
    all = functools.partialmethod(_reduce, "all")
    min = functools.partialmethod(_reduce, "amin")
    max = functools.partialmethod(_reduce, "amax")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("an array on a device reached code for main memory")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        if method != "__call__":
            return NotImplemented
        function = getattr(_torch(), TORCH_NAMES.get(ufunc.__name__, ufunc.__name__))
        target = {} if out is None else {"out": out[0].tensor}
        return DeviceArray(function(*as_tensor(inputs, self.tensor.device), **target))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        torch, device = _torch(), self.tensor.device

        def moved(*values: Any) -> Sequence[Any]:
            return as_tensor(values, device)

        known: dict[Any, Callable[..., Any]] = {
            np.any: lambda a, axis=None: a.any(axis).tensor,
            np.asarray: lambda a, dtype: moved(np.asarray(a, dtype))[0],
            np.concatenate: lambda arrays, axis=0: torch.cat(moved(*arrays), axis),
            np.einsum: lambda how, *arrays, dtype: torch.einsum(
                how, *(a.astype(dtype).tensor for a in arrays)
            ),
            np.linalg.norm: lambda a, axis: torch.linalg.vector_norm(a.tensor, dim=axis),
            np.take: lambda a, rows, axis: a[(slice(None),) * axis + (rows,)].tensor,
            np.where: lambda *choices: torch.where(*moved(*choices)),
            np.zeros: lambda shape, dtype: torch.zeros(
                shape, dtype=_torch_type(dtype), device=device
            ),
        }
        return (
            DeviceArray(known[function](*args, **kwargs)) if function in known else NotImplemented
        )


def reads_tensors(
    *, is_float: bool = False
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A call with a CUDA tensor takes all its sums to that device, also those of rows it fetched.

    One that `is_float` warns if it drops a gradient, since it may have been meant as a loss.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if (torch := sys.modules.get("torch")) is None:
                return function(*args, **kwargs)
            given = (
                a.tensor if isinstance(a, DeviceArray) else a for a in (*args, *kwargs.values())
            )
            tensors = [one for one in given if isinstance(one, torch.Tensor)]
            if is_float and torch.is_grad_enabled() and any(one.requires_grad for one in tensors):
                warnings.warn(
                    f"{function.__name__} returns a float, which has no gradient; for a loss use "
                    "kstat.torch, or else detach the tensors",
                    stacklevel=2,
                )
            device = next((one.device for one in tensors if one.is_cuda), None)
            with options(device=None if settings.get().device else device):
                return function(*args, **kwargs)

        return call

    return decorate
