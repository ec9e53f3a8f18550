"""Random mechanisms for `conditional_test`: every draw has a new z, a new mean and a new noise.

x and y share one mean, which is the worst case: whatever a regression misses, both miss. A family
maps the columns that matter, standardised, to that mean.
"""

import functools
import os
from pathlib import Path

import numpy as np

CURVES = (
    lambda v: v,
    np.abs,
    np.square,
    lambda v: np.tanh(2 * v),
    lambda v: np.sin(2 * v),
    lambda v: np.maximum(v, 0),
    lambda v: np.exp(-v * v),
    lambda v: np.log1p(v * v),
)
REAL_TABLES = {
    "diamonds.csv.gz": ",",
    "elec.csv.gz": ",",
    "more/magic04.csv": ",",
    "sachs.csv": ",",
    "winequality-white.csv": ";",
}


def standard(values):
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 1e-12, spread, 1)


def _curve(r, v):
    return standard(CURVES[r.integers(len(CURVES))](v - r.normal(0, 0.5)))


def _sizes(r, count):
    return r.choice([-1, 1], count) * r.uniform(0.4, 1, count)


def _some(r, v, count):
    return v.T[r.permutation(v.shape[1])[:count]]


def _above(r, v):
    cut = np.quantile(v, r.uniform(0.2, 0.8))
    return v > cut if cut < v.max() else v >= cut


def additive(r, v):
    return _sizes(r, v.shape[1]) @ [_curve(r, column) for column in v.T]


def interactions(r, v):
    def product():
        factors = [c if r.random() < 0.5 else _curve(r, c) for c in _some(r, v, r.integers(2, 4))]
        return standard(np.prod(factors, axis=0))

    count = r.integers(1, 4)
    return _sizes(r, count) @ [product() for _ in range(count)] + 0.5 * standard(additive(r, v))


def trees(r, v):
    def tree(depth):
        if not depth:
            return r.normal()
        return np.where(_above(r, _some(r, v, 1)[0]), tree(depth - 1), tree(depth - 1))

    def rule():
        return np.all([_above(r, r.choice([-1, 1]) * c) for c in _some(r, v, r.integers(1, 4))], 0)

    if r.random() < 0.5:
        return tree(r.integers(2, 5))
    count = r.integers(2, 7)
    return _sizes(r, count) @ [rule() for _ in range(count)]


def networks(r, v):
    activation = (np.tanh, lambda a: np.maximum(a, 0))[r.integers(2)]
    for width in r.integers(4, 13, r.integers(1, 3)):
        weights = r.normal(0, 1.5 / np.sqrt(v.shape[1]), (v.shape[1], width))
        v = activation(v @ weights + r.normal(0, 0.5, width))
    return v @ r.normal(size=v.shape[1])


def thresholds(r, v):
    """A level that jumps where a score passes a mark. `draw` also sets x and y to 0 in places."""
    scores = [_sizes(r, len(some)) @ some for some in (_some(r, v, r.integers(1, 4)) for _ in "ab")]
    return 2 * _above(r, scores[0]) + r.uniform(0, 1) * np.maximum(standard(scores[1]), 0)


def gaussian_processes(r, v):
    """Gaussian or Matérn 5/2, by random Fourier features."""
    scales = r.uniform(0.5, 1.5, v.shape[1]) * np.sqrt(v.shape[1])
    spread = np.sqrt(5 / r.chisquare(5, 200)) if r.random() < 0.5 else np.ones(200)
    frequencies = r.normal(size=(v.shape[1], 200)) * spread / scales[:, None]
    return np.cos(v @ frequencies + r.uniform(0, 2 * np.pi, 200)) @ r.normal(size=200)


def periodic(r, v):
    """Sines, square waves and triangle waves, of a column or of a blend of two."""
    shapes = np.sin, lambda a: np.sign(np.sin(a)), lambda a: np.arcsin(np.sin(a))

    def wave():
        some = _some(r, v, 1 if r.random() < 0.75 else 2)
        phase = r.uniform(1, 6) * standard(_sizes(r, len(some)) @ some) + r.uniform(0, 2 * np.pi)
        return standard(shapes[r.choice(3, p=[0.6, 0.2, 0.2])](phase))

    count = r.integers(1, 4)
    return _sizes(r, count) @ [wave() for _ in range(count)]


def formulas(r, v):
    """A random expression. `draw` gives it real covariates."""
    joins = np.add, np.subtract, np.multiply, np.maximum, lambda a, b: a / (1 + np.abs(b))
    parts = [column if r.random() < 0.5 else _curve(r, column) for column in v.T]
    while len(parts) > 1:
        joined = standard(joins[r.integers(len(joins))](parts.pop(), parts.pop()))
        parts.insert(0, _curve(r, joined) if r.random() < 0.25 else joined)
    return parts[0]


