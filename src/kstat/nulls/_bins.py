"""Permute bins of rows between groups, so that one table of kernel sums serves every resample.

Rows are shuffled within their group and cut into bins. Bins of one size form a pool and trade
places; rows left over form a bin that never moves. Those moves are a subgroup of all relabellings,
so the level is exact. A group too small for the common bin size gets a pool of finer bins, which
it shares with some rows of the larger groups.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._linalg import matmul
from kstat._statistics.centring import u_centre_table
from kstat._statistics.mmd import Bins, sample_weights
from kstat._utils import Array, require_memory
from kstat.nulls._kinds import MAX_BINS, Permutation
from kstat.nulls._pvalues import Calibration, smallest_pvalue
from kstat.nulls._resample import Resampler, table_resampler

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


def bin_resampler(
    sums: Array,
    bins: Bins,
    group_weights: Array,
    rounding: float,
    size: float = 0.0,
    within_pools: bool = False,
) -> tuple[Resampler, float]:
    """Resample Σ group_weights[g, h]·(the U-centred sum between groups g and h).

    `sums` is [bin, bin]. Also returns the tolerance for ties. `size` is that
    of any values that were subtracted from the kernel before summing. `within_pools` leaves out
    what no move changes, such as a difference in the samples' shares of the strata.
    """
    rows = bins.group_sizes
    largest = int(rows.argmax())
    active = np.ones(len(bins.sizes), bool)
    diagonal = np.count_nonzero(group_weights) == np.count_nonzero(np.diagonal(group_weights))
    if not diagonal or 2 * rows[largest] >= rows.sum():
        # Rows of the table sum to 0, so the largest group follows from the others. That saves
        # work, and spares a small group the rounding of a large one's sums.
        edge = group_weights[largest]
        group_weights = group_weights - edge - edge[:, None] + edge[largest]
        active = bins.groups != largest
    order = np.argsort(~active, kind="stable")
    groups, sizes = bins.groups[active], bins.sizes[active].astype(np.float64)
    weights = group_weights.take(groups, axis=0).take(groups, axis=1)
    table = u_centre_table(sums, bins.sizes).take(order, axis=0).take(order, axis=1)
    pools = [np.flatnonzero(bins.pools[order] == pool) for pool in range(bins.pools.max() + 1)]

    if within_pools:
        members = np.eye(len(pools))[bins.pools[order]]
        for _ in range(2):
            table = (table - matmul(members / members.sum(axis=0), matmul(table, members.T))).T
    # Summation errors add up over all pairs; errors in single kernel values average out.
    pairs = np.outer(sizes, sizes)
    spread = 2.0**-46 * (np.abs(weights) * pairs).sum()
    spread += rounding * math.sqrt((weights * weights * pairs).sum())
    mean = (np.abs(sums / bins.sizes).max(axis=1) / bins.sizes).max()
    return table_resampler(table, weights, pools), float(spread * (mean + size))


def _rank_together(
    resamplers: Iterable[tuple[Resampler, float]],
    seed: Any,
    null: Permutation,
    factors: Array,
    **details: Any,
) -> Calibration:
    """One seed gives all the tables the same moves, and each move has its factor."""
    values, tolerances = list[Array](), []
    for resampler, tolerance in resamplers:
        require_memory(
            48.0 * (len(values) + 1) * null.n_resamples, f"n_resamples={null.n_resamples:,}"
        )
        draws = resampler.draw(null.n_resamples, np.random.default_rng(seed))
        values.append(np.append(resampler.observed(), draws) * factors)
        tolerances.append(tolerance * factors.max())
    return smallest_pvalue(np.array(values), np.array(tolerances), null, True, **details)


def permute_bins(
    sums: Array,
    bins: Bins,
    rounding: float,
    null: Permutation,
    rng: Generator,
    *,
    stop_early: bool = False,
) -> Calibration:
    """The permutation test, from [kernel, bin, bin] sums. Several kernels get one p-value."""
    weights = sample_weights(bins.group_sizes)
    details = {"permuted": "rows" if bins.sizes.max() == 1 else "bins", "bins": len(bins.sizes)}
    resamplers = (bin_resampler(table, bins, weights, rounding) for table in sums)
    if len(sums) > 1:
        return _rank_together(resamplers, rng.integers(2**63), null, np.ones(1), **details)
    resampler, tolerance = next(resamplers)
    return resampler.calibrate(tolerance, null, rng, stop_early=stop_early, **details)


def _mmd_factors(bins: Bins, seed: Any, count: int) -> Array:
    """What turns the U-centred sum within one of two samples into MMD², as their sizes change."""
    first = bins.groups != bins.group_sizes.argmax()
    order = np.argsort(~first, kind="stable")  # as in `bin_resampler`, so that the moves agree
    sizes = table_resampler(
        np.diag(1.0 * bins.sizes[order]), np.eye(first.sum()), [np.arange(len(order))]
    )
    m = np.append(sizes.observed(), sizes.draw(count, np.random.default_rng(seed)))
    n = bins.sizes.sum() - m
    return 1 / np.maximum(m * (m - 1), 1) + 1 / np.maximum(n * (n - 1), 1) + 2 / (m * n)


def permute_units(
    sums: Array, bins: Bins, rounding: float, null: Permutation, rng: Generator
) -> Calibration:
    """For bins of whole units, which may differ in size. Those in no pool are left out."""
    kept = bins.pools >= 0
    groups = np.unique(bins.groups[kept], return_inverse=True)[1]
    sums, bins = sums[:, kept][:, :, kept], Bins(groups, bins.sizes[kept], bins.pools[kept])
    if bins.sizes.sum() < 4:
        return Calibration.all_tie(0.0, null)
    # The weights must not change with the moves, so they follow the sizes to be expected.
    typical = np.bincount(bins.pools, bins.sizes) / np.bincount(bins.pools)
    weights = sample_weights(np.maximum(np.bincount(groups, typical[bins.pools]), 2))
    several, seed, factors = bool(bins.pools.any()), rng.integers(2**63), np.ones(1)
    if not several and len(weights) == 2 and np.ptp(bins.sizes):
        factors = _mmd_factors(bins, seed, null.n_resamples) / np.trace(weights)
    resamplers = (bin_resampler(table, bins, weights, rounding, 0.0, several) for table in sums)
    return _rank_together(resamplers, seed, null, factors, bins=len(groups))
