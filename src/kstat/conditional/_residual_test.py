"""One p-value from the main test and a few that look where it is blind."""

import math

import numpy as np

from kstat._utils import Array
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._discrete import stratified_test
from kstat.conditional._products import Products, product_test
from kstat.conditional._regression import Side
from kstat.conditional._strata import Strata
from kstat.nulls import Null, Spectral
from kstat.nulls._pvalues import Calibration, bonferroni

EXTRA_SHARE = 0.04  # of the level, for each extra test
STRATUM_GROUPS = 32


def _stratum_indicators(strata: Strata) -> Array:
    count = min(len(strata.sizes), STRATUM_GROUPS)
    return strata.codes % count == np.arange(count)[:, None]


def residual_test(
    x: Side, y: Side, given: Conditioning, null: Null | None, rng: np.random.Generator
) -> Calibration:
    """The statistic is that of the coarse components. The tests share the level (Bonferroni)."""
    if not len(x.coarse.values) or not len(y.coarse.values):
        return Calibration(0.0, 1.0, 0.0, null or Spectral(), given.is_discrete)
    pairs = [(x.fine, y.coarse), (x.coarse, y.fine), (x.fine, y.fine)]
    pairs = [(a, b) for a, b in pairs if len(a.values) and len(b.values)]
    strata, log_share = given.strata, math.log(EXTRA_SHARE)
    if given.is_discrete:
        main = stratified_test(x.coarse.values, y.coarse.values, strata, null, rng)
        if main.exact_level:
            return main
        extras = [stratified_test(a.values, b.values, strata, None, None) for a, b in pairs]
    else:
        jobs = [Products.of(x.coarse, y.coarse, given.weights)]
        jobs += [Products.of(a, b, given.weights[:1]) for a, b in pairs]
        if given.many:  # the weights of z cannot tell so many categories apart
            leading = x.coarse.take(slice(2)), y.coarse.take(slice(2))
            jobs.append(Products.of(*leading, _stratum_indicators(strata)))
        main = product_test(jobs[0], strata)
        to_beat = min(main.log_pvalue - math.log1p(-EXTRA_SHARE * len(jobs[1:])), 0.0) + log_share
        extras = [product_test(job, strata, to_beat) for job in jobs[1:]]
    shares = [1 - EXTRA_SHARE * len(extras), *[EXTRA_SHARE] * len(extras)]
    every = bonferroni([main, *extras], shares)
    return Calibration.from_tail(main.observed, every.log_pvalue, main.null, **main.details)
