"""Changes and dependences for benchmarks/view_power.py. Each takes a generator and a strength.

Every third case of each list is set aside, and so are the later ones.
"""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd

FILES = {
    "wine": ("winequality-white.csv", {"sep": ";"}),
    "diamonds": ("diamonds.csv.gz", {}),
    "magic": ("more/magic04.csv", {}),
    "digits": ("more/digits.csv", {}),
    "sachs": ("sachs.csv", {}),
    "weather": ("more/nyc_weather.csv.gz", {}),
}
WEATHER = ["origin", "temp", "dewp", "humid", "wind_dir", "wind_speed", "precip", "visib"]


@functools.cache
def real(name):
    file, options = FILES[name]
    frame = pd.read_csv(Path(os.environ["KSTAT_DATA"]) / file, **options)
    frame = frame[WEATHER].dropna() if name == "weather" else frame
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), float)).drop_duplicates()


def rows(source, g, n):
    """Of a real table, or normal ones with so many columns."""
    if isinstance(source, int):
        return pd.DataFrame(g.normal(size=(n, source)))
    if callable(source):
        return pd.DataFrame(source(g, n))
    return real(source).iloc[g.choice(len(real(source)), n, replace=False)].reset_index(drop=True)


def some(g, values, share):
    return g.random(len(values)) < share


def change(source, column, edit, sizes=(500, 500)):
    """edit(cells, strength, g) replaces some columns of the second sample; None is all of them."""

    def draw(g, strength, sizes=sizes):
        both = rows(source, g, sum(sizes))
        x, y = both[: sizes[0]], both[sizes[0] :].copy()
        if column is None:
            return x, pd.DataFrame(edit(y.to_numpy(), strength, g), columns=x.columns)
        y[column] = edit(y[column].to_numpy(), strength, g)
        return x, y

    return draw


def shift(v, s, g):
    return v + s * v.std(axis=0)


def stretch(v, s, g):
    return v.mean(axis=0) + (1 + s) * (v - v.mean(axis=0))


def partly(edit):
    """In a share of the rows, which is the strength."""
    return lambda v, s, g: np.where(some(g, v, s).reshape(-1, *[1] * (v.ndim - 1)), edit(v, g), v)


def correlate(v, s, g):
    s = min(s, 0.99)
    return np.column_stack([v[:, 0], s * v[:, 0] + np.sqrt(1 - s * s) * v[:, 1]])


def mixed(g, n):
    numbers = {f"n{k}": g.lognormal(size=n) for k in range(8)}
    counts = {f"c{k}": g.poisson(3, n) * 1.0 for k in range(4)}
    labels = {f"l{k}": g.integers(size, size=n).astype(str) for k, size in enumerate([2, 5, 40])}
    return numbers | counts | labels


def factors(g, n):
    """Like embeddings: 200 columns of few directions."""
    loadings = np.random.default_rng(0).normal(size=(12, 200)) * 0.8 ** np.arange(12)[:, None]
    return g.normal(size=(n, 12)) @ loadings + 0.5 * g.normal(size=(n, 200))


def blobs(g, strength):
    x, y = g.normal(size=(2, 500, 2))
    return [
        pd.DataFrame(v + 10 * g.integers(3, size=(500, 2))) for v in (x, correlate(y, strength, g))
    ]


def subgroup(g, strength):
    x, y = rows("diamonds", g, 500), rows("diamonds", g, 500)
    y["depth"] += strength * 1.4 * (y.color.eq("E") * 1.0 - y.color.eq("G"))
    return x, y.round({"depth": 1})


def parity(v, s, g):
    v = v.copy()
    v[:, 2] = np.where(some(g, v, s), np.abs(v[:, 2]) * np.sign(v[:, 0] * v[:, 1]), v[:, 2])
    return v


def uneven(v, g):
    weights = np.random.default_rng(0).exponential(size=40)
    return g.choice(40, len(v), p=weights / weights.sum()).astype(str)


def shuffle(v, g):
    return g.permutation(v)


