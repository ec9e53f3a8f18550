"""Each statistic from its whole matrices: slow, plain code to check results against.

These build n×n matrices in float64, as the papers write them, so keep to a few thousand rows. They
share the reading of input and the fitted kernels with the fast code, and no arithmetic.

Examples
--------
>>> x, y = np.random.default_rng(0).normal(size=(2, 100, 3))
>>> print(f"{kstat.mmd2(x, y + 1):.6f} {kstat.reference.mmd2(x, y + 1):.6f}")
0.242094 0.242094
"""

from kstat.reference._conditional import conditional_hsic, conditional_test, kci
from kstat.reference._embedding import (
    CrossCovariance,
    KernelMean,
    projection,
    smallest_rkhs,
    witness,
)
from kstat.reference._kernels import gram, nystrom_gram
from kstat.reference._statistics import block_hsic, block_mmd2, cka, dhsic, hsic, linear_mmd2, mmd2

__all__ = [
    "CrossCovariance",
    "KernelMean",
    "block_hsic",
    "block_mmd2",
    "cka",
    "conditional_hsic",
    "conditional_test",
    "dhsic",
    "gram",
    "hsic",
    "kci",
    "linear_mmd2",
    "mmd2",
    "nystrom_gram",
    "projection",
    "smallest_rkhs",
    "witness",
]
