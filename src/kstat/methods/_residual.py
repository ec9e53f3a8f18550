"""Past the quadratic wall: Nyström features of all rows, and a block test of what they miss.

The missed kernel R is as much smaller than the centred kernel K as the landmarks are good. A test
of R on m rows has the noise of a test of K on m·‖K‖/‖R‖ rows, so the residual sets both the rank
and the size of the blocks. The two statistics add up to an unbiased one of K itself.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kstat._input import Table, pool
from kstat._points import Array, Points
from kstat._result import Spread, Verdict
from kstat.gram import _door
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import centred_points
from kstat.methods import _exact_hsic, _exact_mmd, _nystrom_hsic, _nystrom_mmd
from kstat.methods._chunks import add_up
from kstat.methods._landmarks import FeatureMap, draw_rows, fit_features
from kstat.nulls import Null, Permutation
from kstat.nulls._bins import Bins, plan_bins
from kstat.nulls._centred import rounding
from kstat.nulls._samples import permute_bins
from kstat.nulls._several import bonferroni

NAME = "nystrom + block"
MATCHED_ROWS = 100_000  # the blocks are as sensitive as the exact test on this many pooled rows...
MARGIN = 1.5  # ...and this much more, which pays for sharing the level
BLOCK_ROWS = 16_384  # pooled rows in a block; one block always runs
MMD_RANKS = (64, 128, 256, 512, 1024)
HSIC_RANKS = (32, 64, 128)  # a row costs rank² here
TOLERANCE = 1e-6  # a share of the kernel's trace that is not worth another landmark
HELD_OUT_ROWS = 768  # on which the residual is measured


@dataclasses.dataclass(frozen=True)
class _Single(Kernel):
    """Normal scores in float32, at twice the speed. The blocks make up for what that changes."""

    kernel: Auto

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(table).astype(np.float32)


def _choose_features(
    kernel: Kernel,
    tables: Sequence[Table],
    ranks: Sequence[int],
    cost: Callable[[int, float], float],
    rng: np.random.Generator,
) -> tuple[FeatureMap, float]:
    """Double the rank while that lowers cost(rank, residual). Also returns the residual."""
    held_out = pool(tables, draw_rows(sum(table.n_rows for table in tables), HELD_OUT_ROWS, rng))
    kernel = _Single(kernel) if isinstance(kernel, Auto) else kernel
    tried: list[tuple[float, FeatureMap, float]] = []
    for rank in ranks:
        features = fit_features(kernel, tables, rank, TOLERANCE, rng)
        residual = features.residual(held_out)
        tried.append((cost(rank, residual), features, residual))
        hopeless = len(tried) > 2 and tried[-1][0] > tried[-2][0] > tried[-3][0]
        if hopeless or cost(2 * rank, 0.0) >= min(one[0] for one in tried):
            break
    return min(tried, key=lambda one: one[0])[1:]


def _half_level(null: Any) -> Any:
    """Each part has half of the level, so it needs twice the resamples to reach as small a p."""
    if isinstance(null, Permutation):
        return dataclasses.replace(null, n_resamples=2 * null.n_resamples + 1)
    return null


def _combine(features: Verdict, blocks: Verdict, null: Null, /, **details: Any) -> Verdict:
    """One p-value by Bonferroni's rule, which holds however the two parts depend on each other."""
    both = bonferroni([features, blocks])
    details |= {"feature_pvalue": features.pvalue, "block_pvalue": blocks.pvalue}
    return Verdict(
        features.statistic + blocks.statistic, both.pvalue, both.log_pvalue, null,
        both.exact_level, details=details, method=NAME,
    ).with_spread(_sum_of(features.spread, blocks.spread))  # fmt: skip


def _sum_of(a: Spread | None, b: Spread | None) -> Spread | None:
    if a is None or b is None:
        return None
    pairs = math.hypot(a.pairs, b.pairs)
    skewness = sum(one.skewness * (one.pairs / (pairs or 1.0)) ** 3 for one in (a, b))
    freedom = max(a, b, key=lambda one: one.standard_error).freedom
    return Spread(math.hypot(a.rows, b.rows), pairs, skewness, freedom)


