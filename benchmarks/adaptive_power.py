"""Power of kernel="adaptive" beside `Auto()`, and the published power of its peers.

python benchmarks/adaptive_power.py [--runs 1000] [--only TEXT]

`Auto()` gets a quarter of the runs.
The peers' rates are those stored in the antoninschrab/mmdfuse-paper repository (MMDAgg, 200 runs)
and antoninschrab/agginc-paper (HSICAgg on all pairs, 100 runs).
"""

import argparse
import functools

import numpy as np

import kstat
from kstat.kernels import Auto
from kstat.nulls import Permutation


def mixture(g, n, deviation):
    """Four unit Gaussians at (±20, ±20); in y, one has another standard deviation."""
    centres, noise = g.choice([-20.0, 20.0], size=(2, n, 2)), g.normal(size=(2, n, 2))
    noise[1, (centres[1] > 0).all(axis=1)] *= deviation
    return centres + noise


def perturbed_rows(g, n, d, amplitude):
    """The uniform density on the unit cube, plus smooth bumps of random sign."""
    signs, rows = g.choice([-1, 1], size=(2,) * d), g.random((4 * n, d))
    quarters, within = np.divmod(4 * rows, 1)
    bumps = (-1) ** quarters * np.exp(1 - 1 / np.maximum(4 * within * (1 - within), 1e-9))
    density = 1 + amplitude * signs[tuple((quarters // 2).astype(int).T)] * bumps.prod(axis=1)
    return rows[g.random(4 * n) * (1 + amplitude) < density][:n]


def perturbed(g, d, amplitude):
    return g.random((500, d)), perturbed_rows(g, 500, d, amplitude)


def dependent(g, n, amplitude):
    return perturbed_rows(g, n, 2, amplitude).T


def shifted(g):
    return g.normal(size=(500, 5)), g.normal([0.22, 0, 0, 0, 0], size=(500, 5))


def cases():
    mmd = functools.partial(kstat.mmd_test, null=Permutation(499))
    for s, peer in zip((1, 1.4, 1.6, 1.8, 2), (0.05, 0.25, 0.675, 0.91, 0.945), strict=True):
        yield f"mixture, n = 500, σ = {s}", peer, mmd, mixture, (500, s)
    for n, peer in zip((1000, 2000, 3000), (0.385, 0.785, 0.99), strict=True):
        yield f"mixture, n = {n:,}, σ = 1.3", peer, mmd, mixture, (n, 1.3)
    for a, peer in zip((0.2, 0.3, 0.4, 0.5), (0.21, 0.605, 0.88, 0.985), strict=True):
        yield f"perturbed, d = 1, a = {a}", peer, mmd, perturbed, (1, a)
    for a, peer in zip((0.4, 0.6, 0.8, 1), (0.145, 0.395, 0.83, 0.99), strict=True):
        yield f"perturbed, d = 2, a = {a}", peer, mmd, perturbed, (2, a)
    yield "normal, d = 5, one mean shifted", None, mmd, shifted, ()
    yield "independent, n = 400", 0.05, kstat.hsic_test, dependent, (400, 0)
    for n, peer in zip(range(200, 1001, 200), (0.08, 0.23, 0.37, 0.59, 0.75), strict=True):
        yield f"dependent, n = {n:,}", peer, kstat.hsic_test, dependent, (n, 0.5)


def power(test, kernel, draw, settings, runs):
    g = np.random.default_rng(0)
    pvalues = [test(*draw(g, *settings), kernel=kernel, rng=g).pvalue for _ in range(runs)]
    return np.mean(np.array(pvalues) <= 0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    arguments = parser.parse_args()
    print("| Case | adaptive | `Auto()` | peer |\n" + "|---" * 4 + "|")
    for name, peer, test, draw, settings in cases():
        if arguments.only in name:
            ours = power(test, "adaptive", draw, settings, arguments.runs)
            plain = power(test, Auto(), draw, settings, arguments.runs // 4)
            print(f"| {name} | {ours:.3f} | {plain:.3f} | {peer or ''} |", flush=True)


if __name__ == "__main__":
    main()