def peaks(r, v):
    """Bells, cones and plateaus around random rows, each in up to three columns."""
    shapes = lambda d: np.exp(-d * d), lambda d: np.maximum(1 - d, 0), lambda d: 1 / (1 + d**6)

    def peak():
        some = _some(r, v, r.integers(1, 4)).T
        distances = np.linalg.norm(some - some[r.integers(len(some))], axis=1)
        return standard(shapes[r.integers(3)](distances / r.uniform(0.7, 2)))

    count = r.integers(1, 5)
    return _sizes(r, count) @ [peak() for _ in range(count)]


def tariffs(r, v):
    """A table of fees and rates, looked up by the bands of one or two columns."""
    cells = 0
    for column in _some(r, v, r.integers(1, 3)):
        edges = np.quantile(column, np.sort(r.uniform(0.1, 0.9, r.integers(1, 4))))
        cells = 4 * cells + np.digitize(column, edges)
    fees, rates = r.normal(size=(2, 16))
    return fees[cells] + r.uniform(0, 0.7) * rates[cells] * _some(r, v, 1)[0]


def kinetics(r, v):
    """Rate laws: products of powers, saturations and inhibitions of positive amounts."""

    def rate():
        amounts = np.exp(0.6 * _some(r, v, r.integers(1, 4)))
        powers = (amounts / r.lognormal(0, 0.4, (len(amounts), 1))) ** r.uniform(1, 4)
        forms = np.array([np.sqrt(amounts), powers / (1 + powers), 1 / (1 + powers)])
        return standard(forms[r.integers(3, size=len(amounts)), range(len(amounts))].prod(axis=0))

    count = r.integers(1, 4)
    return _sizes(r, count) @ [rate() for _ in range(count)]


def bottlenecks(r, v):
    """The least, the median or the largest of a few scores, each a blend of up to two columns."""
    blends = (_some(r, v, r.integers(1, 3)) for _ in range(r.integers(2, 6)))
    scores = [_sizes(r, len(some)) @ some + r.normal(0, 0.3) for some in blends]
    return np.quantile(scores, r.choice([0, 0.5, 1]), axis=0)


DESIGNED_ON = [additive, interactions, trees, networks, thresholds]
# These are for checking the regression, not for setting its constants.
SET_ASIDE = [gaussian_processes, periodic, formulas]
UNSEEN = [peaks, tariffs, kinetics, bottlenecks]


def simulated_columns(r, n, width):
    """Correlated columns of mixed types, and the positions of those that are category codes."""
    common = r.uniform(0, 0.7) * r.choice([-1, 1], width)
    z = np.sqrt(1 - common**2) * r.normal(size=(n, width)) + common * r.normal(size=(n, 1))
    kinds = r.choice(6, width, p=[0.4, 0.15, 0.15, 0.1, 0.1, 0.1])
    kinds[0] = r.integers(3)  # an all-discrete z needs no regression
    for column, kind in zip(z.T, kinds, strict=True):
        if kind == 1:
            column[:] = column.argsort().argsort() + r.random(n)  # uniform
        elif kind == 2:
            column[:] = np.exp(0.6 * column)
        elif kind == 3:
            column[:] = r.poisson(3 * np.exp(0.4 * column))
        elif kind == 4:
            column[:] = column > r.uniform(-1, 1)
        elif kind == 5:
            column[:] = np.digitize(column, np.linspace(-1, 1, r.integers(2, 8)))
    return z, np.flatnonzero(kinds == 5).tolist()


@functools.cache
def real_table(name):
    """The numeric columns of a file in the folder KSTAT_DATA."""
    import pandas as pd

    frame = pd.read_csv(Path(os.environ["KSTAT_DATA"], name), sep=REAL_TABLES[name])
    return frame.select_dtypes("number").to_numpy(float)


def real_columns(r, n, width):
    table = real_table(r.choice(list(REAL_TABLES)))
    rows = r.choice(len(table), n, replace=n > len(table))
    return table[rows][:, r.permutation(table.shape[1])[:width]], []


def draw(family, r, n, shared=0.0):
    """x, y, z and z's columns of codes. `shared` is a common noise, in units of the own noise."""
    z, coded = (real_columns if family is formulas else simulated_columns)(r, n, r.integers(1, 21))
    v = z.copy()
    for k in coded:
        v[:, k] = r.normal(size=8)[z[:, k].astype(int)]
    count = r.integers(1, min(z.shape[1], 12 if family is additive else 6) + 1)
    v = standard(v[:, [0, *1 + r.permutation(z.shape[1] - 1)[: count - 1]]]).clip(-5, 5)
    mean, size = standard(1.0 * family(r, v)), r.uniform(0.3, 1)
    noise = r.normal(size=(2, n)) if r.random() < 0.7 else (r.gamma(4, size=(2, n)) - 4) / 2
    x, y = mean + size * (noise + shared * r.normal(size=n))
    if family is thresholds:
        eligible = _above(r, _some(r, v, 1)[0]) if r.random() < 0.5 else True
        x, y = (eligible * np.maximum(one + 0.5, 0) for one in (x, y))
    elif r.random() < 0.25:
        y = np.exp(y / 2)
    return x, y, z, coded
