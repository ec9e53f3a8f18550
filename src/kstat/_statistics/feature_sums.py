"""The table of sums by bin for Nyström features, from one pass against the landmarks."""

from collections.abc import Sequence

import numpy as np

from kstat import _engine
from kstat._data import Table, deferred, spans
from kstat._features.landmarks import FeatureMap
from kstat._linalg import matmul
from kstat._statistics.mmd import Bins
from kstat._utils import Array
from kstat._utils.sampling import deal

# Leaving out each row's pair with itself takes Σ‖φ‖², at rank² a row. That sum is 1/n of the whole
# and close to Σk(x, x), so some random rows estimate the gap, without bias and with an error of a
# few percent of the null's spread.
PROBE_ROWS = 1024
ALL_PROBED = 8192  # pooled rows


def _chunk_sums(features: FeatureMap, chunk: Table, counts: Array, seed: int) -> Array:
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
        sums[counts > 0, -2] = np.add.reduceat(_engine.paired(points, points)[0], starts)
    if probed.any():
        norms = features.squared_norms(points[: counts[0].sum()])
        sums[0, probed, -1] = np.add.reduceat(norms, starts[: probed.sum()])
        sums[0, :, -1] -= sums[0, :, -2]
    return sums.sum(axis=0)


def feature_table(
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
            (features, deferred([sample], run), counts, int(rng.integers(2**63)))
            for run, counts in zip(runs, dealt, strict=True)
        )
        parts.append(sample.add_up(_chunk_sums, jobs, len(runs)))
    sums = np.concatenate(parts)
    own = sums[:, -2] + sums[:, -1] * (bins.sizes / probes)
    return table_of_features(features.whiten(sums[:, :-2]), own), own


def table_of_features(sums: Array, own: Array) -> Array:
    """The table of `feature_table`, from each bin's Σφ and Σ‖φ‖²."""
    return matmul(sums, sums) - np.diag(own)
