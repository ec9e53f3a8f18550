"""How long a time series remembers, in the kernel's feature space."""

import warnings
from collections.abc import Sequence

import numpy as np

from kstat import _engine
from kstat._engine import Points
from kstat._statistics.centring import roughly_centred
from kstat._utils import Array
from kstat.nulls._kinds import Null

ENOUGH_MEMORIES = 18  # in a series, for its level to be trusted


def _autocorrelations(points: Points, lags: Array) -> Array:
    """Their sizes, in the kernel's feature space; 0 once they have sunk into the noise."""
    n, found = len(points), np.zeros(len(lags))
    points, size = roughly_centred(points)
    variance = _engine.paired(points, points).mean()
    if variance <= 1e-6 * size:
        return found
    faint = 0
    for at, lag in enumerate(lags):
        products = _engine.paired(points[:-lag], points[lag:]) / variance
        # The rough centring errs by about 1% of the variance.
        if abs(products.mean()) > max(products.std() * 2 / n**0.5, 0.01):
            found[at], faint = min(abs(products.mean()), 1.0), 0
        elif (faint := faint + 1) == 2:
            break
    return found


def memory(series: Sequence[Points]) -> float:
    """The mean lag of the autocovariance of the series' product: 9.5 rows for AR(1) with .9."""
    lags = np.unique(np.geomspace(1, max(len(series[0]) // 3, 1), 48).round().astype(np.int64))
    product = np.prod([_autocorrelations(points, lags) for points in series], axis=0)
    masses = 2 * product * np.diff(lags, append=lags[-1] + 1)
    return float((masses * lags).sum() / (1 + masses.sum()))


def hidden_memory(remembered: float) -> float:
    """Rows to add at any sign of memory, since a short series hides much of it in noise."""
    return 4 * min(remembered, 1)


def warn_if_short(null: Null, rows: int, remembered: float) -> None:
    if rows >= ENOUGH_MEMORIES * remembered:
        return
    warnings.warn(
        f"{rows:,} rows are too few for a series that remembers about {remembered:,.0f}, so "
        f"{type(null).__name__} may reject too often; use a longer series, or remove its trend "
        "or season, for example by taking differences",
        stacklevel=2,
    )
