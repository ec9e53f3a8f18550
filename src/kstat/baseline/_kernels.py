"""A kernel's sums over the reference, and the null law of MMD² for a window of any size."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc

from kstat import _engine
from kstat._data import Table
from kstat._engine import Moment, Points
from kstat._linalg import by_bin
from kstat._statistics.centring import centre, u_centre_table
from kstat._statistics.effects import PROBED_ROWS, Shape
from kstat._statistics.intervals import Spread
from kstat._utils import Array
from kstat.kernels import Kernel
from kstat.nulls._limit import permutation_skewness
from kstat.nulls._tail import spectra_log_tail

MOMENT_ROWS = 4096
JUMPS = 2.0  # times the skewness that close pairs add, since they come one at a time


class Measured(NamedTuple):
    """Each window's MMD²; and each row, with its mean kernel value in its window and across."""

    mmd2: Array
    points: Points
    within: Array
    across: Array


class KernelSummary:
    """`rows` are in random order. `mean` is that of the kernel over their distinct pairs."""

    def __init__(
        self, kernel: Kernel, rows: Table, mean: float | None = None, *, single: bool = False
    ) -> None:
        self.kernel, self._single, self.m = kernel._centred(rows), single, rows.n_rows
        self.points = self.embed(rows)
        if mean is None:
            mean = _engine.group_sums(self.points, np.array([self.m])).item() / math.perm(self.m, 2)
        (centred,), _ = centre(self.points[:MOMENT_ROWS])
        self.mean, count = mean, len(centred.offsets)
        squares = centred.square_sum / (count * (count - 3))
        self._top = self._cubes = self._jumps = 0.0
        if squares:
            spectrum = centred.spectrum
            self._top = float(spectrum.weights[spectrum.counts > 0].max().clip(1e-3, 1))
            self._cubes = min(max(spectrum.power_sum(3), self._top**3), self._top)
            self._jumps = centred.cube_sum / centred.square_sum**1.5 * count
        self.shape = Shape(centred.trace / (count - 1), squares, self._cubes * squares**1.5)

    def embed(self, table: Table) -> Points:
        points = self.kernel._embed(table)
        return points.astype(np.float32) if self._single else points

    def measure(self, points: Points, sizes: Array) -> Measured:
        """Of consecutive windows."""
        stops = np.cumsum(sizes)
        regions = _engine.triangles(stops - sizes, stops)
        within = _engine.moments(points, [Moment(mirrored=True)], regions=regions)[0]
        within /= (sizes - 1).repeat(sizes)
        across = _engine.moments(self.points, [Moment()], points)[0] / self.m
        mmd2 = np.add.reduceat(within - 2 * across, stops - sizes) / sizes + self.mean
        return Measured(mmd2, points, within, across)

    def _null(self, sizes: Array) -> tuple[Array, Array]:
        """The deviation and skewness over all permutations, had they the reference's moments."""
        m, n = float(self.m), sizes.astype(np.float64)
        a, b, c = 1 / (n * (n - 1)), -1 / (m * n), 1 / (m * (m - 1))  # the weights of the pairs
        squares, cubes = a - 2 * b + c, a * a - 2 * b * b + c * c
        traces = (1 / n + 1 / m) ** 3 - (n - 1) * a**3 - (m - 1) * c**3
        own = zip((m + n).tolist(), cubes / squares**1.5, traces / squares**1.5, strict=True)
        skewness = [
            permutation_skewness(int(rows), (self._jumps / rows, cube), (self._cubes, trace))
            for rows, cube, trace in own
        ]
        return np.sqrt(2 * squares * self.shape.squares), np.array(skewness)

    def log_pvalues(self, mmd2: Array, sizes: Array) -> Array:
        if not self.shape.squares:
            return np.zeros(len(sizes))
        deviation, skewness = self._null(sizes)
        z, limit = mmd2 / deviation, math.sqrt(8) * self._cubes
        skewness = (skewness + (JUMPS - 1) * (skewness - limit).clip(0)).clip(1e-2)
        cubes = np.minimum(skewness / math.sqrt(8), 1)
        top = np.maximum(self._top, cubes)
        shape = 4 / skewness**2
        with np.errstate(divide="ignore"):
            sparse = np.log(gammaincc(shape, (shape + z * np.sqrt(shape)).clip(0)))
        return np.maximum(spectra_log_tail(z, top, cubes.clip(top**3)), sparse)

    @functools.cached_property
    def _probed_means(self) -> Array:
        probed = self.points[:PROBED_ROWS]
        sums = _engine.moments(self.points, [Moment()], probed)[0]
        return (sums - _engine.paired(probed, probed)[0]) / (self.m - 1)

    def spreads(self, sizes: Array, found: Measured) -> tuple[list[Spread], Array]:
        """Each window's sampling error, and the MMD² of an effect of 1."""
        ones = np.ones(len(self._probed_means), np.int64)
        probed = _engine.group_sums(found.points, sizes, self.points[:PROBED_ROWS], ones)[0]
        there = (probed / sizes[:, None] - self._probed_means).var(axis=1, ddof=1)
        sums, squares = by_bin((found.within - found.across)[:, None] ** [1, 2], sizes).T
        here, noise = (squares - sums**2 / sizes) / (sizes - 1), 1 / sizes + 1 / self.m
        here, there = (variance - noise * self.shape.squares for variance in (here, there))
        units = self.shape.along(found.mmd2, (here + there) / 2, noise) * self.shape.kept(
            self.kernel
        )
        rows = 2 * np.sqrt((here / sizes + there / self.m).clip(0))
        each = zip(
            rows.tolist(), *map(np.ndarray.tolist, self._null(sizes)), sizes.tolist(), strict=True
        )
        return [Spread(row, pairs, max(skew, 0.0), n - 1) for row, pairs, skew, n in each], units

    def table(self, sizes: Array) -> Array:
        """U-centred sums between bins of the first rows, without each bin's own."""
        sums = _engine.group_sums(self.points[: sizes.sum()], sizes)[0]
        return u_centre_table(sums, sizes) * (1 - np.eye(len(sizes)))
