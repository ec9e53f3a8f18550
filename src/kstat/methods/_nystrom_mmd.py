"""MMD on Nyström features: one pass sums the kernel against the landmarks, by bin."""

from collections.abc import Sequence

import numpy as np

from kstat._input import Table
from kstat._points import Array
from kstat._result import Verdict
from kstat.gram import _door
from kstat.methods import _exact_mmd
from kstat.methods._chunks import add_up, deal, spans
from kstat.methods._feature_moments import Moments, Summary, chunk_moments, origin, tail
from kstat.methods._landmarks import FeatureMap
from kstat.nulls import Null, Permutation
from kstat.nulls._bins import Bins, plan_bins
from kstat.nulls._centred import rounding
from kstat.nulls._tail import Spectrum

# Leaving out each row's pair with itself takes Σ‖φ‖², at rank² a row. That sum is 1/n of the whole,
# so this many random rows estimate it, without bias and with an error far below the null's spread.
PROBE_ROWS = 4096


def chunk_sums(features: FeatureMap, chunk: Table, counts: Array, seed: int) -> Array:
    """[output, bin, landmark + 1]: Σ k(landmark, x) over each bin's rows, then Σ‖φ‖² of its probes.

    counts[0] rows of the chunk are drawn as each bin's probes, and counts[1] as its other rows.
    A pure function, whose results add up over chunks.
    """
    points = features.embed(chunk)[np.random.default_rng(seed).permutation(chunk.n_rows)]
    sums = np.zeros((points.n_outputs, *counts.shape, features.rank + 1))
    sums[:, counts > 0, :-1] = features.sums(points, counts[counts > 0])
    if (probes := counts[0][counts[0] > 0]).size:
        norms = features.squared_norms(points[: probes.sum()])
        sums[:, 0, counts[0] > 0, -1] = np.add.reduceat(norms, np.cumsum(probes) - probes, axis=1)
    return sums.sum(axis=1)


def bin_table(
    features: FeatureMap, samples: Sequence[Table], bins: Bins, rng: np.random.Generator
) -> tuple[Array, Array]:
    """[output, bin, bin] sums of φ(x)·φ(y) without x = y, and the [output, bin] sums left out."""
    share = PROBE_ROWS / bins.sizes.sum()
    least = max(PROBE_ROWS // (4 * len(bins.sizes)), 1)
    probes = np.minimum(bins.sizes, np.maximum(np.ceil(share * bins.sizes), least)).astype(np.int64)
    sizes = np.stack([probes, bins.sizes - probes])
    parts = []
    for group, sample in enumerate(samples):
        runs = spans([sample])
        dealt = deal(sizes[:, bins.groups == group], [run.stop - run.start for run in runs], rng)
        jobs = (
            (features, sample.rows(run), counts, int(rng.integers(2**63)))
            for run, counts in zip(runs, dealt, strict=True)
        )
        parts.append(add_up(chunk_sums, jobs, len(runs)))
    sums = np.concatenate(parts, axis=1)
    own = sums[:, :, -1] * (bins.sizes / probes)
    return products(features.whiten(sums[:, :, :-1]), own), own


def products(sums: Array, own: Array) -> Array:
    """The table of `bin_table`, from each bin's Σφ and Σ‖φ‖²."""
    table = np.stack([_door.matmul(one, one) for one in sums])
    np.einsum("oii->oi", table)[...] -= own
    return table


def statistic(
    features: FeatureMap, samples: Sequence[Table], unbiased: bool, rng: np.random.Generator
) -> float:
    m, n = (sample.n_rows for sample in samples)
    table, own = bin_table(
        features, samples, Bins(np.arange(2), np.array([m, n]), np.zeros(2)), rng
    )
    return _exact_mmd.mmd2_from_sums(table[0], m, n, None if unbiased else own[0])


def _pooled_summary(features: FeatureMap, samples: Sequence[Table]) -> Summary:
    origins = [origin(features, samples[0])]
    jobs = [([features], origins, [one.rows(run)]) for one in samples for run in spans([one])]
    return Moments(add_up(chunk_moments, jobs, len(jobs)), [features], origins).summary(0)


def test(
    features: FeatureMap, samples: Sequence[Table], null: Null, rng: np.random.Generator
) -> Verdict:
    sizes = np.array([sample.n_rows for sample in samples])
    permutation = null if isinstance(null, Permutation) else Permutation(1)
    bins = plan_bins(sizes, permutation.bins)
    table, _ = bin_table(features, samples, bins, rng)
    verdict = _exact_mmd.permute_bins(table, bins, rounding(features.landmarks), permutation, rng)
    if null is permutation:
        return verdict
    n, groups = int(sizes.sum()), len(sizes)
    squares = float((sizes / (sizes - 1)).sum()) - n / (n - 1)
    labels = Summary(squares, groups - 1, Spectrum.flat(groups - 1))
    gamma = verdict.statistic / _exact_mmd._scale(sizes)
    return tail(verdict.statistic, gamma, n, _pooled_summary(features, samples), labels, null)
