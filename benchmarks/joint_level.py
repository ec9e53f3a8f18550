"""How often `dhsic_test` rejects a true null. Prints a Markdown table.

python benchmarks/joint_level.py --runs 200
"""

import argparse

import numpy as np

import kstat

CASES = {
    "independent: 3 normal": lambda g, n: g.normal(size=(3, n)),
    "independent: 5 Cauchy": lambda g, n: g.standard_cauchy((5, n)),
    "independent: 3 flags, 5%": lambda g, n: g.random((3, n)) < 0.05,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print("| Variables | Rows | Rejected at .05 | at .01 |\n|---|---|---|---|")
    g = np.random.default_rng(0)
    for name, draw in CASES.items():
        for n in (60, 300):
            found = np.array([kstat.dhsic_test(*draw(g, n), rng=g).pvalue for _ in range(runs)])
            rates = " | ".join(f"{(found <= level).mean():.3f}" for level in (0.05, 0.01))
            print(f"| {name} | {n} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
