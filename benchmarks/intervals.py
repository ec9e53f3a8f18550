"""How often the 95% interval of `mmd_test` covers the true MMD².

python benchmarks/intervals.py [--runs 2000] [--only TEXT]
"""

import argparse
import itertools

import numpy as np

import kstat
from kstat.kernels import Gaussian
from kstat.nulls import Permutation

# Sizes, columns, and the last sample's shift (of one column) and scale (of all).
CASES = {
    "faint shift, 200 + 200, d = 1": ((200, 200), 1, 0.15, 1),
    "small shift, 200 + 200, d = 1": ((200, 200), 1, 0.3, 1),
    "large shift, 200 + 200, d = 1": ((200, 200), 1, 1, 1),
    "apart, 200 + 200, d = 2": ((200, 200), 2, 6, 1),
    "shift, 30 + 30, d = 2": ((30, 30), 2, 1, 1),
    "shift, 20 + 1,000, d = 3": ((20, 1000), 3, 1, 1),
    "scale, 300 + 500, d = 5": ((300, 500), 5, 0, 1.2),
    "shift, 500 + 500, d = 50": ((500, 500), 50, 0.5, 1),
    "faint shift, 2,000 + 2,000, d = 10": ((2000, 2000), 10, 0.1, 1),
    "shift, 2,000 + 2,000, d = 10": ((2000, 2000), 10, 0.5, 1),
    "three samples of 150, d = 2": ((150, 150, 150), 2, 0.5, 1),
}


def normal_mmd2(bandwidth, d, shift, scale):
    """Between N(0, I) and N(shift·e₁, scale²·I), under `Gaussian(bandwidth)`."""

    def mean(variance, gap):
        total = bandwidth**2 + variance
        return (bandwidth**2 / total) ** (d / 2) * np.exp(-(gap**2) / (2 * total))

    return mean(2, 0) + mean(2 * scale**2, 0) - 2 * mean(1 + scale**2, shift)


def normal_case(g, sizes, d, shift, scale):
    samples = [g.normal(size=(n, d)) for n in sizes]
    samples[-1] = scale * samples[-1] + shift * np.eye(d)[0]
    kernel = Gaussian().fit(*(sample[:100] for sample in samples))
    result = kstat.mmd_test(*samples, kernel=kernel, null=Permutation(99), rng=g)
    share = sizes[-1] * sum(sizes[:-1]) / sum(a * b for a, b in itertools.combinations(sizes, 2))
    return result, share * normal_mmd2(kernel.bandwidth, d, shift, scale)


def counts_case(g, kernel):
    """Counts take few values, so the true MMD² under any fitted kernel is a finite sum."""
    from scipy.stats import poisson

    x, y = g.poisson(3.0, 400), g.poisson(3.7, 400)
    result = kstat.mmd_test(x, y, kernel=kernel, null=Permutation(99), rng=g)
    values = np.arange(30)
    gap = poisson.pmf(values, 3.0) - poisson.pmf(values, 3.7)
    return result, gap @ kstat.reference.gram(values, kernel=result.kernel) @ gap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    arguments = parser.parse_args()
    cases = {name: (normal_case, *case) for name, case in CASES.items()}
    cases["Poisson counts, 400 + 400, default kernel"] = (counts_case, None)
    print("| Case | Power | Covers | Too low | Too high |\n" + "|---" * 5 + "|")
    for name, (run, *case) in cases.items():
        if arguments.only in name:
            g, found = np.random.default_rng(0), []
            for _ in range(arguments.runs):
                result, truth = run(g, *case)
                low, high = result.confidence_interval()
                found.append(
                    [result.pvalue <= 0.05, low <= truth <= high, high < truth, low > truth]
                )
            print(
                f"| {name} | " + " | ".join(f"{v:.3f}" for v in np.mean(found, 0)) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