CHANGES = {
    "mean of one column": change(1, 0, shift),
    "mean of 1 of 50": change(50, 7, shift),
    "spread of 1 of 20, 100 + 2,000 rows": change(20, 3, stretch, (2000, 100)),
    "mean of 1 of 1,000": change(1000, 7, shift, (300, 300)),
    "means of all 50": change(50, None, shift),
    "means of 10 of 200": change(200, list(range(10)), shift),
    "spread of 1 of 50": change(50, 7, stretch),
    "spreads of all 30": change(30, None, stretch),
    "heavy tails in 1 of 10": change(10, 2, partly(lambda v, g: g.standard_t(2, len(v)))),
    "one correlation among 20": change(20, [3, 11], correlate),
    "blobs that tilt": blobs,
    "two modes in 1 of 5": change(
        5, 1, partly(lambda v, g: 0.95 * np.sign(v) + 0.3 * g.normal(size=len(v)))
    ),
    "wine: spread of pH": change("wine", "pH", lambda v, s, g: stretch(v, s, g).round(2)),
    "wine: density shuffled": change("wine", "density", partly(shuffle)),
    "wine: sugar in the wrong unit, 200 + 1,500": change(
        "wine", "residual sugar", partly(lambda v, g: v / 10), (1500, 200)
    ),
    "diamonds: prices up": change("diamonds", "price", lambda v, s, g: (v * (1 + s)).round()),
    "diamonds: cut unknown": change("diamonds", "cut", partly(lambda v, g: "unknown")),
    "diamonds: two columns swapped": change(
        "diamonds", ["x", "z"], partly(lambda v, g: v[:, ::-1])
    ),
    "magic: a column times 1,000": change("magic", "fLength", partly(lambda v, g: v * 1000)),
    "magic: a column stuck at its median": change(
        "magic", "fAlpha", partly(lambda v, g: np.median(v))
    ),
    "magic: noise on three columns": change(
        "magic",
        ["fSize", "fConc", "fConc1"],
        lambda v, s, g: shift(v, s * g.normal(size=v.shape), g),
    ),
    "digits: brighter": change("digits", None, partly(lambda v, g: (1.1 * v).round().clip(0, 16))),
    "mixed: 40 labels less even": change(mixed, "l2", partly(uneven)),
    "mixed: counts inflated with zeros": change(mixed, "c1", partly(lambda v, g: 0.0)),
    "weather: temperature, 100 + 3,000": change(
        "weather", "temp", partly(lambda v, g: v + 9), (3000, 100)
    ),
    "diamonds: two colours move apart": subgroup,
    "sachs: a column clipped": change(
        "sachs", "PKA", lambda v, s, g: v.clip(None, np.quantile(v, 1 - min(s, 0.9)))
    ),
    "parity of 3 of 5": change(5, None, parity),
    "embeddings: a new cluster": change(
        factors, None, partly(lambda v, g: v / 3 + 2 * np.cos(np.arange(200)))
    ),
    "embeddings: shifted along a factor": change(
        factors, None, lambda v, s, g: v + s * np.random.default_rng(0).normal(size=(12, 200))[3]
    ),
    "a column rounded, 1 of 3": change(3, 0, partly(lambda v, g: (2 * v).round() / 2)),
    "30 + 30 rows: mean of 1 of 4": change(4, 0, shift, (30, 30)),
    "weather: more rain": change("weather", "precip", partly(lambda v, g: 0.01 + v)),
}


# More changes of shape, which with the two modes above led to the χ² test of each histogram.
LATER = {
    "later: skewed, 1 of 8": change(8, 5, partly(lambda v, g: g.exponential(size=len(v)) - 1)),
    "later: uniform, 1 of 3, 300 + 900": change(
        3, 1, partly(lambda v, g: g.uniform(-1.732, 1.732, len(v))), (900, 300)
    ),
    "later: magic, a band left empty": change(
        "magic",
        "fDist",
        partly(lambda v, g: v + np.where(abs(v - 240) < 20, g.choice([-40, 40], len(v)), 0)),
    ),
    "later: wine, two columns drift apart": change(
        "wine",
        ["free sulfur dioxide", "total sulfur dioxide"],
        lambda v, s, g: (v * [1 + s, 1 - s / 2]).round(),
    ),
}
LATER |= {  # and these played no part even in that
    "last: a bump in 1 of 12": change(
        12, 4, partly(lambda v, g: 0.6 + 0.15 * g.normal(size=len(v)))
    ),
    "last: sachs, a column mirrored in rank": change(
        "sachs", "PIP3", partly(lambda v, g: np.median(v) ** 2 / v)
    ),
    "last: diamonds, carats rounded up": change(
        "diamonds", "carat", partly(lambda v, g: np.ceil(4 * v) / 4)
    ),
    "last: weather, wind from one side": change(
        "weather", "wind_dir", partly(lambda v, g: 10.0 * g.integers(8, 14, len(v))), (1200, 300)
    ),
}
CHANGES |= LATER


