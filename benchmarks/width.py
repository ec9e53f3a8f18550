"""Time every public function beside a simple NumPy or peer version, and list the worst ratios.

python benchmarks/width.py [--full] [--only PATTERN] [--limit SECONDS] [--cpu-time]

By default each function meets every size, and each kernel, precision, form and kind of data meets
some functions; --full takes every combination. A call is skipped if the next smaller size predicts
more than --limit seconds. KSTAT_SIMD=avx2 forces that path.
"""

import argparse
import itertools
import re
import time
import tracemalloc
import warnings
from typing import NamedTuple

import baselines
import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import pdist

import kstat
from kstat import embedding, gram, kernels, reference, screen, selection, stream
from kstat.methods import Block, Nystrom

ROWS, COLUMNS = (50, 2000, 100_000), (1, 7, 50, 1000)
MAX_CELLS = 10**7


def auto_tiles(z, _):
    scores = stats.norm.ppf((stats.rankdata(z, axis=0) - 0.5) / len(z)).astype(z.dtype)
    return baselines.gaussian(
        scores, float(np.median(pdist(scores[:: max(len(z) // 512, 1)]))) or 1.0
    )


def with_bandwidth(kind):
    return kind if hasattr(kind, "bandwidth") else lambda sigma: kind()


# Each kernel from σ, and its tiles in NumPy.
KERNELS = {
    "Auto": (lambda sigma: None, auto_tiles),
    "Gaussian": (kernels.Gaussian, baselines.gaussian),
    **{
        name: (with_bandwidth(getattr(kernels, name)), tiles)
        for name, tiles in baselines.OTHER_KERNELS.items()
    },
    **{type(k).__name__: (lambda sigma, k=k: k, tiles) for k, tiles in baselines.TORUS.items()},
}
DATA = {
    "normal": lambda g, shape: g.normal(size=shape),
    "tied": lambda g, shape: g.normal(size=(40, shape[-1]))[g.integers(40, size=shape[:-1])],
    "heavy": lambda g, shape: g.standard_cauchy(shape),
    "far": lambda g, shape: 1e4 + g.normal(size=shape),
    "narrow": lambda g, shape: 100 * g.normal(size=shape),
}


def numpy_mmd_test(x, y, tiles, sigma):
    """9,999 relabellings of up to 256 bins, as one matrix product."""
    g = np.random.default_rng(0)
    z = np.vstack([g.permutation(x), g.permutation(y)])
    bins = np.arange(len(z)) * min(len(z), 256) // len(z)
    table = np.zeros((bins[-1] + 1,) * 2)
    for a, b, (block,) in baselines.upper_tiles(len(z), tiles(z, sigma)):
        (rows, tops), (columns, lefts) = (np.unique(bins[s], return_index=True) for s in (a, b))
        sums = np.add.reduceat(np.add.reduceat(block, tops, dtype=float), lefts, axis=1)
        table[np.ix_(rows, columns)] += sums * (1 + (a != b))
    signs = g.permuted(
        np.tile(np.sign(np.arange(len(table)) - len(table) / 2 + 0.5), (9999, 1)), axis=1
    )
    return np.einsum("bi,bi->b", signs @ table, signs)


def numpy_cka(x, y, tiles, sigma):
    return baselines.centred_products(x, y, tiles, sigma, [(0, 1), (0, 0), (1, 1)])


def numpy_multiply(x, y, tiles, sigma):
    out = np.zeros(len(x))
    for a, b, (block,) in baselines.upper_tiles(len(x), tiles(x, sigma)):
        out[a] += block @ y[b, 0]
        out[b] += y[a, 0] @ block * (a != b)
    return out


def numpy_hsic(x, y, tiles, sigma):
    return baselines.hsic(x, y, sigma, tiles)


def by_blocks(statistic):
    return lambda x, y, *rest: [
        statistic(x[at : at + 256], y[at : at + 256], *rest) for at in range(0, len(x) - 3, 256)
    ]


def by_columns(statistic):
    return lambda x, y, *rest: [statistic(x[:, [k]], y[:, [k]], *rest) for k in range(x.shape[1])]


def kci(x, y, *_):
    from causallearn.utils.KCI.KCI import KCI_UInd

    return KCI_UInd().compute_pvalue(x, y)


def rcit(x, y, *_):
    from causallearn.utils.RCIT.RCIT import RCIT

    return RCIT().compute_pvalue(x[:, :1], y[:, :1], x[::-1].copy())


def first(table):
    return np.asarray(table)[:, 0]


def streamed(kind):
    def run(x, y, kernel):
        running = kind(
            kernel=kernel,
            warmup=16,
            **({"size": min(len(x), 256)} if "Block" in kind.__name__ else {}),
        )
        running.update(x, y)
        return running.result()

    return run


def plain(function, **options):
    return lambda x, y, kernel: function(x, y, kernel=kernel, **options)


class Job(NamedTuple):
    ours: object
    peer: object = None  # None where no simple version exists
    growth: int = 2
    paired: bool = True  # else the rows are split between two samples


JOBS = {
    "mmd2": Job(plain(kstat.mmd2), baselines.mmd2, paired=False),
    "hsic": Job(plain(kstat.hsic), numpy_hsic),
    "cka": Job(plain(kstat.cka), numpy_cka),
    "dhsic": Job(plain(kstat.dhsic), numpy_hsic),
    "mmd_test": Job(plain(kstat.mmd_test), numpy_mmd_test, paired=False),
    "hsic_test": Job(plain(kstat.hsic_test), kci),
    "dhsic_test": Job(lambda x, y, k: kstat.dhsic_test(x, y, x[::-1], kernel=k)),
    "mmd_test, adaptive": Job(
        lambda x, y, k: kstat.mmd_test(x, y, kernel="adaptive"), paired=False
    ),
    "mmd_test, Nystrom": Job(plain(kstat.mmd_test, method=Nystrom()), None, 1, False),
    "hsic_test, Nystrom": Job(plain(kstat.hsic_test, method=Nystrom()), None, 1),
    "mmd2, linear": Job(plain(kstat.mmd2, method="linear"), None, 1, False),
    "hsic, Block": Job(plain(kstat.hsic, method=Block(25)), None, 1),
    "conditional_hsic": Job(
        lambda x, y, k: kstat.conditional_hsic(x, y, x[::-1], kernel=k),
        lambda x, y, *_: reference.conditional_hsic(x, y, x[::-1]),
        1,
    ),
    "conditional_test": Job(
        lambda x, y, k: kstat.conditional_test(first(x), first(y), x[::-1]), rcit, 1
    ),
    "gram.multiply": Job(
        lambda x, y, k: gram.multiply(x, vectors=first(y), kernel=k), numpy_multiply
    ),
    "gram.total": Job(lambda x, y, k: gram.total(x, weights=first(y), kernel=k), numpy_multiply),
    "gram.row_moments": Job(plain(gram.row_moments), numpy_cka),
    "gram.group_sums": Job(
        lambda x, y, k: gram.group_sums(x, groups=first(y) > 0, kernel=k), numpy_multiply
    ),
    "screen.two_sample": Job(
        plain(screen.two_sample), lambda x, y, *_: stats.ks_2samp(x, y), 1, False
    ),
    "screen.independence": Job(
        lambda x, y, k: screen.independence(x, first(y), kernel=k), by_columns(kci), 1
    ),
    "witness": Job(
        lambda x, y, k: embedding.witness(x, y, kernel=k).norm(), baselines.mmd2, paired=False
    ),
    "CrossCovariance": Job(
        lambda x, y, k: embedding.CrossCovariance(x, y, kernel=k).norm(), numpy_hsic
    ),
    "projection": Job(
        lambda x, y, k: selection.projection(x, first(y), kernel=k),
        lambda x, y, *_: reference.projection(x, y[:, 0]),
        1,
    ),
    "smallest_rkhs": Job(
        lambda x, y, k: selection.smallest_rkhs(x, first(y), [k or kernels.Auto()]),
        lambda x, y, *_: reference.smallest_rkhs(x, y[:, 0], [kernels.Auto()]),
        1,
    ),
    "LinearMMD": Job(streamed(stream.LinearMMD), None, 1),
    "BlockMMD": Job(streamed(stream.BlockMMD), by_blocks(baselines.mmd2), 1),
    "BlockHSIC": Job(streamed(stream.BlockHSIC), by_blocks(numpy_cka), 1),
    "IncrementalMMD": Job(streamed(stream.IncrementalMMD), numpy_mmd_test, paired=False),
    "IncrementalHSIC": Job(streamed(stream.IncrementalHSIC), kci),
    "SequentialMMD": Job(streamed(stream.SequentialMMD), None, 1),
    "SequentialHSIC": Job(streamed(stream.SequentialHSIC), None, 1),
    "ChangeDetector": Job(
        lambda x, y, k: stream.ChangeDetector(kernel=k, rng=0).update(x), None, 1
    ),
}


class Cell(NamedTuple):
    job: str
    kernel: str = "Auto"
    dtype: str = "float64"
    form: str = "array"
    data: str = "normal"
    d: int = 7


def cells(full):
    dtypes, forms = ("float64", "float32"), ("array", "frame")
    if full:
        parts = [itertools.product(JOBS, KERNELS, dtypes, forms, DATA, COLUMNS)]
    else:
        parts = [
            itertools.product(JOBS, ["Auto"], ["float64"], ["array"], ["normal"], COLUMNS),
            itertools.product(JOBS, ["Gaussian"], dtypes[1:], forms, ["normal"], [7]),
            itertools.product(["mmd2"], KERNELS, dtypes, ["array"], ["normal"], COLUMNS),
            itertools.product(["hsic"], KERNELS, ["float64"], ["array"], ["normal"], [7]),
            itertools.product(
                ["mmd2", "hsic_test"],
                ["Auto", "Gaussian", "Distance"],
                dtypes,
                ["array"],
                DATA,
                [7, 50],
            ),
        ]
    return list(dict.fromkeys(Cell(*values) for part in parts for values in part))


def calls(cell, n):
    job, (make_kernel, tiles), sigma = JOBS[cell.job], KERNELS[cell.kernel], (2 * cell.d) ** 0.5
    shape = (2, n if job.paired else n // 2, cell.d)
    x, y = DATA[cell.data](np.random.default_rng(0), shape).astype(cell.dtype)
    x, y = map(pd.DataFrame, (x, y)) if cell.form == "frame" else (x, y)
    kernel = make_kernel(sigma)
    return (
        lambda: job.ours(x, y, kernel),
        lambda: job.peer(np.asarray(x), np.asarray(y), tiles, sigma),
    )


def best_time(call, clock):
    times = []
    while len(times) < 8 and sum(times) < (0.05 if len(times) > 1 else 0.5):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def show(cell, n, text):
    print(f"| {' | '.join(map(str, cell))} | {n:,} | {text} |", flush=True)


def measure(cell, side, limit, clock):
    """Seconds by rows, for kstat (side 0) or its peer, as far as the limit allows."""
    found, job = {}, JOBS[cell.job]
    for smaller, n in itertools.pairwise((ROWS[0], *ROWS)):
        growth = (n / smaller) ** job.growth
        if n == ROWS[1]:  # 50 rows are mostly overhead, so they rule out only the slowest peers
            growth = side * n / smaller
        too_slow = found.get(smaller, 0) * growth > limit
        if too_slow or n * cell.d > MAX_CELLS:
            break
        try:
            found[n] = best_time(calls(cell, n)[side], clock)
        except ValueError as refusal:
            show(cell, n, f"refused: {refusal!s:.60} | | ")
            break
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--only", default="", help="run the rows that match this regular expression"
    )
    parser.add_argument("--limit", type=float, default=2.0)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; use one thread"
    )
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    warnings.simplefilter("ignore")
    chosen = [c for c in cells(arguments.full) if re.search(arguments.only, " ".join(map(str, c)))]

    print("| Function | Kernel | Type | Form | Data | d | Rows | kstat, ms | Peer, ms | Ratio |")
    print("|---" * 10 + "|")
    ratios = []
    # All of one side, then the other: the idle threads of each would spin in the other's time.
    mine = [measure(cell, 0, arguments.limit, clock) for cell in chosen]
    for cell, times in zip(chosen, mine, strict=True):
        theirs = measure(cell, 1, arguments.limit, clock) if JOBS[cell.job].peer and times else {}
        for n, ours in times.items():
            peer = theirs.get(n)
            against = f"{peer * 1e3:.3g} | {peer / ours:.2f}" if peer else " | "
            show(cell, n, f"{ours * 1e3:.3g} | {against}")
            ratios += [(peer / ours, cell, n)] if peer else []
    slower = sorted(row for row in ratios if row[0] < 1)
    print(f"\nMedian ratio {np.median([row[0] for row in ratios] or [np.nan]):.1f}.", end=" ")
    print(f"Slower than the peer in {len(slower)} of {len(ratios)}:")
    for ratio, cell, n in slower:
        show(cell, n, f"{ratio:.2f}")

    print(
        "\n| Function, d = 7 | Time, 20,000 ÷ 2,000 rows | Peak MB at 2,000 | at 20,000 |\n"
        + "|---" * 4
        + "|"
    )
    for cell in (cell for cell in chosen if cell == Cell(cell.job)):
        small, large = (calls(cell, n)[0] for n in (2000, 20_000))
        try:
            growth = best_time(large, clock) / best_time(small, clock)
        except ValueError:
            continue
        megabytes = " | ".join(f"{peak_bytes(call) / 1e6:.0f}" for call in (small, large))
        print(f"| {cell.job} | {growth:.0f} | {megabytes} |", flush=True)


if __name__ == "__main__":
    main()
