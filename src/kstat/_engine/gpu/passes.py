"""Run a reduction's items in slabs, and add up their sums in a fixed order."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton

from kstat._engine import integers
from kstat._engine.gpu import items, stages, sweep
from kstat._engine.gpu.arrays import DeviceArray, as_tensor
from kstat._engine.gpu.items import BELOW, MOST_SEGMENTS, SELF, Shape, cut, even_edges, spans_of
from kstat._engine.points import Moment, Points, Pull, Total, each_output, pair_cost
from kstat._utils import Array, progress_bar

ROW_SUMS, TOTALS, MATRIX, PAIRED = range(4)  # as in sweep.py
SLAB_COST, SLAB_VALUES = 4e12, 2**25  # multiply-adds, some tenths of a second; and partial sums
MOST_MOMENTS = 6  # in one launch
PULLED_BYTES = 256  # of each vector, in one item
SMALL_GROUPS = 8  # rows; smaller ones share blocks
SUBTRACTING_WIDTH = 16


class Slab(NamedTuple):
    """Some blocks, with sums and pulls whose first axes are the segment and the block."""

    blocks: slice
    sums: torch.Tensor
    pulls: torch.Tensor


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
    def _subtracting(self) -> stages.Program:
        return self._lay_out(False)

    def _weights(self, wanted: Sequence[Moment]) -> tuple[torch.Tensor, torch.Tensor | None]:
        """In units that keep them within float32's range, and those units."""
        if all(moment.weights is None for moment in wanted):
            return self.program.numbers, None
        lines, units = np.zeros((len(wanted), self.n_others)), np.ones((len(wanted), 1))
        for k, moment in enumerate(wanted):
            if moment.weights is not None:
                units[k] = 2.0 ** np.frexp(np.abs(moment.weights).max())[1]
                lines[k] = moment.weights / units[k]
        weights, moved_units = as_tensor((lines, units), self.device)
        return weights.to(self.program.numbers.dtype), moved_units

    def run(
        self,
        reduction: int,
        blocks: Array,
        shape: Shape,
        wanted: Sequence[Moment],
        *,
        edges: Array | None = None,
        pull: Pull | None = None,
        matrix: torch.Tensor | None = None,
    ) -> Iterator[Slab]:
        """Progress is shown, and Ctrl-C is seen, between slabs."""
        if not len(blocks):
            return
        (weights, units), numbers = self._weights(wanted), self.program.numbers
        moments = tuple((int(m.weights is not None), *m.factors) for m in wanted)
        edges = even_edges(blocks, shape) if edges is None else edges
        vectors, width, kind, part = numbers, 0, 0, 1
        if pull is not None:
            vectors, kind = as_tensor(pull.vectors, self.device).contiguous(), 1 + pull.signs
            width, most = vectors.shape[1], PULLED_BYTES // numbers.element_size()
            part = min(max(triton.next_power_of_2(width), 16), most)
        n_segments, n_parts = len(edges) - 1, max(triton.cdiv(width, part), 1)
        lines = 1 if reduction in (TOTALS, MATRIX) else shape.height
        costs = (blocks[:, 3] - blocks[:, 2]) * (shape.height * self.cost * n_parts / SLAB_COST)
        work = np.cumsum(costs + n_segments * lines * (len(wanted) + width) / SLAB_VALUES)
        stops = np.unique(np.r_[0, np.searchsorted(work, np.arange(1, work[-1])), len(blocks)])
        marks = as_tensor(edges.astype(np.int32), self.device)

        def run_slab(some: slice) -> Slab:
            table = as_tensor(blocks[some].astype(np.int32), self.device)
            size = n_segments, len(table)
            sums = numbers.new_zeros((*size, len(wanted), lines), dtype=torch.float64)
            pulls = numbers.new_zeros((*size, shape.height, width))
            doubts = numbers.new_zeros(size, dtype=torch.int8)
            out, stride = (sums, 0) if matrix is None else (matrix, matrix.stride(0))
            arrays = table, marks, weights, out, doubts, vectors, pulls

            def launch(program: stages.Program, tile_width: int, redoes: bool) -> None:
                plan = program.steps, reduction, moments, kind, int(program.checks)
                stages.launch(
                    sweep.sweep,
                    (len(table), n_segments, n_parts),
                    *(program.sources, program.numbers, *arrays, self.n_others, stride, width),
                    *(sweep.constants(plan), shape.height, tile_width, part, redoes),
                    num_warps=shape.warps,
                    num_stages=shape.stages,
                )

            launch(self.program, shape.width, False)
            if self.program.checks and doubts.any():
                launch(self._subtracting, SUBTRACTING_WIDTH, True)
            return Slab(some, sums if units is None else sums * units, pulls)

        with progress_bar("kernel sums") as report:
            for start, stop in itertools.pairwise(stops.tolist()):
                yield run_slab(slice(start, stop))
                report(work[stop - 1] / work[-1])


