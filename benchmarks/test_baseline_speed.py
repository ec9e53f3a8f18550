"""A window, or many groups, against a baseline.

Evidently needs pandas 2, so run its row from an environment of its own, with frouros.
"""

import subprocess
import sys
import timeit
from functools import partial

import numpy as np
import pandas as pd
import pytest

import kstat
from kstat.kernels import Gaussian


def normal(n, d, dtype=np.float64):
    return np.random.default_rng(n).standard_normal((n, d), dtype)


@pytest.mark.parametrize(
    ("n", "m", "d", "dtype"), [(1000, 50_000, 20, "f8"), (200, 30_000, 384, "f4")]
)
def test_a_window_against_its_new_pairs(compare, n, m, d, dtype):
    reference, window = normal(m, d, dtype), normal(n, d, dtype)
    pairs = partial(kstat.gram.total, window, reference, kernel=Gaussian(d**0.5))
    job = f"`Baseline.test`, {n:,} rows against {m:,} × {d}; the new pairs alone"
    compare(job, partial(kstat.Baseline(reference).test, window), pairs, within=4)


def test_a_huge_reference(compare, record, tmp_path):
    small, window = kstat.Baseline(normal(50_000, 20)), normal(1000, 20)
    huge = kstat.Baseline(normal(10_000_000, 20))
    job = "`Baseline.test`, 1,000 rows against 10 million × 20"
    compare(
        f"{job}; against 50,000", partial(huge.test, window), partial(small.test, window), within=2
    )
    huge.save(path := tmp_path / "saved")
    size, seconds = path.stat().st_size / 1e6, timeit.timeit(partial(huge.load, path), number=1)
    record(job, f"a file of {size:.0f} MB, loaded in {seconds:.2f} s", "100 MB", size < 100)


GROUPS = """
import time, numpy as np, kstat
g = np.random.default_rng(0)
controls, rows = g.normal(size=(10_000, 50)), g.normal(size=(400_000, 50))
start = time.perf_counter()
kstat.Baseline(controls).test_groups(rows, by=g.permutation(400_000) // 200)
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(time.perf_counter() - start, int(peak) / 1e3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_groups(record):
    seconds, megabytes = map(float, subprocess.check_output([sys.executable, "-c", GROUPS]).split())
    job, met = "`test_groups`, 2,000 × 200 rows against 10,000 × 50, with the fit", seconds < 10
    record(
        job,
        f"{megabytes:.0f} MB in all",
        "10 s, 500 MB",
        met and megabytes < 500,
        f"{seconds:.1f} s",
    )


def test_against_evidently(compare):
    evidently = pytest.importorskip("evidently")
    from evidently.presets import DataDriftPreset

    reference, window = (pd.DataFrame(normal(n, 20)).rename(columns=str) for n in (10_000, 1000))
    peer = partial(evidently.Report([DataDriftPreset()]).run, window, reference)
    job = "`Baseline.test`, 1,000 rows against 10,000 × 20; Evidently's drift report"
    compare(job, partial(kstat.Baseline(reference).test, window), peer, faster=50)


def test_against_frouros(compare):
    detector = pytest.importorskip("frouros.detectors.data_drift").MMD()
    reference, window = normal(10_000, 20), normal(1000, 20)
    detector.fit(X=reference)
    job = "`Baseline.test`, 1,000 rows against 10,000 × 20; frouros's MMD, without a p-value"
    ours = partial(kstat.Baseline(reference).test, window)
    compare(job, ours, partial(detector.compare, X=window), faster=5)
