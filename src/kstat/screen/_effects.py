"""The effect size of each column of two samples."""

from collections.abc import Sequence

import numpy as np

from kstat._statistics.effects import LevelEffects, level_effects
from kstat._utils import Array
from kstat.screen._levels import Column


def column_effects(
    columns: Sequence[Column], counts: Sequence[Array], plain: Array
) -> LevelEffects:
    """From their `level_counts`, and their `plain_effects`."""
    first, both, _ = counts
    sides = np.array([first, both - first])
    images, own = sides.copy(), np.ones(first.shape)
    for k, column in enumerate(columns):
        if (features := column.features) is not None and len(features) <= first.shape[1]:
            sums = np.einsum("sl,lf->sf", sides[:, k, : len(features)], features)
            images[:, k, : len(features)] = np.einsum("sf,lf->sl", sums, features)
            own[k, : len(features)] = np.einsum("lf,lf->l", features, features)
    bends = np.array([column.features is not None and column.bounded for column in columns])
    return level_effects([*sides], [*images], own, bends, plain * bends)
