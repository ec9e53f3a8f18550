"""The tests on each faster route: their level, and how far they move from the tiles' answer.

python benchmarks/routes_accuracy.py [--runs 1000] [--compared 5]
"""

import argparse

import numpy as np

import kstat
from kstat.gram import using_routes
from kstat.kernels import Distance

ROWS = 6000

# Each case gives the test, two independent draws of one distribution, and the kernel.
CASES = {
    "`mmd_test`, normal": (kstat.mmd_test, lambda g: g.normal(size=(2, ROWS // 2)), None),
    "`mmd_test`, `Distance`, lognormal": (
        kstat.mmd_test,
        lambda g: g.lognormal(size=(2, ROWS // 2)),
        Distance(),
    ),
    "`mmd_test`, six binary columns": (
        kstat.mmd_test,
        lambda g: g.random((2, ROWS // 2, 6)) < 0.3,
        None,
    ),
    "`hsic_test`, Cauchy": (kstat.hsic_test, lambda g: g.standard_cauchy((2, ROWS)), None),
    "`hsic_test`, `Distance`": (kstat.hsic_test, lambda g: g.normal(size=(2, ROWS)), Distance()),
}


def study(test, draw, kernel, runs, compared):
    results, gaps, routes = [], [], set()
    for run in range(runs):
        x, y = draw(np.random.default_rng([1, run]))
        with using_routes() as taken:
            results.append(test(x, y, kernel=kernel, method="exact", rng=run))
        routes.add(taken[-1])
        if run < compared:
            with using_routes("tiles"):
                plain = test(x, y, kernel=kernel, method="exact", rng=run)
            gaps.append(abs(results[-1].statistic - plain.statistic))
    spread = np.std([result.statistic for result in results])
    rate = np.mean([result.pvalue <= 0.05 for result in results])
    return ", ".join(sorted(routes)), f"{rate:.3f}", f"{max(gaps):.0e}", f"{spread:.0e}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--compared", type=int, default=5, help="runs repeated on the tiles")
    options = parser.parse_args()
    print("| Case | Route | Rejected at .05 | Largest gap to the tiles | Null spread |")
    print("|---|---|---|---|---|")
    for name, case in CASES.items():
        print(
            "|", " | ".join([name, *study(*case, options.runs, options.compared)]), "|", flush=True
        )
