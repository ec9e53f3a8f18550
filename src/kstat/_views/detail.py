"""Narrow kernels, which see fine structure: close clusters, thin shapes, fast oscillations."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._engine import Points
from kstat._statistics.centring import u_centre_table
from kstat._statistics.mmd import bin_sums
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat.kernels import Aggregate
from kstat.kernels._adaptive import fine_kernels
from kstat.kernels._layout import Layout
from kstat.kernels._sharing import embed_members

BANDWIDTH_ROWS = 192
FEWEST_ROWS, MOST_ROWS = 2048, 16_384
WORK_SHARE = 0.8  # of the joint kernel's, before float32 halves it
KERNEL_WORK = 24


def affordable_rows(joint_work: float, n_columns: int) -> int:
    """How many rows the narrow kernels may pair, given the multiply-adds of the joint one."""
    rows = math.sqrt(2 * WORK_SHARE * joint_work / (n_columns + KERNEL_WORK))
    return int(min(max(rows, FEWEST_ROWS), MOST_ROWS))


def narrow_points(
    layout: Layout, rows: Table, reaches: Sequence[float], rng: Generator
) -> list[Points]:
    """For each reach, a kernel under which a row has about that share of the rows as neighbours."""
    some = rows.rows(draw_rows(rows.n_rows, BANDWIDTH_ROWS, rng))
    if not (kernels := fine_kernels(layout, lambda _: some, np.array(reaches), rows.n_rows)):
        return []
    return [points.astype(np.float32) for points in embed_members(Aggregate(*kernels), rows)]


def detail_tables(
    layout: Layout, rows: Table, labels: Array, n_bins: int, rng: Generator
) -> list[Array]:
    """U-centred [bin, bin] sums, from rows in the order of their bins."""
    met, sizes = np.unique(labels, return_counts=True)
    parts = narrow_points(layout, rows, [min(0.6 / math.sqrt(len(labels)), 0.05)], rng)
    tables = [np.zeros((n_bins, n_bins)) for _ in parts]
    for table, sums in zip(tables, bin_sums(parts, sizes) if parts else (), strict=True):
        table[np.ix_(met, met)] = u_centre_table(sums, sizes)
    return tables
