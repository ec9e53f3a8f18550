"""The tail of Γ, from its exact permutation variance and its limit law; see _centred.py."""

from typing import NamedTuple

from kstat._points import Array
from kstat._result import Verdict
from kstat.nulls._centred import Centred, permutation_deviation
from kstat.nulls._kinds import Gamma, Null
from kstat.nulls._tail import Spectrum, gamma_log_tail


class Summary(NamedTuple):
    """As much of a `Centred` as the tail reads."""

    square_sum: float
    trace: float
    spectrum: Spectrum

    @staticmethod
    def of_labels(sizes: Array) -> "Summary":
        """The matrix that is 1/(m − 1) within each sample of m rows."""
        n, contrasts = int(sizes.sum()), len(sizes) - 1
        square_sum = float((sizes / (sizes - 1)).sum()) - n / (n - 1)
        return Summary(square_sum, contrasts, Spectrum.flat(contrasts))


def limit_verdict(
    statistic: float,
    gamma: float,
    n: int,
    left: Centred | Summary,
    right: Centred | Summary,
    null: Null,
) -> Verdict:
    """That of `Spectral` or `Gamma` on Γ, of which the statistic is a multiple."""
    deviation = permutation_deviation(n, left.square_sum, right.square_sum)
    if not deviation:
        return Verdict.from_tail(statistic, 0.0, null)
    z = gamma / deviation
    if isinstance(null, Gamma):
        log_pvalue = gamma_log_tail(z, (left.trace * right.trace / (n - 1) / deviation) ** 2)
    else:
        log_pvalue = left.spectrum.times(right.spectrum).log_tail(z)
    return Verdict.from_tail(statistic, log_pvalue, null, z=z)
