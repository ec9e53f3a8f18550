"""dHSIC over every pair of rows, and its two tests."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._input import Table
from kstat._points import Moment, Operation, Points, Step
from kstat._result import Verdict
from kstat.gram import _door
from kstat.kernels import Kernel
from kstat.kernels._choice import embed_each
from kstat.methods._base import Method
from kstat.methods._exact import Exact
from kstat.nulls import Permutation
from kstat.nulls._resample import joint_resampler
from kstat.nulls._tail import gamma_log_tail

STATISTIC_ROWS = 50_000  # a test that is not exact reports the statistic of this many


def _with_product(points: Points) -> Points:
    """One more output: the product of the others."""
    d = points.n_outputs
    steps = [*points.steps, Step(Operation.COPY, argument=d - 1)]
    for k in range(1, d):
        steps += [Step(Operation.COPY, argument=d - k), Step(Operation.MULTIPLY)]
    return Points(tuple(steps), points.arrays, d + 1)


def statistic(kernels: Sequence[Kernel], variables: Sequence[Table]) -> float:
    # Unlike HSIC, dHSIC changes when a kernel is centred.
    points = embed_each(kernels, variables)
    n, d = len(points), len(variables)
    wanted = [Moment((k,), True) for k in range(d)]
    if d <= 3:
        sums = _door.moments(points, [*wanted, Moment(tuple(range(d)))])
    else:
        sums = _door.moments(_with_product(points), [*wanted, Moment((d,))])
    own = _door.paired(points, points)
    means = (sums[:d] + own) / n
    joint = (2 * sums[d].sum() + own.prod(axis=0).sum()) / n**2
    return max(float(joint + means.mean(axis=1).prod() - 2 * means.prod(axis=0).mean()), 0.0)


def permute(
    kernels: Sequence[Kernel],
    variables: Sequence[Table],
    null: Permutation | None,
    rng: np.random.Generator,
) -> Verdict:
    points = embed_each(kernels, variables)
    points = points.astype(np.float64)
    tables = _door.matrix(points, points)
    size = np.abs(tables.prod(axis=0)).mean() + math.prod(np.abs(t).mean() for t in tables)
    verdict = joint_resampler(tables).verdict(
        1e-13 * size, null or Permutation(), rng, hurry=null is None, permuted="rows"
    )
    return verdict._replace(statistic=max(verdict.statistic, 0.0), method="exact")


@dataclasses.dataclass(frozen=True, eq=False)
class _SideBySide(Kernel):
    """The product of settled kernels, on a table with their variables' columns end to end."""

    kernels: Sequence[Kernel]
    variables: Sequence[Table]

    def table(self) -> Table:
        values = np.concatenate([variable.floats() for variable in self.variables], axis=1)
        starts = np.cumsum([0, *(variable.n_columns for variable in self.variables)]).tolist()
        coded = [starts[at] + k for at, one in enumerate(self.variables) for k in one.categorical]
        return Table(values, "the variables", None, tuple(coded), self.variables[0].keeps_missing)

    def _embed(self, table: Table) -> Points:
        parts, start = [], 0
        for kernel, variable in zip(self.kernels, self.variables, strict=True):
            values = table.values[:, start : (start := start + variable.n_columns)]
            parts.append(kernel._embed(variable._replace(values=values)))
        return Points.product(parts)


def chain(
    method: Method,
    kernels: Sequence[Kernel],
    variables: Sequence[Table],
    null: Any,
    rng: np.random.Generator,
) -> Verdict:
    """Test each variable against all those before it, and combine by Fisher's method.

    Under the null each p-value is valid given the earlier variables, which fix the earlier ones.
    """
    steps = [method._hsic_test(kernels[:2], variables[:2], null, rng)]
    for k in range(2, len(variables)):
        earlier = _SideBySide(kernels[:k], variables[:k])
        pair = [earlier.table(), variables[k]]
        steps.append(method._hsic_test([earlier, kernels[k]], pair, null, rng))
    count, total = len(steps), -sum(step.log_pvalue for step in steps)
    log_pvalue = gamma_log_tail((total - count) / math.sqrt(count), count) if total else 0.0
    details = {
        "step_pvalues": tuple(step.pvalue for step in steps),
        "step_nulls": tuple(step.null for step in steps),
    }
    n = variables[0].n_rows
    if n > STATISTIC_ROWS and not isinstance(method, Exact):
        rows = np.sort(rng.choice(n, STATISTIC_ROWS, replace=False))
        variables = [variable.rows(rows) for variable in variables]
    verdict = Verdict.from_tail(
        statistic(kernels, variables),
        log_pvalue,
        steps[0].null if len({step.null for step in steps}) == 1 else "auto",
        statistic_rows=variables[0].n_rows,
        **details,
    )
    exact_level = all(step.exact_level for step in steps)
    return verdict._replace(exact_level=exact_level, method=steps[-1].method)
