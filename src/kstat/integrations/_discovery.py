"""The conditional test, for causal discovery in causal-learn and pgmpy."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

from scipy.special import ndtri_exp

from kstat._utils.checks import Columns
from kstat._utils.extras import require
from kstat.integrations._queries import Queries


def register_causal_learn(name: str = "kstat") -> str:
    """Add `kstat.conditional_test` to causal-learn's tests, and return the name that selects it.

    `pc` and `fci` pass their extra keywords on to the test: `categorical`, for the positions of
    columns that are codes with no order, and `kernel`, `method`, `null`, `regressor`, `rng` and
    `nan_policy`, as for `kstat.conditional_test`. Under `nan_policy="omit"` each test drops only
    the rows that its own columns miss. Work on a column or a conditioning set is shared between
    tests.

    Examples
    --------
    >>> from causallearn.utils.cit import CIT
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> test = CIT(np.c_[z**2 + a, abs(z) + b, z], kstat.integrations.register_causal_learn())
    >>> test(0, 1) < 0.001, test(0, 1, [2]) > 0.05
    (True, True)
    """
    host = require("causallearn.utils.cit", "causal-learn")
    from kstat.integrations._causal_learn import CausalLearnTest

    host.register_ci_test(name, CausalLearnTest)
    return name


class PgmpyTest:
    """`kstat.conditional_test` as the `ci_test` of pgmpy's `PC`. Fit the `PC` on the same data.

    Work on a column or a conditioning set is shared between tests. Threads may share one instance.

    Parameters
    ----------
    data
        A data frame, whose strings and categories are categorical; or an array, whose columns
        pgmpy calls "x0", "x1" and so on.
    categorical
        Columns that are codes with no order, by name or position.
    kernel, method, null, regressor, rng, nan_policy
        As for `kstat.conditional_test`. The one kernel is fitted on each variable.

    Attributes
    ----------
    statistic_, p_value_, effect_size_
        Of the last test. The effect size is the correlation that would give the same p-value.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> independent = kstat.integrations.PgmpyTest(np.c_[z**2 + a, abs(z) + b, z])
    >>> independent("x0", "x1"), independent("x0", "x1", ["x2"])
    (False, True)
    """

    def __init__(
        self,
        data: Any,
        *,
        categorical: Columns = (),
        kernel: Any = None,
        method: Any = "auto",
        null: Any = "auto",
        regressor: Any = None,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        choices = {"kernel": kernel, "method": method, "null": null, "nan_policy": nan_policy}
        self._queries = Queries(
            data, rng, categorical=categorical, regressor=regressor, prefix="x", **choices
        )
        self._answers: dict[Hashable, tuple[float, float, float]] = {}

    def __call__(
        self,
        X: Hashable,
        Y: Hashable,
        Z: Iterable[Hashable] = (),
        significance_level: float = 0.05,
        **unused: Any,  # pgmpy.estimators.PC adds its own data and settings
    ) -> bool:
        """Whether X and Y pass as independent given Z."""
        x, y, *z = self._queries.table.locate([X, Y, *([Z] if isinstance(Z, str) else Z)])
        key = frozenset((x, y)), frozenset(z)
        if key not in self._answers:
            result = self._queries.ask(x, y, z)
            deviate = abs(float(ndtri_exp(result.log_pvalue - math.log(2))))
            effect = math.tanh(deviate / math.sqrt(result.sample_sizes[0]))
            self._answers[key] = result.statistic, result.pvalue, effect
        self.statistic_, self.p_value_, self.effect_size_ = answer = self._answers[key]
        # Another thread may have overwritten the attributes by now.
        return answer[1] >= significance_level
