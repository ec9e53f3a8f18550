"""Speed of the circle and sinc kernels, kernel means, operators and kernel selection."""

import time
import tracemalloc
from functools import partial

import baselines
import numpy as np
import pytest

import kstat
from kstat import reference
from kstat.embedding import CrossCovariance, KernelMean, witness
from kstat.kernels import Gaussian, Sinc
from kstat.selection import smallest_rkhs


@pytest.mark.parametrize("kernel", baselines.TORUS, ids=repr)
def test_product_kernels(compare, kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 4096, 10))
    ours = partial(kstat.mmd2, x, y, kernel=kernel)
    peer = partial(baselines.mmd2, x, y, baselines.TORUS[kernel], None)
    assert ours() == pytest.approx(peer(), abs=1e-12 * kstat.gram.total(x[:1], kernel=kernel))
    name = repr(kernel).replace(f"period={2 * np.pi!r}", "").replace("(, ", "(")
    compare(f"`mmd2`, {name}, 4,096 + 4,096, d = 10; blocked NumPy", ours, peer, faster=3)


def test_witness(compare):
    x, y, new = np.random.default_rng(0).normal(size=(3, 10_000, 10))
    tiles = baselines.gaussian(np.vstack([x, y, new]), 4.0)
    weights = np.repeat([1e-4, -1e-4], 10_000)

    def peer():
        sources = baselines.tile_slices(0, 20_000)
        targets = baselines.tile_slices(20_000, 30_000)
        return np.concatenate([sum(tiles(a, b) @ weights[b] for b in sources) for a in targets])

    def ours():
        return witness(x, y, kernel=Gaussian(4.0))(new)

    np.testing.assert_allclose(ours(), peer(), atol=1e-12)
    compare("`witness` of 20,000 rows at 10,000, d = 10; blocked NumPy", ours, peer, faster=2)


def test_singular_functions(compare):
    x, noise = np.random.default_rng(0).normal(size=(2, 1500, 2))
    ours, peer = (
        lambda kind=kind: kind(x, x**2 + noise).singular_functions(3)[0]
        for kind in (CrossCovariance, reference.CrossCovariance)
    )
    np.testing.assert_allclose(ours(), peer(), atol=1e-8)
    compare("`singular_functions`, 1,500 rows, d = 2 and 2; dense twin", ours, peer, faster=2)


@pytest.mark.parametrize(("d", "side"), [(1, 40), (2, 10)])
def test_selection_on_many_points(record, d, side):
    g = np.random.default_rng(0)
    x = g.uniform(0, side, (100_000, d))
    f = KernelMean(x[:500], kernel=Sinc(2.0), weights=g.normal(size=500))(x)
    y = f + 0.5 * f.std() * g.normal(size=len(f))
    tracemalloc.start()
    start = time.perf_counter()
    found = smallest_rkhs(x, y, [Sinc(a) for a in (1, 1.5, 2, 2.5, 3)], rng=0)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    job = f"`smallest_rkhs`, 100,000 points, d = {d}, five band limits"
    measured = f"chose {found.kernel.bandlimit:g}; {peak / 1e6:.0f} MB"
    record(job, measured, "the true limit, 2", found.kernel == Sinc(2.0), f"{seconds:.3g} s")
