"""The nulls for time series and their options."""

import dataclasses
from typing import Literal

import numpy as np

from kstat._utils import Array, check_count
from kstat.nulls._kinds import MAX_BINS, Null, check_options

MIN_BLOCKS, ONE_BLOCK_AMONG = 2, 40  # in each sample, unless there are so many in all
MAX_SERIES = MAX_BINS // 16


@dataclasses.dataclass(frozen=True)
class Shift(Null):
    """For `hsic_test` on time series: rotate y against x (Chwialkowski and Gretton 2014).

    Every rotation is tried, so nothing needs tuning, and the smallest p-value is 1/n. One series
    must be stationary, and long beside its memory. The level is approximate.

    Parameters
    ----------
    min_lag
        Leave out rotations by fewer rows, in either direction. That finds dependence which is
        stronger at a nearby lag than at 0, but raises the level a little.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> kstat.hsic_test(x, x + noise, null=kstat.nulls.Shift()).pvalue
    0.002
    """

    min_lag: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_lag", check_count("min_lag", self.min_lag, 1))

    def _check_rows(self, n: int) -> None:
        check_count(f"with {n:,} rows, min_lag", self.min_lag, 1, n // 2)


@dataclasses.dataclass(frozen=True)
class WildBootstrap(Null):
    """For `hsic_test` on time series: reweight the rows by a slowly varying random series.

    After Chwialkowski, Sejdinovic and Gretton (2014). The statistic is the biased HSIC. Both series
    must be stationary, and long beside their memory. The level is approximate.

    Parameters
    ----------
    n_resamples
        B. The smallest possible p-value is 1/(1 + B).
    length
        ℓ: weights h rows apart have correlation exp(−h²/2ℓ²). Too short a length rejects too
        often, and too long a one loses power. "auto" reads it from the autocorrelations. It is
        raised to n/512 if less; `result.null` holds the value used.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> kstat.hsic_test(x, x + noise, null="wild_bootstrap", rng=0).pvalue
    0.0001
    """

    n_resamples: int = 9999
    length: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        check_options(self, length=(1, np.inf))

    def _check_rows(self, n: int) -> None:
        if self.length != "auto":
            check_count(f"with {n:,} rows, length", self.length, 1, n // 2)


@dataclasses.dataclass(frozen=True)
class BlockPermutation(Null):
    """For `mmd_test` on time series: relabel whole blocks of neighbouring rows.

    The rows in a gap between blocks count in the statistic but not in the p-value, which makes the
    blocks nearly independent. Each series must be stationary, and long beside its memory. The
    level is approximate.

    Parameters
    ----------
    n_resamples
        B, as for `Permutation`.
    length, gap
        The rows in each block, and between blocks. "auto" reads them from the autocorrelations;
        `result.null` holds the values used.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500))
    >>> kstat.mmd_test(x, y + 1, null=kstat.nulls.BlockPermutation(length=20, gap=5), rng=0).pvalue
    0.0001
    """

    n_resamples: int = 9999
    length: int | Literal["auto"] = "auto"
    gap: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        check_options(self, length=(1, np.inf), gap=(0, np.inf))

    def _check_rows(self, sizes: Array) -> None:
        length = 1 if self.length == "auto" else self.length
        gap = 0 if self.gap == "auto" else self.gap
        counts = (sizes + gap) // (length + gap)
        if counts.min() < (1 if counts.sum() >= ONE_BLOCK_AMONG else MIN_BLOCKS):
            raise ValueError(
                f"{self!r} does not fit {MIN_BLOCKS} blocks in a sample of {sizes.min():,} rows; "
                "shorten length or gap, or leave them at 'auto'"
            )
        if len(sizes) > MAX_SERIES:
            raise ValueError(
                f"BlockPermutation takes at most {MAX_SERIES} samples, not {len(sizes)}; "
                "join them, and pass their labels to hsic_test with null='shift'"
            )