def dependence(source, signal, n=500, others=0):
    """y's first column is signal(x) at the given strength, plus normal noise."""

    def draw(g, strength):
        x, y = rows(source, g, n), g.normal(size=(n, 1 + others))
        values = np.asarray(signal(x, y[:, 0], g), float)
        y[:, 0] += strength * (values - values.mean()) / values.std()
        return x, pd.DataFrame(y)

    return draw


def related_rows(name, left, right, n=300):
    """A share of the rows keep their real partners."""

    def draw(g, strength):
        both = rows(name, g, n)
        order = np.arange(n)
        loose = np.flatnonzero(~some(g, order, strength))
        order[loose] = g.permutation(loose)
        return both[left], both[right].iloc[order].reset_index(drop=True)

    return draw


def shape(points):
    """A share of the rows lie on the shape, and the others have its margins."""

    def draw(g, strength):
        x, y = points(g, 500)
        loose = np.flatnonzero(~some(g, x, strength))
        y[loose] = y[g.permutation(loose)]
        return pd.DataFrame(x), pd.DataFrame(y)

    return draw


def circle(g, n):
    angles = g.uniform(0, 2 * np.pi, n)
    return np.array([np.cos(angles), np.sin(angles)]) + 0.05 * g.normal(size=(2, n))


def spiral(g, n):
    turns = g.uniform(0, 3, n)
    return turns * np.array([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])


def checkerboard(g, n):
    x, row = g.uniform(0, 6, n), 2 * g.integers(3, size=n)
    return x, row + x.astype(int) % 2 + g.random(n)


def shared_spread(g, strength):
    scale = np.exp(strength * g.normal(size=(500, 1)))
    return [pd.DataFrame(scale * g.normal(size=(500, 5))) for _ in range(2)]


def shared_outliers(g, strength):
    x, y = g.normal(size=(2, 1000, 3))
    odd = some(g, x, strength / 50)
    x[odd, 0] += 5
    y[odd, 1] += 5
    return pd.DataFrame(x), pd.DataFrame(y)


def shared_factor(g, strength):
    common = strength * g.normal(size=(300, 1))
    return [pd.DataFrame(common + g.normal(size=(300, 20))) for _ in range(2)]


DEPENDENCES = {
    "linear": dependence(1, lambda x, e, g: x[0]),
    "square of 1 of 50": dependence(50, lambda x, e, g: x[7] ** 2),
    "linear, 1 of 30 with 1 of 30": dependence(30, lambda x, e, g: x[3], others=29),
    "sum of all 20": dependence(20, lambda x, e, g: x.sum(axis=1)),
    "fast sine": dependence(1, lambda x, e, g: np.sin(8 * x[0])),
    "sine of 1 of 10": dependence(10, lambda x, e, g: np.sin(3 * x[4])),
    "product of 2 of 4": dependence(4, lambda x, e, g: x[0] * x[1]),
    "spread follows 1 of 10": dependence(10, lambda x, e, g: x[2] * e),
    "a threshold on 1 of 200": dependence(200, lambda x, e, g: x[9] > 1, 300),
    "circle": shape(circle),
    "spiral": shape(spiral),
    "checkerboard": shape(checkerboard),
    "a shared spread": shared_spread,
    "shared outliers": shared_outliers,
    "a shared factor": shared_factor,
    "one clarity of diamonds": dependence("diamonds", lambda x, e, g: x.clarity == "VS1"),
    "wine: acids and the rest": related_rows(
        "wine", ["fixed acidity", "volatile acidity", "citric acid"], ["pH", "alcohol", "density"]
    ),
    "weather: rain and sight": related_rows(
        "weather", ["origin", "precip", "wind_dir"], ["visib", "temp"], 600
    ),
}
