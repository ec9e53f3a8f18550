"""Unbiased MMD² and HSIC of many small blocks, and the null of their mean.

Every block gives its exact permutation variance. The shape of the tail matters only while a few
blocks carry most of that variance, so only such blocks are probed for it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kstat._input import Table, pool
from kstat._points import Array, Moment, Points
from kstat._result import Verdict
from kstat.gram import _door
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points
from kstat.nulls._centred import Centred, centre, permutation_skewness, rounding
from kstat.nulls._tail import Spectrum, gamma_log_tail

PROBED_SHARE = 0.22  # of the variance so far: about the first four blocks
PROBED_ROWS = 128  # of each, for its spectrum
ENOUGH_BLOCKS = 16  # for their spread to give the standard error
CONTINUITY = 0.75  # steps; one half suits a count of collisions, and one a rare flag


class Factor(NamedTuple):
    """One U-centred matrix of a block, scaled so that its squares add up to 1."""

    cubes: float
    trace: float  # of its cube
    eigenvalue: float  # the largest
    entry: float  # how much a typical weighty entry changes when a row moves


class Measured(NamedTuple):
    """Each block's statistic and its variance, and a way to the two matrices behind one."""

    values: Array
    variances: Array
    rows: int
    factors: Callable[[int], Sequence[Factor | None]]


def _factor(matrix: Centred) -> Factor | None:
    if not matrix.square_sum:
        return None
    spectrum = matrix.spectrum_from(PROBED_ROWS)
    cubes = matrix.cube_sum / matrix.square_sum / math.sqrt(matrix.square_sum)
    entry = max(abs(cubes), 1 / len(matrix.offsets))
    return Factor(cubes, spectrum.power_sum(3), float(np.abs(spectrum.weights).max()), entry)


def _label_factor(m: float, n: float) -> Factor:
    """The matrix that holds 1/m(m − 1) within x, 1/n(n − 1) within y, and −1/mn across."""
    xx, yy, xy = 1 / (m * (m - 1)), 1 / (n * (n - 1)), 1 / (m * n)
    norm = math.sqrt(xx + yy + 2 * xy)
    trace = (1 / m + 1 / n) ** 3 - xx * xx / m - yy * yy / n
    cubes = xx * xx + yy * yy - 2 * xy * xy
    return Factor(cubes / norm**3, trace / norm**3, 1.0, (max(xx, yy) + xy) / norm)


def _shape(n: int, a: Factor, b: Factor) -> Array:
    """In standard deviations of one block: skewness, the largest χ² weight, and the step."""
    if n >= 6:
        skewness = permutation_skewness(n, (a.cubes, b.cubes), (a.trace, b.trace))
    else:  # the trace is twice the sum of cubes, and the terms of five or more rows vanish
        third = 4 / math.perm(n, 2) + 56 / math.perm(n, 3) + 80 / math.perm(n, 4)
        skewness = a.cubes * b.cubes * third * (n * (n - 3) / 2) ** 1.5
    step = a.entry * b.entry * math.sqrt(2 * n * (n - 3))
    return np.array([skewness, a.eigenvalue * b.eigenvalue, step])


def _inner(products: Array, left: Array, right: Array) -> Array:
    """Each block's Σ A∘B, from its Σ K∘L and its [block, row] sums of K and L."""
    n = left.shape[1]
    totals = left.sum(axis=1) * right.sum(axis=1)
    return products - (2 * np.einsum("ij,ij->i", left, right) - totals / (n - 1)) / (n - 2)


