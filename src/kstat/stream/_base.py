"""What every stream does with a batch: check it, use its whole units, and queue the rest.

A batch is worked into a new `Progress`, which replaces the old one in one step. So an error, or
Ctrl-C, leaves the stream as it was.
"""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from kstat import _engine
from kstat._data import Reader, Table
from kstat._statistics.precision import resolved
from kstat._utils import NO_BAR, check_count, check_nan_policy, generator, progress_bar
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import check_kernel, notes_on, one_each
from kstat.stream import _file, _rows
from kstat.stream._rows import Queue, Side

State = dict[str, Any]  # arrays and queues; a name that starts with _ is a cache, and is not saved
Kernels = tuple[Kernel, ...]

WARMUP = 500
BACKLOG = 1_000_000
COPIED_CELLS = 2**16  # copying these costs about as much as one more step
MAX_KERNEL_VALUE = 1e45  # the block tests take sixth powers


def draw_seed(rng: Any) -> int:
    """Fixed even without `rng`, so that cutting or resuming a stream changes nothing."""
    return int(generator(rng, fixed=True).integers(2**53))


class Progress(NamedTuple):
    """All that changes as batches arrive. Tuples have an entry for each side."""

    kernels: Kernels
    columns: tuple[Table | None, ...]
    waiting: tuple[Queue, ...]
    passed: tuple[int, ...]  # rows that were used or omitted
    omitted: int = 0
    state: State | None = None  # until the warm-up is over


