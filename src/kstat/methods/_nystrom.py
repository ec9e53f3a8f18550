"""The Nyström method: the kernel as seen from a few landmark rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._checks import check_count, generator
from kstat._input import Table
from kstat._result import Verdict
from kstat.kernels import Kernel
from kstat.methods import _nystrom_hsic, _nystrom_mmd
from kstat.methods._base import Method
from kstat.methods._feature_moments import Moments
from kstat.methods._landmarks import FeatureMap, fit_features
from kstat.nulls import Gamma, Permutation, Spectral
from kstat.nulls._kinds import choose_null

MAX_RANK = 4096  # the factor of its pilot rows takes 540 MB
TOLERANCE = 1e-11  # a share of the kernel's trace that is not worth another landmark
NULLS = (Permutation, Spectral, Gamma)


@dataclasses.dataclass(frozen=True)
class Nystrom(Method):
    """Replace the kernel by its projection on `rank` landmark rows (Chatalic et al. 2025).

    The data is read a chunk at a time, so it may be a memory map. MMD takes time O(n·rank·d), and
    its permutation test keeps an exact level. HSIC takes O(n·rank·(d + rank)). The statistics are
    those of the projected kernel: what the landmarks do not explain is neither counted nor found.
    `method="auto"` adds a test of that rest.

    Parameters
    ----------
    rank
        The most landmarks for each variable, up to 4,096. Fewer are used if they explain the
        kernel. They are drawn with `rng`; a test lists their rows in `details["landmarks"]`.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 50_000, 4))
    >>> kstat.mmd_test(x, 1.05 * y, method=kstat.methods.Nystrom(32), rng=0).pvalue
    0.0001
    """

    rank: int = 128

    _jobs = frozenset({"mmd2", "mmd_test", "hsic", "cka", "hsic_test"})
    _dask = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", check_count("rank", self.rank, 1, MAX_RANK))

    def _each(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], rng: np.random.Generator
    ) -> list[FeatureMap]:
        pairs = zip(kernels, variables, strict=True)
        return [fit_features(k, [table], self.rank, TOLERANCE, rng) for k, table in pairs]

    def _moments(self, kernels: Sequence[Kernel], variables: Sequence[Table], rng: Any) -> Moments:
        maps = self._each(kernels, variables, generator(rng))
        return _nystrom_hsic.moments(maps, variables)

    def _mmd2(self, kernel: Kernel, samples: Sequence[Table], unbiased: bool, rng: Any) -> float:
        rng = generator(rng)
        features = fit_features(kernel, samples, self.rank, TOLERANCE, rng)
        return _nystrom_mmd.statistic(features, samples, unbiased, rng)

    def _mmd_test(
        self, kernel: Kernel, samples: Sequence[Table], null: Any, rng: np.random.Generator
    ) -> Verdict:
        null = choose_null(null, NULLS, "mmd_test with method=Nystrom") or Permutation()
        features = fit_features(kernel, samples, self.rank, TOLERANCE, rng)
        verdict = _nystrom_mmd.test(features, samples, null, rng)
        details = {**verdict.details, "rank": features.rank, "landmarks": features.rows}
        return verdict._replace(details=details, estimator="unbiased MMD² of Nyström features")

    def _hsic(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        return _nystrom_hsic.statistic(self._moments(kernels, variables, rng), unbiased)

    def _cka(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        return _nystrom_hsic.alignment(self._moments(kernels, variables, rng), unbiased)

    def _hsic_test(
        self,
        kernels: Sequence[Kernel],
        variables: Sequence[Table],
        null: Any,
        rng: np.random.Generator,
    ) -> Verdict:
        null = choose_null(null, NULLS, "hsic_test with method=Nystrom")
        maps = self._each(kernels, variables, rng)
        verdict = _nystrom_hsic.test(maps, variables, null, rng)
        ranks, rows = tuple(one.rank for one in maps), tuple(one.rows for one in maps)
        details = {**verdict.details, "rank": ranks, "landmarks": rows}
        return verdict._replace(details=details, estimator="unbiased HSIC of Nyström features")
