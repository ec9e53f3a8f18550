"""The Nyström method: the kernel as seen from a few landmark rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._engine import Operation, Points, rounding
from kstat._features.landmarks import FeatureMap, fit_features
from kstat._statistics.centring import centre
from kstat._statistics.features import (
    feature_moments,
    feature_table,
    labelled_feature_table,
    leading_features,
)
from kstat._statistics.intervals import Spread, bin_spread
from kstat._statistics.mmd import Bins, bin_statistic, mmd2_from_sums
from kstat._utils import check_count, generator
from kstat.kernels import Kernel
from kstat.methods._base import BinSums, Kernels, Method, Outcome, Tables
from kstat.nulls import Gamma, Null, Permutation, Spectral
from kstat.nulls._bins import permute_bins, plan_bins
from kstat.nulls._dependence import calibrate_features, calibrate_pair
from kstat.nulls._kinds import choose_null
from kstat.nulls._limit import approximate_bins
from kstat.nulls._pvalues import Calibration
from kstat.nulls._units import Binning

MAX_RANK = 4096  # the factor of its pilot rows takes 540 MB
TOLERANCE = 1e-11  # a share of the kernel's trace that is not worth another landmark
NULLS = (Permutation, Spectral, Gamma)
ROW_FEATURES = 12  # kept of every row, for a null that needs the rows in their order
IN_MEMORY_ROWS = 4096  # up to here the exact test's nulls run on the features themselves


def mmd_of_features(
    features: FeatureMap, samples: Tables, null: Null, rng: Generator
) -> tuple[Calibration, Spread | None]:
    sizes = np.array([sample.n_rows for sample in samples])
    bins = plan_bins(sizes, null.bins if isinstance(null, Permutation) else "auto")
    table, _ = feature_table(features, samples, bins, rng)
    if isinstance(null, Permutation):
        test = permute_bins(table[None], bins, rounding(features.landmarks), null, rng)
    else:
        pooled = feature_moments([features], *([sample] for sample in samples)).summary(0)
        test = approximate_bins(table, bins, pooled, null)
    return test, bin_spread(table, bins)


def hsic_of_features(
    maps: Sequence[FeatureMap], variables: Tables, null: Null | None, rng: Generator
) -> tuple[Calibration, float]:
    """The test, and the statistic."""
    if (n := variables[0].n_rows) > IN_MEMORY_ROWS:
        sums = feature_moments(maps, variables)
        return calibrate_features(sums, maps, variables, null, rng), sums.hsic()
    features = [one(one.embed(table)) for one, table in zip(maps, variables, strict=True)]
    (a, b), gamma = centre(*(Points.metric(Operation.DOT, f) for f in features))
    return calibrate_pair(a, b, gamma, null, rng), gamma / (n * (n - 3))


@dataclasses.dataclass(frozen=True)
class Nystrom(Method):
    """Replace the kernel by its projection on a few landmark rows.

    Parameters
    ----------
    rank : int
        The most landmarks for each variable, up to 4,096. Fewer are used if they explain the
        kernel. A test lists their rows in `details["landmarks"]`.

    Notes
    -----
    It serves `mmd2`, `mmd_test`, `hsic`, `cka` and `hsic_test`. For n rows of d columns, MMD takes
    time O(n·rank·d) and HSIC O(n·rank·(d + rank)). The data is read a chunk at a time, so it may be
    a memory map.

    The statistics are those of the projected kernel: what the landmarks do not explain is neither
    counted nor found. Raise the rank until the statistic stops moving, or use `method="auto"`,
    which also tests that rest.

    Landmarks are drawn with `rng` from the pooled rows, in proportion to what the earlier ones
    leave unexplained. From 131,072 rows on, one in eight (at most 32) is kept for rare clusters,
    which a search of one row in 32 turns up.

    `mmd_test` permutes bins of shuffled rows, so its level is exact; `Spectral` and `Gamma` cost a
    second pass. Up to 4,096 rows `hsic_test` runs its usual nulls on the features. Past that it
    uses `Spectral` where a bound on the skewness shows that it can be trusted. Otherwise, and for
    `Permutation`, it swaps y within random pairs of rows. That level is exact, but the test has
    about the power of half the rows.

    References
    ----------
    - Chatalic, Letizia, Schreuder and Rosasco (2025). An efficient permutation-based kernel
      two-sample test.
    - Zhang, Filippi, Gretton and Sejdinovic (2018). Large-scale kernel methods for independence
      testing. Statistics and Computing 28.

    Examples
    --------
    >>> from kstat.methods import Nystrom
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000, 2))
    >>> for method in Nystrom(4), Nystrom(32), "exact":
    ...     print(f"{kstat.hsic(x, x + noise, method=method, rng=0):.4f}")
    0.0057
    0.0174
    0.0174
    """

    rank: int = 128

    _jobs = frozenset({"mmd2", "mmd_test", "hsic", "cka", "hsic_test"})
    _in_place = _keeps_units = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", check_count("rank", self.rank, 1, MAX_RANK))

    def _maps(self, kernels: Kernels, variables: Tables, rng: Generator) -> list[FeatureMap]:
        pairs = zip(kernels, variables, strict=True)
        return [fit_features(k, [table], self.rank, TOLERANCE, rng) for k, table in pairs]

    def _mmd2(self, kernel: Kernel, samples: Tables, unbiased: bool, rng: Any) -> float:
        (m, n), rng = (sample.n_rows for sample in samples), generator(rng)
        features = fit_features(kernel, samples, self.rank, TOLERANCE, rng)
        whole = Bins(np.arange(2), np.array([m, n]), np.zeros(2))
        table, own = feature_table(features, samples, whole, rng)
        return mmd2_from_sums(table, m, n, None if unbiased else own)

    def _hsic(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        return feature_moments(self._maps(kernels, variables, generator(rng)), variables).hsic(
            unbiased
        )

    def _cka(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        return feature_moments(self._maps(kernels, variables, generator(rng)), variables).cka(
            unbiased
        )

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        null = choose_null(null, NULLS, "mmd_test with method=Nystrom") or Permutation()
        features = fit_features(kernel, samples, self.rank, TOLERANCE, rng)
        test, spread = mmd_of_features(features, samples, null, rng)
        details = {"rank": features.rank, "landmarks": features.rows}
        estimator = "unbiased MMD² of Nyström features"
        return Outcome(self, estimator, test.observed, test, spread, details=details)

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        null = choose_null(null, NULLS, "hsic_test with method=Nystrom")
        maps = self._maps(kernels, variables, rng)
        test, statistic = hsic_of_features(maps, variables, null, rng)
        details = {
            "rank": tuple(one.rank for one in maps),
            "landmarks": tuple(one.rows for one in maps),
        }
        return Outcome(self, "unbiased HSIC of Nyström features", statistic, test, details=details)

    def _bin_sums(
        self, kernel: Kernel, samples: Tables, binning: Binning, rng: Generator
    ) -> list[BinSums]:
        found = []
        for one in kernel._members:
            features = fit_features(one, samples, self.rank, TOLERANCE, rng)
            table = labelled_feature_table(features, samples, binning.of_row, rng)
            statistic, error = bin_statistic(table, binning.bins), rounding(features.landmarks)
            found.append(
                BinSums(self, "unbiased MMD² of Nyström features", table[None], statistic, error)
            )
        return found

    def _whole_rows(self, kernel: Kernel, variable: Table, rng: Generator) -> list[Points]:
        maps = (fit_features(one, [variable], self.rank, TOLERANCE, rng) for one in kernel._members)
        return [leading_features(features, variable, ROW_FEATURES) for features in maps]
