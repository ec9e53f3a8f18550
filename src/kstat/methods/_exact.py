"""The exact method: every pair of rows."""

import dataclasses
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._data import Table, pool
from kstat._engine import Points, Total, exact_cost, rounding
from kstat._statistics.centring import centre
from kstat._statistics.hsic import centre_choices, exact_cka, exact_hsic
from kstat._statistics.intervals import bin_spread
from kstat._statistics.mmd import Bins, bin_statistic, bin_sums, exact_mmd2
from kstat._utils import Array
from kstat._views.detail import FEWEST_ROWS
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_each, centred_points
from kstat.kernels._sharing import embed_members
from kstat.methods._base import BinSums, Kernels, Method, Outcome, Tables, strongest
from kstat.nulls import BlockPermutation, Gamma, Null, Permutation, Shift, Spectral, WildBootstrap
from kstat.nulls._bins import permute_bins, plan_bins
from kstat.nulls._dependence import calibrate_pairs
from kstat.nulls._kinds import choose_null
from kstat.nulls._limit import approximate_bins
from kstat.nulls._pvalues import Calibration
from kstat.nulls._units import Binning

SEARCH_BINS = 128  # for large samples under several kernels: a draw costs a quarter as much
MMD_NULLS = (Permutation, Spectral, Gamma, BlockPermutation)
HSIC_NULLS = (Permutation, Spectral, Gamma, Shift, WildBootstrap)


def binned_outcome(test: Calibration, sums: Array, bins: Bins) -> Outcome:
    return Outcome("exact", "unbiased MMD²", test.observed, test, bin_spread(sums, bins))


def _sums_of(kernel: Kernel, rows: Table, bins: Bins) -> list[BinSums]:
    parts = embed_members(kernel, rows)
    work = exact_cost(parts[0], groups=len(bins.sizes)) if rows.n_rows > FEWEST_ROWS else 0.0
    return [
        BinSums(
            "exact", "unbiased MMD²", table[None], bin_statistic(table, bins), rounding(part), work
        )
        for table, part in zip(bin_sums(parts, bins.sizes), parts, strict=True)
    ]


def _approximate(points: Points, sizes: Array, null: Null) -> Outcome:
    (centred,), _ = centre(points)
    # The bins serve only the standard error, so a fixed shuffle will do.
    bins = plan_bins(sizes, "auto")
    shuffled = centred.points[bins.shuffled_rows(np.random.default_rng(0))]
    sums = _engine.group_sums(shuffled, bins.sizes)[0]
    return binned_outcome(approximate_bins(sums, bins, centred, null), sums, bins)


@dataclasses.dataclass(frozen=True)
class Exact(Method):
    """Its tests take aggregates whole, since one pass serves all their members."""

    _jobs = frozenset({"mmd2", "mmd_test", "hsic", "cka", "hsic_test"})
    _in_place = _keeps_units = True

    def _mmd2(self, kernel: Kernel, samples: Tables, unbiased: bool, rng: Any) -> float:
        return exact_mmd2(centred_points(kernel, pool(samples)), samples[0].n_rows, unbiased)

    def _hsic(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        return exact_hsic(centred_each(kernels, variables), unbiased)

    def _cka(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        return exact_cka(centred_each(kernels, variables), unbiased)

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        null = choose_null(null, MMD_NULLS, "mmd_test") or Permutation()
        sizes = np.array([sample.n_rows for sample in samples])
        if isinstance(null, Permutation):
            bins, _, each = self._shuffled_sums(kernel, samples, null, rng)
            sums = np.concatenate([one.tables for one in each])
            error = max(one.rounding for one in each)
            test = permute_bins(sums, bins, error, null, rng)
            return binned_outcome(test, sums[test.strongest], bins)
        parts = embed_members(kernel, pool(samples))
        return strongest([_approximate(points, sizes, null) for points in parts])

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        null, n = choose_null(null, HSIC_NULLS, "hsic_test"), variables[0].n_rows
        summaries, places, gammas = centre_choices(*map(embed_members, kernels, variables))
        pairs = zip(places, gammas, strict=True)
        test = calibrate_pairs([(summaries[a], summaries[b], g) for (a, b), g in pairs], null, rng)
        joined = Points.join(summaries[0].points, summaries[-1].points)
        work = exact_cost(joined, [Total((0, 1))]) if n > FEWEST_ROWS else 0.0
        statistic = gammas[test.strongest] / (n * (n - 3))
        return Outcome("exact", "unbiased HSIC", statistic, test, work=work)

    def _shuffled_sums(
        self, kernel: Kernel, samples: Tables, null: Permutation, rng: Generator
    ) -> tuple[Bins, Array, list[BinSums]]:
        """Bins of independent rows, the bin of each row, and each member's sums."""
        sizes = np.array([sample.n_rows for sample in samples])
        fewer = len(kernel._members) > 1 and null.bins == "auto" and sizes.min() >= 2000
        bins = plan_bins(sizes, SEARCH_BINS if fewer else null.bins)
        order, of_row = bins.shuffled_rows(rng), np.empty(sizes.sum(), np.int16)
        of_row[order] = np.arange(len(bins.sizes), dtype=np.int16).repeat(bins.sizes)
        return bins, of_row, _sums_of(kernel, pool(samples, order), bins)

    def _bin_sums(
        self, kernel: Kernel, samples: Tables, binning: Binning, rng: Generator
    ) -> list[BinSums]:
        return _sums_of(
            kernel, pool(samples, np.argsort(binning.of_row, kind="stable")), binning.bins
        )

    def _whole_rows(self, kernel: Kernel, variable: Table, rng: Generator) -> list[Points]:
        return embed_members(kernel, variable)

    _mmd_search, _hsic_search = _mmd_test, _hsic_test
