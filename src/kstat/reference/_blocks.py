"""The linear and block statistics of rows in their given order, as the streams take them."""

from typing import Any

import numpy as np

from kstat.reference._kernels import gram
from kstat.reference._statistics import hsic, mmd2


def linear_mmd2(x: Any, y: Any, *, kernel: Any) -> float:
    """`kstat.stream.LinearMMD` (Gretton et al. 2012). The kernel is fitted."""
    pairs = min(len(x), len(y)) // 2
    first, second = np.arange(pairs) * 2, np.arange(pairs) * 2 + 1
    xx, yy, xy = (gram(a, b, kernel=kernel) for a, b in ((x, x), (y, y), (x, y)))
    terms = xx[first, second] + yy[first, second] - xy[first, second] - xy[second, first]
    return float(terms.mean())


def _blocks(x: Any, y: Any, size: int | tuple[int, int]) -> list[tuple[Any, Any]]:
    m, n = (size, size) if isinstance(size, int) else size
    count = min(len(x) // m, len(y) // n)
    return [(x[k * m : (k + 1) * m], y[k * n : (k + 1) * n]) for k in range(count)]


def block_mmd2(x: Any, y: Any, *, kernel: Any, size: int | tuple[int, int]) -> float:
    """`kstat.stream.BlockMMD`: the mean over the whole blocks. The kernel is fitted."""
    return float(np.mean([mmd2(a, b, kernel=kernel) for a, b in _blocks(x, y, size)]))


def block_hsic(x: Any, y: Any, *, kernel: Any, size: int) -> float:
    """`kstat.stream.BlockHSIC`: the mean over the whole blocks. The kernels are fitted."""
    return float(np.mean([hsic(a, b, kernel=kernel) for a, b in _blocks(x, y, size)]))
