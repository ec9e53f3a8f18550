"""Smooth cores of one to three columns, by piecewise Chebyshev interpolation.

Each axis is cut into cells, and only boxes that hold rows are kept, so outliers and long tails cost
little. Weights are spread to the nodes of their box, passed between nearby nodes one axis at a
time, and interpolated back. Cell widths are powers of two, so no offset costs a row any digits.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from kstat._engine import tiles
from kstat._engine.routes.base import NANOSECOND, Columns, Groups, Summer, compact
from kstat._engine.routes.terms import Core, Declined, Factor
from kstat._ext import grids
from kstat._utils import Array, chunks, thread_count

ORDERS = (8, 12, 16, 20, 24, 32)
TOLERANCE = 4e-15  # of one interpolation along one axis
CUTOFF = 36.0  # cells are not paired where the kernel is below exp(−36) = 2.3e-16
MAX_REACH = 512  # cells; only a kernel with a long tail reaches that far
GRID_VALUES = 2**23  # or 8 a row, if that is more
SAMPLE_ROWS = 16_384
GOLDEN = (math.sqrt(5) - 1) / 2
PRODUCT_COLUMNS = 4096  # at a time, which bounds the engine's buffers


def widest_cell(order: int, alpha: float = 0.0) -> float:
    """The width h at which interpolating f = exp(−t²) is sure to be within TOLERANCE.

    The error is at most 2·(h/4)^p·max|f⁽ᵖ⁾|/p!, and Cramér's inequality for Hermite functions
    gives |f⁽ᵖ⁾| ≤ 1.09·√(2^p·p!). Given alpha, f = (1 + t²)^−alpha is the mean of exp(−s·t²) over
    a gamma variable s, so the bound grows by the mean of s^(p/2). The order p is even.
    """
    growth = sum(math.log(alpha + k) for k in range(order // 2)) if alpha else 0.0
    room = math.log(TOLERANCE / 2.18) + math.lgamma(order + 1) / 2 - growth
    return math.sqrt(8) * math.exp(room / order)


class Axis(NamedTuple):
    density: float  # cells per unit of the column: a power of two
    width: float  # of a cell, in units of t
    reach: int  # cells this far apart are still paired
    alpha: float

    @staticmethod
    def fit(factor: Factor, order: int, span: float) -> "Axis":
        """`span` is at least the range of the column."""
        rate, alpha = factor.rate * factor.scale, factor.alpha
        if not 1e-280 < (least := rate / widest_cell(order, alpha)) < 1e280:
            raise Declined
        density = 2.0 ** math.ceil(math.log2(least))
        cutoff = math.sqrt(math.expm1(min(CUTOFF / alpha, 700)) if alpha else CUTOFF)
        reach = min(cutoff * (density / rate), span * density, MAX_REACH + 1)
        return Axis(density, rate / density, int(reach) + 1, alpha)

    @property
    def steps(self) -> Array:
        return np.arange(-self.reach, self.reach + 1)

    def locate(self, values: Array, places: Array) -> Array:
        """Each value's cell, as a float. Its place in the cell, from −1 to 1, goes to `places`."""
        if not max(float(values.max()), -float(values.min())) * self.density < 1e300:
            raise Declined
        np.multiply(values, self.density, out=places)
        cells = np.floor(places)
        places -= cells
        places *= 2
        places -= 1
        return cells

    def number(self, cells: Array) -> tuple[Array, int]:
        """Small integers for the cells, with room for `steps` at both ends; and their range."""
        reach, low = self.reach, cells.min()
        if (span := cells.max() - low) < 2**12:
            return (cells - low).astype(np.int64) + reach, int(span) + 2 * reach + 1
        occupied, codes = compact(cells)
        gaps = np.minimum(np.diff(occupied), reach + 1).astype(np.int64)
        numbers = np.cumsum(np.r_[reach, gaps])
        return numbers[codes], int(numbers[-1]) + reach + 1

    def kernels(self, order: int) -> Array:
        """[step, source node, target node]."""
        nodes = grids.nodes(order) / 2
        gaps = self.steps[:, None, None] + (nodes[:, None] - nodes)
        squares = (gaps * self.width) ** 2
        return np.exp(-np.minimum(self.alpha * np.log1p(squares) if self.alpha else squares, 300))


class Layout(NamedTuple):
    places: Array
    boxes: Array  # of each row
    n_boxes: int
    passes: list[tuple[Array, Array]]  # for each axis: the neighbours of each box, and the kernels


def _neighbours(keys: Array, moves: list[Array]) -> list[Array]:
    """For each pass, where each box that it writes finds the boxes that it reads.

    Between passes only those boxes are kept that lie on a way from one occupied box to another.
    """
    reached = [keys]
    for move in moves[:-1]:
        reached.append(compact((reached[-1][:, None] + move).ravel())[0])
    found, targets = [], keys
    for move, sources in zip(moves[::-1], reached[::-1], strict=True):
        wanted = targets[:, None] + move
        targets = sources[np.isin(sources, wanted)]
        places = np.minimum(np.searchsorted(targets, wanted), len(targets) - 1)
        found.append(np.where(targets[places] == wanted, places, -1))
    return found[::-1]


