"""One exact p-value for a search over many statistics of the same bins.

Each statistic gets a rough p-value, from a rule that no relabelling changes, and a share of the
level. The least ratio of the two is the test's statistic, and relabelling the bins calibrates it.
So a rough p-value that is wrong costs power, but never the level.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc, chdtri, digamma, ndtri_exp

from kstat._linalg import matmul
from kstat._utils import Array, chunks, progress_bar
from kstat.nulls._bins import Relabelling, within_pools
from kstat.nulls._kinds import Permutation
from kstat.nulls._pvalues import Calibration
from kstat.nulls._resample import ENOUGH_EXCEEDANCES, draw_seeds, resampled_pvalue, until_enough
from kstat.nulls._tail import skewed_log_tail

PILOT_MOVES, PILOT_TAIL = 400, 40  # apart from the test's own; the largest of them set a scale
TIE = 1e-3  # in the logarithm of a rough p-value; float32 errs by far less
NEGLIGIBLE = 1e-8  # the most that skipping features which cannot compete may add to the level
NOTHING = -500  # the evidence of features that no relabelling changes is below this
BATCH_CELLS = 2**18


class KernelSums(NamedTuple):
    table: Array  # [bin, bin]
    rounding: float
    share: float
    size: float = 0.0  # of any values that were subtracted before summing


class FeatureSums(NamedTuple):
    """Sums of features with a pooled mean of 0, and the variance of each among single rows."""

    sums: Array  # [bin, feature]
    variances: Array
    shares: Array
    tests: Array  # for each feature the χ² test that it is a cell of, or −1; in order
    test_shares: Array


class Evidence(NamedTuple):
    """The logarithm of each statistic's share of the level over its rough p-value."""

    kernels: Array
    features: Array
    tests: Array
    samples: Array  # for each feature, the sample that stands out
    signs: Array


class _Kernel:
    """The rough p-value of MMD² has an exponential tail."""

    def __init__(self, sums: KernelSums, moves: Relabelling, pilot: Array, factors: Array) -> None:
        self.resampler, self.tolerance = moves.resampler(sums.table, sums.rounding, sums.size)
        self.observed = self.resampler.observed() * factors[0]
        values = np.sort(self.resampler.draw(pilot) * factors[1:])
        self._edge = values[-PILOT_TAIL - 1]
        self._offset = math.log(sums.share * len(pilot) / PILOT_TAIL)
        excess = values[-PILOT_TAIL:].mean() - self._edge
        self._scale = max(
            excess,
            0.3 * (values / (np.ptp(values) or 1)).std() * np.ptp(values),
            100 * self.tolerance,
            1e-300,
        )

    def evidence(self, values: Array | float) -> Array:
        with np.errstate(over="ignore"):
            return self._offset + np.minimum(np.subtract(values, self._edge) / self._scale, 1e6)

    def reaches(self, values: Array, least: float) -> Array:
        return self.evidence(values + self.tolerance) >= least


def _hoeffding_factors(counts: Array) -> Array:
    """A sum over a random part of so many bins is sub-Gaussian, with these times its squares.

    Barber (2024), Hoeffding and Bernstein inequalities for weighted sums of exchangeable variables.
    """
    harmonic = digamma(counts + 1) + np.euler_gamma
    return (1 + (harmonic - 1) / np.maximum(counts - harmonic, 0.5)) / 4


