"""Read the tables, list the pairs to test, and build the result."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kstat._data import Passed, Table, read_samples, read_variables
from kstat._statistics.effects import column_moments, plain_effects, probed_rows
from kstat._utils import Array, chunks, progress_bar, require_memory
from kstat.kernels import Kernel
from kstat.kernels._choice import split
from kstat.nulls._copies import Variables, find_copies, first_of_each, note_on_copies
from kstat.nulls._units import Units, declared_for_samples, declared_for_variables
from kstat.screen._counts import level_counts, with_counts
from kstat.screen._effects import column_effects
from kstat.screen._exchange import Retest
from kstat.screen._levels import Coder, Column, membership
from kstat.screen._pairs import Tests, run_tests
from kstat.screen._result import ScreenResult

HELD_CELLS = 2**22  # of codes, while two samples are screened a few columns at a time
TABLE_CELLS = 2**20  # in the contingency table of two categorical columns
BYTES_PER_PAIR = 56


def _reading(nan_policy: str) -> str:
    """Cells are omitted test by test, so the reader must keep them."""
    return "keep" if nan_policy == "omit" else nan_policy


def _names(table: Table) -> tuple[Hashable, ...]:
    return table.names or tuple(range(table.n_columns))


def _without_vectors(tables: Sequence[Table]) -> list[Table]:
    """Of matched tables. A screen takes single numbers and labels."""
    if not (first := tables[0]).vectors:
        return list(tables)
    notes = [
        f"skipped {first.describe(a)}, which holds vectors; test it on its own"
        for a, _ in first.vectors
    ]
    inner = {k for a, b in first.vectors for k in range(a, b)}
    if not (kept := [k for k in range(first.n_columns) if k not in inner]):
        raise ValueError(
            f"nothing is left to screen: {notes[0]}, or pass its components as an array"
        )
    return [table.columns(kept)._replace(notes=(*table.notes, *notes)) for table in tables]


def _counting_copies_once(
    screen: Callable[[Variables, Retest], ScreenResult],
    tables: Variables,
    units: Units | None,
    rng: Any,
) -> ScreenResult:
    """The statistics are those of all rows. A copy in another sample stays."""
    every = [range(samples[0].n_columns) for samples in tables]
    if units is not None or (sets := find_copies(tables, every)) is None:
        return screen(tables, Retest(tables, units, rng))
    starts = np.cumsum([table.n_rows for table in tables[0][:-1]], dtype=np.int64)
    rows = [first_of_each(own) for own in np.split(sets, starts)]
    distinct = [[*map(Table.rows, samples, rows)] for samples in tables]
    found = screen(distinct, Retest(distinct, None, rng))
    whole = screen(tables, Retest(tables, None, rng, looks=False))
    notes = (*found.notes, note_on_copies(sets, "the p-values count each once"))
    sizes = {name: getattr(whole, name) for name in ("statistic", "alignment", "n_rows")}
    return dataclasses.replace(found, notes=notes, **sizes)


def _notes(coders: Sequence[Coder]) -> tuple[str, ...]:
    for coder in coders:
        if coder.n_ignored == coder.tables[0].n_columns:
            raise ValueError(f"nothing is left to screen: {coder.notes[0]}")
    return tuple(note for coder in coders for note in coder.notes)


def two_sample(
    x: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    groups: Any = None,
    strata: Any = None,
    paired: bool = False,
    rng: Any = None,
    nan_policy: str = "raise",
) -> ScreenResult:
    """Test each column for a difference between two samples.

    Parameters
    ----------
    x, y
        Rows by columns, as for `kstat.mmd2`. Two tables are matched by column name.
    kernel
        Fitted on each numeric column by itself; None means `Auto()`. Categorical columns are
        compared by equality, and `Auto(categorical=...)` marks integer-coded ones.
    groups, strata
        As for `kstat.mmd_test`. Without them the screen looks at the rows, as that test does.
    paired
        As for `kstat.mmd_test`.
    rng
        For the resamples that dependent rows need. None means a fixed seed.
    nan_policy
        "raise", "omit" to leave a missing cell out of its own column's test, or "keep" to treat
        missing as a value, so that a column going null shows as a difference.

    Returns
    -------
    ScreenResult
        A row for each column, with its unbiased MMD², effect size and adjusted p-value.

    Notes
    -----
    With the default kernel, .3 of each column's level goes to exact tests of counts: its most
    extreme 8, 16, 32, … rows, the longest run of one sample at either end, and each label or
    repeated value. So a few cells in the wrong unit are found, though `alignment` hardly shows
    them.

    Time and memory are linear in the rows. A change in correlation needs `kstat.mmd_test`.

    References
    ----------
    - Benjamini and Hochberg (1995). Controlling the false discovery rate: a practical and powerful
      approach to multiple testing. *Journal of the Royal Statistical Society B* 57, 289–300.

    Examples
    --------
    Column 7 spreads out, and column 42 loses a fifth of its cells.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 100))
    >>> y[:, 7] *= 1.6
    >>> y[:100, 42] = np.nan
    >>> kstat.screen.two_sample(x, y, nan_policy="keep").significant(0.01).column.tolist()
    [42, 7]
    """
    passed: list[Passed] = []
    samples, _ = read_samples({"x": x, "y": y}, _reading(nan_policy), 2, passed=passed)
    units = declared_for_samples(samples, passed, groups, strata, paired)

    def screen(tables: Variables, retest: Retest) -> ScreenResult:
        return _two_sample(tables[0], kernel, nan_policy == "keep", retest)

    return _counting_copies_once(screen, [_without_vectors(samples)], units, rng)


def _two_sample(
    samples: Sequence[Table], kernel: Kernel | None, keep_missing: bool, retest: Retest
) -> ScreenResult:
    coder = Coder(samples, kernel, keep_missing)
    n_columns, first_rows = samples[0].n_columns, samples[0].n_rows
    labels = membership(first_rows, samples[1].n_rows)
    step = max(HELD_CELLS // len(labels.codes), 1)
    parts, in_first, effects = [], [], []
    few = (column_moments(t.floats(), np.array([t.n_rows])) for t in map(probed_rows, samples))
    plain = plain_effects(*few)[0]
    with progress_bar("columns") as report:
        for start in range(0, n_columns, step):
            columns = [coder(k) for k in range(start, min(start + step, n_columns))]
            in_first += [np.count_nonzero(column.codes[:first_rows] >= 0) for column in columns]
            positions = np.arange(len(columns))
            found = run_tests([labels, *columns], positions + 1, 0 * positions)
            counts = level_counts(columns, first_rows)
            effects.append(column_effects(columns, counts, plain[start + positions]))
            if kernel is None:
                found = found._replace(log_pvalue=with_counts(found.log_pvalue, columns, counts))
            parts.append(found)
            report((start + step) / n_columns)
    tests = Tests(*map(np.concatenate, zip(*parts, strict=True)))
    m, n = (
        np.where(size > 1, size, np.nan) for size in (np.array(in_first), tests.n_rows - in_first)
    )
    weights = 1 / (m * (m - 1)) + 1 / (n * (n - 1)) + 2 / (m * n)
    notes = _notes([coder])
    log_pvalue = retest.two_sample(coder, tests.log_pvalue, views=kernel is None)
    _, effect, low, high = np.hstack(effects)
    if retest.units is not None or retest.saw_series:
        low[:] = high[:] = np.nan
    return ScreenResult._from_tails(
        log_pvalue,
        effect_size=effect,
        effect_low=low,
        effect_high=high,
        statistic=tests.gamma * weights,
        alignment=np.where(np.isnan(weights), np.nan, tests.alignment),
        n_rows=tests.n_rows,
        estimator="unbiased MMD²",
        names=_names(samples[0]),
        other_names=None,
        notes=(*notes, *retest.notes),
        _positions=np.column_stack([np.arange(n_columns), np.zeros(n_columns, np.int64)]),
    )


def _code_all(coders: list[Coder]) -> list[Column]:
    """The columns of one or two tables, with no contingency table past `TABLE_CELLS`."""
    sides: list[list[Column]] = []
    for coder in coders:
        sides.append([])
        with progress_bar("columns") as report:
            for k in range(count := coder.tables[0].n_columns):
                sides[-1].append(coder(k))
                report((k + 1) / count)
    columns = []
    for side, partners in zip(sides, sides[::-1], strict=True):
        widest = max(int(partner.groups[-1]) + 1 for partner in partners)
        most = max(TABLE_CELLS // widest, int(TABLE_CELLS**0.5))
        columns += [column.folded(most) for column in side]
    return columns


def independence(
    x: Any,
    y: Any = None,
    *,
    kernel: Kernel | tuple[Kernel | None, Kernel | None] | None = None,
    groups: Any = None,
    strata: Any = None,
    rng: Any = None,
    nan_policy: str = "raise",
) -> ScreenResult:
    """Test each pair of columns for dependence.

    Parameters
    ----------
    x
        Rows by columns, as for `kstat.hsic`.
    y
        If given, each column of `x` is tested against each column of `y`, with the columns of `y`
        varying fastest. Otherwise each pair of columns of `x` is tested once.
    kernel
        As for `two_sample`; or a pair, for `x` and for `y`.
    groups, strata
        As for `kstat.hsic_test`. Without them the screen looks at the rows, as that test does.
    rng
        As for `two_sample`.
    nan_policy
        "raise", "omit" to test each pair on the rows that have both cells, or "keep" to treat
        missing as a value.

    Returns
    -------
    ScreenResult
        A row for each pair, with its unbiased HSIC, alignment and adjusted p-value.

    Notes
    -----
    Time is linear in the rows and in the pairs, and a pair takes about 56 bytes.

    If a contingency table would pass 2²⁰ cells, the categories are hashed into fewer levels, never
    under 1,024. That keeps the level and costs some power. Dependence that takes three variables
    to show needs `kstat.dhsic_test`.

    References
    ----------
    - Benjamini and Hochberg (1995), as for `two_sample`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 30))
    >>> x[:, 9] += x[:, 2] ** 2
    >>> found = kstat.screen.independence(x).significant(0.01)
    >>> found.column.tolist(), found.other.tolist()
    ([2], [9])
    """
    named = {"x": x} if y is None else {"x": x, "y": y}
    passed: list[Passed] = []
    tables, _ = read_variables(named, _reading(nan_policy), 4, passed=passed)
    units = declared_for_variables(passed, groups, strata)

    def screen(variables: Variables, retest: Retest) -> ScreenResult:
        return _independence(
            [table for (table,) in variables], kernel, nan_policy == "keep", retest
        )

    return _counting_copies_once(
        screen, [_without_vectors([table]) for table in tables], units, rng
    )


def _all_pairs(p: int, q: int, alone: bool) -> Array:
    """[side, pair], in 8 bytes a pair."""
    own, others = np.arange(p, dtype=np.int32), np.arange(q, dtype=np.int32)
    partners = [others[k + 1 :] if alone else others for k in range(p)]
    return np.stack([own.repeat([*map(len, partners)]), np.concatenate(partners)])


def _independence(
    tables: Sequence[Table], kernel: Any, keep_missing: bool, retest: Retest
) -> ScreenResult:
    p, q, alone = tables[0].n_columns, tables[-1].n_columns, len(tables) == 1
    if alone and p < 2:
        raise ValueError("x has one column, so it has no pairs; pass more columns, or pass y")
    count = p * (p - 1) // 2 if alone else p * q
    codes = 4.0 * sum(table.values.size for table in tables)
    require_memory(codes + BYTES_PER_PAIR * count, f"testing {count:,} pairs of columns")
    coders = [
        Coder([table], one, keep_missing)
        for table, one in zip(tables, split(kernel, tables), strict=True)
    ]
    left, right = positions = _all_pairs(p, q, alone)
    pairs = _code_all(coders), left, right if alone else right + p
    tests = run_tests(*pairs)
    for some in chunks(count, 2**16):
        tests.gamma[some] /= np.maximum(tests.n_rows[some] * (tests.n_rows[some] - 3.0), 1)
    return ScreenResult._from_tails(
        retest.independence(*pairs, tests.log_pvalue),
        statistic=tests.gamma,
        alignment=tests.alignment,
        n_rows=tests.n_rows,
        estimator="unbiased HSIC",
        names=_names(tables[0]),
        other_names=_names(tables[-1]),
        _positions=positions.T,
        _symmetric=alone,
        notes=(*_notes(coders), *retest.notes),
    )
