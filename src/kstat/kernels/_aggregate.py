"""Several kernels under one p-value."""

from kstat.kernels._base import Kernel


class Aggregate(Kernel):
    pass
