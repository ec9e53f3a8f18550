"""Drive the compiled passes over tiles of a kernel matrix, and the sweeps over columns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from kstat._engine import builds, integers
from kstat._engine.points import FORMULAS, Maps, Moment, Operation, Points, Pull, Step
from kstat._ext import blocks as pair_sweeps
from kstat._ext import columns as column_sweeps
from kstat._ext import passes
from kstat._utils import NO_BAR, Array, chunks, progress_bar, require_memory, thread_count

MATRIX, PAIRED, GROUPS, MOMENTS = range(4)  # as in kstat_ext/plan.pxd
PACKED_FEATURES = 1024  # of a very wide product at a time, so that packed rows stay in cache


def _aligned(value: Any) -> Any:
    """An array that Dask has unpickled can start at any byte."""
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.aligned else value


def all_finite(values: Array) -> bool:
    return column_sweeps.all_finite(_aligned(values))


def _readable(array: Array) -> Array:
    """The engine strides over rows, but reads the features of each as one aligned run."""
    if array.flags.aligned and (array.strides[1] == array.itemsize or array.shape[1] == 1):
        return array
    return np.array(array, order="C")


def _supplier(rows: Points, columns: Points, paired: bool) -> Callable[..., list[Array]] | None:
    """Evaluate the program's Python kernels on one work item."""
    if all(step.function is None for step in rows.steps):
        return None
    sources = [step for step in rows.steps if step.operation <= Operation.GIVEN]

    def supply(top: int, bottom: int, left: int, right: int) -> list[Array]:
        blocks = []
        for step, a, b in zip(sources, rows.arrays, columns.arrays, strict=True):
            if step.function is not None:
                block = step.function(a[top:bottom], b[top:bottom] if paired else b[left:right])
                block = np.diagonal(block)[:, None] if paired else block
                blocks.append(np.ascontiguousarray(block, dtype=rows.dtype))
        return blocks

    return supply


def _run(
    reduction: int,
    rows: Points,
    columns: Points,
    regions: Array,
    shape: tuple[int, ...],
    groups: tuple[Array | None, Array | None] = (None, None),
    moments: Sequence[Moment] = (),
    seeks_grid: bool = True,
    pull: tuple[Array, bool, Array, Array] | None = None,
) -> Array:
    if rows.dtype != columns.dtype:
        rows, columns = rows.astype(np.float64), columns.astype(np.float64)
    out = np.zeros(shape) if reduction >= GROUPS else np.empty(shape)
    if len(rows) and len(columns):
        stage = None
        if seeks_grid and reduction != PAIRED and integers.repays(rows, columns, regions):
            stage = builds.integer_stage(builds.instruction_set)
        build = builds.stages(builds.instruction_set, rows.dtype.itemsize)
        tools = None if stage is None else integers.CPU
        program = integers.program(rows, columns, _readable, tools)
        job = passes.Pass(build, *program, reduction, regions, out, *groups, moments, stage, pull)
        threads = thread_count() if job.cost > 1e6 else 1
        with progress_bar("kernel sums") if reduction >= GROUPS else NO_BAR as report:
            job.run(threads, report, _supplier(rows, columns, reduction == PAIRED))
    return out


def _part_of_product(rows: Points, columns: Points, features: slice) -> Array:
    steps = (rows.steps[0]._replace(scale=np.asarray(rows.steps[0].scale)[features]),)
    left, right = (Points(steps, (one.arrays[0][:, features],)) for one in (rows, columns))
    return matrix(left, left if columns is rows else right, seeks_grid=False)


def matrix(rows: Points, columns: Points, *, seeks_grid: bool = True) -> Array:
    shape = (rows.n_outputs, m := len(rows), len(columns))
    require_memory(8 * shape[0] * shape[1] * shape[2], "a block of kernel values")
    width, is_product = rows.arrays[0].shape[1], rows.steps[0].operation == Operation.DOT
    if is_product and len(rows.steps) == 1 and width > 4 * PACKED_FEATURES:
        parts = (_part_of_product(rows, columns, some) for some in chunks(width, PACKED_FEATURES))
        return functools.reduce(np.add, parts)
    halved = columns is rows and m >= 48 and m * width >= 2**15
    regions = np.array([[0, m, 0, len(columns), halved]])
    values = _run(MATRIX, rows, columns, regions, shape, seeks_grid=seeks_grid)
    for block, own in zip(values, paired(rows, rows), strict=True) if halved else ():
        column_sweeps.mirror(block, own)
    return values