class Stream:
    _labels: ClassVar[tuple[str, ...]] = ("x", "y")
    _paired: ClassVar[bool] = False  # two variables on the same rows, each with its own kernel

    def __init__(self, kernel: Any, nan_policy: str, **options: Any) -> None:
        check_nan_policy(nan_policy)
        several = self._paired and isinstance(kernel, (tuple, list))
        given = one_each(kernel, 2) if several else [kernel] * (1 + self._paired)
        for one in given:
            check_kernel(one)
        for name in options.keys() & {"backlog", "warmup"}:
            options[name] = check_count(name, options[name], 4 * (name == "warmup"))
        self._options = {"nan_policy": nan_policy, **options}
        kernels, sides = tuple(one or Auto() for one in given), len(self._labels)
        self._bounded = all(kernel._is_bounded for kernel in kernels)
        self._fitted = all(kernel._is_fitted for kernel in kernels)
        empty = tuple(Queue(np.empty((0, 0))) for _ in range(sides))
        self._now = Progress(kernels, (None,) * sides, empty, (0,) * sides)
        self._staging = self._is_probed = False
        self._readers = [Reader(kernel._reads) for kernel in kernels]
        self._last_series: dict[str, Any] = {}

    def _units(self) -> tuple[int, ...]:
        """The rows of each side that are used together."""
        raise NotImplementedError

    def _chunk(self, widths: Sequence[int]) -> int:
        """The units to use in one step."""
        raise NotImplementedError

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        """The state before any row is used, given the rows of the warm-up."""
        raise NotImplementedError

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        """The state after some more units. The old one must stay as it was."""
        raise NotImplementedError

    def _warmup(self) -> int:
        return 1 if self._fitted else int(self._options["warmup"])

    def _patience(self) -> int:
        """The rows that small batches may pile up before they are worked on."""
        return 256

    @property
    def kernel(self) -> Any:
        """The kernel, or the pair of them for HSIC; fitted once the warm-up is over."""
        return self._now.kernels if self._paired else self._now.kernels[0]

    @property
    def rows_seen(self) -> tuple[int, ...]:
        """The rows passed to `update` on each side, which is where a resumed stream goes on."""
        return tuple(n + len(q) for n, q in zip(self._now.passed, self._now.waiting, strict=True))

    def _read(self, now: Progress, batches: Sequence[Any]) -> list[Table | None]:
        tables = []
        for k, (data, label, known) in enumerate(
            zip(batches, self._labels, now.columns, strict=True)
        ):
            own = k if self._paired else 0
            width = known.n_columns if known else now.kernels[own]._n_columns
            if width <= 1 and hasattr(data, "iloc") and data.ndim == 1:
                _rows.check_not_a_row(data, self._last_series.get(label), label)
                self._last_series[label] = data.name, data.index
            policy = self._options["nan_policy"]
            tables.append(_rows.read_batch(self._readers[own], data, label, width, policy))
        return tables

    @property
    def notes(self) -> tuple[str, ...]:
        """What the stream has ignored or dropped so far, in plain words."""
        return self._notes(self._now)

    def _notes(self, now: Progress) -> tuple[str, ...]:
        known = [
            c._replace(label=name) for c, name in zip(now.columns, self._labels, strict=True) if c
        ]
        notes = notes_on(now.kernels, known) if now.state is not None else []
        return *notes, *[f"dropped {now.omitted:,} rows with a missing cell"] * bool(now.omitted)

    def _admit(
        self, now: Progress, tables: Sequence[Table | None], check: bool = True
    ) -> tuple[Progress, list[Side]]:
        """Match new tables to the earlier ones, and line them up behind the waiting rows."""
        policy, sides = self._options["nan_policy"], range(len(tables))
        columns, passed, batches = list(now.columns), list(now.passed), {}
        for group in [[0], [1]] if self._paired else [list(sides)]:
            if given := {k: table for k in group if (table := tables[k]) is not None}:
                known, matched = _rows.match(columns[group[0]], list(given.values()))
                columns[group[0] : group[-1] + 1] = [known] * len(group)
                for k, table in zip(given, matched, strict=True):
                    table = self._readers[group[0]].without_unread(table)
                    kept = _rows.check_cells(table, policy, self._paired) if check else table
                    batches[k], passed[k] = kept.values, passed[k] + table.n_rows - kept.n_rows
        omitted = now.omitted + sum(passed) - sum(now.passed)
        lined = []
        for k in sides:
            layout = (columns[k] or Table(np.empty((1, 0)), ""))._replace(label=self._labels[k])
            none = np.empty((0, layout.n_columns))
            waiting = now.waiting[k] if now.columns[k] else Queue(none)
            lined.append(Side(layout, waiting, batches.get(k, none)))
        if self._paired and policy == "omit":
            lined, dropped = _rows.drop_incomplete(lined)
            passed, omitted = [n + dropped for n in passed], omitted + dropped
        return now._replace(columns=tuple(columns), passed=tuple(passed), omitted=omitted), lined

    def _slack(self, counts: Sequence[int]) -> list[float]:
        """How much further each side may run ahead of the other."""
        units, backlog = self._units(), self._options.get("backlog", np.inf)
        matched = min(count / unit for count, unit in zip(counts, units, strict=True))
        return [backlog - n + matched * unit for n, unit in zip(counts, units, strict=True)]

    def _fit(self, kernels: Kernels, tables: Sequence[Table]) -> Kernels:
        """A kernel that is blind on these rows is kept, since later labels may repeat."""
        if not self._paired:
            return (kernels[0]._fit(tables),)
        pairs = zip(kernels, tables, strict=True)
        return tuple(kernel._fit([table]) for kernel, table in pairs)

    def _check_resolved(self, kernels: Kernels, tables: Sequence[Table]) -> None:
        """On the first rows that are enough to show a kernel's scale."""
        if not self._is_probed and min(table.n_rows for table in tables) >= 4:
            for k, kernel in enumerate(kernels):
                resolved(
                    kernel, tables[k : k + 1] if self._paired else tables, 1 / MAX_KERNEL_VALUE
                )
            self._is_probed = True

    def _begin(self, now: Progress, sides: Sequence[Side], rows: Sequence[int]) -> Progress:
        first = [side.take(0, count) for side, count in zip(sides, rows, strict=True)]
        kernels = self._fit(now.kernels, first)
        return now._replace(kernels=kernels, state=self._start(kernels, first))

    def _use(
        self, kernels: Kernels, state: State, sides: Sequence[Side]
    ) -> tuple[State, list[int]]:
        """The state after all whole units, and the rows that they took."""
        each = list(zip(sides, self._units(), strict=True))
        count = min(side.n_rows // unit for side, unit in each)
        step = self._chunk([side.columns.n_columns for side in sides])
        # A chunk with waiting rows is a copy, so it is kept short if much follows.
        first = max(-(-len(side.waiting) // unit) for side, unit in each)
        cells = (count - first) * sum(unit * side.columns.n_columns for side, unit in each)
        stop = first if 0 < first < step and cells > COPIED_CELLS else step
        start = 0
        with progress_bar(type(self).__name__) if count > step else NO_BAR as report:
            while start < count:
                tables = [side.take(start * u, min(stop, count) * u) for side, u in each]
                state = self._add(kernels, state, tables)
                self._check_resolved(kernels, tables)
                start, stop = stop, stop + step
                report(start / count)
        return state, [count * unit for _, unit in each]

    def _check_leftover(self, now: Progress, k: int, table: Table) -> None:
        """Rows that wait must not be able to fail a later batch."""
        if self._paired and self._options["nan_policy"] == "omit":
            table = table.rows(np.flatnonzero(~np.isnan(table.values).any(axis=1)))
        if table.n_rows:
            kernel = now.kernels[k if self._paired else 0]._fit([table.rows(slice(1))])
            points = kernel._embed(table)
            if (
                not self._bounded
                and np.abs(_engine.paired(points, points)).max() > MAX_KERNEL_VALUE
            ):
                raise ValueError(f"the kernel's values on {table.label} are too large; rescale it")

    def _advance(
        self, now: Progress, tables: Sequence[Table | None], check: bool = True
    ) -> Progress:
        now, sides = self._admit(now, tables, check)
        counts = [side.n_rows for side in sides]
        for label, slack in zip(self._labels, self._slack(counts), strict=True):
            if slack < -1e-6:
                limit = self._options["backlog"]
                raise ValueError(
                    f"{label} would be {limit - slack:,.0f} rows ahead, but the backlog holds "
                    f"{limit:,}; send rows of the other side first, or raise backlog. For samples "
                    "that arrive at unequal rates, use BlockMMD(size=(m, n))"
                )
        if now.state is None and min(counts) >= self._warmup():
            now = self._begin(now, sides, [self._warmup()] * len(sides))
        state, used = now.state, [0] * len(sides)
        if state is not None:
            state, used = self._use(now.kernels, state, sides)
        for k, side in enumerate(sides):
            if (start := max(used[k], len(side.waiting))) < side.n_rows:
                leftover = side.take(start, side.n_rows)
                if not (check or _engine.all_finite(leftover.values)):
                    raise FloatingPointError("a cell is not finite")
                if not self._staging or leftover.keeps_missing:
                    self._check_leftover(now, k, leftover)
        waiting = tuple(side.after(count) for side, count in zip(sides, used, strict=True))
        passed = tuple(a + b for a, b in zip(now.passed, used, strict=True))
        return now._replace(waiting=waiting, passed=passed, state=state)

    def _commit(self, now: Progress) -> None:
        """Also opens the queues to small batches of numbers, which then need no other check."""
        self._staging = False
        self._now = now
        numeric = all(c and not c.categorical and not np.isnan(c.values).any() for c in now.columns)
        if numeric and self._bounded and now.state is not None:
            slack = self._slack([len(queue) for queue in now.waiting])
            most = self._patience()
            spare = [
                int(max(min(most - len(queue) % (most + 1), room), 0))
                for queue, room in zip(now.waiting, slack, strict=True)
            ]
            waiting = tuple(queue.with_room(n) for queue, n in zip(now.waiting, spare, strict=True))
            for queue, n in zip(waiting, spare, strict=True):
                queue.limit = queue.stop + n
            self._now, self._staging = now._replace(waiting=waiting), True

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to one file, for `kstat.stream.load`.

        Parameters
        ----------
        path : str or path-like
            An older file there is replaced only when the new one is complete.

        Raises
        ------
        TypeError
            If the kernel is `Custom` or `Precomputed`. Pickle such a stream.

        Notes
        -----
        The file holds rows of your data, so guard it like the data.
        """
        _file.write(path, self._stored())

    def _stored(self) -> dict[str, Any]:
        now = self._now
        state = now.state and {name: v for name, v in now.state.items() if name[0] != "_"}
        columns = [
            c
            and {
                "names": c.names,
                "categorical": c.categorical,
                "known": c.values,
                "vectors": c.vectors,
                "notes": c.notes,
            }
            for c in now.columns
        ]
        content = now._asdict() | {"columns": columns, "state": state}
        return {"stream": type(self).__name__, "options": self._options, **content}

    def _restore(self, stored: dict[str, Any]) -> Self:
        options, kernels = dict(stored["options"]), stored["kernels"]
        Stream.__init__(self, kernels if self._paired else kernels[0], **options)
        keeps = options["nan_policy"] == "keep"
        columns = tuple(
            c
            and Table(
                c["known"],
                _rows.EARLIER,
                c["names"],
                c["categorical"],
                keeps,
                c.get("vectors", ()),
                c.get("notes", ()),
            )
            for c in stored["columns"]
        )
        now = Progress(*(stored[name] for name in Progress._fields))
        self._commit(now._replace(columns=columns))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return _file.pack(self._stored())

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:  # release 5d5e330 pickled the attributes themselves
            vars(self).update(state)
            state = self.__getstate__() | {"version": 1}
        self._restore(_file.unpack(state))

    def __repr__(self) -> str:
        seen = " + ".join(f"{count:,}" for count in self.rows_seen)
        return f"<{type(self).__name__} of {seen} rows, kernel={self.kernel!r}>"
