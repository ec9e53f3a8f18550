"""The kernel of band-limited functions."""

import dataclasses
import math
from typing import Any

import numpy as np

from kstat._checks import check_per_column
from kstat._input import Table
from kstat._points import Operation, Points
from kstat.kernels._base import Kernel, numeric_values, spread_over_columns


@dataclasses.dataclass(frozen=True)
class Sinc(Kernel):
    """The product over columns of sin(a·δ)/(π·δ), with δ = x − y and a the band limit.

    Its space holds the square-integrable functions with no frequency above a in any column, under
    the L² norm. So the spaces are nested and share one norm, in any dimension, as the theorem of
    Tanaka et al. needs. It is not characteristic.

    Parameters
    ----------
    bandlimit
        a, in radians per unit of the raw columns: one number, or one for each column.

    Examples
    --------
    >>> kstat.reference.gram([0], [0, 0.5], kernel=kstat.kernels.Sinc(np.pi)).round(4)
    array([[1.    , 0.6366]])
    """

    bandlimit: Any = 1.0

    def __post_init__(self) -> None:
        self._set(bandlimit=check_per_column("bandlimit", self.bandlimit))

    @property
    def characteristic(self) -> bool:
        return False

    def _embed(self, table: Table) -> Points:
        rates = [a / math.pi for a in spread_over_columns("bandlimit", self.bandlimit, table)]
        # In float32 the product over a few dozen columns would underflow.
        values = numeric_values(table, self).astype(np.float64, copy=False)
        return Points.product(
            Points.metric(Operation.MANHATTAN, values[:, k : k + 1], rate).apply(
                "sinc", rate / math.pi
            )
            for k, rate in enumerate(rates)
        )
