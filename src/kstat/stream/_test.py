"""Streams of two sides that end in a test result, and their merging."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from kstat._data import Table
from kstat._result import TestResult
from kstat.kernels._choice import nothing_left, reads_alike
from kstat.methods._base import Outcome
from kstat.stream import _rows
from kstat.stream._base import Progress, State, Stream
from kstat.stream._rows import stage_rows

FIRST_ROWS = 128


class StreamTest(Stream):
    def update(self, x: Any, y: Any) -> None:
        """Take the next rows of each side. A batch that is refused changes nothing.

        Parameters
        ----------
        x, y : array_like, table or None
            Any numbers of rows, or None for no rows. Rows without a partner wait for one. 1-D means
            one column, or one row once the stream has seen more columns than one.
        """
        if self._staging:
            a, b = self._now.waiting
            m, n = stage_rows(x, a.room, a.stop, a.limit), stage_rows(y, b.room, b.stop, b.limit)
            if m >= 0 and n >= 0:
                a.stop, b.stop = a.stop + m, b.stop + n
                return
        self._commit(self._absorb(self._read(self._now, (x, y))))

    def _absorb(self, tables: Sequence[Table | None]) -> Progress:
        return self._advance(self._now, tables)

    def _caught_up(self) -> Progress:
        """With the waiting rows used, and a warm-up cut short; the stream itself is not changed."""
        now, sides = self._admit(self._now, (None, None))
        rows = [min(side.n_rows, self._warmup()) for side in sides]
        if now.state is None and min(rows):
            now = self._begin(now, sides, [min(rows)] * 2 if self._paired else rows)
        return self._advance(
            now._replace(passed=self._now.passed, omitted=self._now.omitted), [None] * 2
        )

    def _too_few(self, needed: Sequence[int]) -> ValueError:
        m, n = self.rows_seen
        after = f", of which {self._now.omitted:,} were omitted" * bool(self._now.omitted)
        way = "call update first"
        for known in filter(None, self._now.columns if self._now.omitted else ()):
            if (empty := np.isnan(known.values[0])).any():
                way = f"{known.describe(int(empty.argmax()))} is missing in all, so leave it out"
        return ValueError(
            f"{type(self).__name__} needs at least {needed[0]:,} rows of x and {needed[1]:,} of y "
            f"for a result, but has seen {m:,} and {n:,}{after}; {way}"
        )

    def _result(
        self,
        now: Progress,
        outcome: Outcome,
        rows: Sequence[int],
        notes: Sequence[str] = (),
        samples: Sequence[Table] = (),
    ) -> TestResult:
        sizes = rows[:1] if self._paired else rows
        return outcome.result(now.kernels, sizes, now.omitted, [*self._notes(now), *notes], samples)


class MergeableTest(StreamTest):
    def _join(self, mine: State | None, other: Progress) -> tuple[State | None, list[Any]]:
        """The state of both shards, and the rows of the other that it does not hold yet."""
        raise NotImplementedError

    def _first_rows(self, now: Progress) -> list[Table]:
        """Of a stream that keeps only those, for its effect size."""
        sides = self._admit(now, (None, None))[1]
        kept = (now.state or {}).get("first") or [side.waiting.rows[:0] for side in sides]
        rows = (np.concatenate([a, side.waiting.rows]) for a, side in zip(kept, sides, strict=True))
        return [
            side.columns._replace(values=own[:FIRST_ROWS])
            for side, own in zip(sides, rows, strict=True)
        ]

    def _verdict(
        self, now: Progress, outcome: Outcome, rows: Sequence[int], kept: Sequence[Table] = ()
    ) -> TestResult:
        """The result of a test that is read once, which must have been able to find something."""
        notes = outcome.explain_nothing(now.kernels, kept)
        if notes and any(kernel._is_blind for kernel in now.kernels):
            raise nothing_left(self._notes(now))
        samples = () if self._paired else kept or self._first_rows(now)
        return self._result(now, outcome, rows, notes, samples)

    def _check_shard(self, other: Any) -> None:
        if type(other) is not type(self):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        if other is self:
            raise ValueError("cannot merge a stream with itself: its rows would count twice")
        for name in self._options.keys() & {"size", "nan_policy"}:
            if (a := self._options[name]) != (b := other._options[name]):
                raise ValueError(f"cannot merge streams with {name}={a!r} and {name}={b!r}")
        kernels = self._now.kernels
        if kernels != other._now.kernels or not all(kernel._is_fitted for kernel in kernels):
            raise ValueError(
                f"shards must share one fitted kernel, but have {self.kernel!r} and "
                f"{other.kernel!r}; call kernel.fit(...) once, and give the result to every shard"
            )
        sides = zip(
            kernels, other._now.kernels, self._now.columns, other._now.columns, strict=False
        )
        for mine, theirs, a, b in sides:
            by_name = None not in mine._schemas + theirs._schemas and reads_alike(mine, theirs)
            if not by_name and a and b and a.names and b.names and a.names != b.names:
                raise ValueError(
                    f"the shards' columns differ: {a.names} and {b.names}; "
                    "call kernel.fit(...) once, and give the result to every shard"
                )
        if self._paired and any(len(set(shard.rows_seen)) > 1 for shard in (self, other)):
            raise ValueError(
                "a shard has rows that still wait for their partner; send those before merging"
            )

    def merge(self, other: Self) -> Self:
        """Add the rows of another shard to this stream.

        Parameters
        ----------
        other : stream
            Of the same class, with the same fitted kernel, `nan_policy` and any block size. For
            HSIC, neither shard may hold rows that wait for a partner. It is not changed.

        Returns
        -------
        stream : Self
            This stream. The leftover rows of both are pooled.
        """
        self._check_shard(other)
        now, theirs = self._now, other._now
        state, rows = self._join(now.state, theirs)
        # Matching the columns alone catches a shard that has no rows left over.
        columns = tuple(
            _rows.match(a, [b._replace(label="the other shard")])[0] if a and b else a or b
            for a, b in zip(now.columns, theirs.columns, strict=True)
        )
        waiting = tuple(
            mine if known else _rows.Queue(queue.rows[:0].copy())
            for known, mine, queue in zip(now.columns, now.waiting, theirs.waiting, strict=True)
        )
        counts = zip(now.passed, other.rows_seen, rows, strict=True)
        passed = tuple(mine + seen - len(held) for mine, seen, held in counts)
        now = Progress(now.kernels, columns, waiting, passed, now.omitted + theirs.omitted, state)
        tables = [
            known._replace(values=held) if known and len(held) else None
            for known, held in zip(theirs.columns, rows, strict=True)
        ]
        self._commit(self._advance(now, tables))
        return self
