"""Test that u = (residuals of x) ⊗ (residuals of y) ⊗ (weights of z) has mean zero.

The statistic is Σ uᵢ·uⱼ over i ≠ j. Its null comes from the products' own covariance, so the
spread of x and of y may both change with z.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from kstat._points import Array
from kstat._result import Verdict
from kstat.conditional._basis import chunks
from kstat.conditional._given import Given
from kstat.conditional._regression import Residuals
from kstat.gram import _door
from kstat.nulls import Spectral
from kstat.nulls._centred import block_spectrum
from kstat.nulls._tail import Spectrum

MAX_TERMS = 512
MAX_LAPACK = 128  # on larger matrices its bits change with its thread count
FEW_SHARED_ROWS = 20


@functools.cache
def _pairs(count: int) -> tuple[Array, Array, Array]:
    """The pairs i ≤ j, and a table of each pair's place among them."""
    first, second = np.triu_indices(count)
    places = np.empty((count, count), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def _outer(left: Array, right: Array) -> Array:
    return (left[:, None] * right).reshape(-1, left.shape[1])


def _pair_products(lines: Array) -> Array:
    first, second, _ = _pairs(len(lines))
    return lines[first] * lines[second]


def spectrum_of(covariance: Array) -> Spectrum:
    if len(covariance) > MAX_LAPACK:
        return block_spectrum(covariance)
    return Spectrum(np.maximum(np.linalg.eigvalsh(covariance), 0), np.ones(len(covariance)))


def _moments(a: Array, b: Array, weights: Array, inflation: Array) -> tuple[Array, Array]:
    """Σu as [a, b, weight], and Σ inflation·uuᵀ. Each distinct entry of that is summed once."""
    places = [_pairs(len(lines))[2] for lines in (a, b, weights)]
    total = packed = np.zeros(1)
    for rows in chunks(a.shape[1]):
        x, y, w = a[:, rows], b[:, rows], weights[:, rows]
        total = total + _door.matmul(_outer(x, y), w)
        squares = _outer(_pair_products(x) * inflation[rows], _pair_products(y))
        packed = packed + _door.matmul(squares, _pair_products(w))
    packed = packed.reshape([table.max() + 1 for table in places])
    full = packed[places[0]][:, :, places[1]][..., places[2]].transpose(0, 2, 4, 1, 3, 5)
    return total.reshape(len(a), len(b), -1), full.reshape(total.size, total.size)


def _unseen_variance(left: Array, right: Array) -> float:
    """A factor for the covariance, from the squared norms of the two residuals.

    If x and y are both rare events that happen not to coincide, the products show almost no
    variance, and their mean looks far from zero. They then get the variance of unrelated rows.
    """
    n = len(left)
    spread = [float((norms * norms).sum() / norms.sum() ** 2) for norms in (left, right)]
    shared_rows = 1 / (n * spread[0] * spread[1])
    shortfall = max(left.mean() * right.mean() / (left * right).mean() - 1, 0.0)
    return float(1 + shortfall / (1 + (shared_rows / FEW_SHARED_ROWS) ** 2))


class _Term(NamedTuple):
    statistic: float
    z: float
    log_pvalue: float


def _test(x: Residuals, y: Residuals, weights: Array, given: Given) -> _Term:
    sizes, n = given.strata.sizes, weights.shape[1]
    inflation = (sizes / np.maximum(sizes - 1, 1)).repeat(sizes)
    norms = [np.einsum("ij,ij->j", lines, lines) for lines in (x.values, y.values, weights)]
    own = norms[0] * norms[1] * norms[2] * inflation
    if not own.any():
        return _Term(0.0, 0.0, 0.0)
    total, covariance = _moments(x.values, y.values, weights, inflation)
    # Fitted residuals are correlated, so their products add up to more than their squares say.
    used = np.minimum.outer(x.degrees_of_freedom, y.degrees_of_freedom)
    shrinkage = np.maximum(1 - used / (given.strata.dof + 1), 0)
    square = float((shrinkage[:, :, None] * total * total).sum())
    all_pairs = (covariance * covariance).sum()
    variance = 2 * (all_pairs - (own * own).sum())
    statistic = (square - own.sum()) / (n * (n - 1))
    if not variance > 1e-10 * all_pairs:
        return _Term(statistic, 0.0, 0.0)
    z = (square / _unseen_variance(norms[0], norms[1]) - own.sum()) / math.sqrt(variance)
    return _Term(statistic, z, spectrum_of(covariance).log_tail(z))


def judge_products(x: Residuals, y: Residuals, given: Given) -> Verdict:
    weights = given.weights[: MAX_TERMS // (len(x.values) * len(y.values))]
    term = _test(x, y, weights, given)
    return Verdict.from_tail(float(term.statistic), term.log_pvalue, Spectral(), z=float(term.z))