def _credit(sums: Array, blocks: Array, slab: Slab, factors: Array | float = 1.0) -> None:
    """Add a slab's sums to [moment, own point]."""
    lines = slab.sums.sum(0).cpu().numpy() * np.reshape(factors, (-1, 1, 1))
    places = np.minimum(blocks[slab.blocks, :1] + np.arange(lines.shape[2]), sums.shape[1] - 1)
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
            shape, part = items.choose_shape(job.program, len(some)), sums[some]
            blocks = cut(spans_of(regions, both)[0], shape.height)[0]
            for slab in job.run(ROW_SUMS, blocks, shape, [wanted[k] for k in some]):
                _credit(part, blocks, slab)
            sums[some] = part
    return sums / (1 + halved[:, None])


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, DeviceArray]:
    """The moments must be `Total`s, so half of each pair may go to either point."""
    assert all(isinstance(moment, Total) for moment in wanted)
    job, sums = Pass(points, points, regions), np.zeros((len(wanted), len(points)))
    shape = items.choose_shape(job.program, len(wanted), pulls=True)
    spans, regions_of_spans = spans_of(regions, True)
    blocks, owners = cut(spans, shape.height)
    total = torch.zeros_like(as_tensor(asked.vectors, job.device))
    factors = asked.factors[regions_of_spans[owners]]
    for slab in job.run(ROW_SUMS, blocks, shape, wanted, pull=asked):
        at, pulls = slab.blocks, slab.pulls.sum(0)
        new_spans = np.flatnonzero(np.diff(owners[at], prepend=-1, append=-1))
        for a, b in itertools.pairwise(new_spans.tolist()):
            first, last = blocks[at][a, 0], blocks[at][b - 1, 1]
            total[first:last].add_(pulls[a:b].flatten(0, 1)[: last - first], alpha=factors[at][a])
        _credit(sums, blocks, slab, factors[at] / 2)
    return sums, DeviceArray(total)


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    """Over one region. No segment spans two groups, so the side with fewer is the other one."""
    flags = int(regions[0, 4]) * (SELF | BELOW)
    if not flags and len(column_sizes) > len(row_sizes):
        turned = group_sums(columns, rows, regions[:, [2, 3, 0, 1, 4]], column_sizes, row_sizes)
        return np.ascontiguousarray(turned.transpose(0, 2, 1))
    job, wanted = Pass(rows, columns, regions), each_output(rows)
    shape = items.choose_shape(job.program, len(wanted))
    whole = len(rows) >= SMALL_GROUPS * len(row_sizes)  # then no block spans two groups either
    own = np.r_[0, np.cumsum(row_sizes)] if whole else np.array([0, len(rows)])
    spans = np.column_stack(np.broadcast_arrays(own[:-1], own[1:], 0, len(columns), flags))
    blocks, owners = cut(spans, shape.height)
    blocks[:, 4] = 0  # all blocks share the edges
    stops, length = np.cumsum(column_sizes), int(even_edges(blocks, shape)[1])
    edges = np.union1d(np.arange(0, stops[-1], length), stops)
    groups = np.searchsorted(stops, edges[:-1], "right")
    table = np.zeros((len(wanted), len(row_sizes), len(stops)))
    of_line = owners if whole else np.arange(len(row_sizes)).repeat(row_sizes)
    for first in range(0, len(groups), MOST_SEGMENTS):
        met, starts = np.unique(groups[first : first + MOST_SEGMENTS], return_index=True)
        some = edges[first : first + MOST_SEGMENTS + 1]
        for at, sums, _ in job.run(
            TOTALS if whole else ROW_SUMS, blocks, shape, wanted, edges=some
        ):
            labels = of_line[at] if whole else of_line[blocks[at][0, 0] : blocks[at][-1, 1]]
            lines = sums.permute(2, 1, 3, 0).flatten(1, 2)[:, : len(labels)].contiguous().cpu()
            present, tops = np.unique(labels, return_index=True)
            by_rows = np.add.reduceat(lines.numpy(), tops, axis=1)
            table[:, present[:, None], met] += np.add.reduceat(by_rows, starts, axis=2)
    return table


def matrix(rows: Points, columns: Points) -> Array:
    job, wanted = Pass(rows, columns, None), each_output(rows)
    shape = items.choose_shape(job.program, len(wanted))
    blocks = cut(np.array([[0, len(rows), 0, len(columns), 0]]), shape.height)[0]
    out = job.program.numbers.new_empty((len(wanted), len(rows), len(columns)))
    for _ in job.run(MATRIX, blocks, shape, wanted, matrix=out):
        pass
    return out.cpu().numpy().astype(np.float64, copy=False)


def paired(rows: Points, columns: Points) -> Array:
    job, wanted = Pass(rows, columns, None), each_output(rows)
    shape, sums = Shape(128, 1, 4), np.zeros((len(wanted), len(rows)))
    blocks = cut(np.array([[0, len(rows), 0, 1, 0]]), shape.height)[0]
    for slab in job.run(PAIRED, blocks, shape, wanted):
        _credit(sums, blocks, slab)
    return sums
