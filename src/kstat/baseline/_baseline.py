"""The public class, and the choice between the quick test and the default one."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from kstat import screen
from kstat._data import Passed, Schema, Table, lasting_labels, read_samples
from kstat._engine import BYTE_FEATURES, reads_tensors, to_host
from kstat._result import TestResult
from kstat._statistics.precision import resolved
from kstat._utils import Array, check_positive, generator, progress_bar
from kstat._views.findings import name_of
from kstat.baseline._default import Choices, default_test, screen_columns
from kstat.baseline._groups import GroupResult, row_of, split, take_labels
from kstat.baseline._margin import beyond_margin
from kstat.baseline._reference import Sample, is_series, summarise
from kstat.baseline._stored import from_stored, to_stored
from kstat.baseline._summary import Batch, Evidence, Summary
from kstat.kernels import Auto, Kernel
from kstat.kernels._auto import layout_of
from kstat.kernels._choice import columns_read, fit_kernel, notes_on
from kstat.methods import Method
from kstat.methods._choice import choose_method
from kstat.methods._exact import MMD_NULLS
from kstat.methods._exchange import is_auto
from kstat.nulls._copies import find_copies
from kstat.nulls._kinds import choose_null
from kstat.nulls._pvalues import benjamini_hochberg
from kstat.stream import _file

LEAST_ROWS = 8
QUICK_ROWS, QUICK_RATIO = 1000, 4  # of a reference, and of that to a window, for the quick test
PERMUTED_ROWS, PERMUTED_RATIO = 2**14, 48  # of the reference that a permuted window meets
BATCH_ROWS, BATCH_CELLS = 2**14, 2**20
MOST_NOTES = 8


class Baseline:
    """A reference, fitted once, to test many windows or groups against.

    Parameters
    ----------
    reference
        Rows by columns, as for `mmd_test`; at least 8 rows. Keep a time series in its order.
    kernel
        As for `mmd_test`. The kernel is fitted on the reference alone.
    method
        As for `mmd_test`.
    null
        As for `mmd_test`.
    nan_policy
        As for `mmd_test`.
    groups, strata
        A label for each row, or the name of a column; see `mmd_test`.
    rng
        For the rows that are kept, and for any permutations. The default is a fixed seed.

    Attributes
    ----------
    kernel
        The fitted kernel.
    n_rows
        The rows of the reference, of which only some may be kept.

    Notes
    -----
    A baseline keeps at most 65,536 rows, and at most 80 MB of them: random rows, whole groups, or
    four stretches of a series. Rarer things in a larger reference may be lost.

    The *quick test* reuses the sums of those rows, so a window costs only its pairs with them. Its
    p-value is approximate and reaches far below 1e-4; `result.null` is `Spectral()`. It runs if

    - at least 1,000 rows are kept, and four times as many as the window has;
    - neither side is a series, or has copied rows, `groups` or `strata`;
    - the kernel is one bounded kernel, as the default is;
    - `method` is "auto" or "exact", and `null` is "auto".

    Otherwise the slower `mmd_test` runs on the kept rows: up to 16,384, or 48 for each of the
    window's if that is more. Its default p-value stops at 1e-4.

    A long stretch of a seasonal series is often rejected, and rightly: July does differ from the
    whole year. Use a reference from the same season, remove the season, or set a margin.

    Examples
    --------
    >>> g = np.random.default_rng(0)
    >>> baseline = kstat.Baseline(g.normal(size=(5000, 8)))
    >>> window = g.normal(size=(500, 8))
    >>> window[:, 2] += 0.5
    >>> result = baseline.test(window)
    >>> print(f"p = {result.pvalue:.0e}, effect {result.effect_size:.1f}")
    p = 2e-31, effect 0.6
    >>> print(result.findings[0])
    column 2 is higher in window
    """

    @reads_tensors()
    def __init__(
        self,
        reference: Any,
        *,
        kernel: Kernel | Literal["adaptive"] | None = None,
        method: str | Method = "auto",
        null: Any = "auto",
        groups: Any = None,
        strata: Any = None,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        choose_method(method, "mmd_test"), choose_null(null, MMD_NULLS, "Baseline")
        seed = int(generator(rng, fixed=True).integers(2**53))
        self._choices = Choices(kernel, method, null, nan_policy, seed)
        sample, _ = self._read(reference, "reference", LEAST_ROWS, groups, strata)
        read = (columns_read(kernel) or Auto()._columns_read)(sample.table)
        self.n_rows = sample.table.n_rows
        self._is_series = (
            is_auto(null)
            and sample.groups is None
            and sample.strata is None
            and is_series(sample.table, read)
        )
        self._kept = summarise(sample, self._is_series, np.random.default_rng(seed))
        self._fit()

    def _fit(self) -> None:
        self.kernel = fit_kernel(self._choices.kernel, [self._kept.table], aggregates=True)
        if self._choices.kernel is None:
            # Windows meet many rows, so rounding pays on fewer columns.
            width: Any = self.kernel.bandwidth  # type: ignore[attr-defined]
            if layout_of(self.kernel).score_step(self._kept.table.n_rows, width, BYTE_FEATURES):
                self.kernel = self.kernel.rounded()
        self._summarise(None)

    def _summarise(self, mean: float | None) -> None:
        """All that follows from the kept rows. `mean`, the one quadratic sum, may be known."""
        (table,), rng = (
            resolved(self.kernel, [self._kept.table]),
            np.random.default_rng(self._choices.seed),
        )
        one, views = self.kernel._members[0], self._choices.kernel is None
        scored = one if isinstance(one, Auto) else Auto()._fit([table])
        self._schema = Schema.of(table)._replace(unknown=layout_of(scored).unknown)
        shuffled = table.rows(rng.permutation(table.n_rows))
        self._summary = Summary(one, layout_of(scored), shuffled, mean, views, rng)
        self._columns = sorted(self.kernel._columns_read(table))
        self._has_copies = find_copies([[table]], [self._columns]) is not None
        self._is_quick = (
            table.n_rows >= QUICK_ROWS
            and one is self.kernel
            and one._is_bounded
            and bool(self._summary.kernels[0].shape.squares)
            and self._choices.method in ("auto", "exact")
            and is_auto(self._choices.null)
            and not self._is_series
            and self._kept.groups is self._kept.strata is None
        )

    def _read(
        self, data: Any, label: str, least: int, groups: Any, strata: Any
    ) -> tuple[Sample, Passed]:
        data, labels = take_labels(data, groups=groups, strata=strata)
        passed: list[Passed] = []
        reads = columns_read(self._choices.kernel)
        (table,), _ = read_samples(
            {label: data}, self._choices.nan_policy, least, reads, in_place=True, passed=passed
        )
        codes = (
            own if own is None else lasting_labels(own, name, *passed)
            for name, own in labels.items()
        )
        return Sample(table, *codes), passed[0]

    def _window(self, data: Any, groups: Any, strata: Any) -> tuple[Sample, Passed]:
        if (strata is None) != (self._kept.strata is None):
            raise ValueError("pass strata with both the reference and the window, or with neither")
        sample, passed = self._read(data, "window", 2, groups, strata)
        return sample._replace(table=self._schema.conform(sample.table, "the reference")), passed

    def _takes_quick_test(self, window: Sample) -> bool:
        kept, table = self._kept.table, window.table
        if not self._is_quick or window.groups is not None:
            return False
        if QUICK_RATIO * table.n_rows > kept.n_rows or is_series(table, self._columns):
            return False
        may_copy = self._has_copies or find_copies([[table]], [self._columns]) is not None
        return not may_copy or find_copies([[kept, table]], [self._columns]) is None

    def _beside(self, window: Sample) -> list[Sample]:
        """As many kept rows as would add to the default test's power, and the window."""
        most, rng = PERMUTED_RATIO * window.table.n_rows, np.random.default_rng(self._choices.seed)
        return [self._kept.at_most(max(PERMUTED_ROWS, most), self._is_series, rng), window]

    def _quick(self, batch: Batch, found: Evidence, every_finding: bool) -> Iterator[TestResult]:
        notes = notes_on([self.kernel], [self._kept.table, batch.rows])
        outcomes = self._summary.outcomes(batch, found, every_finding)
        for outcome, n in zip(outcomes, batch.sizes.tolist(), strict=True):
            yield outcome.result([self.kernel], [self._kept.table.n_rows, n], 0, notes)

    def _batch(self, table: Table, sizes: Sequence[int] | Array | None = None) -> Batch:
        table = table.to_host()._replace(needs_double=self._summary.rows.needs_double)
        return self._summary.read(table, np.array([table.n_rows] if sizes is None else sizes))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was ignored or dropped in the reference, in plain words."""
        return tuple(notes_on([self.kernel], [self._kept.table]))

    @property
    def columns(self) -> tuple[Any, ...]:
        """The names or positions of the columns that get an effect size: all but vectors."""
        return tuple(name_of(self._kept.table, k) for k in self._summary.columns.positions.tolist())

    def _quick_columns(self, batch: Batch, found: Evidence) -> screen.ScreenResult:
        count, effects = len(self.columns), self._summary.effects(batch)
        return screen.ScreenResult._from_tails(
            self._summary.column_log_pvalues(found),
            **{name: values[0] for name, values in effects._asdict().items()},
            n_rows=np.full(count, self._kept.table.n_rows + batch.rows.n_rows),
            estimator="unbiased MMD²",
            names=self.columns,
            other_names=None,
            _positions=np.column_stack([np.arange(count), np.zeros(count, np.int64)]),
        )

    @reads_tensors()
    def test(
        self, window: Any, *, margin: float | None = None, groups: Any = None, strata: Any = None
    ) -> TestResult:
        """Test whether the window comes from the reference's distribution.

        Parameters
        ----------
        window
            At least two rows of the reference's columns.
        margin
            Test instead whether `effect_size` exceeds this, so that many rows do not alarm on a
            change too small to matter. Not with strata, or the linear and block methods.
        groups, strata
            As for the reference. Strata are needed if it has them.

        Returns
        -------
        TestResult
            With `effect_size`, `findings`, and a test and an effect for each of `columns`.

        Examples
        --------
        A shift of 0.4 standard deviations is clearly above 0.1, but not above 0.5.

        >>> g = np.random.default_rng(0)
        >>> baseline, window = kstat.Baseline(g.normal(size=3000)), g.normal(0.4, size=500)
        >>> [round(baseline.test(window, margin=size).pvalue, 2) for size in (0.1, 0.5)]
        [0.0, 0.77]
        """
        margin = None if margin is None else check_positive("margin", margin, zero=True)
        sample, passed = self._window(window, groups, strata)
        if self._takes_quick_test(sample):
            found = self._summary.weigh(batch := self._batch(sample.table))
            (result,) = self._quick(batch, found, every_finding=True)
            columns = functools.partial(self._quick_columns, batch, found)
        else:
            both = self._beside(sample)
            result = default_test(both, self._choices, self._is_series)
            columns = functools.partial(screen_columns, both, self._choices)
        return dataclasses.replace(
            beyond_margin(result, margin),
            n_omitted=passed.n_rows - sample.table.n_rows,
            columns=columns() if self.columns else None,
        )

    @reads_tensors()
    def score_rows(self, window: Any, *, groups: Any = None, strata: Any = None) -> Array:
        """Score each row of the window by how much of the difference it carries.

        The scores rank the rows even if nothing differs, so test the window first.

        Parameters
        ----------
        window
            As for `test`.
        groups, strata
            As for `test`. The columns that `groups` and `strata` name are only left out.

        Returns
        -------
        ndarray
            A score for each row, with mean 0 and standard deviation 1; NaN for an omitted row.

        Examples
        --------
        >>> reference, window = np.random.default_rng(0).normal(size=(2, 1000, 4))
        >>> window[:30, 1] += 10
        >>> scores = kstat.Baseline(reference).score_rows(window)
        >>> print(f"faulty rows {scores[:30].mean():.1f}, others {scores[30:].mean():.1f}")
        faulty rows 5.2, others -0.2
        """
        sample, passed = self._read(window, "window", 2, groups, strata)
        batch = self._batch(self._schema.conform(sample.table, "the reference"))
        scores = np.full(passed.n_rows, np.nan)
        kept = slice(None) if passed.omitted is None else ~to_host(passed.omitted)
        scores[kept] = self._summary.row_scores(batch, self._summary.weigh(batch))
        return scores

    def _test_some(self, rows: Sample, sizes: Array) -> tuple[list[TestResult], Array]:
        """For consecutive windows: their results, and their columns' effects."""
        stops = np.cumsum(sizes)
        windows = [rows.rows(at) for at in map(slice, stops - sizes, stops)]
        quick, batch = (
            np.array([*map(self._takes_quick_test, windows)]),
            self._batch(rows.table, sizes),
        )
        effects, results = self._summary.effects(batch).effect_size, iter(list[TestResult]())
        if quick.any():
            if not quick.all():
                batch = self._batch(rows.table.rows(quick.repeat(sizes)), sizes[quick])
            results = self._quick(batch, self._summary.weigh(batch), every_finding=False)
        each = zip(quick, windows, strict=True)
        return [
            next(results)
            if own
            else default_test(self._beside(one), self._choices, self._is_series)
            for own, one in each
        ], effects

    def _without(self, name: Any) -> Self:
        """The baseline of the other columns."""
        table, other = self._kept.table, object.__new__(type(self))
        rest = table.columns([k for k, own in enumerate(table.names or ()) if own != name])
        vars(other).update(vars(self), _kept=self._kept._replace(table=rest))
        other._fit()
        return other

    @reads_tensors()
    def test_groups(
        self,
        frame: Any,
        *,
        by: Any,
        margin: float | None = None,
        groups: Any = None,
        strata: Any = None,
    ) -> GroupResult:
        """Test each group or period of a table against the reference.

        Parameters
        ----------
        frame
            The rows of all the windows.
        by
            The name of a column, which is then not compared; or a label for each row. Dates serve.
        margin
            As for `test`.
        groups, strata
            As for `test`.

        Returns
        -------
        GroupResult
            A row for each group, in the order of the labels. The adjusted p-values hold the false
            discovery rate.

        Examples
        --------
        >>> g = np.random.default_rng(0)
        >>> baseline, days = kstat.Baseline(g.normal(size=(5000, 3))), np.arange(7).repeat(300)
        >>> rows = g.normal(size=(2100, 3)) + 0.4 * (days[:, None] == 5)
        >>> table = baseline.test_groups(rows, by=days)
        >>> table.effect_size.round(1)
        array([0. , 0. , 0. , 0. , 0. , 0.6, 0. ])
        >>> table.significant(0.01).group.tolist()
        [5]
        """
        margin = None if margin is None else check_positive("margin", margin, zero=True)
        if by is None:
            raise TypeError("by must be the name of a column, or a label for each row")
        if np.ndim(by) == 0 and by in (self._kept.table.names or ()):
            return self._without(by).test_groups(
                frame, by=by, margin=margin, groups=groups, strata=strata
            )
        frame, given = take_labels(frame, by=by, groups=groups, strata=strata)
        sample, passed = self._window(frame, given["groups"], given["strata"])
        labels, order, sizes = split(given["by"], passed)
        numbers, findings = np.full((5, len(sizes)), np.nan), np.full(len(sizes), "", object)
        effects, notes = np.full((len(sizes), len(self.columns)), np.nan), dict[str, None]()
        tested = np.flatnonzero(sizes > 1)
        order, stops = order[(sizes > 1).repeat(sizes)], np.cumsum(sizes[tested])
        most = min(BATCH_ROWS, BATCH_CELLS // sample.table.n_columns + 1)
        batches = (stops - 1) // most + np.arange(len(tested)) * len(
            self._summary.shares
        ) // BATCH_CELLS
        with progress_bar("groups") as report:
            for some in filter(
                len, np.split(np.arange(len(tested)), np.flatnonzero(np.diff(batches)) + 1)
            ):
                own, stop = tested[some], stops[some[-1]]
                rows = sample.rows(order[stop - sizes[own].sum() : stop])
                results, effects[own] = self._test_some(rows, sizes[own])
                for k, plain in zip(own, results, strict=True):
                    numbers[:, k], findings[k] = row_of(beyond_margin(plain, margin))
                    notes |= dict.fromkeys(plain.notes)
                report(stop / stops[-1])
        adjusted = np.full(len(sizes), np.nan)
        adjusted[tested] = benjamini_hochberg(numbers[4, tested])
        return GroupResult(
            group=labels,
            n_rows=sizes,
            effect_size=numbers[0],
            effect_low=numbers[1],
            effect_high=numbers[2],
            pvalue=numbers[3],
            adjusted_pvalue=adjusted,
            finding=findings,
            columns=self.columns,
            column_effects=effects,
            margin=margin,
            notes=tuple(notes)[:MOST_NOTES],
        )

    def _stored(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"n_rows": self.n_rows, "is_series": bool(self._is_series)}
        facts["mean"] = self._summary.kernels[0].mean
        return to_stored(self._choices, self.kernel, self._kept) | facts

    def _restore(self, stored: dict[str, Any]) -> Self:
        self._choices, self.kernel, self._kept = from_stored(stored)
        self.n_rows, self._is_series = stored["n_rows"], stored["is_series"]
        self._summarise(stored["mean"])
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the baseline to one file.

        The file holds rows of the reference, so guard it like the data.

        Parameters
        ----------
        path
            The file. An older one is replaced only when the new one is complete.

        Notes
        -----
        `Custom` and `Precomputed` kernels cannot be saved.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     kstat.Baseline(np.random.default_rng(0).normal(size=200)).save(f"{folder}/a.kstat")
        ...     kstat.Baseline.load(f"{folder}/a.kstat").n_rows
        200
        """
        _file.write(path, self._stored(), "baseline")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a baseline. Nothing is unpickled, and a damaged file is refused.

        Parameters
        ----------
        path
            A file that `save` or `kstat baseline fit` wrote.

        Returns
        -------
        Baseline
            With the saved rows, kernel and options.
        """
        return _file.read(path, object.__new__(cls)._restore, "baseline")

    def __getstate__(self) -> dict[str, Any]:
        return _file.pack(self._stored(), "baseline")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(_file.unpack(state, "baseline"))

    def __repr__(self) -> str:
        kept = f", {self._kept.table.n_rows:,} kept" * (self._kept.table.n_rows < self.n_rows)
        return f"<Baseline of {self.n_rows:,} rows{kept}, kernel={self.kernel!r}>"
