"""Kernels: what it means for two rows to be similar.

Examples
--------
>>> from kstat.kernels import Delta, Gaussian
>>> Gaussian(2.0).on(["height", "weight"]) * Delta().on("country")
(Gaussian(bandwidth=2.0).on(['height', 'weight']) * Delta().on(['country']))
"""

from kstat.kernels._aggregate import Aggregate
from kstat.kernels._auto import Auto
from kstat.kernels._base import Kernel
from kstat.kernels._circle import CircleQuadratic, Cosine, Dirichlet, Fejer, Fourier, Poisson
from kstat.kernels._precomputed import Precomputed
from kstat.kernels._radial import (
    Distance,
    Gaussian,
    InverseMultiquadric,
    Laplacian,
    Matern,
    Radial,
    RationalQuadratic,
)
from kstat.kernels._simple import Custom, Delta, Linear, Polynomial
from kstat.kernels._sinc import Sinc

__all__ = [
    "Aggregate",
    "Auto",
    "CircleQuadratic",
    "Cosine",
    "Custom",
    "Delta",
    "Dirichlet",
    "Distance",
    "Fejer",
    "Fourier",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Poisson",
    "Polynomial",
    "Precomputed",
    "Radial",
    "RationalQuadratic",
    "Sinc",
]
