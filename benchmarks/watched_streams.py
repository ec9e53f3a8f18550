"""The streams that may be watched: false alarms, power and delay, over many draws.

python benchmarks/watched_streams.py [--runs 200] [--only betting|alarms|delay]
"""

import argparse
import itertools

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.distance import cdist, pdist

from kstat.stream import ChangeDetector, SequentialHSIC, SequentialMMD

BETTING = {
    "null: normal, d = 3": lambda g, n: g.normal(size=(2, n, 3)),
    "null: a flag in 5%": lambda g, n: g.random((2, n)) < 0.05,
    "y = 0.2·x + 0.2 + noise, d = 3": lambda g, n: (
        x := g.normal(size=(n, 3)),
        0.2 * x + 0.2 + g.normal(size=(n, 3)),
    ),
}


def autoregressive(rho, d):
    return lambda g, n: lfilter([1], [1, -rho], g.normal(size=(n + 200, d)), axis=0)[200:]


STREAMS = {
    "normal, d = 1": autoregressive(0, 1),
    "normal, d = 10": autoregressive(0, 10),
    "Cauchy, d = 2": lambda g, n: g.standard_cauchy((n, 2)),
    "a flag in 0.5%": lambda g, n: g.random(n) < 0.005,
    "AR(1), 0.5, d = 3": autoregressive(0.5, 3),
    "AR(1), 0.9, d = 1": autoregressive(0.9, 1),
}
CHANGES = {
    "one mean by 1": lambda x: x + np.eye(1, x.shape[1]),
    "all means by 0.25": lambda x: x + 0.25,
    "all means by 1": lambda x: x + 1,
    "scale by 1.5": lambda x: 1.5 * x,
}


def betting(runs):
    """A p-value never rises, so the last of 1,000 readings says whether any rejected."""
    print(
        "| Test | Case | Ever ≤ .05 in 10,000 rows | Median rows until then |\n" + "|---" * 4 + "|"
    )
    for make, (case, draw) in itertools.product((SequentialMMD, SequentialHSIC), BETTING.items()):
        g, stops, null = np.random.default_rng(0), [], case.startswith("null")
        batch = 10_000 if null else 20
        for _ in range(runs if null else runs // 5):
            test = make()
            while test.rows_seen[0] < 10_000 and test.result().pvalue > 0.05:
                test.update(*draw(g, batch))
            stops.append(test.rows_seen[0] if test.result().pvalue <= 0.05 else np.inf)
        rows = "" if null else f"{np.median(stops):,.0f}"
        print(
            f"| `{make.__name__}` | {case} | {np.isfinite(stops).mean():.3f} | {rows} |", flush=True
        )


def mean_run(rows, horizon):
    """Rows watched for each false alarm. Cutting runs short makes this an underestimate."""
    rows = np.array(rows)
    return np.minimum(rows, horizon).sum() / max(np.isfinite(rows).sum(), 1)


def first_alarm(reference, x, run_length):
    alarm = ChangeDetector(run_length, reference=reference).update(x)
    return alarm.row if alarm else np.inf


def alarms(runs):
    settings = [(1000, 256), (1000, 4000), (10_000, 4000)]
    titles = " | ".join(f"{asked:,} asked, reference {rows:,}" for asked, rows in settings)
    print(f"| Stream | {titles} |\n" + "|---" * 4 + "|")
    for case, draw in STREAMS.items():
        g, cells = np.random.default_rng(0), []
        for asked, rows in settings:
            draws = (draw(g, rows + 4 * asked) for _ in range(runs if asked < 5000 else runs // 4))
            found = [first_alarm(x[:rows], x[rows:], asked) for x in draws]
            cells.append(f"{mean_run(found, 4 * asked):,.0f} ({np.isfinite(found).sum()})")
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


def sliding_mmd(reference, x, windows):
    """[window, row]: the unbiased MMD² of the latest rows against the reference; median σ."""
    rate = -0.5 / np.median(pdist(reference[:500], "sqeuclidean"))
    constant = np.exp(rate * pdist(reference, "sqeuclidean")).mean()
    across = np.exp(rate * cdist(x, reference, "sqeuclidean")).mean(axis=1)
    found = np.full((len(windows), len(x)), -np.inf)
    lags = range(1, max(windows))
    near = [np.exp(rate * ((x[lag:] - x[:-lag]) ** 2).sum(axis=1)) for lag in lags]
    totals = [np.r_[0, np.cumsum(values)] for values in (across, *near)]
    for row, w in zip(found, windows, strict=True):
        means = [total[w - lag :] - total[: -(w - lag)] for lag, total in enumerate(totals[:w])]
        row[w - 1 :] = constant - 2 * means[0] / w + sum(means[1:]) * 2 / (w * (w - 1))
    return found


def first_above(values, threshold):
    return np.argmax(values > threshold) + 1 if values.max() > threshold else np.inf


def delay(runs, d=5, horizon=4000, windows=(25, 100), change=200):
    g, ours, peer = np.random.default_rng(0), [], []
    for _ in range(runs):
        reference, x = g.normal(size=(1000, d)), g.normal(size=(horizon, d))
        ours.append(first_alarm(reference, x, 1000))
        peer.append(np.maximum.accumulate(sliding_mmd(reference, x, windows), axis=1))
    target, thresholds = mean_run(ours, horizon), []
    for paths in np.array(peer).transpose(1, 0, 2):
        # The highest threshold at which the window has at least as many false alarms as we do.
        levels = np.sort(paths[:, -1])[::-1]
        lengths = (mean_run([first_above(p, level) for p in paths], horizon) for level in levels)
        thresholds.append(next(h for h, n in zip(levels, lengths, strict=True) if n <= target))
    titles = " | ".join(f"Window of {w}" for w in windows)
    print(f"| Change, at a mean run of {target:,.0f} | `ChangeDetector` | {titles} |")
    print("|---" * (2 + len(windows)) + "|")
    for case, alter in CHANGES.items():
        found = []
        for _ in range(runs):
            reference, x = g.normal(size=(1000, d)), g.normal(size=(change + 1000, d))
            x[change:] = alter(x[change:])
            paths = zip(sliding_mmd(reference, x, windows), thresholds, strict=True)
            found.append([first_alarm(reference, x, 1000), *(first_above(*p) for p in paths)])
        delays = np.minimum(np.array(found).T - change, 1000)
        print(
            f"| {case} | " + " | ".join(f"{v[v > 0].mean():.1f}" for v in delays) + " |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    for study in (betting, alarms, delay):
        if arguments.only in study.__name__:
            study(arguments.runs)
            print()


if __name__ == "__main__":
    main()
