"""How often the screens reject a true null, far into the tail. Prints a Markdown table.

    python benchmarks/screen_level.py --runs 1000000

Pairs of independent columns within one table are pairwise independent tests, given the margins.
"""

import argparse
import math

import numpy as np

import kstat
from kstat.kernels import Linear

LEVELS = (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
PAIRED_COLUMNS = 700
SAMPLE_CELLS = 2_000_000


def normal(g, size):
    return g.normal(size=size)


def cauchy(g, size):
    return g.standard_cauchy(size)


def flags(share):
    return lambda g, size: (g.random(size) < share) * 1.0


def sparse(share):
    return lambda g, size: (g.random(size) < share) * g.lognormal(0, 2, size)


def zipf(g, size):
    return np.minimum(g.zipf(2.0, size), 30)


def categories(count):
    return lambda g, size: g.integers(count, size=size)


def holes(g, size):
    return np.where(g.random(size) < 0.4, np.nan, g.normal(size=size))


def mixed(g, size):
    kinds = [normal, flags(0.5), flags(0.02), sparse(0.01), sparse(0.2), zipf]
    return np.column_stack([kinds[k % 6](g, size[0]) for k in range(size[1])])


# Name, rows, draw, options. A pair of sizes is a two-sample screen.
CASES = [
    ("normal", 1000, normal, {}),
    ("normal", 100, normal, {}),
    ("normal", 20, normal, {}),
    ("normal", 8, normal, {}),
    ("Cauchy, `Linear()`", 200, cauchy, {"kernel": Linear()}),
    ("flags, 50%", 40, flags(0.5), {}),
    ("flags, 10%", 1000, flags(0.1), {}),
    ("flags, 1%", 1000, flags(0.01), {}),
    ("95% zeros, else lognormal", 1000, sparse(0.05), {}),
    ("Zipf categories", 500, zipf, {"categorical": True}),
    ("40 categories", 100, categories(40), {"categorical": True}),
    ("normal, 40% missing", 200, holes, {"nan_policy": "omit"}),
    ("six kinds mixed", 500, mixed, {}),
    ("normal", (100, 100), normal, {}),
    ("normal", (10, 500), normal, {}),
    ("flags, 5%", (20, 400), flags(0.05), {}),
    ("Zipf categories", (20, 400), zipf, {"categorical": True}),
    ("200 categories", (40, 400), categories(200), {"categorical": True}),
]


def pvalues(g, rows, draw, options, wanted):
    options = dict(options)
    if isinstance(rows, int):
        width = min(PAIRED_COLUMNS, math.ceil(math.sqrt(2 * wanted)) + 1)
    else:
        width = min(SAMPLE_CELLS // sum(rows), wanted)
    values = draw(g, (np.sum(rows), width))
    if options.pop("categorical", False):
        values = values.astype(np.int64).astype("U20")
    if isinstance(rows, int):
        return kstat.screen.independence(values, **options).pvalue
    return kstat.screen.two_sample(*np.split(values, rows[:1]), **options).pvalue


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="tests in each row, at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(CASES)), help="from 0")
    arguments = parser.parse_args()
    print("| Columns | Rows | Tests | " + " | ".join(f"{level:g}" for level in LEVELS) + " |")
    print("|---" * (3 + len(LEVELS)) + "|")
    for number in arguments.rows:
        name, rows, draw, options = CASES[number]
        g, found = np.random.default_rng([arguments.seed, number]), np.zeros(0)
        while len(found) < arguments.runs:
            found = np.append(found, pvalues(g, rows, draw, options, arguments.runs - len(found)))
        counts = [int((found <= level).sum()) for level in LEVELS]
        cells = [
            f"{count / (level * len(found)):.2f}" + f" ({count})" * (level * len(found) < 50)
            for count, level in zip(counts, LEVELS, strict=True)
        ]
        sizes = rows if isinstance(rows, int) else " + ".join(map(str, rows))
        print(f"| {name} | {sizes} | {len(found):,} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
