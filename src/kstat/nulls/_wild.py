"""The wild bootstrap of HSIC: wᵀ(HKH ∘ HLH)w for slowly varying random weights w.

The weights are constant within each of a few hundred bins of rows, so one pass serves all draws.
They are smooth, which keeps more of the covariance of neighbours than AR(1) weights would.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from kstat import _engine
from kstat._linalg import matmul
from kstat._statistics.centring import Centred, tie_tolerance
from kstat._utils import Array, progress_bar
from kstat.nulls._memory import hidden_memory
from kstat.nulls._pvalues import Calibration, smallest_pvalue
from kstat.nulls._series import WildBootstrap
from kstat.nulls._shift import Pairs

BINS = 512
BATCH = 2048
LENGTH_MEMORIES = 6.0
SHORTEST, LONGEST = 1 / 128, 1 / 12  # of the series


def with_length(null: WildBootstrap, n: int, remembered: float) -> WildBootstrap:
    wanted = min(
        max(LENGTH_MEMORIES * remembered + hidden_memory(remembered), SHORTEST * n), LONGEST * n
    )
    length = wanted if null.length == "auto" else max(null.length, n / BINS)
    return dataclasses.replace(null, length=math.ceil(length))


def _bumps(edges: Array, length: int) -> Array:
    """[bump, bin]: times independent normal heights, these add up to the weights."""
    centres = np.arange(-2 * length, edges[-1] + 2 * length + 1, length * 0.75)
    bumps = np.exp(
        -np.minimum((((edges[1:] + edges[:-1]) / 2 - centres[:, None]) / length) ** 2, 99)
    )
    return bumps / np.sqrt((bumps * bumps).sum(axis=0))


def _quadratic(form: Array, rows: Array) -> Array:
    return np.einsum("ij,ij->i", matmul(rows, form), rows)


def wild_bootstrap(
    variables: Sequence[Centred], pairs: Pairs, null: WildBootstrap, rng: np.random.Generator
) -> Calibration:
    """Test the biased HSIC of each pair of `variables`, under a null `with_length`."""
    n = len(variables[0].offsets)
    edges = np.unique(np.arange(BINS + 1) * n // BINS)
    bumps, centred = _bumps(edges, int(null.length)), [v.double_centred() for v in variables]
    values, forms = np.empty((len(pairs), 1 + null.n_resamples)), []
    for at, (a, b) in enumerate(pairs):
        product = centred[a] * centred[b]
        sums = _engine.group_sums(product, np.diff(edges))[0]
        sums += np.diag(np.add.reduceat(_engine.paired(product, product)[0], edges[:-1]))
        values[at, 0] = max(sums.sum(), 0.0)
        forms.append(matmul(matmul(bumps, sums), bumps))
    # The observed weights are all 1. Draws of another mean square would widen the null.
    mean_square = matmul(bumps * np.diff(edges) / n, bumps)
    with progress_bar("resamples") as report:
        for start in range(0, null.n_resamples, BATCH):
            heights = rng.standard_normal((min(BATCH, null.n_resamples - start), len(bumps)))
            squares = _quadratic(mean_square, heights)
            for row, form in zip(values[:, 1 + start :], forms, strict=True):
                row[: len(heights)] = _quadratic(form, heights) / squares
            report((start + BATCH) / null.n_resamples)
    tolerances = np.array([tie_tolerance(variables[a], variables[b]) for a, b in pairs])
    return smallest_pvalue(values / n**2, tolerances / n**2, null, False)
