"""Search several views for dependence, each with a share of the level."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._statistics.centring import Centred, centre
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat._views.detail import narrow_points
from kstat._views.findings import Description, Lead, all_names
from kstat._views.pairs import RUNS, SHARES, Basis, Cells
from kstat.kernels._layout import Layout
from kstat.nulls import Permutation, Spectral
from kstat.nulls._dependence import calibrate_pair
from kstat.nulls._limit import permutation_deviation
from kstat.nulls._order import alike_in_both
from kstat.nulls._pvalues import Calibration, as_if_independent, clamped
from kstat.nulls._resample import Pools
from kstat.nulls._units import Units, block_units

FEATURE_CELLS = 6_000_000  # of all variables' features, which may then be those of random rows
FEWEST_ROWS, MOST_PAIRS = 2048, 2**23
PERMUTED_WORK = 2e10  # multiply-adds in all the permutations of the pairs, about half a second
HOPELESS = math.log(0.5)  # a view whose rough p-value is above this share is not calibrated
LEAST_Z = 2.0


class Rows(NamedTuple):
    """How the rows may be exchanged, as the joint kernel's test has found or been told."""

    units: Units | None
    exact: Permutation | None  # if the level must be exact
    is_series: bool | None  # None if nobody has said, and the joint kernel saw no sign of it


class View(NamedTuple):
    log_pvalue: float
    leads: list[Lead]  # by their p-values within this view
    is_series: bool = False


def _depth(layouts: Sequence[Layout], n: int) -> int:
    """The features of each column that cost about as much as the joint kernel does."""
    widths = np.array([len(layout.numeric) + 2 * len(layout.coded) for layout in layouts]) + 1e-9
    pairs = (widths.sum() ** 2 - (widths**2).sum()) / 2
    affordable = math.sqrt(max(4096, min(n, 2**14) * (widths.sum() + 32) / 4) / pairs)
    return int(
        np.clip(
            min(affordable, max(FEATURE_CELLS / n / widths.sum(), 3), 1 + n / 20), 2, len(SHARES)
        )
    )


