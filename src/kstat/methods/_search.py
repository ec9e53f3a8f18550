"""Run a test whose kernels may be aggregates, and name the kernel that found the difference."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from kstat._result import Verdict
from kstat.kernels import Aggregate, Kernel
from kstat.kernels._aggregate import members
from kstat.methods._base import Method
from kstat.nulls._several import bonferroni


def search(
    method: Method, test: Callable[[Sequence[Kernel]], Verdict], kernels: Sequence[Kernel]
) -> tuple[Verdict, Any]:
    """The verdict and what the result shows as its kernel. `kernels` has one for each variable.

    A method that sets `_aggregates` is handed them whole. Any other runs once for each candidate.
    """
    candidates = list(itertools.product(*map(members, kernels)))
    if len(candidates) == 1 or method._aggregates:
        verdict = test(kernels if len(candidates) > 1 else candidates[0])
    else:
        verdict = bonferroni([test(candidate) for candidate in candidates])
    shown = [candidate if len(kernels) > 1 else candidate[0] for candidate in candidates]
    if any(isinstance(kernel, Aggregate) for kernel in kernels):
        alone = {"best": 0, "pvalues": (verdict.pvalue,)}
        verdict = verdict._replace(details={**alone, **verdict.details, "kernels": tuple(shown)})
    return verdict, shown[verdict.details.get("best", 0)]
