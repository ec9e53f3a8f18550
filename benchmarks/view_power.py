"""The power of the default tests beside that of simple rivals.

KSTAT_DATA=folder python benchmarks/view_power.py [--runs 100] [--only TEXT] [--set-aside]

Each case is scaled so that its best rival has a power between .6 and .95. `--rescale` finds those
strengths anew, and writes them to view_strengths.json. Targets, for two samples and dependence:
mean power .25 and .15 above the best single rival's, and no case more than .25 below its best.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from view_cases import CHANGES, DEPENDENCES, LATER

import kstat
from kstat.kernels import Auto, Distance
from kstat.nulls import Permutation

STRENGTHS = Path(__file__).with_name("view_strengths.json")
FEW = Permutation(499)
WANTED = 0.78  # the best rival's power


def coded(frame):
    """Standardised numbers, with an indicator for each label."""
    values = pd.get_dummies(frame).to_numpy(float)
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-12)


def chi2(codes, m):
    table = np.array(
        [np.bincount(part, minlength=codes.max() + 1) for part in np.split(codes, [m])]
    )
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return ((table - expected) ** 2 / expected).sum(), max(table.shape[1] - 1, 1)


def each_column(test):
    """Bonferroni's rule, with χ² for the labels."""

    def rival(x, y, g):
        both, m = pd.concat([x, y]), len(x)
        numbers, labels = both.select_dtypes("number"), both.select_dtypes(exclude="number")
        found = [stats.chi2.sf(*chi2(pd.factorize(labels[k])[0], m)) for k in labels]
        return both.shape[1] * np.nanmin([*found, *test(numbers.to_numpy(), m)])

    return rival


def ks(values, m):
    order = values.argsort(axis=0)
    ordered, n = np.take_along_axis(values, order, 0), len(values) - m
    gaps = np.abs(np.where(order < m, 1 / m, -1 / n).cumsum(axis=0))[:-1]
    return stats.kstwobign.sf(
        (gaps * (ordered[1:] > ordered[:-1])).max(axis=0) / np.hypot(m**-0.5, n**-0.5)
    )


def t_test(values, m):
    return stats.ttest_ind(*np.split(values[:, np.ptp(values, axis=0) > 0], [m])).pvalue


def deciles(values, m):
    codes = (10 * (stats.rankdata(values, axis=0) - 1) / len(values)).astype(int)
    return stats.chi2.sf(*np.transpose([chi2(column, m) for column in codes.T]))


def energy(x, y, g):
    samples = np.split(coded(pd.concat([x, y])), [len(x)])
    return kstat.mmd_test(*samples, kernel=Distance(), null=FEW, rng=g).pvalue


def classifier(x, y, g):
    """Boosted trees on one half, and a rank test of their scores on the other."""
    values, labels = coded(pd.concat([x, y])), np.repeat([0, 1], [len(x), len(y)])
    model = HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, learning_rate=0.15, max_bins=32, min_samples_leaf=10
    )
    scores = model.fit(values[::2], labels[::2]).decision_function(values[1::2])
    parts = [scores[labels[1::2] == side] for side in (0, 1)]
    return stats.mannwhitneyu(*parts, alternative="less").pvalue


def spearman(x, y, g):
    a, b = (stats.zscore(stats.rankdata(coded(frame), axis=0)) for frame in (x, y))
    z = np.nanmax(np.abs(a.T @ b)) / np.sqrt(len(x))
    return 2 * stats.norm.sf(z) * a.shape[1] * b.shape[1]


def screen(x, y, g):
    return (found := kstat.screen.independence(x, y)).pvalue.min() * len(found)


def mmd(kernel, null=FEW):
    return lambda x, y, g: kstat.mmd_test(x, y, kernel=kernel, null=null, rng=g).pvalue


def hsic(kernel, prepare=lambda frame: frame):
    return lambda x, y, g: kstat.hsic_test(prepare(x), prepare(y), kernel=kernel, rng=g).pvalue


STUDIES = {
    "Change": (
        CHANGES,
        mmd(None, "auto"),
        {"KS": each_column(ks), "t": each_column(t_test), "χ²": each_column(deciles)}
        | {"energy": energy, "Auto": mmd(Auto()), "adaptive": mmd("adaptive"), "trees": classifier},
    ),
    "Dependence": (
        DEPENDENCES,
        hsic(None),
        {"Spearman": spearman, "dCor": hsic(Distance(), coded), "screen": screen}
        | {"Auto": hsic(Auto()), "adaptive": hsic("adaptive")},
    ),
}


def power(test, draw, strength, runs, seed=0):
    generators = (np.random.default_rng([seed, run]) for run in range(runs))
    return float(np.mean([test(*draw(g, strength), g) <= 0.05 for g in generators]))


def staircase(test, draw, strength, steps):
    """Robbins and Monro's search for the strength at which the test has the wanted power."""
    g, path = np.random.default_rng(1), []
    for step in range(steps):
        miss = WANTED - (test(*draw(g, strength), g) <= 0.05)
        path.append(strength := min(strength * np.exp(miss * 2.5 / (step + 4)), 3.0))
    return float(np.exp(np.log(path[steps // 2 :]).mean()))


def rescale(draw, rivals):
    strength = 2.0
    for rival in rivals.values():
        for _ in range(3):
            if power(rival, draw, strength, 8, seed=2) < 0.85:
                break
            strength = min(strength, staircase(rival, draw, strength * 0.6, 40))
    return round(strength, 4)


def report(title, names, strengths, runs):
    cases, ours, rivals = STUDIES[title]
    tests, found = {"default": ours, **rivals}, []
    print(f"\n| {title} | {' | '.join(tests)} |\n|{'---|' * (len(tests) + 1)}")
    for name in names:
        found.append([power(test, cases[name], strengths[name], runs) for test in tests.values()])
        print(f"| {name} | {' | '.join(f'{p:.2f}' for p in found[-1])} |", flush=True)
    powers = np.array(found)
    print(f"| mean | {' | '.join(f'{p:.2f}' for p in powers.mean(axis=0))} |")
    margin = powers[:, 0].mean() - powers[:, 1:].mean(axis=0).max()
    worst = (powers[:, 0] - powers[:, 1:].max(axis=1)).min()
    print(f"\nAbove the best single rival: {margin:+.2f}. Worst case: {worst:+.2f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", default="", help="text of a case")
    parser.add_argument("--set-aside", action="store_true")
    parser.add_argument("--rescale", action="store_true")
    arguments = parser.parse_args()
    strengths = json.loads(STRENGTHS.read_text())
    for title, (cases, _, rivals) in STUDIES.items():
        names = [name for name in cases if arguments.only in name]
        if arguments.rescale:
            for name in names:
                strengths[name] = rescale(cases[name], rivals)
                STRENGTHS.write_text(json.dumps(strengths, indent=0) + "\n")
        elif names := [
            n for n in names if (n in [*list(cases)[2::3], *LATER]) == arguments.set_aside
        ]:
            report(title, names, strengths, arguments.runs)


if __name__ == "__main__":
    main()
