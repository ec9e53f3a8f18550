"""Level and power of the default tests, over many draws.

python benchmarks/calibration.py [--runs 4000] [--only TEXT]

A rate is marked with ! if a test of exactly the nominal level would exceed it less than once in
1,000 studies. Set KSTAT_DATA to a folder with winequality-white.csv for the wine case.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.stats import binom

import kstat
from kstat.kernels import Distance, Gaussian

LEVELS = (0.05, 0.001)
RARE = [0.96, 0.02, 0.01, 0.005, 0.005]


def by_first_column(x):
    return x[np.argsort(x[:, 0])]


def sorted_pair(g):
    both = by_first_column(g.normal(size=(500, 2)))
    return both[:, 0], both[:, 1]


def categories(g, *shape):
    return g.choice(list("abcde"), p=RARE, size=shape)


# Each case gives two samples or variables, and a kernel if it is not the default.
NULLS = {
    "mmd_test": {
        "Gaussian, 200 + 200": lambda g: (*g.normal(size=(2, 200, 3)),),
        "Cauchy, 200 + 200": lambda g: (*g.standard_cauchy(size=(2, 200, 3)),),
        "Cauchy, Distance kernel": lambda g: (*g.standard_cauchy(size=(2, 200, 3)), Distance()),
        "tied (Poisson), 200 + 200": lambda g: (*g.poisson(1.0, size=(2, 200, 2)),),
        "sorted, 500 + 500": lambda g: [by_first_column(s) for s in g.normal(size=(2, 500, 2))],
        "10 against 10,000": lambda g: (g.normal(size=10), g.normal(size=10_000)),
        "coprime, 211 + 499": lambda g: (g.normal(size=(211, 3)), g.normal(size=(499, 3))),
        "rare categories, 300 + 300": lambda g: (*categories(g, 2, 300),),
    },
    "hsic_test": {
        "Gaussian, n = 30": lambda g: (*g.normal(size=(2, 30)),),
        "Gaussian, n = 100": lambda g: (*g.normal(size=(2, 100)),),
        "Gaussian, n = 200": lambda g: (*g.normal(size=(2, 200)),),
        "Gaussian, n = 1,000, d = 5 and 5": lambda g: (*g.normal(size=(2, 1000, 5)),),
        "Gaussian, n = 300, d = 100 and 1": lambda g: (
            g.normal(size=(300, 100)),
            g.normal(size=300),
        ),
        "Cauchy, n = 300": lambda g: (*g.standard_cauchy(size=(2, 300, 2)),),
        "Cauchy, n = 300, Distance kernel": lambda g: (
            *g.standard_cauchy(size=(2, 300)),
            Distance(),
        ),
        "t(3), n = 2,000, Distance kernel": lambda g: (
            *g.standard_t(3, size=(2, 2000)),
            Distance(),
        ),
        "narrow kernel, n = 300": lambda g: (*g.normal(size=(2, 300, 10)), Gaussian(0.6)),
        "tied (Poisson), n = 300": lambda g: (*g.poisson(1.0, size=(2, 300, 2)),),
        "sorted, n = 500": sorted_pair,
        "10 against 10,000": lambda g: (np.arange(10_010) < 10, g.normal(size=10_010)),
        "60 against 1,000": lambda g: (np.arange(1060) < 60, g.normal(size=1060)),
        "coprime, 211 + 499": lambda g: (np.arange(710) < 211, g.normal(size=(710, 3))),
        "rare categories, n = 500": lambda g: (*categories(g, 2, 500),),
        "rare categories and a number": lambda g: (categories(g, 1500), g.normal(size=1500)),
    },
}


def shifted(others, outlier=False):
    def draw(g):
        x, y = (np.c_[g.normal(size=200), others(g, (200, 5))] for _ in range(2))
        y[:, 0] += 0.35
        if outlier:
            x[0, 0] = 9999
        return x, y

    return draw


def wine(g):
    path = Path(os.environ["KSTAT_DATA"], "winequality-white.csv")
    table = np.loadtxt(path, delimiter=";", skiprows=1)
    x, y = g.permutation(table)[:400].reshape(2, 200, -1)
    y[:, 8] += 0.35 * table[:, 8].std()
    return x, y


ALTERNATIVES = {
    "normal": shifted(lambda g, size: g.normal(size=size)),
    "lognormal": shifted(lambda g, size: g.lognormal(0, 2, size)),
    "mostly near zero": shifted(
        lambda g, size: g.normal(size=size) * g.choice([0.01, 0.01, 0.01, 30], size)
    ),
    "one cell of the shifted column is 9999": shifted(
        lambda g, size: g.normal(size=size), outlier=True
    ),
    "white wine, pH shifted": wine,
}


def run_null(test, case, seeds):
    outcomes = []
    with kstat.options(threads=1):
        for seed in seeds:
            g = np.random.default_rng(seed)
            x, y, *kernel = NULLS[test][case](g)
            result = getattr(kstat, test)(x, y, kernel=kernel[0] if kernel else None, rng=g)
            outcomes.append((result.pvalue, result.exact_level))
    return outcomes


def run_alternative(case, seed):
    g = np.random.default_rng(seed)
    x, y = ALTERNATIVES[case](g)
    with kstat.options(threads=1):
        results = [kstat.mmd_test(x, y, kernel=kernel, rng=g) for kernel in (None, Gaussian())]
        results.append(kstat.hsic_test(np.vstack([x, y]), np.arange(400) < 200, rng=g))
    return [result.pvalue <= 0.05 for result in results]


def rate(pvalues, level):
    count = int((pvalues <= level).sum())
    return f"{count / len(pvalues):.4f}" + " !" * bool(
        count > binom.isf(0.001, len(pvalues), level)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--only", default="", help="run the cases whose test or name has this text")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as workers:
        print("| Test | Null case | Runs | At .05 | At .001 | Permuted |\n" + "|---" * 6 + "|")
        for test, case in ((name, case) for name in reversed(NULLS) for case in NULLS[name]):
            if arguments.only in f"{test} {case}":
                runs = arguments.runs // 4 if "10,000" in case else arguments.runs
                shares = np.array_split(np.arange(runs), 64)
                found = workers.map(run_null, [test] * 64, [case] * 64, shares)
                pvalues, exact = np.array([row for share in found for row in share]).T
                rates = " | ".join(rate(pvalues, level) for level in LEVELS)
                print(
                    f"| `{test}` | {case} | {runs:,} | {rates} | {exact.mean():.0%} |", flush=True
                )
        print(
            "\n| Other columns | `mmd_test` | with `Gaussian()` | `hsic_test` on the label |\n"
            + "|---" * 4
            + "|"
        )
        for case in ALTERNATIVES:
            if arguments.only in f"power {case}" and (
                "wine" not in case or "KSTAT_DATA" in os.environ
            ):
                power = np.mean(
                    list(workers.map(run_alternative, [case] * 500, range(500))), axis=0
                )
                print(f"| {case} | " + " | ".join(f"{p:.2f}" for p in power) + " |", flush=True)


if __name__ == "__main__":
    main()
