"""Level and power of the default tests when rows come in runs, groups, pairs or copies.

KSTAT_DATA=folder python benchmarks/dependent_rows.py [--runs 200] [--only TEXT] [--set-aside]

The cases that are set aside played no part in the design.
"""

import argparse
import functools
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

import kstat
from kstat.nulls import Permutation

LEVEL = 0.08  # the most that a true null may be rejected at .05


@functools.cache
def table(name, **options):
    return pd.read_csv(Path(os.environ["KSTAT_DATA"]) / name, **options)


def elec():
    return table("elec.csv.gz").iloc[:, 1:6].to_numpy().reshape(-1, 48, 5)


def weather(columns=("temp", "dewp", "humid", "wind_speed")):
    frame = table("more/nyc_weather.csv.gz").query("origin == 'JFK'")
    cells = frame[list(columns)].ffill().to_numpy()
    return cells[: len(cells) // 24 * 24].reshape(-1, 24, len(columns))


def arma(g, n, ar=(0.9,), ma=(), d=1):
    values = lfilter([1, *ma], [1, *np.negative(ar)], g.normal(size=(n + 500, d)), axis=0)[500:]
    return values / np.linalg.norm(lfilter([1, *ma], [1, *np.negative(ar)], np.eye(1, 2000)[0]))


def random_arma(g):
    ar, ma = g.uniform(-0.5, 0.95), g.uniform(-0.5, 0.9)
    n, d = int(g.integers(300, 1000)), g.choice([1, 3])
    return [arma(g, n, [ar], [ma], d) for _ in range(2)]


def garch(g, n):
    return np.exp(0.7 * arma(g, n, [0.95])) * g.normal(size=(n, 1))


def markov(g, n):
    return g.choice(list("abcd"), n)[np.cumsum(g.random(n) < 0.2) - 1]


def clusters(g, sizes, share=0.3):
    effects = g.normal(size=len(sizes)).repeat(sizes)
    return np.sqrt(share) * effects + np.sqrt(1 - share) * g.normal(size=len(effects))


def dealt(g, days, count, ordered):
    halves = g.permutation(len(days))[: 2 * count].reshape(2, count)
    return [days[np.sort(h) if ordered else h].reshape(-1, days.shape[2]) for h in halves]


def with_copies(g, frame, share=0.5, count=None):
    kinds = frame.groupby(list(frame)).ngroup().to_numpy()
    place = g.permutation(kinds.max() + 1)[kinds] / (count or kinds.max() + 1)
    return [
        frame[rows].sample(frac=1, random_state=g)
        for rows in (place < share, (share <= place) & (place < 1))
    ]


def wine(colour="white"):
    return table(f"winequality-{colour}.csv", sep=";")


def windows(g, n, first, second):
    starts = [g.integers(len(one) - n) for one in (first, second)]
    return [one[at : at + n] for one, at in zip((first, second), starts, strict=True)]


def by_first_column(x):
    return x[np.argsort(x[:, 0])]


def by_class(g, n, shift):
    labels = np.sort(g.integers(10, size=n))
    return np.column_stack([labels, np.sin(labels) + g.normal(shift, size=n)])


def coupled_in_order(g, strength):
    x = np.sort(g.normal(size=500))
    return x, strength * x + g.normal(size=500)


def twice(draw, *settings):
    return lambda g: (draw(g, *settings), draw(g, *settings))


def mmd(x, y, **options):
    return kstat.mmd_test(x, y, **options).pvalue


def adaptive(x, y, **options):
    return mmd(x, y, kernel="adaptive", **options)


def hsic(x, y, **options):
    return kstat.hsic_test(x, y, **options).pvalue


def joint(x, y, **options):
    return kstat.dhsic_test(*x.T, y, **options).pvalue


def columns(x, y, null="auto", rng=None):
    return kstat.screen.two_sample(x, y).pvalue if null == "auto" else np.nan


def pairs(x, y, null="auto", rng=None):
    return kstat.screen.independence(x, y).pvalue if null == "auto" else np.nan


FIVES = np.full(100, 5)
DESIGN = {
    "days of electricity, dealt at random": ([mmd], lambda g: dealt(g, elec(), 20, False)),
    "the same, each sample in order": ([mmd], lambda g: dealt(g, elec(), 20, True)),
    "days of weather, each sample in order": ([mmd], lambda g: dealt(g, weather(), 40, True)),
    "AR(.9), 500 rows": ([mmd, hsic], twice(arma, 500)),
    "AR(.9), 200 rows": ([mmd, hsic], twice(arma, 200)),
    "AR(.9), 500 rows of 4 columns": ([columns, pairs, joint], twice(arma, 500, [0.9], [], 4)),
    "random ARMA(1, 1)": ([mmd, hsic], random_arma),
    "five adjacent rows a subject": ([mmd, hsic], twice(clusters, FIVES)),
    "the same, five columns": (
        [mmd, hsic],
        lambda g: [np.column_stack([clusters(g, FIVES) for _ in range(5)]) for _ in range(2)],
    ),
    "the same, one column, correlation .8": ([hsic], twice(clusters, FIVES, 0.8)),
    "white wine, copies kept together": (
        [mmd, adaptive],
        lambda g: with_copies(g, wine(), count=1500),
    ),
    "electricity price against wind": (
        [hsic],
        lambda g: windows(g, 1000, elec()[..., 0].ravel(), weather()[..., 3].ravel()),
    ),
    "independent rows": ([mmd, hsic], lambda g: g.normal(size=(2, 500, 3))),
    "power: independent rows": ([mmd], lambda g: g.normal([[[0]], [[0.13]]], size=(2, 500, 3))),
    "power: sorted rows": (
        [mmd],
        lambda g: [by_first_column(g.normal(at, size=(500, 3))) for at in (0, 0.13)],
    ),
    "power: sorted by class": ([mmd], lambda g: (by_class(g, 500, 0), by_class(g, 500, 0.25))),
    "power: sorted x": ([hsic], lambda g: coupled_in_order(g, 0.13)),
    "power: AR(.9), shifted by .8": ([mmd], lambda g: (arma(g, 500), arma(g, 500) + 0.8)),
    "power: AR(.9), y + .4x": ([hsic], lambda g: (x := arma(g, 500), arma(g, 500) + 0.4 * x)),
}
SET_ASIDE = {
    "days of weather, dealt at random": ([mmd, columns], lambda g: dealt(g, weather(), 30, False)),
    "days of pressure and visibility, in order": (
        [mmd],
        lambda g: dealt(g, weather(("pressure", "visib")), 60, True),
    ),
    "AR(2) with a cycle": ([mmd, hsic], twice(arma, 600, [1.5, -0.7])),
    "MA(3)": ([mmd, hsic], twice(arma, 400, [], [0.8, 0.6, 0.4])),
    "volatility in spells": ([mmd, hsic], twice(garch, 1000)),
    "labels in spells": ([mmd, hsic], twice(markov, 600)),
    "subjects of 1 to 12 rows": (
        [mmd, hsic],
        lambda g: twice(clusters, g.integers(1, 13, 80), 0.5)(g),
    ),
    "red wine, copies together, 1 to 3": (
        [mmd, adaptive],
        lambda g: with_copies(g, wine("red"), 0.25),
    ),
    "bootstrap samples": ([mmd], lambda g: [g.choice(v, 400) for v in g.normal(size=(2, 400, 2))]),
    "bootstrapped pairs": ([hsic], lambda g: g.choice(g.normal(size=(400, 2)), 400).T),
    "power: rounded counts": ([mmd], lambda g: g.poisson([[[20]], [[20.6]]], size=(2, 500, 3))),
    "power: sorted by a hidden key": (
        [mmd],
        lambda g: [
            by_first_column(g.normal(at, size=(500, 1)) + g.normal(size=(500, 3)))[:, 1:]
            for at in (0, 0.22)
        ],
    ),
}


def paired_power(runs):
    print("\n| Paired shift | `paired=True` | paired t-test |\n|---|---|---|")
    for n, spread in [(30, 3), (200, 3), (200, 1)]:
        g, found = np.random.default_rng(0), []
        for _ in range(runs):
            before, after = spread * g.normal(size=n) + g.normal(size=(2, n))
            after += 4 / np.sqrt(n)
            ours = mmd(before, after, paired=True, null=Permutation(999), rng=g)
            found.append([ours, stats.ttest_rel(before, after).pvalue])
        ours, theirs = np.mean(np.array(found) <= 0.05, axis=0)
        print(f"| {n} subjects, spread {spread} times the noise | {ours:.2f} | {theirs:.2f} |")


def long_series():
    g = np.random.default_rng(0)
    x, y = (arma(g, 10**6, d=10) for _ in range(2))
    for test in (kstat.mmd_test, kstat.hsic_test):
        start = time.perf_counter()
        result = test(x, y, rng=0)
        seconds = time.perf_counter() - start
        print(f"{test.__name__}: {seconds:.1f} s, p = {result.pvalue:.3f}, {result.null}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="text of a case, or 'paired' or 'million'")
    parser.add_argument("--set-aside", action="store_true")
    arguments = parser.parse_args()
    if arguments.only in ("paired", "million"):
        return paired_power(arguments.runs) if arguments.only == "paired" else long_series()
    print("| Case | Call | Default | Rows taken as independent |\n|---|---|---|---|")
    for name, (tests, draw) in (SET_ASIDE if arguments.set_aside else DESIGN).items():
        for test in tests if arguments.only in name else ():
            g, found = np.random.default_rng(0), [[], []]
            naive = "spectral" if test in (hsic, joint) else Permutation(199)
            for x, y in (draw(g) for _ in range(arguments.runs)):
                for pvalues, null in zip(found, ("auto", naive), strict=True):
                    pvalues.append(test(x, y, null=null, rng=g))
            default, plain = (np.mean(np.array(p) <= 0.05) for p in found)
            missed = " (missed)" * bool(default > LEVEL and "power" not in name)
            shown = "" if np.isnan(found[1][0]) else f"{plain:.3f}"
            print(f"| {name} | {test.__name__} | {default:.3f}{missed} | {shown} |", flush=True)


if __name__ == "__main__":
    main()
