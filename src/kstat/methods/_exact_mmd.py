"""MMD over every pair of rows, and its test."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._input import Table, pool
from kstat._machine import require_memory
from kstat._points import Array, Points
from kstat._result import Verdict
from kstat.gram import _door
from kstat.gram._routes import exact_cost
from kstat.kernels import Kernel
from kstat.kernels._aggregate import members
from kstat.kernels._choice import centred_points
from kstat.kernels._sharing import embed_members, sharing_distances, side_by_side
from kstat.nulls import BlockPermutation, Gamma, Permutation, Spectral
from kstat.nulls._bins import Bins, plan_bins
from kstat.nulls._centred import centre, rounding
from kstat.nulls._kinds import choose_null
from kstat.nulls._runs import plan_runs
from kstat.nulls._samples import approximate_bins, bin_statistic, permute_bins, relabel_bins
from kstat.nulls._several import bonferroni

SEARCH_BINS = 128  # for large samples under several kernels: a draw costs a quarter as much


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


def _approximate(points: Points, sizes: Array, null: Spectral | Gamma) -> Verdict:
    (centred,), _ = centre(points)
    # The bins serve only the standard error, so a fixed shuffle will do.
    bins = plan_bins(sizes, "auto")
    shuffled = centred.points[bins.shuffled_rows(np.random.default_rng(0))]
    sums = _door.group_sums(shuffled, bins.sizes)[0]
    return approximate_bins(sums, bins, centred, null)


def bin_sums(parts: Sequence[Points], sizes: Array) -> Array:
    """[part, bin, bin], in one pass for each distance."""
    if len(parts) == 1:
        return _door.group_sums(parts[0], sizes)
    require_memory(24.0 * len(parts) * len(sizes) ** 2, "the tables of sums")
    sums = np.empty((len(parts), len(sizes), len(sizes)))
    for group in sharing_distances(parts):
        points, outputs = side_by_side([parts[at] for at in group])
        apart = sum(exact_cost(parts[at], groups=len(sizes)) for at in group)
        if len(group) > 1 and apart < exact_cost(points, groups=len(sizes)):
            # Some can take a faster route alone.
            sums[group] = [_door.group_sums(parts[at], sizes)[0] for at in group]
        else:
            sums[group] = _door.group_sums(points, sizes)[outputs]
    return sums


def _permute_runs(
    kernel: Kernel, samples: Sequence[Table], null: BlockPermutation, rng: np.random.Generator
) -> Verdict:
    """The statistic is that of all rows, and the p-value that of the rows outside the gaps."""
    sizes = np.array([sample.n_rows for sample in samples])
    null._check_rows(sizes)
    parts = embed_members(kernel, pool(samples))
    pieces, null = plan_runs(parts[0], sizes, null)
    sums, kept = bin_sums(parts, pieces.sizes), pieces.pools == 0
    runs = Bins(*(column[kept] for column in pieces))
    error, moves = max(map(rounding, parts)), Permutation(null.n_resamples)
    verdict = relabel_bins(sums[:, kept][:, :, kept], runs, error, moves, rng)
    return verdict._replace(
        statistic=bin_statistic(sums[verdict.details.get("best", 0)], pieces),
        null=null,
        exact_level=False,
        details={**verdict.details, "permuted": "blocks", "tested_statistic": verdict.statistic},
    )


def test(kernel: Kernel, samples: Sequence[Table], null: Any, rng: np.random.Generator) -> Verdict:
    null = (
        choose_null(null, (Permutation, Spectral, Gamma, BlockPermutation), "mmd_test")
        or Permutation()
    )
    if isinstance(null, BlockPermutation):
        return _permute_runs(kernel, samples, null, rng)
    sizes = np.array([sample.n_rows for sample in samples])
    if not isinstance(null, Permutation):
        parts = embed_members(kernel, pool(samples))
        return bonferroni([_approximate(points, sizes, null) for points in parts])
    fewer = len(members(kernel)) > 1 and null.bins == "auto" and sizes.min() >= 2000
    bins = plan_bins(sizes, SEARCH_BINS if fewer else null.bins)
    parts = embed_members(kernel, pool(samples, bins.shuffled_rows(rng)))
    return permute_bins(bin_sums(parts, bins.sizes), bins, max(map(rounding, parts)), null, rng)
