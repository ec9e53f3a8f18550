"""Many rows through each constant-memory stream: the growth of memory, and the accuracy.

python benchmarks/long_streams.py [--rows 100000000] [--only TEXT]

Both sides count towards the rows of a two-sample test. Blocks and features are small, to save time.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from kstat import stream
from kstat.kernels import Gaussian

BATCH = 100_000
KERNEL = Gaussian(1.0)
SHIFT = RHO = 0.5
# In closed form, for unit normals under this kernel.
MMD2 = 2 * (1 - np.exp(-(SHIFT**2) / 6)) / 3**0.5
HSIC = (9 - 4 * RHO**2) ** -0.5 - 2 * (9 - RHO**2) ** -0.5 + 1 / 3

CASES = {
    "LinearMMD()": ({}, lambda x, e: (x, e + SHIFT), MMD2),
    "BlockMMD(32)": ({"size": 32}, lambda x, e: (x, e + SHIFT), MMD2),
    "BlockHSIC(32)": ({"size": 32}, lambda x, e: (x, RHO * x + (1 - RHO**2) ** 0.5 * e), HSIC),
    "SequentialMMD(warmup=8)": ({"warmup": 8}, lambda x, e: (x, e), None),
    "SequentialHSIC(warmup=8)": ({"warmup": 8}, lambda x, e: (x, e), None),
    "ChangeDetector(1e12, rank=8)": ({"run_length": 1e12, "rank": 8}, lambda x, e: (x,), None),
}


def peak_megabytes():
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def run(case, rows):
    """The growth of peak memory after the first tenth, and what the stream found."""
    options, arrange, truth = CASES[case]
    test = getattr(stream, case.split("(")[0])(kernel=KERNEL, **options)
    g, batches = np.random.default_rng(0), rows // BATCH // (1 + ("MMD" in case))
    for batch in range(batches):
        test.update(*arrange(*g.normal(size=(2, BATCH))))
        if batch == batches // 10:
            early = peak_megabytes()
    growth = peak_megabytes() - early
    if isinstance(test, stream.ChangeDetector):
        alarm = test.update(g.normal(2, size=1000))
        late, off = alarm.row - rows, alarm.change_point - rows
        return growth, f"a shift of 2 at the end: alarm after {late} rows, placed {off:+} rows off"
    result = test.result()
    if truth is None:
        return growth, f"true null: p = {result.pvalue:.2f}"
    return growth, f"{result.statistic:.6f} ± {result.standard_error:.6f}; true {truth:.6f}"


def run_alone(case, rows):
    with ProcessPoolExecutor(1) as worker:
        return worker.submit(run, case, rows).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    print("| Stream | Growth of peak memory after the first tenth | Result |\n|---|---|---|")
    for case in CASES:
        if arguments.only in case:
            growth, found = run_alone(case, arguments.rows)
            print(f"| `{case}` | {growth:.1f} MB | {found} |", flush=True)


if __name__ == "__main__":
    main()
