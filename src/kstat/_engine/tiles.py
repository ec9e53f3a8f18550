"""Drive the compiled passes over tiles of a kernel matrix, and the sweeps over columns."""

from collections.abc import Callable, Sequence

import numpy as np

from kstat._engine import builds
from kstat._engine.points import FORMULAS, Moment, Operation, Points, Step
from kstat._ext import blocks as pair_sweeps
from kstat._ext import columns as column_sweeps
from kstat._ext import passes
from kstat._utils import NO_BAR, Array, progress_bar, require_memory, thread_count

MATRIX, PAIRED, GROUPS, MOMENTS = range(4)  # as in kstat_ext/plan.pxd

all_finite = column_sweeps.all_finite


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
) -> Array:
    if rows.dtype != columns.dtype:
        rows, columns = rows.astype(np.float64), columns.astype(np.float64)
    out = np.zeros(shape) if reduction >= GROUPS else np.empty(shape)
    if len(rows) and len(columns):
        row_arrays = [_readable(array) for array in rows.arrays]
        column_arrays = row_arrays if columns is rows else [_readable(a) for a in columns.arrays]
        build = builds.stages(builds.instruction_set, rows.dtype.itemsize)
        job = passes.Pass(
            build, rows.steps, row_arrays, column_arrays, reduction, regions, out, *groups, moments
        )
        threads = thread_count() if job.cost > 1e6 else 1
        with progress_bar("kernel sums") if reduction >= GROUPS else NO_BAR as report:
            job.run(threads, report, _supplier(rows, columns, reduction == PAIRED))
    return out


def matrix(rows: Points, columns: Points) -> Array:
    shape = (rows.n_outputs, len(rows), len(columns))
    require_memory(8 * shape[0] * shape[1] * shape[2], "a block of kernel values")
    return _run(MATRIX, rows, columns, np.array([[0, len(rows), 0, len(columns), 0]]), shape)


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


def _triangle(points: Points) -> Array:
    """A square of which only the entries i < j are filled."""
    n = len(points)
    return _run(MATRIX, points, points, np.array([[0, n, 0, n, 1]]), (1, n, n))[0]


def positive_pairs(points: Points) -> Array:
    """The positive values among the pairs i < j of a few rows."""
    table = _triangle(points)
    return table.reshape(-1)[: column_sweeps.gather_positive_pairs(table)]


def interpolate(values: Array, columns: Array, maps: Sequence[Array]) -> Array:
    """Map columns of a float array through their knots; see kstat_ext/columns.pyx."""
    starts, knots, scores, tails = maps
    out = np.empty((len(values), len(columns)), values.dtype)
    step = max(2**23 // len(columns), 1)  # short enough for Ctrl-C to be heard
    threads = thread_count() if out.size > 2**14 else 1
    for start in range(0, len(values), step):
        part = slice(start, start + step)
        column_sweeps.interpolate(
            values[part], columns, starts, knots, scores, tails, out[part], threads
        )
    return out


def matmul(left: Array, right_transposed: Array) -> Array:
    """left @ right_transposed.T. Unlike BLAS, it gives the same bits on any number of threads."""
    n, width = left.shape
    if not width:
        return np.zeros((n, len(right_transposed)))
    steps = (Step(Operation.DOT, np.ones(width)),)
    rows = Points(steps, (left,))
    if right_transposed is not left:
        return matrix(rows, Points(steps, (right_transposed,)))[0]
    if n < 48 or n * width < 2**15:
        return matrix(rows, rows)[0]
    require_memory(8.0 * n * n, "a matrix product")
    product = _triangle(rows)
    column_sweeps.mirror(product, paired(rows, rows)[0])
    return product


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
