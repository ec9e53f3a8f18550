"""Power against one-thread CPU seconds: kstat's methods beside goodpoints' tests.

Two normal samples of 16,384 rows and ten columns, with one mean shifted by .045. Every test gets
the same Gaussian kernel. Prints a Markdown table, and draws it if given --plot.
"""

import argparse
import time
from functools import partial

import numpy as np
from goodpoints import ctt
from threadpoolctl import threadpool_limits

import kstat
from kstat.kernels import Gaussian
from kstat.methods import Block, Nystrom
from kstat.nulls import Permutation

ROWS, COLUMNS, SHIFT = 16_384, 10, 0.045
SIGMA = 4.32  # the median distance
LAMBDA = SIGMA * 2**0.5  # goodpoints' kernel is exp(−r²/λ²)
QUICK = Permutation(199, bins=64)
SLOW = 0.15  # seconds: a test that takes longer gets --slow-runs


def draw(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, ROWS, COLUMNS))
    y[:, 0] += SHIFT
    return x, y


def ours(method, null, x, y, seed):
    result = kstat.mmd_test(x, y, kernel=Gaussian(SIGMA), method=method, null=null, rng=[seed, 1])
    return result.pvalue <= 0.05


def compress_then_test(g, x, y, seed):
    return ctt.ctt(x, y, g, lam=LAMBDA, null_seed=2 * seed, statistic_seed=2 * seed + 1).rejects


def random_features(count, x, y, seed):
    return ctt.rff(x, y, count, lam=LAMBDA, null_seed=2 * seed, statistic_seed=2 * seed + 1).rejects


FAMILIES = {
    "kstat Nystrom(rank)": {r: partial(ours, Nystrom(r), QUICK) for r in (4, 8, 16, 32, 128)},
    "kstat exact": {"exact": partial(ours, "exact", QUICK)},
    "kstat Block(size)": {b: partial(ours, Block(b), "auto") for b in (16, 256, 2048)},
    "kstat linear": {"linear": partial(ours, "linear", "auto")},
    "goodpoints Compress Then Test (g)": {g: partial(compress_then_test, g) for g in (0, 1, 2)},
    "goodpoints random features (count)": {r: partial(random_features, r) for r in (4, 16, 32)},
}


def measure(runs, slow_runs):
    """For each test, whether it rejected and how long it took on each of the same draws."""
    found = {(family, setting): [] for family, tests in FAMILIES.items() for setting in tests}
    for seed in range(runs):
        x, y = draw(seed)
        for (family, setting), so_far in found.items():
            if seed < slow_runs or np.median(so_far, axis=0)[1] < SLOW:
                start = time.process_time()
                rejected = FAMILIES[family][setting](x, y, seed)
                so_far.append((rejected, time.process_time() - start))
    return {key: np.array(results) for key, results in found.items()}


def plot(found, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    colours = ["#0072b2", "#000000", "#009e73", "#56b4e9", "#d55e00", "#cc79a7"]
    for (family, tests), colour in zip(FAMILIES.items(), colours, strict=True):
        results = [found[family, setting] for setting in tests]
        power = np.array([one[:, 0].mean() for one in results])
        seconds = [np.median(one[:, 1]) for one in results]
        errors = np.sqrt(power * (1 - power) / [len(one) for one in results])
        style = "o-" if family.startswith("kstat") else "s--"
        axes.errorbar(seconds, power, errors, fmt=style, color=colour, label=family, elinewidth=0.7)
        for setting, *place in zip(tests, seconds, power, strict=True):
            axes.annotate(setting, place, (6, -11), textcoords="offset points", color=colour)
    axes.axhline(0.05, color="grey", linewidth=0.7, linestyle=":")
    axes.set(xscale="log", ylim=(0, 1), xlabel="CPU seconds on one thread (median)")
    axes.set(ylabel="power at .05, ± one standard error")
    axes.set_title(f"{ROWS:,} + {ROWS:,} rows, d = {COLUMNS}, one mean shifted by {SHIFT}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--slow-runs", type=int, default=100)
    parser.add_argument("--plot", metavar="PATH")
    options = parser.parse_args()
    with threadpool_limits(1), kstat.options(threads=1):
        found = measure(options.runs, options.slow_runs)
    print("| Test | Setting | Power | Runs | CPU ms |\n|---|---|---|---|---|")
    for (family, setting), results in found.items():
        power, seconds = results[:, 0].mean(), np.median(results[:, 1])
        print(f"| {family} | {setting} | {power:.2f} | {len(results)} | {seconds * 1e3:.3g} |")
    if options.plot:
        plot(found, options.plot)
