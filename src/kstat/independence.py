"""Are variables dependent? The Hilbert–Schmidt independence criterion (HSIC)."""

from typing import Any, Literal

from kstat._data import Passed, read_variables
from kstat._engine import reads_tensors
from kstat._result import TestResult
from kstat._statistics.precision import resolved_each
from kstat._utils import generator, is_unbiased
from kstat.kernels import Kernel
from kstat.kernels._choice import (
    KernelChoice,
    arrays_as_vectors,
    columns_each_reads,
    fit_each,
    notes_on,
)
from kstat.methods import Method
from kstat.methods._choice import choose_method
from kstat.methods._variables import relate_variables
from kstat.nulls._units import declared_for_variables

Searched = Kernel | Literal["adaptive"] | None


@reads_tensors(is_float=True)
def hsic(
    x: Any,
    y: Any,
    *,
    kernel: KernelChoice = None,
    estimator: str = "unbiased",
    method: str | Method = "exact",
    rng: Any = None,
    nan_policy: str = "raise",
) -> float:
    """The Hilbert–Schmidt independence criterion of two variables on the same rows.

    The exact method takes time O(n²·d) and memory O(n·d).

    Parameters
    ----------
    x, y
        Rows by columns: arrays, lists, tensors or tables. Rows are paired by position.
    kernel
        One kernel for both variables, or a pair; None means `Auto()`. Each is fitted on its own
        variable.
    estimator
        "unbiased" (Song et al. 2012) needs four rows. Its mean is 0 under independence, so it is
        then often negative. "biased" is tr(KHLH)/n² (Gretton et al. 2005).
    method
        Which pairs to evaluate; see `kstat.methods`.
    rng
        A seed or `numpy.random.Generator`, for the methods that draw rows; "exact" draws none.
    nan_policy
        "raise", "omit" to drop rows missing in either variable, or "keep" to treat missing as a
        value.

    Examples
    --------
    With linear kernels the biased form is the squared covariance.

    >>> kstat.hsic([0, 0, 2, 2], [0, 0, 6, 6], kernel=kstat.kernels.Linear(), estimator="biased")
    9.0
    """
    chosen, unbiased = choose_method(method, "hsic"), is_unbiased(estimator)
    variables, _ = read_variables(
        {"x": x, "y": y},
        nan_policy,
        4 if unbiased else 2,
        columns_each_reads(kernel, 2),
        in_place=chosen._in_place,
    )
    fitted = fit_each(kernel, variables)
    return chosen._for_variables(fitted, variables)._hsic(fitted, variables, unbiased, rng)


@reads_tensors(is_float=True)
def cka(
    x: Any,
    y: Any,
    *,
    kernel: KernelChoice = None,
    estimator: str = "unbiased",
    method: str | Method = "exact",
    rng: Any = None,
    nan_policy: str = "raise",
) -> float:
    """Centred kernel alignment: hsic(x, y) / √(hsic(x, x)·hsic(y, y)), in one pass.

    Takes the arguments of `hsic`. The default kernel reads an array of several columns as one
    vector, so a rotation changes nothing. It is 0 if a variable is constant. The
    biased form drifts towards 1 as the bandwidths shrink, even for independent variables.

    Examples
    --------
    >>> x = np.arange(50.0)
    >>> round(kstat.cka(x, np.exp(x)), 12)
    1.0
    """
    chosen, unbiased = choose_method(method, "cka"), is_unbiased(estimator)
    variables, _ = read_variables(
        {"x": x, "y": y},
        nan_policy,
        4 if unbiased else 2,
        columns_each_reads(kernel, 2),
        in_place=chosen._in_place,
    )
    variables = arrays_as_vectors(kernel, variables)
    fitted = fit_each(kernel, variables)
    variables = resolved_each(fitted, variables)
    return chosen._for_variables(fitted, variables)._cka(fitted, variables, unbiased, rng)


@reads_tensors()
def hsic_test(
    x: Any,
    y: Any,
    *,
    kernel: Searched | tuple[Searched, ...] = None,
    method: str | Method = "auto",
    null: Any = "auto",
    groups: Any = None,
    strata: Any = None,
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether two variables are independent.

    The statistic is the unbiased HSIC. The default null is `Spectral`, with an approximate level,
    where the data shows that it can be trusted. Small samples, small contingency tables, rare
    categories and sparse or heavy-tailed kernels get `Permutation`, with an exact level.
    `result.null` says which ran.

    Parameters
    ----------
    x, y, method, nan_policy
        As for `hsic`.
    kernel
        As for `hsic`. With "adaptive" or an `Aggregate`, each kernel for x is tried with each for
        y, under one p-value; `result.kernel` is the pair that found the dependence.
    null
        "auto", or one from `kstat.nulls`. "auto" looks at the rows first: it tests two time series
        as such, and counts copies of a row once. A named null takes the rows as they are.
    groups
        A label for each row. Whole groups, such as subjects, trade their y, row for row.
    strata
        A label for each row. Rows, or groups, trade only within their stratum, so the test is of
        independence given the stratum.
    rng
        A seed or `numpy.random.Generator`. One seed gives the same bits on any number of threads.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> kstat.hsic_test(x, x**2 + noise, rng=0).pvalue < 1e-9
    True
    """
    chosen, rng = choose_method(method, "hsic_test"), generator(rng)
    reads, passed = columns_each_reads(kernel, 2), list[Passed]()
    variables, omitted = read_variables(
        {"x": x, "y": y}, nan_policy, 4, reads, in_place=chosen._in_place, passed=passed
    )
    units = declared_for_variables(passed, groups, strata)
    fitted = fit_each(kernel, variables, aggregates=True)
    variables = resolved_each(fitted, variables)
    outcome = relate_variables(chosen, fitted, variables, units, null, rng, views=kernel is None)
    notes = notes_on(fitted, variables) + outcome.explain_nothing(fitted, variables)
    return outcome.result(fitted, [variables[0].n_rows], omitted, notes)
