"""The primitives of kstat_ext/simd.h, in Triton, without libdevice: the interpreter lacks it."""

from typing import Any, TypeAlias

import triton
from triton import language as tl

jit: Any = triton.jit
vec: TypeAlias = tl.tensor  # a tile, a number or a pointer; in sweep.py also a tuple of them


@jit
def vabs(x: vec) -> vec:
    return tl.abs(x)


@jit
def vmin(a: vec, b: vec) -> vec:
    return tl.minimum(a, b)


@jit
def vdiffer(a: vec, b: vec) -> vec:
    return (a != b).to(a.dtype)


@jit
def vexp2(x: vec) -> vec:
    return tl.exp2(x)


@jit
def vlog2_1p(x: vec) -> vec:
    rounded = (1.0 + x) - 1.0
    ratio = x / tl.where(rounded == 0, 1.0, rounded)
    return tl.where(rounded == 0, x * 1.4426950408889634, tl.log2(1.0 + x) * ratio)


@jit
def vpower(x: vec, degree: vec) -> vec:
    product = tl.full(x.shape, 1, x.dtype)
    for _ in range(degree.to(tl.int32)):
        product *= x
    return product


@jit
def vrsqrt(x: vec) -> vec:
    """Finite at 0."""
    return tl.rsqrt(tl.where(x > 1.2e-38 if x.dtype == tl.float32 else x > 0, x, 1.0))


@jit
def vsinpi(x: vec) -> vec:
    """By Taylor's series: the library's sine keeps a table in memory, for huge angles."""
    whole = tl.floor(x + 0.5)
    angle, series = (x - whole) * 3.141592653589793, tl.full(x.shape, 1, x.dtype)
    for k in tl.static_range(20, 0, -2):
        series = 1.0 - series * (angle * angle) * (1.0 / (k * (k + 1)))
    return angle * series * (1.0 - 2.0 * (whole - 2.0 * tl.floor(whole * 0.5)))


@jit
def vsqrt(x: vec) -> vec:
    return tl.sqrt(x)
