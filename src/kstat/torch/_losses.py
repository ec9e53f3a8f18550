"""The losses: check the tensors, and call an operator."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from kstat._utils import is_unbiased
from kstat.kernels import Kernel
from kstat.torch._kernels import encode
from kstat.torch._operators import CKA, HSIC, MMD2


def _rows(x: Tensor, y: Tensor, least: int) -> tuple[Tensor, Tensor]:
    """In one precision, and both with a batch axis or both without."""
    for name, one in (("x", x), ("y", y)):
        if not isinstance(one, Tensor) or one.is_complex():
            raise TypeError(f"{name} must be a real tensor, not {getattr(one, 'dtype', type(one))}")
        if one.layout != torch.strided or one.is_nested:
            raise TypeError(f"{name} must be dense, not sparse or nested")
        # An operator would drop the tangent in silence.
        if unpack_dual(one).tangent is not None:  # type: ignore[no-untyped-call]
            raise RuntimeError("kstat's losses have no forward-mode derivative")
        if not 1 <= one.ndim <= 3 or one.shape[-1] == 0 or one.shape[-min(one.ndim, 2)] < least:
            raise ValueError(
                f"{name} has shape {tuple(one.shape)}; it must be rows, rows by columns, or a "
                f"batch of those, with at least {least} rows"
            )
    if x.device != y.device or x.device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"x is on {x.device} and y on {y.device}; move both to the CPU, or to one GPU"
        )
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    if x.dtype != dtype or y.dtype != dtype:
        x, y = x.to(dtype), y.to(dtype)
    x, y = [one[:, None] if one.ndim == 1 else one for one in (x, y)]
    if x.ndim == 3 and y.ndim == 3 and len(x) != len(y):
        raise ValueError(f"x is a batch of {len(x)}, but y of {len(y)}")
    if x.ndim != y.ndim:
        count = len(x if x.ndim == 3 else y)
        return x.expand(count, -1, -1), y.expand(count, -1, -1)
    return x, y


def _weights(weights: Any, rows: Tensor) -> Tensor | None:
    if weights is None:
        return None
    own = torch.as_tensor(weights)
    if own.is_complex():
        raise TypeError(f"weights must be real, not {own.dtype}")
    if own.shape not in (rows.shape[:-1], rows.shape[-2:-1]):
        raise ValueError(
            f"weights have shape {tuple(own.shape)}, but need one for each of {rows.shape[-2]} rows"
        )
    if own.requires_grad and torch.is_grad_enabled():
        raise ValueError("kstat's losses have no gradient to the weights; pass weights.detach()")
    return own.expand(rows.shape[:-1])


def _needs(x: Tensor, y: Tensor) -> list[bool]:
    return [one.requires_grad and torch.is_grad_enabled() for one in (x, y)]


def mmd2(
    x: Tensor,
    y: Tensor,
    *,
    kernel: Kernel | None = None,
    estimator: str = "unbiased",
    weights: tuple[Tensor | None, Tensor | None] | None = None,
) -> Tensor:
    """`kstat.mmd2` as a loss, with gradients to both samples.

    Parameters
    ----------
    x, y
        Rows by columns, or a batch of those along a leading axis; one may be shared by the batch.
        1-D means one column. Half precision is computed in float32.
    kernel
        A radial kernel, `Distance`, `Linear`, `Polynomial`, or a sum of their multiples.
        None means `Gaussian()`. A median bandwidth is held constant in the gradient.
    estimator
        "unbiased" or "biased", as for `kstat.mmd2`.
    weights
        For each sample, None or a non-negative weight for each row. Only their ratios matter.

    Returns
    -------
    Tensor
        One value, or one for each member of the batch. It is NaN if a cell is not finite.
    """
    x, y = _rows(x, y, 2)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"x has {x.shape[-1]} columns, but y has {y.shape[-1]}")
    if weights is not None and not (isinstance(weights, (tuple, list)) and len(weights) == 2):
        raise TypeError("weights must be a pair, as in weights=(x_weights, None)")
    left, right = weights or (None, None)
    shares = _weights(left, x), _weights(right, y)
    return MMD2(x, y, *shares, *encode(kernel), is_unbiased(estimator), _needs(x, y))[0]


def _of_variables(
    operator: Any, x: Tensor, y: Tensor, kernel: Any, estimator: str, weights: Tensor | None
) -> Tensor:
    unbiased = is_unbiased(estimator)
    x, y = _rows(x, y, 4 if unbiased else 2)
    if x.shape[-2] != y.shape[-2]:
        raise ValueError(f"x has {x.shape[-2]} rows, but y has {y.shape[-2]}")
    pair = kernel if isinstance(kernel, (tuple, list)) else (kernel, kernel)
    if len(pair) != 2:
        raise ValueError(f"kernel must be one kernel or a pair, not {len(pair)} of them")
    left, right = encode(pair[0]), encode(pair[1])
    names, numbers = left[0] + "," + right[0], left[1] + right[1]
    return operator(x, y, _weights(weights, x), None, names, numbers, unbiased, _needs(x, y))[0]


def hsic(
    x: Tensor,
    y: Tensor,
    *,
    kernel: Kernel | tuple[Kernel | None, Kernel | None] | None = None,
    estimator: str = "unbiased",
    weights: Tensor | None = None,
) -> Tensor:
    """`kstat.hsic` as a loss, with gradients to both variables.

    Parameters
    ----------
    x, y
        As for `kstat.torch.mmd2`, but on the same rows.
    kernel
        As there; or a pair, for x and for y.
    estimator
        "unbiased" or "biased", as for `kstat.hsic`.
    weights
        A non-negative weight for each row. Only their ratios matter.

    Returns
    -------
    Tensor
        As for `kstat.torch.mmd2`.
    """
    return _of_variables(HSIC, x, y, kernel, estimator, weights)


def cka(
    x: Tensor,
    y: Tensor,
    *,
    kernel: Kernel | tuple[Kernel | None, Kernel | None] | None = None,
    estimator: str = "unbiased",
    weights: Tensor | None = None,
) -> Tensor:
    """`kstat.cka` as a loss. It takes the arguments of `kstat.torch.hsic`.

    Returns
    -------
    Tensor
        As for `kstat.torch.mmd2`. It is 0, and has a gradient of 0, if a variable is constant.
    """
    return _of_variables(CKA, x, y, kernel, estimator, weights)
