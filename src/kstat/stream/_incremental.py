"""The exact statistics, kept up to date by evaluating only the pairs that a batch adds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data import Table, pool
from kstat._engine import Moment, Points, rounding
from kstat._result import TestResult
from kstat._statistics.centring import u_centre_table
from kstat._statistics.hsic import hsic_from_sums
from kstat._statistics.mmd import Bins, mmd2_from_sums
from kstat._statistics.precision import resolved, resolved_each
from kstat._utils import Array, generator
from kstat.kernels import Kernel
from kstat.methods._base import Outcome
from kstat.methods._exact import Exact, binned_outcome
from kstat.methods._samples import Comparison
from kstat.methods._variables import relate_variables
from kstat.nulls import Permutation
from kstat.nulls._bins import permute_bins
from kstat.stream._base import BACKLOG, WARMUP, Kernels, Progress, State, draw_seed
from kstat.stream._rows import Queue, Side
from kstat.stream._test import MergeableTest

MAX_BINS = 256  # part of the stored format
MIN_BINS = 24  # on each side, for permuting them to lose no power to speak of
ORDERED = 2.7  # standard deviations by which rows are more alike within bins than between them


class _Incremental(MergeableTest):
    def _units(self) -> tuple[int, ...]:
        return 1, 1

    def _patience(self) -> int:
        return 1024

    def _keep(self, state: State, label: str, kernel: Kernel, new: Table) -> Points:
        """Append rows to a state that is not yet in use, and return all that side's points."""
        held = state[label] = state[label].plus(new.values)
        cached = state.get(f"_{label}")
        fresh = new._replace(values=held.rows[len(cached[0]) if cached else 0 :])
        # An empty table cannot be embedded, and the program is needed all the same.
        points = kernel._embed(fresh if fresh.n_rows else new._replace(values=held.rows[:1]))
        if len(points.arrays) == 1 and np.may_share_memory(points.arrays[0], held.room):
            return kernel._embed(new._replace(values=held.rows))
        cached = cached or [Queue(np.empty((0, array.shape[1]))) for array in points.arrays]
        parts = zip(cached, points.arrays, strict=True)
        state[f"_{label}"] = cached = [queue.plus(array[: fresh.n_rows]) for queue, array in parts]
        return points.with_arrays([queue.rows for queue in cached])

    def _join(self, mine: State | None, other: Progress) -> tuple[State | None, list[Any]]:
        rows = [queue.rows for queue in other.waiting]
        if other.state is not None:
            kept = (other.state[label].rows for label in self._labels)
            rows = [np.concatenate(both) for both in zip(kept, rows, strict=True)]
        return mine, rows

    def _finished(self, least: int) -> tuple[Progress, State, list[Table]]:
        now = self._caught_up()
        if now.state is None or min(len(now.state[label]) for label in self._labels) < least:
            raise self._too_few((least, least))
        if self._now.state is not None:
            self._commit(now)  # so that no pair is evaluated twice
        sides = self._admit(now, (None, None))[1]
        kept = [s.columns._replace(values=now.state[s.columns.label].rows) for s in sides]
        return now, now.state, kept

    def _rng(self, rng: Any) -> np.random.Generator:
        return generator(self._options["seed"] if rng is None else rng)


def _bin_size(rows: int) -> int:
    return 1 << (math.ceil(rows / MAX_BINS) - 1).bit_length() if rows else 1


