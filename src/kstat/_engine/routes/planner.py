"""Offer a call to the routes, and run the cheapest plan, or else the tiles."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from kstat._engine import tiles
from kstat._engine.points import Moment, Points, Pull, Total, each_output, pair_cost, tile_cost
from kstat._engine.routes import low_rank
from kstat._engine.routes.expansion import Expansion
from kstat._engine.routes.terms import Declined
from kstat._engine.routes.ties import Ties
from kstat._utils import Array

ROUTES = ("tiles", "ties", "sorting", "grid", "features")
LEAST_COST = 1e8  # a few milliseconds of tiles; below it, planning takes what a route could save
LEAST_PULLED_ROWS, ROWS_PER_FEATURE = 1500, 16  # from which thin products beat the tiles
LEAST_ROWS = 1024
LEAST_SIDE = 4096  # of a rectangle; with fewer rows on one side the tiles take linear time already

Plan = Expansion | Ties


class _Watch(NamedTuple):
    forced: frozenset[str]
    taken: list[str]


_watch: ContextVar[_Watch | None] = ContextVar("kstat.routes", default=None)


@contextlib.contextmanager
def using_routes(*routes: str) -> Iterator[list[str]]:
    """Watch or choose the routes of the sums inside a `with` block.

    Parameters
    ----------
    *routes
        Some of "tiles", "ties", "sorting", "grid" and "features". Only those are then used,
        whatever they cost, and the tiles serve what they cannot.

    Yields
    ------
    list of str
        It gains the route of each sum. Routes that share a call are joined by "+".

    Examples
    --------
    >>> with kstat.gram.using_routes("sorting") as taken:
    ...     _ = kstat.mmd2([0, 1, 2], [4, 5], kernel=kstat.kernels.Distance())
    >>> taken
    ['sorting']
    """
    if not set(routes) <= set(ROUTES):
        raise ValueError(f"routes must be among {ROUTES}, not {routes}")
    token = _watch.set(watch := _Watch(frozenset(routes), []))
    try:
        yield watch.taken
    finally:
        _watch.reset(token)


def _forced() -> frozenset[str]:
    return watch.forced if (watch := _watch.get()) else frozenset()


def _note(route: str) -> None:
    if watch := _watch.get():
        watch.taken.append(route)


def _budget(rows: Points, columns: Points, regions: Array, n_moments: int) -> float:
    """What the tiles would cost, or 0 if no other route is worth a look."""
    m, n, forced = len(rows), len(columns), _forced()
    if not forced and (m < LEAST_ROWS or (min(m, n) < LEAST_SIDE and not regions[:, 4].any())):
        return 0.0
    if len(regions) != 1 or regions[0, :4].tolist() != [0, m, 0, n] or not m * n:
        return 0.0
    if regions[0, 4] and columns is not rows:
        return 0.0
    work = m * n / (1 + int(regions[0, 4])) * pair_cost(rows, n_moments)
    if forced:
        return 0.0 if forced == {"tiles"} else math.inf
    return work if work >= LEAST_COST else 0.0


def _plans(points: Points, wanted: Sequence[Moment], groups: int, budget: float) -> Iterator[Plan]:
    """Those within the budget, cheapest first."""
    forced = _forced()

    def make(planner: type[Plan], limit: float) -> Plan | None:
        if forced and planner is Ties and "ties" not in forced:
            return None
        with contextlib.suppress(Declined):
            plan = planner(points, wanted, groups, limit)
            if not forced or plan.routes <= forced:
                return plan
        return None

    expansion = make(Expansion, budget)
    ties = make(Ties, expansion.cost if expansion else budget)
    yield from (plan for plan in (ties, expansion) if plan)
    if expansion and not ties and (ties := make(Ties, budget)):
        yield ties


def _first_answer(plans: Iterator[Plan], run: Callable[[Plan], Array]) -> Array | None:
    for plan in plans:
        # Sums that overflow here might not in the tiles, and if they do the caller reports it.
        with contextlib.suppress(Declined), np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(sums := run(plan)).all():
                _note("+".join(sorted(plan.routes)))
                return sums
    return None


def cost(points: Points, wanted: Sequence[Moment], groups: int) -> float:
    """It reads a sample of the rows, and all of them only if the sample has ties."""
    n = len(points)
    budget = _budget(points, points, np.array([[0, n, 0, n, 1]]), 0 if groups else len(wanted))
    plan = next(_plans(points, wanted, groups, budget), None) if budget else None
    return plan.cost if plan else tile_cost(points, wanted, groups)


def group_sums(
    rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
) -> Array:
    if budget := _budget(rows, columns, regions, 0):
        triangle, cut = bool(regions[0, 4]), len(row_sizes)
        if not triangle or np.array_equal(row_sizes, column_sizes):
            points = rows if triangle else Points.concatenate([rows, columns])
            sizes = row_sizes if triangle else np.r_[row_sizes, column_sizes]
            plans = _plans(points, each_output(points), len(sizes), budget)
            tables = _first_answer(plans, lambda plan: plan.tables(sizes))
            if tables is not None and triangle:
                return np.triu(tables) * (1 - np.eye(cut) / 2)
            if tables is not None:
                return np.ascontiguousarray(tables[:, :cut, cut:])
    _note("tiles")
    return tiles.group_sums(rows, columns, regions, row_sizes, column_sizes)


def _across(moment: Moment, m: int, n: int) -> Moment:
    """On m rows followed by n columns: the moment to which only the rows contribute."""
    weights = np.ones(m) if moment.weights is None else moment.weights
    return Moment(moment.factors, True, np.r_[weights, np.zeros(n)])


def moments(rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]) -> Array:
    if budget := _budget(rows, columns, regions, len(wanted)):
        triangle = bool(regions[0, 4])
        plans: Iterator[Plan] = iter(())
        if triangle and all(moment.mirrored or isinstance(moment, Total) for moment in wanted):
            plans = _plans(rows, wanted, 0, budget)
        elif not triangle and not any(moment.mirrored for moment in wanted):
            across = [_across(moment, len(rows), len(columns)) for moment in wanted]
            plans = _plans(Points.concatenate([rows, columns]), across, 0, budget)
        if (sums := _first_answer(plans, lambda plan: plan.moments())) is not None:
            return np.ascontiguousarray(sums[:, -len(columns) :])
    _note("tiles")
    return tiles.moments(rows, columns, regions, wanted)


def pull(
    points: Points, regions: Array, wanted: Sequence[Moment], asked: Pull
) -> tuple[Array, Array]:
    forced, n = _forced(), len(points)
    if not asked.signs and ("features" in forced if forced else n >= LEAST_PULLED_ROWS):
        with contextlib.suppress(Declined), np.errstate(over="ignore", invalid="ignore"):
            most = math.inf if forced else n / ROWS_PER_FEATURE
            found = low_rank.pull(points, regions, wanted, asked, most)
            _note("features")
            return found
    _note("tiles")
    return tiles.pull(points, regions, wanted, asked)
