"""Effect sizes: how far apart two kernel means are, in deviations within the samples.

That is Cohen's d of the witness function, √(MMD²/λ), with λ the variance of the kernel's features
along the difference. A faint difference has no direction, and gets the λ of a typical one.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from kstat import _engine
from kstat._data import Table, pool
from kstat._linalg import by_bin, matmul
from kstat._statistics.centring import u_centre
from kstat._statistics.intervals import ConfidenceInterval, Spread
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points

PROBED_ROWS = 256  # of each sample
FAINT = 3.0  # standard deviations of MMD² under the null, from which its direction counts
LOST = 0.2  # of a squared shift in one column, which a bounded kernel sees less well than a mean
MODEL_ERROR = 0.035  # relative: how far the effect of a normal shift is from its δ
Z_95 = -float(ndtri(0.025))


class EffectScale(NamedTuple):
    """`unit` is the MMD² of an effect of 1, and `error` the relative error of an effect."""

    unit: float
    error: float

    @staticmethod
    def of(unit: float, rows: float, mmd2: float, at_least: float) -> "EffectScale":
        """From a unit that rests on so many rows, and the largest of the `plain_effects`."""
        if at_least > 0 and mmd2 > 0:
            unit = min(unit, mmd2 / at_least**2)
        return EffectScale(float(unit), math.hypot(MODEL_ERROR, (2 * rows) ** -0.5))

    def size(self, mmd2: float) -> float:
        return 0.0 if mmd2 <= 0 else math.sqrt(mmd2 / self.unit) if self.unit else math.inf

    def interval(self, mmd2: float, limits: ConfidenceInterval, tail: float) -> ConfidenceInterval:
        size, low, high = map(self.size, (mmd2, *limits))
        if math.isinf(high):
            return ConfidenceInterval(low, high)
        slack = -float(ndtri(tail)) * self.error
        low = max(size - math.hypot(size - low, slack * size), 0.0) if low else 0.0
        return ConfidenceInterval(low, size + math.hypot(high - size, slack * high))

    def margin_pvalue(self, mmd2: float, spread: Spread, margin: float) -> float:
        """Of the hypothesis that the effect is at most `margin`."""
        z, size = spread.deviations(mmd2, margin**2 * self.unit), self.size(mmd2 - spread.bias)
        if z > 0 and size > margin:
            z = 1 / math.hypot(1 / z, self.error / (1 - margin / size))
        return float(stdtr(spread.freedom, -z))


class Shape(NamedTuple):
    """The traces of Σ, Σ² and Σ³, for the covariance Σ of a kernel's features within a sample."""

    trace: float
    squares: float
    cubes: float

    @property
    def typical(self) -> float:
        least, most = self.squares / (self.trace or 1.0), math.sqrt(self.squares)
        return min(max(self.cubes / (self.squares or 1.0), least), most)

    def along(self, mmd2: Any, variance: Any, noise: Any) -> Any:
        """λ, from the witness's variance without its noise. `noise` is 1/m + 1/n."""
        prior = FAINT * noise * math.sqrt(2 * self.squares)
        return (np.maximum(variance, 0) + prior * self.typical) / (
            np.maximum(mmd2, 0) + prior + 1e-300
        )

    def kept(self, kernel: Kernel) -> float:
        """The share of a squared shift that reaches the witness. A flag has nothing to lose."""
        if not (kernel._is_bounded and self.typical):
            return 1.0
        features, directions = self.trace / self.typical, self.squares / self.typical**2
        return 1 / (1 + LOST * min(max(features - 1, 0), 1) * min(1.4 / directions, 1))


def column_moments(values: Array, sizes: Array) -> Array:
    """[count, mean or variance; bin; column] of the cells that are not missing."""
    with np.errstate(over="ignore", invalid="ignore"):
        origin = np.nan_to_num(values[0])
        cells, counts = values - origin, sizes[:, None] + np.zeros(values.shape[1])
        if (missing := np.isnan(cells)).any():
            cells[missing], counts = 0, counts - by_bin(missing, sizes)
        means = by_bin(cells, sizes) / counts.clip(1)
        squares = by_bin(np.square(cells, dtype=np.float64), sizes) - counts * means**2
        return np.array([counts, origin + means, squares.clip(0) / (counts - 1).clip(1)])


def plain_effects(first: Array, second: Array) -> Array:
    """Each column's Cohen's d less its noise, from `column_moments`; 0 unless that is above 1.

    Ranks and bounded kernels stop growing once the samples are apart, and this does not.
    """
    with np.errstate(all="ignore"):
        noise = np.sqrt((1 / first[0] + 1 / second[0]) * 2 * math.log(2 * first.shape[-1]))
        sizes = np.abs(first[1] - second[1]) / np.sqrt((first[2] + second[2]) / 2)
        sizes = sizes * (1 - noise / 4).clip(0) - noise
        return np.where(np.isfinite(sizes), sizes * (sizes - 1).clip(0, 1), 0.0)


def plain_columns(kernel: Kernel, table: Table) -> list[int]:
    """Those in which the kernel measures a shift."""
    if not (kernel._reads_ranks or kernel._distance_power):
        return []
    return sorted(kernel._columns_read(table) - {*table.categorical} - kernel._coded_columns(table))


