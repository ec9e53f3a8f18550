"""The level of the linear and block tests, with few blocks and on awkward data.

python benchmarks/block_calibration.py [--runs 2000] [--only TEXT]
"""

import argparse

import numpy as np

import kstat
from kstat.kernels import Distance, Gaussian
from kstat.methods import Block


def normal(m, n, d):
    return lambda g: (g.normal(size=(m, d)), g.normal(size=(n, d)))


def flags(m, n, rate):
    return lambda g: (g.random(m) < rate, g.random(n) < rate)


def ordered(g):
    return np.sort(g.normal(size=256)), np.sort(g.normal(size=700))


def heavy(g):
    return g.standard_t(1.5, size=(2, 256))


ONE, NARROW = Gaussian(1.0), Gaussian(0.4)
CASES = [
    ("mmd", "linear", "20 + 20 rows", normal(20, 20, 2), ONE),
    ("mmd", "linear", "sorted, 256 + 700", ordered, ONE),
    ("mmd", "linear", "a flag in 10% of 400 + 400", flags(400, 400, 0.1), ONE),
    ("mmd", Block(64), "one block, d = 1", normal(64, 64, 1), ONE),
    ("mmd", Block(32), "two blocks, d = 10", normal(64, 64, 10), Gaussian(4.0)),
    ("mmd", Block(2), "20 blocks", normal(40, 40, 2), ONE),
    ("mmd", Block(8), "100 blocks", normal(800, 800, 2), ONE),
    ("mmd", Block(32), "sorted, 256 + 700", ordered, ONE),
    ("mmd", Block(64), "a flag in 3% of 128 + 128", flags(128, 128, 0.03), ONE),
    ("mmd", Block(16), "a flag in 2% of 320 + 2,000", flags(320, 2000, 0.02), ONE),
    ("mmd", Block(16), "narrow kernel, d = 10, 16 + 128", normal(16, 128, 10), NARROW),
    ("mmd", Block(32), "heavy tails, `Distance()`", heavy, Distance()),
    ("mmd", Block(256), "one block, d = 10", normal(256, 256, 10), Gaussian(4.0)),
    ("mmd", Block(256), "a flag in 2% of 512 + 512", flags(512, 512, 0.02), ONE),
    ("hsic", Block(256), "one block, d = 2", normal(256, 256, 2), ONE),
    ("hsic", Block(64), "one block, d = 1", normal(64, 64, 1), ONE),
    ("hsic", Block(4), "25 blocks", normal(100, 100, 1), ONE),
    ("hsic", Block(32), "30 blocks, d = 3", normal(960, 960, 3), Gaussian(2.0)),
    ("hsic", Block(64), "flags in 5% of 256", flags(256, 256, 0.05), ONE),
    ("hsic", Block(64), "narrow kernel, d = 5, two blocks", normal(128, 128, 5), NARROW),
    ("hsic", Block(32), "heavy tails, `Distance()`", heavy, Distance()),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    print("| Test | Method | Null case | At .05 | At .01 | At .001 |\n" + "|---" * 6 + "|")
    for name, method, case, draw, kernel in CASES:
        if arguments.only in f"{name} {method} {case}":
            test, g = getattr(kstat, f"{name}_test"), np.random.default_rng(0)
            results = (
                test(*draw(g), kernel=kernel, method=method, rng=g) for _ in range(arguments.runs)
            )
            pvalues = np.array([result.pvalue for result in results])
            rates = " | ".join(f"{(pvalues <= level).mean():.4f}" for level in (0.05, 0.01, 0.001))
            print(f"| {name.upper()} | `{method}` | {case} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
