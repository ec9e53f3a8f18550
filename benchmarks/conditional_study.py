"""Level and power of `conditional_test`, beside causal-learn's KCI and RCIT.

python benchmarks/conditional_study.py nulls --rows 200 --runs 500 --tests kstat kci rcit

Each cell is the share of p-values at most .05, then at most .01. All tests see the same draws.
KCI and RCIT get category codes as numbers.
"""

import argparse
import warnings

import conditional_cases as cases
import numpy as np

import kstat

GROUPS = {
    "nulls": cases.NULLS,
    "harder": cases.HARDER,
    "jumps": cases.JUMPS,
    "dependent": cases.DEPENDENT,
}
FIRST_SEED = 5000  # those below were seen while tuning


def ours(case, x, y, z, seed=0):
    coded = cases.CATEGORICAL.get(case.__name__, {})
    kernel = tuple(kstat.kernels.Auto(categorical=coded.get(name)) for name in "xyz")
    return kstat.conditional_test(x, y, z, kernel=kernel, rng=seed).pvalue


def peer(name, x, y, z):
    from causallearn.utils.cit import CIT

    data = np.column_stack([x, y, z]).astype(float)
    with warnings.catch_warnings(action="ignore"):
        return CIT(data, name)(0, 1, list(range(2, data.shape[1])))


def pvalues(test, case, rows, runs):
    found = []
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        data = case(np.random.default_rng([rows, seed]), rows)
        np.random.seed(seed)  # noqa: NPY002  RCIT draws from the global state
        found.append(ours(case, *data, seed) if test == "kstat" else peer(test, *data))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--tests", nargs="+", choices=["kstat", "kci", "rcit"], default=["kstat"])
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    options = parser.parse_args()
    print(f"| {options.rows:,} rows, {options.runs:,} runs | " + " | ".join(options.tests) + " |")
    print("|---" * (1 + len(options.tests)) + "|")
    for case in GROUPS[options.group]:
        if options.only in case.__name__:
            found = (pvalues(test, case, options.rows, options.runs) for test in options.tests)
            cells = (f"{(p <= 0.05).mean():.3f}, {(p <= 0.01).mean():.3f}" for p in found)
            print(f"| {case.__name__} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
