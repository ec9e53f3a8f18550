"""Draw permutations, and count those that reach the observed statistic."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._engine.builds import shuffles
from kstat._utils import Array, progress_bar, spaced, thread_count
from kstat.nulls._kinds import Permutation
from kstat.nulls._pvalues import Calibration

ENOUGH_EXCEEDANCES = 100  # the p-value is then known to about 10%
LONG_RUN = 2e9  # terms in all resamples, about a second: shorter runs are not stopped early
LOOKUP_TERMS = 0.5  # the cost of one lookup of a sum of 4 × 4 entries
SPARSE_SHARE = 0.25  # of the rows: if no more differ from the commonest, only they are placed
BATCH_TERMS = 5e7  # per thread, between checks for Ctrl-C


class Pools(NamedTuple):
    """Places that trade among themselves: `members`, cut at `ends`."""

    members: Array
    ends: Array
    lengths: Array | None = None  # for each pool: a member brings this many places along

    @staticmethod
    def of(*pools: Array) -> "Pools":
        return Pools(np.concatenate([np.zeros(0, int), *pools]), np.cumsum([*map(len, pools)]))


def draw_seeds(count: int, rng: Generator) -> Array:
    """One for each move. Sums over the same pools make the same move from the same seed."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


def until_enough(reached: Array) -> Array:
    """Cut at the deciding draw, so that the batches, and the threads, leave no trace."""
    hits = np.flatnonzero(reached)
    return (
        reached if len(hits) < ENOUGH_EXCEEDANCES else reached[: hits[ENOUGH_EXCEEDANCES - 1] + 1]
    )


def resampled_pvalue(reached: Array) -> float:
    return (1 + int(reached.sum())) / (1 + len(reached))


class Resampler(NamedTuple):
    """A sum over places, each of which moves only within its pool, or not at all."""

    job: shuffles.Shuffled
    pools: Pools
    terms: float  # the cost of one draw

    def _run(self, pools: Pools, seeds: Array, threads: int) -> Array:
        members, ends = pools.members.astype(np.int32), pools.ends.astype(np.int64)
        return self.job.run(members, ends, seeds, threads, pools.lengths)

    def observed(self) -> float:
        """By the same arithmetic as the draws."""
        return float(self._run(Pools.of(), np.zeros(1, np.uint64), 1)[0])

    def draw(self, seeds: Array, stop_at: float | None = None) -> Array:
        """With `stop_at`, ends once the sum has reached it often enough."""
        count = len(seeds)
        terms = self.terms + min(4 * self.job.size, 4 * self.terms + 1)
        threads = thread_count() if terms * count > 1e6 else 1
        batch = threads * math.ceil(BATCH_TERMS / terms)
        batches: list[Array] = []
        done = reached = 0
        with progress_bar("permutations") as report:
            while done < count and reached < ENOUGH_EXCEEDANCES:
                size = batch if stop_at is None else min(batch, done + 2 * ENOUGH_EXCEEDANCES)
                batches.append(self._run(self.pools, seeds[done : done + size], threads))
                done += len(batches[-1])
                reached += 0 if stop_at is None else int((batches[-1] >= stop_at).sum())
                report(done / count)
        draws = np.concatenate(batches)
        return draws if stop_at is None else draws[: len(until_enough(draws >= stop_at))]

    def calibrate(
        self,
        tolerance: float,
        null: Permutation,
        rng: Generator,
        *,
        stop_early: bool = False,
        **details: Any,
    ) -> Calibration:
        """Ties within `tolerance` count against rejection."""
        observed = self.observed()
        stop_early |= self.terms * null.n_resamples > LONG_RUN
        draws = self.draw(
            draw_seeds(null.n_resamples, rng), observed - tolerance if stop_early else None
        )
        pvalue = resampled_pvalue(draws >= observed - tolerance)
        return Calibration(observed, pvalue, math.log(pvalue), null, True, draws, details)


def relabelled(labels: Array, pools: Pools, seeds: Array) -> Array:
    """[move, place]: the label that each place is given."""
    job = shuffles.Relabelled(labels.astype(np.int32))
    Resampler(job, pools, 0.0)._run(pools, seeds, thread_count() if len(seeds) > 256 else 1)
    return np.asarray(job.found)


def table_resampler(table: Array, weights: Array, pools: Sequence[Array]) -> Resampler:
    """Σ weights[i, j]·table[π(i), π(j)] over the first len(weights) places; both symmetric."""
    count, lookups = len(weights), len(table) * (len(table) + 32) * LOOKUP_TERMS / 32
    if lookups < count * count / 2 and (weights == weights[0, 0]).all():
        scaled = np.multiply(table, weights[0, 0], order="C")
        return Resampler(shuffles.SubsetSum(scaled, count), Pools.of(*pools), lookups)
    folded = np.triu(weights) + np.triu(weights, 1)
    used = folded != 0
    ends = np.where(used.any(axis=1), count - used[:, ::-1].argmax(axis=1), 0)
    terms = float(np.maximum(ends - np.arange(count), 0).sum())
    job = shuffles.TableProduct(np.ascontiguousarray(table), folded, ends.astype(np.int64))
    return Resampler(job, Pools.of(*pools), terms)


def _unusual_rows(features: Array) -> tuple[Array, Array]:
    """The rows that differ from the one that most are, if most are one; and that row."""
    some = features[spaced(len(features), 65)]
    common = np.sort(some, axis=0)[len(some) // 2]
    gaps = np.abs(features - common).max(axis=1)
    return np.flatnonzero(gaps > 1e-9 * gaps.max()), common


def feature_resampler(left: Array, right: Array, pools: Pools | None = None) -> Resampler:
    """Σ (left[i]·left[j])(right[π(i)]·right[π(j)]) over i ≠ j, for at most 16 centred features."""
    n, each = len(left), max(left.shape[1], 4) * max(right.shape[1], 4) / 2
    choices = [(*_unusual_rows(a), a, b) for a, b in ((left, right), (right, left))]
    rare, common, a, b = min(choices, key=lambda choice: len(choice[0]))
    if pools or not 0 < len(rare) <= SPARSE_SHARE * n:
        job: shuffles.Shuffled = shuffles.FeatureProduct(left, right)
        return Resampler(job, pools or Pools.of(np.arange(n)), n * each)
    order = np.r_[rare, np.delete(np.arange(n), rare)]
    job = shuffles.SparseFeatureProduct(a[rare], common, b[order])
    return Resampler(job, Pools.of(np.arange(n)), len(rare) * each)


def joint_resampler(tables: Array) -> Resampler:
    """dHSIC of [variable, row, row] kernel values, with each variable shuffled separately."""
    d, n, _ = tables.shape
    pools = Pools.of(*np.arange((d - 1) * n).reshape(-1, n))
    return Resampler(shuffles.JointProduct(tables), pools, (d - 1) * n * (n / 2 + 20))


def stratified_resampler(a: Array, b: Array, sizes: Array, *weights: Array) -> Resampler:
    """Of [feature, row] values within strata; kstat_ext/shuffles.pyx says what is summed."""
    ends, n = np.cumsum(sizes), a.shape[1]
    job = shuffles.StratifiedProduct(a.T.copy(), b.T.copy(), ends, *weights)
    return Resampler(job, Pools(np.arange(n), ends), n * (len(a) * len(b) + 8.0))