class _Features:
    """Each feature's sum over one sample's bins, in standard deviations over all relabellings."""

    def __init__(self, features: FeatureSums, moves: Relabelling, sample: int) -> None:
        bins, self.sample = moves.bins, sample
        sums = features.sums if len(features.sums) == len(moves.kept) else features.sums[moves.kept]
        sums, pools = within_pools(sums, bins.pools), bins.pools + 1
        counts = np.bincount(pools)[pools]
        chances = np.bincount(pools, bins.groups == sample)[pools] / counts * (pools > 0)
        spreads, powers = chances * (1 - chances), sums * sums
        variances = np.einsum("b,bf->f", spreads * counts / np.maximum(counts - 1, 1), powers)
        # Within pairs a feature may differ by nothing but rounding.
        live = (variances > 1e-12 * features.variances * bins.sizes.sum()) & (features.shares > 0)
        units = np.where(live & (variances > 1e-200), variances, np.inf) ** -0.5
        thirds = np.einsum("b,bf,bf->f", spreads * (1 - 2 * chances), powers, sums)
        self._skewness, self._factors = thirds * units**3, _hoeffding_factors(counts)
        self._scaled = np.multiply(sums.T, units[:, None], np.empty(sums.shape[::-1], np.float32))
        self._scaled[:, spreads == 0] = 0
        self._freedom = max(float(np.sum((1 - 1 / counts)[spreads > 0])), 2.0)
        self._log_shares = np.log(features.shares * live + 1e-300)
        self._tests, self._test_shares = np.where(live, features.tests, -1), features.test_shares
        self._cells = np.bincount(self._tests + 1, minlength=len(self._test_shares) + 1)[1:].clip(2)
        self.observed = self._z(bins.groups[None])[0]

    def _z(self, labels: Array) -> Array:
        return matmul((labels == self.sample).astype(np.float32), self._scaled)

    def evidence(self, z: Array, at: Array | slice = slice(None)) -> Array:
        """The spread of a few bins includes the difference itself, as in Student's test."""
        ratios = np.minimum(z * z / self._freedom, 0.999)
        normal = np.sqrt(-(self._freedom - 0.5) * np.log1p(-ratios))
        skewness = np.maximum(self._skewness[at] * np.sign(z), 0)
        return self._log_shares[at] - skewed_log_tail(normal, skewness)

    def test_evidence(self) -> Array:
        squares = np.bincount(self._tests + 1, self.observed**2, len(self._cells) + 1)[1:]
        tails = chdtrc(self._cells - 1, squares * (1 - 1 / self._cells))
        return np.log(self._test_shares + 1e-300) - np.log(tails + 1e-250)

    def _tests_in_reach(self, limits: Array, exponent: float) -> Array:
        """By the bound of Hsu, Kakade and Zhang (2012) on the norm of a sub-Gaussian vector."""
        bounds = self._cells + 2 * np.sqrt(self._cells * exponent) + 2 * exponent
        in_reach = np.isfinite(limits)
        for test in np.flatnonzero(in_reach & (limits > bounds)):
            cells = self._scaled[self._tests == test] * np.sqrt(self._factors)
            largest = np.abs(np.einsum("ab,cb->ac", cells, cells)).sum(axis=1).max(initial=0)
            in_reach[test] = limits[test] <= largest * bounds[test]
        return in_reach

    def aim(self, least: float) -> None:
        """Find what each statistic needs to reach `least`, and skip those that cannot have it."""
        normal = -ndtri_exp(np.minimum(self._log_shares - least, 0) - math.log(2))
        needed = np.sqrt(-self._freedom * np.expm1(-(normal**2) / (self._freedom - 0.5)))
        needed = np.minimum(needed, math.sqrt(0.999 * self._freedom)) - 1e-6
        tails = self._test_shares * math.exp(-np.clip(least, -600, 600))
        limits = chdtri(self._cells - 1, tails.clip(0, 1)) / (1 - 1 / self._cells)
        exponent = math.log(4 * (len(needed) + 1) / NEGLIGIBLE)
        variances = np.einsum("fb,fb,b->f", self._scaled, self._scaled, self._factors.astype("f4"))
        summed = np.r_[self._tests_in_reach(limits, exponent), False][self._tests]
        self._wanted = np.flatnonzero(summed | (needed**2 < 2 * exponent * variances))
        self._needed, self._scaled = needed[self._wanted], self._scaled[self._wanted]
        self._summed = np.flatnonzero(summed[self._wanted])
        tests, self._starts = np.unique(self._tests[summed], return_index=True)
        self._limits = limits[tests]

    def __len__(self) -> int:
        return len(self._scaled)

    def reaches(self, labels: Array, least: float) -> Array:
        z, found = self._z(labels), np.zeros(len(labels), bool)
        if len(self._limits):
            squares = np.add.reduceat(z.take(self._summed, axis=1) ** 2, self._starts, axis=1)
            found |= (squares >= self._limits).any(axis=1)
        moves, at = np.divmod(np.flatnonzero(np.abs(z) >= self._needed), len(self))
        found[moves[self.evidence(z[moves, at], self._wanted[at]) >= least]] = True
        return found


def _observe(kernels: Sequence[_Kernel], sides: Sequence[_Features], samples: Array) -> Evidence:
    each = np.array([side.evidence(side.observed) for side in sides])
    best, z = each.argmax(axis=0), np.array([side.observed for side in sides])
    return Evidence(
        np.array([kernel.evidence(kernel.observed) for kernel in kernels]),
        each.max(axis=0),
        np.max([side.test_evidence() for side in sides], axis=0),
        samples[np.array([side.sample for side in sides])[best]],
        np.sign(z[best, np.arange(len(best))]),
    )


def search_bins(
    tables: Sequence[KernelSums],
    features: FeatureSums,
    moves: Relabelling,
    null: Permutation,
    rng: Generator,
    *,
    shows_first: bool = True,
) -> tuple[Calibration, Evidence]:
    """With `shows_first`, the first table's MMD² is resampled in full, and is the one reported."""
    pilot, seeds = draw_seeds(PILOT_MOVES, rng), draw_seeds(null.n_resamples, rng)
    factors, count = moves.factors(np.r_[pilot, seeds]), len(moves.samples)
    kernels = [_Kernel(table, moves, pilot, factors[: 1 + len(pilot)]) for table in tables]
    sides = [_Features(features, moves, sample) for sample in range(count == 2, count)]
    evidence, factors = _observe(kernels, sides, moves.samples), factors[1 + len(pilot) :]
    least = max(float(part.max(initial=-np.inf)) for part in evidence[:3]) - TIE
    for side in sides:
        side.aim(least)

    reached, shown, draws = np.full(len(seeds), least < NOTHING), 0.0, None
    details = moves.details
    if shows_first:
        first = kernels.pop(0)
        shown, draws = first.observed, first.resampler.draw(seeds) * factors
        reached |= first.reaches(draws, least)
        details = details | {"joint_pvalue": resampled_pvalue(draws + first.tolerance >= shown)}
    sides, done = [side for side in sides if len(side)], 0
    step = max(
        BATCH_CELLS // max([1, *map(len, sides)]), 256 if sum(map(len, sides)) < 2**14 else 32
    )
    with progress_bar("permutations") as report:
        while done < len(seeds) and (found := reached[:done].sum()) < ENOUGH_EXCEEDANCES:
            hoped = (ENOUGH_EXCEEDANCES - found + 10) * (done + 2) // (found + 1)
            part = slice(done, done := min(done + int(hoped), len(seeds)))
            for kernel in kernels:
                values = kernel.resampler.draw(seeds[part]) * factors[part]
                reached[part] |= kernel.reaches(values, least)
            for some in chunks(part.stop - part.start if sides else 0, min(step, 2048)):
                labels = moves.labels(seeds[part][some])
                for side in sides:
                    reached[part][some] |= side.reaches(labels, least)
            report(done / len(seeds))
    reached = until_enough(reached[:done])
    pvalue, details = resampled_pvalue(reached), details | {"resamples": len(reached)}
    return Calibration(float(shown), pvalue, math.log(pvalue), null, True, draws, details), evidence
