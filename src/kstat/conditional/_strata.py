"""Test independence within the strata of a discrete z.

With C[s] the sum of (components of x) ⊗ (components of y) over stratum s, the statistic is
Σ C[s]·C[t] over s ≠ t, which gathers an effect that the strata share, plus a multiple of the
strata's own HSIC sums Γ[s], which sees effects of opposite sign. Under permutations within the
strata its mean is 0 and its variance is known exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from kstat._ext.strata import StratifiedProduct
from kstat._points import Array
from kstat._result import Verdict
from kstat.conditional._basis import chunks
from kstat.conditional._given import Strata
from kstat.conditional._products import spectrum_of
from kstat.gram import _door
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._resample import Resampler
from kstat.nulls._tail import Spectrum

HSIC_ROWS = 4  # a smaller stratum has no Γ
BALANCE = 1.5  # times √strata, Γ's weight: it then has some more variance than the shared part
# The spectral tail is trusted within these limits; benchmarks/conditional_study.py checks them.
MIN_SHARED_ROWS = 40
MIN_SHARED_PAIRS = 1000
DEFAULT_TERMS = 1e10  # in all the default's permutations, some five seconds


class _Side(NamedTuple):
    """One variable's components, which have mean 0 in each stratum."""

    values: Array
    norms: Array
    scatter: Array  # [stratum, component, component]
    trace: Array
    fourth: Array
    square_sum: Array  # of each stratum's U-centred kernel matrix

    @staticmethod
    def of(values: Array, strata: Strata) -> "_Side":
        norms, m = np.einsum("ij,ij->j", values, values), np.maximum(strata.sizes, HSIC_ROWS)
        scatter = np.stack([strata.sums(values * line) for line in values]).T
        trace, fourth = strata.sums(norms), strata.sums(norms * norms)
        squares = np.einsum("sij,sij->s", scatter, scatter)
        centred = squares - m / (m - 2) * fourth + trace * trace / ((m - 1) * (m - 2))
        informs = (centred > 1e-12 * squares) & (strata.sizes >= HSIC_ROWS)
        return _Side(values, norms, scatter, trace, fourth, centred * informs)


def _pooled_covariance(x: _Side, y: _Side, scale: Array) -> Array:
    """The sum over strata of scale · x.scatter ⊗ y.scatter."""
    p, q = len(x.values), len(y.values)
    left, right = x.scatter.reshape(-1, p * p).T, y.scatter.reshape(-1, q * q).T
    total = sum(_door.matmul(left[:, s] * scale[s], right[:, s]) for s in chunks(len(scale), 2**14))
    return np.reshape(total, (p, p, q, q)).transpose(0, 2, 1, 3).reshape(p * q, p * q)


def _limit_law(pooled: Array, own_squares: Array, extra: Array, variance: float) -> Spectrum:
    """The eigenvalues of the shared part, and equal ones for the contrasts between strata."""
    size = math.sqrt((pooled * pooled).sum())
    top = spectrum_of(pooled)
    top = Spectrum(top.weights / math.sqrt(top.power_sum(2)), top.counts)
    scale = size + max((extra * own_squares).sum(), 0.0) / size
    rest = variance / 2 - scale**2
    contrasts = extra * np.sqrt(own_squares)
    if rest <= 1e-9 * variance or not (contrasts > 0).any():
        return top
    weight = (np.maximum(contrasts, 0) ** 3).sum() / (np.maximum(contrasts, 0) ** 2).sum()
    weight *= top.power_sum(3)
    return Spectrum(np.append(top.weights * scale, weight), np.append(top.counts, rest / weight**2))


def _is_near_limit(x: _Side, y: _Side, sizes: Array, informs: Array) -> bool:
    """Whether enough rows, and pairs of rows in a stratum, matter to both variables."""
    second, fourth = x.trace * y.trace / sizes, x.fourth * y.fourth / sizes
    return bool(
        second.sum() ** 2 >= MIN_SHARED_ROWS * fourth.sum()
        and (second[informs] ** 2).sum() ** 2 >= MIN_SHARED_PAIRS * (fourth[informs] ** 2).sum()
    )


def judge_strata(
    a: Array, b: Array, strata: Strata, null: Null | None, rng: np.random.Generator
) -> Verdict:
    sizes, n = strata.sizes, a.shape[1]
    x, y, m = _Side.of(a, strata), _Side.of(b, strata), np.maximum(sizes, HSIC_ROWS)
    scale = 1 / np.maximum(sizes - 1, 1)
    pooled = _pooled_covariance(x, y, scale)
    own_squares = scale**2 * np.prod([np.einsum("sij,sij->s", *[v.scatter] * 2) for v in (x, y)], 0)
    gamma_variances = 2 * x.square_sum * y.square_sum / (m * (m - 3.0))
    informs, spread = gamma_variances > 0, x.trace * y.trace * scale
    if not spread.any():
        return Verdict(0.0, 1.0, 0.0, null or Permutation(), True)
    weight = informs * (1 + BALANCE * spread.sum() / math.sqrt((spread * spread).sum()))
    all_pairs = (pooled * pooled).sum()
    variance = 2 * (all_pairs - own_squares.sum()) + (weight**2 * gamma_variances).sum()
    if not variance > 1e-12 * all_pairs:
        return Verdict(0.0, 1.0, 0.0, null or Permutation(), True)

    # Γ[s] = |C[s]|² − m/(m − 2)·Σ|a|²|b|² + a constant that no permutation changes.
    constant = (weight * x.trace * y.trace / ((m - 1.0) * (m - 2))).sum()
    own = (weight * m / (m - 2)).repeat(sizes) * x.norms
    job = StratifiedProduct(a.T.copy(), b.T.copy(), np.cumsum(sizes), weight - 1, own, y.norms)
    resampler = Resampler(job, n, [np.arange(n)], n * (len(a) * len(b) + 8.0))
    observed = float(resampler.observed()[0] + constant)
    z, pairs = observed / math.sqrt(variance), n * (n - 1.0)
    if isinstance(null, Spectral) or (null is None and _is_near_limit(x, y, sizes, informs)):
        law = _limit_law(pooled, own_squares, weight - 1, variance)
        return Verdict.from_tail(observed / pairs, law.log_tail(z), Spectral(), z=z)
    affordable = Permutation(int(min(max(DEFAULT_TERMS / resampler.terms, 199), 9999)))
    chosen = null if isinstance(null, Permutation) else affordable
    tolerance = 1e-9 * (abs(observed) + (weight + 1).max() * spread.sum())
    verdict = resampler.verdict(tolerance, chosen, rng, hurry=null is None, z=z, permuted="rows")
    assert verdict.null_distribution is not None
    draws = (verdict.null_distribution + constant) / pairs
    return verdict._replace(statistic=observed / pairs, null_distribution=draws)
