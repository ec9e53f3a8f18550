"""The CUDA engine beside KeOps and blocked PyTorch, on tensors that are on the GPU already."""

import time
from functools import partial

import numpy as np
import pytest

import kstat
from kstat.kernels import Gaussian

torch = pytest.importorskip("torch")
pytest.importorskip("cupy")
ROWS, BLOCK = 102_400, 12_800


def combine(total, x, y):
    m, n = len(x), len(y)
    within = (total(x, x) - m) / (m * (m - 1)) + (total(y, y) - n) / (n * (n - 1))
    return float(within - 2 * total(x, y) / (m * n))


def by_keops(x, y, sigma):
    from pykeops.torch import LazyTensor

    def total(a, b):
        squared = ((LazyTensor(a[:, None, :]) - LazyTensor(b[None, :, :])) ** 2).sum(-1)
        return (-squared).exp().sum(1).sum(dtype=torch.float64)

    return combine(total, x / (2**0.5 * sigma), y / (2**0.5 * sigma))


def by_pytorch(x, y, sigma):
    """Blocks of the upper triangle, the norms folded into one product, exp in place."""

    def total(a, b):
        norms = [(v * v).sum(1, keepdim=True) for v in (a, b)]
        left = torch.cat([a, norms[0], torch.ones_like(norms[0])], 1).split(BLOCK)
        right = torch.cat([2 * b, -torch.ones_like(norms[1]), -norms[1]], 1).split(BLOCK)
        return sum(
            (p @ q.T).exp_().sum().double() * (2 if a is b and i < j else 1)
            for i, p in enumerate(left)
            for j, q in enumerate(right)
            if a is not b or i <= j
        )

    return combine(total, x / (2**0.5 * sigma), y / (2**0.5 * sigma))


@pytest.mark.parametrize("peer", [by_keops, by_pytorch])
@pytest.mark.parametrize(
    ("d", "dtype"),
    [(2, "float32"), (10, "float32"), (100, "float32"), (10, "float64"), (100, "float64")],
)
def test_mmd2(compare, d, dtype, peer):
    x, y = torch.tensor(
        np.random.default_rng(0).normal(size=(2, ROWS, d)).astype(dtype), device="cuda"
    )
    sigma = (2 * d) ** 0.5
    ours, theirs = partial(kstat.mmd2, x, y, kernel=Gaussian(sigma)), partial(peer, x, y, sigma)
    assert ours() == pytest.approx(theirs(), abs=1e-5)
    name = "KeOps" if peer is by_keops else "blocked PyTorch"
    compare(f"GPU `mmd2`, 102,400 + 102,400, d = {d}, {dtype}; {name}", ours, theirs, faster=2)


def test_a_million_rows_each(record):
    x, y = np.random.default_rng(0).normal(size=(2, 1_000_000, 10)).astype("float32")
    with kstat.options(device="cuda"):
        kstat.mmd_test(x[:1000], y[:1000], method="exact")  # compiles
        start = time.perf_counter()
        kstat.mmd_test(x, y, method="exact")
        seconds = time.perf_counter() - start
    job = "GPU `mmd_test`, exact, a million + a million float32 rows on the host, d = 10"
    record(job, f"{seconds:.2f} s", "< 2 s", seconds < 2)
