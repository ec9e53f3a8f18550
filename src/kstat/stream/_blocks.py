"""The linear and block tests, which keep a few sums, and the first rows for an effect size."""

import contextlib
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._data import Table
from kstat._result import TestResult
from kstat._statistics.blocks import blocks_per_chunk, linear_terms, measure_hsic, measure_mmd
from kstat._utils import check_count
from kstat.kernels import Kernel
from kstat.methods import Block
from kstat.methods._blocks import DEFAULT_SIZE, linear_outcome
from kstat.nulls._blocks import GROUP_ROWS, BlockSums, LinearSums
from kstat.stream._base import BACKLOG, WARMUP, Kernels, Progress, State
from kstat.stream._rows import Side
from kstat.stream._test import FIRST_ROWS, MergeableTest

LINEAR_CELLS = 2**20  # in one step


class _Summed(MergeableTest):
    _Sums: ClassVar[Any]

    def _sums(self, state: State | None) -> Any:
        return self._Sums(**{name: one for name, one in (state or {}).items() if name != "first"})

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        return self._Sums()._asdict()

    def _use(
        self, kernels: Kernels, state: State, sides: Sequence[Side]
    ) -> tuple[State, list[int]]:
        first, (state, used) = state.get("first"), super()._use(kernels, state, sides)
        if not self._paired and all(used) and (not first or min(map(len, first)) < FIRST_ROWS):
            first = tuple(
                np.concatenate([old, side.take(0, min(count, FIRST_ROWS)).values])[:FIRST_ROWS]
                for old, side, count in zip(
                    first or [side.waiting.rows[:0] for side in sides], sides, used, strict=True
                )
            )
        return state | {"first": first}, used

    def _join(self, mine: State | None, other: Progress) -> tuple[State | None, list[Any]]:
        both = self._sums(mine).join(self._sums(other.state))._asdict()
        both["first"] = (mine or {}).get("first") or (other.state or {}).get("first")
        return both if mine or other.state else None, [queue.rows for queue in other.waiting]


