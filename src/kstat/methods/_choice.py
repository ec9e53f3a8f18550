"""From a `method=` argument to a method. The default is exact while that is affordable."""

import dataclasses
import math
from typing import Any

from kstat._data import pool
from kstat._engine import exact_cost, speed
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points
from kstat.methods._base import Kernels, Method, Tables, candidates
from kstat.methods._blocks import Block, Linear
from kstat.methods._exact import Exact
from kstat.methods._nystrom import Nystrom
from kstat.methods._residual import FeaturesAndBlocks
from kstat.nulls._bins import DEFAULT_BINS

EXACT_WORK = 7.5e11  # multiply-adds in a pass: 240,000 pooled rows of ten columns
KERNEL_WORK = 16  # for one kernel value, beside one for each column
ROUTE_CELLS = 2**22  # in the pooled rows, which the faster exact routes hold several copies of
ROUTE_WORK = 5e10  # about what the features and their blocks would take


def exact_rows(kernels: Kernels, tables: Tables) -> int:
    """The most rows that the default pairs exhaustively, given one table for each kernel."""
    outputs = len(candidates(kernels))
    return int(
        math.sqrt(
            2 * EXACT_WORK * speed() / (sum(t.n_columns for t in tables) + KERNEL_WORK * outputs)
        )
    )


@dataclasses.dataclass(frozen=True)
class Automatic(Method):
    _jobs = Exact._jobs
    _in_place = _keeps_units = True

    def _for_samples(self, kernel: Kernel, samples: Tables) -> Method:
        n, count = sum(sample.n_rows for sample in samples), len(kernel._members)
        if n <= exact_rows([kernel], samples[:1]):
            return Exact()
        if count == 1 and n * samples[0].n_columns <= ROUTE_CELLS:
            # Tied rows, or one sorted column, may give the exact sums without a pass.
            points = centred_points(kernel._members[0], pool(samples).to_host())
            if exact_cost(points, groups=DEFAULT_BINS) <= ROUTE_WORK:
                return Exact()
        return FeaturesAndBlocks(1 / count, 0)

    def _for_variables(self, kernels: Kernels, variables: Tables) -> Method:
        most = exact_rows(kernels, variables)
        if variables[0].n_rows <= most:
            return Exact()
        return FeaturesAndBlocks(1 / len(candidates(kernels)), most // 2)


BY_NAME: dict[str, type[Method]] = {
    "auto": Automatic,
    "exact": Exact,
    "linear": Linear,
    "block": Block,
    "nystrom": Nystrom,
}


def choose_method(method: Any, job: str, caller: str | None = None) -> Method:
    chosen = BY_NAME[method]() if isinstance(method, str) and method in BY_NAME else method
    if isinstance(chosen, Method) and job in chosen._jobs:
        return chosen
    fitting = [name for name, kind in BY_NAME.items() if job in kind._jobs]
    raise (ValueError if isinstance(method, (str, Method)) else TypeError)(
        f"method={method!r} does not apply to {caller or job}; choose from {fitting}, "
        "by name or as an object from kstat.methods"
    )
