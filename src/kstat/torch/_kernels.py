"""Kernels as the text and numbers that an operator takes, by steps that `torch.compile` traces."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from kstat import kernels
from kstat.kernels._base import Scaled, Sum

# With the fields that each has beside any bandwidth.
FIELDS: dict[Any, tuple[str, ...]] = {
    kernels.Gaussian: (),
    kernels.Laplacian: (),
    kernels.Matern: ("nu",),
    kernels.InverseMultiquadric: (),
    kernels.RationalQuadratic: ("alpha",),
    kernels.Distance: ("exponent",),
    kernels.Linear: (),
    kernels.Polynomial: ("degree", "offset", "scale"),
}


def encode(kernel: Any, factor: float = 1.0) -> tuple[str, list[float]]:
    """The terms' names; and each one's factor, fields, number of bandwidths, and bandwidths.

    That number is −1 for one bandwidth that all columns share.
    """
    if kernel is None:
        return "Gaussian", [1.0, 0.0]
    if isinstance(kernel, Sum):
        left, right = encode(kernel.left, factor), encode(kernel.right, factor)
        return left[0] + "+" + right[0], left[1] + right[1]
    if isinstance(kernel, Scaled):
        return encode(kernel.kernel, factor * kernel.factor)
    if type(kernel) not in FIELDS:
        raise TypeError(
            f"kstat.torch has no gradient for {kernel!r}; it takes "
            f"{', '.join(kind.__name__ for kind in FIELDS)}, and their sums and multiples"
        )
    numbers = [factor] + [float(getattr(kernel, name)) for name in FIELDS[type(kernel)]]
    width = getattr(kernel, "bandwidth", None)
    if isinstance(width, tuple):
        numbers += [float(len(width)), *width]
    else:
        numbers += [0.0] if width is None else [-1.0, width]
    return type(kernel).__name__, numbers


def _term(name: str, numbers: Iterator[float]) -> kernels.Kernel:
    kind, factor = getattr(kernels, name), next(numbers)
    fields: dict[str, Any] = {field: next(numbers) for field in FIELDS[kind]}
    if count := int(next(numbers)):
        fields["bandwidth"] = next(numbers) if count < 0 else [next(numbers) for _ in range(count)]
    if "degree" in fields:
        fields["degree"] = int(fields["degree"])
    return kind(**fields) if factor == 1 else factor * kind(**fields)


@functools.lru_cache(64)
def decode(names: str, numbers: Sequence[float]) -> Sequence[kernels.Kernel]:
    """Several kernels, with commas between their names."""
    left = iter(numbers)
    sums = ([_term(name, left) for name in one.split("+")] for one in names.split(","))
    return tuple(sum(terms[1:], terms[0]) for terms in sums)
