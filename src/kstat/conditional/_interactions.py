"""Let each stratum have its own curve in z, beyond the curve that all share.

Every stratum gets a small ridge regression. They share one penalty, chosen by their pooled
evidence, so that they cost nothing where the strata are alike.
"""

import math

import numpy as np

from kstat._features.landmarks import greedy_map
from kstat._linalg import evidence_cost
from kstat._utils import Array
from kstat.conditional._fit import RIDGES, UNDERSMOOTHING
from kstat.conditional._kernels import gaussian
from kstat.conditional._strata import Strata

MAX_FEATURES = 48
MAX_SLOPES = 16

LEADING = 2  # targets that choose the penalty
CHEAP_SHARE = 0.04  # of the rows: so many degrees of freedom are spent whatever the evidence


def _fit_batch(features: Array, values: Array, strata: Strata, undersmoothing: float) -> Array:
    """Subtract the fits from `values`. Returns the effective rows left in each stratum."""
    spectra, axes = np.linalg.eigh(strata.scatter(strata.demean(features), features))
    spectra = np.maximum(spectra, 0)[:, :, None]
    cross = np.einsum("sfk,sft->skt", axes, strata.scatter(features, values))
    ridges = RIDGES[8::2]
    explained = np.einsum("skt,skr->tr", cross * cross, 1 / (spectra + ridges))
    log_determinants = np.log1p(spectra / ridges).sum(axis=(0, 1))
    totals = np.einsum("ij,ij->i", values, values)
    costs = evidence_cost(totals, explained, log_determinants, strata.dof)
    penalty = undersmoothing * ridges[costs[:LEADING].argmin(axis=1).min()]
    is_cheap = (spectra / (spectra + ridges)).sum(axis=(0, 1)) <= CHEAP_SHARE * strata.dof
    penalty = ridges[is_cheap].min(initial=penalty)
    coefficients = np.einsum("sfk,skt->fts", axes, cross / (spectra + penalty))
    for line, each in zip(features, coefficients, strict=True):
        values -= line * each.repeat(strata.sizes, axis=1)
    kept = (penalty / (spectra[:, :, 0] + penalty)) ** 2
    idle = strata.sizes - 1 - len(features)  # the directions that the features do not reach
    traces = [np.maximum(idle + power.sum(axis=1), 1e-9) for power in (kept, kept * kept)]
    return np.clip(traces[0] ** 2 / traces[1], 1, strata.sizes)


def remove_interactions(
    values: Array, fitted: Array, z: Array, typical: Array, strata: Strata
) -> Array:
    """Change the residuals `values` in place, and return the effective rows of each stratum.

    The features are Gaussian ones of z, slopes in it, and the shared curves `fitted`.
    """
    z = z / math.sqrt(z.shape[1])
    size = (strata.sizes.astype(float) ** 2).sum() / len(z)
    count = int(min(4 + 1.5 * math.sqrt(size), MAX_FEATURES))
    basis = greedy_map(gaussian(z[typical]), count, 1e-4)
    fitted = fitted / (math.sqrt(fitted.var(axis=1).sum()) or 1.0)
    # What the strata miss adds up over them, so the more there are, the less they may miss.
    undersmoothing = UNDERSMOOTHING * max(len(strata.sizes) / 100, 1) ** -0.5
    effective = []
    for rows, some in strata.batches():
        features = [basis.transposed(gaussian(z[rows])), z[rows, :MAX_SLOPES].T, fitted[:, rows]]
        effective.append(
            _fit_batch(np.concatenate(features), values[:, rows], some, undersmoothing)
        )
    return np.concatenate(effective)
