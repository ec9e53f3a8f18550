"""Take from a variable's components what z predicts.

Signal that both regressions miss looks like dependence, whereas noise that they fit is their own.
So the model is generous. It is chosen on a subsample, and fitted on all rows:

1. a spline for each column of z;
2. steps, hinges, products and waves, by forward selection (`_selection`);
3. an undersmoothed Gaussian ridge, under a learnt metric (`_metric`);
4. a spline of the mean that those three predict, since each component bends it in its own way.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kstat._utils import Array, spaced
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._fit import RIDGES, UNDERSMOOTHING, Design, Fit, Smoother
from kstat.conditional._interactions import remove_interactions
from kstat.conditional._metric import learn_metric
from kstat.conditional._regressor import CrossFitting
from kstat.conditional._selection import Selection, spline_size
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs, Shape, Spline, Terms, term_values
from kstat.conditional._variable import Variable

SAMPLE_ROWS, SAMPLE_SHARE = (4000, 32_000), 12  # the model is chosen on one row in twelve
TARGETS = 8  # leading components that choose it
FIRST_RANK, USED_UP = 100, 0.7  # the rank doubles while the ridge uses more than this share of it
KNOT_MARGIN = 20  # rows of the subsample, on each side of a step
SHARED_CURVES = 3
PRODUCT_SHARE, SPLINE_SHARE = 1.0, 0.15
FINE_SHARE = 0.2  # where z leaves less of a variable, its fine components are too hard to predict
DETERMINED = 1e-6  # a residual share of the variance that is only the error of the basis


class Residuals(NamedTuple):
    """[component, row], in the order of `Conditioning`."""

    values: Array
    degrees_of_freedom: Array  # that each component's fit used
    effective_rows: Array  # of each stratum, after its own fit
    misfit: float = 0.0  # the share of their variance that may still be a function of z

    def take(self, components: slice) -> "Residuals":
        used = self.degrees_of_freedom[components]
        return self._replace(values=self.values[components], degrees_of_freedom=used)


class Side(NamedTuple):
    """What z leaves of a variable, and its share of the variance of the coarse components."""

    coarse: Residuals
    fine: Residuals
    unexplained: float


class Model(NamedTuple):
    """What the user has said about the regressions."""

    rank: int | None = None
    cross_fitting: CrossFitting | None = None

    def max_rank(self, n: int) -> int:
        return self.rank or int(np.clip(4.5 * math.sqrt(_sample_size(n)), FIRST_RANK, 400))


def _sample_size(n: int) -> int:
    return min(n, int(np.clip(n // SAMPLE_SHARE, *SAMPLE_ROWS)))


def _targets(variable: Variable, given: Conditioning) -> tuple[Array, int]:
    """The leading components and their number; then a single numeric column as it came.

    The mean of that is often simpler, such as a plain sum, than that of any component.
    """
    (components, coarse), table = variable.components, variable.table
    targets, raw = components[: min(coarse, TARGETS)], table.values[:, 0]
    count = len(targets)
    if table.n_columns == 1 and not variable.coded and not np.isnan(raw).any():
        raw = np.clip(raw / np.abs(raw).max(), *np.quantile(raw / np.abs(raw).max(), [0.002, 0.998]))
        if raw.max() > raw.min():
            targets = np.vstack([targets, (raw - raw.mean()) / raw.std() * targets[0].std()])
    return targets[:, given.order], count


def _move_steps(
    terms: Terms, weights: Array, z: Inputs, residual: Array, margin: int
) -> tuple[Terms, Array]:
    """Place each step anew among the `margin` rows on each side of it.

    A subsample places a jump only between two of its own rows. `weights` are the coefficients of
    the products. Also returns the residual of the moved terms.
    """
    steps = {(f.column, f.knot) for term in terms.products for f in term if f.shape is Shape.STEP}
    for column, knots in itertools.groupby(sorted(steps), key=lambda step: step[0]):
        order = np.argsort(z.coordinates[:, column])
        ordered = z.coordinates[order, column]
        for _, knot in knots:
            at = int(np.searchsorted(ordered, knot))
            window = slice(max(at - margin, 0), at + margin)
            rows, values, near = order[window], ordered[window], z.take(order[window])
            now, above, below = (
                np.einsum("t,tn->n", weights, term_values(terms.moved(column, knot, to).products, near))
                for to in (knot, -np.inf, np.inf)
            )
            left = residual[rows] + now
            costs = np.cumsum((left - below) ** 2 - (left - above) ** 2)[:-1]
            costs[values[1:] == values[:-1]] = np.inf
            best = costs.argmin()
            if costs[best] < costs[at - window.start - 1]:
                terms = terms.moved(column, knot, values[best : best + 2].mean())
                residual[rows] = left - np.where(values > values[best], above, below)
    return terms, residual


def _subtract_fit(
    values: Array,
    variable: Variable,
    given: Conditioning,
    model: Model,
    report: Callable[[float], None],
) -> Residuals:
    z, strata = Inputs(given.coordinates, given.positions), given.strata
    if model.cross_fitting:
        predictions = model.cross_fitting.predictions(variable, given)
        z = z._replace(coordinates=np.hstack([z.coordinates, predictions]))
    (n, width), (targets, count) = z.coordinates.shape, _targets(variable, given)
    rows, some = given.subsample(variable, _sample_size(n))
    sample = z.take(rows)
    selection = Selection(sample, some.demean(targets[:, rows]), count, some)
    selection.grow()
    terms, targets = selection.terms, targets[[selection.lead, *range(1, count)]]

    few, theirs = given.subsample(variable, min(max(n // 20, 1000), 1000 * min(width, 10)))
    tuned = learn_metric(z.coordinates[few], theirs.demean(targets[:, few]), theirs)
    # Features too weak to stand up to the penalty need not be computed.
    tolerance = float(np.clip(UNDERSMOOTHING * tuned.penalties.min() / n, 1e-8, 1e-4))
    mapping, most = tuned.smoother.mapping, model.max_rank(n)
    rank, free = min(FIRST_RANK, most), terms(sample)
    while True:
        smoother = Smoother.of(sample.coordinates, mapping, rank, tolerance)
        penalty, spectrum = selection.ridge_penalty(smoother(sample.coordinates), RIDGES)
        used, freedom = (1 - (1 + spectrum / penalty / np.array([[UNDERSMOOTHING], [1]])) ** -2).sum(axis=1)
        if rank == most or used < USED_UP * rank:
            break
        rank, mapping = min(2 * rank, most), mapping * math.sqrt(min(2, most / rank))
    design = Design(sample.coordinates, smoother, lambda part: free[:, part])
    first = Fit(design, some.demean(targets[:1, rows]), some)
    first.penalties = np.array([penalty])

    design = Design(z.coordinates, smoother, lambda part: terms(z.take(part)))
    residual = strata.demean(targets[:1] - first.predict(first.penalties, design))[0]
    if len(rows) < n and terms.products:
        weights = first.coefficients(first.penalties)[0][0, -len(terms.products) :]
        terms, residual = _move_steps(terms, weights, z, residual, KNOT_MARGIN * n // len(rows))
    index = targets[0] - residual
    index /= index.std() or 1.0
    link = Spline.of(index[rows], spline_size(some.dof), evenness=0.5)
    design = design._replace(free=lambda part: np.vstack([terms(z.take(part)), link(index[part])]))
    final = Fit(design, values, strata, report)
    # The index carries the ridge's fit, so the evidence alone would now ask too little of it.
    penalties = UNDERSMOOTHING * np.minimum(final.penalties, first.penalties)
    fitted = strata.demean(final.predict(penalties, design))
    values -= fitted

    effective = np.maximum(strata.sizes - 1, 1)
    if len(strata.sizes) > 1 and (own := given.own_coordinates).size:
        typical = few[spaced(len(few), 256)]
        effective = remove_interactions(values, fitted[:SHARED_CURVES], own, typical, strata)
    # A fit that needs many degrees of freedom leaves about as many just out of its reach.
    needed = PRODUCT_SHARE * len(terms.products) + freedom / max(1 - (freedom / (most + width)) ** 2, 0.1)
    needed += SPLINE_SHARE * sum(s.bends for s in terms.splines if s.bends > 1)
    spreads = np.einsum("ij,ij->i", values[:count], values[:count]) + 1e-300
    later = np.average(final.ridge_freedom(final.penalties[:count]), weights=spreads)
    used = final.free_terms + final.ridge_freedom(penalties)
    return Residuals(values, used, effective, (needed + later) / len(rows) * min(math.sqrt(n / len(rows)), 3))


def regress(
    variable: Variable, given: Conditioning, model: Model, report: Callable[[float], None]
) -> Side:
    """The variable's components, less their stratum means and their fit on the coordinates."""
    (components, coarse), strata = variable.components, given.strata
    values = strata.demean(np.array(components[:, given.order], order="C"))
    residuals = Residuals(values, np.zeros(len(values)), strata.sizes)
    if coarse and strata.dof and not given.is_discrete:
        residuals = _subtract_fit(values, variable, given, model, report)
    left, total = (np.einsum("ij,ij->", a[:coarse], a[:coarse]) for a in (values, components))
    share = float(left / total) if coarse else 0.0
    if share <= (1e-24 if given.is_discrete else DETERMINED):
        share, coarse = 0.0, 0
    fine = slice(coarse, None if share >= FINE_SHARE else coarse)
    return Side(residuals.take(slice(coarse)), residuals.take(fine), share)
