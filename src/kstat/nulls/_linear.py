"""The mean of the linear-time terms, and its null."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from kstat import _engine
from kstat._ext import blocks
from kstat._utils import Array
from kstat.nulls._pvalues import Calibration

GROUP_ROWS = 256  # terms are added in groups, so chunks of whole groups leave no trace in the bits


class LinearSums(NamedTuple):
    """Over the terms h: their count, Σh, Σh² and Σh⁴."""

    terms: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    fourths: float = 0.0

    def add(self, terms: Array) -> "LinearSums":
        totals = blocks.add_powers(terms, GROUP_ROWS // 2, *self[1:])
        _engine.finite(np.array(totals))
        return LinearSums(self.terms + len(terms), *totals)

    def join(self, other: "LinearSums") -> "LinearSums":
        return LinearSums(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def standard_error(self) -> float:
        n, mean = self.terms, self.total / self.terms
        variance = max(self.squares - self.total * mean, 0) / (n - 1) if n > 1 else self.squares
        return math.sqrt(variance / n)

    def calibrate(self) -> Calibration:
        z = log_pvalue = 0.0
        if self.squares:
            # Under the null each term's sign is a coin toss, so Σh² is the exact variance of Σh.
            # When few terms carry it, the sum moves in steps, and the tail starts a little early.
            z = self.total / math.sqrt(self.squares)
            share = self.fourths / self.squares / self.squares if self.fourths else 1.0
            log_pvalue = float(log_ndtr(1.5 * share - z))
        mean = self.total / self.terms
        return Calibration.from_tail(mean, log_pvalue, "normal", z=z, terms=int(self.terms))