def paired(rows: Points, columns: Points) -> Array:
    regions = np.array([[0, len(rows), 0, 1, 0]])
    return _run(PAIRED, rows, columns, regions, (rows.n_outputs, len(rows)))


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    row_groups = np.arange(len(row_sizes)).repeat(row_sizes)
    column_groups = row_groups
    if column_sizes is not row_sizes:
        column_groups = np.arange(len(column_sizes)).repeat(column_sizes)
    shape = (rows.n_outputs, len(row_sizes), len(column_sizes))
    return _run(GROUPS, rows, columns, regions, shape, (row_groups, column_groups))


def moments(rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]) -> Array:
    return _run(MOMENTS, rows, columns, regions, (len(wanted), len(columns)), moments=wanted)


def pull_width(least: int, itemsize: int) -> int:
    """A whole number of the processor's vectors."""
    lanes = (64 if builds.instruction_set == "avx512" else 32) // itemsize
    return -(-least // lanes) * lanes


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, Array]:
    vectors = np.ascontiguousarray(asked.vectors)
    assert vectors.dtype == points.dtype
    assert vectors.shape == (len(points), pull_width(vectors.shape[1], vectors.itemsize))
    out, shape = np.zeros(vectors.shape, vectors.dtype), (len(wanted), len(points))
    parts = vectors, asked.signs, asked.factors, out
    # Rows that are being trained lie on no grid, so a search for one would not repay.
    sums = _run(
        MOMENTS, points, points, regions, shape, moments=wanted, seeks_grid=False, pull=parts
    )
    return sums, out


def positive_pairs(points: Points) -> Array:
    """The positive values among the pairs i < j of a few rows."""
    n = len(points)
    table = _run(MATRIX, points, points, np.array([[0, n, 0, n, 1]]), (1, n, n))[0]
    return table.reshape(-1)[: column_sweeps.gather_positive_pairs(table)]


def interpolate(values: Array, columns: Array, maps: Maps) -> Array:
    """Map columns of a float array through their knots; see kstat_ext/columns.pyx."""
    out = np.empty((len(values), len(columns)), values.dtype)
    step = max(2**23 // len(columns), 1)  # short enough for Ctrl-C to be heard
    threads = thread_count() if out.size > 2**14 else 1
    columns, maps = _aligned(columns), cast(Maps, tuple(map(_aligned, maps)))
    for start in range(0, len(values), step):
        part = slice(start, start + step)
        column_sweeps.interpolate(_aligned(values[part]), columns, *maps, out[part], threads)
    return out


def matmul(left: Array, right_transposed: Array) -> Array:
    """left @ right_transposed.T. Unlike BLAS, it gives the same bits on any number of threads."""
    n, width = left.shape
    if not width:
        return np.zeros((n, len(right_transposed)))
    steps = (Step(Operation.DOT, np.ones(width)),)
    rows = Points(steps, (left,))
    columns = rows if right_transposed is left else Points(steps, (right_transposed,))
    return matrix(rows, columns, seeks_grid=False)[0]


def gaussian_terms(x: Points, y: Points) -> Array | None:
    """The terms of the linear-time MMD at the speed of memory, if the kernel is a Gaussian."""
    metric, profile = x.steps[0], x.steps[-1]
    program = [step.operation for step in x.steps]
    if program != [Operation.SQUARED, Operation.PROFILE]:
        return None
    if FORMULAS[profile.argument] != "exponential":
        return None
    rows = [np.require(points.arrays[0], np.float64, ["C", "A"]) for points in (x, y)]
    terms = np.empty(len(x) // 2)
    threads = thread_count() if rows[0].size > 2**16 else 1
    pair_sweeps.gaussian_terms(rows[0], rows[1], metric.scale, profile.a, terms, threads)
    if all_finite(terms[None]):
        return terms
    if not all(map(all_finite, rows)):
        raise FloatingPointError("a cell is not finite")
    return None  # a distance overflowed
