"""Speed and memory of the streams."""

import timeit
from functools import partial

import long_streams
import numpy as np
import pytest

import kstat
from kstat import stream
from kstat.kernels import Gaussian

SIGMA = 4.0
KERNEL = Gaussian(SIGMA)
RATE = -0.5 / SIGMA**2


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def best(call):
    return min(timeit.repeat(call, number=1, repeat=4))


def streamed(kind, x, y, batches=1):
    test, rows = kind(kernel=KERNEL), len(x) // batches
    for at in range(0, len(x), rows):
        test.update(x[at : at + rows], y[at : at + rows])
    return test.result().statistic


def numpy_linear(x, y, chunk=8192):
    def k(a, b):
        gaps = a - b
        return np.exp(RATE * np.einsum("ij,ij->i", gaps, gaps))

    total = squares = 0.0
    for at in range(0, len(x), chunk):
        a, b = x[at : at + chunk], y[at : at + chunk]
        h = k(a[::2], a[1::2]) + k(b[::2], b[1::2]) - k(a[::2], b[1::2]) - k(b[::2], a[1::2])
        total, squares = total + h.sum(), squares + h @ h
    return total / (len(x) // 2)


@pytest.mark.parametrize("peer", ["chunked NumPy", "summing both arrays"])
def test_linear(compare, peer):
    x, y = normal(2, 4_000_000, 10)
    ours = partial(streamed, stream.LinearMMD, x, y)
    job = f"`LinearMMD`, 4 + 4 million rows, d = 10; {peer}"
    if peer == "chunked NumPy":
        assert ours() == pytest.approx(numpy_linear(x, y), abs=1e-12)
        compare(job, ours, partial(numpy_linear, x, y), faster=5)
    else:
        compare(job, ours, lambda: x.sum() + y.sum(), within=1.5)


@pytest.mark.parametrize(
    ("kind", "exact", "d", "sides"),
    [(stream.BlockMMD, kstat.mmd2, 10, 2), (stream.BlockHSIC, kstat.hsic, 5, 1)],
)
def test_blocks(record, kind, exact, d, sides):
    x, y = normal(2, 2**20, d)
    few, block = 20_000 // sides, 256 * sides
    whole = 20_000 * 19_999 / 2 / best(partial(exact, x[:few], y[:few], kernel=KERNEL))
    blocked = len(x) / 256 * block * (block - 1) / 2 / best(partial(streamed, kind, x, y))
    record(
        f"`{kind.__name__}`, blocks of 256, d = {d}; pairs per second of the exact pass",
        *(f"{blocked / whole:.0%}", "70%", blocked >= 0.7 * whole),
        *(f"{rate / 1e9:.2f} billion" for rate in (blocked, whole)),
    )


def test_incremental(compare):
    x, y = normal(2, 20_000, 10)
    compare(
        "`IncrementalMMD`, 20,000 + 20,000 in 100 batches, with its test; one `mmd2`",
        partial(streamed, stream.IncrementalMMD, x, y, 100),
        partial(kstat.mmd2, x, y, kernel=KERNEL),
        within=1.3,
    )


@pytest.mark.parametrize(
    "kind", ["LinearMMD", "BlockMMD", "BlockHSIC", "SequentialMMD", "SequentialHSIC"]
)
def test_single_rows(compare, kind):
    rows = [(a, b) for a, b in normal(20_000, 2, 1, 10)]

    def ours():
        test = getattr(stream, kind)(kernel=KERNEL)
        for a, b in rows:
            test.update(a, b)

    def peer():
        for a, b in rows:
            np.exp(RATE * ((a - b) ** 2).sum())

    compare(f"`{kind}`, 20,000 updates of one row; NumPy kernel of each", ours, peer, within=3)


def sliding_window(reference, x, window=100):
    """The MMD² of the window after each row, less a constant, from that row's new pairs only."""
    norms, across = (reference**2).sum(axis=1), np.zeros(window)
    recent, within, total, found = x[:window].copy(), np.zeros((window, window)), 0.0, []
    for t, row in enumerate(x):
        slot = t % window
        recent[slot] = row
        near = np.exp(RATE * ((recent - row) ** 2).sum(axis=1))
        near[slot] = 0
        total += 2 * (near.sum() - within[slot].sum())
        within[slot] = within[:, slot] = near
        across[slot] = np.exp(RATE * (norms - 2 * (reference @ row) + row @ row)).sum()
        found.append(total / (window * (window - 1)) - 2 * across.sum() / window / len(reference))
    return found


def test_change_detector(compare):
    reference, x = np.split(normal(51_000, 5), [1000])
    detector = stream.ChangeDetector(1e12, reference=reference, kernel=KERNEL)

    def ours():
        detector.reset()
        assert detector.update(x) is None

    job = "`ChangeDetector`, 50,000 rows, d = 5; NumPy window of 100 against 1,000 rows"
    compare(job, ours, partial(sliding_window, reference, x), faster=20)


@pytest.mark.parametrize("case", long_streams.CASES)
def test_memory_is_flat(record, case):
    """long_streams.py does the same with 100 million rows."""
    growth, _ = long_streams.run_alone(case, 10_000_000)
    record(
        f"`{case}`, from 1 to 10 million rows", f"peak grows {growth:.1f} MB", "flat", growth < 5
    )
