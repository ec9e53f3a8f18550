"""The conditional test, for causal discovery in causal-learn and pgmpy."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

from scipy.special import ndtri_exp

from kstat._utils.checks import Columns
from kstat._utils.extras import require
from kstat.integrations._queries import Queries


def register_causal_learn(name: str = "kstat") -> str:
    """Add `kstat.conditional_test` to the tests of causal-learn's `pc` and `fci`.

    Parameters
    ----------
    name : str
        The name to register it under.

    Returns
    -------
    str
        That name, to pass to `pc` or `fci` as the test.

    Notes
    -----
    `pc` and `fci` need a NumPy array, and pass these extra keywords on to the test:

    - `categorical`: the positions of columns that are codes with no order. causal-learn does not
      pass `node_names` to its tests.
    - `kernel`, `method`, `null`, `regressor`: as for `kstat.conditional_test`. The one kernel is
      fitted on each variable.
    - `rng`: with a seed, no p-value depends on the order of the search.
    - `nan_policy`: "omit" drops only the rows that a test's own columns miss. Use it in place of
      `mvpc=True`, whose correction is linear.
    - `cache_path`: causal-learn's file of p-values. An entry serves only the same data and options.

    Work on a column or a conditioning set is shared between tests, in a cache of about 256 MB.

    Examples
    --------
    The first two columns are related only through the third.

    >>> from causallearn.utils.cit import CIT
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> name = kstat.integrations.register_causal_learn()
    >>> test = CIT(np.c_[z**2 + a, abs(z) + b, z], name, rng=0)
    >>> print(f"alone: {test(0, 1):.0e}, given z: {test(0, 1, [2]):.1f}")
    alone: 7e-15, given z: 1.0
    """
    host = require("causallearn.utils.cit", "causal-learn")
    from kstat.integrations._causal_learn import CausalLearnTest

    host.register_ci_test(name, CausalLearnTest)
    return name


class PgmpyTest:
    """`kstat.conditional_test` as the `ci_test` of pgmpy's `PC`.

    Parameters
    ----------
    data : table or array_like
        A data frame, whose strings and categories are categorical; or an array, whose columns pgmpy
        calls "x0", "x1" and so on.
    categorical : str, int or sequence of them, optional
        Columns that are codes with no order, by name or position.
    kernel : Kernel, optional
        The one kernel is fitted on each variable. The default is `Auto()`.
    method
        As for `kstat.conditional_test`.
    null
        As for `kstat.conditional_test`.
    regressor
        As for `kstat.conditional_test`.
    rng
        As for `kstat.conditional_test`.
    nan_policy
        As for `kstat.conditional_test`.

    Attributes
    ----------
    statistic_ : float
        Of the last test.
    p_value_ : float
        Of the last test.
    effect_size_ : float
        The correlation that would give the same p-value.

    Notes
    -----
    Use it as `PC(ci_test=PgmpyTest(frame)).fit(frame)`, in any variant of `PC`. Like pgmpy's own
    tests it is bound to its data, so make a new one to fit on other rows. Work on a column or a
    conditioning set is shared between tests. Threads may share one instance.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> test = kstat.integrations.PgmpyTest(np.c_[z**2 + a, abs(z) + b, z], rng=0)
    >>> for given in [], ["x2"]:
    ...     print(given, test("x0", "x1", given), f"p = {test.p_value_:.1g}")
    [] False p = 7e-15
    ['x2'] True p = 1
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
        """Test two columns for independence, given some others.

        Parameters
        ----------
        X, Y : str or int
            The two columns.
        Z : iterable of str or int
            The columns to condition on.
        significance_level : float
            The level of the test.
        **unused : object
            Ignored. pgmpy passes its own data and settings here.

        Returns
        -------
        bool
            True if they pass as independent: the p-value is at least the level.
        """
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
