"""Draw permutations, and count those that reach the observed statistic."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._ext import shuffles
from kstat._options import progress_bar, thread_count
from kstat._points import Array
from kstat._result import Verdict
from kstat.nulls._kinds import Permutation

ENOUGH_EXCEEDANCES = 100  # the p-value is then known to about 10%
LONG_RUN = 2e9  # terms in all resamples, about a second: shorter runs are not stopped early
BATCH_TERMS = 5e7  # per thread, between checks for Ctrl-C


class Pools(NamedTuple):
    """Places that trade among themselves: `members`, cut at `ends`."""

    members: Array
    ends: Array

    @staticmethod
    def of(*pools: Array) -> "Pools":
        return Pools(np.concatenate([np.zeros(0, int), *pools]), np.cumsum([*map(len, pools)]))


class Resampler(NamedTuple):
    """A sum over `size` places, each of which moves only within its pool, or not at all."""

    job: shuffles.Shuffled
    size: int
    pools: Pools
    terms: float  # the cost of one draw
    n_outputs: int = 1

    def _run(self, pools: Pools, seeds: Array, threads: int) -> Array:
        members, ends = pools.members.astype(np.int32), pools.ends.astype(np.int64)
        out = np.empty((len(seeds), self.n_outputs))
        # Spare columns keep the threads' orders off each other's cache lines.
        orders = np.empty((threads, self.size + 32), np.int32)
        self.job.run(members, ends, seeds, orders, out, threads)
        return out

    def observed(self) -> Array:
        """By the same arithmetic as the draws."""
        return self._run(Pools.of(), np.zeros(1, np.uint64), 1)[0]

    def draw(self, count: int, rng: np.random.Generator, stop_at: float | None = None) -> Array:
        """[draw, output]. With `stop_at`, ends once output 0 has reached it often enough."""
        seeds = rng.integers(2**64, size=count, dtype=np.uint64)
        terms = self.terms + 4 * self.size
        threads = thread_count() if terms * count > 1e6 else 1
        batch = threads * math.ceil(BATCH_TERMS / terms)
        batches: list[Array] = []
        done = reached = 0
        with progress_bar("permutations") as report:
            while done < count and reached < ENOUGH_EXCEEDANCES:
                size = batch if stop_at is None else min(batch, done + 2 * ENOUGH_EXCEEDANCES)
                batches.append(self._run(self.pools, seeds[done : done + size], threads))
                done += len(batches[-1])
                reached += 0 if stop_at is None else int((batches[-1][:, 0] >= stop_at).sum())
                report(done / count)
        draws = np.concatenate(batches)
        if reached >= ENOUGH_EXCEEDANCES:
            # Cut at the deciding draw, so that the batches, and the threads, leave no trace.
            draws = draws[: np.flatnonzero(draws[:, 0] >= stop_at)[ENOUGH_EXCEEDANCES - 1] + 1]
        return draws

    def verdict(
        self,
        tolerance: float,
        null: Permutation,
        rng: np.random.Generator,
        *,
        hurry: bool = False,
        **details: Any,
    ) -> Verdict:
        """The permutation test of output 0. Ties within `tolerance` count against rejection."""
        observed = float(self.observed()[0])
        stop_early = hurry or self.terms * null.n_resamples > LONG_RUN
        draws = self.draw(null.n_resamples, rng, observed - tolerance if stop_early else None)[:, 0]
        pvalue = (1 + int((draws >= observed - tolerance).sum())) / (1 + len(draws))
        return Verdict(observed, pvalue, math.log(pvalue), null, True, draws, details)


def table_resampler(tables: Array, weights: Array, pools: Sequence[Array]) -> Resampler:
    """Σ weights[i, j]·tables[t, π(i), π(j)] over the first len(weights) places; both symmetric."""
    folded = np.triu(weights) + np.triu(weights, 1)
    used = folded != 0
    ends = np.where(used.any(axis=1), len(weights) - used[:, ::-1].argmax(axis=1), 0)
    terms = float(np.maximum(ends - np.arange(len(ends)), 0).sum())
    job = shuffles.TableProduct(np.ascontiguousarray(tables), folded, ends.astype(np.int64))
    return Resampler(job, tables.shape[1], Pools.of(*pools), terms * len(tables), len(tables))


def feature_resampler(left: Array, right: Array) -> Resampler:
    """Σ (left[i]·left[j])(right[π(i)]·right[π(j)]) over i ≠ j, for at most 16 features each."""
    left, right = (np.pad(f, [(0, 0), (0, -f.shape[1] % 4)]).copy() for f in (left, right))
    terms = len(left) * left.shape[1] * right.shape[1] / 2
    return Resampler(
        shuffles.FeatureProduct(left, right), len(left), Pools.of(np.arange(len(left))), terms
    )
