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

    It sees a difference of any kind between the classes, not only in the mean. It runs
    `kstat.screen.independence`, in time linear in the rows and in the features.

    Parameters
    ----------
    x
        Rows by features, dense or sparse.
    y
        Class labels, as numbers or strings. With several columns a feature gets its best score,
        and its least p-value times their number.
    categorical
        Features that are codes with no order, by position or, in a data frame, by name. Bind it
        with `functools.partial`. scikit-learn's selectors drop the names, so give them positions.

    Returns
    -------
    scores, pvalues
        One for each feature. The score is the unbiased `kstat.cka`: at most 1, and about 0 for a
        feature that is independent of y.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 20))
    >>> scores, pvalues = kstat.integrations.hsic_classif(x, abs(x[:, 3]) > 1)
    >>> int(scores.argmax()), int((pvalues < 1e-4).sum())
    (3, 1)
    """
    return _scores(x, y, categorical, classes=True)


def hsic_regression(x: Any, y: Any, *, categorical: Columns = ()) -> tuple[Array, Array]:
    """As `hsic_classif`, for a numeric target: a `score_func` like `f_regression`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 20))
    >>> int(kstat.integrations.hsic_regression(x, np.cos(2 * x[:, 5]))[0].argmax())
    5
    """
    return _scores(x, y, categorical, classes=False)
