"""Skeletons that causal-learn's PC finds with kstat's test, with KCI and with Fisher's z.

python benchmarks/discovery_study.py --runs 10 --rows 500
python benchmarks/discovery_study.py --sachs FOLDER_WITH_SACHS_CSV
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from causallearn.search.ConstraintBased.PC import pc

import kstat

LINKS = (lambda v: v, lambda v: np.tanh(2 * v), np.square, np.abs, lambda v: np.sin(2 * v))
SACHS_BASELINE = 853  # the rows of the first experimental condition


def simulate(rng, rows, nodes, edges, coded=()):
    """Each variable is normal noise plus a random function of each parent, of the same variance.

    Those in `coded` are then cut into two to five categories, whose codes have no order.
    """
    data, truth = rng.normal(size=(rows, nodes)), set()
    pairs = [(parent, child) for child in range(nodes) for parent in range(child)]
    chosen = [pairs[k] for k in np.sort(rng.choice(len(pairs), edges, replace=False))]
    for child, values in enumerate(data.T):
        for parent in (one for one, other in chosen if other == child):
            cause = data[:, parent]
            if parent in coded:
                effect = rng.normal(size=5)[cause.astype(int)]
            else:
                effect = rng.choice(LINKS)(cause / cause.std())
            values += rng.choice([-1, 1]) * (effect - effect.mean()) / effect.std()
            truth.add((parent, child))
        if child in coded:
            count = rng.integers(2, 6)
            values[:] = rng.permutation(count)[values.argsort().argsort() * count // rows]
    return data, truth


def read_sachs(folder):
    with open(folder / "sachs.csv") as cells, open(folder / "sachs_edges.csv") as edges:
        names, *rows = csv.reader(cells)
        truth = {tuple(sorted(map(names.index, edge))) for edge in list(csv.reader(edges))[1:]}
    return np.array(rows[:SACHS_BASELINE], float), truth


def skeleton(data, test, coded=(), alpha=0.05):
    options = {"rng": 0, "categorical": coded} if test == "kstat" else {}
    graph = pc(data, alpha, test, show_progress=False, **options).G.graph
    return {(int(i), int(j)) for i, j in np.argwhere(graph) if i < j}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--nodes", type=int, default=6)
    parser.add_argument("--edges", type=int, default=6)
    parser.add_argument("--mixed", action="store_true", help="every third variable is categorical")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tests", nargs="+", default=["kstat", "kci", "fisherz"])
    parser.add_argument("--sachs", type=Path)
    args = parser.parse_args()
    kstat.integrations.register_causal_learn()
    coded = range(0, args.nodes, 3) if args.mixed else ()
    shape = args.rows, args.nodes, args.edges, coded
    seeds = range(args.first_seed, args.first_seed + args.runs)
    cases = (
        [read_sachs(args.sachs)]
        if args.sachs
        else [simulate(np.random.default_rng(seed), *shape) for seed in seeds]
    )
    print("| Test | True edges found | Missed | False edges | Errors in each graph | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for test in args.tests:
        start = time.process_time()
        pairs = [(skeleton(data, test, coded), truth) for data, truth in cases]
        counts = np.array([[len(a & b), len(b - a), len(a - b)] for a, b in pairs])
        errors = " ".join(map(str, counts[:, 1:].sum(axis=1)))
        cells = test, *counts.sum(axis=0), errors, f"{time.process_time() - start:.1f}"
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
