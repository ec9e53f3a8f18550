"""The custom operators. Each returns its value and, from the same passes, both gradients."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kstat._data import Table, pool
from kstat._engine import DeviceArray, all_finite, is_on_device
from kstat._statistics import gradients
from kstat._utils import Array
from kstat.kernels import Kernel
from kstat.kernels._slopes import families
from kstat.torch._kernels import decode

# Each argument adds microseconds to a call, so the kernels share theirs.
SCHEMA = (
    "(Tensor x, Tensor y, Tensor? x_weights, Tensor? y_weights, str kernels, float[] numbers, "
    "bool unbiased, bool[] needs) -> (Tensor, Tensor, Tensor)"
)
_library = torch.library.Library("kstat", "DEF")  # type: ignore[no-untyped-call]


def _table(rows: Tensor, label: str) -> Table | None:
    """None if a cell is not finite."""
    if is_on_device(rows):
        held: Any = DeviceArray(rows.detach())
        return Table(held, label) if held.is_finite() else None
    values = rows.numpy(force=True)
    return Table(values, label) if all_finite(values) else None


def _shares(weights: Tensor | None, n: int, fewest: int) -> Array:
    """They add up to 1, and in effect rest on more than `fewest` rows."""
    if weights is None:
        return np.full(n, 1 / n)
    given = weights.detach().cpu().double().numpy()
    if not (np.isfinite(given).all() and given.min() >= 0 and given.max() > 0):
        raise ValueError("weights must be finite and non-negative, and not all 0")
    shares = given / given.max()  # so that the sum cannot overflow
    shares /= shares.sum()
    # The unbiased estimators divide by 1 − fewest·Σw², and HSIC's centring by 1 − 2w.
    if max(fewest * (shares**2).sum(), (fewest - 1) * shares.max()) > 1 - 1e-9:
        raise ValueError(
            "the weights rest on too few rows; spread them, or pass estimator='biased'"
        )
    return shares


def _member(
    name: str,
    rows: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    kernels: Sequence[Kernel],
    unbiased: bool,
    needs: Sequence[bool],
) -> tuple[float, Sequence[Any]]:
    """The value and gradients of one member of a batch. A gradient of None stands for NaN."""
    x, y = _table(rows[0], "x"), _table(rows[1], "y")
    if x is None or y is None:
        return math.nan, (None, None)
    if name != "mmd2":
        each = [families(k._fit([one]), one) for k, one in zip(kernels, (x, y), strict=True)]
        shares = _shares(weights[0], x.n_rows, 3 * unbiased)
        return gradients.dependence(each, shares, unbiased, name == "cka", needs)
    left, right = _shares(weights[0], x.n_rows, unbiased), _shares(weights[1], y.n_rows, unbiased)
    terms = families(kernels[0]._fit([x, y]), pool([x, y]))
    value, both = gradients.mmd2(terms, left, right, unbiased, any(needs))
    return value, (None, None) if both is None else (both[: x.n_rows], both[x.n_rows :])


def _outputs(x: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """Empty. A gradient that is not needed has no rows."""
    needs_x, needs_y = options[-1]
    return (
        x.new_empty(x.shape[:-2]),
        x.new_empty(x.shape if needs_x else 0),
        y.new_empty(y.shape if needs_y else 0),
    )


def _write(out: Tensor, gradient: Any) -> None:
    if gradient is None:
        out.fill_(math.nan)
    elif isinstance(gradient, DeviceArray):
        out.copy_(gradient.tensor)
    else:
        out.numpy()[:] = gradient  # `copy_` would wake PyTorch's threads


def _compute(
    name: str,
    x: Tensor,
    y: Tensor,
    x_weights: Tensor | None,
    y_weights: Tensor | None,
    names: str,
    numbers: Sequence[float],
    unbiased: bool,
    needs: Sequence[bool],
) -> tuple[Tensor, ...]:
    kernels, outputs = decode(names, tuple(numbers)), _outputs(x, y, needs)
    wanted = [out if needed else None for out, needed in zip(outputs[1:], needs, strict=True)]
    whole: list[Any] = [x, y, x_weights, y_weights, outputs[0], *wanted]
    members: Iterable[list[Any]] = [whole]
    if x.ndim == 3:
        members = ([one if one is None else one[k] for one in whole] for k in range(len(x)))
    for *inputs, value, to_x, to_y in members:
        found, pulls = _member(name, inputs[:2], inputs[2:], kernels, unbiased, needs)
        value.fill_(found)
        for out, gradient in zip((to_x, to_y), pulls, strict=True):
            if out is not None:
                _write(out, gradient)
    return outputs


class _FirstOnly(torch.autograd.Function):
    """Ties a gradient to the rows, only to refuse its own derivative."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *rows: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RuntimeError("kstat's losses have no second derivative")


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], *output[1:])


def _backward(ctx: Any, outer: Tensor | None, *_: Any) -> tuple[Any, ...]:
    x, y, *own = ctx.saved_tensors
    found: list[Tensor | None] = [None] * 8  # one for each argument
    if outer is None:
        return tuple(found)
    for k in itertools.compress((0, 1), ctx.needs_input_grad):
        if own[k].ndim == 1:
            raise RuntimeError(
                "the loss could not see that a gradient would be needed, as under torch.vmap; "
                "give it a leading batch axis instead"
            )
        found[k] = own[k] * (outer[:, None, None] if outer.ndim else outer)
        if torch.is_grad_enabled():
            found[k] = _FirstOnly.apply(found[k], x, y)  # type: ignore[no-untyped-call]
    return tuple(found)


def _register(name: str) -> Any:
    _library.define(name + SCHEMA)  # type: ignore[no-untyped-call]
    _library.impl(name, lambda *inputs: _compute(name, *inputs), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"kstat::{name}", _outputs, lib=_library)
    torch.library.register_autograd(f"kstat::{name}", _backward, setup_context=_keep, lib=_library)
    return getattr(torch.ops.kstat, name).default


MMD2, HSIC, CKA = map(_register, ("mmd2", "hsic", "cka"))
