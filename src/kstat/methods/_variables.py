"""Test two variables, exchanging the units that are declared or found."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.random import Generator

from kstat._engine import Points
from kstat._statistics.centring import Centred
from kstat._statistics.hsic import centre_choices
from kstat._utils.sampling import draw_rows
from kstat._views.detail import affordable_rows
from kstat._views.findings import as_findings, strongest
from kstat._views.variables import (
    HOPELESS,
    Features,
    Rows,
    View,
    about_all,
    as_asked,
    combined,
    finer,
    joint_view,
    kernel_view,
    narrow_kernels,
    pairs_view,
)
from kstat.kernels._auto import layout_of
from kstat.methods._base import Kernels, Method, Outcome, Tables, candidates
from kstat.methods._exact import Exact
from kstat.methods._exchange import (
    ROWS_ALONE,
    check_keeps_units,
    doubting_rejections,
    is_auto,
    named_among,
    warned,
)
from kstat.methods._nystrom import Nystrom
from kstat.methods._residual import FeaturesAndBlocks
from kstat.nulls import Permutation, Shift, Spectral, WildBootstrap
from kstat.nulls._copies import find_copies, first_of_each, note_on_copies
from kstat.nulls._dependence import calibrate_pair
from kstat.nulls._kinds import choose_null
from kstat.nulls._memory import TOO_SHORT, Series, memory, note_if_short
from kstat.nulls._order import TRENDING, alike_in_both, doubt_of_order, note_on_series
from kstat.nulls._pvalues import Calibration, bonferroni
from kstat.nulls._shift import shift_test
from kstat.nulls._unit_pairing import calibrate_series, permute_unit_pairing
from kstat.nulls._units import Units, block_units, note_if_few
from kstat.nulls._wild import wild_bootstrap, with_length

# Of the level; benchmarks/view_power.py measures them.
SHARES = {"joint": 0.25, "pairs": 0.38, "linear": 0.2, "detail": 0.17}
FEWEST_ROWS = 30  # for the last two
DECIDED = math.log(1e-3)  # below this p-value more kernels are not worth their time
SERIES_NULLS = (Shift, WildBootstrap)


def _by_rows_in_order(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
) -> Outcome:
    """For units, for a series null, or with neither for the default on a series."""
    n, notes = variables[0].n_rows, []
    if isinstance(null, SERIES_NULLS):
        null._check_rows(n)
    rows = map(method._whole_rows, kernels, variables, [rng] * 2)
    summaries, places, gammas = centre_choices(*rows, cubes=False)
    if units is not None:
        pairs = ((summaries[a], summaries[b]) for a, b in places)
        test = bonferroni([permute_unit_pairing(*pair, units, null, rng) for pair in pairs])
        test = test._replace(details={**test.details, "tested_statistic": test.observed})
        notes = note_if_few(block_units(units, n, rng).log_moves, units.name)
    elif isinstance(null, Shift):
        test = shift_test(summaries, places, null, rng)
    else:
        unset = null is None or null.length == "auto"
        remembered = memory([Series.of(summaries[k].points) for k in places[0]]) if unset else 0.0
        if null is None:
            test = calibrate_series(summaries, places, remembered, rng)
        else:
            test = wild_bootstrap(summaries, places, with_length(null, n, remembered), rng)
        notes = note_if_short(test.null, n, remembered)
    estimator, statistic = "unbiased HSIC", gammas[test.strongest] / (n * (n - 3))
    if isinstance(null, WildBootstrap):
        estimator, statistic = "biased HSIC", test.observed
    if isinstance(method, Exact):
        return Outcome("exact", estimator, statistic, test).noting(*notes)
    shown = method if isinstance(method, Nystrom) else "nystrom"
    return Outcome(shown, f"{estimator} of leading features", statistic, test).noting(*notes)


def _columns_read(kernels: Kernels, variables: Tables) -> list[set[int]]:
    return [kernel._columns_read(table) for kernel, table in zip(kernels, variables, strict=True)]


def without_copies(kernels: Kernels, variables: Tables) -> tuple[Tables, list[str]]:
    read = _columns_read(kernels, variables)
    if (sets := find_copies([[table] for table in variables], read)) is None:
        return variables, []
    note = note_on_copies(sets, "the p-value counts each once" + ROWS_ALONE)
    return [table.rows(first_of_each(sets)) for table in variables], [note]


def _as_series(method: Method, kernels: Kernels, variables: Tables, rng: Generator) -> Outcome:
    outcome = _by_rows_in_order(method, kernels, variables, None, None, rng)
    return outcome.noting(note_on_series(variables, "they were tested as time series" + ROWS_ALONE))


def relate_in_order(method: Method, kernels: Kernels, variables: Tables, rng: Generator) -> Outcome:
    """The default test of two variables. Neighbours that are alike in only one do no harm."""
    method = method._for_variables(kernels, variables)
    looks = alike_in_both(variables, _columns_read(kernels, variables))
    if looks and method._keeps_units and all(look.fades() for look in looks):
        outcome = _as_series(method, kernels, variables, rng)
        if not any(TOO_SHORT in note for note in outcome.notes):  # else it is as good as a trend
            return outcome
    outcome = method._hsic_search(kernels, variables, "auto", rng)
    return outcome.noting(doubt_of_order(variables)) if looks else outcome


def searches_views(null: Any) -> bool:
    """The other nulls that a user can name are those of one kernel."""
    return is_auto(null) or bool(named_among(null, [Permutation, Spectral]))


def noting_views(outcome: Outcome, views: Sequence[tuple[View, float]]) -> Outcome:
    test, leads = combined(outcome.calibration, views)
    details = {**outcome.details, "joint_pvalue": outcome.calibration.pvalue}
    findings = as_findings(strongest(leads, test.pvalue))
    return outcome._replace(calibration=test, details=details, findings=findings)


def _with_views(
    outcome: Outcome,
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
) -> Outcome:
    """The other views are calibrated as the joint kernel was."""
    test, n, layouts = outcome.calibration, variables[0].n_rows, [*map(layout_of, kernels)]
    named, is_series = named_among(null, [Permutation]), isinstance(test.null, SERIES_NULLS)
    ordered = bool(units or is_series)
    may_look = is_auto(null) and not ordered and not any(TRENDING in n for n in outcome.notes)
    exact = (named or Permutation()) if test.exact_level else None
    rows = Rows(units, exact, None if may_look else is_series)

    def calibrate(left: Centred, right: Centred, gamma: float) -> Calibration:
        if units is not None:
            return permute_unit_pairing(left, right, units, finer(named, SHARES["detail"]), rng)
        if is_series:
            remembered = memory([Series.of(left.points), Series.of(right.points)])
            return calibrate_series([left, right], [(0, 1)], remembered, rng)
        return calibrate_pair(left, right, gamma, finer(rows.exact, SHARES["detail"]), rng)

    shares, views = dict(SHARES), {"joint": joint_view(test, variables)}
    most = affordable_rows(outcome.work / 2, sum(table.n_columns for table in variables))

    def add(name: str, kernels: Callable[[], list[Points]]) -> None:
        """Whether a view has a share must not depend on the pairing; whether it is run may."""
        best = min(view.log_pvalue - math.log(shares[name]) for name, view in views.items())
        views[name] = View(0.0, [])
        if best > DECIDED and len(points := kernels()) == 2:
            beaten = min(best, HOPELESS) + math.log(shares[name])
            views[name] = kernel_view(points, about_all(name, variables), calibrate, beaten, rng)

    if features := Features.of(layouts, variables, units, rng):
        beaten = min(test.log_pvalue + math.log(shares["pairs"] / shares["joint"]), 0.0)
        views["pairs"] = pairs_view(features, rows, shares["pairs"], rng, beaten)
        if views["pairs"].is_series and not is_series:  # a pair of columns showed it
            outcome = _as_series(method, kernels, variables, rng)
            return _with_views(outcome, method, kernels, variables, None, null, rng)
        if not ordered and n >= FEWEST_ROWS:
            add("linear", lambda: [basis.linear() for basis in features.bases])
    if n >= FEWEST_ROWS and (n <= most or not ordered):
        chosen = draw_rows(n, most, rng) if n > most else slice(None)
        add("detail", lambda: narrow_kernels(layouts, [t.rows(chosen) for t in variables], rng))
    shares["joint"] += sum(share for name, share in SHARES.items() if name not in views)
    return noting_views(outcome, [(view, shares[name]) for name, view in views.items()])


def _relate(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
) -> Outcome:
    chosen = method._for_variables(kernels, variables)
    if units is not None:
        check_keeps_units(chosen, "groups or strata")
        null = choose_null(null, [Permutation], "hsic_test with groups or strata")
        return _by_rows_in_order(chosen, kernels, variables, units, null, rng)
    if series := named_among(null, SERIES_NULLS):
        check_keeps_units(chosen, f"null={null!r}")
        return warned(_by_rows_in_order(chosen, kernels, variables, None, series, rng))
    if is_auto(null):
        return relate_in_order(chosen, kernels, variables, rng)
    return chosen._hsic_search(kernels, variables, null, rng)


def relate_variables(
    method: Method,
    kernels: Kernels,
    variables: Tables,
    units: Units | None,
    null: Any,
    rng: Generator,
    *,
    views: bool = False,
) -> Outcome:
    """`units` are the declared ones, if any. With `views` the kernels are fitted `Auto`s."""
    distinct, notes = (
        without_copies(kernels, variables) if units is None and is_auto(null) else (variables, [])
    )
    chosen = method._for_variables(kernels, variables)
    views &= isinstance(chosen, (Exact, FeaturesAndBlocks)) and searches_views(null)
    outcome = _relate(
        method, kernels, distinct, units, finer(null, SHARES["joint"]) if views else null, rng
    )
    if views:
        outcome = outcome._replace(calibration=as_asked(outcome.calibration, null))
        outcome = _with_views(outcome, chosen, kernels, distinct, units, null, rng)
    if notes:
        best = candidates(kernels)[outcome.calibration.strongest]
        details = {**outcome.details, "tested_statistic": outcome.statistic}
        outcome = outcome._replace(
            statistic=chosen._hsic(best, variables, True, rng), details=details
        )
    return doubting_rejections(outcome).noting(*notes)
