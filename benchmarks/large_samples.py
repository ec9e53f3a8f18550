"""What the default test finds past the quadratic wall, and how often it rejects a true null.

"power" sets the default on a million rows each beside the exact test on 50,000. "level" runs true
nulls. Each prints a Markdown table.
"""

import argparse

import numpy as np

import kstat
from kstat.kernels import Auto, Distance, Gaussian, Linear
from kstat.methods import Nystrom


def cluster(g, n, place):
    x, y = g.standard_normal((2, n, 10))
    y[: n // 1000] = place + 0.05 * y[: n // 1000]
    return x, y


def categories(g, n, numeric):
    """Of 10,000 equally likely categories, half become rarer and half more common."""
    odds = np.resize([0.7, 1.3] if not numeric else [0.0, 2.0], 10_000) / 10_000
    labels = g.integers(0, 10_000, n), g.choice(10_000, n, p=odds)
    return [np.column_stack([one, g.standard_normal((n, numeric))]) for one in labels]


def wide(g, n):
    x, y = g.standard_normal((2, n, 768), "float32")
    y[:, 0] += 0.08
    return x, y


FAR = 3.0 * (-1) ** np.arange(10)
DIFFERENCES = {
    "cluster": ("a new cluster of 0.1%, d = 10", None, lambda g, n: cluster(g, n, FAR)),
    "narrow": (
        "a new cluster of 0.1% amid the rest, `Gaussian(0.5)`",
        Gaussian(0.5),
        lambda g, n: cluster(g, n, 0),
    ),
    "categories": (
        "10,000 categories, each 30% rarer or commoner",
        Auto(categorical=0),
        lambda g, n: categories(g, n, 0),
    ),
    "mixed": (
        "10,000 categories, half gone, beside 3 numbers",
        Auto(categorical=0),
        lambda g, n: categories(g, n, 3),
    ),
    "wide": ("d = 768, one mean shifted by .08", None, wide),
}


def power(names, runs, exact_runs):
    print("| Difference | Exact, 50,000 each | Default, a million each | What ran |")
    print("|---|---|---|---|")
    for name in names or DIFFERENCES:
        title, kernel, draw = DIFFERENCES[name]
        g, cells = np.random.default_rng(0), []
        for n, method, count in [(50_000, "exact", exact_runs), (1_000_000, "auto", runs)]:
            if not count:
                cells.append("not run")
                continue
            results = [
                kstat.mmd_test(*draw(g, n), kernel=kernel or Auto(), method=method, rng=g)
                for _ in range(count)
            ]
            pvalues = np.array([result.pvalue for result in results])
            cells.append(f"{(pvalues <= 0.05).sum()} of {count}; median p {np.median(pvalues):.2g}")
        ran, details = results[0].method, results[0].details
        if "rank" in details:
            rows = sum(details["block_rows"])
            ran = f"rank {details['rank']}, {details['blocks']} × {rows:,} rows in blocks"
        print(f"| {title} | {cells[0]} | {cells[1]} | {ran} |", flush=True)


def features(test, **options):
    return lambda x, y, g: test(x, y, method=Nystrom(12), rng=g, **options)


N = 6000
MMD = features(kstat.mmd_test, null=kstat.nulls.Permutation(999, bins=64))
HSIC = features(kstat.hsic_test)
NULLS = {
    "MMD, one sample sorted": (MMD, lambda g: (np.sort(g.normal(size=N)), g.normal(size=N))),
    "MMD, 20 against 12,000, Cauchy": (
        MMD,
        lambda g: np.split(g.standard_cauchy((12_020, 2)), [20]),
    ),
    "MMD, `Spectral`, d = 5": (
        features(kstat.mmd_test, null="spectral"),
        lambda g: g.normal(size=(2, N, 5)),
    ),
    "HSIC, d = 5 and 5": (HSIC, lambda g: g.normal(size=(2, N, 5))),
    "HSIC, two flags of 10%": (HSIC, lambda g: g.random((2, N)) < 0.1),
    "HSIC, two flags of 1%": (HSIC, lambda g: g.random((2, N)) < 0.01),
    "HSIC, lognormal, `Linear`": (
        features(kstat.hsic_test, kernel=Linear()),
        lambda g: g.lognormal(size=(2, N)),
    ),
    "HSIC, Cauchy, `Distance`": (
        features(kstat.hsic_test, kernel=Distance()),
        lambda g: g.standard_cauchy((2, N)),
    ),
}


def level(runs):
    print("| True null | At .05 | At .01 | Runs with an exact level |\n|---|---|---|---|")
    for title, (test, draw) in NULLS.items():
        g = np.random.default_rng(0)
        results = [test(*draw(g), g) for _ in range(runs)]
        pvalues = np.array([result.pvalue for result in results])
        exact = sum(result.exact_level for result in results)
        rates = " | ".join(f"{(pvalues <= alpha).mean():.3f}" for alpha in (0.05, 0.01))
        print(f"| {title} | {rates} | {exact} of {runs} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["power", "level"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--exact-runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=DIFFERENCES)
    options = parser.parse_args()
    if options.study == "power":
        power(options.only, options.runs, options.exact_runs)
    else:
        level(options.runs)