class Grid(Summer):
    """Smooth factors, within the rows that are equal in some columns."""

    routes = ("grid",)

    def __init__(
        self, columns: Columns, smooth: Core, equal: Core, uses: int, groups: int, budget: float
    ) -> None:
        if len(smooth) > 3:
            raise Declined
        self.columns, self.smooth, self.equal = columns, smooth, equal
        self.cost, self.order, self.batch = math.inf, 0, 0
        n, d = columns.n, len(smooth)
        self.most_values = max(GRID_VALUES, 8 * n)
        for order in ORDERS:
            # Nanoseconds, measured on one core. Tables spread but do not gather.
            each = (0.21 * order**d + 0.7 * d * order + 4) * (1 if groups else 2)
            time = 3e5 + n * (10 * d + 80 * len(equal) + uses * each)
            if NANOSECOND * time >= min(self.cost, budget):
                break
            axes = self._axes(order)
            if max(axis.reach for axis in axes) > MAX_REACH:
                continue
            boxes = self._expected_boxes(axes)
            values = boxes * order**d
            steps = sorted(2 * axis.reach + 1 for axis in axes)
            filled = sum(min(count, boxes ** (1 / d)) for count in steps)
            time += uses * values * max(groups, 1) * (10 + 0.25 * order * filled + 0.03 * groups)
            batch = int(self.most_values / max(values, boxes * math.prod(steps[1:] or steps)))
            if 0 < batch < groups:  # each batch of groups meets every other, spread anew
                time += uses * math.ceil(groups / batch) * (n * each + 2 * values * groups)
            if batch and NANOSECOND * time < self.cost:
                self.cost, self.order, self.batch = NANOSECOND * time, order, batch

    def _axes(self, order: int) -> list[Axis]:
        return [Axis.fit(f, order, span) for f, span in zip(self.smooth, self._spans, strict=True)]

    @functools.cached_property
    def _spans(self) -> list[float]:
        """Measured only for kernels with long tails, which pair every cell with every other."""
        columns = [self.columns.values(factor) if factor.alpha else None for factor in self.smooth]
        return [math.inf if c is None else float(c.max()) - float(c.min()) for c in columns]

    @functools.cached_property
    def _sample(self) -> tuple[list[Array], Array | float]:
        n = self.columns.n
        count = min(max(n // 8, 256), SAMPLE_ROWS)
        # Steps of the golden ratio cover the rows evenly, and fall in with no period of the data.
        rows = (np.arange(count) * GOLDEN % 1 * n).astype(np.int64) if count < n else slice(None)
        levels: Array | float = 0.0
        for factor in self.equal:
            levels = compact(self.columns.values(factor, rows))[1] + math.pi * levels
        return [self.columns.values(factor, rows) for factor in self.smooth], levels

    def _expected_boxes(self, axes: list[Axis]) -> float:
        """Those that a sample meets, and for those it meets once, as many again per such sample."""
        columns, keys = self._sample
        with np.errstate(over="ignore", invalid="ignore"):
            for axis, values in zip(axes, columns, strict=True):
                keys = np.floor(values * axis.density) + 1000 * math.e * keys
        counts = np.unique(keys, return_counts=True)[1]
        return len(counts) + np.count_nonzero(counts == 1) * (self.columns.n / counts.sum() - 1)

    @functools.cached_property
    def _layout(self) -> Layout:
        axes, n = self._axes(self.order), self.columns.n
        places, moves, stride = np.empty((len(axes), n)), [], 1
        keys = np.zeros(n, np.int64)
        for axis, factor, line in zip(axes, self.smooth, places, strict=True):
            numbers, span = axis.number(axis.locate(self.columns.values(factor), line))
            if stride * span * (n if self.equal else 1) >= 2**62:
                raise Declined
            keys += numbers * stride
            moves.append(axis.steps * stride)
            stride *= span
        if self.equal:
            keys += self.columns.segments(self.equal) * stride
        occupied, boxes = compact(keys)
        kernels = [axis.kernels(self.order) for axis in axes]
        passes = list(zip(_neighbours(occupied, moves), kernels, strict=True))
        return Layout(places, boxes, len(occupied), passes)

    def _spread(
        self, weights: Array, groups: Groups | None = None, some: slice = slice(1)
    ) -> Array:
        """[group and box, node], for `some` of the groups."""
        places, boxes, n_boxes, passes = self._layout
        copies = some.stop - (some.start or 0)
        most = max(len(neighbours) for neighbours, _ in passes)
        if copies * most * self.order ** len(places) > 4 * self.most_values:
            raise Declined  # far more boxes than the sample suggested
        if groups:
            rows = slice(*np.append(groups.starts, len(boxes))[[some.start, some.stop]])
            boxes = boxes[rows] + (groups.labels[rows] - some.start) * n_boxes
            places, weights = np.ascontiguousarray(places[:, rows]), weights[rows]
        return grids.spread(places, boxes, weights, copies * n_boxes, self.order)

    def _convolve(self, grid: Array) -> Array:
        copies = len(grid) // self._layout.n_boxes
        for neighbours, kernels in self._layout.passes:
            firsts = np.arange(copies)[:, None, None] * (len(grid) // copies)
            repeated = np.where(neighbours < 0, -1, neighbours + firsts).reshape(-1, len(kernels))
            grid = grids.convolve(grid, repeated, kernels, thread_count())
        return grid

    def product(self, weights: Array) -> Array:
        grid = self._convolve(self._spread(weights))
        sums = grids.gather(*self._layout[:2], grid, self.order, thread_count())
        sums -= weights
        return sums

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        table = -np.diag(groups.sum(left * right))
        batches = [*chunks(len(groups.starts), self.batch)]
        for down in batches:
            sources = self._spread(left, groups, down)
            a = self._convolve(sources).reshape(down.stop - down.start, -1)
            for across in batches:
                again = right is left and across == down
                b = (sources if again else self._spread(right, groups, across)).reshape(
                    -1, a.shape[1]
                )
                for part in chunks(a.shape[1], PRODUCT_COLUMNS):
                    table[down, across] += tiles.matmul(a[:, part], b[:, part])
        return table / 2
