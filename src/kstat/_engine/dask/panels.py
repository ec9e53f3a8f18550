"""The reductions on Dask arrays: cut the rows into panels, and give each pair a task.

A task calls the CPU engine on its two panels. Their edges depend only on the size of the call, so
neither the user's chunks nor the number of workers moves a bit of the sums.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._engine import cpu
from kstat._engine.dask.rows import Blocks, adopt
from kstat._engine.dask.tasks import Sums, Task, run, task
from kstat._engine.points import Moment, Points, pair_cost
from kstat._utils import Array, require_memory

TASK_COST = 5e9  # multiply-adds, 0.1 s or more: far above what scheduling a task takes
LEAST_PANELS = 4
MOST_PANELS = 64  # 2,080 pairs; there are more only to keep a panel within PANEL_BYTES
PANEL_BYTES = 2**30


class Panel(NamedTuple):
    start: int
    stop: int
    points: Task

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


def _edges(points: Points, least: int, n_moments: int) -> list[int]:
    n = len(points)
    count = min(max(n * math.sqrt(pair_cost(points, n_moments) / TASK_COST), least), MOST_PANELS)
    count = max(count, sum(array.nbytes for array in points.arrays) / PANEL_BYTES)
    count = max(min(math.ceil(count), n), 1)
    return [at * n // count for at in range(count + 1)]


def _panel(program: Points, *arrays: Array) -> Points:
    return program.with_arrays(arrays)


def _cut(points: Points, edges: Sequence[int]) -> list[Panel]:
    sources = [Blocks(adopt(array)) for array in points.arrays]
    build = functools.partial(_panel, points.with_arrays([]))
    return [
        Panel(a, b, task(build, *(source.select(slice(a, b)) for source in sources)))
        for a, b in itertools.pairwise(edges)
    ]


def _panel_pairs(
    rows: Points, columns: Points, n_moments: int = 0
) -> Iterator[tuple[Panel, Panel]]:
    def cut(side: Points, other: Points) -> list[Panel]:
        return _cut(side, _edges(side, LEAST_PANELS if len(side) >= len(other) else 1, n_moments))

    down = cut(rows, columns)
    return itertools.product(down, down if columns is rows else cut(columns, rows))


def _clipped(regions: Array, top: Panel, left: Panel) -> Array:
    """The parts of the regions within two panels, counted from their first rows."""
    starts = np.array([top.start, top.start, left.start, left.start])
    corners = np.clip(regions[:, :4], starts, [top.stop, top.stop, left.stop, left.stop]) - starts
    kept = (corners[:, 0] < corners[:, 1]) & (corners[:, 2] < corners[:, 3])
    # A triangle is whole in the pairs above the diagonal, and absent below it.
    kept &= (regions[:, 4] == 0) | (top.start <= left.start)
    return np.column_stack([corners, regions[:, 4] * (top is left)])[kept]


def _task(function: Callable[..., Sums], top: Panel, left: Panel, *arguments: Any) -> Task:
    bound = functools.partial(function, *arguments)
    return task(bound, *([top.points] if top is left else [top.points, left.points]))


def _placed(corner: Sequence[int], part: Array) -> Sums:
    """Keyed by where it starts and stops in the whole result, along each axis past the first."""
    return {tuple((at, at + n) for at, n in zip(corner, part.shape[1:], strict=True)): part}


def _values(
    reduction: Callable[..., Array], corner: Any, rows: Points, columns: Points | None = None
) -> Sums:
    return _placed(corner, reduction(rows, rows if columns is None else columns))


def _added(shape: tuple[int, ...], parts: Sums) -> Array:
    out = np.zeros(shape)
    for place, part in parts.items():
        out[:, *(slice(*span) for span in place)] += part
    return out


def matrix(rows: Points, columns: Points) -> Array:
    shape = (rows.n_outputs, len(rows), len(columns))
    require_memory(16.0 * math.prod(shape), "a block of kernel values")
    pairs = _panel_pairs(rows, columns)
    tasks = [_task(_values, a, b, cpu.matrix, (a.start, b.start)) for a, b in pairs]
    return _added(shape, run(tasks))


def paired(rows: Points, columns: Points) -> Array:
    require_memory(16.0 * rows.n_outputs * len(rows), "a kernel value for each row")
    down = _cut(rows, edges := _edges(rows, LEAST_PANELS, 0))
    pairs = zip(down, down if columns is rows else _cut(columns, edges), strict=True)
    tasks = [_task(_values, a, b, cpu.paired, (a.start,)) for a, b in pairs]
    return _added((rows.n_outputs, len(rows)), run(tasks))


def _groups_within(sizes: Array, panel: Panel) -> tuple[int, Array]:
    """The first group that a panel meets, and how many rows it holds of each from there on."""
    held = np.diff(np.clip(np.cumsum(sizes), panel.start, panel.stop), prepend=panel.start)
    return int((held > 0).argmax()), held[held > 0]


def _group_sums(
    regions: Array, groups: Sequence[tuple[int, Array]], rows: Points, columns: Points | None = None
) -> Sums:
    corner, sizes = zip(*groups, strict=True)
    other = rows if columns is None else columns
    return _placed(corner, cpu.group_sums(rows, other, regions, sizes[0], sizes[1]))


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    tasks = []
    for top, left in _panel_pairs(rows, columns):
        if len(within := _clipped(regions, top, left)):
            groups = _groups_within(row_sizes, top), _groups_within(column_sizes, left)
            tasks.append(_task(_group_sums, top, left, within, groups))
    shape = (rows.n_outputs, len(row_sizes), len(column_sizes))
    return _added(shape, run(tasks, "kernel sums"))


def _on_rows(wanted: Sequence[Moment], *spans: slice) -> list[Moment]:
    """The moments, with the weights of only those rows."""
    return [
        one
        if one.weights is None
        else one._replace(weights=np.r_[*(one.weights[s] for s in spans)])
        for one in wanted
    ]


def _moments(
    regions: Array,
    wanted: Sequence[Moment],
    start: int,
    rows: Points,
    columns: Points | None = None,
) -> Sums:
    other = rows if columns is None else columns
    return _placed([start], cpu.moments(rows, other, regions, wanted))


def _mirrored_moments(
    regions: Array, wanted: Sequence[Moment], starts: tuple[int, int], rows: Points, columns: Points
) -> Sums:
    """Two panels of one sample, both of which a pair counts for. Weights cover them end to end."""
    m, both = len(rows), Points.concatenate([rows, columns])
    whole = regions.tolist() == [[0, m, 0, len(columns), 0]]
    tiles = m * len(columns) * pair_cost(both, len(wanted))
    if whole and 4 * cpu.cost(both, wanted, 0) < tiles:
        # The faster routes serve one side at a time, and are worth running twice.
        plain = [Moment(one.factors, False, one.weights) for one in wanted]
        down, back = _on_rows(plain, slice(m)), _on_rows(plain, slice(m, None))
        right = cpu.moments(rows, columns, regions, down)
        left = cpu.moments(columns, rows, regions[:, [2, 3, 0, 1, 4]], back)
        left[[not one.mirrored for one in wanted]] = 0
    else:
        sums = cpu.moments(both, both, regions + np.array([0, 0, m, m, 0]), wanted)
        left, right = sums[:, :m], sums[:, m:]
    return _placed(starts[:1], left) | _placed(starts[1:], right)


def moments(rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]) -> Array:
    tasks = []
    for top, left in _panel_pairs(rows, columns, len(wanted)):
        if not len(within := _clipped(regions, top, left)):
            continue
        if top is not left and any(one.mirrored for one in wanted):
            some, starts = _on_rows(wanted, top.span, left.span), (top.start, left.start)
            tasks.append(_task(_mirrored_moments, top, left, within, some, starts))
        else:
            tasks.append(_task(_moments, top, left, within, _on_rows(wanted, top.span), left.start))
    return _added((len(wanted), len(columns)), run(tasks, "kernel sums") if tasks else {})
