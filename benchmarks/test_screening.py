"""Screens and dHSIC."""

import time

import numpy as np
import pytest

import kstat

PEER_PAIRS = 20


def test_every_pair_of_500_columns(benchmark, record):
    kci = pytest.importorskip("causallearn.utils.KCI.KCI")
    x = np.random.default_rng(0).normal(size=(1000, 500))
    times = []
    for k in range(PEER_PAIRS):
        start = time.perf_counter()
        kci.KCI_UInd().compute_pvalue(x[:, [k]], x[:, [k + 1]])
        times.append(time.perf_counter() - start)
    loop = min(times) * 500 * 499 / 2
    benchmark.pedantic(lambda: kstat.screen.independence(x), rounds=3)
    ours = benchmark.stats.stats.min
    record(
        "screen.independence, 500 columns × 1,000 rows, against a loop over causal-learn",
        f"{loop / ours:,.0f}× as fast",
        "500×",
        loop / ours >= 500,
        f"{ours:.3g} s",
        f"{loop:,.0f} s (its best of {PEER_PAIRS} pairs, times all pairs)",
    )


def test_two_samples_of_a_million_rows(compare):
    from scipy.stats import ks_2samp

    x, y = np.random.default_rng(0).normal(size=(2, 1_000_000, 10))
    compare(
        "screen.two_sample, 10 columns × a million rows each, against SciPy's ks_2samp",
        lambda: kstat.screen.two_sample(x, y),
        lambda: ks_2samp(x, y),
        faster=2,
    )


def test_dhsic(compare):
    x, y, z = np.random.default_rng(0).normal(size=(3, 20_000, 2))
    compare(
        "dhsic of three variables, 20,000 rows, against hsic of two",
        lambda: kstat.dhsic(x, y, z),
        lambda: kstat.hsic(x, y),
        within=2,
    )
