"""MMD over every pair of rows, and its test."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._input import Table, pool
from kstat._points import Array, Points
from kstat._result import Spread, Verdict
from kstat.gram import _door
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points
from kstat.nulls import Gamma, Permutation, Spectral
from kstat.nulls._bins import Bins, bin_resampler, plan_bins, u_centre_table
from kstat.nulls._centred import Centred, centre, permutation_deviation, rounding
from kstat.nulls._kinds import choose_null
from kstat.nulls._spread import bin_spread
from kstat.nulls._tail import Spectrum, gamma_log_tail


def mmd2_from_sums(sums: Array, m: int, n: int, own: Array | None = None) -> float:
    """From the 2×2 sums without the diagonal: unbiased, or biased given each sample's Σk(x, x)."""
    (xx, xy), (_, yy) = sums.tolist()
    if own is None:
        return xx / (m * (m - 1)) + yy / (n * (n - 1)) - 2 * xy / (m * n)
    return max(float((xx + own[0]) / m**2 + (yy + own[1]) / n**2 - 2 * xy / (m * n)), 0.0)


def statistic(kernel: Kernel, samples: Sequence[Table], unbiased: bool, rng: Any) -> float:
    m, n = (sample.n_rows for sample in samples)
    points = centred_points(kernel, pool(samples))
    own = None if unbiased else np.add.reduceat(_door.paired(points, points)[0], [0, m])
    return mmd2_from_sums(_door.group_sums(points, np.array([m, n]))[0], m, n, own)


def _scale(sizes: Array) -> float:
    """Makes Σ_g (U-centred sum within g)/(n_g − 1) the unbiased MMD² when there are two groups."""
    total = float(sizes.sum())
    return 2 * (total - 1) / (total**2 - float((sizes.astype(np.float64) ** 2).sum()))


def group_weights(sizes: Array) -> Array:
    """The weight of each pair of samples' U-centred sum in the statistic."""
    return np.diag(_scale(sizes) / (sizes - 1))


def spread(sums: Array, bins: Bins) -> Spread | None:
    """The statistic's sampling error, from one kernel's sums over bins of shuffled rows."""
    sizes = bins.group_sizes
    return bin_spread(sums, bins, group_weights(sizes) - _scale(sizes) / (sizes.sum() - 1))


def _approximate(points: Points, sizes: Array, null: Spectral | Gamma) -> Verdict:
    (centred,), _ = centre(points)
    # The bins serve only the standard error, so a fixed shuffle will do.
    bins = plan_bins(sizes, "auto")
    shuffled = centred.points[bins.shuffled_rows(np.random.default_rng(0))]
    sums = _door.group_sums(shuffled, bins.sizes)[0]
    starts = np.searchsorted(bins.groups, np.arange(len(sizes)))
    by_group = np.add.reduceat(np.add.reduceat(sums, starts), starts, axis=1)
    gamma = float((np.diagonal(u_centre_table(by_group, sizes)) / (sizes - 1)).sum())
    return _tail(centred, gamma, sizes, null).with_spread(spread(sums, bins))


def _tail(centred: Centred, gamma: float, sizes: Array, null: Spectral | Gamma) -> Verdict:
    n, groups = int(sizes.sum()), len(sizes)
    if not centred.square_sum:
        return Verdict.from_tail(gamma * _scale(sizes), 0.0, null)
    label_squares = float((sizes / (sizes - 1)).sum()) - n / (n - 1)
    deviation = permutation_deviation(n, centred.square_sum, label_squares)
    z = gamma / deviation
    if isinstance(null, Gamma):
        log_pvalue = gamma_log_tail(z, (centred.trace() * (groups - 1) / (n - 1) / deviation) ** 2)
    else:
        log_pvalue = centred.spectrum().times(Spectrum.flat(groups - 1)).log_tail(z)
    return Verdict.from_tail(gamma * _scale(sizes), log_pvalue, null, z=z)


def permute_bins(
    sums: Array, bins: Bins, rounding: float, null: Permutation, rng: np.random.Generator
) -> Verdict:
    """The test from [output, bin, bin] kernel sums that leave out each row's pair with itself."""
    resampler, tolerance = bin_resampler(sums, bins, group_weights(bins.group_sizes), rounding)
    permuted = "rows" if bins.sizes.max() == 1 else "bins"
    verdict = resampler.verdict(tolerance[0], null, rng, permuted=permuted, bins=len(bins.sizes))
    return verdict.with_spread(spread(sums[0], bins))


def test(kernel: Kernel, samples: Sequence[Table], null: Any, rng: np.random.Generator) -> Verdict:
    null = choose_null(null, (Permutation, Spectral, Gamma), "mmd_test") or Permutation()
    sizes = np.array([sample.n_rows for sample in samples])
    if not isinstance(null, Permutation):
        return _approximate(centred_points(kernel, pool(samples)), sizes, null)
    bins = plan_bins(sizes, null.bins)
    points = centred_points(kernel, pool(samples, bins.shuffled_rows(rng)))
    return permute_bins(_door.group_sums(points, bins.sizes), bins, rounding(points), null, rng)
