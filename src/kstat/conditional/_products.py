"""Test that u = (residuals of x) ⊗ (residuals of y) ⊗ (weights of z) has mean zero.

The statistic is Σ uᵢ·uⱼ over i ≠ j. Its null comes from the products' own covariance, so the
spread of x and of y may both change with z. What both regressions miss gives u a small mean even
then, so the null has one too: as long as the `allowance`, and in the direction where it hurts most.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from kstat._linalg import Tridiagonal, matmul
from kstat._statistics.spectrum import Spectrum, block_spectrum
from kstat._utils import Array, chunks
from kstat.conditional._regression import Residuals
from kstat.conditional._strata import Strata
from kstat.nulls import Spectral
from kstat.nulls._pvalues import Calibration
from kstat.nulls._tail import chi2_log_tail

MAX_TERMS = 512
ALL_EIGENVALUES = 128  # of more terms, only the largest are found
FEW_SHARED_ROWS = 20


@functools.cache
def _pairs(count: int) -> tuple[Array, Array, Array]:
    """The pairs i ≤ j, and a table of each pair's place among them."""
    first, second = np.triu_indices(count)
    places = np.empty((count, count), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def outer(left: Array, right: Array) -> Array:
    return (left[:, None] * right).reshape(-1, left.shape[1])


def _pair_products(lines: Array) -> Array:
    first, second, _ = _pairs(len(lines))
    single = lines.astype(np.float32)  # a covariance needs no more
    return single[first] * single[second]


def spectrum_of(covariance: Array) -> Spectrum:
    if len(covariance) > ALL_EIGENVALUES:
        return block_spectrum(covariance)
    return Spectrum(Tridiagonal(covariance).eigenvalues(), np.ones(len(covariance)))


def _total(a: Array, b: Array, weights: Array) -> Array:
    """Σu, as [a, b, weight]."""
    parts = (
        np.einsum("in,jn->ij", a[:, rows], outer(b[:, rows], weights[:, rows]))
        for rows in chunks(a.shape[1])
    )
    return np.reshape(sum(parts), (len(a), len(b), len(weights)))


def _covariance(*factors: Array) -> Array:
    """Σuuᵀ. Each distinct entry is summed once, which saves three quarters of the work."""
    places = [_pairs(len(lines))[2] for lines in factors]
    packed = np.zeros(1)
    for rows in chunks(factors[0].shape[1], 2048):
        a, b, c = (_pair_products(lines[:, rows]) for lines in factors)
        packed = packed + (matmul(outer(a, b), c) if len(c) > 1 else matmul(a * c, b))
    packed = packed.reshape([table.max() + 1 for table in places])
    full = packed[places[0]][:, :, places[1]][..., places[2]].transpose(0, 2, 4, 1, 3, 5)
    return full.reshape(math.isqrt(full.size), -1)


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


def allowance(x: Residuals, y: Residuals) -> float:
    """The correlation that the residuals would have if they shared all of their misfit."""
    return min(math.sqrt(x.misfit * y.misfit), 1.0)


class Products(NamedTuple):
    """The three factors of u, and Σu."""

    x: Residuals
    y: Residuals
    weights: Array
    total: Array

    @staticmethod
    def of(x: Residuals, y: Residuals, weights: Array) -> "Products":
        weights = weights[: MAX_TERMS // (len(x.values) * len(y.values))]
        return Products(x, y, weights, _total(x.values, y.values, weights))


def product_test(products: Products, strata: Strata, to_beat: float | None = None) -> Calibration:
    """With `to_beat`, p is 1 if not even the lightest tail would give a smaller log p-value."""
    x, y, weights, total = products
    n, sizes = weights.shape[1], strata.sizes
    # Fitted residuals are correlated, so their products add up to more than their squares say.
    inflation = (sizes / np.sqrt(x.effective_rows * y.effective_rows)).repeat(sizes)
    used = np.minimum.outer(x.degrees_of_freedom, y.degrees_of_freedom)
    shrinkage = np.maximum(1 - used / (strata.dof + 1), 0)

    left, right, norms = (np.einsum("ij,ij->j", v, v) for v in (x.values, y.values, weights))
    units = left.mean(), right.mean()
    left, right = left / units[0], right / units[1]
    own = left * right * norms * inflation
    square = float((shrinkage[:, :, None] * total * total).sum() / units[0] / units[1])
    statistic = float((square - own.sum()) * units[0] * units[1] / (n * (n - 1)))
    nothing = Calibration.from_tail(statistic, 0.0, Spectral(), z=0.0)
    if not own.any():
        return nothing
    bias = (n * allowance(x, y)) ** 2
    excess = float(square / _unseen_variance(left, right) - own.sum() - bias)
    if to_beat is not None:
        flat_z = excess / own.sum() * math.sqrt(total.size / 2)
        if chi2_log_tail(Spectrum.flat(total.size), flat_z) >= to_beat:
            return nothing
    a, b = x.values * np.sqrt(inflation / units[0]), y.values / math.sqrt(units[1])
    covariance = _covariance(a, b, weights)
    all_pairs = (covariance * covariance).sum()
    variance = 2 * (all_pairs - (own * own).sum())
    if not variance > 1e-5 * all_pairs:  # one row is all there is
        return nothing
    law = spectrum_of(covariance)
    top = law.weights.max() * math.sqrt(all_pairs / law.power_sum(2))
    # A mean along the first axis varies the square as that many more χ² terms along it would.
    law = Spectrum(np.append(law.weights, law.weights.max()), np.append(law.counts, 2 * bias / top))
    z = excess / math.sqrt(variance + 4 * bias * top)
    return Calibration.from_tail(statistic, chi2_log_tail(law, z), Spectral(), z=z)
