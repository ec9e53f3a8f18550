"""The door's reductions on a GPU, with the signatures of _cpu.py. Sums come back to the host."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from kstat._cuda._packing import TILE, Packed
from kstat._cuda._source import OWNER_THREADS, Shape, shape_of, source
from kstat._options import require_memory
from kstat._points import Array, Moment, Points

ALL_PAIRS, ROW_BEFORE_COLUMN, ROW_AFTER_COLUMN = range(3)
LAUNCH_COST = 1e12  # multiply-adds, some 50 ms: Ctrl-C and progress are handled between launches
SEGMENT_ROWS = 16_384
LAYER_BYTES = 2**28
MAX_SEGMENTS = 4096
MAX_SUMS = 12  # per launch, for the registers' sake

Report = Callable[[float], None]


@functools.cache
def _has_tensor_cores(device: int) -> bool:
    """Fast float64 ones, as on Hopper and data-centre Blackwell."""
    return cupy.cuda.Device(device).compute_capability in ("90", "100")


@functools.lru_cache(maxsize=256)
def _compiled(shape: Shape) -> Any:
    return cupy.RawModule(code=source(shape), options=("--std=c++17",))


def _prepare(rows: Points, columns: Points, reduction: str) -> tuple[Shape, Packed]:
    if rows.dtype != columns.dtype:
        rows, columns = rows.astype(np.float64), columns.astype(np.float64)
    shape = shape_of(rows, reduction, tensor_cores=_has_tensor_cores(cupy.cuda.Device().id))
    return shape, Packed(rows, columns, shape)


def matrix(rows: Points, columns: Points) -> Array:
    m, n = len(rows), len(columns)
    require_memory(8 * rows.n_outputs * m * n, "a block of kernel values")
    out = cupy.empty((rows.n_outputs, m, n))
    if out.size:
        shape, packed = _prepare(rows, columns, "MATRIX")
        tiles = -(-m // TILE) * -(-n // TILE)
        _compiled(shape).get_function("run")((tiles,), (TILE,), (packed.argument([]), m, n, out))
    return out.get()


def paired(rows: Points, columns: Points) -> Array:
    out = cupy.empty((rows.n_outputs, n := len(rows)))
    if n:
        shape, packed = _prepare(rows, columns, "PAIRED")
        _compiled(shape).get_function("run")(
            (-(-n // TILE),), (TILE,), (packed.argument([]), n, out)
        )
    return out.get()


def _pair_cost(points: Points) -> float:
    return sum(array.shape[1] for array in points.arrays) + 8.0 * len(points.steps)


def _segments(regions: Array, most_rows: int) -> Array:
    """Cut regions along their rows. Columns: rows, columns, relation, and a layer of 0."""
    counts = np.maximum(-(-(regions[:, 1] - regions[:, 0]) // most_rows), 0)
    cut = np.pad(regions.repeat(counts, axis=0), [(0, 0), (0, 1)])
    cut[:, 0] += (np.arange(len(cut)) - (np.cumsum(counts) - counts).repeat(counts)) * most_rows
    cut[:, 1] = np.minimum(cut[:, 1], cut[:, 0] + most_rows)
    cut[:, 2] = np.where(
        cut[:, 4] == ROW_BEFORE_COLUMN, np.maximum(cut[:, 2], cut[:, 0]), cut[:, 2]
    )
    cut[:, 3] = np.where(cut[:, 4] == ROW_AFTER_COLUMN, np.minimum(cut[:, 3], cut[:, 1]), cut[:, 3])
    return cut[cut[:, 2] < cut[:, 3]]


def _launches(
    segments: Array, pair_cost: float, most: int, *, disjoint: bool
) -> Iterator[tuple[Array, float]]:
    """Runs of segments, each with the share of the work done after it."""
    costs = np.cumsum(
        (segments[:, 1] - segments[:, 0]) * pair_cost * (segments[:, 3] - segments[:, 2])
    )
    start = 0
    while start < len(segments):
        budget = (costs[start - 1] if start else 0) + LAUNCH_COST
        run = segments[
            start : min(max(int(np.searchsorted(costs, budget)), start + 1), start + most)
        ]
        if disjoint and len(overlaps := np.flatnonzero(run[1:, 2] < run[:-1, 3])):
            run = run[: overlaps[0] + 1]
        start += len(run)
        yield run, float(costs[start - 1] / costs[-1])


def _sweep(shape: Shape, program: Array, segments: Array, out: Any) -> None:
    widest = int((segments[:, 3] - segments[:, 2] // TILE * TILE).max())
    grid = (-(-widest // OWNER_THREADS), len(segments))
    arguments = (program, cupy.asarray(segments), out.shape[-1], out)
    _compiled(shape).get_function("run")(grid, (shape.threads,), arguments)


def _batches(count: int) -> list[range]:
    return [range(at, min(at + MAX_SUMS, count)) for at in range(0, count, MAX_SUMS)]


def _rows_per_launch(pair_cost: float, n_columns: int) -> int:
    return max(int(LAUNCH_COST / pair_cost / n_columns) // TILE, 4) * TILE


def group_sums(
    rows: Points,
    columns: Points,
    regions: Array,
    row_sizes: Array,
    column_sizes: Array,
    report: Report,
) -> Array:
    shape, packed = _prepare(rows, columns, "GROUPS")
    n, cost, program_for = len(columns), _pair_cost(rows), packed.argument
    row_edges = np.cumsum(np.r_[0, row_sizes])
    by_group = regions.repeat(len(row_sizes), axis=0)
    by_group[:, :2] = np.clip(
        np.tile(np.c_[row_edges[:-1], row_edges[1:]], (len(regions), 1)),
        by_group[:, :1],
        by_group[:, 1:2],
    )
    segments = _segments(by_group, min(SEGMENT_ROWS, _rows_per_launch(cost, n)))
    column_edges = cupy.asarray(np.cumsum(np.r_[0, column_sizes]))
    fold_threads = 32 if n < 1024 * len(column_sizes) else 1024
    table = np.zeros((len(row_sizes), rows.n_outputs, len(column_sizes)))
    for batch in _batches(rows.n_outputs):
        shape = shape._replace(sums=tuple(((output,), False) for output in batch))
        most = min(max(LAYER_BYTES // (8 * len(batch) * n), 1), MAX_SEGMENTS)
        for run, done in _launches(segments, cost, most, disjoint=False):
            run[:, 5] = np.arange(len(run))
            layers = cupy.zeros((len(run), len(batch), n))
            _sweep(shape, program_for([None] * len(batch)), run, layers)
            folded = cupy.empty((len(run), len(batch), len(column_sizes)))
            grid = (len(column_sizes), len(run) * len(batch))
            _compiled(shape).get_function("fold")(
                grid, (fold_threads,), (layers, n, column_edges, folded)
            )
            groups = np.searchsorted(row_edges, run[:, 0], side="right") - 1
            np.add.at(table[:, batch.start : batch.stop], groups, folded.get())
            report((batch.start + done * len(batch)) / rows.n_outputs)
    return np.ascontiguousarray(table.transpose(1, 0, 2))


def moments(
    rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment], report: Report
) -> Array:
    sums = np.zeros((len(wanted), len(columns)))
    if not len(rows) or not len(columns):
        return sums
    shape, packed = _prepare(rows, columns, "MOMENTS")
    cost = _pair_cost(rows) + 8 * min(len(wanted), MAX_SUMS)
    # A mirrored moment is also summed over the transposed regions.
    transposed = regions[:, [2, 3, 0, 1, 4]] * [1, 1, 1, 1, ROW_AFTER_COLUMN]
    mirrored = [at for at, moment in enumerate(wanted) if moment.mirrored]
    jobs = [
        (where, [chosen[at] for at in batch])
        for where, chosen in ((regions, list(range(len(wanted)))), (transposed, mirrored))
        for batch in _batches(len(chosen))
    ]
    for finished, (where, chosen) in enumerate(jobs):
        given = [wanted[at].weights for at in chosen]
        weights = [None if w is None else cupy.asarray(np.pad(w, (0, TILE))) for w in given]
        shape = shape._replace(
            sums=tuple((wanted[at].factors, wanted[at].weights is not None) for at in chosen)
        )
        out = cupy.zeros((len(chosen), len(columns)))
        segments = _segments(where, _rows_per_launch(cost, len(columns)))
        for run, done in _launches(segments, cost, MAX_SEGMENTS, disjoint=True):
            _sweep(shape, packed.argument(weights), run, out)
            cupy.cuda.get_current_stream().synchronize()
            report((finished + done) / len(jobs))
        sums[chosen] += out.get()
    return sums


def all_finite(values: Any) -> bool:
    return bool(cupy.isfinite(values).all())


_interpolate = cupy.ElementwiseKernel(
    "T value, int64 first, int64 stop, float64 jump, float64 slope, "
    "raw float64 knots, raw float64 scores",
    "T out",
    """
    long long at = first;
    for (long long span = stop - first; span > 1; span -= span / 2)
        if (knots[at + span / 2] <= value) at += span / 2;
    const double gap = value - knots[at];
    if (gap > 0 && at + 1 < stop)
        out = scores[at] + (scores[at + 1] - scores[at]) * (gap / (knots[at + 1] - knots[at]));
    else if (gap == 0 || ((float)value == (float)knots[at] && (float)value != rintf(value)))
        out = scores[at];
    else if (!isfinite(gap)) out = 0;
    else out = scores[at] + copysign(jump + log1p(fmin(fabs(gap) / slope, 1e300)), gap);
    """,
    "kstat_interpolate",
)


def interpolate(
    values: Any, columns: Array, starts: Array, knots: Array, scores: Array, tails: Array
) -> Any:
    chosen = values if len(columns) == values.shape[1] else values[:, columns]
    maps = (starts[:-1], starts[1:], tails[:, 0], tails[:, 1], knots, scores)
    return _interpolate(chosen, *map(cupy.asarray, maps))
