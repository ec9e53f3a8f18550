"""Take from a variable's components what z predicts.

Signal that both regressions miss looks like dependence, whereas noise that they fit is their own.
So the model is generous. It is chosen on a subsample, and fitted on all rows:

1. a spline for each column of z;
2. steps, hinges, products and waves, by forward selection (`_selection`);
3. an undersmoothed Gaussian ridge, under a learnt metric (`_metric`);
4. a spline of the mean that those three predict, since each component bends it in its own way.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kstat._utils import Array, spaced
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._fit import UNDERSMOOTHING, Design, Fit, Smoother
from kstat.conditional._interactions import remove_interactions
from kstat.conditional._metric import learn_metric
from kstat.conditional._regressor import CrossFitting
from kstat.conditional._selection import Selection
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs, Shape, Spline, Terms
from kstat.conditional._variable import Variable

SAMPLE_ROWS, SAMPLE_SHARE = (4000, 32_000), 8  # the model is chosen on one row in eight
TARGETS = 8  # leading components that choose it
SPLINE_FEATURES, ROWS_PER_FEATURE = 160, 8  # for all columns together
FIRST_RANK, USED_UP = 100, 0.7  # the rank doubles while the ridge uses more than this share of it
KNOT_MARGIN = 6  # rows of the subsample, on each side of a step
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


def _spline_size(rows: int, columns: int = 1) -> int:
    return int(max(min(2 * rows**0.2, min(rows / ROWS_PER_FEATURE, SPLINE_FEATURES) / columns), 1))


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


def _beside_steps(terms: Terms, z: Inputs, count: int) -> Array:
    """About `count` rows on each side of every step's knot."""
    steps = {(f.column, f.knot) for term in terms.products for f in term if f.shape is Shape.STEP}
    near = np.zeros(len(z.coordinates), bool)
    for column in {column for column, _ in steps}:
        values = np.ascontiguousarray(z.coordinates[:, column])
        ordered = np.sort(values)
        for at in np.searchsorted(ordered, [knot for k, knot in steps if k == column]):
            low, high = ordered.take([at - count, at + count], mode="clip")
            near |= (values > low) & (values < high)  # which leaves out a mass of tied rows
    return np.flatnonzero(near)


def _select_terms(
    z: Inputs, targets: Array, count: int, rows: Array, strata: Strata
) -> tuple[Terms, int]:
    """The free terms, and the target that they explain best."""

    def select(rows: Array, start: Terms) -> Selection:
        some = Strata.of(strata.codes[rows])
        selection = Selection(z.take(rows), some.demean(targets[:, rows]), count, some, start)
        selection.grow()
        return selection

    (n, width), dof = z.coordinates.shape, Strata.of(strata.codes[rows]).dof
    size = _spline_size(dof, max(z.positions.shape[1], 1))
    # With too many columns even their slopes are left to the ridge.
    columns = z.coordinates[rows].T if 4 * width <= dof else []
    found = select(rows, Terms([Spline.of(column, size) for column in columns]))
    if len(rows) < n and len(near := _beside_steps(found.terms, z, KNOT_MARGIN * n // len(rows))):
        # The subsample places a jump only between two of its own rows.
        found = select(np.union1d(rows, near), found.terms)
    return found.terms, found.lead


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
    terms, lead = _select_terms(z, targets, count, rows, strata)
    targets = targets[[lead, *range(1, count)]]

    few, theirs = given.subsample(variable, min(max(n // 20, 1000), 1000 * min(width, 10)))
    tuned = learn_metric(z.coordinates[few], theirs.demean(targets[:, few]), theirs)
    # Features too weak to stand up to the penalty need not be computed.
    tolerance = float(np.clip(UNDERSMOOTHING * tuned.penalties.min() / n, 1e-8, 1e-4))
    sample, mapping, most = z.take(rows), tuned.smoother.mapping, model.max_rank(n)
    rank, free = min(FIRST_RANK, most), terms(sample)
    while True:
        smoother = Smoother.of(sample.coordinates, mapping, rank, tolerance)
        design = Design(sample.coordinates, smoother, lambda part: free[:, part])
        first = Fit(design, some.demean(targets[:1, rows]), some)
        if rank == most or first.ridge_freedom(UNDERSMOOTHING * first.penalties) < USED_UP * rank:
            break
        rank, mapping = min(2 * rank, most), mapping * math.sqrt(min(2, most / rank))

    design = Design(z.coordinates, smoother, lambda part: terms(z.take(part)))
    index = targets[0] - strata.demean(targets[:1] - first.predict(first.penalties, design))[0]
    index /= index.std() or 1.0
    link = Spline.of(index[rows], _spline_size(some.dof) * 5 // 4, evenness=0.5)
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
    needed = len(terms.products) + first.ridge_freedom(first.penalties)[0]
    spreads = np.einsum("ij,ij->i", values[:count], values[:count]) + 1e-300
    later = np.average(final.ridge_freedom(final.penalties[:count]), weights=spreads)
    used = final.free_terms + final.ridge_freedom(penalties)
    return Residuals(values, used, effective, needed / len(rows) + later / n)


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
