"""How far the unbiased MMD² strays from its true value, and intervals for that value.

The error is a mean over rows, which grows with the difference between the samples, plus a mean
over pairs, which is all that remains when there is none. The jackknife over bins counts the first
once and the second twice, so the second is estimated apart.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from kstat._linalg import matmul
from kstat._statistics.mmd import Bins, bin_statistic, sample_weights, statistic_scale
from kstat._statistics.spectrum import sample_rows
from kstat._utils import Array

MIN_BINS = 4  # in each group: fewer leave nothing once the bins' own effects are fitted
SKEWNESS_BINS = 128


class ConfidenceInterval(NamedTuple):
    low: float
    high: float


class Spread(NamedTuple):
    """The sampling error of a squared distance, such as MMD², in its two parts."""

    rows: float  # the standard deviation from single rows, which vanishes with the distance
    pairs: float  # that from pairs of rows, which does not
    skewness: float  # of the second
    freedom: float  # the degrees of freedom in these estimates
    one_row: float = 0.0  # how far one more odd row could move the distance
    bias: float = 0.0  # what pairs of dependent rows add to the estimate

    @property
    def standard_error(self) -> float:
        return math.hypot(self.rows, self.pairs)

    def _law(self, estimate: float, truth: float) -> tuple[float, float]:
        """The estimate's deviation and skewness under a true value, all in standard errors.

        They grow with the true value, as those of a noncentral χ² do.
        """
        rows, pairs = self.rows / self.standard_error, self.pairs / self.standard_error
        # The variance along the difference. A faint one has no direction, and gets a typical value.
        typical = pairs * self.skewness / 4
        along = (rows**2 / 4 + typical * pairs) / (max(estimate, 0.0) + pairs or 1.0)
        deviation = math.sqrt(pairs**2 + 4 * along * truth) or 1e-100
        skewness = (self.skewness * pairs**3 + 24 * truth * along**2) / deviation**3
        return deviation, min(max(skewness, 1e-3), 3.0)

    def deviations(self, estimate: float, truth: float) -> float:
        """How far the estimate is above a true value, as a normal score."""
        estimate, unit = estimate - self.bias, self.standard_error
        if unit <= 1e-12 * abs(estimate) or not unit:
            return math.inf if estimate > truth else -math.inf
        deviation, s = self._law(estimate / unit, truth / unit)
        return (math.cbrt(1 + (estimate - truth) / unit / deviation * s / 2) - 1) * 6 / s + s / 6

    def interval(self, estimate: float, tail: float) -> ConfidenceInterval:
        """The true values under which `estimate` is in neither tail."""
        estimate -= self.bias
        # A rare kind of row that a sample happens to lack shows no spread. As in Wilson's interval
        # for a count of 0, z² such rows could have been expected.
        unseen = (math.sqrt(max(estimate, 0.0)) + float(ndtri(tail)) ** 2 * self.one_row) ** 2
        unit = self.standard_error
        if unit <= 1e-12 * abs(estimate) or not unit:
            return ConfidenceInterval(
                max(estimate, 0.0), unseen if self.one_row else max(estimate, 0.0)
            )
        estimate, deviate = estimate / unit, -float(stdtrit(self.freedom, tail))

        def quantile(truth: float, z: float) -> float:
            """By Wilson and Hilferty's cube."""
            deviation, s = self._law(estimate, truth)
            return truth + deviation * 2 / s * (max(1 - s * s / 36 + s * z / 6, 0.0) ** 3 - 1)

        def limit(observed: float, z: float) -> float:
            low, high = (
                0.0,
                abs(observed) + (4 + self._law(estimate, 1)[0] ** 2) * (1 + deviate) ** 2,
            )
            while high - low > 1e-9 * (1 + high):
                middle = (low + high) / 2
                low, high = (middle, high) if quantile(middle, z) < observed else (low, middle)
            return unit * low

        # An estimate too low for any true value would leave the interval empty.
        floor = quantile(0.0, -deviate / 2)
        high = max(limit(max(estimate, floor), -deviate), unseen)
        return ConfidenceInterval(limit(estimate, deviate), high)


def spread_of_draws(draws: Array, estimate: float) -> Spread:
    """From the null distribution alone, for a sample of too few units to show its own spread."""
    deviation = float(draws.std())
    skewness = max(float((((draws - draws.mean()) / (deviation or 1.0)) ** 3).mean()), 0.5)
    rows = math.sqrt(deviation * skewness * max(estimate - draws.mean(), 0.0))
    return Spread(rows, deviation, skewness, len(np.unique(draws)), 0.0, float(draws.mean()))


def spread_of_sum(a: Spread | None, b: Spread | None) -> Spread | None:
    if a is None or b is None:
        return None
    pairs = math.hypot(a.pairs, b.pairs)
    skewness = sum(one.skewness * (one.pairs / (pairs or 1.0)) ** 3 for one in (a, b))
    freedom = max(a, b, key=lambda one: one.standard_error).freedom
    return Spread(math.hypot(a.rows, b.rows), pairs, skewness, freedom, max(a.one_row, b.one_row))


