"""How often `smallest_rkhs` finds the true band limit. Prints a Markdown table."""

import argparse

import numpy as np

from kstat.embedding import KernelMean
from kstat.kernels import Sinc
from kstat.selection import smallest_rkhs

LIMITS = 1.0, 1.5, 2.0, 2.5, 3.0


def sincs(count):
    def draw(g, x, side, limit):
        centres = g.uniform(0, side, (count, x.shape[1]))
        return KernelMean(centres, kernel=Sinc(limit), weights=g.normal(size=count))(x)

    return draw


def waves(g, x, side, limit):
    """Equal amplitudes, with one frequency just inside the band."""
    frequencies = g.uniform(-limit, limit, (x.shape[1], 4))
    frequencies[0, 0] = 0.95 * limit
    return np.cos(x @ frequencies + g.uniform(0, 2 * np.pi, 4)).sum(axis=1)


SIGNALS = {"200 sincs": sincs(200), "5 sincs": sincs(5), "4 waves": waves}
CASES = [  # signal, dimension, side of the region, points, noise, share of the runs
    *(("200 sincs", 1, 40, 300, noise, 1) for noise in (0, 0.1, 0.5)),
    ("5 sincs", 1, 40, 300, 0.5, 1),
    ("4 waves", 1, 40, 300, 0.5, 1),
    ("200 sincs", 1, 10, 300, 0.5, 1),
    ("200 sincs", 1, 40, 100_000, 0.5, 0.05),
    *(("200 sincs", 2, 10, 500, noise, 0.25) for noise in (0, 0.1, 0.5)),
    ("5 sincs", 2, 10, 500, 0.5, 0.25),
    ("4 waves", 2, 10, 500, 0.5, 0.25),
]


def error(g, signal, d, side, n, noise):
    x, limit = g.uniform(0, side, (n, d)), g.choice(LIMITS[1:-1])
    f = SIGNALS[signal](g, x, side, limit)
    y = f + noise * f.std() * g.normal(size=n)
    return smallest_rkhs(x, y, [Sinc(a) for a in LIMITS], rng=g).kernel.bandlimit - limit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="for the cheapest cases")
    runs = parser.parse_args().runs
    print("| Signal | d | Side | Points | Noise | Runs | Right | Too low | Too high |")
    print("|---" * 9 + "|")
    for seed, (*case, share) in enumerate(CASES):
        g = np.random.default_rng(seed)
        errors = np.array([error(g, *case) for _ in range(max(int(share * runs), 1))])
        rates = (f"{np.mean(np.sign(errors) == sign):.3f}" for sign in (0, -1, 1))
        print("|", " | ".join(map(str, [*case, len(errors), *rates])), "|", flush=True)


if __name__ == "__main__":
    main()
