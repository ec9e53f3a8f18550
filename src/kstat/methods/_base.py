"""What the statistics and tests ask of a method."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._input import Table
from kstat._result import Verdict
from kstat.kernels import Kernel


class Method:
    """A choice of which pairs or features to evaluate.

    A subclass lists in `_jobs` the calls that it serves, and overrides their hooks. Kernels arrive
    settled and tables checked; `null`, and the `rng` of a statistic, arrive as the user gave them.
    """

    _jobs: ClassVar[frozenset[str]] = frozenset()
    _aggregates: ClassVar[bool] = False  # whether its tests take an `Aggregate` whole
    _dask: ClassVar[bool] = False  # whether it takes Dask arrays as they are

    def _recorded(self) -> Any:
        """What `result.method` shows, unless the verdict says."""
        return self

    def _mmd2(self, kernel: Kernel, samples: Sequence[Table], unbiased: bool, rng: Any) -> float:
        raise NotImplementedError

    def _mmd_test(
        self, kernel: Kernel, samples: Sequence[Table], null: Any, rng: np.random.Generator
    ) -> Verdict:
        raise NotImplementedError

    def _hsic(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        raise NotImplementedError

    def _cka(
        self, kernels: Sequence[Kernel], variables: Sequence[Table], unbiased: bool, rng: Any
    ) -> float:
        raise NotImplementedError

    def _hsic_test(
        self,
        kernels: Sequence[Kernel],
        variables: Sequence[Table],
        null: Any,
        rng: np.random.Generator,
    ) -> Verdict:
        raise NotImplementedError
