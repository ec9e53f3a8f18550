"""How long a time series remembers, in the kernel's feature space."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._engine import Points
from kstat._statistics.centring import roughly_centred
from kstat._utils import Array, spaced
from kstat.nulls._kinds import Null

WHOLE_SERIES, ANCHORS = 2**16, 4096  # a longer series is read at that many places
TOO_SHORT = "rows are too few for a series"
ENOUGH_MEMORIES = 18  # in a series, for its level to be trusted


class Series(NamedTuple):
    """Rows in time order, of which only a few need be embedded at a time."""

    length: int
    points: Callable[[slice | Array], Points]

    @staticmethod
    def of(points: Points) -> "Series":
        return Series(len(points), points.__getitem__)


def _lagged(
    series: Series, lags: Array
) -> tuple[Points, float, Callable[[int], tuple[Points, Points]]]:
    """Centred rows, the size of the kernel, and a way to the pairs at each of the lags."""
    if series.length <= WHOLE_SERIES:
        points, size = roughly_centred(series.points(slice(series.length)))
        return points, size, lambda at: (points[: -lags[at]], points[lags[at] :])
    anchors = spaced(series.length - int(lags[-1]), ANCHORS)
    points, size = roughly_centred(series.points(np.add.outer(np.r_[0, lags], anchors).ravel()))
    return points, size, lambda at: (points[:ANCHORS], points[(at + 1) * ANCHORS :][:ANCHORS])


def _lags(length: int) -> Array:
    return np.unique(np.geomspace(1, max(length // 3, 1), 48).round().astype(np.int64))


def autocorrelations(series: Series) -> Array:
    """Their sizes, in the kernel's feature space; 0 once they have sunk into the noise."""
    lags = _lags(series.length)
    (points, size, pairs), found = _lagged(series, lags), np.zeros(len(lags))
    n = series.length if series.length <= WHOLE_SERIES else ANCHORS
    variance = _engine.paired(points, points).mean()
    if variance <= 1e-6 * size:
        return found
    faint = 0
    for at in range(len(lags)):
        products = _engine.paired(*pairs(at)) / variance
        # The rough centring errs by about 1% of the variance.
        if abs(products.mean()) > max(products.std() * 2 / n**0.5, 0.01):
            found[at], faint = min(abs(products.mean()), 1.0), 0
        elif (faint := faint + 1) == 2:
            break
    return found


def mean_lag(correlations: Array, length: int) -> float:
    """Of some `autocorrelations`: 9.5 rows for AR(1) with .9."""
    lags = _lags(length)
    masses = 2 * correlations * np.diff(lags, append=lags[-1] + 1)
    return float((masses * lags).sum() / (1 + masses.sum()))


def memory(series: Sequence[Series]) -> float:
    """The mean lag of the autocovariance of the series' product."""
    return mean_lag(np.prod([*map(autocorrelations, series)], axis=0), series[0].length)


def hidden_memory(remembered: float) -> float:
    """Rows to add at any sign of memory, since a short series hides much of it in noise."""
    return 4 * min(remembered, 1)


def note_if_short(null: Null, rows: int, remembered: float) -> list[str]:
    if rows >= ENOUGH_MEMORIES * remembered:
        return []
    return [
        f"{rows:,} {TOO_SHORT} that remembers about {remembered:,.0f}, so "
        f"{type(null).__name__} may reject too often; use a longer series, or remove its trend "
        "or season, for example by taking differences"
    ]
