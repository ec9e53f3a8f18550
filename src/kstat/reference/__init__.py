"""The dense twin of each statistic: the specification that the engine is tested against.

These build n×n matrices in float64, as the papers write them. They share the reading of input and
the fitted kernels with the fast code, and no arithmetic.
"""

from kstat.reference._embedding import (
    CrossCovariance,
    KernelMean,
    projection,
    smallest_rkhs,
    witness,
)
from kstat.reference._kernels import gram
from kstat.reference._statistics import cka, hsic, mmd2

__all__ = [
    "CrossCovariance",
    "KernelMean",
    "cka",
    "gram",
    "hsic",
    "mmd2",
    "projection",
    "smallest_rkhs",
    "witness",
]
