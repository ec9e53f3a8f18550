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


def simulate(rng, rows, nodes, edges):
    """Each variable is normal noise plus a random function of each parent, of the same variance."""
    data, truth = rng.normal(size=(rows, nodes)), set()
    pairs = [(parent, child) for child in range(nodes) for parent in range(child)]
    for k in np.sort(rng.choice(len(pairs), edges, replace=False)):
        parent, child = pairs[k]
        effect = rng.choice(LINKS)(data[:, parent] / data[:, parent].std())
        data[:, child] += rng.choice([-1, 1]) * (effect - effect.mean()) / effect.std()
        truth.add((parent, child))
    return data, truth


def read_sachs(folder):
    with open(folder / "sachs.csv") as cells, open(folder / "sachs_edges.csv") as edges:
        names, *rows = csv.reader(cells)
        truth = {tuple(sorted(map(names.index, edge))) for edge in list(csv.reader(edges))[1:]}
    return np.array(rows[:SACHS_BASELINE], float), truth


def skeleton(data, test, alpha=0.05):
    seeded = {"rng": 0} if test == "kstat" else {}
    graph = pc(data, alpha, test, show_progress=False, **seeded).G.graph
    return {(int(i), int(j)) for i, j in np.argwhere(graph) if i < j}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--nodes", type=int, default=6)
    parser.add_argument("--edges", type=int, default=6)
    parser.add_argument("--tests", nargs="+", default=["kstat", "kci", "fisherz"])
    parser.add_argument("--sachs", type=Path)
    args = parser.parse_args()
    kstat.integrations.register_causal_learn()
    shape = args.rows, args.nodes, args.edges
    cases = (
        [read_sachs(args.sachs)]
        if args.sachs
        else [simulate(np.random.default_rng(run), *shape) for run in range(args.runs)]
    )
    print("| Test | True edges found | Missed | False edges | Errors in each graph | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for test in args.tests:
        start = time.process_time()
        pairs = [(skeleton(data, test), truth) for data, truth in cases]
        counts = np.array([[len(a & b), len(b - a), len(a - b)] for a, b in pairs])
        errors = " ".join(map(str, counts[:, 1:].sum(axis=1)))
        cells = test, *counts.sum(axis=0), errors, f"{time.process_time() - start:.1f}"
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
