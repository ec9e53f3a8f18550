"""The two tests of joint independence."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._engine import Points
from kstat._statistics.hsic import exact_dhsic
from kstat.kernels import Kernel
from kstat.kernels._choice import embed_each
from kstat.methods._base import Kernels, Method, Tables
from kstat.methods._exact import Exact
from kstat.methods._outcome import Outcome
from kstat.nulls import Permutation
from kstat.nulls._pairing import permute_jointly
from kstat.nulls._pvalues import Calibration, clamped, fisher_log_pvalue

STATISTIC_ROWS = 50_000  # a test that is not exact reports the statistic of this many


@dataclasses.dataclass(frozen=True, eq=False)
class _SideBySide(Kernel):
    """The product of fitted kernels, on a table with their variables' columns end to end."""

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


def permute_all(
    kernels: Kernels, variables: Tables, null: Permutation | None, rng: Generator
) -> Outcome:
    test = permute_jointly(embed_each(kernels, variables), null, rng)
    return Outcome("exact", "biased dHSIC", max(test.observed, 0.0), test)


def chain(
    method: Method, kernels: Kernels, variables: Tables, null: Any, rng: Generator
) -> Outcome:
    """Test each variable against all those before it, and combine by Fisher's method.

    Under the null each p-value is valid given the earlier variables, which fix the earlier ones.
    """
    steps = []
    for k in range(1, len(variables)):
        earlier = _SideBySide(kernels[:k], variables[:k])
        both = [earlier if k > 1 else kernels[0], kernels[k]]
        pair = [earlier.table() if k > 1 else variables[0], variables[k]]
        steps.append(method._for_variables(both, pair, null)._hsic_test(both, pair, null, rng))
    if (n := variables[0].n_rows) > STATISTIC_ROWS and not isinstance(method, Exact):
        rows = np.sort(rng.choice(n, STATISTIC_ROWS, replace=False))
        variables = [variable.rows(rows) for variable in variables]

    tests, statistic = [s.calibration for s in steps], exact_dhsic(embed_each(kernels, variables))
    log_pvalue, nulls = fisher_log_pvalue(tests), tuple(test.null for test in tests)
    used, exact = nulls[0] if len(set(nulls)) == 1 else "auto", all(t.exact_level for t in tests)
    details = {
        "statistic_rows": variables[0].n_rows,
        "step_pvalues": tuple(test.pvalue for test in tests),
        "step_nulls": nulls,
    }
    test = Calibration(statistic, clamped(log_pvalue), log_pvalue, used, exact, None, details)
    return Outcome(steps[-1].method, "biased dHSIC", statistic, test)