class Features(NamedTuple):
    """Those of each variable that has any, on some rows that are laid out for permuting."""

    bases: list[Basis]
    pools: Pools
    runs: Array  # the sizes of the units, or of the stretches of a series

    @staticmethod
    def of(
        layouts: Sequence[Layout], variables: Sequence[Table], units: Units | None, rng: Generator
    ) -> "Features | None":
        """None if there is at most one pair of features, or if there are too many."""
        n, widths = variables[0].n_rows, [table.n_columns for table in variables]
        if 4 * widths[-1] * sum(widths[:-1]) > MOST_PAIRS:
            return None
        depth, strata = _depth(layouts, n), None
        most = min(max(FEATURE_CELLS // (depth * sum(widths)), FEWEST_ROWS), n)
        if units is None:
            chosen: Array | slice = np.sort(draw_rows(n, most, rng)) if n > most else slice(n)
            pools, runs = Pools.of(np.arange(most)), np.diff(np.arange(RUNS + 1) * most // RUNS)
        else:
            chosen, pools, strata = block_units(units, most, rng)
            runs = np.diff(pools.members, append=len(chosen))
        if runs.sum() < 8:
            return None
        pairs = zip(layouts, variables, strict=True)
        bases = [Basis.of(layout, table.rows(chosen), depth, strata) for layout, table in pairs]
        bases = [basis for basis in bases if len(basis.values)]
        are_flags = len(bases) == 2 and all(len(basis.values) == 1 for basis in bases)
        return Features(bases, pools, runs[runs > 0]) if len(bases) > 1 and not are_flags else None


def pairs_view(
    features: Features, rows: Rows, share: float, rng: Generator, beaten: float = 0.0
) -> View:
    """Each variable against those before it. It permutes only if log p can fall below `beaten`."""
    bases, pools, runs = features
    every = Basis.joined(bases[:-1]) if bases[2:] else bases[0]
    ends = np.cumsum([len(b.values) for b in bases])
    steps = [Cells(every.first(end), basis) for end, basis in zip(ends, bases[1:], strict=False)]
    offsets = np.log(np.arange(1, len(bases)) / math.comb(len(bases), 2))
    best = int(np.argmax([cells.evidence[0] for cells in steps] + offsets))
    cells, is_series = steps[best], bool(rows.is_series)
    if (rough := -cells.evidence[0] - offsets[best]) > HOPELESS + math.log(share):
        return View(0.0 if rows.exact or rows.is_series else min(rough, 0.0), [])
    if rows.is_series is None:  # the joint kernel may have missed one column's memory
        pair = cells.left.tables[cells.a[0]], cells.right.tables[cells.b[0]]
        looks = alike_in_both(pair, cells.positions(0))
        is_series = bool(looks) and all(look.fades() for look in looks)
    permutes = rows.exact is not None and not is_series
    exact = 0.0
    if rows.exact is not None and permutes:
        count = (rows.exact.n_resamples + 1) / share / math.exp(offsets[best])
        count = min(math.ceil(count), max(int(PERMUTED_WORK / cells.work), 200))
        if -math.log(count) - offsets[best] < beaten:
            exact = math.log(cells.permuted(pools, count - 1, rng)) - offsets[best]
    if is_series or (rows.units is not None and runs.max() > 1):
        for step in steps:
            step.allow_for(runs)
    leads = [
        lead for step, offset in zip(steps, offsets, strict=True) for lead in step.leads(offset)
    ]
    return View(min(exact if permutes else -max(e for e, _ in leads), 0.0), leads, is_series)


Calibrate = Callable[[Centred, Centred, float], Calibration]


def narrow_kernels(
    layouts: Sequence[Layout], variables: Sequence[Table], rng: Generator
) -> list[Points]:
    """One for each variable, or fewer if one has no fine structure."""
    reach = [min(2.2 / math.sqrt(variables[0].n_rows), 0.15)]
    pairs = zip(layouts, variables, strict=True)
    return [
        points for layout, table in pairs for points in narrow_points(layout, table, reach, rng)
    ]


def kernel_view(
    points: Sequence[Points], says: Description, calibrate: Calibrate, beaten: float, rng: Generator
) -> View:
    """HSIC under two more kernels. It is calibrated only if its log p may fall below `beaten`."""
    is_linear = points[0].steps[0].operation == Operation.DOT  # whose cubes would cost most
    (left, right), gamma = centre(*points, cubes=not is_linear)
    deviation = permutation_deviation(len(points[0]), left.square_sum, right.square_sum)
    if not deviation or gamma <= LEAST_Z * deviation:
        return View(0.0, [])
    if calibrate_pair(left, right, gamma, Spectral(), rng).log_pvalue >= beaten:
        return View(0.0, [])
    if is_linear:
        (left, right), gamma = centre(*points)
    log_pvalue = calibrate(left, right, gamma).log_pvalue
    return View(log_pvalue, [(-log_pvalue, lambda: says)])


def combined(
    test: Calibration, views: Sequence[tuple[View, float]]
) -> tuple[Calibration, list[Lead]]:
    """`test` with the p-value of all the views, each of which comes with its share of the level."""
    log_pvalue = min(view.log_pvalue - math.log(share) for view, share in views)
    exact = test.exact_level and not any(view.is_series for view, _ in views)
    if not exact and any(view.log_pvalue for view, _ in views):
        log_pvalue = float(as_if_independent(log_pvalue))
    pvalue = clamped(log_pvalue := min(log_pvalue, 0.0))
    if exact and isinstance(test.null, Permutation):  # which keeps its usual floor
        pvalue = max(float(f"{pvalue:.12g}"), 1 / (test.null.n_resamples + 1))
        log_pvalue = math.log(pvalue)
    leads = [(e + math.log(share), say) for view, share in views for e, say in view.leads]
    return test._replace(pvalue=pvalue, log_pvalue=log_pvalue, exact_level=exact), leads


def about_all(view: str, variables: Sequence[Table]) -> Description:
    first, last = variables[0].label, variables[-1].label
    both = f"{first} and {last}" if len(variables) == 2 else "the variables"
    text = {
        "joint": f"{both} are dependent as a whole",
        "linear": f"the columns of {both} are correlated as a whole",
        "detail": f"rows that are very close in {first} are close in {last}",
    }
    return Description(view, sum(map(all_names, variables), ()), text[view])


def joint_view(test: Calibration, variables: Sequence[Table]) -> View:
    return View(test.log_pvalue, [(-test.log_pvalue, lambda: about_all("joint", variables))])


def finer(null: Any, share: float) -> Any:
    """A few permutations cannot reach a view's share of the level, so it gets more."""
    if not isinstance(null, Permutation):
        return null
    enough = min(math.ceil((null.n_resamples + 1) / share) - 1, Permutation().n_resamples)
    return dataclasses.replace(null, n_resamples=max(null.n_resamples, enough))


def as_asked(test: Calibration, null: Any) -> Calibration:
    """The test under a `finer` null, as if it had drawn no more than `null` says."""
    if not isinstance(null, Permutation):
        return test
    return test._replace(
        null=null, draws=None if test.draws is None else test.draws[: null.n_resamples]
    )
