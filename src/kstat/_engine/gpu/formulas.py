"""Every kernel's formula, as a function of the distance t and two parameters, and its slope in t.

Triton compiles this file as it is, and setup.py turns it into kstat_ext's formulas.pxd. So it holds
only assignments, arithmetic and the primitives, which kstat_ext/simd.h has too.
"""

from kstat._engine.gpu.primitives import (
    jit,
    tl,  # noqa: F401  (the interpreter looks for it)
    vabs,
    vdiffer,
    vec,
    vexp2,
    vlog2_1p,
    vmin,
    vpower,
    vrsqrt,
    vsinpi,
    vsqrt,
)


@jit
def affine(t: vec, a: vec, b: vec) -> vec:
    return a * t + b


@jit
def affine_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return a


@jit
def exponential(t: vec, a: vec, b: vec) -> vec:
    return vexp2(a * t)


@jit
def exponential_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return 0.6931471805599453 * a * value


@jit
def root(t: vec, a: vec, b: vec) -> vec:
    return a * vsqrt(t)


@jit
def root_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    """Where a kernel has a kink, as here at 0, its slope is taken to be 0."""
    return 0.5 * a * vdiffer(t, 0.0) * vrsqrt(t)


@jit
def real_power(t: vec, a: vec, b: vec) -> vec:
    """a·t^b, for float64. The primitives reach only powers below 1, so those above divide."""
    low = vmin(vabs(t), 1.0)
    falls = vlog2_1p(1.0 / (low + 1e-300) - 1.0)
    rises = vlog2_1p(vabs(t) - low)
    return a * vdiffer(t, 0.0) * vexp2(-b * falls) / vexp2(-b * rises)


@jit
def real_power_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return b * value / (t + 1e-300)


@jit
def matern(t: vec, a: vec, b: vec) -> vec:
    bounded = vmin(vabs(t), 1e6)
    r = vsqrt(bounded)
    return (1.0 + a * r + b * bounded) * vexp2(-1.4426950408889634 * r)


@jit
def matern_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    bounded = vmin(vabs(t), 1e6)
    inverse = vdiffer(bounded, 0.0) * vrsqrt(bounded)
    r = bounded * inverse
    decay = value / (1.0 + a * r + b * bounded)
    return 0.5 * decay * ((a - 1.0) * inverse + (2.0 * b - a) - b * r)


@jit
def inverse_root(t: vec, a: vec, b: vec) -> vec:
    return vrsqrt(1.0 + vmin(t, 1e36))


@jit
def inverse_root_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return -0.5 * value * value * value


@jit
def reciprocal(t: vec, a: vec, b: vec) -> vec:
    return 1.0 / (b + a * t)


@jit
def reciprocal_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return -a * value * value


@jit
def logarithm(t: vec, a: vec, b: vec) -> vec:
    return vlog2_1p(vmin(a * t, 1e37))


@jit
def logarithm_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return 1.4426950408889634 * a / (1.0 + a * t)


@jit
def power(t: vec, a: vec, b: vec) -> vec:
    return vpower(t + a, b)


@jit
def power_slope(t: vec, value: vec, a: vec, b: vec) -> vec:
    return b * vpower(t + a, b - 1.0)


@jit
def indicator(t: vec, a: vec, b: vec) -> vec:
    return 1.0 - vdiffer(t, 0.0)


@jit
def sinc(t: vec, a: vec, b: vec) -> vec:
    nonzero = t + 1e-30
    return a * vsinpi(nonzero) / nonzero


@jit
def sine_ratio(t: vec, a: vec, b: vec) -> vec:
    turn = vmin(t, 1.0 - t) + 1e-30
    return vsinpi(a * turn) / vsinpi(turn)
