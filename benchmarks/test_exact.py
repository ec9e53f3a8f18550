"""Speed and memory of the exact statistics and their tests."""

import os
import subprocess
import sys
import timeit
from functools import partial

import baselines
import numpy as np
import pytest

import kstat
from kstat import kernels
from kstat.kernels import Distance, Gaussian


def normal(*shape, dtype="float64"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def agree(ours, peer):
    assert ours() == pytest.approx(peer(), abs=1e-6)
    return ours, peer


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("d", "target"), [(2, 6), (10, 4), (100, 2), (768, 1.25)])
def test_mmd2_against_numpy(compare, record, dtype, d, target):
    x, y = normal(2, 10_000, d, dtype=dtype)
    sigma = (2 * d) ** 0.5
    calls = agree(
        partial(kstat.mmd2, x, y, kernel=Gaussian(sigma)),
        partial(baselines.mmd2, x, y, baselines.gaussian, sigma),
    )
    job = f"`mmd2`, 10,000 + 10,000, d = {d}, {dtype}"
    seconds = compare(f"{job}; blocked NumPy", *calls, faster=target)
    if d == 2:  # where a faster route may stand in for the tiles
        with kstat.gram.using_routes("tiles"):
            tiles = min(timeit.repeat(calls[0], number=1, repeat=5))
        record(f"{job}, tiles only", "", "", True, f"{tiles * 1e3:.3g} ms")
    if d >= 100:
        a, b = normal(2, 3000, 3000, dtype=dtype)
        peak = 3000**3 / min(timeit.repeat(lambda: a @ b, number=1, repeat=3))
        record(job, f"{2e8 * d / seconds / peak:.0%} of matrix-product peak", "", True)


@pytest.mark.parametrize("d", [2, 10, 100])
def test_mmd2_against_keops(compare, d):
    pytest.importorskip("pykeops")
    x, y = normal(2, 10_000, d)
    calls = agree(
        partial(kstat.mmd2, x, y, kernel=Gaussian(d**0.5)),
        partial(baselines.mmd2_by_keops, x, y, d**0.5),
    )
    compare(f"`mmd2`, 10,000 + 10,000, d = {d}; KeOps", *calls, faster=15)


def test_hsic_against_numpy(compare):
    x, y = normal(2, 20_000, 5)
    calls = agree(
        partial(kstat.hsic, x, y, kernel=Gaussian(3.0)), partial(baselines.hsic, x, y, 3.0)
    )
    compare("`hsic`, 20,000 rows, d = 5 and 5; blocked NumPy", *calls, faster=4)


@pytest.mark.parametrize("name", baselines.OTHER_KERNELS)
def test_other_kernels(compare, name):
    x, y = normal(2, 10_000, 10)
    kind = getattr(kernels, name)
    kernel = kind(4.0) if hasattr(kind, "bandwidth") else kind()
    calls = agree(
        partial(kstat.mmd2, x, y, kernel=kernel),
        partial(baselines.mmd2, x, y, baselines.OTHER_KERNELS[name], 4.0),
    )
    compare(f"`mmd2`, {name}, d = 10; blocked NumPy/SciPy", *calls, faster=3)


def test_mmd_test_against_its_statistic(compare):
    x, y = normal(2, 20_000, 10)
    job = "`mmd_test` with `Auto()`, 20,000 + 20,000, d = 10; `mmd2`"
    compare(
        job,
        partial(kstat.mmd_test, x, y, kernel=kernels.Auto()),
        partial(kstat.mmd2, x, y),
        within=1.5,
    )


@pytest.mark.parametrize(("n", "target"), [(200, 1), (1000, 4), (5000, 20)])
def test_hsic_test_against_kci(compare, n, target):
    peer = pytest.importorskip("causallearn.utils.KCI.KCI").KCI_UInd()
    x, y = normal(2, n, 1)
    job = f"default `hsic_test`, n = {n:,}; causal-learn's KCI"
    compare(job, partial(kstat.hsic_test, x, y), partial(peer.compute_pvalue, x, y), faster=target)


def hard_case(name):
    """Dependent, so that no test can stop early."""
    rng, n = np.random.default_rng(0), 100_000
    x = rng.normal(size=(n, 2))
    if name in ("10 against the rest", "1,000 against the rest"):
        m = 10 if name.startswith("10 ") else 1000
        return kstat.mmd_test, kstat.mmd2, x[:m] + 2, x[m:], None
    if name == "rare category, two samples":
        labels = np.where(np.arange(n) < 20, "rare", "usual")
        return kstat.mmd_test, kstat.mmd2, labels[: n // 2], labels[n // 2 :], None
    if name == "rare category":
        return kstat.hsic_test, kstat.hsic, x, x[:, 0] > 3.6, None
    heavy = rng.standard_cauchy(size=(n, 2))
    if name == "heavy tails, two samples":
        return kstat.mmd_test, kstat.mmd2, heavy[: n // 2], 2 * heavy[n // 2 :], Distance()
    return kstat.hsic_test, kstat.hsic, heavy, heavy + x, Distance()


@pytest.mark.parametrize(
    "name",
    [
        "10 against the rest",
        "1,000 against the rest",
        "rare category, two samples",
        "heavy tails, two samples",
        "rare category",
        "heavy tails",
    ],
)
def test_hard_cases(compare, name):
    test, statistic, x, y, kernel = hard_case(name)
    calls = (partial(call, x, y, kernel=kernel) for call in (test, statistic))
    compare(f"`{test.__name__}`, 100,000 rows, {name}; its statistic", *calls, within=10)


def test_small_call(compare):
    x, y = normal(2, 100, 10)
    calls = agree(
        partial(kstat.mmd2, x, y, kernel=Gaussian(4.0)), partial(baselines.mmd2_by_cdist, x, y, 4.0)
    )
    compare("`mmd2`, 100 + 100, d = 10; three `cdist` calls", *calls, faster=2)


@pytest.mark.parametrize("threads", [t for t in (2, 4, 8, 16) if t <= os.cpu_count()])
def test_threads(compare, threads):
    x, y = normal(2, 20_000, 10)

    def on(count):
        with kstat.options(threads=count):
            kstat.mmd2(x, y, kernel=Gaussian(4.0))

    job = f"`mmd2`, 20,000 + 20,000, {threads} threads; one thread"
    compare(job, partial(on, threads), partial(on, 1), faster=round(0.9 * threads, 1))


PEAK = """
import numpy as np, kstat
def kilobytes(field):
    return int(next(line for line in open("/proc/self/status") if field in line).split()[1])
x, y = np.random.default_rng(0).normal(size=(2, {rows}, {columns}))
before = kilobytes("VmRSS")
kstat.{call}(x, y)
print((kilobytes("VmHWM") - before) / 1000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("call", "rows", "columns"), [("mmd_test", 100_000, 10), ("hsic_test", 200_000, 5)]
)
def test_peak_memory(record, call, rows, columns):
    script = PEAK.format(call=call, rows=rows, columns=columns)
    peak = float(subprocess.check_output([sys.executable, "-c", script]))
    job = f"default `{call}`, 200,000 rows, 10 columns in all"
    record(job, f"{peak:.0f} MB beyond the inputs", "< 100 MB", peak < 100)
