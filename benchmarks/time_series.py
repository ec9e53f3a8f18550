"""Level and power of the named time-series nulls with one kernel, on AR(1) series.

python benchmarks/time_series.py [--runs 1000] [--only TEXT]
"""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter

import kstat
from kstat.kernels import Auto
from kstat.nulls import BlockPermutation, Shift, WildBootstrap


def series(g, n, coefficient=0.9, d=1):
    """Stationary, with unit variance."""
    noise = g.normal(size=(n + 500, d)) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise, axis=0)[500:]


def independent(*settings):
    return lambda g: (series(g, *settings), series(g, *settings))


def coupled(n, coefficient, strength):
    def draw(g):
        x, y = independent(n, coefficient)(g)
        return x, y + strength * x

    return draw


TRUE_NULLS = {
    "100 rows": independent(100),
    "200 rows": independent(200),
    "500 rows": independent(500),
    "1,000 rows": independent(1000),
    "500 rows, 10 columns": independent(500, 0.9, 10),
    "500 rows, coefficient 0": independent(500, 0.0),
    "500 rows, coefficient −.9": independent(500, -0.9),
    "500 rows, coefficient .97": independent(500, 0.97),
}
STUDIES = {
    "hsic_test": (
        {"`Shift`": Shift(), "`WildBootstrap`": WildBootstrap(499)},
        {
            "power: 200 rows, y + .8x": coupled(200, 0.9, 0.8),
            "power: 500 rows, y + .4x": coupled(500, 0.9, 0.4),
            "power: 500 rows, coefficient 0, y + .15x": coupled(500, 0.0, 0.15),
        },
    ),
    "mmd_test": (
        {"`BlockPermutation`": BlockPermutation(499)},
        {
            "300 and 1,500 rows": lambda g: (series(g, 300), series(g, 1500)),
            "500 rows, coefficients .9 and 0": lambda g: (series(g, 500), series(g, 500, 0.0)),
            "power: 500 rows, y + .8": lambda g: (series(g, 500), series(g, 500) + 0.8),
            "power: 500 rows, coefficient 0, y + .2": lambda g: g.normal(
                [[0], [0.2]], size=(2, 500)
            ),
        },
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose test or name has this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # runs that warn of a short series count too
    for test, (nulls, more) in STUDIES.items():
        print(f"\n| `{test}` | " + " | ".join(nulls) + " |\n" + "|---" * (len(nulls) + 1) + "|")
        for name, draw in (TRUE_NULLS | more).items():
            if arguments.only in f"{test} {name}":
                g, run = np.random.default_rng(0), getattr(kstat, test)
                pvalues = [
                    [run(*pair, kernel=Auto(), null=null, rng=g).pvalue for null in nulls.values()]
                    for pair in (draw(g) for _ in range(arguments.runs))
                ]
                rates = np.mean(np.array(pvalues) <= 0.05, axis=0)
                print(f"| {name} | " + " | ".join(f"{r:.3f}" for r in rates) + " |", flush=True)


if __name__ == "__main__":
    main()
