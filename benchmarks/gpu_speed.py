"""Public calls on CUDA tensors beside their peers, as ratios. A peer that is absent is left out."""

import importlib.util
import time

import torch

import kstat
from kstat.kernels import Auto, Gaussian

ROWS, BLOCK = 204_800, 12_800
MMD_TARGETS = [
    (2, torch.float32, False, 2),
    (10, torch.float32, False, 4),
    (100, torch.float32, False, 5),
    (768, torch.float32, False, 3),
    (768, torch.float32, True, 15),
    (10, torch.float64, False, 2),
    (100, torch.float64, False, 2),
]


def samples(n, d, dtype=torch.float32):
    torch.manual_seed(0)
    x, y = torch.randn(2, n, d, device="cuda", dtype=dtype)
    y[:, 0] += 0.3
    return x, y


def best_time(call):
    """After one call that compiles; and the value."""
    value, times = float(call()), []
    while len(times) < 2 or (sum(times) < 0.5 and len(times) < 20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), value


def blocked(x, y, sigma):
    """One matrix product and one exponential for each block of the upper triangle."""
    z = torch.cat([x, y])
    signs = torch.cat([z.new_full((len(x),), 1 / len(x)), z.new_full((len(y),), -1 / len(y))])
    halves = -z.square().sum(1, keepdim=True) / (2 * sigma**2)
    ones, w = torch.ones_like(halves), signs.split(BLOCK)
    left = torch.cat([z / sigma**2, halves, ones], 1).split(BLOCK)
    right = torch.cat([z, ones, halves], 1).split(BLOCK)
    pairs = ((i, j) for i in range(len(w)) for j in range(i, len(w)))
    return sum((w[i] @ ((left[i] @ right[j].T).exp_() @ w[j])) * (1 + (i < j)) for i, j in pairs)


def keops(x, y, sigma):
    from pykeops.torch import LazyTensor

    def mean(a, b):
        squares = ((LazyTensor(a[:, None]) - LazyTensor(b[None])) ** 2).sum(-1)
        return (-squares).exp().sum(1).sum(dtype=torch.float64) / (len(a) * len(b))

    x, y = x / (2**0.5 * sigma), y / (2**0.5 * sigma)
    return mean(x, x) + mean(y, y) - 2 * mean(x, y)


def show(job, ours, peers, target):
    seconds, value = best_time(ours)
    timed = {name: best_time(call) for name, call in peers.items()}
    for name, (_, theirs) in timed.items():
        assert abs(theirs - value) < 0.02 * abs(value) + 1e-6, (job, name, theirs, value)
    ratio = min(time for time, _ in timed.values()) / seconds
    others = ", ".join(f"{name} {1e3 * time:.1f} ms" for name, (time, _) in timed.items())
    verdict = f"{ratio:.1f}× | {target}×" + " (missed)" * (ratio < target)
    print(f"| {job} | {1e3 * seconds:.1f} ms | {others} | {verdict} |", flush=True)


def statistic(d, dtype, rounds, target):
    (x, y), sigma = samples(ROWS // 2, d, dtype), (2 * d) ** 0.5
    kernel = Gaussian(sigma).rounded() if rounds else Gaussian(sigma)
    peers = {"PyTorch": lambda: blocked(x, y, sigma)}
    if d <= 100 and importlib.util.find_spec("pykeops"):  # beyond that it takes many seconds
        peers["KeOps"] = lambda: keops(x, y, sigma)
    job = f"`mmd2`, d = {d}, {str(dtype)[6:]}" + ", rounded" * rounds
    show(job, lambda: kstat.mmd2(x, y, kernel=kernel, estimator="biased"), peers, target)


def loss(d):
    from geomloss import SamplesLoss

    (x, y), sigma = samples(20_000, d), (2 * d) ** 0.5

    def step(function):
        value = function(x.requires_grad_(), y.requires_grad_())
        torch.autograd.grad(value, (x, y))
        return value.detach()

    def theirs(backend):
        half = SamplesLoss("gaussian", blur=sigma, backend=backend)
        return lambda: step(lambda a, b: 2 * half(a, b))

    def ours(a, b):
        return kstat.torch.mmd2(a, b, kernel=Gaussian(sigma), estimator="biased")

    peers = {f"GeomLoss {backend}": theirs(backend) for backend in ("online", "tensorized")}
    show(f"loss and gradients, 20,000 + 20,000, d = {d}", lambda: step(ours), peers, 3)


def million_rows():
    x, y = samples(1_000_000, 10)
    options = {"kernel": Auto(), "method": "exact", "rng": 0}
    seconds, _ = best_time(lambda: kstat.mmd_test(x, y, **options).pvalue)
    job, verdict = "exact `mmd_test`, a million + a million, d = 10", " (missed)" * (seconds > 2)
    print(f"| {job} | {seconds:.2f} s | | | 2 s{verdict} |")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Job | kstat | Peers | Measured | Target |\n| --- | --- | --- | --- | --- |")
    for case in MMD_TARGETS:
        statistic(*case)
    for d in (10, 64) if importlib.util.find_spec("geomloss") else ():
        loss(d)
    million_rows()
