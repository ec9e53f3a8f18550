"""Many conditional tests on the columns of one table, as causal discovery runs them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from kstat._data import Table, read_variables
from kstat._result import TestResult
from kstat._utils import column_tuple, generator
from kstat._utils.checks import Columns
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._regression import Side, regress
from kstat.conditional._test import Plan, is_constant
from kstat.conditional._variable import Variable
from kstat.kernels import Auto

CACHE_BYTES = 2**28
BYTES_PER_ROW = 100  # of a typical entry
Kept = TypeVar("Kept")


class ColumnTests:
    """`conditional_test` on columns of `data`, with the same results and shared work done once.

    It keeps each variable's kernel and components, each conditioning set's strata and weights,
    and the residuals of each variable on each set, and drops the least recently used past 256 MB.
    `kernel` is one kernel, fitted on each variable. `categorical` names columns of codes. Columns
    without names are called `prefix` and their position. Under `nan_policy="omit"` each test drops
    only the rows that its own columns miss. `rng` seeds the `regressor`.
    """

    def __init__(
        self,
        data: Any,
        *,
        categorical: Columns = (),
        prefix: str | None = None,
        kernel: Any = None,
        method: Any = "auto",
        null: Any = "auto",
        regressor: Any = None,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        self._plan = Plan.read(method, null, regressor, generator(rng))
        self._kernel, self._omits = kernel, nan_policy == "omit"
        if isinstance(kernel, Auto) and kernel.categorical:
            raise ValueError("name the columns of codes in categorical=, not in the kernel")
        (table,), _ = read_variables({"data": data}, "keep" if self._omits else nan_policy, 4)
        if prefix and not table.names:
            table = table._replace(names=tuple(f"{prefix}{k}" for k in range(table.n_columns)))
        coded = {*table.categorical, *table.locate(column_tuple(categorical))}
        self.table = table._replace(
            categorical=tuple(sorted(coded)), keeps_missing=nan_policy == "keep"
        )
        gaps = np.isnan(table.values).any(axis=0) & self._omits
        self._incomplete = set(np.flatnonzero(gaps).tolist())
        self._room = max(CACHE_BYTES // (BYTES_PER_ROW * table.n_rows), 8)
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()

    def _recall(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        value = self._kept.pop(key, None)
        self._kept[key] = value = make() if value is None else value
        while len(self._kept) > self._room:
            self._kept.popitem(last=False)
        return value

    def _select(self, columns: Iterable[int], gaps: tuple[int, ...]) -> Table:
        """Some columns, on the rows that are complete in the columns `gaps`."""
        table = self.table.columns(list(columns))
        if gaps:
            missing = np.isnan(self.table.values[:, list(gaps)]).any(axis=1)
            table = table.rows(np.flatnonzero(~missing))
        if table.n_rows < 4:
            raise ValueError(
                f"{self.table.describe(gaps[0])} and the other columns of this test have "
                f"{table.n_rows} rows without missing cells, but at least 4 are needed"
            )
        return table

    def test(self, x: Columns, y: Columns, z: Columns = (), *, rng: Any = None) -> TestResult:
        """Each variable is a column or several, by name or position. The order of z is ignored."""
        first, second, rest = (tuple(self.table.locate(column_tuple(c))) for c in (x, y, z))
        if not first or not second:
            raise ValueError("x and y each need at least one column")
        rest, rng = tuple(sorted(set(rest))), generator(rng)
        gaps = tuple(sorted(self._incomplete & {*first, *second, *rest}))

        def prepare_given() -> Conditioning | bool:
            table = self._select(rest, gaps)
            return not is_constant(table) and Conditioning(table, self._kernel)

        given = bool(rest) and self._recall(("given", rest, gaps), prepare_given)
        if not isinstance(given, Conditioning):
            tables = [self._select(columns, gaps) for columns in (first, second)]
            omitted = self.table.n_rows - tables[0].n_rows
            return self._plan.unconditional(tables, [self._kernel] * 2, rng, omitted)

        def variable(columns: tuple[int, ...]) -> Variable:
            return self._recall(
                ("variable", columns, gaps),
                lambda: Variable(self._select(columns, gaps), self._kernel),
            )

        def fit(target: Variable, *others: Any) -> Side:
            key = "residuals", first if target is pair[0] else second, rest, gaps
            return self._recall(key, lambda: regress(target, *others))

        pair = variable(first), variable(second)
        omitted = self.table.n_rows - pair[0].table.n_rows
        return self._plan.conditional(pair, given, rng, omitted, fit)
