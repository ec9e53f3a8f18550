"""The MMD loss, forward and backward, beside the faster of dense PyTorch and GeomLoss."""

import subprocess
import sys
import timeit
from functools import partial

import pytest

from kstat.kernels import Gaussian

torch = pytest.importorskip("torch")
geomloss = pytest.importorskip("geomloss")
losses = pytest.importorskip("kstat.torch")

DENSE_ROWS = 4096  # at 20,000 rows each, autograd would keep some 10 GB of matrices


def dense(x, y, sigma):
    def mean(a, b):
        squares = torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2)
        return torch.exp(squares * (-0.5 / sigma**2)).mean()

    return mean(x, x) + mean(y, y) - 2 * mean(x, y)


def with_geomloss(sigma, backend):
    """Its loss is half the biased MMD²."""
    half = geomloss.SamplesLoss("gaussian", blur=sigma, backend=backend)
    return lambda x, y: 2 * half(x, y)


def step(loss, x, y):
    value = loss(x, y)
    return value.detach(), *torch.autograd.grad(value, (x, y))


@pytest.mark.parametrize(
    ("n", "d", "faster"),
    [(64, 128, 1.2), (512, 64, 3), (4096, 64, 15), (4096, 512, 4), (20_000, 10, 20)],
)
def test_forward_and_backward(compare, n, d, faster):
    x, y = torch.randn(2, n, d, generator=torch.Generator().manual_seed(0))
    x, y, sigma = x.requires_grad_(), (y + 0.5).requires_grad_(), d**0.5
    ours = partial(step, partial(losses.mmd2, kernel=Gaussian(sigma), estimator="biased"), x, y)
    peers = {}
    if n <= DENSE_ROWS:
        peers["dense PyTorch"] = partial(step, partial(dense, sigma=sigma), x, y)
        peers["GeomLoss, tensorized"] = partial(step, with_geomloss(sigma, "tensorized"), x, y)
    if n >= DENSE_ROWS and d <= 64:  # KeOps is made for narrow rows
        peers["GeomLoss, online"] = partial(step, with_geomloss(sigma, "online"), x, y)
    for peer in peers.values():
        for found, expected in zip(ours(), peer(), strict=True):
            assert (found - expected).abs().max() < 2e-3 * expected.abs().max()
    rounds = 1 if n >= DENSE_ROWS else 100
    best = min(peers, key=lambda name: min(timeit.repeat(peers[name], number=1, repeat=rounds)))
    job = f"`torch.mmd2`, forward and backward, {n:,} + {n:,}, d = {d}; {best}"
    compare(job, ours, peers[best], faster=faster)


MEMORY = """
import torch, kstat.torch
def kilobytes(field):
    return int(next(line for line in open("/proc/self/status") if field in line).split()[1])
x, y = (torch.randn(20_000, 10, requires_grad=True) for _ in range(2))
before = kilobytes("VmRSS")
kstat.torch.mmd2(x, y, kernel=kstat.kernels.Gaussian(3.0), estimator="biased").backward()
print((kilobytes("VmHWM") - before) * 1024 / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(record):
    megabytes = float(subprocess.check_output([sys.executable, "-c", MEMORY]))
    job = "`torch.mmd2`, forward and backward, 20,000 + 20,000, d = 10"
    record(job, f"{megabytes:.0f} MB beyond imports and input", "100 MB", megabytes < 100)
