"""Permute bins of rows between groups, so that one table of kernel sums serves every resample.

Rows are shuffled within their group and cut into bins. Bins of one size form a pool and trade
places; rows left over form a bin that never moves. Those moves are a subgroup of all relabellings,
so the level is exact. A group too small for the common bin size gets a pool of finer bins, which
it shares with some rows of the larger groups.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._statistics.centring import u_centre_table
from kstat._statistics.mmd import Bins, sample_weights
from kstat._utils import Array, chunks, require_memory
from kstat.nulls._kinds import MAX_BINS, Permutation
from kstat.nulls._pvalues import Calibration, smallest_pvalue
from kstat.nulls._resample import Pools, Resampler, draw_seeds, relabelled, table_resampler

DEFAULT_BINS = 256
BINS_PER_GROUP = 32  # in the Gaussian limit, 16 a group already lose only .03 of power
PARTNER_BINS = 1024  # for a tiny group to trade with: two rows then have 500,000 placements
FEW_ROWS = 8
MAX_GROUPS = 500


def _cut(group_sizes: Array, target: int, per_group: int, partners: int) -> Bins:
    left = group_sizes.astype(np.int64)
    waiting = np.ones(len(left), bool)
    pieces = []
    while waiting.sum() > 1:
        smallest = int(left[waiting].min())
        size = math.ceil(left[waiting].sum() / target)
        finished = waiting
        if size > 1 and smallest < per_group * size:
            size = max(smallest // per_group, 1)
            finished = waiting & (left < 3 * max(smallest, per_group))
        counts = np.where(finished, left // size, 0)
        donors = waiting & ~finished
        if donors.any():
            # Larger groups that must still be told from each other keep most of their rows.
            share = 1.0 if donors.sum() == 1 else 0.25
            # A few more bins already give a group countless placements, and a small table is
            # within reach of the faster routes.
            most = partners if share == 1 and smallest < FEW_ROWS else partners // 4
            share = min(share, most * size / left[donors].sum())
            counts[donors] = (share * left[donors] / size).astype(np.int64)
        pieces.append((counts, size))
        left, waiting = left - counts * size, donors
    pool_of = [np.full(counts.sum(), pool) for pool, (counts, _) in enumerate(pieces)]
    size_of = [np.full(counts.sum(), size) for counts, size in pieces]
    group_of = [np.arange(len(left)).repeat(counts) for counts, _ in pieces]
    groups = np.concatenate([*group_of, np.flatnonzero(left)])
    sizes = np.concatenate([*size_of, left[left > 0]])
    pools = np.concatenate([*pool_of, np.full(np.count_nonzero(left), -1)])
    order = np.argsort(groups, kind="stable")
    return Bins(groups[order], sizes[order], pools[order])


def plan_bins(group_sizes: Array, bins: int | str) -> Bins:
    if len(group_sizes) > MAX_GROUPS:
        raise ValueError(
            f"{len(group_sizes):,} samples are more than the {MAX_GROUPS} that can be permuted; "
            "pool them and pass their labels to hsic_test"
        )
    target = bins if isinstance(bins, int) else DEFAULT_BINS
    partners = bins if isinstance(bins, int) else PARTNER_BINS
    per_group = min(max(target // 8, 2), BINS_PER_GROUP)
    while True:
        wanted = max(target, min(2 * per_group * len(group_sizes), MAX_BINS - len(group_sizes)))
        planned = _cut(group_sizes, wanted, per_group, partners)
        if len(planned.sizes) <= MAX_BINS + len(group_sizes) or per_group == 1:
            return planned
        per_group, partners = per_group // 2, partners // 2


def _places(bins: Bins, weights: Array) -> tuple[Array, Array, Array, list[Array]]:
    """The weights and the mask of the bins that have any, an order with those first, and pools."""
    rows = bins.group_sizes
    largest, active = int(rows.argmax()), np.ones(len(bins.sizes), bool)
    diagonal = np.count_nonzero(weights) == np.count_nonzero(np.diagonal(weights))
    if not diagonal or 2 * rows[largest] >= rows.sum():
        # Rows of the table sum to 0, so the largest group follows from the others. That saves
        # work, and spares a small group the rounding of a large one's sums.
        edge = weights[largest]
        weights, active = weights - edge - edge[:, None] + edge[largest], bins.groups != largest
    order = np.argsort(~active, kind="stable")
    pools = [np.flatnonzero(bins.pools[order] == pool) for pool in range(bins.pools.max() + 1)]
    return weights, active, order, pools


def within_pools(values: Array, pools: Array) -> Array:
    """Each row less the mean of its pool, which no move changes."""
    if not pools.any():
        return values - values.mean(axis=0)
    order, counts = np.argsort(pools, kind="stable"), np.bincount(pools + 1)
    counts = counts[counts > 0]
    means = np.add.reduceat(values[order], np.cumsum(counts) - counts) / counts[:, None]
    return values - means[np.unique(pools, return_inverse=True)[1]]


def bin_resampler(
    sums: Array,
    bins: Bins,
    group_weights: Array,
    rounding: float,
    size: float = 0.0,
    stratified: bool = False,
) -> tuple[Resampler, float]:
    """Resample Σ group_weights[g, h]·(the U-centred sum between groups g and h).

    `sums` is [bin, bin]. Also returns the tolerance for ties. `size` is that of any values that
    were subtracted from the kernel before summing. `stratified` leaves out what no move changes,
    such as a difference in the samples' shares of the strata.
    """
    group_weights, active, order, pools = _places(bins, group_weights)
    groups, sizes = bins.groups[active], bins.sizes[active].astype(np.float64)
    weights = group_weights.take(groups, axis=0).take(groups, axis=1)
    table = u_centre_table(sums, bins.sizes)
    if stratified:
        table = within_pools(within_pools(table, bins.pools).T, bins.pools)
    table = table.take(order, axis=0).take(order, axis=1)

    # Summation errors add up over all pairs; errors in single kernel values average out.
    pairs = np.outer(sizes, sizes)
    spread = 2.0**-46 * (np.abs(weights) * pairs).sum()
    spread += rounding * math.sqrt((weights * weights * pairs).sum())
    mean = (np.abs(sums / bins.sizes).max(axis=1) / bins.sizes).max()
    return table_resampler(table, weights, pools), float(spread * (mean + size))


class Relabelling:
    """The moves of bins between samples, which any number of statistics share.

    Bins of `whole_units` may differ in size, and those of them in no pool are left out.
    """

    def __init__(self, bins: Bins, whole_units: bool = False) -> None:
        self.kept = np.flatnonzero((bins.pools >= 0) | (not whole_units))
        self.samples, groups = np.unique(bins.groups[self.kept], return_inverse=True)
        self.bins = bins = Bins(groups, bins.sizes[self.kept], bins.pools[self.kept])
        sizes, self._stratified = bins.group_sizes, whole_units and bool(bins.pools.any())
        if whole_units:  # the weights must not change with the moves, so they take the mean sizes
            typical = np.bincount(bins.pools, bins.sizes) / np.bincount(bins.pools)
            sizes = np.maximum(np.bincount(groups, typical[bins.pools]), 2)
        self._weights, single = sample_weights(sizes), bins.sizes.max() == 1
        self.details: dict[str, Any] = {
            "permuted": "rows" if single else "bins",
            "bins": len(groups),
        }
        self._rescales = (
            whole_units and not self._stratified and len(sizes) == 2 and np.ptp(bins.sizes)
        )

    def resampler(self, sums: Array, rounding: float, size: float = 0.0) -> tuple[Resampler, float]:
        """Of the MMD² in a [bin, bin] table, and the tolerance for ties."""
        sums = sums if len(sums) == len(self.kept) else sums[np.ix_(self.kept, self.kept)]
        return bin_resampler(sums, self.bins, self._weights, rounding, size, self._stratified)

    @functools.cached_property
    def _moves(self) -> tuple[Array, Pools]:
        *_, order, pools = _places(self.bins, self._weights)
        return order, Pools.of(*pools)

    def labels(self, seeds: Array) -> Array:
        """[move, bin]: the sample that each bin is dealt to."""
        order, pools = self._moves
        return relabelled(self.bins.groups[order], pools, seeds).take(np.argsort(order), axis=1)

    def factors(self, seeds: Array) -> Array:
        """What keeps a resampler's value MMD² as two samples' sizes change; the observed first."""
        if not self._rescales:
            return np.ones(1 + len(seeds))
        sizes = self.bins.sizes.astype(np.float64)
        moved = (self.labels(seeds[part]) for part in chunks(len(seeds)))
        m = np.concatenate(
            [np.einsum("db,b->d", ones, sizes) for ones in (self.bins.groups[None], *moved)]
        )
        n = sizes.sum() - m
        factors = 1 / np.maximum(m * (m - 1), 1) + 1 / np.maximum(n * (n - 1), 1) + 2 / (m * n)
        return factors / np.trace(self._weights)


def permute_bins(
    sums: Array,
    bins: Bins,
    rounding: float,
    null: Permutation,
    rng: Generator,
    *,
    whole_units: bool = False,
    stop_early: bool = False,
) -> Calibration:
    """The permutation test, from [kernel, bin, bin] sums. Several kernels get one p-value."""
    moves = Relabelling(bins, whole_units)
    if moves.bins.sizes.sum() < 4:
        return Calibration.all_tie(0.0, null)
    if len(sums) == 1 and not whole_units:
        resampler, tolerance = moves.resampler(sums[0], rounding)
        return resampler.calibrate(tolerance, null, rng, stop_early=stop_early, **moves.details)
    require_memory(48.0 * len(sums) * null.n_resamples, f"n_resamples={null.n_resamples:,}")
    seeds = draw_seeds(null.n_resamples, np.random.default_rng(rng.integers(2**63)))
    factors, values, tolerances = moves.factors(seeds), [], []
    for table in sums:
        resampler, tolerance = moves.resampler(table, rounding)
        values.append(np.append(resampler.observed(), resampler.draw(seeds)) * factors)
        tolerances.append(tolerance * factors.max())
    return smallest_pvalue(np.array(values), np.array(tolerances), null, True, **moves.details)
