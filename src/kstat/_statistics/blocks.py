"""Unbiased MMD² and HSIC of many small blocks, down to the linear-time MMD's four rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._data import Table, pool
from kstat._engine import Moment, Points, rounding
from kstat._statistics.centring import Centred, centre, u_inner
from kstat._utils import Array
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_each, centred_points

PROBED_ROWS = 128  # of a block, for its spectrum
CACHED_CELLS = 2**17  # the engine reads each row twice, so it takes a chunk in parts that fit L2


class MatrixShape(NamedTuple):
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
    shapes: Callable[[int], Sequence[MatrixShape | None]]


def _matrix_shape(matrix: Centred) -> MatrixShape | None:
    if not matrix.square_sum:
        return None
    spectrum = matrix.spectrum_from(PROBED_ROWS)
    cubes = matrix.cube_sum / matrix.square_sum / math.sqrt(matrix.square_sum)
    entry = max(abs(cubes), 1 / len(matrix.offsets))
    return MatrixShape(cubes, spectrum.power_sum(3), float(np.abs(spectrum.weights).max()), entry)


def _label_shape(m: float, n: float) -> MatrixShape:
    """The matrix that holds 1/m(m − 1) within x, 1/n(n − 1) within y, and −1/mn across."""
    xx, yy, xy = 1 / (m * (m - 1)), 1 / (n * (n - 1)), 1 / (m * n)
    norm = math.sqrt(xx + yy + 2 * xy)
    trace = (1 / m + 1 / n) ** 3 - xx * xx / m - yy * yy / n
    cubes = xx * xx + yy * yy - 2 * xy * xy
    return MatrixShape(cubes / norm**3, trace / norm**3, 1.0, (max(xx, yy) + xy) / norm)


def _square_sums(squares: Array, row_sums: Array, points: Points) -> Array:
    """Each block's S, or 0 where that is only rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = _engine.finite(u_inner(squares, row_sums, row_sums))
    return found * (found > (1e-14 + rounding(points) ** 2) * squares)


@functools.lru_cache(maxsize=8)
def _mmd_regions(count: int, m: int, n: int) -> tuple[Array, Array]:
    xs, ys = np.arange(count) * m, count * m + np.arange(count) * n
    within = _engine.triangles(np.r_[xs, ys], np.r_[xs + m, ys + n])
    return within, _engine.rectangles(xs, xs + m, ys, ys + n)


def measure_mmd(kernels: Sequence[Kernel], tables: Sequence[Table], count: int) -> Measured:
    """Of `count` blocks, which share the rows of each table equally."""
    m, n = (table.n_rows // count for table in tables)
    points = centred_points(kernels[0], pool(tables))
    wanted = [Moment((0,), True), Moment((0, 0))]
    within, across = (_engine.moments(points, wanted, regions=r) for r in _mmd_regions(count, m, n))

    def split(sums: Array) -> list[Array]:
        return [sums[: count * m].reshape(count, m), sums[count * m :].reshape(count, n)]

    xx, yy = (part.sum(axis=1) for part in split(within[0]))
    xy = split(across[0])[0].sum(axis=1)
    within += across
    squares = 2 * sum(part.sum(axis=1) for part in split(within[1]))
    square_sums = _square_sums(np.asarray(squares), np.hstack(split(within[0])), points)
    label_squares = 1 / (m * (m - 1)) + 1 / (n * (n - 1)) + 2 / (m * n)

    def shapes(block: int) -> list[MatrixShape | None]:
        rows = np.r_[block * m + np.arange(m), count * m + block * n + np.arange(n)]
        return [_matrix_shape(centre(points[rows])[0][0]), _label_shape(m, n)]

    values = xx / (m * (m - 1)) + yy / (n * (n - 1)) - 2 * xy / (m * n)
    variances = square_sums * (2 * label_squares / ((m + n) * (m + n - 3)))
    return Measured(values, variances, m + n, shapes)


def measure_hsic(kernels: Sequence[Kernel], tables: Sequence[Table], count: int) -> Measured:
    n = tables[0].n_rows // count
    each = centred_each(kernels, tables)
    points, starts = Points.join(*each), np.arange(count) * n
    wanted = [Moment((0,), True), Moment((1,), True), *map(Moment, [(0, 0), (1, 1), (0, 1)])]
    sums = _engine.moments(points, wanted, regions=_engine.triangles(starts, starts + n))
    left, right = sums[:2].reshape(2, count, n)
    kk, ll, kl = 2 * sums[2:].reshape(3, count, n).sum(axis=2)
    pairs = float(n * (n - 3))
    variances = _square_sums(kk, left, points) * (2 / pairs**3) * _square_sums(ll, right, points)

    def shapes(block: int) -> list[MatrixShape | None]:
        return [
            _matrix_shape(a) for a in centre(*(p[block * n : (block + 1) * n] for p in each))[0]
        ]

    return Measured(u_inner(kl, left, right) / pairs, variances, n, shapes)


def blocks_per_chunk(sizes: Sequence[int], columns: Sequence[int]) -> int:
    """Enough to hide the cost of a call, and few enough to stay in cache."""
    cells = sum(size * (width + 4) for size, width in zip(sizes, columns, strict=True))
    return max(2**19 // cells, 1)


def _engine_terms(x: Points, y: Points) -> Array:
    pairs = [(x, x), (y, y), (x, y), (y, x)]
    values = np.array([_engine.paired(a[::2], b[1::2])[0] for a, b in pairs])
    terms = (values[0] + values[1]) - (values[2] + values[3])
    # What is only rounding must not count as evidence.
    return terms * (np.abs(terms) > rounding(x) / 4 * np.abs(values).max(axis=0))


def linear_terms(kernel: Kernel, x: Table, y: Table) -> Array:
    """k(x, x′) + k(y, y′) − k(x, y′) − k(y, x′), for samples of one even length."""
    kernel = kernel._centred(x.rows(slice(3)))
    a, b = kernel._embed(x), kernel._embed(y)
    if (terms := _engine.gaussian_terms(a, b)) is not None:
        return terms
    step = 2 * math.ceil(CACHED_CELLS / 2 / x.n_columns)
    parts = (slice(at, at + step) for at in range(0, len(a), step))
    return np.concatenate([_engine_terms(a[part], b[part]) for part in parts])
