"""Walk large tables a chunk at a time, and deal each chunk's rows into random groups."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kstat._input import Table
from kstat._options import progress_bar
from kstat._points import Array
from kstat.methods import _batches

CHUNK_ROWS = 2**16
CHUNK_CELLS = 2**22
HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's

Sums = TypeVar("Sums")


def spans(tables: Sequence[Table]) -> list[slice]:
    """Runs of rows, for tables that are read side by side."""
    step = max(min(CHUNK_ROWS, CHUNK_CELLS // sum(table.n_columns for table in tables)), 2) // 2 * 2
    total = tables[0].n_rows
    return [slice(at, min(at + step, total)) for at in range(0, total, step)]


def deal(sizes: Array, lengths: Iterable[int], rng: np.random.Generator) -> Iterator[Array]:
    """How many rows of each chunk fall in each group, in a uniformly random partition.

    Shuffling within the chunks then gives the law of one shuffle of all the rows.
    """
    left = sizes.ravel().copy()
    for length in lengths:
        if (total := int(left.sum())) < HYPERGEOMETRIC_LIMIT:
            counts = rng.multivariate_hypergeometric(left, length)
        else:
            places = rng.choice(total, length, replace=False)
            counts = np.bincount(np.searchsorted(np.cumsum(left), places, "right"), None, len(left))
        left -= counts
        yield counts.reshape(sizes.shape)


def add_up(
    function: Callable[..., Sums],
    jobs: Iterable[tuple[Any, ...]],
    count: int,
    label: str = "feature sums",
) -> Sums:
    """The sum of function(*job) over the `count` jobs, in their order."""
    first = next(jobs := iter(jobs))
    if _batches.is_deferred(first):
        return _batches.add_up(function, first, jobs, label)
    with progress_bar(label) as report:

        def results() -> Iterator[Sums]:
            for done, job in enumerate(itertools.chain([first], jobs)):
                yield function(*job)
                report((done + 1) / count)

        return functools.reduce(operator.add, results())
