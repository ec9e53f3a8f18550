"""Draw the pictures in the docs: python examples/pictures.py docs/plots

Those of the manual come from running its pages, so they show what a reader gets.
"""

import doctest
import sys
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import kstat

DOCS = Path(__file__).parents[1] / "docs"
# The names of each page's pictures, in the order in which it draws them.
PAGES = {
    "tutorial.md": ["tutorial-witness", "tutorial-pairs"],
    "how-to/monitor.md": ["monitor-days"],
}


def patients(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    age, height, dose, noise = rng.normal(size=(4, rows))
    weight = 0.6 * height + 0.8 * noise
    columns = {
        "age": 50 + 12 * age,
        "height": 170 + 9 * height,
        "weight": 75 + 11 * weight,
        "pressure": 125 + 8 * age + 5 * weight + rng.normal(0, 8, rows),
        "dose": 40 + 10 * dose,
        "response": rng.normal(-(dose**2)),
        "pulse": rng.normal(70, 8, rows),
        "ward": rng.choice(["north", "south", "east"], rows),
    }
    return pd.DataFrame(columns)


def pictures() -> Iterator[tuple[str, Axes]]:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200))
    yield "null", kstat.plot.null_distribution(kstat.mmd_test(x, 1.3 * y, rng=0))
    yield "null-tail", kstat.plot.null_distribution(kstat.hsic_test(x, y + x**2))
    yield "witness-1", kstat.plot.witness(rng.normal(size=2000), rng.normal(0.3, 1.6, 2000))

    before, after = patients(rng, 400), patients(rng, 400)
    after["pulse"] += 7
    after["weight"] = 75 + 1.6 * (after["weight"] - 75)
    labels, two = ("before", "after"), ["pulse", "weight"]
    yield "witness-2", kstat.plot.witness(before[two], after[two], labels=labels)
    yield "witness-many", kstat.plot.witness(before, after, labels=labels)
    yield "findings", kstat.plot.findings(kstat.mmd_test(before, after, rng=0))
    yield "screen-pairs", kstat.plot.screen(kstat.screen.independence(before))
    yield "screen-columns", kstat.plot.screen(kstat.screen.two_sample(before, after))

    days, later = np.datetime64("2026-03-01") + np.arange(30).repeat(150), patients(rng, 4500)
    later["pulse"] += np.clip(np.arange(4500) / 150 - 17, 0, None)
    yield (
        "groups",
        kstat.plot.groups(kstat.Baseline(patients(rng, 5000)).test_groups(later, by=days)),
    )

    stream, results = kstat.stream.SequentialMMD(), []
    for x, y in rng.normal(size=(80, 2, 10)):
        stream.update(x, y + 0.3)
        results.append(stream.result())
    yield "evidence", kstat.plot.evidence(results)

    for page, names in PAGES.items():
        yield from zip(names, drawn_by(DOCS / page), strict=True)


def drawn_by(page: Path) -> Iterator[Axes]:
    """Run a page's examples, and yield each `ax` that they assign."""
    scope = {}
    for example in doctest.DocTestParser().get_examples(page.read_text(encoding="utf-8")):
        exec(example.source, scope)
        if "ax" in scope:
            yield scope.pop("ax")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    for name, _ in pictures():
        plt.savefig(folder / f"{name}.png", dpi=80)
        plt.close()
