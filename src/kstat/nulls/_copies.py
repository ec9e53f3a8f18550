"""Find rows that are copies of each other, rather than equal by chance or stuck at one value."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._utils import Array, hash_rows, interruptible
from kstat._utils.sampling import draw_rows

LOOKED_ROWS, LOOKED_ROOTS = 2**12, 40  # or so many times √n, among which some copies still meet
LEAST_SETS = 8  # of copies; fewer are stuck values, or too few to matter
# Rows, and copies of each on average; beyond these the data is discrete.
LEAST_DISTINCT, MOST_COPIES = 40, 12
BY_CHANCE = 0.25  # the most of the ties that chance may account for
EVEN_GAPS = 0.25  # the share of gaps like their neighbour that shows a grid; by chance it is .07

Variables = Sequence[Sequence[Table]]  # each is a list of samples


def _hashes(columns: Sequence[int], chunk: Table, start: int) -> Array:
    values = chunk.columns(columns).floats()
    return hash_rows(np.nan_to_num(values, nan=np.inf) if chunk.keeps_missing else values)


def _sets(variables: Variables, columns: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """A number for each row's value, and the count of each. An outlying count is a stuck value."""
    hashes: Any = np.zeros(1, np.uint64)
    for tables, read in zip(variables, columns, strict=True):
        parts = [part for table in tables for part in table.scan(functools.partial(_hashes, read))]
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + np.concatenate(parts)
    _, sets, counts = interruptible(np.unique, hashes, return_inverse=True, return_counts=True)
    # Between samples a few heaps are a difference. In one table they would pass for dependence.
    usual = counts if len(variables[0]) > 1 else counts[counts > 1]
    if len(usual):
        counts[counts > 2 + 3 * np.quantile(usual, 0.95, method="lower")] = 1
    return sets, counts


def _chance_of_tie(cells: Array, is_label: bool) -> float:
    """That two rows share this column's value, judging by distinct rows alone."""
    values, counts = np.unique(cells, return_counts=True)
    ties = float((counts * (counts - 1)).sum())
    if len(gaps := np.diff(values[values == values].astype(np.float64))) > 2 and not is_label:
        # On a grid, rows tie about half as often as they lie one step apart.
        ties = max(ties, 4.0 * (np.count_nonzero(gaps <= 1.01 * gaps.min()) - 1))
        if (np.abs(np.diff(gaps)) < 0.15 * gaps[1:]).mean() > EVEN_GAPS:  # or a grid's logarithm
            ties = max(ties, 2.0 * len(gaps))
    return min(ties / max(len(cells) * (len(cells) - 1), 1), 1.0)


def _chance_explains(variables: Variables, columns: Sequence[Sequence[int]], sets: Array) -> bool:
    """The ties in the sample that has most, were its columns independent.

    So it does if only the repeated rows lie on a grid, as when some values were rounded.
    """
    parts = np.split(sets, np.cumsum([table.n_rows for table in variables[0][:-1]], dtype=np.int64))
    sample = int(np.argmax([len(part) - len(np.unique(part)) for part in parts]))
    _, firsts, counts = np.unique(parts[sample], return_index=True, return_counts=True)
    if len(counts) < LEAST_DISTINCT or (
        counts.mean() > MOST_COPIES and counts.var() > counts.mean() / 4
    ):
        return True
    for chosen in (counts > 0, counts > 1):
        expected = float(counts[chosen].sum()) ** 2 / 2
        for tables, read in zip(variables, columns, strict=True):
            table = tables[sample].rows(firsts[chosen])
            for k in read:
                if expected < 1e-3:
                    break
                expected *= _chance_of_tie(table.values[:, k], k in table.categorical)
        if expected >= BY_CHANCE * float((counts * (counts - 1)).sum()) / 2:
            return True
    return False


def _stay_in_their_samples(sets: Array, sizes: Sequence[int]) -> bool:
    """Copies that were dealt out row by row do no harm: permuting rows is then exact."""
    counts, shares = np.bincount(sets), np.array(sizes) / sum(sizes)
    samples, one = np.arange(len(sizes)).repeat(sizes), np.empty(len(counts), np.int64)
    one[sets] = samples
    split = np.count_nonzero(np.bincount(sets, samples != one[sets]))
    lengths, times = np.unique(counts, return_counts=True)
    expected = float((times * (1 - (shares[:, None] ** lengths).sum(axis=0))).sum())
    return bool(split < min(expected / 2, expected - 2 * math.sqrt(max(expected, 0))))


def _renumbered(sets: Array, counts: Array) -> Array:
    """From 0, with a number of its own for each row at a stuck value."""
    keys = np.where(counts[sets] > 1, sets, len(counts) + np.arange(len(sets)))
    return np.unique(keys, return_inverse=True)[1]


def find_copies(variables: Variables, columns: Sequence[Collection[int]]) -> Array | None:
    """A number from 0 for each pooled row, shared by copies; or None if there are none to speak of.

    `columns` holds those that are read of each variable.
    """
    read, sizes = [sorted(some) for some in columns], [table.n_rows for table in variables[0]]
    both = list(zip(variables, read, strict=True))
    if sum(sizes) < LEAST_DISTINCT or all(
        {*own} <= {*tables[0].categorical} for tables, own in both
    ):
        return None
    rows: Sequence[slice | Array] = [slice(None)] * len(sizes)
    if sum(sizes) > (most := max(LOOKED_ROWS, LOOKED_ROOTS * math.isqrt(sum(sizes)))):
        rng, most = np.random.default_rng(0), max(most // len(sizes), 64)
        rows = [np.sort(draw_rows(size, most, rng)) for size in sizes]
    for tables, own in both:  # one column without ties settles it
        column = [table.columns(own[:1]) for table in tables]
        cells = np.sort(
            np.concatenate([t.values for t in map(Table.rows, column, rows)]), axis=None
        )
        if np.count_nonzero((cells[1:] == cells[:-1]) | (cells[1:] != cells[1:])) < LEAST_SETS:
            return None
    # Variables that each tie by chance tie together if they are dependent, which is no copying.
    if len(both) > 1 and all(find_copies([tables], [own]) is None for tables, own in both):
        return None
    some = [[*map(Table.rows, tables, rows)] for tables in variables]
    sets, counts = _sets(some, read)
    if np.count_nonzero(counts > 1) < LEAST_SETS or len(counts) < LEAST_DISTINCT:
        return None
    sets, looked = _renumbered(sets, counts), [table.n_rows for table in some[0]]
    if (len(sizes) > 1 and not _stay_in_their_samples(sets, looked)) or _chance_explains(
        some, read, sets
    ):
        return None
    return sets if looked == sizes else _renumbered(*_sets(variables, read))


def first_of_each(sets: Array) -> Array:
    return np.sort(np.unique(sets, return_index=True)[1])


def note_on_copies(sets: Array, treatment: str) -> str:
    count = len(sets) - sets.max() - 1
    return f"{count:,} rows are copies of others, more than chance explains, so {treatment}"
