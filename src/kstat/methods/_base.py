"""What the statistics and tests ask of a method."""

from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.random import Generator

from kstat._data import Table
from kstat._utils import generator
from kstat.kernels import Kernel
from kstat.methods._outcome import Outcome, candidates, strongest

Kernels = Sequence[Kernel]
Tables = Sequence[Table]


class Method:
    """A choice of which pairs or features to evaluate.

    A subclass lists in `_jobs` the calls that it serves, and overrides their hooks. Kernels arrive
    fitted and tables checked; `null` arrives as the user gave it. The searches take aggregates.
    """

    _jobs: ClassVar[frozenset[str]] = frozenset()
    _in_place: ClassVar[bool] = False  # whether rows may stay with another engine than the CPU's

    def _for_samples(self, kernel: Kernel, samples: Tables, null: Any = "auto") -> "Method":
        """The method that runs: itself, unless it only chooses among others."""
        return self

    def _for_variables(self, kernels: Kernels, variables: Tables, null: Any = "auto") -> "Method":
        return self

    def _mmd2(self, kernel: Kernel, samples: Tables, unbiased: bool, rng: Any) -> float:
        self._check_unbiased(unbiased)
        return self._mmd_test(kernel, samples, "auto", generator(rng)).statistic

    def _hsic(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        self._check_unbiased(unbiased)
        return self._hsic_test(kernels, variables, "auto", generator(rng)).statistic

    def _check_unbiased(self, unbiased: bool) -> None:
        if not unbiased:
            name = type(self).__name__.lower()
            raise ValueError(
                f"method={name!r} is unbiased; estimator='biased' needs method='exact'"
            )

    def _cka(self, kernels: Kernels, variables: Tables, unbiased: bool, rng: Any) -> float:
        raise NotImplementedError

    def _mmd_test(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        raise NotImplementedError

    def _hsic_test(self, kernels: Kernels, variables: Tables, null: Any, rng: Generator) -> Outcome:
        raise NotImplementedError

    def _mmd_search(self, kernel: Kernel, samples: Tables, null: Any, rng: Generator) -> Outcome:
        return strongest([self._mmd_test(one, samples, null, rng) for one in kernel._members])

    def _hsic_search(
        self, kernels: Kernels, variables: Tables, null: Any, rng: Generator
    ) -> Outcome:
        return strongest(
            [self._hsic_test(one, variables, null, rng) for one in candidates(kernels)]
        )