def normal_interval(estimate: float, standard_error: float, tail: float) -> ConfidenceInterval:
    margin = -float(ndtri(tail)) * standard_error
    return ConfidenceInterval(max(estimate - margin, 0.0), max(estimate + margin, margin / 2))


def _skewness(errors: Array, row_squares: Array) -> float:
    """Of the weighted χ² whose weights are the eigenvalues of `errors`."""
    rows, chances = sample_rows(row_squares, SKEWNESS_BINS)
    block = errors[np.ix_(rows, rows)] / np.sqrt(np.outer(chances, chances))
    block /= math.sqrt((block * block).sum()) or 1.0
    return math.sqrt(8) * max(float((matmul(block, block) * block).sum()), 0.0)


def bin_spread(sums: Array, bins: Bins, *, whole_units: bool = False) -> Spread | None:
    """That of `bin_statistic`, or None if a sample has too few bins."""
    groups, sizes, rows = bins.groups, bins.sizes.astype(np.float64), bins.group_sizes
    counts = np.bincount(groups)
    if counts.min() < MIN_BINS:
        return None
    weights = sample_weights(rows) - statistic_scale(rows) / (rows.sum() - 1)
    starts, own = np.cumsum(counts) - counts, np.eye(len(rows))
    pairs = np.outer(rows, rows.astype(np.float64)) - np.diag(rows)
    to_group = np.add.reduceat(sums, starts, axis=1)
    means = np.add.reduceat(to_group, starts) / pairs
    # How much nearer each bin's rows are to each group than the other rows of their own group are.
    effects = to_group / (sizes[:, None] * (rows - own[groups])) - means[groups]
    effects *= (1 + own * sizes[starts] / (rows - 2 * sizes[starts]))[groups]

    errors = effects[:, groups] + means[groups][:, groups] / 2
    errors = sums - (errors + errors.T) * np.outer(sizes, sizes)
    np.fill_diagonal(errors, 0)
    # An odd row's squared distance from the rest shows in its pair with another, or in its row.
    paired, lone = float(np.abs(errors).max()), 2 * float(np.abs(effects * sizes[:, None]).max())
    one_row = math.sqrt(paired if paired > 1e-6 * lone else lone) / float(rows.min())
    cells = np.outer(counts, counts) - np.diag(counts / sizes[starts])
    freedom = np.outer(counts - 1, counts - 1) - np.diag(counts + 1)
    errors *= (weights * np.sqrt(cells / freedom))[groups][:, groups]
    influence = 2 * (effects * (weights * pairs / rows[:, None])[groups]).sum(axis=1)
    unit = float(max(np.abs(errors).max(), np.abs(influence).max()))  # keeps the squares in range
    if not unit:
        return Spread(0.0, 0.0, 0.0, 1.0, one_row)
    errors /= unit
    row_squares = np.einsum("ij,ij->i", errors, errors)
    # A bin's mean varies as 1/size if its rows are independent; of whole units nothing is known.
    masses = sizes * (sizes * counts[groups] if whole_units else rows[groups])
    by_group = np.add.reduceat(masses * (influence / unit) ** 2, starts) / (counts - 1)
    by_pairs, jackknife = 2 * row_squares.sum(), by_group.sum()
    return Spread(
        rows=unit * math.sqrt(max(jackknife - 2 * by_pairs, 0.0)),
        pairs=unit * math.sqrt(by_pairs),
        skewness=_skewness(errors, row_squares) if by_pairs else 0.0,
        freedom=float(jackknife**2 / (by_group**2 / (counts - 1)).sum()) if jackknife else 1.0,
        one_row=one_row,
    )


def unit_spread(sums: Array, bins: Bins) -> Spread | None:
    """For bins of dependent rows, whose own pairs are replaced by what other bins suggest.

    A bin in no pool, such as the gap after a block, joins the one before it.
    """
    starts = np.flatnonzero((bins.pools >= 0) | (np.diff(bins.groups, prepend=-1) > 0))
    sums = np.add.reduceat(np.add.reduceat(sums, starts), starts, axis=1)
    bins = Bins(bins.groups[starts], np.add.reduceat(bins.sizes, starts), bins.pools[starts])
    if np.bincount(bins.groups).min() < MIN_BINS:
        return None
    groups, sizes = bins.groups, bins.sizes.astype(np.float64)
    peers = (sums * (groups[:, None] == groups)).sum(axis=1) - sums.diagonal()
    pairs = sizes * (bins.group_sizes[groups] - sizes)
    means = (np.bincount(groups, peers) / np.bincount(groups, pairs))[groups]
    apart = sums.copy()
    np.fill_diagonal(apart, sizes * (sizes - 1) * (2 * peers / pairs - means))
    spread = bin_spread(apart, bins, whole_units=True)
    return spread and spread._replace(bias=bin_statistic(sums, bins) - bin_statistic(apart, bins))
