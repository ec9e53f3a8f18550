"""What rounding costs on wide data: power at .05, and how far it moves MMD².

KSTAT_DATA=folder python benchmarks/rounding.py [--runs 100]
"""

import argparse
import dataclasses

import numpy as np
from view_cases import factors, real

import kstat
from kstat.kernels import Auto, Gaussian
from kstat.nulls import Permutation


def digits(g, n):
    return real("digits").to_numpy(float)[g.permutation(1700)[:n], :64] + g.random((n, 64))


def curve(g, n):
    return np.cos(g.random((n, 1)) * np.arange(1, 129) / 8)


# Pooled rows, and the share of a column's deviation by which the second half moves.
CASES = {
    "normal, d = 64, one column": (lambda g, n: g.normal(size=(n, 64)), 0.3 * np.eye(64)[0]),
    "normal, d = 384, all columns": (lambda g, n: g.normal(size=(n, 384)), 0.025),
    "12 factors, d = 200": (factors, 0.06),
    "sparse activations, d = 128": (lambda g, n: (g.normal(size=(n, 128)) - 1).clip(0) ** 2, None),
    "a curve, d = 128": (curve, 0.04),
    "digits with noise, d = 64": (digits, 0.04),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    print("| Case | `Auto` | rounded | moved | `Gaussian` | rounded | moved |\n" + "|---" * 7 + "|")
    for name, (draw, shift) in CASES.items():
        found = []
        for run in range(runs):
            x, y = np.split(draw(np.random.default_rng(run), 1000), 2)
            y = 1.25 * y if shift is None else y + shift * x.std(axis=0)
            auto, plain = Auto().rounded().fit(x, y), Gaussian().rounded().fit(x, y)
            for pair in [(dataclasses.replace(auto, step=0.0), auto), (plain.kernel, plain)]:
                a, b = (
                    kstat.mmd_test(x, y, kernel=k, null=Permutation(199), rng=run) for k in pair
                )
                moved = abs(a.statistic - b.statistic) / a.null_distribution.std()
                found.append([a.pvalue <= 0.05, b.pvalue <= 0.05, moved])
        means = np.reshape(found, (runs, 6)).mean(axis=0)
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in means)} |", flush=True)


if __name__ == "__main__":
    main()