def _square_sums(squares: Array, row_sums: Array, points: Points) -> Array:
    """Each block's S, or 0 where that is only rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = _door.finite(_inner(squares, row_sums, row_sums))
    return found * (found > (1e-14 + rounding(points) ** 2) * squares)


@functools.lru_cache(maxsize=8)
def _mmd_regions(count: int, m: int, n: int) -> tuple[Array, Array]:
    xs, ys = np.arange(count) * m, count * m + np.arange(count) * n
    within = _door.triangles(np.r_[xs, ys], np.r_[xs + m, ys + n])
    return within, _door.rectangles(xs, xs + m, ys, ys + n)


def measure_mmd(kernels: Sequence[Kernel], tables: Sequence[Table], count: int) -> Measured:
    """Of `count` blocks, which share the rows of each table equally."""
    m, n = (table.n_rows // count for table in tables)
    points = centred_points(kernels[0], pool(tables))
    wanted = [Moment((0,), True), Moment((0, 0))]
    within, across = (_door.moments(points, wanted, regions=r) for r in _mmd_regions(count, m, n))

    def split(sums: Array) -> list[Array]:
        return [sums[: count * m].reshape(count, m), sums[count * m :].reshape(count, n)]

    xx, yy = (part.sum(axis=1) for part in split(within[0]))
    xy = split(across[0])[0].sum(axis=1)
    within += across
    squares = 2 * sum(part.sum(axis=1) for part in split(within[1]))
    square_sums = _square_sums(np.asarray(squares), np.hstack(split(within[0])), points)
    label_squares = 1 / (m * (m - 1)) + 1 / (n * (n - 1)) + 2 / (m * n)

    def factors(block: int) -> list[Factor | None]:
        rows = np.r_[block * m + np.arange(m), count * m + block * n + np.arange(n)]
        return [_factor(centre(points[rows])[0][0]), _label_factor(m, n)]

    values = xx / (m * (m - 1)) + yy / (n * (n - 1)) - 2 * xy / (m * n)
    variances = square_sums * (2 * label_squares / ((m + n) * (m + n - 3)))
    return Measured(values, variances, m + n, factors)


def measure_hsic(kernels: Sequence[Kernel], tables: Sequence[Table], count: int) -> Measured:
    n = tables[0].n_rows // count
    each = [centred_points(kernel, table) for kernel, table in zip(kernels, tables, strict=True)]
    points, starts = Points.join(*each), np.arange(count) * n
    wanted = [Moment((0,), True), Moment((1,), True), *map(Moment, [(0, 0), (1, 1), (0, 1)])]
    sums = _door.moments(points, wanted, regions=_door.triangles(starts, starts + n))
    left, right = sums[:2].reshape(2, count, n)
    kk, ll, kl = 2 * sums[2:].reshape(3, count, n).sum(axis=2)
    pairs = float(n * (n - 3))
    variances = _square_sums(kk, left, points) * (2 / pairs**3) * _square_sums(ll, right, points)

    def factors(block: int) -> list[Factor | None]:
        return [_factor(a) for a in centre(*(p[block * n : (block + 1) * n] for p in each))[0]]

    return Measured(_inner(kl, left, right) / pairs, variances, n, factors)


def _log_tail(z: float, skewness: float, weight: float) -> float:
    """Of χ² terms with the given largest weight, and a normal rest: the heaviest such tail."""
    product = max(skewness, 1e-3) / math.sqrt(8)  # count·weight³
    weight = min(weight, product ** (1 / 3))
    if weight <= 1.001 * product:
        return gamma_log_tail(z, 0.5 / product**2)
    weights = np.array([weight, 1e-6 * weight])
    shares = np.array([product / weight, 1 - product / weight])
    return Spectrum(weights, shares / weights**2).log_tail(z)


class BlockSums(NamedTuple):
    """Sums over blocks, whose statistics are t, with null standard deviations σ."""

    blocks: float = 0.0
    total: float = 0.0  # Σt
    squares: float = 0.0  # Σt²
    evidence: float = 0.0  # Σt where σ > 0
    variance: float = 0.0  # Σσ²
    cubes: float = 0.0  # Σσ³
    probed: float = 0.0  # Σσ³ over the probed blocks, which weights the next three
    skewness: float = 0.0
    weight: float = 0.0
    step: float = 0.0
    largest: float = 0.0  # σ²

    def add(self, measured: Measured) -> "BlockSums":
        values, variances = measured.values, measured.variances
        running = np.cumsum(np.r_[self.variance, variances])[1:]
        records = np.maximum.accumulate(np.r_[self.largest, variances])
        weighty = (variances > PROBED_SHARE * running) | (variances > 1.9 * records[:-1])
        with np.errstate(over="ignore"):
            cubes = variances * np.sqrt(variances)
            terms = [values, values * values, values * (variances > 0), variances, cubes]
            # One block at a time, so that it does not matter how they were batched.
            sums = _door.finite(np.column_stack([self[1:6], terms]).cumsum(axis=1)[:, -1])
        probes = np.array(self[6:10])
        for block in np.flatnonzero(weighty).tolist():
            a, b = measured.factors(block)
            if a and b:
                probes += cubes[block] * np.r_[1.0, _shape(measured.rows, a, b)]
        return BlockSums(self.blocks + len(values), *np.r_[sums, probes, records[-1]].tolist())

    def join(self, other: "BlockSums") -> "BlockSums":
        both = BlockSums(*(a + b for a, b in zip(self, other, strict=True)))
        return both._replace(largest=max(self.largest, other.largest))

    def _log_pvalue(self, z: float) -> float:
        cantelli = -math.log1p(max(z, 0.0) ** 2)  # holds for any law
        if not self.probed:
            return cantelli
        # A mean of equal blocks shrinks each of the three by the root of their number.
        shrink = self.cubes / self.variance / math.sqrt(self.variance)
        skewness, weight, step = (shrink * (total / self.probed) for total in self[7:10])
        return min(_log_tail(z - CONTINUITY * step, skewness, weight), cantelli)

    def verdict(self, estimator: str) -> Verdict:
        count, mean = self.blocks, self.total / self.blocks
        z = self.evidence / math.sqrt(self.variance) if self.variance else 0.0
        verdict = Verdict.from_tail(mean, self._log_pvalue(z), "moments", z=z, blocks=int(count))
        return verdict._replace(standard_error=self._standard_error(), estimator=estimator)

    def _standard_error(self) -> float:
        """From the spread of the blocks or, if they are few, from a noncentral χ²."""
        count, mean = self.blocks, self.total / self.blocks
        if count >= ENOUGH_BLOCKS:
            variance = (self.squares - self.total * mean) * count / (count - 1)
        else:
            # At most this, which is right if the difference lies along the largest weight.
            weight = self.weight / self.probed * self.cubes / self.variance if self.probed else 0.0
            variance = self.variance + math.sqrt(8) * weight * self.total
        return math.sqrt(max(variance, self.variance)) / count


def blocks_per_chunk(sizes: Sequence[int], columns: Sequence[int]) -> int:
    """Enough to hide the cost of a call, and few enough to stay in cache."""
    cells = sum(size * (width + 4) for size, width in zip(sizes, columns, strict=True))
    return max(2**19 // cells, 1)
