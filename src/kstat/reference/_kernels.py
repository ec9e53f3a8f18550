"""Each kernel's matrix, straight from its definition."""

from typing import Any

import numpy as np

from kstat import kernels
from kstat._data import Table, as_labels, label_samples, pool, read_samples
from kstat._utils import Array, require_memory
from kstat.kernels._base import OnColumns, Product, Scaled, Sum
from kstat.kernels._choice import columns_read, fit_kernel
from kstat.kernels._circle import Periodic
from kstat.kernels._columns import check_numbers, numeric_values
from kstat.kernels._layout import MISMATCH
from kstat.kernels._radial import Radial
from kstat.kernels._rounded import Rounded
from kstat.kernels._scores import Scores


def _column_pairs(a: Array, b: Array) -> list[tuple[Array, Array]]:
    return [(u[:, None], v[None, :]) for u, v in zip(a.T, b.T, strict=True)]


def _distance(a: Array, b: Array, bandwidth: Any = 1.0, power: int = 2) -> Array:
    total = np.zeros((len(a), len(b)))
    for (u, v), unit in zip(
        _column_pairs(a, b), np.broadcast_to(bandwidth, a.shape[1]), strict=True
    ):
        total += np.abs((u - v) / unit) ** power
    return total ** (1 / power)


def _mismatches(a: Array, b: Array) -> Array:
    total = np.zeros((len(a), len(b)))
    for u, v in _column_pairs(a, b):
        total += (u != v) & ~(np.isnan(u) & np.isnan(v))
    return total


def _labels(table: Table, columns: Any) -> Array:
    return as_labels(table.values[:, list(columns)].astype(np.float64))


def _normal_scores(values: Array, fitted: Scores) -> Array:
    columns = []
    for k, column in enumerate(values.T):
        own = slice(fitted.starts[k], fitted.starts[k + 1])
        knots, (jump, slope) = fitted.knots[own], fitted.tails[k]
        nearest = np.clip(column, knots[0], knots[-1])
        with np.errstate(over="ignore"):
            single = column.astype(np.float32)
            same = (single == nearest.astype(np.float32)) & (single != np.rint(single))
        same |= (np.abs(column - nearest) <= 1.5e-14 * np.abs(nearest)) & (
            column != np.rint(column)
        )
        gap = np.where(same, 0, column - nearest)
        beyond = np.sign(gap) * (jump + np.log1p(np.abs(gap) / slope))
        columns.append(np.nan_to_num(np.interp(column, knots, fitted.scores[own]) + beyond))
    return np.column_stack(columns)


def _rounded(values: Array, step: Any) -> Array:
    if not np.any(step):
        return values
    with np.errstate(over="ignore"):
        nearest = np.rint(values / step) * step
    return np.where(np.isfinite(nearest), nearest, values)


def _on_grid(kernel: Rounded, table: Table) -> Table:
    values = numeric_values(table, kernel.kernel).astype(np.float64)
    steps = kernel.kernel._column_units(table) * (kernel.step or 0.0)
    return kernel.kernel._arranged(table)._replace(values=_rounded(values, steps))


def _auto(kernel: kernels.Auto, x: Table, y: Table) -> Array:
    layout = kernel.layout
    assert layout is not None
    assert kernel.bandwidth is not None
    (x, x_labels), (y, y_labels) = layout.channels(x), layout.channels(y)
    squared = MISMATCH * _mismatches(*(_labels(t, layout.coded) for t in (x_labels, y_labels)))
    for vector in layout.vectors:
        a, b = (t.values[:, vector.start : vector.stop].astype(np.float64) for t in (x, y))
        squared += MISMATCH * np.not_equal.outer(*(np.isnan(v).any(axis=1) for v in (a, b)))
        a, b = (np.where(np.isnan(v), vector.centre, v) for v in (a, b))
        a, b = (_rounded(v, kernel.step and vector.grid_step(kernel.step)) for v in (a, b))
        squared += _distance(a, b, 1 / vector.scale) ** 2
    if layout.scores is not None:
        a, b = (table.values[:, layout.numeric].astype(np.float64) for table in (x, y))
        u, v = (_rounded(_normal_scores(one, layout.scores), kernel.step) for one in (a, b))
        squared += _distance(u, v) ** 2
        squared += MISMATCH * _mismatches(np.isnan(a), np.isnan(b))
    rare = [_labels(t, kernel._rare_labels) for t in (x_labels, y_labels)]
    repeats = 1 - _mismatches(*rare) / len(kernel._rare_labels) if kernel._rare_labels else 0
    return np.exp(-squared / (2 * kernel.bandwidth**2)) * (1 + repeats)


def _radial(kernel: Radial, a: Array, b: Array) -> Array:
    if isinstance(kernel, kernels.Laplacian):
        return np.exp(-_distance(a, b, kernel.bandwidth, power=1))
    r = _distance(a, b, kernel.bandwidth)
    match kernel:
        case kernels.Gaussian():
            return np.exp(-(r**2) / 2)
        case kernels.Matern(nu=nu):
            s = np.sqrt(2 * nu) * r
            return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[nu] * np.exp(-s)
        case kernels.InverseMultiquadric():
            return 1 / np.sqrt(1 + r**2)
        case kernels.RationalQuadratic(alpha=alpha):
            return np.exp(-alpha * np.log1p(r**2 / (2 * alpha)))
    raise TypeError(f"the reference has no formula for {kernel!r}")


