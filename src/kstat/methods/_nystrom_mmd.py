"""MMD on Nyström features: one pass sums the kernel against the landmarks, by bin."""

from collections.abc import Sequence

import numpy as np

from kstat._input import Table
from kstat._points import Array
from kstat._result import Verdict
from kstat.gram import _door
from kstat.methods import _exact_mmd
from kstat.methods._chunks import add_up, deal, spans
from kstat.methods._feature_moments import Moments, chunk_moments, origin
from kstat.methods._landmarks import FeatureMap
from kstat.nulls import Null, Permutation
from kstat.nulls._bins import Bins, plan_bins
from kstat.nulls._centred import rounding
from kstat.nulls._limit import Summary
from kstat.nulls._samples import approximate_bins, permute_bins

# Leaving out each row's pair with itself takes Σ‖φ‖², at rank² a row. That sum is 1/n of the whole
# and close to Σk(x, x), so some random rows estimate the gap, without bias and with an error of a
# few percent of the null's spread.
PROBE_ROWS = 1024
ALL_PROBED = 8192  # pooled rows


def chunk_sums(features: FeatureMap, chunk: Table, counts: Array, seed: int) -> Array:
    """[bin, landmark + 2]: Σ k(landmark, x) over each bin's rows, and two parts of Σ‖φ‖².

    counts[0] rows of the chunk are drawn as each bin's probes, and counts[1] as its other rows. The
    parts are Σ guess(x) over both, and Σ (‖φ(x)‖² − guess(x)) over the probes. A pure function,
    whose results add up over chunks.
    """
    points = features.embed(chunk)[np.random.default_rng(seed).permutation(chunk.n_rows)]
    sums = np.zeros((*counts.shape, features.rank + 2))
    sizes = counts[counts > 0]
    starts, probed = np.cumsum(sizes) - sizes, counts[0] > 0
    sums[counts > 0, :-2] = features.sums(points, sizes)
    if not features.is_stationary:  # a constant guess would add nothing
        sums[counts > 0, -2] = np.add.reduceat(_door.paired(points, points)[0], starts)
    if probed.any():
        norms = features.squared_norms(points[: counts[0].sum()])
        sums[0, probed, -1] = np.add.reduceat(norms, starts[: probed.sum()])
        sums[0, :, -1] -= sums[0, :, -2]
    return sums.sum(axis=0)


def bin_table(
    features: FeatureMap, samples: Sequence[Table], bins: Bins, rng: np.random.Generator
) -> tuple[Array, Array]:
    """[bin, bin] sums of φ(x)·φ(y) without x = y, and each bin's sum that was left out."""
    probes = bins.sizes
    if (n := bins.sizes.sum()) > ALL_PROBED:
        shares = np.maximum(bins.sizes / n, 1 / len(bins.sizes))
        probes = np.minimum(bins.sizes, np.ceil(PROBE_ROWS * shares)).astype(np.int64)
    sizes = np.stack([probes, bins.sizes - probes])
    parts = []
    for group, sample in enumerate(samples):
        runs = spans([sample])
        dealt = deal(sizes[:, bins.groups == group], [run.stop - run.start for run in runs], rng)
        jobs = (
            (features, sample.rows(run, later=True), counts, int(rng.integers(2**63)))
            for run, counts in zip(runs, dealt, strict=True)
        )
        parts.append(add_up(chunk_sums, jobs, len(runs)))
    sums = np.concatenate(parts)
    own = sums[:, -2] + sums[:, -1] * (bins.sizes / probes)
    return products(features.whiten(sums[:, :-2]), own), own


def products(sums: Array, own: Array) -> Array:
    """The table of `bin_table`, from each bin's Σφ and Σ‖φ‖²."""
    return _door.matmul(sums, sums) - np.diag(own)


def statistic(
    features: FeatureMap, samples: Sequence[Table], unbiased: bool, rng: np.random.Generator
) -> float:
    m, n = (sample.n_rows for sample in samples)
    table, own = bin_table(
        features, samples, Bins(np.arange(2), np.array([m, n]), np.zeros(2)), rng
    )
    return _exact_mmd.mmd2_from_sums(table, m, n, None if unbiased else own)


def _pooled_summary(features: FeatureMap, samples: Sequence[Table]) -> Summary:
    origins = [origin(features, samples[0])]
    jobs = [
        ([features], origins, [one.rows(run, later=True)])
        for one in samples
        for run in spans([one])
    ]
    return Moments(add_up(chunk_moments, jobs, len(jobs)), [features], origins).summary(0)


def test(
    features: FeatureMap, samples: Sequence[Table], null: Null, rng: np.random.Generator
) -> Verdict:
    sizes = np.array([sample.n_rows for sample in samples])
    bins = plan_bins(sizes, null.bins if isinstance(null, Permutation) else "auto")
    table, _ = bin_table(features, samples, bins, rng)
    if isinstance(null, Permutation):
        return permute_bins(table[None], bins, rounding(features.landmarks), null, rng)
    return approximate_bins(table, bins, _pooled_summary(features, samples), null)
