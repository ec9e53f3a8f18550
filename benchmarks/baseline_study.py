"""Level, power, far tail and effect sizes of `kstat.Baseline`.

KSTAT_DATA=folder python benchmarks/baseline_study.py level|series|power|tail|effects|detector
    [--runs N] [--set-aside]

The changes that are set aside are those of view_power.py.
"""

import argparse
import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
from dependent_rows import arma, table
from view_cases import CHANGES, LATER, WEATHER, mixed, real

import kstat

WINDOWS = (30, 100, 300, 1000, 3000, 10_000)


def show(*cells):
    print(
        "| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*cells):
    show(*cells)
    show(*["---"] * len(cells))


def rate(pvalues):
    return f"{np.mean(np.array(pvalues) <= 0.05):.3f} ({len(pvalues)})" if pvalues else ""


def level(arguments):
    """Random rows of a table against the others. Copies of a row count once."""
    tables = {name: real(name) for name in ("diamonds", "magic", "wine", "sachs", "digits")}
    tables["weather, with gaps"] = table("more/nyc_weather.csv.gz")[[*WEATHER, "wind_gust"]]
    tables["mixed"] = pd.DataFrame(mixed(np.random.default_rng(0), 30_000))
    header("Table", *(f"{n:,} rows" for n in WINDOWS))
    for name, frame in tables.items():
        g, found = np.random.default_rng(1), {n: [] for n in WINDOWS}
        m = min(len(frame) * 2 // 3, 12_000)
        for _ in range(arguments.runs // 50):
            order = g.permutation(len(frame))
            baseline = kstat.Baseline(frame.iloc[order[:m]], rng=g, nan_policy="keep")
            for n in (n for n in WINDOWS if n <= len(frame) - m):
                count = max(min(50, 15_000 // n, (len(frame) - m) // n), 1)
                rows = frame.iloc[g.permutation(order[m:])[: n * count]]
                found[n] += [*baseline.test_groups(rows, by=np.arange(count).repeat(n)).pvalue]
        show(name, *map(rate, found.values()))


def series(arguments):
    """Whole days dealt at random are a true null. One long stretch may be another season."""
    weather = table("more/nyc_weather.csv.gz").query("origin == 'JFK'")
    electricity = table("elec.csv.gz").iloc[17_424:, 1:6].to_numpy()
    weather = weather[["temp", "dewp", "humid", "wind_speed"]].ffill().to_numpy()
    tables = {
        "electricity, random days": (electricity, 48),
        "hourly weather, random days": (weather, 24),
        "electricity, one stretch": (electricity, np.inf),
        "hourly weather, one stretch": (weather, np.inf),
        "AR(.9), d = 3": (arma(np.random.default_rng(0), 30_000, d=3), np.inf),
    }
    header("Series", *(f"{n:,} rows" for n in WINDOWS))
    for name, (rows, day) in tables.items():
        g, rates = np.random.default_rng(1), []
        for n in WINDOWS:
            found, length = [], int(min(n, day))
            pieces, each = np.arange(len(rows)) // length, -(-n // length)
            count = np.clip(len(rows) // n // 10, 1, 10)
            while 2 * n < len(rows) and len(found) < arguments.runs // (1 + (n >= 3000)):
                windows = np.full(pieces[-1] + 1, -1)
                windows[g.choice(pieces[-1], count * each, False)] = np.arange(count).repeat(each)
                cut, by = windows[pieces] >= 0, windows[pieces]
                found += [
                    *kstat.Baseline(rows[~cut], rng=g).test_groups(rows[cut], by=by[cut]).pvalue
                ]
            rates.append(rate(found))
        show(name, *rates)


def power(arguments):
    """On 300 rows against 2,400; 1,400 for the digits. The strengths vary."""
    strengths = json.loads(Path(__file__).with_name("view_strengths.json").read_text())
    header("Change", "`Baseline`", "`mmd_test`")
    means = []
    for name, draw in CHANGES.items():
        is_aside = name in [*list(CHANGES)[2::3], *LATER]
        if is_aside != arguments.set_aside or "sizes" not in inspect.signature(draw).parameters:
            continue
        found = []
        for run in range(arguments.runs // (1 + 3 * ("1,000" in name and "mean" in name))):
            g = np.random.default_rng([3, run])
            x, y = draw(
                g, strengths[name] * g.uniform(0.3, 1), (1400 if "digits" in name else 2400, 300)
            )
            tests = kstat.Baseline(x, rng=g).test(y), kstat.mmd_test(x, y, null=FEW, rng=g)
            found.append([test.pvalue <= 0.05 for test in tests])
        means.append(np.mean(found, axis=0))
        show(name, *means[-1].tolist())
    show("mean", *np.mean(means, axis=0).tolist())


def tail(arguments):
    """True nulls of 200 rows against 10,000, and the false discovery rate with 100 changed."""
    header("Rows", "Groups", *(f"p ≤ {p:g}, over that" for p in LEVELS))
    for name, draw in {
        "normal, d = 50": lambda g, n: g.normal(size=(n, 50)),
        "lognormal and correlated, d = 5": lambda g, n: np.exp(
            g.normal(size=(n, 5)) + g.normal(size=(n, 1))
        ),
    }.items():
        g, found, false = np.random.default_rng(arguments.seed), [], []
        for _ in range(arguments.runs // 2000):
            rows, groups = draw(g, 420_000), np.arange(2100).repeat(200)
            rows[400_000:, 0] *= 2
            result = kstat.Baseline(draw(g, 10_000), rng=g).test_groups(rows, by=groups)
            found += [*result.pvalue[:2000]]
            false.append(np.mean(result.significant(0.05).group < 2000))
        show(name, f"{len(found):,}", *(f"{np.mean(np.array(found) <= p) / p:.2f}" for p in LEVELS))
        print(f"False discovery rate at .05: {np.mean(false):.3f}")


def effects(arguments):
    """Effect over δ as mean ± deviation, and the share of 95% intervals that hold δ."""
    header("Rows", "d", "δ", "`mmd_test`", "covers", "`Baseline`", "covers", "its column", "covers")
    for (m, n), d in [
        ((1000, 1000), 1),
        ((8000, 2000), 1),
        ((8000, 2000), 10),
        ((8000, 2000), 100),
    ]:
        found = {0.2: [], 0.5: [], 1.0: [], 3.0: []}
        for run in range(arguments.runs):
            g = np.random.default_rng(run)
            baseline = kstat.Baseline(x := g.normal(size=(m, d)))
            for delta, own in found.items():
                y = g.normal(size=(n, d)) + delta * np.eye(d)[0]
                a = kstat.mmd_test(
                    x, y, kernel=kstat.kernels.Auto(), null=kstat.nulls.Permutation(9)
                )
                b = baseline.test(y)
                each = [(r.effect_size, *r.effect_interval()) for r in (a, b)]
                own.append([*each, [b.columns[f"effect_{k}"][0] for k in ("size", "low", "high")]])
        for delta, own in found.items():
            cells = []
            for size, low, high in np.transpose(own, (1, 2, 0)) / delta:
                cells += [
                    f"{size.mean():.2f} ± {size.std():.2f}",
                    f"{np.mean((low <= 1) & (high >= 1)):.2f}",
                ]
            show(f"{m:,} + {n:,}", d, f"{delta:g}", *cells)


def detector(arguments):
    """Rows until the alarm on shuffled diamonds, after 1,000 unchanged ones."""
    changes = {
        "a new colour": ("color", lambda cells, g: "new"),
        "no colour": ("color", lambda cells, g: None),
        "30% of prices missing": ("price", lambda cells, g: cells.mask(g.random(len(cells)) < 0.3)),
    }
    header("Change", "Median delay", "Longest", "Column named first")
    for name, (column, edit) in changes.items():
        delays, named = [], []
        for run in range(arguments.runs):
            g = np.random.default_rng(run)
            rows = real("diamonds").sample(3000, random_state=g)
            later = rows[1000:].assign(**{column: edit(rows[column][1000:], g)})
            watcher = kstat.stream.ChangeDetector(nan_policy="keep", rng=g)
            alarm = watcher.update(rows[:1000]) or watcher.update(later)
            delays.append(alarm.row - 1000 if alarm else np.inf)
            named.append(bool(alarm) and alarm.columns[:1] == (column,))
        show(
            name, f"{np.median(delays):.0f}", f"{max(delays):.0f}", f"{sum(named)} of {len(named)}"
        )


FEW, LEVELS = kstat.nulls.Permutation(499), (0.05, 1e-2, 1e-3, 1e-4, 1e-5)
RUNS = {level: 1000, series: 100, power: 100, tail: 100_000, effects: 40, detector: 20}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[study.__name__ for study in RUNS])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set-aside", action="store_true")
    chosen = parser.parse_args()
    chosen.runs = chosen.runs or RUNS[globals()[chosen.study]]
    globals()[chosen.study](chosen)