def _on_circle(kernel: Periodic, angle: Array) -> Array:
    def series(coefficients: Any) -> Array:
        total = np.full(angle.shape, float(coefficients[0]))
        for n, coefficient in enumerate(coefficients[1:], 1):
            total += 2 * coefficient * np.cos(n * angle)
        return total

    match kernel:
        case kernels.CircleQuadratic():
            return (np.pi - angle % (2 * np.pi)) ** 2
        case kernels.Poisson(alpha=alpha):
            return 1 / ((1 - alpha) ** 2 + 4 * alpha * np.sin(angle / 2) ** 2)
        case kernels.Cosine():
            return np.cos(angle)
        case kernels.Dirichlet(order=order):
            return series(np.ones(order + 1))
        case kernels.Fejer(order=order):
            return series(1 - np.arange(order + 1) / (order + 1))
        case kernels.Fourier():
            return series(kernel.coefficients)
    raise TypeError(f"the reference has no formula for {kernel!r}")


def _periodic(kernel: Periodic, a: Array, b: Array) -> Array:
    product = np.ones((len(a), len(b)))
    periods = np.broadcast_to(kernel.period, a.shape[1])
    for (u, v), period in zip(_column_pairs(a, b), periods, strict=True):
        turns = (np.fmod(u, period) - np.fmod(v, period)) / period
        product *= _on_circle(kernel, 2 * np.pi * (turns - np.round(turns)))
    return product


def _sinc(kernel: kernels.Sinc, a: Array, b: Array) -> Array:
    product = np.ones((len(a), len(b)))
    limits = np.broadcast_to(kernel.bandlimit, a.shape[1])
    for (u, v), limit in zip(_column_pairs(a, b), limits, strict=True):
        product *= limit / np.pi * np.sinc(limit / np.pi * (u - v))
    return product


def _numeric(kernel: kernels.Kernel, a: Array, b: Array) -> Array:
    match kernel:
        case Radial():
            return _radial(kernel, a, b)
        case Periodic():
            return _periodic(kernel, a, b)
        case kernels.Sinc():
            return _sinc(kernel, a, b)
        case kernels.Linear():
            return a @ b.T
        case kernels.Polynomial():
            return (kernel.scale * (a @ b.T) + kernel.offset) ** kernel.degree
        case kernels.Distance(exponent=power):
            left, right = (np.linalg.norm(v, axis=1) ** power for v in (a, b))
            return (left[:, None] + right - _distance(a, b) ** power) / 2
    raise TypeError(f"the reference has no formula for {kernel!r}")


def dense(kernel: kernels.Kernel, x: Table, y: Table) -> Array:
    """The matrix of a fitted kernel."""
    require_memory(40.0 * x.n_rows * y.n_rows, "the reference's dense matrices")
    match kernel:
        case Sum():
            return dense(kernel.left, x, y) + dense(kernel.right, x, y)
        case Product():
            return dense(kernel.left, x, y) * dense(kernel.right, x, y)
        case Scaled():
            return kernel.factor * dense(kernel.kernel, x, y)
        case OnColumns():
            return dense(kernel.kernel, kernel.select(x), kernel.select(y))
        case Rounded():
            return dense(kernel.kernel, _on_grid(kernel, x), _on_grid(kernel, y))
        case kernels.Auto():
            return _auto(kernel, x, y)
        case kernels.Delta():
            return 1.0 * (_mismatches(*(_labels(t, range(t.n_columns)) for t in (x, y))) == 0)
        case kernels.Precomputed():
            block = kernel.matrix[
                kernel._row_numbers(x).astype(int), kernel._row_numbers(y).astype(int).T
            ]
            block = block.astype(np.float64)
            return np.exp(-((block / kernel.bandwidth) ** 2) / 2) if kernel.bandwidth else block
        case kernels.Custom():
            x, y = kernel._arranged(x), kernel._arranged(y)
            check_numbers(x, "Custom's function")
            block = kernel.function(x.values.astype(np.float64), y.values.astype(np.float64))
            return np.array(block, np.float64)
    return _numeric(kernel, *(numeric_values(t, kernel).astype(np.float64) for t in (x, y)))


def gram(x: Any, y: Any = None, *, kernel: Any = None, nan_policy: str = "raise") -> Array:
    """The whole kernel matrix.

    Parameters
    ----------
    x
        As for `kstat.mmd2`.
    y, kernel
        As for `kstat.mmd2`, but `y` may be left out.
    nan_policy
        As for `kstat.mmd2`.

    Returns
    -------
    ndarray
        K[i, j] = k(x[i], y[j]), or k(x[i], x[j]) without `y`.

    Examples
    --------
    >>> kstat.reference.gram([0, 1], kernel=kstat.kernels.Gaussian(1.0)).round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])
    """
    tables, _ = read_samples(
        label_samples([x] if y is None else [x, y]), nan_policy, 1, columns_read(kernel)
    )
    return dense(fit_kernel(kernel, tables), tables[0], tables[-1])


def nystrom_gram(
    *samples: Any, landmarks: Any, kernel: Any = None, nan_policy: str = "raise"
) -> Array:
    """The Nyström approximation to the kernel matrix of the pooled rows.

    Parameters
    ----------
    *samples
        As for `kstat.mmd2`, with any number of samples.
    kernel
        As for `kstat.mmd2`.
    nan_policy
        As for `kstat.mmd2`.
    landmarks
        The numbers L of the landmarks among the pooled rows.

    Returns
    -------
    ndarray
        `K[:, L] @ pinv(K[L, L]) @ K[L, :]`.
    """
    tables, _ = read_samples(label_samples(samples), nan_policy, 1, columns_read(kernel))
    pooled = pool(tables)
    k = dense(fit_kernel(kernel, tables), pooled, pooled.rows(np.asarray(landmarks)))
    return k @ np.linalg.lstsq(k[landmarks], k.T, rcond=1e-15)[0]
