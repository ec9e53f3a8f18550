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
    """The Hilbert–Schmidt independence criterion (HSIC): how dependent two variables are.

    Parameters
    ----------
    x, y
        Rows by columns: arrays, lists, tensors or tables. Rows are paired by position.
    kernel
        One kernel for both variables, or a pair; None means `Auto()`. Each is fitted on its own
        variable.
    estimator
        "unbiased" needs four rows. Its mean is 0 under independence, so it is then often negative.
        "biased" needs two.
    method
        As for `mmd2`.
    rng
        As for `mmd2`.
    nan_policy
        "raise", "omit" to drop rows missing in either variable, or "keep" to treat missing as a
        value.

    Returns
    -------
    float
        The estimate of HSIC. `cka` scales it to at most 1, and `hsic_test` gives a p-value.

    Notes
    -----
    HSIC is the MMD² between the joint distribution of x and y and the product of their margins.
    Under Gaussian kernels it is 0 only if they are independent. With K and L the kernel matrices of
    x and y, and H = I − 11ᵀ/n, the biased estimate is tr(KHLH)/n². The unbiased one leaves out
    each row's pairing with itself.

    For n rows of d columns, the exact method takes time O(n²·d) and memory O(n·d).

    References
    ----------
    - Gretton, Bousquet, Smola and Schölkopf (2005). Measuring statistical dependence with
      Hilbert–Schmidt norms. *Algorithmic Learning Theory*, 63–77.
    - Song, Smola, Gretton, Bedo and Borgwardt (2012). Feature selection via dependence
      maximization. *Journal of Machine Learning Research* 13, 1393–1434.

    Examples
    --------
    x is uncorrelated with x², but HSIC sees the dependence.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> print(f"{kstat.hsic(x, x**2 + noise):.4f} against {kstat.hsic(x, noise):.4f}")
    0.0131 against -0.0001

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
    """Centred kernel alignment (CKA): HSIC on a scale like that of a squared correlation.

    Parameters
    ----------
    x, y
        As for `hsic`.
    kernel
        As for `hsic`. The default kernel reads an array of several columns as one vector, so a
        rotation changes nothing.
    estimator
        As for `hsic`.
    method
        As for `hsic`.
    rng
        As for `hsic`.
    nan_policy
        As for `hsic`.

    Returns
    -------
    float
        At most 1, and 0 if a variable is constant. The unbiased form is about 0 under independence.

    Notes
    -----
    It is hsic(x, y) / √(hsic(x, x)·hsic(y, y)), found in one pass over the pairs of rows. The
    biased form drifts towards 1 as the bandwidths shrink, even for independent variables.

    References
    ----------
    - Cortes, Mohri and Rostamizadeh (2012). Algorithms for learning kernels based on centered
      alignment. *Journal of Machine Learning Research* 13, 795–828.
    - Kornblith, Norouzi, Lee and Hinton (2019). Similarity of neural network representations
      revisited. *International Conference on Machine Learning*.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300, 5))
    >>> [round(kstat.cka(x, x + size * noise), 2) for size in (0, 0.5, 2)]
    [1.0, 0.77, 0.16]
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

    Unlike a test of correlation, it finds curved relations too. Each variable may have many
    columns, of numbers or labels.

    Parameters
    ----------
    x, y
        As for `hsic`, with at least four rows.
    nan_policy
        As for `hsic`.
    kernel
        None tries several views of the data, and reports `findings`. Otherwise as for `hsic`. With
        "adaptive" or an `Aggregate`, each kernel for x is tried with each for y, under one p-value;
        `("adaptive", None)` searches on one side only.
    method
        As for `mmd_test`.
    rng
        As for `mmd_test`.
    null
        "auto", or one from `kstat.nulls`. "auto" looks at the rows first: it tests two time series
        as such, and counts copies of a row once. A named null takes the rows as they are.
    groups
        A label for each row. Whole groups, such as subjects, trade their y, row for row.
    strata
        A label for each row. Rows, or groups, trade only within their stratum, so the test is of
        independence given the stratum.

    Returns
    -------
    TestResult
        With the `pvalue`, the unbiased HSIC as `statistic`, and the `findings`. For the strength of
        the dependence, use `cka`.

    Notes
    -----
    The default null is `Spectral`, with an approximate level, where the data shows that it can be
    trusted. Small samples, small contingency tables, rare categories and sparse or heavy-tailed
    kernels get `Permutation`, with an exact level. `result.null` says which ran.

    Two series are compared at the same time. To test a lag, pass `x[:-lag]` and `y[lag:]`.

    References
    ----------
    - Gretton, Fukumizu, Teo, Song, Schölkopf and Smola (2007). A kernel statistical test of
      independence. *Advances in Neural Information Processing Systems* 20.
    - Zhang, Filippi, Gretton and Sejdinovic (2018). Large-scale kernel methods for independence
      testing. *Statistics and Computing* 28, 113–130.

    Examples
    --------
    >>> g = np.random.default_rng(0)
    >>> x, noise = g.normal(size=(500, 3)), g.normal(size=500)
    >>> print(f"{kstat.hsic_test(x, noise, rng=0).pvalue:.1f}")
    0.8
    >>> result = kstat.hsic_test(x, x[:, 1] ** 2 + noise, rng=0)
    >>> print(f"{result.pvalue:.0e}", result.findings[0])
    8e-46 extreme values of column 1 of x and y have a correlation of 0.65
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
