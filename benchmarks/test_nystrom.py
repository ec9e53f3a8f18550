"""Speed and memory past the quadratic wall."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from test_exact import PEAK

import kstat

ROWS = 10_000_000
JOB = "default `mmd_test`, 10 + 10 million rows, d = 10"


def test_ten_million_rows(compare):
    x, y = np.random.default_rng(0).normal(size=(2, ROWS, 10))
    y[:, 0] += 0.01  # so that the permutations cannot stop early
    test = partial(kstat.mmd_test, x, y, rng=0)
    compare(f"{JOB}; summing both arrays", test, lambda: x.sum() + y.sum(), within=50)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_of_ten_million_rows(record):
    script = PEAK.format(call="mmd_test", rows=ROWS, columns=10)
    peak = float(subprocess.check_output([sys.executable, "-c", script]))
    record(JOB, f"{peak:.0f} MB beyond the inputs", "< 500 MB", peak < 500)


def test_against_compress_then_test(compare, record):
    pytest.importorskip("goodpoints")
    import power_against_time as study

    ours = partial(study.ours, kstat.methods.Nystrom(32), study.QUICK)
    peer = partial(study.compress_then_test, 2)
    job = "`mmd_test`, `Nystrom(32)`, 199 permutations, 16,384 + 16,384, d = 10"
    calls = (partial(test, *study.draw(0), 0) for test in (ours, peer))
    compare(f"{job}; Compress Then Test, g = 2", *calls, faster=50)
    power = np.mean([ours(*study.draw(seed), seed) for seed in range(400)])
    record(job, f"power {power:.2f} in 400 runs", "0.75", power >= 0.75)
