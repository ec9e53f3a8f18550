"""Cut a reduction into items for sweep.py, run them in slabs, and add up in a fixed order."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from kstat._engine import integers
from kstat._engine.gpu import stages, sweep
from kstat._engine.gpu.arrays import DeviceArray, as_tensor
from kstat._engine.gpu.stages import Program
from kstat._engine.points import Moment, Operation, Points, Pull, Total, pair_cost
from kstat._utils import Array, progress_bar

ROW_SUMS, TOTALS, MATRIX, PAIRED = range(4)  # as in sweep.py
BELOW, ABOVE, SELF = 1, 2, 4
SLAB_COST, SLAB_VALUES = 4e12, 2**25  # multiply-adds, some tenths of a second; and partial sums
ITEMS, LONGEST = 4096, 16_384  # in a pass, to keep the device busy; and points in a segment
MOST_MOMENTS, MOST_SEGMENTS = 6, 2**15  # in one launch
SMALL_GROUPS = 8  # rows; smaller ones share blocks


class Shape(NamedTuple):
    height: int
    width: int
    warps: int
    stages: int = 3


def _height_of_stack(steps: Sequence[tuple[int, ...]]) -> int:
    changes = dict.fromkeys([Operation.ADD, Operation.MULTIPLY, Operation.REPLACE], -1)
    changes |= {Operation.PROFILE: 0, Operation.DERIVE: 0, Operation.SEED: 2}
    return max(itertools.accumulate(changes.get(step[0], 1) for step in steps))  # type: ignore[call-overload]


def choose_shape(program: Program, n_moments: int, pulls: bool) -> Shape:
    """The largest tiles that stay in registers."""
    crowded = pulls or n_moments > 1 or _height_of_stack(program.steps) > 1
    widest = max(step[2] * (step[0] >= sweep.EXPANDED.value) for step in program.steps)
    if program.numbers.dtype == torch.float64 or sweep.PRODUCT.value in (
        s[0] for s in program.steps
    ):
        return Shape(64, 16, 4, 2) if crowded or not widest else Shape(64, 64, 4)
    if crowded or not widest:
        return Shape(64, 32, 4, 2)
    return (
        Shape(128, 64, 4)
        if widest <= 128
        else Shape(128, 128, 8)
        if widest < 768
        else Shape(256, 128, 8)
    )


def cut(spans: Array, height: int) -> tuple[Array, Array]:
    """Rows of `sweep`'s blocks, and the span that each came from.

    A span is the start and stop of its own points and of their partners, and its flags.
    """
    counts = -((spans[:, 0] - spans[:, 1]) // height)
    owners = np.arange(len(spans)).repeat(counts)
    first, stop, low, high, flags = spans[owners].T
    first = first + height * (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])
    last = np.minimum(first + height, stop)
    low = np.where(flags & BELOW, np.maximum(low, first), low)
    high = np.where(flags & ABOVE, np.minimum(high, last), high)
    return np.column_stack([first, last, low, np.maximum(high, low), low, flags]), owners


def spans_of(regions: Array, mirrored: bool) -> tuple[Array, Array]:
    """With the columns as own points, and the region of each span. Mirrored, the rows are too."""
    top, bottom, left, right, upper = regions.T
    square = (upper * mirrored * (top == left) * (bottom == right)).astype(bool)
    down = np.column_stack([left, right, top, bottom, upper * np.where(square, SELF, SELF | ABOVE)])
    across = np.column_stack([top, bottom, left, right, upper * (SELF | BELOW)])
    twice = np.flatnonzero(~square & mirrored)
    return np.vstack([down, across[twice]]), np.r_[np.arange(len(regions)), twice]


class Pass:
    """The points of both sides are on the device, in one precision."""

    def __init__(self, own: Points, other: Points, regions: Array | None) -> None:
        """Without `regions` it is for a few values, which are not worth tensor cores."""
        seeks = regions is not None and integers.repays(own, other, regions)
        parts = integers.program(own, other, lambda array: array, stages.TOOLS if seeks else None)
        dtype = torch.float32 if own.dtype == np.float32 else torch.float64
        self._lay_out = functools.partial(stages.lay_out, *parts, dtype)
        self.program, self.n_others = self._lay_out(regions is not None), len(other)
        self.cost, self.device = pair_cost(own, 1), self.program.numbers.device

    @functools.cached_property
    def _subtracting(self) -> Program:
        return self._lay_out(False)

    def _weights(self, wanted: Sequence[Moment]) -> tuple[torch.Tensor, Array]:
        """In units that keep them within float32's range."""
        if all(moment.weights is None for moment in wanted):
            return self.program.numbers, np.ones(len(wanted))
        lines = np.array(
            [np.ones(self.n_others) if m.weights is None else m.weights for m in wanted]
        )
        units = 2.0 ** np.frexp(np.abs(lines).max(axis=1))[1]
        units[[moment.weights is None for moment in wanted]] = 1
        return as_tensor(lines / units[:, None], self.device).to(self.program.numbers.dtype), units

    def even_edges(self, blocks: Array, shape: Shape) -> Array:
        """Of segments from each block's first partner."""
        lengths = blocks[:, 3] - blocks[:, 2]
        length = int(np.clip(lengths.sum() // ITEMS, 4 * shape.width, LONGEST))
        length = (
            max(length, int(lengths.max()) // MOST_SEGMENTS + shape.width)
            // shape.width
            * shape.width
        )
        return np.arange(0, max(int(lengths.max()), 1) + length, length)

    def run(
        self,
        reduction: int,
        blocks: Array,
        edges: Array,
        shape: Shape,
        wanted: Sequence[Moment],
        pull: Pull | None = None,
        matrix: torch.Tensor | None = None,
    ) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor]]:
        """For each slab: its blocks, its sums, and its pulls; both by segment and block."""
        (weights, units), numbers = self._weights(wanted), self.program.numbers
        moments = tuple((int(m.weights is not None), *m.factors) for m in wanted)
        vectors: Any = numbers[:0] if pull is None else pull.vectors.tensor.contiguous()  # type: ignore[attr-defined]
        width, kind = (0, 0) if pull is None else (vectors.shape[1], 1 + pull.signs)
        part = (
            min(max(triton.next_power_of_2(width), 16), 256 // numbers.element_size())
            if pull
            else 1
        )
        count, lines = len(edges) - 1, 1 if reduction in (TOTALS, MATRIX) else shape.height
        costs = (blocks[:, 3] - blocks[:, 2]) * (
            shape.height * self.cost * max(width // part, 1) / SLAB_COST
        )
        work = np.cumsum(costs + count * lines * (len(wanted) + width) / SLAB_VALUES)
        table, marks = as_tensor((blocks.astype(np.int32), edges.astype(np.int32)), self.device)
        stops = np.unique(np.r_[0, np.searchsorted(work, np.arange(1, work[-1])), len(blocks)])
        with progress_bar("kernel sums") as report:
            for some in map(slice, stops[:-1].tolist(), stops[1:].tolist()):
                items = count, some.stop - some.start
                out = numbers.new_zeros((*items, len(wanted), lines), dtype=torch.float64)
                pulls = numbers.new_zeros((*items, shape.height, width))
                doubts = numbers.new_zeros(items, dtype=torch.int8)
                grid = items[1], count, max(triton.cdiv(width, part), 1)
                for redoes in (False, True):
                    program = self._subtracting if redoes else self.program
                    plan = program.steps, reduction, moments, kind, int(program.checks)
                    stages.launch(
                        sweep.sweep, grid, program.sources, program.numbers, table[some].clone(),
                        marks, weights, out if matrix is None else matrix, doubts, vectors, pulls,
                        self.n_others, 0 if matrix is None else matrix.stride(0), width,
                        sweep.constants(plan), shape.height,
                        min(shape.width, 16) if redoes else shape.width, part, redoes,
                        num_warps=shape.warps, num_stages=shape.stages,
                    )  # fmt: skip
                    if not (program.checks and doubts.any()):
                        break
                yield (
                    some,
                    out * as_tensor(units[:, None], self.device) if (units != 1).any() else out,
                    pulls,
                )
                report(work[some.stop - 1] / work[-1])


def _credit(sums: Array, blocks: Array, found: torch.Tensor, factors: Array | float = 1.0) -> None:
    """Add a slab's [segment, block, moment, line] sums to [moment, own point]."""
    lines = found.sum(0).cpu().numpy() * np.reshape(factors, (-1, 1, 1))
    places = np.minimum(blocks[:, :1] + np.arange(lines.shape[2]), sums.shape[1] - 1)
    for total, own in zip(sums, lines.transpose(1, 0, 2), strict=True):
        total += np.bincount(places.ravel(), own.ravel(), len(total))


def moments(rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]) -> Array:
    """A mirrored moment walks both triangles, since only the own points keep sums."""
    job, sums = Pass(columns, rows, regions), np.zeros((len(wanted), len(columns)))
    joins = any(m.mirrored for m in wanted) and columns is rows and bool(regions[:, 4].all())
    halved = np.array([joins and isinstance(m, Total) and not m.mirrored for m in wanted])
    mirrored = halved | [moment.mirrored for moment in wanted]
    for both in np.unique(mirrored).tolist():
        alike = np.flatnonzero(mirrored == both)
        for some in np.split(alike, range(MOST_MOMENTS, len(alike), MOST_MOMENTS)):
            shape, part = choose_shape(job.program, len(some), False), sums[some]
            blocks = cut(spans_of(regions, both)[0], shape.height)[0]
            own = [wanted[k] for k in some]
            for at, found, _ in (
                job.run(ROW_SUMS, blocks, job.even_edges(blocks, shape), shape, own)
                if len(blocks)
                else ()
            ):
                _credit(part, blocks[at], found)
            sums[some] = part
    return sums / (1 + halved[:, None])


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, DeviceArray]:
    """The moments must be `Total`s, so half of each pair may go to either point."""
    assert all(isinstance(moment, Total) for moment in wanted)
    job, sums = Pass(points, points, regions), np.zeros((len(wanted), len(points)))
    shape, (spans, of_span) = choose_shape(job.program, len(wanted), True), spans_of(regions, True)
    blocks, owners = cut(spans, shape.height)
    total = torch.zeros_like(asked.vectors.tensor)  # type: ignore[attr-defined]
    factors, edges = asked.factors[of_span[owners]], job.even_edges(blocks, shape)
    for at, found, pulls in job.run(ROW_SUMS, blocks, edges, shape, wanted, asked):
        pulls, cuts = pulls.sum(0), np.flatnonzero(np.diff(owners[at], prepend=-1, append=-1))
        for a, b in itertools.pairwise(cuts.tolist()):
            first, last = blocks[at][a, 0], blocks[at][b - 1, 1]
            total[first:last].add_(pulls[a:b].flatten(0, 1)[: last - first], alpha=factors[at][a])
        _credit(sums, blocks[at], found, factors[at] / 2)
    return sums, DeviceArray(total)


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    """Over one region. No segment spans two groups, so the side with fewer is the other one."""
    flags = int(regions[0, 4]) * (SELF | BELOW)
    if not flags and len(column_sizes) > len(row_sizes):
        turned = group_sums(columns, rows, regions[:, [2, 3, 0, 1, 4]], column_sizes, row_sizes)
        return np.ascontiguousarray(turned.transpose(0, 2, 1))
    job, wanted = Pass(rows, columns, regions), [Moment((k,)) for k in range(rows.n_outputs)]
    shape, whole = (
        choose_shape(job.program, len(wanted), False),
        len(rows) >= SMALL_GROUPS * len(row_sizes),
    )
    own = np.r_[0, np.cumsum(row_sizes)] if whole else np.array([0, len(rows)])
    blocks, owners = cut(
        np.column_stack(np.broadcast_arrays(own[:-1], own[1:], 0, len(columns), flags)),
        shape.height,
    )
    stops, blocks[:, 4] = np.cumsum(column_sizes), 0
    length = int(job.even_edges(blocks, shape)[1])
    edges = np.concatenate(
        [
            *(np.arange(b - n, b, length) for b, n in zip(stops, column_sizes, strict=True)),
            stops[-1:],
        ]
    )
    groups, table = (
        np.searchsorted(stops, edges[:-1], "right"),
        np.zeros((len(wanted), len(row_sizes), len(stops))),
    )
    of_row = np.arange(len(row_sizes)).repeat(row_sizes) if not whole else owners
    for first in range(0, len(groups), MOST_SEGMENTS):
        met, starts = np.unique(groups[first : first + MOST_SEGMENTS], return_index=True)
        marks = edges[first : first + MOST_SEGMENTS + 1]
        for at, found, _ in job.run(TOTALS if whole else ROW_SUMS, blocks, marks, shape, wanted):
            labels = of_row[at] if whole else of_row[blocks[at][0, 0] : blocks[at][-1, 1]]
            lines = (
                found.permute(2, 1, 3, 0).flatten(1, 2)[:, : len(labels)].contiguous().cpu().numpy()
            )
            present, tops = np.unique(labels, return_index=True)
            lines = np.add.reduceat(np.add.reduceat(lines, tops, axis=1), starts, axis=2)
            table[:, present[:, None], met] += lines
    return table


def matrix(rows: Points, columns: Points) -> Array:
    job, wanted = Pass(rows, columns, None), [Moment((k,)) for k in range(rows.n_outputs)]
    shape = choose_shape(job.program, 2, False)
    blocks = cut(np.array([[0, len(rows), 0, len(columns), 0]]), shape.height)[0]
    out = job.program.numbers.new_empty((len(wanted), len(rows), len(columns)))
    for _ in job.run(MATRIX, blocks, job.even_edges(blocks, shape), shape, wanted, matrix=out):
        pass
    return out.cpu().numpy().astype(np.float64, copy=False)


def paired(rows: Points, columns: Points) -> Array:
    job, wanted = Pass(rows, columns, None), [Moment((k,)) for k in range(rows.n_outputs)]
    shape, sums = Shape(128, 1, 4), np.zeros((len(wanted), len(rows)))
    blocks = cut(np.array([[0, len(rows), 0, 1, 0]]), shape.height)[0]
    for at, found, _ in job.run(PAIRED, blocks, np.array([0, 1]), shape, wanted):
        _credit(sums, blocks[at], found)
    return sums
