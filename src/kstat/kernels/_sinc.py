"""The kernel of band-limited functions."""

import dataclasses
import math
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import check_per_column
from kstat.kernels._base import Kernel
from kstat.kernels._columns import numeric_values, spread_over_columns
from kstat.kernels._traits import Traits


@dataclasses.dataclass(frozen=True)
class Sinc(Kernel):
    """The kernel of band-limited functions, for `kstat.selection`.

    Parameters
    ----------
    bandlimit : float or sequence of float
        a, in radians per unit of the raw columns: one number, or one for each column.

    Notes
    -----
    k is the product over the columns of sin(a·δ)/(π·δ), with δ = x − y. It is not characteristic.
    It computes in float64, and its peak is (a/π)ᵈ on d columns, so it suits only a few columns.

    Its space holds the square-integrable functions with no frequency above a in any column, under
    the L² norm. So the spaces are nested and share one norm in any dimension, as the paper's
    theorem needs. The paper's own form, sin(a‖δ‖)/(π‖δ‖), is nested only in one dimension, and is
    not positive definite beyond three.

    References
    ----------
    - Tanaka, Imai, Kudo and Miyakoshi (2008). Optimal kernel in a class of kernels with an
      invariant metric.

    Examples
    --------
    >>> kstat.reference.gram([0], [0, 0.5], kernel=kstat.kernels.Sinc(np.pi)).round(4)
    array([[1.    , 0.6366]])
    """

    bandlimit: Any = 1.0

    _traits = Traits(positive=True, band_limited=True)

    def __post_init__(self) -> None:
        self._set(bandlimit=check_per_column("bandlimit", self.bandlimit))

    @property
    def _goes_by_order(self) -> bool:
        return isinstance(self.bandlimit, tuple)

    def _embed(self, table: Table) -> Points:
        rates = [a / math.pi for a in spread_over_columns("bandlimit", self.bandlimit, table, self)]
        # In float32 the product over a few dozen columns would underflow.
        values = numeric_values(table, self).astype(np.float64, copy=False)
        return Points.product(
            Points.metric(Operation.MANHATTAN, values[:, k : k + 1], rate).apply(
                "sinc", rate / math.pi
            )
            for k, rate in enumerate(rates)
        )
