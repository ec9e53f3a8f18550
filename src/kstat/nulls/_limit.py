"""The exact permutation moments of Γ (see _statistics/centring.py), and its limit law."""

import math

from kstat._statistics.centring import Centred
from kstat._statistics.mmd import Bins, bin_statistic, statistic_scale
from kstat._statistics.spectrum import Spectrum, Summary
from kstat._utils import Array
from kstat.nulls._kinds import Gamma, Null
from kstat.nulls._pvalues import Calibration
from kstat.nulls._tail import chi2_log_tail, gamma_log_tail

# How far Γ's skewness may pass that of its limit; benchmarks/calibration.py checks both.
MEASURED_EXCESS = 0.1
BOUNDED_EXCESS = 0.04  # two rare flags reach it when 35 rows are expected to have both


def permutation_deviation(n: int, left_squares: float, right_squares: float) -> float:
    """The exact standard deviation of Γ over all row permutations, from each matrix's S."""
    return math.sqrt(2 * left_squares / (n * (n - 3.0))) * math.sqrt(right_squares)


def permutation_skewness(n: int, cubes: tuple[float, float], traces: tuple[float, float]) -> float:
    """The exact skewness of Γ for n ≥ 6, from each matrix's C and T divided by its S^1.5."""
    (ca, cb), (ta, tb) = cubes, traces
    n2, n3, n4, n5, n6 = (float(math.perm(n, k)) for k in range(2, 7))
    third = (
        ca * cb * (4 / n2 + 24 / n3 + 56 / n4)
        + 8 * ta * tb / n3
        + 24 * (ta - ca) * (tb - cb) / n4
        + (ta - 2 * ca) * (tb - 2 * cb) * (48 / n5 + 64 / n6)
    )
    return third / permutation_deviation(n, 1.0, 1.0) ** 3


def is_near_limit(excess_skewness: float, *, measured: bool) -> bool:
    """Whether the limit law may be trusted, given the skewness that single rows and pairs add.

    A test that can only estimate that from the norms of its rows is held to a tighter bound.
    """
    return excess_skewness <= (MEASURED_EXCESS if measured else BOUNDED_EXCESS)


def limit_test(
    statistic: float,
    gamma: float,
    n: int,
    left: Centred | Summary,
    right: Centred | Summary,
    null: Null,
) -> Calibration:
    """That of `Spectral` or `Gamma` on Γ, of which the statistic is a multiple."""
    deviation = permutation_deviation(n, left.square_sum, right.square_sum)
    if not deviation:
        return Calibration.from_tail(statistic, 0.0, null)
    z = gamma / deviation
    if isinstance(null, Gamma):
        log_pvalue = gamma_log_tail(z, (left.trace * right.trace / (n - 1) / deviation) ** 2)
    else:
        log_pvalue = chi2_log_tail(left.spectrum.times(right.spectrum), z)
    return Calibration.from_tail(statistic, log_pvalue, null, z=z)


def approximate_bins(sums: Array, bins: Bins, pooled: Centred | Summary, null: Null) -> Calibration:
    """The test by the limit law of the `pooled` rows' kernel."""
    sizes, statistic = bins.group_sizes, bin_statistic(sums, bins)
    n, contrasts = int(sizes.sum()), len(sizes) - 1
    # The matrix of the labels is 1/(m − 1) within each sample of m rows.
    square_sum = float((sizes / (sizes - 1)).sum()) - n / (n - 1)
    labels = Summary(square_sum, contrasts, Spectrum.flat(contrasts))
    return limit_test(statistic, statistic / statistic_scale(sizes), n, pooled, labels, null)
