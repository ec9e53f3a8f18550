"""Tail probabilities, as logarithms."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaln, log_ndtr

from kstat._statistics.spectrum import Spectrum
from kstat._utils import Array


def chi2_log_tail(spectrum: Spectrum, z: float) -> float:
    """log P(the spectrum's standardised sum ≥ z), by the saddlepoint approximation."""
    if abs(z) < 1e-3:  # the formula is 0/0 at the mean
        return float(log_ndtr(-z - spectrum.skewness / 6))
    doubled = spectrum.weights * math.sqrt(2 / spectrum.power_sum(2))
    if (doubled * z <= 0).all() and abs(z) >= 0.999 * abs((spectrum.counts * doubled).sum()) / 2:
        return 0.0 if z < 0 else float(log_ndtr(-z))  # beyond the support
    theta, curvature = _saddlepoint(doubled, spectrum.counts, z)
    cumulant = -(spectrum.counts * (np.log1p(-theta * doubled) + theta * doubled)).sum() / 2
    w = math.copysign(math.sqrt(2 * (theta * z - cumulant)), z)
    return float(log_ndtr(-w - math.log(theta * math.sqrt(curvature) / w) / w))


def _saddlepoint(doubled: Array, counts: Array, z: float) -> tuple[float, float]:
    """θ with κ′(θ) = z, and κ″(θ): Newton steps, kept inside a shrinking bracket."""
    if z < 0:
        theta, curvature = _saddlepoint(-doubled, counts, -z)
        return -theta, curvature
    mass = counts * doubled * doubled / 2
    # The bracket stops short of the pole, which repels nothing if its count is about 0.
    low, high = 0.0, (1 - 1e-12) / doubled.max() if doubled.max() > 0 else math.inf
    theta = z / (1 + z / high)
    for _ in range(200):
        inverse = 1 / (1 - theta * doubled)
        excess, curvature = theta * (mass * inverse).sum() - z, (mass * inverse * inverse).sum()
        if abs(excess) <= 1e-10 * z:
            break
        low, high = (low, theta) if excess > 0 else (theta, high)
        step = theta - excess / curvature
        theta = step if low < step < high else (low + high) / 2
    return theta, float(curvature)


def gamma_log_tail(z: float, shape: float) -> float:
    """log P(the standardised gamma variable ≥ z)."""
    tail = float(gammaincc(shape, max(shape + z * math.sqrt(shape), 0.0)))
    return math.log(tail) if tail > 1e-300 else chi2_log_tail(Spectrum.flat(2 * shape), z)


def cantelli_log_tail(z: Any) -> Any:
    """A bound on log P(a standardised variable ≥ z) that holds whatever its law."""
    return -np.log1p(np.maximum(z, 0.0) ** 2)


def skewed_log_tail(z: Array, skewness: Array) -> Array:
    """log P(|Z| ≥ z) for a standardised sum, with a Poisson tail where it is skewed that way."""
    u = np.maximum(skewness * z, 1e-4)
    squared = z * z * 2 * ((1 + u) * np.log1p(u) - u) / (u * u)
    # A count moves in steps, so far out its tail is its last term and not an integral.
    steps = np.maximum(squared * skewness**2 / (1 + u), 1)
    return np.minimum(math.log(2) + log_ndtr(-np.sqrt(squared)) + np.log(steps) / 2, 0.0)


def spectra_log_tail(z: Array, top: Array, cubes: Array) -> Array:
    """`chi2_log_tail` for many spectra of unit square sum, given their top weight and Σw³.

    The other weights are taken to be equal, which makes the saddlepoint the root of a quadratic.
    """
    rest = np.maximum(1 - top * top, 1e-9)
    low = np.clip((cubes - top**3) / rest, 1e-3 * top, top)
    a, b = np.sqrt(2) * top, np.sqrt(2) * low
    least = -(top * top / a + rest / b)
    # The formula is 0/0 at the mean.
    inside = np.maximum(np.where(np.abs(z) < 1e-3, 1e-3, z), 0.999 * least)
    square = top * top * b + rest * a + inside * a * b
    linear = top * top + rest + inside * (a + b)
    theta = 2 * inside / (linear + np.sqrt(np.maximum(linear**2 - 4 * square * inside, 0)))
    cumulant = curvature = 0.0
    for weight, mass in ((a, top * top), (b, rest)):
        tilt = np.minimum(theta * weight, 1 - 1e-12)
        cumulant = cumulant - mass / weight**2 * (np.log1p(-tilt) + tilt)
        curvature = curvature + mass / (1 - tilt) ** 2
    w = np.copysign(np.sqrt(2 * (theta * inside - cumulant)), inside)
    return np.where(z <= least, 0.0, log_ndtr(-w - np.log(theta * np.sqrt(curvature) / w) / w))


def _log_choose(n: Array, k: Array) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def hypergeometric_log_tail(
    hits: Array, count: Array, m: Any, n: Any, *, middle: bool = False
) -> Array:
    """At least log P(so many of `count` rows, or more extreme on that side, are among m of n).

    The terms fall at least as fast as the first ratio says, so a geometric series bounds them.
    With `middle` the observed count has half its weight.
    """
    few = hits * n < count * m
    hits, m = np.where(few, count - hits, hits), np.where(few, n - m, m)
    ratios = (count - hits) * (m - hits) / ((hits + 1) * (n - m - count + hits + 1))
    terms = _log_choose(m, hits) + _log_choose(n - m, count - hits) - _log_choose(n, count)
    return np.minimum(terms + np.log(1 / np.maximum(1 - ratios, 1e-300) - middle / 2), 0.0)


def heavy_log_tail(z: Array, skewness: Array, kurtosis: Array) -> Array:
    """log P(|Z| ≥ z) for a standardised sum with these cumulants, and exponential tails.

    It is by the rate function of the normal inverse Gaussian law. `skewness` is towards z.
    """
    skewness, light = skewness.clip(0), skewness.clip(None, 0) ** 2
    kurtosis = np.maximum(kurtosis - 1.5 * light, 1.7 * skewness**2 + 1e-5)
    shape = 3 / (kurtosis - 4 / 3 * skewness**2)
    slant = skewness * np.sqrt(shape) / 3
    rest = 1 - slant**2
    x = slant + z / np.sqrt(shape)
    rate = shape * ((np.sqrt(rest + x * x) - slant * x) / rest - 1)
    return math.log(2) + log_ndtr(-np.sqrt(2 * rate.clip(0)))
