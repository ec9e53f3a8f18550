"""Take from a variable's components what z predicts.

Signal that both regressions miss looks like dependence, whereas noise that they fit is their own.
So the model is generous. It is chosen on a subsample, and fitted on all rows:

1. a spline for each column of z (`_splines`);
2. steps, hinges, products and waves, by forward selection (`_selection`, `_steps`);
3. an undersmoothed Gaussian ridge, under a learnt metric (`_metric`, `_smoother`);
4. a spline of the mean that those three predict, since each component bends it in its own way.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kstat._utils import Array, spaced
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._fit import UNDERSMOOTHING, Design, Fit
from kstat.conditional._interactions import remove_interactions
from kstat.conditional._metric import learn_metric
from kstat.conditional._regressor import CrossFitting
from kstat.conditional._selection import Selection, squares
from kstat.conditional._smoother import FIRST_RANK, choose_smoother
from kstat.conditional._steps import move_steps
from kstat.conditional._terms import Inputs
from kstat.conditional._variable import Variable

SAMPLE_ROWS, SAMPLE_SHARE = (4000, 32_000), 12  # the model is chosen on one row in twelve
TARGETS = 8  # leading components that choose it
KNOT_MARGIN = 20  # rows of the subsample, on each side of a step
SHARED_CURVES = 3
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
        raw = raw / np.abs(raw).max()  # or its square could overflow
        raw = raw.clip(*np.quantile(raw, [0.002, 0.998]))
        if raw.max() > raw.min():
            targets = np.vstack([targets, (raw - raw.mean()) / raw.std() * targets[0].std()])
    return targets[:, given.order], count


def _missed(terms: int, freedom: float, capacity: int) -> float:
    """The signal that a fit leaves, in noise variances: about one for each that it had to spend.

    Selection stops, and a penalty is best, where signal and noise balance. A ridge that nears its
    capacity is stopped before that, so its degrees of freedom count up to twice.
    """
    return terms + freedom * (1 + freedom / capacity)


def _subtract_fit(
    values: Array,
    variable: Variable,
    given: Conditioning,
    model: Model,
    report: Callable[[float], None],
) -> Residuals:
    z, strata = Inputs(given.coordinates, given.positions), given.strata
    misfit = 0.0
    if model.cross_fitting:
        predictions, misfit = model.cross_fitting.predictions(variable, given)
        z = z._replace(coordinates=np.hstack([z.coordinates, predictions]))
    (n, width), (targets, count) = z.coordinates.shape, _targets(variable, given)

    rows, some = given.subsample(variable, _sample_size(n))
    sample = z.take(rows)
    selection = Selection(sample, some.demean(targets[:, rows]), count, some)
    terms, targets = selection.terms, targets[[selection.lead, *range(1, count)]]

    few, theirs = given.subsample(variable, min(max(n // 20, 1000), 1000 * min(width, 10)))
    tuned = learn_metric(z.coordinates[few], theirs.demean(targets[:, few]), theirs)
    # Features too weak to stand up to the penalty need not be computed.
    tolerance = float(np.clip(UNDERSMOOTHING * tuned.penalties.min() / n, 1e-8, 1e-4))
    max_rank = model.max_rank(n)
    smoother, ridge = choose_smoother(selection, tuned.smoother.mapping, max_rank, tolerance)

    # The lead's fit on the subsample is the index, a function of z that all components follow.
    first = Fit(Design.of(sample, smoother, terms), some.demean(targets[:1, rows]), some)
    penalties = np.array([ridge.best])
    predicted = first.predict(penalties, Design.of(z, smoother, terms))
    residual = strata.demean(targets[:1] - predicted)[0]
    if len(rows) < n and terms.products:
        weights = first.coefficients(penalties)[0][0, -len(terms.products) :]
        terms, residual = move_steps(terms, weights, z, residual, KNOT_MARGIN * n // len(rows))
    index = targets[0] - residual
    index /= index.std() or 1.0
    link = selection.link(index[rows])

    def free(part: slice) -> Array:
        return np.vstack([terms(z.take(part)), link(index[part])])

    design = Design(z.coordinates, smoother, free)
    final = Fit(design, values, strata, report)
    # The index carries the ridge's fit, so the evidence alone would now ask too little of it.
    penalties = final.penalties.clip(ridge.least, ridge.best)
    fitted = strata.demean(final.predict(UNDERSMOOTHING * penalties, design))
    values -= fitted

    effective = np.maximum(strata.sizes - 1, 1)
    if len(strata.sizes) > 1 and (own := given.own_coordinates).size:
        typical = few[spaced(len(few), 256)]
        effective = remove_interactions(values, fitted[:SHARED_CURVES], own, typical, strata)
    used = final.free_terms + final.ridge_freedom(UNDERSMOOTHING * penalties)
    freedom = np.average(
        final.ridge_freedom(penalties[:count]), weights=squares(values[:count]) + 1e-300
    )
    misfit += _missed(len(terms.products), freedom, max_rank + width) / len(rows)
    return Residuals(values, used, effective, misfit)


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
