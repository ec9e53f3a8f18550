"""Do samples come from the same distribution? Maximum mean discrepancy (MMD)."""

from typing import Any, Literal

from kstat._data import Passed, label_samples, read_samples
from kstat._engine import reads_tensors
from kstat._result import TestResult
from kstat._statistics.precision import resolved
from kstat._utils import generator, is_unbiased
from kstat.kernels import Kernel
from kstat.kernels._choice import columns_read, fit_kernel, notes_on
from kstat.methods import Method
from kstat.methods._choice import choose_method
from kstat.methods._samples import Comparison
from kstat.nulls._units import declared_for_samples


@reads_tensors(is_float=True)
def mmd2(
    x: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    estimator: str = "unbiased",
    method: str | Method = "exact",
    rng: Any = None,
    nan_policy: str = "raise",
) -> float:
    """The squared maximum mean discrepancy between two samples (Gretton et al. 2012).

    The exact method takes time O((m + n)²·d) and memory O((m + n)·d).

    Parameters
    ----------
    x, y
        Rows by columns: arrays, lists, tensors or tables. 1-D means one column, and two tables are
        matched by column name. Each needs at least two rows; their sizes may differ.
    kernel
        From `kstat.kernels`; None means `Auto()`. What it leaves open is fitted on the pooled rows.
    estimator
        "unbiased" leaves out each row's pairing with itself. Its mean is 0 when the distributions
        are equal, so it is then often negative. "biased" is the squared distance between the two
        kernel means.
    method
        Which pairs to evaluate; see `kstat.methods`.
    rng
        A seed or `numpy.random.Generator`, for the methods that draw rows; "exact" draws none.
    nan_policy
        "raise", "omit" to drop rows with a missing cell, or "keep" to treat missing as a value.

    Examples
    --------
    >>> from kstat.kernels import Gaussian
    >>> x = np.arange(5.0)
    >>> round(kstat.mmd2(x, x**2, kernel=Gaussian(2.0)), 6)
    -0.019825
    """
    chosen, unbiased = choose_method(method, "mmd2"), is_unbiased(estimator)
    samples, _ = read_samples(
        {"x": x, "y": y}, nan_policy, 2, columns_read(kernel), in_place=chosen._in_place
    )
    fitted = fit_kernel(kernel, samples)
    return chosen._for_samples(fitted, samples)._mmd2(fitted, samples, unbiased, rng)


@reads_tensors()
def mmd_test(
    x: Any,
    y: Any,
    *more: Any,
    kernel: Kernel | Literal["adaptive"] | None = None,
    method: str | Method = "auto",
    null: Any = "auto",
    groups: Any = None,
    strata: Any = None,
    paired: bool = False,
    rng: Any = None,
    nan_policy: str = "raise",
) -> TestResult:
    """Test whether two or more samples come from one distribution.

    The statistic is the unbiased MMD². For more samples it is about the mean of the pairwise
    values, weighted by the products of the sizes. The default null permutes shuffled bins of rows
    (Domingo-Enrich, Dwivedi and Mackey 2025): its level is exact, and it adds little to the time
    of `mmd2`.

    Parameters
    ----------
    x, y, *more
        The samples, as for `mmd2`; at most 500.
    kernel
        As for `mmd2`. "adaptive" also tries fine bandwidths, and an `Aggregate` tries the kernels
        that it lists, under one p-value; `result.kernel` is the one that found the difference.
    method, nan_policy
        As for `mmd2`.
    null
        "auto" is `Permutation()`, whose smallest p-value is 1e-4. But it looks at the rows first,
        and moves runs of a time series, or copies of a row, together. A named null takes the rows
        as they are; `Spectral` reaches further into the tail. See `kstat.nulls`.
    groups
        An array of labels for each sample. The rows of a group, such as a subject, move together.
        A label in several samples is one group, whose rows trade within it.
    strata
        An array of labels for each sample. Rows, or groups, trade only within their stratum.
    paired
        Whether row i of each sample belongs to one subject. With `groups`, all the pairs of a
        group are swapped together.
    rng
        A seed or `numpy.random.Generator`. One seed gives the same bits on any number of threads.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 4))
    >>> kstat.mmd_test(x, 1.5 * y, rng=0).pvalue
    0.0001
    """
    chosen, rng = choose_method(method, "mmd_test"), generator(rng)
    named, passed = label_samples([x, y, *more]), list[Passed]()
    samples, omitted = read_samples(
        named, nan_policy, 2, columns_read(kernel), in_place=chosen._in_place, passed=passed
    )
    units = declared_for_samples(samples, passed, groups, strata, paired)
    fitted = fit_kernel(kernel, samples, aggregates=True)
    samples = resolved(fitted, samples)
    outcome = Comparison(chosen, fitted, samples, rng, views=kernel is None).run(units, null)
    notes = notes_on([fitted], samples) + outcome.explain_nothing([fitted], samples)
    return outcome.result([fitted], [sample.n_rows for sample in samples], omitted, notes, samples)
