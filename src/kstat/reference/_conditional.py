"""Conditional dependence from whole matrices: Fukumizu's statistic, KCI, and kstat's test."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincc

from kstat._data import Table, read_variables
from kstat._utils import Array
from kstat.conditional._arguments import read_triple, split_kernels
from kstat.conditional._kernels import fit_smoothed
from kstat.kernels import Auto, Gaussian, Kernel
from kstat.kernels._choice import fit_each
from kstat.reference._conditional_regression import regress
from kstat.reference._kernels import _normal_scores, dense
from kstat.reference._statistics import double_centre, u_centre


def conditional_hsic(
    x: Any,
    y: Any,
    z: Any,
    *,
    kernel: Any = None,
    ridge: float = 1e-3,
    normalized: bool = False,
    nan_policy: str = "raise",
) -> float:
    """`kstat.conditional_hsic`, from whole matrices.

    Parameters
    ----------
    x, y, z
        As for `kstat.conditional_hsic`.
    kernel
        As for `kstat.conditional_hsic`.
    ridge
        As for `kstat.conditional_hsic`.
    normalized
        As for `kstat.conditional_hsic`.
    nan_policy
        As for `kstat.conditional_hsic`.

    Returns
    -------
    float
        Fukumizu's ‖Σ_YW|Z‖², or ‖V_YW|Z‖² if normalised, with W = (X, Z).
    """
    tables, _ = read_triple(x, y, z, nan_policy, 2, kernel)
    kernels = fit_each(split_kernels(kernel, tables, len(tables) == 3)[: len(tables)], tables)
    n = tables[0].n_rows
    kx, ky, kz = [*map(dense, kernels, tables, tables), np.ones((n, n))][:3]
    gw, gy, gz = (double_centre(k) for k in (kx * kz, ky, kz))
    pw, py, pz = (np.linalg.solve(g + n * ridge * np.eye(n), g) for g in (gw, gy, gz))
    if normalized:
        return float(np.trace(py @ pw - 2 * py @ pw @ pz + py @ pz @ pw @ pz))
    rest = np.eye(n) - pz
    return float(np.trace(gy @ rest @ gw @ rest)) / n**2


class KCI(NamedTuple):
    statistic: float
    pvalue: float


def kci(x: Any, y: Any, z: Any, *, kernel: Any = None, ridge: float = 1e-3) -> KCI:
    """The kernel conditional independence test (KCI), as causal-learn computes it.

    Parameters
    ----------
    x, y, z
        Rows by numeric columns, which are standardised first.
    kernel
        One for all, or one each; None means `Gaussian()`. The kernel of x sees [x, z/2].
    ridge
        Of the regressions on z. It is not multiplied by n.

    Returns
    -------
    KCI
        A named pair: the `statistic`, which is not divided by n, and its `pvalue` by a gamma tail.

    References
    ----------
    - Zhang et al. (2011), as for `kstat.conditional_test`.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 100))
    >>> round(kstat.reference.kci(z + a, z + b, z).pvalue, 2)
    0.72
    """
    tables, _ = read_variables({"x": x, "y": y, "z": z}, "raise", 2)
    columns = (table.values.astype(np.float64) for table in tables)
    x, y, z = ((v - v.mean(axis=0)) / v.std(axis=0, ddof=1) for v in columns)
    tables = [Table(np.hstack([x, z / 2]), "x"), Table(y, "y"), Table(z, "z")]
    kernels = fit_each(Gaussian() if kernel is None else kernel, tables)
    gx, gy, gz = map(double_centre, map(dense, kernels, tables, tables))
    rest = ridge * np.linalg.inv(gz + ridge * np.eye(len(gz)))
    a, b = rest @ gx @ rest, rest @ gy @ rest
    left, right = (_leading_factor(g, len(g), 1e-5) for g in (a, b))
    products = (left @ left.T) * (right @ right.T)
    statistic, mean, variance = (a * b).sum(), products.trace(), 2 * (products**2).sum()
    return KCI(float(statistic), float(gammaincc(mean**2 / variance, statistic * mean / variance)))


def _leading_factor(gram: Array, count: int, least_share: float) -> Array:
    values, vectors = np.linalg.eigh(gram)
    kept = values > least_share * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept]))[:, ::-1][:, :count]


class Score(NamedTuple):
    statistic: float
    z: float


def _within_strata(a: Array, b: Array, z: Table) -> Score:
    labels, n = np.unique(z.values, axis=0, return_inverse=True)[1].ravel(), z.n_rows
    same = labels[:, None] == labels
    sizes = same.sum(axis=1)
    k, m = (v @ v.T for v in (f - same @ f / sizes[:, None] for f in (a, b)))
    blocks = [np.flatnonzero(labels == label) for label in np.unique(labels[sizes > 1])]
    spread = np.array([k[s, s].sum() * m[s, s].sum() / (len(s) - 1) for s in blocks])
    weight = 1 + 1.5 * spread.sum() / np.linalg.norm(spread)
    total, variance = (k * m)[~same].sum(), 0.0
    for s in blocks:
        for t in blocks:
            if s is not t:
                squares = (k[np.ix_(s, t)] ** 2).sum() * (m[np.ix_(s, t)] ** 2).sum()
                variance += 2 * squares / ((len(s) - 1) * (len(t) - 1))
        if len(s) >= 4:
            left, right = u_centre(k[np.ix_(s, s)]), u_centre(m[np.ix_(s, s)])
            total += weight * (left * right).sum()
            variance += 2 * weight**2 * (left**2).sum() * (right**2).sum() / (len(s) * (len(s) - 3))
    return Score(float(total / (n * (n - 1))), float(total / np.sqrt(variance)))


def _components(kernel: Kernel, table: Table, count: int, least_share: float) -> Array:
    return _leading_factor(double_centre(dense(kernel, table, table)), count, least_share)


def _number(kernel: Kernel, table: Table) -> Array | None:
    is_number = table.n_columns == 1 and not (table.categorical or kernel._coded_columns(table))
    return table.values[:, 0].astype(np.float64) if is_number else None


def conditional_test(x: Any, y: Any, z: Any, *, kernel: Any = None) -> Score:
    """The statistic of `kstat.conditional_test`, from whole matrices.

    Parameters
    ----------
    x, y, z
        As for `kstat.conditional_test`, but z is all categorical or all continuous.
    kernel
        As for `kstat.conditional_test`.

    Returns
    -------
    Score
        A named pair: the `statistic`, and `z`, which is that test's `details["z"]`.

    Notes
    -----
    The fast code truncates and subsamples each step. So the two agree to some percent where z is
    continuous and the rows are a few hundred, and less if a kernel is too narrow for its rank.
    """
    tables, _ = read_variables({"x": x, "y": y, "z": z}, "raise", 4)
    kernels = [
        *map(fit_smoothed, split_kernels(kernel, tables, True), tables, (False, False, True))
    ]
    a, b = (_components(kernels[k], tables[k], 16, 0.01) for k in range(2))
    given, n = tables[2], tables[2].n_rows
    if coded := {*given.categorical, *kernels[2]._coded_columns(given)}:
        if len(coded) < given.n_columns:
            raise ValueError("the reference needs a z that is all categorical or all continuous")
        return _within_strata(a, b, given)
    auto = kernels[2] if isinstance(kernels[2], Auto) else fit_smoothed(None, given, True)
    assert isinstance(auto, Auto) and auto.layout and auto.layout.scores  # noqa: PT018
    scores = _normal_scores(given.values, auto.layout.scores)
    (a, used_a, misfit_a), (b, used_b, misfit_b) = (
        regress(components, _number(kernels[k], tables[k]), scores, given.values)
        for k, components in enumerate((a, b))
    )
    weights = _components(kernels[2], given, min(7, 512 // (len(a.T) * len(b.T)) - 1), 1e-6)
    kz = 1 + weights @ weights.T / weights.var(axis=0).sum()
    shrinkage = 1 - np.minimum.outer(used_a, used_b) / n
    u = (a[:, :, None] * b[:, None] * np.sqrt(shrinkage)).reshape(n, -1)
    square = (u @ u.T * kz).sum()
    products = (a @ a.T) * (b @ b.T) * kz * n / (n - 1)
    left, right = (a * a).sum(axis=1), (b * b).sum(axis=1)
    shared_rows = (left.sum() * right.sum()) ** 2 / (n * (left @ left) * (right @ right))
    shortfall = max(left.sum() * right.mean() / (left @ right) - 1, 0)
    unseen = 1 + shortfall / (1 + (shared_rows / 20) ** 2)
    bias = min(misfit_a * misfit_b, 1) * left.sum() * right.sum()
    variance = 2 * ((products**2).sum() - (products.diagonal() ** 2).sum())
    deviation = np.sqrt(variance + 4 * bias * np.linalg.eigvalsh(products)[-1])
    return Score(
        float(square - products.trace()) / (n * (n - 1)),
        float((square / unseen - products.trace() - bias) / deviation),
    )
