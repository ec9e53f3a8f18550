"""Build a graph of tasks on the blocks of Dask arrays, and run it on the user's scheduler.

Tasks are pure functions and their results are added in a fixed order, so a lost task can run
again with no change of bits. `dask.delayed` is not used: it takes tuples and dataclasses apart,
and optimises the whole graph again for each list of inputs.
"""

# mypy: allow-untyped-calls

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kstat._utils import progress_bar
from kstat._utils.options import options, settings

FAN_IN = 8  # results added by one task

Sums = dict[Any, Any]  # what tasks return: results under one key are added


class Task(NamedTuple):
    """A call on other tasks' results, or a block of the Dask array `source`."""

    key: Any
    function: Callable[..., Any] | None = None
    inputs: tuple["Task", ...] = ()
    source: Any = None


def new_key(name: str) -> str:
    return f"kstat-{name}-{uuid.uuid4().hex}"


def _call(function: Callable[..., Any], threads: int, *arguments: Any) -> Any:
    with options(threads=threads, progress=False):
        return function(*arguments)


def for_worker(function: Callable[..., Any]) -> Callable[..., Any]:
    """On one thread unless the user says otherwise, as each of Dask's runs a task already."""
    return functools.partial(_call, function, settings.get().threads or 1)


def task(function: Callable[..., Any], *inputs: Task) -> Task:
    name = getattr(function, "func", function).__name__.strip("_")
    return Task(new_key(name), for_worker(function), inputs)


def _graph(roots: Sequence[Task]) -> Any:
    from dask.highlevelgraph import HighLevelGraph

    calls: dict[Any, tuple[Any, ...]] = {}
    sources, waiting = {}, list(roots)
    while waiting:
        one = waiting.pop()
        if one.function is None:
            sources[one.source.name] = one.source
        elif one.key not in calls:
            calls[one.key] = (one.function, *(given.key for given in one.inputs))
            waiting += one.inputs
    return HighLevelGraph.from_collections(roots[0].key, calls, list(sources.values()))


def compute(root: Task) -> Any:
    from dask.delayed import Delayed

    return Delayed(root.key, _graph([root])).compute()


def _finished(sums: Sums) -> None:
    """Tells of a task's end without keeping its result alive."""


def _compute_reporting(root: Task, tasks: Sequence[Task], report: Callable[[float], None]) -> Sums:
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    client: Any = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        keys, done = {one.key for one in tasks}, itertools.count(1)

        def count_one(key: Any, *_: Any) -> None:
            if key in keys:
                report(next(done) / len(keys))

        with Callback(posttask=count_one):
            return compute(root)
    from distributed import as_completed

    roots = [root, *(task(_finished, one) for one in tasks)]
    result, *markers = client.get(_graph(roots), [one.key for one in roots], sync=False)
    try:
        for count, _ in enumerate(as_completed(markers, loop=client.loop), 1):
            report(count / len(markers))
        return result.result()
    finally:
        client.cancel([result, *markers])


def _add(*parts: Sums) -> Sums:
    total: Sums = {}
    for key, value in itertools.chain.from_iterable(part.items() for part in parts):
        total[key] = total[key] + value if key in total else value
    return total


def run(tasks: Sequence[Task], label: str | None = None) -> Sums:
    """The sum of the tasks' results. `label` is for a progress bar."""
    level = list(tasks)
    while len(level) > 1:
        level = [task(_add, *level[at : at + FAN_IN]) for at in range(0, len(level), FAN_IN)]
    if label is None or not settings.get().progress:
        return compute(level[0])
    with progress_bar(label) as report:
        return _compute_reporting(level[0], tasks, report)
