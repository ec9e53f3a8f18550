"""Watch one stream for a change of distribution."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data import Table, read_samples
from kstat._utils import Array, check_count, check_positive, require_memory
from kstat._views.samples import WHOLE_VIEWS
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import nothing_left
from kstat.methods._exact import Exact
from kstat.methods._samples import Comparison
from kstat.nulls import Permutation
from kstat.stream import _rows
from kstat.stream._base import Kernels, State, Stream, draw_seed
from kstat.stream._landmarks import (
    MAX_LANDMARKS,
    alert_to_novelty,
    features_of,
    fit_map,
    fit_outside,
    with_outside,
)
from kstat.stream._scan import CHUNK_ROWS, STEP, Scan, calibrate

STARVED_ROWS = 64
MIN_REFERENCE = 32
MAX_REFERENCE = 2**16  # of a longer reference, only the last rows calibrate
KEPT_ROWS, KEPT_CELLS = 1024, 2**17  # of the reference, to name the columns of an alarm...
RECENT_ROWS = 256  # ...against these
KEPT_SCORES = 4096


class _Place(NamedTuple):
    row: int
    change_point: int
    statistic: float


class Alarm(_Place):
    """A change that `ChangeDetector` has found.

    Attributes
    ----------
    row : int
        How many rows had arrived when the alarm went off.
    change_point : int
        The estimated index of the first row after the change.
    statistic : float
        The value that passed the detector's `threshold`.
    columns : tuple
        The columns that changed, clearest first. It is empty if none stands out.

    Notes
    -----
    Rows are counted from the start of the stream, without omitted ones or a `reference`. An alarm
    unpacks as its first three attributes.
    """

    columns: tuple[Hashable, ...] = ()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, columns={self.columns})"


def _latest(queue: _rows.Queue | None, rows: Array, most: int) -> _rows.Queue:
    longer = (queue or _rows.Queue(np.empty((0, rows.shape[1])))).plus(rows[-most:])
    return longer.minus(max(len(longer) - most, 0))


def _changed_columns(kernel: Kernel, before: Table, after: Table) -> tuple[Hashable, ...]:
    read, names = sorted(kernel._columns_read(before)), before.names or range(before.n_columns)
    samples = [t._replace(names=tuple(names)).columns(read) for t in (before, after)]
    if len(samples[0].column_spans()) == 1:
        return (names[read[0]],)
    coded = [names[k] for k in kernel._coded_columns(before) if k in read]
    fitted, rng = Auto(categorical=coded)._fit(samples), np.random.default_rng(0)
    found = Comparison(Exact(), fitted, samples, rng, views=True).run(None, Permutation(999))
    own = [one for one in found.findings if one.view not in WHOLE_VIEWS]
    own = [one for one in own if len(one.columns) == 1] or own[:1]
    return tuple(dict.fromkeys(name for one in own for name in one.columns))


class ChangeDetector(Stream):
    """Raise an alarm when the distribution of one stream changes, at a constant cost for each row.

    Parameters
    ----------
    run_length : float
        The least mean number of rows until a false alarm; from 10 to 1e18.
    reference : array_like or table, optional
        Rows from before any change, in their order; at least 32. The last 65,536 set the threshold.
    kernel, nan_policy
        As for `LinearMMD`. The kernel is fitted on the reference.
    warmup : int
        Without `reference`, this many first rows serve as one; at least 32. No alarm comes during
        those.
    window : int
        The longest window. A change too faint to show in this many rows is missed.
    rank : int
        The most features; up to 128.
    rng : int or numpy.random.Generator, optional
        For the landmarks and the bootstrap. The default is a fixed seed.

    Notes
    -----
    Every 4 rows it takes the MMD between windows of the last 4 to `window` rows and all rows before
    them. Rows are compared through their likeness to some rows of the reference, the landmarks. It
    also flags labels that no landmark has and, with `nan_policy="keep"`, missing cells. So a new
    label, or a column going null, raises an alarm.

    The threshold comes from a block bootstrap of the reference, so rows need not be independent. It
    has margins for the reference's length, its autocorrelation, and rare events that it lacks. So
    false alarms are rarer than asked, and much rarer after a short reference.

    The reference must be free of changes, and span many correlation times and every season. A cycle
    or trend that it does not show is a change.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(3000, 3))
    >>> x[2000:, 1] += 2
    >>> detector = kstat.stream.ChangeDetector(run_length=100_000)
    >>> print(detector.update(x[:1500]))
    None
    >>> alarm = detector.update(x[1500:])
    >>> alarm.row, alarm.change_point, alarm.columns
    (2012, 2001, (1,))
    """

    _labels = ("x",)
    _dropped_in_a_row = 0

    def __init__(
        self,
        run_length: float = 10_000,
        *,
        reference: Any = None,
        kernel: Kernel | None = None,
        warmup: int = 256,
        window: int = 2048,
        rank: int = 48,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        if not 10 <= check_positive("run_length", run_length) <= 1e18:
            raise ValueError(f"run_length counts rows, from 10 to 1e18, so cannot be {run_length}")
        window = check_count("window", window, STEP)
        rank = check_count("rank", rank, 1, MAX_LANDMARKS)
        require_memory(32.0 * window * rank, f"window={window:,}")
        super().__init__(
            kernel,
            nan_policy,
            run_length=float(run_length),
            warmup=check_count("warmup", warmup, MIN_REFERENCE) // STEP * STEP,
            window=window,
            rank=rank,
            seed=draw_seed(rng),
        )
        if reference is not None:
            reads = self._now.kernels[0]._reads
            tables, _ = read_samples({"reference": reference}, nan_policy, MIN_REFERENCE, reads)
            kernels = self._fit(self._now.kernels, tables)
            state = self._start(kernels, tables) | {"origin": 0}
            columns, waiting = _rows.match(None, tables)[0], np.empty((0, tables[0].n_columns))
            now = self._now._replace(kernels=kernels, columns=(columns,), state=state)
            self._commit(now._replace(waiting=(_rows.Queue(waiting),)))

    def _units(self) -> tuple[int, ...]:
        return (STEP,)

    def _chunk(self, widths: Sequence[int]) -> int:
        return CHUNK_ROWS // STEP

    def _warmup(self) -> int:
        return int(self._options["warmup"])

    def _patience(self) -> int:
        return STEP - 1

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        if kernels[0]._is_blind:
            raise nothing_left(kernels[0]._notes(first[0]))
        options, rng = self._options, np.random.default_rng(self._options["seed"])
        table = first[0].rows(slice(-MAX_REFERENCE, None))
        table = table._replace(values=table.values.astype(np.float64))
        order = rng.permutation(table.n_rows)
        chosen = order[: min(options["rank"], table.n_rows // 4)]
        features = fit_map(kernels[0], table.rows(chosen), options["rank"])
        features = alert_to_novelty(features, kernels[0], table)
        # Landmarks match themselves perfectly, which no later row will.
        rest = table.rows(np.sort(order[len(chosen) :]))
        others = features_of(features, kernels[0], rest)
        outside = fit_outside(features, kernels[0], rest, others)
        others = with_outside(features, outside, rest, others)
        scan, threshold = calibrate(others, options["window"], options["run_length"], rng)
        return {
            "features": features,
            "outside": outside,
            "reference": table.values[
                order[: np.clip(KEPT_CELLS // table.n_columns, 128, KEPT_ROWS)]
            ],
            "scan": scan,
            "threshold": threshold,
            "history": scan.blank(),
            "origin": first[0].n_rows,
            "position": 0,
            "alarm": None,
        }

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        start, stop = max(state["position"], state["origin"]), state["position"] + tables[0].n_rows
        if state["alarm"] or start >= stop:
            return state | {"position": stop}
        scan, watched = Scan(*state["scan"]), start - state["origin"]
        table = tables[0].rows(slice(start - stop, None))
        features = features_of(state["features"], kernels[0], table)
        features = with_outside(state["features"], state.get("outside"), table, features)
        history, found = scan.run(state["history"], watched, features)
        alarming = np.flatnonzero(found > state["threshold"])
        found = found[: alarming[0] + 1] if len(alarming) else found
        row = start + STEP * len(found)
        scores = np.column_stack([np.arange(start + STEP, row + 1, STEP), found])
        recent = _latest(state.get("recent"), table.values[: row - start], RECENT_ROWS)
        state = state | {"position": stop, "recent": recent}
        state["scores"] = _latest(state.get("scores"), scores, KEPT_SCORES)
        if not len(alarming):
            return state | {"history": history}
        since = scan.rows_since_change(
            history.rows[: len(history) - stop + row], row - state["origin"]
        )
        if "reference" in state:  # which files before version 3 lack
            rows = state["reference"], recent.rows[-max(since, STEP) :]
            state["changed"] = _changed_columns(
                kernels[0], *(table._replace(values=v) for v in rows)
            )
        return state | {"history": scan.blank(), "alarm": (row, row - since, float(found[-1]))}

    def _warn_if_starved(self, table: Table, dropped: int) -> None:
        """A detector that is fed nothing raises no alarm, which looks like good news."""
        missing: Any = np.isnan(table.values)
        latest = min(int(np.r_[missing.any(axis=1)[::-1], False].argmin()), dropped)
        before = self._dropped_in_a_row if latest == table.n_rows else 0
        if before < STARVED_ROWS <= before + latest:
            column = table.describe(int(missing[-latest:].sum(axis=0).argmax()))
            warnings.warn(
                f"the last {before + latest:,} rows were all dropped, because {column} is missing; "
                "with nan_policy='keep' the detector would see that as a change",
                stacklevel=3,
            )
        self._dropped_in_a_row = before + latest

    def update(self, x: Any) -> Alarm | None:
        """Take the next rows. A batch that is refused changes nothing.

        Parameters
        ----------
        x : array_like, table or None
            Any number of rows. 1-D means one column, or one row once the detector has seen more
            columns than one.

        Returns
        -------
        Alarm or None
            The first alarm since the start or the last `reset`, if there has been one.

        Notes
        -----
        Under `nan_policy="omit"` it warns once 64 successive rows have been dropped, since a
        detector that sees no rows raises no alarm.
        """
        queue = self._now.waiting[0]
        if (
            self._staging
            and (count := _rows.stage_rows(x, queue.room, queue.stop, queue.limit)) >= 0
        ):
            queue.stop += count
            self._dropped_in_a_row = 0
        else:
            before, (table,) = self._now.omitted, self._read(self._now, [x])
            now = self._advance(self._now, [table])
            if table is not None and now.omitted > before:
                self._warn_if_starved(table, now.omitted - before)
            else:
                self._dropped_in_a_row = 0
            self._commit(now)
        return self.alarm

    @property
    def alarm(self) -> Alarm | None:
        """The first alarm, if there has been one. Later rows are only counted, until `reset`."""
        if not ((state := self._now.state) and state["alarm"]):
            return None
        alarm = Alarm(*state["alarm"])
        alarm.columns = state.get("changed", ())
        return alarm

    @property
    def scores(self) -> Array:
        """For a chart: the row and the statistic of the last 4,096 checks, up to any alarm."""
        kept = (self._now.state or {}).get("scores")
        return kept.rows.copy() if kept else np.empty((0, 2))

    @property
    def score(self) -> float | None:
        """The latest statistic, to set beside `threshold`; None before the first check."""
        kept = (self._now.state or {}).get("scores")
        return float(kept.rows[-1, 1]) if kept else None

    @property
    def threshold(self) -> float | None:
        """The value of the statistic that raises an alarm; None during the warm-up."""
        return self._now.state["threshold"] if self._now.state else None

    def reset(self) -> None:
        """Clear the alarm, and compare the rows from here on with the same reference.

        If the change is there to stay, start a new detector instead.
        """
        if state := self._now.state:
            fresh = {"history": Scan(*state["scan"]).blank(), "origin": state["position"]}
            self._commit(self._now._replace(state=state | fresh | {"alarm": None}))
