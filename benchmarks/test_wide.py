"""Wide rows through integer products, and other wide jobs."""

import subprocess
import sys
import timeit
from functools import partial

import baselines
import numpy as np
import pytest

import kstat
from kstat._engine import builds
from kstat.kernels import Auto, Gaussian, Linear

INTEGERS = builds.integer_set(builds.instruction_set)
# Multiply-adds of one instruction, beside those of a float32 multiply-add of the same width.
GAIN = 4 if INTEGERS.endswith("vnni") or INTEGERS == "dotprod" else 2


def target(with_bytes, without):
    return with_bytes if GAIN == 4 else without


def embeddings(d):
    return np.random.default_rng(0).standard_normal((2, 10_000, d), np.float32)


def bare_statistic(x, y, sigma):
    return partial(baselines.mmd2, x.astype("f"), y.astype("f"), baselines.gaussian, sigma)


@pytest.mark.parametrize("d", [384, 768])
@pytest.mark.parametrize("kind", ["uint8", "rounded"])
def test_statistic(compare, record, kind, d):
    (x, y), kernel = embeddings(d), Gaussian((2 * d) ** 0.5).rounded()
    if kind == "uint8":
        x, y = ((30 * v + 128).clip(0, 255).astype(np.uint8) for v in (x, y))
        kernel = Gaussian(30 * kernel.bandwidth)
    job = f"`mmd2`, 10,000 + 10,000, d = {d}, {kind}"
    ours, peer = partial(kstat.mmd2, x, y, kernel=kernel), bare_statistic(x, y, kernel.bandwidth)
    assert ours() == pytest.approx(peer(), abs=1e-6)
    seconds = compare(f"{job}; blocked NumPy", ours, peer, faster=target(4, 1.7))
    a = x[:3000].repeat(8, axis=1)[:, :3000].astype("f")
    b = a.copy()
    peak = GAIN * 3000**3 / min(timeit.repeat(lambda: a @ b, number=1, repeat=3))
    record(
        job, f"{2e8 * d / seconds / peak:.0%} of {GAIN}× float32's matrix-product peak", "", True
    )


@pytest.mark.parametrize("d", [384, 768])
@pytest.mark.parametrize(("kernel", "targets"), [(Auto(), (3, 1.5)), (None, (1.2, 0.6))], ids=str)
def test_tests(compare, kernel, targets, d):
    x, y = embeddings(d)
    compare(
        f"`mmd_test`, kernel={kernel}, 10,000 + 10,000, d = {d}; blocked NumPy's statistic",
        partial(kstat.mmd_test, x, y, kernel=kernel, rng=0),
        bare_statistic(x, y, (2 * d) ** 0.5),
        faster=target(*targets),
    )


@pytest.mark.parametrize(("name", "pairs"), [("hsic", [(0, 1)]), ("cka", [(0, 1), (0, 0), (1, 1)])])
def test_dependence(compare, name, pairs):
    x, y = embeddings(768)
    compare(
        f"`{name}`, 10,000 rows, d = 768 and 768, rounded; blocked NumPy",
        partial(getattr(kstat, name), x, y, kernel=Gaussian(39.0).rounded()),
        partial(baselines.centred_products, x, y, baselines.gaussian, 39.0, pairs),
        faster=target(4, 1.7),
    )


def numpy_linear_cka(x, y):
    a, b = (kstat.reference._statistics.u_centre(v @ v.T) for v in (x - x.mean(0), y - y.mean(0)))
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_cka_of_few_wide_rows(compare, dtype, offset):
    x, y = (offset + np.random.default_rng(0).normal(size=(2, 256, 50_000))).astype(dtype)
    ours, peer = partial(kstat.cka, x, y, kernel=Linear()), partial(numpy_linear_cka, x, y)
    assert ours() == pytest.approx(peer(), abs=1e-4)
    compare(f"`cka`, `Linear()`, 256 × 50,000, {dtype}, mean {offset}; NumPy", ours, peer, faster=1)


SCREEN = """
import time, numpy as np, kstat
x = np.random.default_rng(0).normal(size=(1000, {columns}))
with kstat.options(threads={threads}):
    start = time.perf_counter()
    repr(kstat.screen.independence(x))
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(time.perf_counter() - start, int(peak) / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("columns", "threads"), [(2000, 1), (10_000, 2)])
def test_screen_of_many_columns(record, columns, threads):
    script = SCREEN.format(columns=columns, threads=threads)
    seconds, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    verdict = ("6 s", seconds <= 6) if threads == 1 else ("3 GB", gigabytes <= 3)
    job = f"`screen.independence`, 1,000 × {columns:,}, {threads} thread{'s' * (threads > 1)}"
    record(job, f"{gigabytes:.2g} GB in all", *verdict, f"{seconds:.3g} s")
