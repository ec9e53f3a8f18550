"""Past the exact method's limit: Nyström features of all rows, and a block test of what they miss.

The missed kernel R is as much smaller than the centred kernel K as the landmarks are good. A test
of R on m rows has the noise of a test of K on m·‖K‖/‖R‖ rows, so the residual sets both the rank
and the size of the blocks. The two statistics add up to an unbiased one of K itself.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._data import Table, deferred, pooled_rows
from kstat._engine import Points, rounding
from kstat._features.landmarks import FeatureMap, fit_features
from kstat._linalg import matmul
from kstat._statistics.centring import u_centre, u_centre_table
from kstat._statistics.features import feature_moments, labelled_feature_table, table_of_features
from kstat._statistics.intervals import Spread, bin_spread, spread_of_sum
from kstat._statistics.mmd import Bins, bin_statistic
from kstat._utils import Array, generator
from kstat._utils.sampling import draw_rows
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points
from kstat.methods._base import BinSums, Kernels, Method, Outcome, Tables
from kstat.methods._exact import Exact
from kstat.methods._nystrom import NULLS, Nystrom, hsic_of_features, mmd_of_features
from kstat.nulls import Null, Permutation
from kstat.nulls._bins import permute_bins, plan_bins
from kstat.nulls._kinds import choose_null
from kstat.nulls._pvalues import Calibration, bonferroni
from kstat.nulls._units import Binning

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

    kernel: Kernel

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(table).astype(np.float32)


def _residual(features: FeatureMap, table: Table) -> float:
    """‖R‖/‖K‖, on rows other than those that the landmarks were chosen from."""
    points = features.embed(table)
    values, whole = features(points), _engine.matrix(points, points)[0]
    missed = whole - matmul(values, values)
    if np.trace(missed) <= 1e-5 * np.trace(whole):
        return 0.0
    part, everything = (math.sqrt(u_centre(block)[1][0].sum()) for block in (missed, whole))
    return part / everything if part < everything else 1.0


def _choose_features(
    kernel: Kernel,
    tables: Tables,
    ranks: Sequence[int],
    cost: Callable[[int, float], float],
    rng: Generator,
) -> tuple[FeatureMap, float]:
    """Double the rank while that lowers cost(rank, residual). Also returns the residual."""
    held_out = pooled_rows(
        tables, draw_rows(sum(table.n_rows for table in tables), HELD_OUT_ROWS, rng)
    )
    kernel = _Single(kernel) if kernel._reads_ranks else kernel
    tried: list[tuple[float, FeatureMap, float]] = []
    for rank in ranks:
        features = fit_features(kernel, tables, rank, TOLERANCE, rng)
        residual = _residual(features, held_out)
        tried.append((cost(rank, residual), features, residual))
        hopeless = len(tried) > 2 and tried[-1][0] > tried[-2][0] > tried[-3][0]
        if hopeless or cost(2 * rank, 0.0) >= min(one[0] for one in tried):
            break
    return min(tried, key=lambda one: one[0])[1:]


def half_level(null: Any) -> Any:
    """Each part has half of the level, so it needs twice the resamples to reach as small a p."""
    if isinstance(null, Permutation):
        return dataclasses.replace(null, n_resamples=2 * null.n_resamples + 1)
    return null


def _outcome(
    estimator: str,
    statistic: float,
    parts: Sequence[Calibration],
    null: Null,
    spread: Spread | None,
    **details: Any,
) -> Outcome:
    """One p-value by Bonferroni's rule, which holds however the two parts depend on each other."""
    both = bonferroni(parts)
    details["feature_pvalue"], details["block_pvalue"] = both.own_pvalues
    test = Calibration(statistic, both.pvalue, both.log_pvalue, null, both.exact_level)
    return Outcome(NAME, estimator, statistic, test, spread, details=details)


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
    whole = _engine.group_sums(centred_points(kernel, block), bins.sizes)[0]
    own = np.add.reduceat(features.squared_norms(points), np.cumsum(bins.sizes) - bins.sizes)
    explained = table_of_features(features.whiten(features.sums(points, bins.sizes)), own)
    # No statistic sees the constant, but the tolerance for ties then has the kernel's scale.
    pairs = np.outer(bins.sizes, bins.sizes) - np.diag(bins.sizes)
    size = np.abs(whole / np.maximum(pairs, 1)).max()
    return whole - explained + size * pairs


def _too_many_rows(what: str) -> ValueError:
    return ValueError(
        f"method='auto' has no estimate of {what} for this many rows; "
        "pass method='exact', or method=Nystrom(rank) from kstat.methods"
    )


