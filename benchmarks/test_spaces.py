"""Speed of the circle and sinc kernels, kernel means, operators and kernel selection."""

import time
import tracemalloc
from functools import partial

import baselines
import numpy as np
import pytest

import kstat
from kstat import kernels, reference
from kstat.embedding import CrossCovariance, KernelMean, witness
from kstat.kernels import Gaussian, Sinc
from kstat.selection import smallest_rkhs


def over_columns(make_tiles, finish=None):
    """Tiles of a product kernel, from those of each column. Fresh arrays would cost page faults."""

    def make(z, _):
        first, *rest = (make_tiles(np.ascontiguousarray(column)) for column in z.T)
        buffers = np.empty((3, baselines.TILE**2))

        def tiles(a, b):
            height, width = a.stop - a.start, b.stop - b.start
            block, part, spare = (flat[: height * width].reshape(height, width) for flat in buffers)
            first(a, b, block, spare)
            for factor in rest:
                block *= factor(a, b, part, spare)
            return block if finish is None else finish(block, out=block)

        return tiles

    return make


def series(coefficients):
    """a₀ + 2·Σ aₙ·cos nδ as one matrix product, with no cosine in the tiles."""

    def make(angles):
        waves = [(a, np.ones_like(angles)) for a in coefficients[:1] if a]
        for n, a in enumerate(coefficients[1:], 1):
            waves += [(2 * a, np.cos(n * angles)), (2 * a, np.sin(n * angles))]
        left, right = np.array([a * w for a, w in waves]), np.array([w for _, w in waves])
        return lambda a, b, out, _: np.matmul(left[:, a].T, right[:, b], out=out)

    return make


def differences(column):
    left, right = np.c_[column, -np.ones_like(column)], np.array([np.ones_like(column), column])
    return lambda a, b, out: np.matmul(left[a], right[:, b], out=out)  # faster than broadcasting


def tent(angles):
    gaps = differences(angles % (2 * np.pi))
    return lambda a, b, out, _: np.subtract(np.abs(gaps(a, b, out), out=out), np.pi, out=out)


def sinc(column):
    """By the addition formula, which is fast but loses digits between close rows."""
    left = np.c_[np.sin(column), -np.cos(column)] / np.pi
    right, gaps = np.array([np.cos(column), np.sin(column)]), differences(column)

    def tiles(a, b, block, spare):
        np.matmul(left[a], right[:, b], out=block)
        with np.errstate(divide="ignore", invalid="ignore"):
            block /= gaps(a, b, spare)
        if a == b:
            np.fill_diagonal(block, 1 / np.pi)
        return block

    return tiles


TORUS = {
    kernels.CircleQuadratic(): over_columns(tent, np.square),
    kernels.Poisson(0.5): over_columns(series([1.25, -0.5]), np.reciprocal),
    kernels.Cosine(): over_columns(series([0, 0.5])),
    kernels.Dirichlet(3): over_columns(series([1] * 4)),
    kernels.Fejer(3): over_columns(series([1, 0.75, 0.5, 0.25])),
    kernels.Fejer(30): over_columns(series(1 - np.arange(31) / 31)),
    kernels.Fourier([1, 0.5, 0.2]): over_columns(series([1, 0.5, 0.2])),
    Sinc(1.0): over_columns(sinc),
}


@pytest.mark.parametrize("kernel", TORUS, ids=repr)
def test_product_kernels(compare, kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 4096, 10))
    ours = partial(kstat.mmd2, x, y, kernel=kernel)
    peer = partial(baselines.mmd2, x, y, TORUS[kernel], None)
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
