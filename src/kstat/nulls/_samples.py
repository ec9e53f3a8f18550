"""MMD² among samples, its p-value and its standard error, from kernel sums by bin.

Tables leave out each row's pair with itself.
"""

import numpy as np

from kstat._machine import require_memory
from kstat._points import Array
from kstat._result import Spread, Verdict
from kstat.nulls._bins import Bins, bin_resampler, u_centre_table
from kstat.nulls._centred import Centred
from kstat.nulls._kinds import Null, Permutation
from kstat.nulls._limit import Summary, limit_verdict
from kstat.nulls._several import smallest_pvalue
from kstat.nulls._spread import bin_spread


def _scale(sizes: Array) -> float:
    """Makes Σ_g (U-centred sum within g)/(n_g − 1) the unbiased MMD² when there are two groups."""
    total = float(sizes.sum())
    return 2 * (total - 1) / (total**2 - float((sizes.astype(np.float64) ** 2).sum()))


def _group_weights(sizes: Array) -> Array:
    """The weight of each pair of samples' U-centred sum in the statistic."""
    return np.diag(_scale(sizes) / (sizes - 1))


def _spread(sums: Array, bins: Bins) -> Spread | None:
    sizes = bins.group_sizes
    return bin_spread(sums, bins, _group_weights(sizes) - _scale(sizes) / (sizes.sum() - 1))


def bin_statistic(sums: Array, bins: Bins) -> float:
    sizes = bins.group_sizes
    starts = np.searchsorted(bins.groups, np.arange(len(sizes)))
    by_group = np.add.reduceat(np.add.reduceat(sums, starts), starts, axis=1)
    return float((u_centre_table(by_group, sizes) * _group_weights(sizes)).sum())


def approximate_bins(sums: Array, bins: Bins, pooled: Centred | Summary, null: Null) -> Verdict:
    """The test by the limit law of the `pooled` rows' kernel."""
    sizes, statistic = bins.group_sizes, bin_statistic(sums, bins)
    gamma, labels = statistic / _scale(sizes), Summary.of_labels(sizes)
    verdict = limit_verdict(statistic, gamma, int(sizes.sum()), pooled, labels, null)
    return verdict.with_spread(_spread(sums, bins))


def relabel_bins(
    sums: Array,
    bins: Bins,
    rounding: float,
    null: Permutation,
    rng: np.random.Generator,
    *,
    hurry: bool = False,
) -> Verdict:
    """`permute_bins` without the standard error."""
    weights = _group_weights(bins.group_sizes)
    details = {"permuted": "rows" if bins.sizes.max() == 1 else "bins", "bins": len(bins.sizes)}
    if len(sums) == 1:
        resampler, tolerance = bin_resampler(sums[0], bins, weights, rounding)
        return resampler.verdict(tolerance, null, rng, hurry=hurry, **details)
    # One seed gives all the tables the same permutations.
    seed, values, tolerances = rng.integers(2**63), [], []
    require_memory(48.0 * len(sums) * null.n_resamples, f"n_resamples={null.n_resamples:,}")
    for table in sums:
        resampler, tolerance = bin_resampler(table, bins, weights, rounding)
        draws = resampler.draw(null.n_resamples, np.random.default_rng(seed))
        values.append(np.append(resampler.observed(), draws))
        tolerances.append(tolerance)
    return smallest_pvalue(np.array(values), np.array(tolerances), null, True, **details)


def permute_bins(
    sums: Array,
    bins: Bins,
    rounding: float,
    null: Permutation,
    rng: np.random.Generator,
    *,
    hurry: bool = False,
) -> Verdict:
    """The permutation test, from [kernel, bin, bin] sums.

    Several kernels get one p-value, and `details["best"]` says whose statistic is reported.
    """
    verdict = relabel_bins(sums, bins, rounding, null, rng, hurry=hurry)
    return verdict.with_spread(_spread(sums[verdict.details.get("best", 0)], bins))