@dataclasses.dataclass(frozen=True)
class FeaturesAndBlocks(Method):
    share: float  # each candidate kernel's part of the pairs that the blocks may take
    most_rows: int  # in the block of HSIC

    _keeps_units = True

    def _mmd2(self, kernel: Kernel, samples: Tables, unbiased: bool, rng: Any) -> float:
        if not unbiased:
            raise _too_many_rows("the biased MMD²")
        return self._mmd_test(kernel, samples, Permutation(1), generator(rng)).statistic

    def _hsic(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        if not unbiased:
            raise _too_many_rows("the biased HSIC")
        return self._hsic_test(kernels, variables, "gamma", generator(rng)).statistic

    def _cka(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        raise _too_many_rows("CKA")

    def _plan(
        self, kernel: Kernel, samples: Tables, rng: Generator
    ) -> tuple[FeatureMap, float, int, Array]:
        """The features, their residual, the number of blocks, and each sample's rows in one."""
        sizes = np.array([sample.n_rows for sample in samples])

        def pairs(rank: int, residual: float) -> float:
            count, rows = _plan_blocks(sizes, residual * math.sqrt(self.share))
            return float(sizes.sum()) * rank + count * float(rows.sum()) ** 2 / 2

        features, residual = _choose_features(kernel, samples, MMD_RANKS, pairs, rng)
        count, rows = _plan_blocks(sizes, residual * math.sqrt(self.share))
        return features, residual, count, rows

    def _bin_sums(
        self, kernel: Kernel, samples: Tables, binning: Binning, rng: Generator
    ) -> list[BinSums]:
        """The rows of the one block are drawn blind to their bins, which leaves the level exact."""
        bins, of_row, found = binning.bins, binning.of_row, []
        for one in kernel._members:
            features, _, count, rows = self._plan(one, samples, rng)
            explained = labelled_feature_table(features, samples, of_row, rng)
            drawn = draw_rows(len(of_row), int(math.sqrt(count) * rows.sum()), rng)
            drawn = drawn[np.argsort(of_row[drawn], kind="stable")]
            met, sizes = np.unique(of_row[drawn], return_counts=True)
            some, missed = Bins(bins.groups[met], sizes, met), np.zeros_like(explained)
            table = _missed_table(one, features, pooled_rows(samples, drawn), some)
            missed[np.ix_(met, met)] = u_centre_table(table, sizes)
            statistic = bin_statistic(explained, bins)
            if len(some.group_sizes) == len(samples) and some.group_sizes.min() > 1:
                statistic += bin_statistic(table, some)
            tables = np.stack([explained, missed])
            found.append(
                BinSums(NAME, "unbiased MMD²", tables, statistic, rounding(features.landmarks))
            )
        return found

    def _whole_rows(self, kernel: Kernel, variable: Table, rng: Generator) -> list[Points]:
        return Nystrom(HSIC_RANKS[1])._whole_rows(kernel, variable, rng)

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        null = choose_null(null, NULLS, "mmd_test") or Permutation()
        sizes = np.array([sample.n_rows for sample in samples])
        features, residual, count, rows = self._plan(kernel, samples, rng)
        if (rows == sizes).all():
            return Exact()._mmd_test(kernel, samples, null, rng)
        explained, spread = mmd_of_features(features, samples, half_level(null), rng)

        # Every block is cut into the same bins, so their tables add up and are permuted as one.
        permutation = half_level(null if isinstance(null, Permutation) else Permutation())
        bins = plan_bins(rows, permutation.bins)
        drawn = [
            start + draw_rows(size, count * each, rng).reshape(count, each)
            for start, size, each in zip(np.cumsum(sizes) - sizes, sizes, rows, strict=True)
        ]
        jobs = ((kernel, features, deferred(samples, block), bins) for block in np.hstack(drawn))
        table = samples[0].add_up(_missed_table, jobs, count, "block sums") / count
        missed = permute_bins(table[None], bins, rounding(features.landmarks), permutation, rng)
        return _outcome(
            "unbiased MMD²", explained.observed + missed.observed, [explained, missed], null,
            spread_of_sum(spread, bin_spread(table, bins)), rank=features.rank, residual=residual,
            blocks=count, block_rows=tuple(rows.tolist()),
        )  # fmt: skip

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        """The block is one exact test, of the whole kernels on some random rows."""
        null, n = choose_null(null, NULLS, "hsic_test"), variables[0].n_rows
        most_rows = max(min(self.most_rows, int(MATCHED_ROWS * math.sqrt(self.share))), 4)

        def block_rows(residual: float) -> int:
            return int(min(max(2 * MARGIN * residual * MATCHED_ROWS, BLOCK_ROWS), most_rows))

        def pairs(rank: int, residual: float) -> float:
            return n * rank * (1 + rank / 16) + block_rows(residual) ** 2

        chosen = [
            _choose_features(kernel, [table], HSIC_RANKS, pairs, rng)
            for kernel, table in zip(kernels, variables, strict=True)
        ]
        maps, residuals = zip(*chosen, strict=True)
        explained, statistic = hsic_of_features(maps, variables, half_level(null), rng)

        rows = draw_rows(n, block_rows(max(residuals)), rng)
        block = [table.rows(rows) for table in variables]
        exact = Exact()._hsic_test(kernels, block, half_level(null) or "auto", rng)
        statistic += exact.statistic - feature_moments(maps, block).hsic()
        used = null or (exact.calibration if explained.exact_level else explained).null
        return _outcome(
            "unbiased HSIC", statistic, [explained, exact.calibration], used, None,
            rank=tuple(one.rank for one in maps), residual=residuals, blocks=1,
            block_rows=(len(rows),),
        )  # fmt: skip
