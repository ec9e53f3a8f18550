"""The methods that evaluate only the pairs within small blocks of shuffled rows."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.random import Generator

from kstat._data import Table
from kstat._statistics.blocks import (
    CACHED_CELLS,
    blocks_per_chunk,
    linear_terms,
    measure_hsic,
    measure_mmd,
)
from kstat._utils import check_count, progress_bar
from kstat._utils.sampling import Order, shuffled
from kstat.kernels import Kernel
from kstat.methods._base import Kernels, Method, Outcome, Tables
from kstat.nulls._blocks import BlockSums, LinearSums

DEFAULT_SIZE = 256
MAX_IMBALANCE = 8  # more rows of the larger sample would lower the deviation by under a ninth


def _check_two(name: str, tables: Tables) -> None:
    if len(tables) > 2:
        raise ValueError(f"method={name!r} compares two samples; use 'exact' for {len(tables)}")


def _check_null(null: Any, name: str, own: str) -> None:
    if not (isinstance(null, str) and null in ("auto", own)):
        raise ValueError(
            f"null={null!r} does not apply to method={name!r}, which has its own; "
            "leave null='auto', or use method='exact'"
        )


def _chunks(
    tables: Tables, orders: Sequence[Order], sizes: Sequence[int], count: int, step: int
) -> Iterator[tuple[list[Table], int]]:
    """`count` blocks of the given sizes, `step` at a time."""
    for start in range(0, count, step):
        stop = min(start + step, count)
        sides = zip(tables, orders, sizes, strict=True)
        yield [t.rows(order(start * b, stop * b)) for t, order, b in sides], stop - start


def linear_outcome(sums: LinearSums) -> Outcome:
    test = sums.calibrate()
    return Outcome("linear", "linear-time MMD²", test.observed, test, None, sums.standard_error)


@dataclasses.dataclass(frozen=True)
class Linear(Method):
    """`method="linear"`: one term for each two rows of x and two of y, after a shuffle."""

    _jobs = frozenset({"mmd2", "mmd_test"})

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        _check_two("linear", samples)
        _check_null(null, "linear", "normal")
        orders = [shuffled(sample.n_rows, rng) for sample in samples]
        count = min(sample.n_rows for sample in samples) // 2
        step = math.ceil(CACHED_CELLS / samples[0].n_columns)
        sums = LinearSums()
        with progress_bar("pairs") as report:
            for (x, y), _ in _chunks(samples, orders, (2, 2), count, step):
                sums = sums.add(linear_terms(kernel, x, y))
                report(sums.terms / count)
        return linear_outcome(sums)


@dataclasses.dataclass(frozen=True)
class Block(Method):
    """Average the unbiased statistic over separate blocks of shuffled rows.

    Parameters
    ----------
    size : int
        Rows in a block: at least 2 for MMD, and 4 for HSIC. With fewer than 16 blocks they shrink
        to share the rows evenly. For MMD it counts the rows of the smaller sample, and the larger
        one gives proportionally more, up to 8 times as many.

    Notes
    -----
    It serves `mmd2`, `hsic` and their tests, for two samples or variables, with `null="auto"` and
    the unbiased estimator. Time is O(n·size·d) for n rows of d columns, and memory does not grow
    with n. The shuffle uses `rng`, and reads a memory map in random order. Rows that fill no block
    go unused.

    The p-value comes from each block's exact permutation variance, and from the skewness of the
    blocks that carry most of it, so one block is enough. The level is approximate, and conservative
    when a few pairs of rows carry the statistic. The standard error comes from the spread of the
    blocks; with fewer than 16 it is an approximate upper bound.

    `kstat.stream.BlockMMD` and `BlockHSIC` do the same on batches.

    References
    ----------
    - Zaremba, Gretton and Blaschko (2013). B-test: a non-parametric, low variance kernel two-sample
      test. NeurIPS.
    - Zhang, Filippi, Gretton and Sejdinovic (2018). Large-scale kernel methods for independence
      testing. Statistics and Computing 28.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 4096, 3))
    >>> result = kstat.mmd_test(x, y + 0.2, method=kstat.methods.Block(64), rng=0)
    >>> print(result.details["blocks"], f"{result.statistic:.3f} {result.pvalue:.0e}")
    64 0.011 4e-21
    """

    size: int = DEFAULT_SIZE

    _jobs = frozenset({"mmd2", "mmd_test", "hsic", "hsic_test"})

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_count("size", self.size, 2))

    def _cut(self, rows: int, least: int) -> tuple[int, int]:
        """The size of the blocks, and their number."""
        size = check_count("size", self.size, least)
        if rows < 16 * size:
            size = max(rows // math.ceil(rows / size), least)
        return size, rows // size

    def _run(self, kernels: Kernels, tables: Tables, rng: Generator) -> BlockSums:
        """MMD given one kernel, and HSIC given two."""
        _check_two("block", tables)
        paired = len(kernels) == 2
        size, count = self._cut(min(table.n_rows for table in tables), 4 if paired else 2)
        most = MAX_IMBALANCE * self.size
        sizes = [table.n_rows // count for table in tables]
        sizes = [size if rows == min(sizes) else min(rows, most) for rows in sizes]
        first = shuffled(tables[0].n_rows, rng)
        orders = [first, first if paired else shuffled(tables[1].n_rows, rng)]
        step = blocks_per_chunk(sizes, [table.n_columns for table in tables])
        measure, sums = measure_hsic if paired else measure_mmd, BlockSums()
        with progress_bar("blocks") as report:
            for chunk, held in _chunks(tables, orders, sizes, count, step):
                sums = sums.add(measure(kernels, chunk, held))
                report(sums.blocks / count)
        return sums

    def _outcome(self, sums: BlockSums, paired: bool) -> Outcome:
        test, estimator = sums.calibrate(), "block HSIC" if paired else "block MMD²"
        return Outcome(self, estimator, test.observed, test, None, sums.standard_error)

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        _check_null(null, "block", "moments")
        return self._outcome(self._run([kernel], samples, rng), paired=False)

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        _check_null(null, "block", "moments")
        return self._outcome(self._run(kernels, variables, rng), paired=True)