def _pieces(start: int, stop: int, size: int) -> tuple[Array, Array]:
    """The bins that a stretch of rows meets, and its rows in each."""
    bins = np.arange(start // size, -(-stop // size) if stop > start else 0)
    return bins, np.minimum((bins + 1) * size, stop) - np.maximum(bins * size, start)


def _regroup(table: Array, places: Array, count: int) -> Array:
    """A table of `count` bins, in which old bin i has become part of places[i]."""
    found, starts = np.unique(places, return_index=True)
    if len(found) < len(places):
        table = np.add.reduceat(np.add.reduceat(table, starts), starts, axis=1)
    grown = np.zeros((count, count))
    grown[np.ix_(found, found)] = table
    return grown


def _looks_ordered(table: Array, size: int) -> bool:
    centred = u_centre_table(table, np.full(len(table), size))
    within = np.diagonal(centred)
    between = (centred * centred).sum() - (within * within).sum()
    return bool(within.sum() > ORDERED * math.sqrt(2 * max(between, 0) / (len(table) - 1)))


class IncrementalMMD(_Incremental):
    """The exact unbiased MMD² of all rows so far, which it keeps. Read its p-value once.

    Parameters
    ----------
    kernel
        As for `LinearMMD`.
    warmup
        As for `LinearMMD`.
    nan_policy
        As for `LinearMMD`.
    rng : int or numpy.random.Generator, optional
        For the permutations. The default is a fixed seed.

    Notes
    -----
    A batch costs only its pairs with the rows so far, so all batches together cost one pass over
    the pairs. `merge` takes the other shard's rows as a new batch. The sides need not keep pace.

    Examples
    --------
    >>> x, kernel = np.arange(5.0), kstat.kernels.Gaussian(2.0)
    >>> stream = kstat.stream.IncrementalMMD(kernel=kernel)
    >>> stream.update(x[:2], x**2)
    >>> stream.update(x[2:], None)
    >>> round(stream.statistic, 6), round(kstat.mmd2(x, x**2, kernel=kernel), 6)
    (-0.019825, -0.019825)
    """

    def __init__(
        self,
        *,
        kernel: Kernel | None = None,
        warmup: int = WARMUP,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        super().__init__(kernel, nan_policy, warmup=warmup, seed=draw_seed(rng))

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        empty = {table.label: Queue(np.empty((0, table.n_columns))) for table in first}
        return {
            **empty,
            "origin": pool([t.rows(slice(1)) for t in first]).values,
            "table": np.zeros((0, 0)),
        }

    def _use(
        self, kernels: Kernels, state: State, sides: Sequence[Side]
    ) -> tuple[State, list[int]]:
        counts = [side.n_rows for side in sides]
        if any(counts):
            state = self._add(kernels, state, [side.take(0, side.n_rows) for side in sides])
        return state, counts

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        """The table holds the sums between bins of successive rows: those of x, then those of y."""
        state, old = dict(state), [len(state[label]) for label in self._labels]
        kernel = kernels[0]._centred(tables[0]._replace(values=state["origin"]))
        points = [self._keep(state, table.label, kernel, table) for table in tables]
        before, size = _bin_size(sum(old)), _bin_size(sum(map(len, points)))
        x_bins, y_bins = (-(-len(side) // size) for side in points)
        sides = list(zip(points, old, (0, x_bins), strict=True))
        places = [first + np.arange(0, rows, before) // size for _, rows, first in sides]
        table = _regroup(state["table"], np.concatenate(places), x_bins + y_bins)

        pieces = [(*_pieces(rows, len(side), size), first) for side, rows, first in sides]
        bins = np.concatenate([first + met for met, _, first in pieces])
        sizes = np.concatenate([rows for _, rows, _ in pieces])
        new = Points.concatenate([side[rows:] for side, rows, _ in sides])
        table[np.ix_(bins, bins)] += _engine.group_sums(new, sizes)[0]
        for side, rows, first in sides:
            if rows:
                met, old_sizes = _pieces(0, rows, size)
                sums = _engine.group_sums(side[:rows], old_sizes, new, sizes)[0]
                table[first : first + len(met), bins] += sums
                table[bins, first : first + len(met)] += sums.T
        return state | {"table": table}

    @property
    def statistic(self) -> float:
        """The unbiased MMD² so far. It may be watched; a p-value may not."""
        _, state, (x, y) = self._finished(2)
        starts = [0, -(-x.n_rows // _bin_size(x.n_rows + y.n_rows))]
        sums = np.add.reduceat(np.add.reduceat(state["table"], starts), starts, axis=1)
        return mmd2_from_sums(sums, x.n_rows, y.n_rows)

    def _permute(self, table: Array, counts: list[int], rng: np.random.Generator) -> Outcome | None:
        """From the table alone, unless its bins are too few or follow a trend."""
        size = _bin_size(sum(counts))
        x_sizes, y_sizes = (_pieces(0, rows, size)[1] for rows in counts)
        if size > 1:
            for first, rows in zip((0, len(x_sizes)), counts, strict=True):
                whole = slice(first, first + rows // size)
                if rows // size < MIN_BINS or _looks_ordered(table[whole, whole], size):
                    return None
        sizes = np.r_[x_sizes, y_sizes]
        bins = Bins(np.repeat([0, 1], [len(x_sizes), len(y_sizes)]), sizes, -1 * (sizes < size))
        error = rounding(Points((), (table,)))
        test = permute_bins(table[None], bins, error, Permutation(), rng, stop_early=True)
        return binned_outcome(test, table, bins)

    def result(self, *, null: Any = "auto", rng: Any = None) -> TestResult:
        """Test all rows so far. The p-value is valid for one reading, planned in advance.

        Parameters
        ----------
        null : str or Null
            As for `kstat.mmd_test`.
        rng : int or numpy.random.Generator, optional
            Replaces the stream's own seed.

        Returns
        -------
        TestResult
            Of the exact method. It needs two rows of each side.

        Notes
        -----
        By default it permutes up to 256 bins of successive rows, whose sums it already has. It
        takes one more pass, as `mmd_test` does, if a side fills fewer than 24 bins, if its rows
        look sorted, or if you name a `null`.
        """
        now, state, samples = self._finished(2)
        resolved(now.kernels[0], samples)
        counts, rng = [sample.n_rows for sample in samples], self._rng(rng)
        outcome = self._permute(state["table"], counts, rng) if null == "auto" else None
        outcome = outcome or Comparison(Exact(), now.kernels[0], samples, rng).run(None, null)
        return self._verdict(now, outcome, counts, samples)


class IncrementalHSIC(_Incremental):
    """The exact unbiased HSIC of all rows so far, which it keeps. Read its p-value once.

    Parameters
    ----------
    kernel
        As for `BlockHSIC`.
    warmup
        As for `BlockHSIC`.
    backlog
        As for `BlockHSIC`.
    nan_policy
        As for `BlockHSIC`.
    rng : int or numpy.random.Generator, optional
        For the permutations, if the null draws any. The default is a fixed seed.

    Notes
    -----
    A batch costs only its pairs with the rows so far, so all batches together cost one pass over
    the pairs. `merge` takes the other shard's rows as a new batch.

    Examples
    --------
    >>> x = np.arange(8.0)
    >>> stream = kstat.stream.IncrementalHSIC()
    >>> stream.update(x[:3], x[:3] ** 2)
    >>> stream.update(x[3:], x[3:] ** 2)
    >>> round(stream.statistic, 6), round(kstat.hsic(x, x**2), 6)
    (0.069659, 0.069659)
    """

    _paired = True

    def __init__(
        self,
        *,
        kernel: Any = None,
        warmup: int = WARMUP,
        backlog: int = BACKLOG,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        super().__init__(kernel, nan_policy, warmup=warmup, backlog=backlog, seed=draw_seed(rng))

    def _chunk(self, widths: Sequence[int]) -> int:
        return 2**40

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        empty = {table.label: Queue(np.empty((0, table.n_columns))) for table in first}
        return {**empty, "row_sums": np.zeros((2, 0)), "products": 0.0}

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        state, old, each = dict(state), len(state["x"]), []
        for kernel, table in zip(kernels, tables, strict=True):
            origin = table._replace(values=state[table.label].rows) if old else table
            each.append(
                self._keep(state, table.label, kernel._centred(origin.rows(slice(1))), table)
            )
        points = Points.join(*each)
        regions = np.array([[0, len(points), old, len(points), 1]])
        wanted = [Moment((0,), True), Moment((1,), True), Moment((0, 1))]
        sums = _engine.moments(points, wanted, regions=regions)
        sums[:2, :old] += state["row_sums"]
        products = state["products"] + 2 * float(sums[2].sum())
        return state | {"row_sums": sums[:2], "products": products}

    @property
    def statistic(self) -> float:
        """The unbiased HSIC so far. It may be watched; a p-value may not."""
        state = self._finished(4)[1]
        return hsic_from_sums(state["products"], state["row_sums"])

    def result(self, *, null: Any = "auto", rng: Any = None) -> TestResult:
        """Test all rows so far. The p-value is valid for one reading, planned in advance.

        Parameters
        ----------
        null : str or Null
            As for `kstat.hsic_test`.
        rng : int or numpy.random.Generator, optional
            Replaces the stream's own seed.

        Returns
        -------
        TestResult
            Of the exact method, which takes one more pass. It needs four rows.
        """
        now, _, variables = self._finished(4)
        resolved_each(now.kernels, variables)
        outcome = relate_variables(Exact(), now.kernels, variables, None, null, self._rng(rng))
        return self._verdict(now, outcome, [variables[0].n_rows], variables)
