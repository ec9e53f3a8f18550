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
    """For `hsic_test` on time series: rank the statistic among all rotations of y against x.

    Parameters
    ----------
    min_lag : int
        Leave out rotations by fewer rows, in either direction; at most half the rows. That finds
        dependence which is stronger at a nearby lag than at 0, but raises the level a little.

    Notes
    -----
    Every rotation is tried, by Fourier transforms, so nothing needs tuning. The smallest p-value is
    1/n for n rows. One series must be stationary, and long beside its memory.

    The level is approximate. It has more power than `WildBootstrap`, but rejects too often if both
    series change at the same rows, as adjacent groups do. Past 8,192 rows it rotates 16 principal
    features of each variable, which can miss dependence that is very fine or spread over many
    columns.

    References
    ----------
    - Chwialkowski and Gretton (2014). A kernel independence test for random processes. ICML.

    Examples
    --------
    Two unrelated series with long memories look dependent if their rows are permuted.

    >>> from scipy.signal import lfilter
    >>> x, y = lfilter([1], [1, -0.9], np.random.default_rng(1).normal(size=(2, 200)))
    >>> for null in kstat.nulls.Permutation(199), kstat.nulls.Shift():
    ...     print(round(kstat.hsic_test(x, y, null=null, rng=0).pvalue, 3))
    0.005
    0.205
    """

    min_lag: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_lag", check_count("min_lag", self.min_lag, 1))

    def _check_rows(self, n: int) -> None:
        check_count(f"with {n:,} rows, min_lag", self.min_lag, 1, n // 2)


@dataclasses.dataclass(frozen=True)
class WildBootstrap(Null):
    """For `hsic_test` on time series: reweight the rows by a slowly varying random series.

    Parameters
    ----------
    n_resamples : int
        B. The smallest possible p-value is 1/(1 + B).
    length : int or "auto"
        ℓ: weights h rows apart have correlation exp(−h²/2ℓ²). Too short a length rejects too often,
        and too long a one loses power. "auto" reads it from the autocorrelations. For n rows it is
        at most n/2, and is raised to n/512 if less. `result.null` holds the value used.

    Notes
    -----
    The statistic is the biased HSIC. One pass over the pairs of rows serves every resample.

    Both series must be stationary, and long beside their memory; it warns if they are too short.
    The level is approximate. It rejects too often if the memory is longer than it looks, as in
    prices.

    References
    ----------
    - Chwialkowski, Sejdinovic and Gretton (2014). A wild bootstrap for degenerate kernel tests.
      NeurIPS.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> x, noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(2, 500)))
    >>> result = kstat.hsic_test(x, x + noise, null="wild_bootstrap", rng=0)
    >>> result.null, result.pvalue
    (WildBootstrap(n_resamples=9999, length=7), 0.0001)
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

    Parameters
    ----------
    n_resamples : int
        B, as for `Permutation`.
    length, gap : int or "auto"
        The rows in each block, and between blocks. "auto" reads them from the autocorrelations.
        `result.null` holds the values used.

    Notes
    -----
    The rows in a gap count in the statistic but not in the p-value, which makes the blocks nearly
    independent. Each series must be stationary, and long beside its memory; it warns if one is too
    short. The level is approximate. It takes at most 128 samples.

    "auto" cuts the shortest sample into 5 to 24 blocks. Beside a much longer series fewer will do.
    With 40 times its rows in all, a sample can be a single block, ranked among the stretches of the
    other; `notes` then gives the smallest possible p-value.

    The null hypothesis is that the series follow one process. So series that differ only in their
    autocorrelation can be rejected too often.

    Examples
    --------
    Two runs of one process look different if single rows are permuted.

    >>> from scipy.signal import lfilter
    >>> x, y = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(2, 1000)))
    >>> for null in "permutation", "block_permutation":
    ...     print(null, f"{kstat.mmd_test(x, y, null=null, rng=0).pvalue:.2g}")
    permutation 0.0002
    block_permutation 0.46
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