class LinearMMD(_Summed):
    """The linear-time two-sample test, in constant memory. Read its p-value once.

    Parameters
    ----------
    kernel : Kernel, optional
        From `kstat.kernels`, but not an `Aggregate`. The default is `Auto()`.
    warmup : int
        What the kernel leaves open is fitted on this many first rows of each side; at least 4. They
        are then used like all others.
    backlog : int
        The most rows by which one side may run ahead of the other. A batch that goes further raises
        `ValueError`.
    nan_policy : {"raise", "omit", "keep"}
        "omit" drops rows with a missing cell, and "keep" treats missing as a value.

    Notes
    -----
    Each two rows of x and two of y give one term, k(x, x′) + k(y, y′) − k(x, y′) − k(x′, y). Their
    mean is an unbiased MMD², with a standard error and a normal p-value. The level is approximate,
    and conservative when a few terms carry the sum.

    Time is O(d) for each row of d columns. It is the fastest test, and the weakest for a given
    number of rows.

    References
    ----------
    - Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    >>> g, stream = np.random.default_rng(0), kstat.stream.LinearMMD()
    >>> for _ in range(10):
    ...     stream.update(g.normal(size=1000), g.normal(0.5, size=1000))
    >>> result = stream.result()
    >>> print(f"{result.statistic:.3f} ± {result.standard_error:.3f}, p = {result.pvalue:.0e}")
    0.044 ± 0.008, p = 2e-08
    """

    _Sums = LinearSums

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        warmup: int = WARMUP,
        backlog: int = BACKLOG,
        nan_policy: str = "raise",
    ) -> None:
        super().__init__(kernel, nan_policy, warmup=warmup, backlog=backlog)

    def _units(self) -> tuple[int, ...]:
        return GROUP_ROWS, GROUP_ROWS

    def _chunk(self, widths: Sequence[int]) -> int:
        return max(LINEAR_CELLS // (GROUP_ROWS * (widths[0] + 2)), 1)

    def _patience(self) -> int:
        return 1024

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        return self._sums(state).add(linear_terms(kernels[0], *tables))._asdict()

    def _absorb(self, tables: Sequence[Table | None]) -> Progress:
        if self.kernel._is_plain_gaussian and self.kernel._is_fitted:
            # Its terms reveal a bad cell, which saves reading the batch twice.
            with contextlib.suppress(FloatingPointError):
                return self._advance(self._now, tables, check=False)
        return self._advance(self._now, tables)

    def result(self) -> TestResult:
        """Test the rows so far. The p-value is valid for one reading, planned in advance.

        Returns
        -------
        TestResult
            `sample_sizes` counts the rows used. It needs two rows of each side.
        """
        now = self._caught_up()
        sums, sides = self._sums(now.state), self._admit(now, (None, None))[1]
        if rest := min(side.n_rows for side in sides) // 2 * 2:
            sums = sums.add(linear_terms(now.kernels[0], *(side.take(0, rest) for side in sides)))
        if not sums.terms:
            raise self._too_few((2, 2))
        return self._verdict(now, linear_outcome(sums), [2 * int(sums.terms)] * 2)


class _Blocked(_Summed):
    _Sums = BlockSums

    def _units(self) -> tuple[int, ...]:
        return tuple(self._options["size"])

    def _chunk(self, widths: Sequence[int]) -> int:
        return blocks_per_chunk(self._units(), widths)

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        measure = measure_hsic if self._paired else measure_mmd
        measured = measure(kernels, tables, tables[0].n_rows // self._units()[0])
        return self._sums(state).add(measured)._asdict()

    def result(self) -> TestResult:
        """Test the whole blocks so far. The p-value is valid for one reading, planned in advance.

        Returns
        -------
        TestResult
            `sample_sizes` counts the rows used. It needs one whole block.
        """
        now, sizes = self._caught_up(), self._units()
        if not (sums := self._sums(now.state)).blocks:
            raise self._too_few(sizes)
        outcome = Block(min(sizes))._outcome(sums, self._paired)
        return self._verdict(now, outcome, [int(sums.blocks) * n for n in sizes])


class BlockMMD(_Blocked):
    """A two-sample test on successive blocks, in the memory of one. Read its p-value once.

    Parameters
    ----------
    size : int or (int, int)
        The rows of each side in a block; at least 2. A pair (m, n) takes m rows of x for n of y,
        for sides that arrive at unequal rates.
    kernel
        As for `LinearMMD`.
    warmup
        As for `LinearMMD`.
    backlog
        As for `LinearMMD`.
    nan_policy
        As for `LinearMMD`.

    Notes
    -----
    The statistic is the mean of the blocks' unbiased MMD². It is `kstat.methods.Block` without the
    shuffle, and has the same approximate p-value. Time is O(size·d) for each row of d columns.
    Larger blocks have more power.

    References
    ----------
    - Zaremba, Gretton and Blaschko (2013). B-test: a non-parametric, low variance kernel two-sample
      test. NeurIPS.

    Examples
    --------
    The last 20 rows of x wait for the next block.

    >>> g = np.random.default_rng(0)
    >>> stream = kstat.stream.BlockMMD(size=(50, 150))
    >>> stream.update(g.normal(size=1020), g.normal(0.3, size=3000))
    >>> result = stream.result()
    >>> print(result.sample_sizes, f"{result.pvalue:.0e}")
    (1000, 3000) 5e-09
    """

    def __init__(
        self,
        size: int | tuple[int, int] = DEFAULT_SIZE,
        *,
        kernel: Kernel | None = None,
        warmup: int = WARMUP,
        backlog: int = BACKLOG,
        nan_policy: str = "raise",
    ) -> None:
        given = np.array(size, object).reshape(-1).tolist()
        if len(given) not in (1, 2):
            raise ValueError(f"size must be one number, or one for x and one for y, not {size!r}")
        sizes = tuple(check_count("size", rows, 2) for rows in (given[0], given[-1]))
        super().__init__(kernel, nan_policy, size=sizes, warmup=warmup, backlog=backlog)


class BlockHSIC(_Blocked):
    """An independence test on successive blocks, in the memory of one. Read its p-value once.

    Parameters
    ----------
    size : int
        The rows in a block; at least 4.
    kernel : Kernel or (Kernel, Kernel), optional
        One kernel for both variables, or one for each. The default is `Auto()`.
    warmup
        As for `LinearMMD`.
    backlog
        As for `LinearMMD`.
    nan_policy
        As for `LinearMMD`.

    Notes
    -----
    The i-th row of x is paired with the i-th of y, in whichever batches they arrive. The statistic
    is the mean of the blocks' unbiased HSIC. The p-value and the cost are as for `BlockMMD`.

    References
    ----------
    - Zhang, Filippi, Gretton and Sejdinovic (2018). Large-scale kernel methods for independence
      testing. Statistics and Computing 28.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 1024))
    >>> stream = kstat.stream.BlockHSIC()
    >>> stream.update(x, 0.3 * x**2 + noise)
    >>> print(f"{stream.result().pvalue:.0e}")
    9e-10
    """

    _paired = True

    def __init__(
        self,
        size: int = DEFAULT_SIZE,
        *,
        kernel: Any = None,
        warmup: int = WARMUP,
        backlog: int = BACKLOG,
        nan_policy: str = "raise",
    ) -> None:
        sizes = (check_count("size", size, 4),) * 2
        super().__init__(kernel, nan_policy, size=sizes, warmup=warmup, backlog=backlog)
