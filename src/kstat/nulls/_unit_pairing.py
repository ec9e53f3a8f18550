"""The p-value of HSIC where rows are not independent: they come in units, or form a series."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat._statistics.centring import Centred, tie_tolerance
from kstat._utils import Array
from kstat.nulls._bins import within_pools
from kstat.nulls._kinds import Permutation
from kstat.nulls._pairing import MAX_ROWS, WELL_CAPTURED, captured, feature_count
from kstat.nulls._pvalues import Calibration, bonferroni
from kstat.nulls._resample import Resampler, feature_resampler, table_resampler
from kstat.nulls._series import Shift, WildBootstrap
from kstat.nulls._shift import ALL_PAIRS_ROWS, Pairs, shift_test
from kstat.nulls._units import Blocks, Units, block_units
from kstat.nulls._wild import wild_bootstrap, with_length

MOST_ROWS = 2**20  # whose features are shuffled
DEFAULT_TERMS = 1e10  # in all the default's permutations, some five seconds
LONG_SERIES = 500  # memories, past which the wild bootstrap needs no second opinion


def _whole_kernels(left: Centred, right: Centred, blocks: Blocks) -> tuple[Resampler, float]:
    n, tables = len(blocks.rows), [one.block(blocks.rows) for one in (left, right)]
    if len(blocks.strata) > 1:  # what the strata explain would otherwise swamp the rest
        strata = blocks.stratum_of_row
        tables = [within_pools(within_pools(table, strata).T, strata) for table in tables]
    pairs = max(n * (n - 3), 1)
    resampler = table_resampler(tables[0], tables[1] / pairs, [])._replace(pools=blocks.pools)
    return resampler, tie_tolerance(left, right) / pairs


def _features(left: Array, right: Array, blocks: Blocks) -> tuple[Resampler, float]:
    a, b = (
        within_pools(features[blocks.rows], blocks.stratum_of_row) for features in (left, right)
    )
    a /= math.sqrt(len(a) * (len(a) - 3.0))
    return feature_resampler(a, b, blocks.pools), 1e-11 * (a * a).sum() * (b * b).sum() / len(a)


def permute_unit_pairing(
    left: Centred, right: Centred, units: Units, null: Permutation | None, rng: Generator
) -> Calibration:
    """An exact test, which gives the units of x the y of others in their pool."""
    n = len(left.offsets)
    blocks = block_units(units, MOST_ROWS if n > MAX_ROWS else n, rng)
    if not (left.square_sum and right.square_sum) or len(blocks.rows) < 4:
        return Calibration.all_tie(0.0, null or Permutation())
    if n <= MAX_ROWS:
        moves = [_whole_kernels(left, right, blocks)]
    else:
        a, b = (
            one.principal_features(rng)[:, : feature_count(len(blocks.rows))]
            for one in (left, right)
        )
        moves = [_features(a, b, blocks)]
        if min(captured(left, a), captured(right, b)) < WELL_CAPTURED:
            moves.append(_whole_kernels(left, right, block_units(units, MAX_ROWS, rng)))
    tests = []
    for resampler, tolerance in moves:
        chosen = null or Permutation(int(np.clip(DEFAULT_TERMS / (resampler.terms + 1), 199, 9999)))
        tests.append(
            resampler.calibrate(
                tolerance, chosen, rng, stop_early=null is None, permuted=units.name
            )
        )
    return bonferroni(tests)._replace(strongest=0, own_pvalues=())


def calibrate_series(
    variables: Sequence[Centred],
    pairs: Pairs,
    remembered: float,
    rng: Generator,
    *,
    quick: bool = False,
) -> Calibration:
    """The larger p-value of `WildBootstrap` and `Shift`, each of which holds where the other fails.

    Rotation misses that two series change at the same rows, as adjacent groups do. The bootstrap
    misses a memory that is longer than it looks.
    """
    n = len(variables[0].offsets)
    null = with_length(WildBootstrap(1999) if quick else WildBootstrap(), n, remembered)
    wild = wild_bootstrap(variables, pairs, null, rng)
    if n > max(LONG_SERIES * remembered, ALL_PAIRS_ROWS):
        return wild._replace(draws=None)
    shift = shift_test(variables, pairs, Shift(), rng, quick=quick)
    details = {"shift_pvalue": shift.pvalue, "wild_pvalue": wild.pvalue}
    return (shift if shift.pvalue >= wild.pvalue else wild._replace(draws=None))._replace(
        details=details
    )
