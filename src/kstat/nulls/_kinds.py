"""The nulls that users name, and their options."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, cast

from kstat._utils import check_count, require_memory

MAX_BINS = 2048  # a table of 34 MB


class Null:
    """The base of the nulls: the ways to turn a statistic into a p-value.

    Use one of its subclasses. It has no public methods.
    """


def check_options(null: Any, **ranges: tuple[int, float]) -> None:
    """Its `n_resamples`, and other counts, which may also be "auto"."""
    object.__setattr__(null, "n_resamples", check_count("n_resamples", null.n_resamples, 1))
    require_memory(32.0 * null.n_resamples, f"n_resamples={null.n_resamples:,}")
    for name, bounds in ranges.items():
        if (value := getattr(null, name)) != "auto":
            object.__setattr__(null, name, check_count(name, value, *bounds))


@dataclasses.dataclass(frozen=True)
class Permutation(Null):
    """Recompute the statistic under random relabellings of the rows. The level is exact.

    Parameters
    ----------
    n_resamples : int
        B. The smallest possible p-value is 1/(1 + B).
    bins : int or "auto"
        Samples are shuffled and cut into about this many bins, from 8 to 2,048. With no more rows
        than bins, each row is a bin. "auto" is 256, and more where a small sample needs finer bins.

    Notes
    -----
    The p-value is (1 + b)/(1 + B), where b of B resamples reach the observed value. Long runs stop
    early once b is 100, and B is then the number made.

    `mmd_test` sums the kernel between bins in one pass, and each resample relabels whole bins.
    Those moves are a subgroup of all relabellings, so the level stays exact. In `hsic_test`,
    permuting rows costs a pass for each resample.

    Rows must be independent, unless `groups`, `strata` or `paired` says how they belong together.

    References
    ----------
    - Domingo-Enrich, Dwivedi and Mackey (2025). Cheap permutation testing.
    - Besag and Clifford (1991). Sequential Monte Carlo p-values. Biometrika 78.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> result = kstat.mmd_test(x, y + 1, null=kstat.nulls.Permutation(999), rng=0)
    >>> result.pvalue, result.exact_level
    (0.001, True)
    """

    n_resamples: int = 9999
    bins: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        check_options(self, bins=(8, MAX_BINS))


@dataclasses.dataclass(frozen=True)
class Spectral(Null):
    """Read the p-value from the statistic's large-sample law. It reaches far into the tail.

    Notes
    -----
    The statistic is divided by its exact standard deviation under permutation. Its tail is that of
    a weighted sum of χ² variables, whose weights are the kernel's eigenvalues, by a saddlepoint
    approximation. No resamples are drawn.

    The level is approximate, and needs independent rows. It fails when a few rows or pairs dominate
    the kernel: small samples, rare categories, narrow kernels, or heavy tails under an unbounded
    kernel. The default null of `hsic_test` checks for that, and this one does not.

    References
    ----------
    - Gretton, Fukumizu, Harchaoui and Sriperumbudur (2009). A fast, consistent kernel two-sample
      test. NeurIPS.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> print(f"{kstat.mmd_test(x, y + 1, null='spectral', rng=0).pvalue:.0e}")
    4e-14
    """


@dataclasses.dataclass(frozen=True)
class Gamma(Null):
    """Fit a gamma law to the null, for comparison with other tools.

    Notes
    -----
    The law has the biased statistic's mean and variance. Its p-values are about right at .05, and
    too small in the far tail. Prefer `Spectral`.

    References
    ----------
    - Gretton, Fukumizu, Teo, Song, Schölkopf and Smola (2007). A kernel statistical test of
      independence. NeurIPS.
    - Gretton, Fukumizu, Harchaoui and Sriperumbudur (2009). A fast, consistent kernel two-sample
      test. NeurIPS.

    Examples
    --------
    Far in the tail it overstates the evidence.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> options = {"kernel": kstat.kernels.Gaussian(), "rng": 0}
    >>> for null in "gamma", "spectral":
    ...     print(null, f"{kstat.hsic_test(x, 0.3 * x + noise, null=null, **options).pvalue:.0e}")
    gamma 3e-23
    spectral 1e-14
    """


def choose_null(null: Any, allowed: Sequence[type[Null]], test: str) -> Null | None:
    """The object that `null` names, or None for "auto"."""
    by_name = {kind.__name__.lower(): kind for kind in allowed}
    if isinstance(null, str) and null == "auto":
        return None
    if isinstance(null, str) and (name := null.replace("_", "")) in by_name:
        return by_name[name]()
    if isinstance(null, tuple(allowed)):
        return cast(Null, null)
    raise (ValueError if isinstance(null, (str, Null)) else TypeError)(
        f"null={null!r} does not apply to {test}; choose from {['auto', *by_name]}, "
        "by name or as an object from kstat.nulls"
    )
