"""See that rounding stays far below what a statistic measures, or refuse.

Every statistic ignores a constant in the kernel, and any part that depends on one row alone. A huge
cell or bandwidth can make those parts so large that the rest is lost in their last digits.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from kstat import _engine
from kstat._data import Table, pool, pooled_rows
from kstat._engine import Points
from kstat._statistics.centring import centre, u_centre
from kstat._utils import Array, hash_rows, spaced
from kstat.kernels import Kernel
from kstat.kernels._base import VERY_WIDE
from kstat.kernels._choice import centred_points

PROBED_ROWS = 32
# The least size of the centred values, relative to the largest value, that each precision resolves.
SINGLE_RESOLVES, DOUBLE_RESOLVES = 1e-3, 5e-12
SMALLEST_SUMMED, SMALLEST_CUBED = 1e-290, 1e-90  # kernel values, in MMD and in the nulls of HSIC
FLAT_ROWS, FLAT_DISTINCT = 2048, 20


def _farthest(centre: Array, chunk: Table, start: int) -> tuple[float, int]:
    """The chunk's largest departure from the centre, and its row."""
    cells = chunk.floats()
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = np.nan_to_num(np.maximum(cells.max(axis=0) - centre, centre - cells.min(axis=0)))
        column = int(gaps.argmax())
        return float(gaps[column]), start + int(np.abs(cells[:, column] - centre[column]).argmax())


def _probe(kernel: Kernel, tables: Sequence[Table]) -> Table:
    """A few ordinary rows and, under an unbounded kernel, the oddest of each table."""
    count = PROBED_ROWS if tables[0].n_columns < VERY_WIDE else PROBED_ROWS // 4
    some = pooled_rows(tables, spaced(sum(table.n_rows for table in tables), count))
    if kernel._is_bounded:
        return some._replace(needs_double=True)
    read = [k for k in sorted(kernel._columns_read(some)) if k not in some.categorical]
    centre = np.sort(some.floats()[:, read], axis=0)[some.n_rows // 2]
    parts = [some]
    for table in tables if read else ():
        row = max(table.columns(read).scan(functools.partial(_farthest, centre)))[1]
        parts.append(table.rows(slice(row, row + 1)))
    return pool(parts)._replace(needs_double=True)


def _count_distinct(points: Points) -> int:
    return len(set(hash_rows(np.hstack(points.arrays)).tolist()))


def _refusal(kernel: Kernel, tables: Sequence[Table], fault: str, advice: str) -> ValueError:
    label = " and ".join(table.label for table in tables)
    return ValueError(f"on {label}, {kernel!r} {fault}; {advice}, or use the default kernel")


def rounding_would_decide(kernel: Kernel, tables: Sequence[Table]) -> ValueError:
    fault = "has values so much larger than their differences that rounding would decide"
    advice = (
        "narrow the bandwidth" if kernel._is_bounded else "clip any huge cell, centre and rescale"
    )
    return _refusal(kernel, tables, fault, advice)


def resolved(
    kernel: Kernel, tables: Sequence[Table], smallest: float = SMALLEST_SUMMED
) -> list[Table]:
    """The tables, to be computed in float64 if float32 would not do."""
    needs_double, unresolved = False, []
    for one in kernel._members:
        if not any(map(one._may_round, tables[:1] if one._is_bounded else tables)):
            continue
        probe = _probe(one, tables)
        # Copies of an outlier would hide that the kernel cancels it.
        probe = probe.rows(np.unique(hash_rows(probe.floats()), return_index=True)[1])
        if probe.n_rows < 4:
            needs_double = True
            continue
        points = centred_points(one, probe)
        block = _engine.matrix(points, points)[0]
        largest = float(np.abs(block).max())
        np.fill_diagonal(block, block[0, 1])
        size, is_constant = float(np.abs(block).max()), bool(np.ptp(block) == 0)
        if 0 < largest < smallest:
            raise _refusal(one, tables, f"has values of only {largest:.0e}", "rescale the data")
        block /= size or 1.0
        share = math.sqrt(u_centre(block)[1][0].sum()) / len(block)
        needs_double |= share * size <= SINGLE_RESOLVES * largest
        if share < DOUBLE_RESOLVES and not is_constant and _count_distinct(points) >= 4:
            unresolved.append(one)
    if len(unresolved) == len(kernel._members):  # else those merely find nothing
        raise rounding_would_decide(unresolved[0], tables)
    return [table._replace(needs_double=True) for table in tables] if needs_double else list(tables)


def resolved_each(kernels: Sequence[Kernel], variables: Sequence[Table]) -> list[Table]:
    pairs = zip(kernels, variables, strict=True)
    return [resolved(kernel, [table], SMALLEST_CUBED)[0] for kernel, table in pairs]


def check_not_flat(kernel: Kernel, tables: Sequence[Table]) -> None:
    """For a p-value of 1: refuse it if the rows differ, but the kernel finds all pairs alike."""
    some = pooled_rows(tables, spaced(sum(table.n_rows for table in tables), FLAT_ROWS))
    members = [centred_points(one, some) for one in kernel._members]
    if _count_distinct(members[0]) < FLAT_DISTINCT:
        return
    if not any(centre(points)[0][0].square_sum for points in members):
        fault = "takes one value on all pairs of different rows, so nothing is left to test"
        raise _refusal(kernel, tables, fault, "change its bandwidth or the data's scale")
