"""The public class, and the choice between the quick test and the default one."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from kstat import methods, nulls, screen
from kstat._data import Passed, Schema, Table, lasting_labels, match, read_samples
from kstat._engine import BYTE_FEATURES
from kstat._result import TestResult
from kstat._statistics.intervals import spread_of_draws
from kstat._statistics.precision import resolved
from kstat._utils import Array, check_positive, generator, progress_bar
from kstat._views.findings import LISTED_BELOW, name_of
from kstat._views.samples import WHOLE_VIEWS
from kstat.baseline._groups import GroupResult, split, take_labels
from kstat.baseline._reference import Labels, Sample, is_series, summarise
from kstat.baseline._summary import Batch, Evidence, Summary
from kstat.kernels import Aggregate, Auto, Kernel
from kstat.kernels._auto import layout_of
from kstat.kernels._choice import columns_read, fit_kernel, notes_on
from kstat.methods import Method
from kstat.methods._choice import choose_method
from kstat.methods._exact import MMD_NULLS
from kstat.methods._exchange import is_auto
from kstat.methods._samples import Comparison
from kstat.nulls._copies import find_copies
from kstat.nulls._kinds import choose_null
from kstat.nulls._pvalues import benjamini_hochberg, clamped
from kstat.nulls._units import among_samples
from kstat.stream import _file

LEAST_ROWS = 8
QUICK_ROWS, QUICK_RATIO = 1000, 4  # of a reference, and of that to a window, for the quick test
PERMUTED_ROWS, PERMUTED_RATIO = 2**14, 48  # of the reference that a permuted window meets
BATCH_ROWS, BATCH_CELLS = 2**14, 2**20
MOST_NOTES = 8


def _stored_choice(choice: Any) -> Any:
    return choice if isinstance(choice, str) else (type(choice).__name__, vars(choice))


def _restored_choice(stored: Any, module: Any) -> Any:
    if isinstance(stored, str):
        return stored
    return {name: getattr(module, name) for name in module.__all__}[stored[0]](**stored[1])


def _beyond(result: TestResult, margin: float | None) -> TestResult:
    """The test of whether the effect exceeds the margin."""
    if not margin:
        return result
    if result.spread is None or result.effect_scale is None:
        raise ValueError(
            "margin needs an interval, which strata and method='linear' or 'block' lack"
        )
    own = result.effect_scale.margin_pvalue(result.statistic, result.spread, margin)
    log_pvalue = max(math.log(own) if own else -math.inf, result.log_pvalue)
    return dataclasses.replace(
        result,
        pvalue=clamped(log_pvalue),
        log_pvalue=log_pvalue,
        exact_level=False,
        details={**result.details, "margin": margin, "pvalue_without_margin": result.pvalue},
        findings=result.findings * (clamped(log_pvalue) <= LISTED_BELOW),
    )


class Baseline:
    """A reference, fitted once, to test many windows or groups against.

    It keeps up to 65,536 of the reference's rows, within 80 MB, and their sums. A window of
    independent rows then costs only its pairs with those, and has an approximate p-value that
    reaches far into the tail. Other windows get `mmd_test` against the kept rows.

    Parameters
    ----------
    reference
        Rows by columns, as for `mmd_test`; at least 8 rows. Keep a time series in its order.
    kernel, method, null, nan_policy
        As for `mmd_test`. The kernel is fitted on the reference alone.
    groups, strata
        A label for each row, or the name of a column; see `mmd_test`.
    rng
        For the rows that are kept, and for any permutations. The default is a fixed seed.

    Examples
    --------
    >>> g = np.random.default_rng(0)
    >>> baseline = kstat.Baseline(g.normal(size=(5000, 8)))
    >>> window = g.normal(size=(500, 8))
    >>> window[:, 2] += 0.5
    >>> result = baseline.test(window)
    >>> round(result.effect_size, 1), result.findings[0].columns, result.pvalue < 1e-9
    (0.5, (2,), True)
    """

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
        self._given, self._method, self._null, self._seed = kernel, method, null, seed
        self.nan_policy = nan_policy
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
        self.kernel = fit_kernel(kernel, [self._kept.table], aggregates=True)
        if kernel is None:  # windows meet many rows, so rounding pays on fewer columns
            width: Any = self.kernel.bandwidth  # type: ignore[attr-defined]
            if layout_of(self.kernel).score_step(self._kept.table.n_rows, width, BYTE_FEATURES):
                self.kernel = self.kernel.rounded()
        self._summarise(None)

    def _summarise(self, mean: float | None) -> None:
        """All that follows from the kept rows. `mean`, the one quadratic sum, may be known."""
        (table,), rng = resolved(self.kernel, [self._kept.table]), np.random.default_rng(self._seed)
        one, views = self.kernel._members[0], self._given is None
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
            and self._method in ("auto", "exact")
            and is_auto(self._null)
            and not self._is_series
            and self._kept.groups is self._kept.strata is None
        )

    def _read(
        self, data: Any, label: str, least: int, groups: Any, strata: Any
    ) -> tuple[Sample, Passed]:
        data, labels = take_labels(data, groups=groups, strata=strata)
        passed: list[Passed] = []
        reads = columns_read(self._given)
        (table,), _ = read_samples(
            {label: data}, self.nan_policy, least, reads, in_place=True, passed=passed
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

    def _permuted(self, window: Sample) -> tuple[TestResult, list[Sample]]:
        """The default test, with a kernel fitted on both samples so that its level is exact."""
        rng, n = np.random.default_rng(self._seed), window.table.n_rows
        kept = self._kept.at_most(max(PERMUTED_ROWS, PERMUTED_RATIO * n), self._is_series, rng)
        samples, both = match([kept.table, window.table]), [kept, window]
        sizes, units = np.array([kept.table.n_rows, n]), None
        groups, strata = (_pooled_codes([one[k] for one in both], sizes) for k in (1, 2))
        if groups is not None or strata is not None:
            units = among_samples(
                groups, strata, sizes, "rows within strata" if groups is None else "groups"
            )
        fitted = fit_kernel(self._given, samples, aggregates=True)
        samples, method = resolved(fitted, samples), choose_method(self._method, "mmd_test")
        comparison = Comparison(method, fitted, samples, rng, views=self._given is None)
        as_series = self._is_series and units is None and method._keeps_units
        outcome = comparison.as_series() if as_series else comparison.run(units, self._null)
        if outcome.spread is None and strata is None and outcome.calibration.draws is not None:
            outcome = outcome._replace(
                spread=spread_of_draws(outcome.calibration.draws, outcome.statistic)
            )
        notes = notes_on([fitted], samples)
        return outcome.result([fitted], sizes.tolist(), 0, notes, samples), both

    def _quick(self, batch: Batch, found: Evidence, every_finding: bool) -> Iterator[TestResult]:
        notes = notes_on([self.kernel], [self._kept.table, batch.rows])
        outcomes = self._summary.outcomes(batch, found, every_finding)
        for outcome, n in zip(outcomes, batch.sizes.tolist(), strict=True):
            yield outcome.result([self.kernel], [self._kept.table.n_rows, n], 0, notes)

    def _batch(self, table: Table, sizes: Sequence[int] | Array | None = None) -> Batch:
        table = table.to_host()._replace(needs_double=self._summary.rows.needs_double)
        return self._summary.read(table, np.array([table.n_rows] if sizes is None else sizes))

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

    def _screen(self, both: Sequence[Sample]) -> screen.ScreenResult:
        tables, units = [one.table.to_host() for one in both], {}
        sizes = np.array([table.n_rows for table in tables])
        for k, name in ((1, "groups"), (2, "strata")):
            if (codes := _pooled_codes([one[k] for one in both], sizes)) is not None:
                units[name] = np.split(codes, sizes[:1])
        marked = self._given if isinstance(self._given, Auto) else Auto()
        kernel = Auto(categorical=marked.categorical) if marked.categorical else None
        choices: dict[str, Any] = {"rng": self._seed, "nan_policy": self.nan_policy, **units}
        return screen.two_sample(*tables, kernel=kernel, **choices)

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
            change too small to matter.
        groups, strata
            As for the reference. Strata are needed if it has them.

        Returns
        -------
        TestResult
            With `effect_size`, `findings`, and a test and an effect for each of `columns`.
        """
        margin = None if margin is None else check_positive("margin", margin, zero=True)
        sample, passed = self._window(window, groups, strata)
        if self._takes_quick_test(sample):
            found = self._summary.weigh(batch := self._batch(sample.table))
            (result,) = self._quick(batch, found, every_finding=True)
            columns = functools.partial(self._quick_columns, batch, found)
        else:
            result, both = self._permuted(sample)
            columns = functools.partial(self._screen, both)
        return dataclasses.replace(
            _beyond(result, margin),
            n_omitted=passed.n_rows - sample.table.n_rows,
            columns=columns() if self.columns else None,
        )

    def score_rows(self, window: Any) -> Array:
        """A score for each row of the window: the higher, the more it carries the difference.

        The scores have mean 0 and deviation 1, and are NaN for omitted rows. They rank the rows
        even if nothing differs, so test the window first.

        Examples
        --------
        >>> reference, window = np.random.default_rng(0).normal(size=(2, 1000, 4))
        >>> window[:30, 1] += 10
        >>> int(np.argsort(-kstat.Baseline(reference).score_rows(window))[:30].max())
        29
        """
        sample, passed = self._read(window, "window", 2, None, None)
        batch = self._batch(self._schema.conform(sample.table, "the reference"))
        scores, kept = np.full(passed.n_rows, np.nan), slice(None)
        if passed.omitted is not None:
            kept = ~np.asarray(passed.omitted)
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
        return [next(results) if own else self._permuted(one)[0] for own, one in each], effects

    def _without(self, name: Any) -> Self:
        """The baseline of the other columns."""
        table, other = self._kept.table, object.__new__(type(self))
        rest = table.columns([k for k, own in enumerate(table.names or ()) if own != name])
        vars(other).update(vars(self), _kept=self._kept._replace(table=rest))
        other.kernel = fit_kernel(self._given, [rest], aggregates=True)
        other._summarise(None)
        return other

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
        margin, groups, strata
            As for `test`.

        Examples
        --------
        >>> g = np.random.default_rng(0)
        >>> baseline, days = kstat.Baseline(g.normal(size=(5000, 3))), np.arange(7).repeat(300)
        >>> rows = g.normal(size=(2100, 3)) + 0.4 * (days[:, None] == 5)
        >>> baseline.test_groups(rows, by=days).significant(0.01).group.tolist()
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
                    numbers[:, k], findings[k] = _row_of(_beyond(plain, margin))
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
        table, labels = self._kept.table, self._kept.table.spell
        assert isinstance(labels, Labels)
        return {
            "rows": table.values,
            "names": table.names,
            "categorical": table.categorical,
            "vectors": table.vectors,
            "notes": table.notes,
            "labels": [*labels.items()],
            "groups": self._kept.groups,
            "strata": self._kept.strata,
            "n_rows": self.n_rows,
            "is_series": bool(self._is_series),
            "given_kernel": self._given,
            "kernel": self.kernel._members if self.kernel._members[1:] else self.kernel,
            "mean": self._summary.kernels[0].mean,
            "method": _stored_choice(self._method),
            "null": _stored_choice(self._null),
            "nan_policy": self.nan_policy,
            "seed": self._seed,
        } | ({"given_kernel": self._given._members} if isinstance(self._given, Aggregate) else {})

    def _restore(self, stored: dict[str, Any]) -> Self:
        self.nan_policy, self.n_rows = stored["nan_policy"], stored["n_rows"]
        self._seed, self._is_series = stored["seed"], stored["is_series"]
        kernels = stored["given_kernel"], stored["kernel"]
        self._given, self.kernel = (Aggregate(*k) if isinstance(k, tuple) else k for k in kernels)
        self._method = _restored_choice(stored["method"], methods)
        self._null = _restored_choice(stored["null"], nulls)
        table = Table(
            stored["rows"],
            "reference",
            stored["names"],
            stored["categorical"],
            self.nan_policy == "keep",
            stored["vectors"],
            stored["notes"],
            spell=Labels(stored["labels"]),
        )
        self._kept = Sample(table, stored["groups"], stored["strata"])
        self._summarise(stored["mean"])
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the baseline to one file, which holds the kept rows of the reference.

        An older file at `path` is replaced only when the new one is complete.
        """
        _file.write(path, self._stored(), "baseline")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The baseline that `save` wrote. Nothing is unpickled, and a damaged file is refused."""
        return _file.read(path, object.__new__(cls)._restore, "baseline")

    def __getstate__(self) -> dict[str, Any]:
        return _file.pack(self._stored(), "baseline")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(_file.unpack(state, "baseline"))

    def __repr__(self) -> str:
        kept = f", {self._kept.table.n_rows:,} kept" * (self._kept.table.n_rows < self.n_rows)
        return f"<Baseline of {self.n_rows:,} rows{kept}, kernel={self.kernel!r}>"


def _pooled_codes(labels: Sequence[Any], sizes: Array) -> Array | None:
    """From 0. In a sample without labels, each row has its own."""
    if all(own is None for own in labels):
        return None
    parts = [
        -1.0 - np.arange(n) if own is None else own for own, n in zip(labels, sizes, strict=True)
    ]
    return np.unique(np.concatenate(parts), return_inverse=True)[1]


def _row_of(result: TestResult) -> tuple[list[float], str]:
    has_interval = result.effect_scale is not None and result.standard_error is not None
    limits = result.effect_interval() if has_interval else (math.nan, math.nan)
    effect = math.nan if result.effect_size is None else result.effect_size
    # That the samples differ as a whole says least, so any other finding leads.
    leading = min(result.findings, key=lambda one: one.view in WHOLE_VIEWS, default="")
    return [effect, *limits, result.pvalue, result.log_pvalue], str(leading)
