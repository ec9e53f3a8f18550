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
    """The squared maximum mean discrepancy (MMD²): how far apart two samples are.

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

    Returns
    -------
    float
        The estimate of MMD². For a p-value and an effect size, use `mmd_test`.

    Notes
    -----
    A kernel k says how alike two rows are. With x, x′ drawn from one distribution and y, y′ from
    the other,

        MMD² = E k(x, x′) + E k(y, y′) − 2·E k(x, y).

    Under a Gaussian kernel it is 0 only if the distributions are equal. Its scale depends on the
    kernel, so compare values only under one fitted kernel.

    For m and n rows of d columns, the exact method takes time O((m + n)²·d) and memory
    O((m + n)·d).

    References
    ----------
    - Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. *Journal of
      Machine Learning Research* 13, 723–773.

    Examples
    --------
    The value is near 0 for one distribution, and grows with a shift.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 500))
    >>> kernel = kstat.kernels.Gaussian(1.0)
    >>> [round(kstat.mmd2(x, y + shift, kernel=kernel), 3) for shift in (0, 0.5, 1)]
    [0.0, 0.041, 0.171]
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

    A t-test compares one mean. This also compares spreads, tails, labels and correlations, in any
    number of columns, under one p-value.

    Parameters
    ----------
    x, y, *more
        The samples, as for `mmd2`; at most 500.
    kernel
        None tries several views of the data, and reports `findings`. A kernel from `kstat.kernels`
        is tested alone. "adaptive" also tries fine bandwidths, and an `Aggregate` tries the kernels
        that it lists; `result.kernel` is the one that found the difference.
    method
        "auto" is exact up to about 240,000 pooled rows of ten columns, and about linear in the rows
        beyond. See `kstat.methods`.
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
    nan_policy
        As for `mmd2`.

    Returns
    -------
    TestResult
        With the `pvalue`, the unbiased MMD² as `statistic`, the `findings` and, for two samples,
        an `effect_size`.

    Notes
    -----
    With more than two samples the statistic is about the mean of the pairwise MMD², weighted by
    the products of the sizes.

    The default null shuffles each sample, cuts it into bins, and permutes whole bins between the
    samples. Its level is exact, and it adds little to the time of `mmd2`.

    With `kernel=None`, the statistic and the effect size belong to one kernel on all columns, whose
    own p-value is `details["joint_pvalue"]`. They can be small while another view rejects.

    References
    ----------
    - Gretton et al. (2012), as for `mmd2`.
    - Domingo-Enrich, Dwivedi and Mackey (2025). Cheap permutation testing. arXiv:2502.07672.
    - Schrab, Kim, Albert, Laurent, Guedj and Gretton (2023). MMD aggregated two-sample test.
      *Journal of Machine Learning Research* 24(194).

    Examples
    --------
    The means are equal, but one column is twice as spread out.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 4))
    >>> y[:, 2] *= 2
    >>> result = kstat.mmd_test(x, y, rng=0)
    >>> result.pvalue
    0.0001
    >>> print(result.findings[0])
    column 2 is more spread out in y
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
