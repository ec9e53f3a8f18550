"""Speed and memory of the conditional test."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import conditional_cases as cases
import numpy as np
import pytest
from conditional_study import peer

import kstat


@pytest.mark.parametrize(("name", "rows", "target"), [("kci", 2000, 50), ("rcit", 100_000, 1)])
def test_against_causal_learn(compare, name, rows, target):
    pytest.importorskip("causallearn")
    data = cases.shared2(np.random.default_rng(0), rows)
    job = f"`conditional_test`, {rows:,} rows, two columns in z; causal-learn's {name.upper()}"
    compare(job, partial(kstat.conditional_test, *data), partial(peer, name, *data), faster=target)


PEAK = """
import time, numpy as np, conditional_cases as cases, conditional_study as study
def kilobytes(field):
    return int(next(line for line in open("/proc/self/status") if field in line).split()[1])
data = cases.{case}(np.random.default_rng(0), 10**6)
before, start = kilobytes("VmRSS"), time.perf_counter()
study.ours(*data, cases.CATEGORICAL.get("{case}", {{}}))
print((kilobytes("VmHWM") - before) / 1000, time.perf_counter() - start)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("case", "z"), [("shared2", "two columns"), ("manycat", "200,000 categories")]
)
def test_peak_memory(record, case, z):
    command = [sys.executable, "-c", PEAK.format(case=case)]
    peak, seconds = map(float, subprocess.check_output(command, cwd=Path(__file__).parent).split())
    job = f"`conditional_test`, a million rows, {z} in z"
    met = peak < 1000 and seconds < 15
    record(job, f"{peak:.0f} MB beyond the inputs", "< 1 GB, 15 s", met, f"{seconds:.3g} s")