def probed_rows(table: Table) -> Table:
    if table.n_rows <= PROBED_ROWS:
        return table.to_host()
    return table.rows(np.sort(draw_rows(table.n_rows, PROBED_ROWS, np.random.default_rng(0))))


def _traces(block: Array) -> Array:
    n = len(block)
    trace = (block.trace() - block.sum() / n) / (n - 1)
    squares = u_centre(block)[1][0].sum()
    single = (block / (math.sqrt(squares) or 1.0)).astype(np.float32)
    cubes = np.einsum("ij,ij->", matmul(single, single), block) * squares
    return np.array([trace, squares / (n * (n - 3)), cubes / (n * (n - 1) * (n - 2))])


def effect_scale(
    kernel: Kernel, samples: Sequence[Table], mmd2: float, spread: Spread | None
) -> EffectScale | None:
    """From a few rows of two samples; None if neither has four.

    `spread` is that of all the rows if they are independent, and may show a direction that these
    few cannot.
    """
    few = [*map(probed_rows, samples)]
    (m, n), rows = (sizes := np.array([table.n_rows for table in few])), pool(few)
    if sizes.max() < 4 or sizes.min() < 2:
        return None
    points, sides = centred_points(kernel, rows), (slice(m), slice(m, None))
    block = _engine.matrix(points, points)[0]
    block /= (size := float(np.abs(block).max()) or 1.0)
    member = np.array([np.arange(m + n) < m, np.arange(m + n) >= m])
    sums = np.add.reduceat(block, [0, m]) - member * block.diagonal()
    witness = np.subtract(*(sums / (sizes[:, None] - member)))
    shape = Shape(*np.mean([_traces(block[s, s].copy()) for s in sides if len(block[s]) > 3], 0))
    noise, gap = 1 / m + 1 / n, witness[:m].mean() - witness[m:].mean()
    variance = np.mean([witness[side].var(ddof=1) for side in sides]) - noise * shape.squares
    along = float(shape.along(gap, variance, noise)) if shape.squares > 1e-26 else 0.0
    if spread and along and (whole := sum(1 / table.n_rows for table in samples)) < noise / 2:
        variance = (spread.rows / size) ** 2 / (4 * whole)
        change = math.log(shape.along(mmd2 / size, variance, whole) / along)
        along *= math.exp(change / (1 + (18 / spread.freedom / (change**2 + 1e-9)) ** 2))
    at_least = 0.0
    if columns := plain_columns(kernel, rows):
        moments = column_moments(rows.columns(columns).floats(), sizes)
        at_least = float(plain_effects(moments[:, 0], moments[:, 1]).max())
    return EffectScale.of(along * shape.kept(kernel) * size, m + n, mmd2, at_least)


class LevelEffects(NamedTuple):
    mmd2: Array
    size: Array
    low: Array  # and high, at 95%
    high: Array


def level_effects(
    counts: Sequence[Array], images: Sequence[Array], own: Array, bends: Any, at_least: Any
) -> LevelEffects:
    """For single columns, from each sample's counts of their levels, along the last axis.

    `images` are the kernel's matrix times those counts, and `own` is its diagonal. `bends` says
    whether it is a bounded kernel of numbers, and `at_least` are the `plain_effects`.
    """
    rows = [np.where((n := own_counts.sum(axis=-1)) > 1, n, np.nan) for own_counts in counts]
    shares = [one / n[..., None] for one, n in zip(counts, rows, strict=True)]
    means = [one / n[..., None] for one, n in zip(images, rows, strict=True)]
    witness, noise = means[0] - means[1], 1 / rows[0] + 1 / rows[1]
    centres = [(share * witness).sum(axis=-1) for share in shares]
    variance = (
        sum(
            (p * (witness - c[..., None]) ** 2).sum(axis=-1)
            for p, c in zip(shares, centres, strict=True)
        )
        / 2
    )
    traces = [(p * (own - mean)).sum(axis=-1) for p, mean in zip(shares, means, strict=True)]
    biased = (centres[0] - centres[1]).clip(0)
    mmd2 = biased - traces[0] / (rows[0] - 1) - traces[1] / (rows[1] - 1)
    trace = np.maximum((traces[0] + traces[1]) / 2, 1e-12 * biased) + 1e-100
    along = np.where(biased > 1e-12 * trace, variance / (biased + 1e-300), trace)
    along = along.clip(trace * np.minimum(noise / 4, 1), trace)
    gain = np.sqrt(1 + LOST * bends * (trace / along - 1).clip(0, 1))
    size = gain * np.sqrt(mmd2.clip(0) / along)
    # As for the length of a normal vector, of which one component is along the difference.
    length, others = np.sqrt(biased / along), np.maximum((biased - mmd2) / along - noise, 0)
    margin = Z_95 * np.sqrt(noise + length**2 * (MODEL_ERROR**2 + noise / 8))
    low = gain * np.sqrt(((length - margin).clip(0) ** 2 - others).clip(0))
    high = gain * np.sqrt(np.maximum((length + margin) ** 2 - others, noise))
    # A plain shift of 2 or more speaks for itself, while the witness then has next to no variance.
    plain = np.maximum(at_least, np.minimum(size, 2)) / np.where(size > 0, size, np.inf)
    factor = 1 + np.minimum(at_least / 2, 1) * (plain - 1)
    return LevelEffects(
        mmd2, size * factor, np.minimum(low, size) * factor, np.maximum(high, size) * factor
    )
