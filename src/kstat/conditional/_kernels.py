"""The kernels of the conditional test: `Auto`, wider and without its sampling jitter.

Ranks make a rough function of a column. No regression can follow it, and where z nearly fixes both
x and y, what they share of that roughness looks like dependence: with noise of 0.05 on each, a
true null was rejected in 62% of runs, and in 2% with smooth scores.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import Array
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import check_kernel, fit_kernel
from kstat.kernels._radial import LOG2_E
from kstat.kernels._rows import FIT_ROWS

WIDENING = 1.5  # of the median bandwidth: power against a shared noise rose from .53 to .70
DEGREES = (3, 5)
MIN_KNOTS = 32
NOISE = 12.0  # times 1/n: a mean squared gap from the true scores that a sample seldom passes


def _smooth_column(knots: Array, scores: Array, n: int) -> Array:
    """The simplest increasing curve that is within sampling noise of the scores, if one is."""
    if len(knots) < MIN_KNOTS:
        return scores
    low, middle, high = np.interp([-1.0, 0.0, 1.0], scores, knots)
    mass = np.diff(ndtr(np.concatenate([[-np.inf], (scores[1:] + scores[:-1]) / 2, [np.inf]])))
    with np.errstate(all="ignore"):
        tempered = np.arcsinh((knots - middle) / (high - low))
        tempered = 2 * (tempered - tempered[0]) / (tempered[-1] - tempered[0]) - 1
    if not np.isfinite(tempered).all():
        return scores
    terms = chebyshev.chebvander(tempered, DEGREES[-1]).T
    normal = np.einsum("ik,jk->ij", terms * mass, terms)
    target = np.einsum("ik,k->i", terms, mass * scores)
    for size in (degree + 1 for degree in DEGREES):
        fitted = np.linalg.lstsq(normal[:size, :size], target[:size])[0]
        curve = np.einsum("i,ik->k", fitted, terms[:size])
        if (mass * (curve - scores) ** 2).sum() <= NOISE / n and (np.diff(curve) > 0).all():
            return curve
    return scores


def _smooth_scores(kernel: Auto, n: int) -> Auto:
    """A kernel just fitted on n rows, with a smooth map for each column that allows one."""
    if kernel.layout is None or (fitted := kernel.layout.scores) is None:
        return kernel
    knots, rough = (np.split(a, fitted.starts[1:-1]) for a in (fitted.knots, fitted.scores))
    scores = np.concatenate([_smooth_column(k, s, n) for k, s in zip(knots, rough, strict=True)])
    layout = dataclasses.replace(kernel.layout, scores=dataclasses.replace(fitted, scores=scores))
    return dataclasses.replace(kernel, layout=layout)


def fit_smoothed(kernel: Any, table: Table, is_given: bool) -> Kernel:
    """The kernel of x or y, or of z if it `is_given`. What the user has settled stays as it is."""
    check_kernel(kernel)
    # A z of nothing but IDs is not refused, as an x would be: it makes strata, of one row each.
    fitted = (kernel or Auto())._fit([table]) if is_given else fit_kernel(kernel, [table])
    if not isinstance(fitted, Auto):
        return fitted
    if kernel is None or kernel.layout is None:
        fitted = _smooth_scores(fitted, min(table.n_rows, FIT_ROWS))
    if not is_given and (kernel is None or kernel.bandwidth is None):
        fitted = dataclasses.replace(fitted, bandwidth=WIDENING * (fitted.bandwidth or 1.0))
    return fitted


def gaussian(rows: Array) -> Points:
    """Under the kernel of unit bandwidth."""
    squared = Points.metric(Operation.SQUARED, rows, math.sqrt(0.5), smooth=True)
    return squared.apply("exponential", -LOG2_E)
