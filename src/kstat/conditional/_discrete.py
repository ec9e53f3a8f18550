"""Test independence within the strata of a discrete z.

With C[s] the sum of (components of x) ⊗ (components of y) over stratum s, the statistic is
Σ C[s]·C[t] over s ≠ t, which gathers an effect that the strata share, plus a multiple of the
strata's own HSIC sums Γ[s], which sees effects of opposite sign. Under permutations within the
strata its mean is 0 and its variance is known exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from kstat._linalg import matmul
from kstat._statistics.centring import u_from_double
from kstat._statistics.spectrum import Spectrum
from kstat._utils import Array
from kstat.conditional._products import spectrum_of
from kstat.conditional._strata import Strata
from kstat.nulls import Null, Permutation, Spectral
from kstat.nulls._limit import is_near_limit
from kstat.nulls._pvalues import Calibration
from kstat.nulls._resample import stratified_resampler
from kstat.nulls._tail import chi2_log_tail

HSIC_ROWS = 4  # a smaller stratum has no Γ
BALANCE = 1.5  # times √strata, Γ's weight: it then has some more variance than the shared part
# The skewness added is these over the number of rows, or pairs, that matter to both variables.
ROW_SKEWNESS, PAIR_SKEWNESS = 1.6, 40.0
DEFAULT_TERMS = 1e10  # in all the default's permutations, some five seconds


class _Sums(NamedTuple):
    """Of one variable's components, which have mean 0 in each stratum."""

    norms: Array  # squared, of each row
    trace: Array  # of each stratum's kernel matrix
    fourth: Array
    square_sum: Array  # of that matrix once U-centred

    @staticmethod
    def of(values: Array, squares: Array, strata: Strata) -> "_Sums":
        norms, m = np.einsum("ij,ij->j", values, values), np.maximum(strata.sizes, HSIC_ROWS)
        trace, fourth = strata.sums(norms), strata.sums(norms * norms)
        centred = u_from_double(m, squares, fourth, trace * trace)
        informs = (centred > 1e-12 * squares) & (strata.sizes >= HSIC_ROWS)
        return _Sums(norms, trace, fourth, centred * informs)


def _in_range(values: Array) -> tuple[Array, float]:
    """In a unit in which their eighth powers neither overflow nor vanish."""
    unit = float(np.abs(values[0]).max()) or 1.0
    return (values, 1.0) if 1e-6 < unit < 1e6 else (values / unit, unit)


def _covariances(a: Array, b: Array, strata: Strata) -> tuple[Array, Array]:
    """That of ΣC[s] under permutations; and [side, stratum], the squared norms of the scatters."""
    p, q = len(a), len(b)
    total, squares = np.zeros((p * p, q * q)), []
    for rows, some in strata.batches():
        left, right = (
            some.scatter(v[:, rows], v[:, rows]).reshape(-1, len(v) ** 2) for v in (a, b)
        )
        total += matmul(left.T / np.maximum(some.sizes - 1, 1), right.T)
        squares.append([np.einsum("sk,sk->s", scatter, scatter) for scatter in (left, right)])
    pooled = total.reshape(p, p, q, q).transpose(0, 2, 1, 3).reshape(p * q, p * q)
    return pooled, np.concatenate(squares, axis=1)


def _limit_law(pooled: Array, own_squares: Array, extra: Array, variance: float) -> Spectrum:
    """The eigenvalues of the shared part, and equal ones for the contrasts between strata."""
    size = math.sqrt((pooled * pooled).sum())
    top = spectrum_of(pooled)
    top = Spectrum(top.weights / math.sqrt(top.power_sum(2)), top.counts)
    extra = np.maximum(extra, 0)
    scale = size + (extra * own_squares).sum() / size
    rest = variance / 2 - scale**2
    contrasts = extra * np.sqrt(own_squares)
    if rest <= 1e-9 * variance or not contrasts.any():
        return top
    weight = top.power_sum(3) * (contrasts**3).sum() / (contrasts**2).sum()
    return Spectrum(np.append(top.weights * scale, weight), np.append(top.counts, rest / weight**2))


def _excess_skewness(x: _Sums, y: _Sums, sizes: Array, informs: Array) -> float:
    second, fourth = x.trace * y.trace / sizes, x.fourth * y.fourth / sizes
    by_pairs = (fourth[informs] ** 2).sum() / ((second[informs] ** 2).sum() ** 2 or 1.0)
    return float(max(ROW_SKEWNESS * fourth.sum() / second.sum() ** 2, PAIR_SKEWNESS * by_pairs))


def stratified_test(
    a: Array, b: Array, strata: Strata, null: Null | None, rng: np.random.Generator | None
) -> Calibration:
    """Without `rng`, a statistic that would have to be permuted counts for nothing."""
    sizes, n = strata.sizes, a.shape[1]
    (a, unit_a), (b, unit_b) = _in_range(a), _in_range(b)
    m, scale = np.maximum(sizes, HSIC_ROWS), 1 / np.maximum(sizes - 1, 1)
    pooled, squares = _covariances(a, b, strata)
    x, y = _Sums.of(a, squares[0], strata), _Sums.of(b, squares[1], strata)
    own_squares = scale**2 * squares[0] * squares[1]
    gamma_variances = 2 * x.square_sum * y.square_sum / (m * (m - 3.0))
    informs, spread = gamma_variances > 0, x.trace * y.trace * scale
    if not spread.any():
        return Calibration.all_tie(0.0, null or Permutation())
    weight = informs * (1 + BALANCE * spread.sum() / math.sqrt((spread * spread).sum()))
    all_pairs = (pooled * pooled).sum()
    variance = 2 * (all_pairs - own_squares.sum()) + (weight**2 * gamma_variances).sum()
    if not variance > 1e-12 * all_pairs:
        return Calibration.all_tie(0.0, null or Permutation())

    # Γ[s] = |C[s]|² − m/(m − 2)·Σ|a|²|b|² + a constant that no permutation changes.
    constant = (weight * x.trace * y.trace / ((m - 1.0) * (m - 2))).sum()
    own = (weight * m / (m - 2)).repeat(sizes) * x.norms
    resampler = stratified_resampler(a, b, sizes, weight - 1, own, y.norms)
    observed = float(resampler.observed() + constant)
    z, pairs = observed / math.sqrt(variance), n * (n - 1.0) / (unit_a * unit_b) ** 2
    near = null is None and is_near_limit(_excess_skewness(x, y, sizes, informs), measured=False)
    if near or isinstance(null, Spectral):
        law = _limit_law(pooled, own_squares, weight - 1, variance)
        return Calibration.from_tail(observed / pairs, chi2_log_tail(law, z), Spectral(), z=z)
    if rng is None:
        return Calibration.from_tail(observed / pairs, 0.0, Spectral(), z=z)
    affordable = Permutation(int(min(max(DEFAULT_TERMS / resampler.terms, 199), 9999)))
    chosen = null if isinstance(null, Permutation) else affordable
    tolerance = 1e-9 * (abs(observed) + (weight + 1).max() * spread.sum())
    test = resampler.calibrate(
        tolerance, chosen, rng, stop_early=null is None, z=z, permuted="rows"
    )
    assert test.draws is not None
    draws = (test.draws + constant) / pairs
    return test._replace(observed=observed / pairs, draws=draws)
