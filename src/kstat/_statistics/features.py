"""Sums over the Nyström features of rows read a chunk at a time: by bin, and their moments."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._data import Table, deferred, pooled_rows, spans
from kstat._engine import Operation, Points, rounding
from kstat._features.landmarks import FeatureMap
from kstat._features.nystrom import SLAB_ROWS
from kstat._linalg import matmul, principal_axes
from kstat._statistics.centring import u_from_double
from kstat._statistics.hsic import alignment
from kstat._statistics.mmd import Bins
from kstat._statistics.spectrum import Summary, block_spectrum
from kstat._utils import Array, require_memory, spaced
from kstat._utils.sampling import deal, draw_rows

# Leaving out each row's pair with itself takes Σ‖φ‖², at rank² a row. That sum is 1/n of the whole
# and close to Σk(x, x), so some random rows estimate the gap, without bias and with an error of a
# few percent of the null's spread.
PROBE_ROWS = 1024
ALL_PROBED = 8192  # pooled rows


def _origin(features: FeatureMap, table: Table) -> Array:
    """A point near the mean of the features. Moments about it cancel little."""
    some = table.rows(slice(None, None, max(table.n_rows // 256, 1)))
    return features(features.embed(some)).mean(axis=0)


def _chunk_moments(
    maps: Sequence[FeatureMap], origins: Sequence[Array], chunks: Sequence[Table]
) -> Array:
    """Σ zzᵀ over the rows, where z is 1, then each variable's φ − origin and its squared norm."""
    embedded = [one.embed(chunk) for one, chunk in zip(maps, chunks, strict=True)]
    width = 1 + sum(one.rank + 1 for one in maps)
    total = np.zeros((width, width))
    for start in range(0, chunks[0].n_rows, SLAB_ROWS):
        z = np.ones((width, min(SLAB_ROWS, chunks[0].n_rows - start)))
        at = 1
        for one, centre, points in zip(maps, origins, embedded, strict=True):
            own = z[at : at + one.rank]
            np.subtract(one.transposed(points[start : start + SLAB_ROWS]), centre[:, None], out=own)
            np.einsum("fi,fi->i", own, own, out=z[at + one.rank])
            at += one.rank + 1
        total += matmul(z, z)
    return total


class FeatureMoments:
    """The sums of `_chunk_moments`, moved to the exact means."""

    def __init__(self, sums: Array, maps: Sequence[FeatureMap], origins: Sequence[Array]) -> None:
        self.n = round(sums[0, 0])
        self._places: list[slice] = []
        self._noise = [
            100 * rounding(one.landmarks) * float((centre * centre).sum())
            for one, centre in zip(maps, origins, strict=True)
        ]
        shift, at = np.eye(len(sums)), 1
        for one in maps:
            own = slice(at, at + one.rank)
            mean = sums[0, own] / self.n
            shift[own, 0] = -mean
            shift[own.stop, 0], shift[own.stop, own] = (mean * mean).sum(), -2 * mean
            self._places.append(own)
            at = own.stop + 1
        self._sums = matmul(matmul(shift, sums), shift)
        # A variable that does not vary is left with the rounding of its own offset.
        self._varies = [
            self._sums[0, own.stop] > noise * rounding(one.landmarks) * self.n
            for own, noise, one in zip(self._places, self._noise, maps, strict=True)
        ]

    def inner(self, a: int, b: int, unbiased: bool = True) -> float:
        """The inner product of two variables' U-centred matrices, or of their centred ones."""
        if not (self._varies[a] and self._varies[b]):
            return 0.0
        left, right, n, sums = self._places[a], self._places[b], float(self.n), self._sums
        squares = float((sums[left, right] ** 2).sum())
        if not unbiased:
            return squares
        traces = sums[0, left.stop] * sums[0, right.stop]
        return float(u_from_double(n, squares, sums[left.stop, right.stop], traces))

    def hsic(self, unbiased: bool = True) -> float:
        return self.inner(0, 1, unbiased) / (self.n * (self.n - 3 * unbiased))

    def cka(self, unbiased: bool) -> float:
        return alignment(*(self.inner(a, b, unbiased) for a, b in ((0, 1), (0, 0), (1, 1))))

    def summary(self, a: int) -> Summary:
        own, square_sum = self._places[a], self.inner(a, a)
        if square_sum <= 1e-10 * self.inner(a, a, unbiased=False):
            square_sum = 0.0
        spectrum = block_spectrum(np.ascontiguousarray(self._sums[own, own]))
        return Summary(square_sum, float(self._sums[0, own.stop]), spectrum)

    def skewness_bound(self, a: int, summary: Summary) -> float:
        """On the skewness of one kernel value: E|A|³ ≤ (the top eigenvalue)·E‖φ‖⁴."""
        own = self._places[a]
        top = summary.spectrum.weights.max() * math.sqrt(self.inner(a, a, unbiased=False))
        return float(self.n * top * self._sums[own.stop, own.stop] / summary.square_sum**1.5)


def feature_moments(maps: Sequence[FeatureMap], *parts: Sequence[Table]) -> FeatureMoments:
    """Over the rows of all the parts, each of which has a table for every map."""
    origins = [*map(_origin, maps, parts[0])]
    jobs = [
        (maps, origins, [deferred([table], rows) for table in part])
        for part in parts
        for rows in spans(part)
    ]
    return FeatureMoments(parts[0][0].add_up(_chunk_moments, jobs, len(jobs)), maps, origins)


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


def _sums_by_label(features: FeatureMap, chunk: Table, labels: Array, count: int) -> Array:
    sizes, sums = np.bincount(labels, minlength=count), np.zeros((count, features.rank))
    points = features.embed(chunk)[np.argsort(labels, kind="stable")]
    sums[sizes > 0] = features.sums(points, sizes[sizes > 0])
    return sums


def labelled_feature_table(
    features: FeatureMap, samples: Sequence[Table], of_row: Array, rng: Generator
) -> Array:
    """The table of `feature_table`, for given bins. One mean stands for every row's ‖φ‖²."""
    sizes, starts = np.bincount(of_row), np.cumsum([sample.n_rows for sample in samples[:-1]])
    jobs = [
        (features, deferred([sample], run), labels[run], len(sizes))
        for sample, labels in zip(samples, np.split(of_row, starts), strict=True)
        for run in spans([sample])
    ]
    sums = features.whiten(samples[0].add_up(_sums_by_label, jobs, len(jobs)))
    probes = features.embed(pooled_rows(samples, draw_rows(len(of_row), ALL_PROBED, rng)))
    return table_of_features(sums, features.squared_norms(probes).mean() * sizes)


def leading_features(features: FeatureMap, table: Table, count: int) -> Points:
    """Under the linear kernel: every row's leading principal components."""
    some = features(features.embed(table.rows(spaced(table.n_rows, ALL_PROBED))))
    axes = principal_axes((some - some.mean(axis=0)).T.copy(), count, 1e-4)
    require_memory(64.0 * count * table.n_rows, f"the features of {table.label}")
    values = np.zeros((table.n_rows, max(len(axes), 1)))
    for run in spans([table]) if len(axes) else ():
        values[run] = features.combine(axes, features.embed(table.rows(run))).T
    return Points.metric(Operation.DOT, values - values.mean(axis=0))
