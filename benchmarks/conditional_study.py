"""Level and power of `conditional_test`, beside causal-learn's KCI and RCIT.

python benchmarks/conditional_study.py nulls --rows 200 --runs 500 --tests kstat kci rcit
python benchmarks/conditional_study.py designed-on unseen --rows 500 --runs 100 --shared 1

Each cell is the share of p-values at most .05, then at most .01. All tests see the same draws.
KCI and RCIT get category codes as numbers. `set-aside` needs the data sets in KSTAT_DATA.
"""

import argparse
import warnings

import conditional_cases as cases
import conditional_mechanisms as mechanisms
import numpy as np

import kstat

GROUPS = {
    "nulls": cases.NULLS,
    "harder": cases.HARDER,
    "jumps": cases.JUMPS,
    "dependent": cases.DEPENDENT,
    "designed-on": mechanisms.DESIGNED_ON,
    "set-aside": mechanisms.SET_ASIDE,
    "unseen": mechanisms.UNSEEN,
}
FIRST_SEED = 5000  # those below were seen while tuning


def ours(x, y, z, coded, seed=0):
    kernel = tuple(kstat.kernels.Auto(categorical=coded.get(name)) for name in "xyz")
    return kstat.conditional_test(x, y, z, kernel=kernel, rng=seed).pvalue


def peer(name, x, y, z):
    from causallearn.utils.cit import CIT

    data = np.column_stack([x, y, z]).astype(float)
    with warnings.catch_warnings(action="ignore"):
        return CIT(data, name)(0, 1, list(range(2, data.shape[1])))


def pvalues(test, case, rows, runs, shared):
    found = []
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        if case.__module__ == mechanisms.__name__:
            r = np.random.default_rng([rows, seed, *case.__name__.encode()])
            *data, codes = mechanisms.draw(case, r, rows, shared)
            coded = {"z": codes}
        else:
            data = case(np.random.default_rng([rows, seed]), rows)
            coded = cases.CATEGORICAL.get(case.__name__, {})
        np.random.seed(seed)  # noqa: NPY002  RCIT draws from the global state
        found.append(ours(*data, coded, seed) if test == "kstat" else peer(test, *data))
    return np.array(found)


def print_row(name, columns):
    cells = (f"{(p <= 0.05).mean():.3f}, {(p <= 0.01).mean():.3f}" for p in columns)
    print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--tests", nargs="+", choices=["kstat", "kci", "rcit"], default=["kstat"])
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    parser.add_argument(
        "--shared", type=float, default=0.0, help="a noise common to a random mechanism's x and y"
    )
    options = parser.parse_args()
    sizes = options.rows, options.runs, options.shared
    print(f"| {options.rows:,} rows, {options.runs:,} runs | " + " | ".join(options.tests) + " |")
    print("|---" * (1 + len(options.tests)) + "|")
    for group in options.groups:
        found = []
        for case in (case for case in GROUPS[group] if options.only in case.__name__):
            found.append([pvalues(test, case, *sizes) for test in options.tests])
            print_row(case.__name__, found[-1])
        if len(found) > 1:
            print_row(f"all {group}", np.concatenate(found, axis=1))


if __name__ == "__main__":
    main()
