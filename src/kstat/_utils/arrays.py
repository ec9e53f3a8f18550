"""Small helpers on arrays in main memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def hash_rows(keys: Array) -> Array:
    """Equal rows get equal 64-bit hashes, and others almost never do."""
    salts = np.cumprod(np.full(keys.shape[1], 0x9E3779B97F4A7C15, np.uint64))  # odd, and distinct
    step = max(2**16 // keys.shape[1], 1)
    hashes = []
    for start in range(0, len(keys), step):
        mixed = (keys[start : start + step].astype(np.float64) + 0.0).view(np.uint64)
        for _ in range(2):
            mixed ^= mixed >> np.uint64(32)
            mixed *= salts
        hashes.append((mixed ^ (mixed >> np.uint64(29))).sum(axis=1))
    return np.concatenate(hashes)


def chunks(n: int, size: int = 1024) -> Iterator[slice]:
    """By default so short that a hundred features of the rows stay in L2."""
    return (slice(start, min(start + size, n)) for start in range(0, n, size))


def spaced(n: int, count: int) -> Array:
    """At most `count` evenly spaced positions below n."""
    count = min(count, n)
    return (2 * np.arange(count) + 1) * n // (2 * count)