def _plan_blocks(sizes: Array, residual: float) -> tuple[int, Array]:
    """How many disjoint blocks, and each sample's rows in one. J of them count as √J times one."""
    least = BLOCK_ROWS / len(sizes)
    wanted = max(MARGIN * residual * MATCHED_ROWS / len(sizes), least)
    wanted = min(wanted, max(8.0 * np.sort(sizes)[-2], least))  # a lone large sample adds no more
    count = max(int(min(wanted / least, sizes.min() / wanted) ** 2), 1)
    return count, np.minimum(sizes // count, math.ceil(wanted / math.sqrt(count)))


def _missed_table(kernel: Kernel, features: FeatureMap, block: Table, bins: Bins) -> Array:
    """[bin, bin] sums of the kernel that the features miss, plus a constant."""
    points = features.embed(block)
    whole = _door.group_sums(centred_points(kernel, block), bins.sizes)[0]
    own = np.add.reduceat(features.squared_norms(points), np.cumsum(bins.sizes) - bins.sizes)
    explained = _nystrom_mmd.products(features.whiten(features.sums(points, bins.sizes)), own)
    # No statistic sees the constant, but the tolerance for ties then has the kernel's scale.
    pairs = np.outer(bins.sizes, bins.sizes) - np.diag(bins.sizes)
    size = np.abs(whole / np.maximum(pairs, 1)).max()
    return whole - explained + size * pairs


def mmd_test(
    kernel: Kernel, samples: Sequence[Table], null: Null, share: float, rng: np.random.Generator
) -> Verdict:
    """`share` is this kernel's part of the pairs that the blocks may take."""
    sizes = np.array([sample.n_rows for sample in samples])

    def pairs(rank: int, residual: float) -> float:
        count, rows = _plan_blocks(sizes, residual * math.sqrt(share))
        return float(sizes.sum()) * rank + count * float(rows.sum()) ** 2 / 2

    features, residual = _choose_features(kernel, samples, MMD_RANKS, pairs, rng)
    count, rows = _plan_blocks(sizes, residual * math.sqrt(share))
    if (rows == sizes).all():
        return _exact_mmd.test(kernel, samples, null, rng)
    explained = _nystrom_mmd.test(features, samples, _half_level(null), rng)

    # Every block is cut into the same bins, so their tables add up and are permuted as one.
    permutation = _half_level(null if isinstance(null, Permutation) else Permutation())
    bins = plan_bins(rows, permutation.bins)
    drawn = [
        start + draw_rows(size, count * each, rng).reshape(count, each)
        for start, size, each in zip(np.cumsum(sizes) - sizes, sizes, rows, strict=True)
    ]
    jobs = (
        (kernel, features, pool(samples, block, later=True), bins)
        for block in np.concatenate(drawn, axis=1)
    )
    table = add_up(_missed_table, jobs, count, "block sums") / count
    missed = permute_bins(table[None], bins, rounding(features.landmarks), permutation, rng)
    return _combine(
        explained, missed, null, rank=features.rank, residual=residual, blocks=count,
        block_rows=tuple(rows.tolist()),
    )  # fmt: skip


def hsic_test(
    kernels: Sequence[Kernel],
    variables: Sequence[Table],
    null: Null | None,
    most_rows: int,
    rng: np.random.Generator,
) -> Verdict:
    """The block is one exact test, of the whole kernels on at most `most_rows` random rows."""
    n = variables[0].n_rows

    def block_rows(residual: float) -> int:
        return int(min(max(2 * MARGIN * residual * MATCHED_ROWS, BLOCK_ROWS), most_rows))

    def pairs(rank: int, residual: float) -> float:
        return n * rank * (1 + rank / 16) + block_rows(residual) ** 2

    chosen = [
        _choose_features(kernel, [table], HSIC_RANKS, pairs, rng)
        for kernel, table in zip(kernels, variables, strict=True)
    ]
    maps, residuals = zip(*chosen, strict=True)
    explained = _nystrom_hsic.test(maps, variables, _half_level(null), rng)
    rows = draw_rows(n, block_rows(max(residuals)), rng)
    block = [table.rows(rows) for table in variables]
    exact = _exact_hsic.test(kernels, block, _half_level(null) or "auto", rng)
    missed = exact.statistic - _nystrom_hsic.statistic(_nystrom_hsic.moments(maps, block), True)
    used = null or (exact if explained.exact_level else explained).null
    return _combine(
        explained, exact._replace(statistic=missed), used, rank=tuple(one.rank for one in maps),
        residual=residuals, blocks=1, block_rows=(len(rows),),
    )  # fmt: skip
