"""Draw rows at random, in memory that does not grow with their number."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.random import Generator

from kstat._ext import blocks
from kstat._utils.arrays import Array

STORED_SHUFFLE = 2**16
HYPERGEOMETRIC_LIMIT = 10**9  # NumPy's

Order = Callable[[int, int], Array]


def draw_rows(total: int, count: int, rng: Generator) -> Array:
    """Distinct row numbers in random order; all of them if there are too few."""
    return rng.choice(total, min(count, total), replace=False)


def shuffled(count: int, rng: Generator) -> Order:
    """Any stretch of one random order of the rows, in constant memory."""
    if count <= STORED_SHUFFLE:
        order = rng.permutation(count)
        return lambda start, stop: order[start:stop]
    keys = rng.integers(2**64, size=6, dtype=np.uint64)

    def stretch(start: int, stop: int) -> Array:
        places = np.arange(start, stop, dtype=np.int64)
        blocks.shuffle_places(places, count, keys)
        return places

    return stretch


def deal(sizes: Array, lengths: Iterable[int], rng: Generator) -> Iterator[Array]:
    """How many rows of each chunk fall in each group, in a uniformly random partition.

    Shuffling within the chunks then gives the law of one shuffle of all the rows.
    """
    left = sizes.ravel().copy()
    for length in lengths:
        if (total := int(left.sum())) < HYPERGEOMETRIC_LIMIT:
            counts = rng.multivariate_hypergeometric(left, length)
        else:
            places = rng.choice(total, length, replace=False)
            counts = np.bincount(np.searchsorted(np.cumsum(left), places, "right"), None, len(left))
        left -= counts
        yield counts.reshape(sizes.shape)
