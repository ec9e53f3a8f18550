"""Sum a kernel term by term, each core by the route that suits it."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kstat._engine.points import Moment, Points, Total
from kstat._engine.routes.base import NANOSECOND, Columns, Constant, Groups, Summer
from kstat._engine.routes.cancellation import needs_sizes, repair
from kstat._engine.routes.features import FeatureByFeature, InnerProducts
from kstat._engine.routes.grid import Grid
from kstat._engine.routes.sorting import Line, Plane
from kstat._engine.routes.terms import Core, Declined, Offsets, multiply, read_outputs
from kstat._utils import Array, progress_bar

# By the left offsets: the coefficient of each choice of right offsets.
Coefficients = dict[Offsets, dict[Offsets, float]]


def _summer(columns: Columns, core: Core, uses: int, groups: int, budget: float) -> Summer:
    smooth, kinks, equal, dots = (
        tuple(factor for factor in core if factor.kind == kind)
        for kind in ("smooth", "kink", "equal", "dot")
    )
    if not core:
        return Constant(columns.n, uses)
    if dots == core:
        return InnerProducts(columns, dots, uses, groups)
    if dots:
        uses *= FeatureByFeature.count(columns, dots)
        rest = _summer(columns, smooth + kinks + equal, uses, groups, budget)
        return FeatureByFeature(columns, dots, rest)
    if smooth and not kinks:
        return Grid(columns, smooth, equal, uses, groups, budget)
    if not smooth and len(kinks) <= 1:
        return Line(columns, kinks, equal, uses, groups)
    if len(kinks) == len(core) == 2:
        return Plane(columns, kinks, uses, groups)
    raise Declined


class Expansion:
    """A plan for some moments, or for each output's table of sums over `groups` groups."""

    def __init__(
        self, points: Points, wanted: Sequence[Moment], groups: int, budget: float
    ) -> None:
        outputs = read_outputs(points)
        self.points, self.wanted, self.budget = points, wanted, budget
        self.columns = Columns(points)
        self.terms: dict[Core, dict[int, Coefficients]] = defaultdict(dict)
        self.cost = 0.0
        for at, moment in enumerate(wanted):
            terms = multiply(outputs[factor] for factor in moment.factors)
            self.cost += NANOSECOND * len(terms) * (5e3 + 2 * len(points))
            for (core, left, right), coefficient in terms.items():
                self.terms[core].setdefault(at, defaultdict(dict))[left][right] = coefficient
        self.summers: dict[Core, Summer] = {}
        for core, users in self.terms.items():
            uses = sum(len(r) if groups else 1 for lefts in users.values() for r in lefts.values())
            self.summers[core] = _summer(self.columns, core, uses, groups, budget - self.cost)
            self.cost += self.summers[core].cost
            if not self.cost < budget:
                raise Declined
        self.routes = {route for summer in self.summers.values() for route in summer.routes}

    def _each(self) -> Iterator[tuple[Summer, int, Offsets, dict[Offsets, float]]]:
        done = 0.0
        with progress_bar("kernel sums") as report:
            for core, users in self.terms.items():
                summer = self.summers.pop(core)  # so that only one holds memory at a time
                for at, lefts in users.items():
                    for left, rights in lefts.items():
                        yield summer, at, left, rights
                        done += summer.cost / len(users) / len(lefts)
                        report(done / self.cost)

    @functools.cached_property
    def _ones(self) -> Array:
        return np.ones(self.columns.n)

    def _offsets(self, sources: Offsets, weights: Array | None = None) -> Array:
        product = self._ones if weights is None else np.ascontiguousarray(weights, np.float64)
        for source in sources:
            product = product * self.columns.arrays[source][:, 0]
        return product

    def moments(self) -> Array:
        sums, sizes = np.zeros((len(self.wanted), self.columns.n)), np.zeros(len(self.wanted))
        guarded = needs_sizes(self.wanted)
        for summer, at, left, rights in self._each():
            moment = self.wanted[at]
            halved = isinstance(moment, Total) and not moment.mirrored
            weights = self._offsets(left, moment.weights)
            product = summer.half_product(weights) if halved else summer.product(weights)
            for right, coefficient in rights.items():
                part = self._offsets(right, product) * coefficient
                sums[at] += part
                if guarded[at]:
                    sizes[at] += np.abs(part, out=part).sum()
                    if "grid" in summer.routes and not left + right:
                        sizes[at] += abs(coefficient) * len(part)  # the diagonal, added and removed
        if any(guarded) and repair(self.points, self.wanted, sums, sizes, self.budget):
            self.routes.add("ties")
        return sums

    def tables(self, sizes: Array) -> Array:
        groups = Groups.of(sizes)
        halves = np.zeros((len(self.wanted), len(sizes), len(sizes)))
        for summer, at, left, rights in self._each():
            for right, coefficient in rights.items():
                table = summer.half_table(self._offsets(left), self._offsets(right), groups)
                halves[at] += coefficient * table
        return halves + halves.transpose(0, 2, 1)
