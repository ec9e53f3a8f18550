"""The linear-time MMD: one term for each two rows of x and two of y."""

import math

import numpy as np

from kstat import _engine
from kstat._data import Table
from kstat._engine import Points, rounding
from kstat._utils import Array
from kstat.kernels import Kernel

CACHED_CELLS = 2**17  # the engine reads each row twice, so it takes a chunk in parts that fit L2


def _engine_terms(x: Points, y: Points) -> Array:
    pairs = [(x, x), (y, y), (x, y), (y, x)]
    values = np.array([_engine.paired(a[::2], b[1::2])[0] for a, b in pairs])
    terms = (values[0] + values[1]) - (values[2] + values[3])
    # What is only rounding must not count as evidence.
    return terms * (np.abs(terms) > rounding(x) / 4 * np.abs(values).max(axis=0))


def linear_terms(kernel: Kernel, x: Table, y: Table) -> Array:
    """k(x, x′) + k(y, y′) − k(x, y′) − k(y, x′), for samples of one even length."""
    kernel = kernel._centred(x.rows(slice(3)))
    a, b = kernel._embed(x), kernel._embed(y)
    if (terms := _engine.gaussian_terms(a, b)) is not None:
        return terms
    step = 2 * math.ceil(CACHED_CELLS / 2 / x.n_columns)
    parts = (slice(at, at + step) for at in range(0, len(a), step))
    return np.concatenate([_engine_terms(a[part], b[part]) for part in parts])
