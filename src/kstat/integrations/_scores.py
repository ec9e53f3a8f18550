"""Score functions for scikit-learn's univariate feature selectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kstat import screen
from kstat._data import Table
from kstat._data.table import CHUNK_CELLS
from kstat._utils import Array, column_tuple
from kstat._utils.checks import Columns
from kstat.kernels import Auto


def _dense_parts(x: Any, categorical: Columns) -> Iterator[tuple[Any, Auto]]:
    """The table and its kernel; a sparse one a few columns at a time."""
    if not hasattr(x, "tocsc"):
        yield x, Auto(categorical=categorical)
        return
    x, (n_rows, n_columns) = x.tocsc(), x.shape
    coded = Table(np.empty((0, n_columns)), "x").locate(column_tuple(categorical))
    step = max(CHUNK_CELLS // max(n_rows, 1), 1)
    for start in range(0, n_columns, step):
        own = [k - start for k in coded if start <= k < start + step]
        yield x[:, start : start + step].toarray(), Auto(categorical=own)


def _scores(x: Any, y: Any, categorical: Columns, classes: bool) -> tuple[Array, Array]:
    if y is None:
        raise TypeError("y is None, but features are scored against a target; call fit(X, y)")
    y = y.toarray() if hasattr(y, "toarray") else y
    outputs = np.shape(y)[1] if np.ndim(y) == 2 else 1
    target = Auto(categorical=range(outputs * classes))
    screens = [
        screen.independence(part, y, kernel=(kernel, target))
        for part, kernel in _dense_parts(x, categorical)
    ]
    scores, pvalues = (
        np.vstack([found.matrix(field) for found in screens]) for field in ("alignment", "pvalue")
    )
    return scores.max(axis=1), np.minimum(outputs * pvalues.min(axis=1), 1.0)


def hsic_classif(x: Any, y: Any, *, categorical: Columns = ()) -> tuple[Array, Array]:
    """Score each feature by its dependence on the class: a `score_func` like `f_classif`.

    Parameters
    ----------
    x : array_like, table or sparse matrix
        Rows by features. Sparse ones are made dense a few columns at a time.
    y : array_like
        Class labels with no order, as numbers or strings. With several columns a feature gets its
        best score, and its least p-value times their number.
    categorical : str, int or sequence of them, optional
        Features that are codes with no order, by position or, in a data frame, by name. Bind it
        with `functools.partial`. scikit-learn's selectors drop the names, so give them positions.

    Returns
    -------
    scores : ndarray
        The unbiased `kstat.cka` of each feature with y: at most 1, and about 0 if they are
        independent.
    pvalues : ndarray
        One for each feature, not adjusted for the number of features.

    Notes
    -----
    It sees a difference of any kind between the classes, not only in the mean. It runs
    `kstat.screen.independence`, in time linear in the rows and in the features. Each feature is
    scored alone, so one that matters only together with another is missed.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 4))
    >>> scores, pvalues = kstat.integrations.hsic_classif(x, abs(x[:, 2]) > 1)
    >>> abs(scores).round(1)
    array([0. , 0. , 0.4, 0. ])
    """
    return _scores(x, y, categorical, classes=True)


def hsic_regression(x: Any, y: Any, *, categorical: Columns = ()) -> tuple[Array, Array]:
    """Score each feature by its dependence on a number: a `score_func` like `f_regression`.

    Parameters
    ----------
    x
        As for `hsic_classif`.
    categorical
        As for `hsic_classif`.
    y : array_like
        The numeric target. Several columns count as for `hsic_classif`.

    Returns
    -------
    scores : ndarray
        As for `hsic_classif`.
    pvalues : ndarray
        As for `hsic_classif`.

    Notes
    -----
    It sees dependence of any shape, where `f_regression` sees only a linear trend. The cost and the
    limits are those of `hsic_classif`.

    Examples
    --------
    >>> from sklearn.feature_selection import SelectFdr
    >>> g = np.random.default_rng(0)
    >>> x = g.normal(size=(500, 40))
    >>> y = x[:, 3] ** 2 + abs(2 * x[:, 8]) + g.normal(size=500)
    >>> selector = SelectFdr(kstat.integrations.hsic_regression, alpha=0.01).fit(x, y)
    >>> selector.get_support(indices=True)
    array([3, 8])
    """
    return _scores(x, y, categorical, classes=False)
