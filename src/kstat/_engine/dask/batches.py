"""`add_up` on Dask arrays: the same jobs, in batches that run where their rows are.

Jobs are planned and submitted a wave at a time, so the task graph does not grow with the rows.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._engine.dask.rows import Blocks
from kstat._engine.dask.tasks import Sums, Task, run, task
from kstat._engine.interface import Job, Rows
from kstat._utils import Array

BATCH_JOBS = 16  # about a million narrow rows
WAVE_JOBS = 2048  # whose plans come to a few megabytes
WAVE_PIECES = 4096  # cut from blocks: a job of scattered rows takes one from each


class Deferred(NamedTuple):
    """Rows that are only named here, and will be read by a task."""

    arrays: Sequence[Any]
    rows: Rows
    wrap: Callable[[Array], Any]

    def without_source(self) -> "Deferred":
        """What travels in a job: only the number of its rows is still of use."""
        rows = self.rows
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        return Deferred((), slice(count), self.wrap)


def defer(arrays: Sequence[Array], rows: Rows, wrap: Callable[[Array], Any]) -> Deferred:
    whole = sum(map(len, arrays))
    return Deferred(
        arrays, slice(*rows.indices(whole)[:2]) if isinstance(rows, slice) else rows, wrap
    )


def _deferred(job: Job) -> list[Deferred]:
    """The rows that a job is still to read. An argument may also be a list of them."""
    flat = (one for given in job for one in (given if isinstance(given, list) else [given]))
    return [one for one in flat if isinstance(one, Deferred)]


def _replaced(given: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(given, list):
        return [_replaced(one, replace) for one in given]
    return replace(given) if isinstance(given, Deferred) else given


def _joined(parts: Sequence[Deferred]) -> slice | Array:
    rows: list[Any] = [part.rows for part in parts]
    if not isinstance(rows[0], slice):
        return np.concatenate(rows)
    if all(a.stop == b.start for a, b in itertools.pairwise(rows)):
        return slice(rows[0].start, rows[-1].stop)
    return np.r_[*rows]


def _batch(function: Callable[..., Any], jobs: list[Job], shared: Job, *arrays: Array) -> Sums:
    """A job holds row counts in place of its rows, and `...` in place of a shared argument."""
    starts = [0] * len(arrays)
    turns = itertools.cycle(range(len(arrays)))

    def next_rows(slot: Any) -> Any:
        at, count = next(turns), slot.rows.stop
        starts[at] += count
        return slot.wrap(arrays[at][starts[at] - count : starts[at]])

    def result(job: Job) -> Any:
        filled = (b if a is ... else a for a, b in zip(job, shared, strict=True))
        return function(*(_replaced(given, next_rows) for given in filled))

    return {0: functools.reduce(operator.add, map(result, jobs))}


def _shared(arguments: Job) -> Job:
    return arguments


class _Planner:
    """Turns jobs into tasks. What they have in common with the first, such as landmarks, is one."""

    def __init__(self, function: Callable[..., Any], first: Job) -> None:
        self.function = function
        self.common = tuple(... if _deferred((given,)) else given for given in first)
        self.shared = task(functools.partial(_shared, self.common))
        self.sources: dict[tuple[str, ...], Blocks] = {}

    def blocks(self, part: Deferred) -> Blocks:
        names = tuple(array.name for array in part.arrays)
        if names not in self.sources:
            self.sources[names] = Blocks(np.concatenate(part.arrays))
        return self.sources[names]

    def home(self, job: Job) -> tuple[Any, ...]:
        """Jobs share a batch if they read the same arrays, and their runs start in one block."""
        parts = _deferred(job)
        rows = parts[0].rows
        block = self.blocks(parts[0]).holding(rows.start) if isinstance(rows, slice) else -1
        return block, *map(self.blocks, parts)

    def batch(self, jobs: list[Job]) -> tuple[Task, int]:
        """Also returns how many pieces it takes."""
        inputs, pieces = [], 0
        for parts in zip(*map(_deferred, jobs), strict=True):
            blocks, rows = self.blocks(parts[0]), _joined(parts)
            inputs.append(blocks.select(rows))
            pieces += 2 if isinstance(rows, slice) else len(blocks.tasks)
        own = [
            tuple(
                ... if given is common else _replaced(given, Deferred.without_source)
                for given, common in zip(job, self.common, strict=True)
            )
            for job in jobs
        ]
        return task(functools.partial(_batch, self.function, own), self.shared, *inputs), pieces

    def waves(self, jobs: Iterable[Job]) -> Iterator[list[Task]]:
        wave: list[Task] = []
        n_jobs = n_pieces = 0
        for _, neighbours in itertools.groupby(jobs, self.home):
            while batch := list(itertools.islice(neighbours, BATCH_JOBS)):
                made, pieces = self.batch(batch)
                wave.append(made)
                n_jobs, n_pieces = n_jobs + len(batch), n_pieces + pieces
                if n_jobs >= WAVE_JOBS or n_pieces >= WAVE_PIECES:
                    yield wave
                    wave, n_jobs, n_pieces = [], 0, 0
        if wave:
            yield wave


def add_up(function: Callable[..., Any], jobs: Iterable[Job], count: int, label: str) -> Any:
    first = next(others := iter(jobs))
    waves = _Planner(function, first).waves(itertools.chain([first], others))
    return functools.reduce(operator.add, (run(wave, label)[0] for wave in waves))
