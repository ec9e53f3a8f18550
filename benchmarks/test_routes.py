"""Speed and memory of the faster routes to the exact value."""

import os
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kstat
from kstat.gram import using_routes
from kstat.kernels import Auto, Distance, Gaussian, Laplacian, Linear

ROWS = 1_000_000


def dependent(n):
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    return x, x * x + noise


def on_tiles(call):
    def run():
        with using_routes("tiles"):
            return call()

    return run


@pytest.mark.parametrize("kernel", [Gaussian(), Distance()], ids=repr)
def test_hsic_against_dcor(compare, record, kernel):
    dcor = pytest.importorskip("dcor")
    x, y = dependent(ROWS)
    ours = partial(kstat.hsic, x, y, kernel=kernel)
    peer = partial(dcor.u_distance_covariance_sqr, x, y, method="mergesort")
    expected = peer()  # which also compiles it
    tracemalloc.start()
    value = ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if kernel == Distance():
        assert 4 * value == pytest.approx(expected, abs=1e-9)
    job = f"exact `hsic`, `{type(kernel).__name__}()`, {ROWS:,} rows, d = 1 and 1"
    compare(f"{job}; dcor's mergesort", ours, peer, faster=4)
    record(job, f"{peak / 1e6:.0f} MB beyond the input", "", True)


def test_diamonds_against_the_tiles(compare):
    if "KSTAT_DATA" not in os.environ:
        pytest.skip("set KSTAT_DATA to the folder with diamonds.csv.gz")
    table = pytest.importorskip("pandas").read_csv(
        Path(os.environ["KSTAT_DATA"], "diamonds.csv.gz")
    )
    call = partial(kstat.hsic_test, table["carat"], table["price"], method="exact", rng=0)
    compare("`hsic_test`, carat and price, 53,940 rows; all pairs", call, on_tiles(call), faster=2)


@pytest.mark.parametrize(
    ("job", "call", "shape", "kernel"),
    [
        ("mmd_test", partial(kstat.mmd_test, method="exact", rng=0), (25_000,), Auto()),
        ("mmd2", kstat.mmd2, (25_000, 2), Laplacian()),
        ("cka", kstat.cka, (20_000, 128), Linear()),
    ],
    ids=["grid", "sorting", "features"],
)
def test_routes_against_the_tiles(compare, job, call, shape, kernel):
    call = partial(call, *np.random.default_rng(0).normal(size=(2, *shape)), kernel=kernel)
    label = f"`{job}`, `{kernel}`, two arrays of shape {shape}; all pairs"
    compare(label, call, on_tiles(call), faster=2)


def test_tied_rows_against_the_tiles(compare):
    call = partial(kstat.mmd2, *np.random.default_rng(0).integers(4, size=(2, 25_000, 6)))
    compare(
        "`mmd2`, 25,000 + 25,000, six 4-level columns; all pairs", call, on_tiles(call), faster=2
    )


def test_deciding_costs_little(compare):
    x, y = np.random.default_rng(0).normal(size=(2, 2500, 10))
    call = partial(kstat.mmd2, x, y, kernel=Gaussian(4.0))
    compare("`mmd2`, 2,500 + 2,500, d = 10; routes not tried", call, on_tiles(call), within=1.1)
