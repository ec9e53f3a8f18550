"""Every vector path against the dense reference: each reduction, tile edge and hard input."""

import numpy as np
import pytest
from support import BOUNDED, COMPILED, assert_close

import kstat
from kstat import _engine, gram, reference
from kstat._data import read_samples
from kstat._engine import Moment
from kstat.kernels import Custom, Distance, Gaussian, Laplacian, Linear, Matern

pytestmark = pytest.mark.usefixtures("each_simd_path")
both_precisions = pytest.mark.parametrize("dtype", ["float64", "float32"])


def embed(kernel, *samples):
    fitted = kernel.fit(*samples)
    tables, _ = read_samples(dict(zip("xy", samples, strict=False)), "raise", 1)
    return [fitted._embed(table) for table in tables]


def assert_entries_match(kernel, x, y, dtype):
    expected = reference.gram(x, y, kernel=kernel)
    size = max(np.abs(reference.gram(np.vstack([x, y]), kernel=kernel)).max(), 1e-300)
    rows, columns = embed(kernel, x, y)
    assert_close(_engine.matrix(rows, columns)[0], expected, size, dtype)
    assert_close(_engine.paired(rows, columns[: len(x)])[0], np.diagonal(expected), size, dtype)


@both_precisions
@pytest.mark.parametrize("kernel", COMPILED, ids=repr)
def test_each_kernel_value(g, kernel, dtype):
    for d in (1, 3, 4, 17, 24, 131):
        x, y = g.normal(size=(31, d)).astype(dtype), g.normal(size=(70, d)).astype(dtype)
        y[3], y[40] = x[3], x[5] * (1 + 1e-6)  # kernels of r are hardest near r = 0
        assert_entries_match(kernel, x, y, dtype)


@both_precisions
@pytest.mark.parametrize("d", [2, 10, 70])
@pytest.mark.parametrize("twist", ["offset", "narrow", "outlier", "clusters"])
def test_accuracy_on_hard_input(g, twist, d, dtype):
    far = 1e9 if dtype == "float64" else 1e4
    z = g.normal(size=(100, d))
    z[60:70] = z[:10] + 1e-3 * g.normal(size=(10, d))
    if twist == "offset":
        z += far
    elif twist == "outlier":
        z[[1, 50]] = 1e12
    elif twist == "clusters":
        z[::2] += far
    x, y = z[:40].astype(dtype), z[40:].astype(dtype)
    sigma = d**0.5 * (1e-3 if twist == "narrow" else 1.0)
    for kernel in [*BOUNDED, Gaussian(sigma), Laplacian(sigma), Matern(sigma, 0.5), Matern(sigma)]:
        assert_entries_match(kernel, x, y, dtype)
    assert_entries_match(Gaussian(sigma * np.linspace(0.7, 3, d)), x, y, dtype)


@both_precisions
def test_every_small_size(g, dtype):
    z = g.normal(size=(270, 5)).astype(dtype)
    kernel = Gaussian(2.0)
    dense = reference.gram(z, kernel=kernel)
    for n in [*range(1, 140), 191, 192, 193, 255, 256, 257]:
        cut = n // 3 + 1
        assert_close(gram.row_sums(z[:n], kernel=kernel), dense[:n, :n].sum(1), n, dtype)
        assert_close(
            gram.total(z[:n], z[-cut:], kernel=kernel), dense[:n, -cut:].sum(), n * cut, dtype
        )
        table = gram.group_sums(z[:n], groups=np.arange(n) >= cut, kernel=kernel)
        assert_close(table[0, 0], dense[:cut, :cut].sum(), n * n, dtype)
        assert_close(table.sum(), dense[:n, :n].sum(), n * n, dtype)


@both_precisions
@pytest.mark.parametrize(("n", "d"), [(1153, 2), (601, 65), (200, 300)])
def test_reductions_across_work_items(g, n, d, dtype):
    x, y = g.normal(size=(2, n, d)).astype(dtype)
    pair = Gaussian(d**0.5), Laplacian(d)
    left, right = reference.gram(x, kernel=pair[0]), reference.gram(y, kernel=pair[1])
    moments = gram.row_moments(x, y, kernel=pair)
    expected = {"k": left, "kk": left**2, "l": right, "ll": right**2, "kl": left * right}
    for name, dense in expected.items():
        assert_close(moments[name], dense.sum(axis=1), n, dtype)
    vectors = g.normal(size=(n, 3))
    assert_close(gram.multiply(x, vectors=vectors, kernel=pair[0]), left @ vectors, n, dtype)
    for groups in (g.integers(3, size=n), g.integers(n // 3, size=n), np.arange(n)):
        member = 1.0 * (groups[:, None] == np.unique(groups))
        table = gram.group_sums(x, groups=groups, kernel=pair[0])
        counts = np.outer(member.sum(0), member.sum(0))
        assert_close(table / counts, member.T @ left @ member / counts, 1, dtype)


def test_regions_and_rectangular_groups(g):
    z = g.normal(size=(700, 4))
    (points,), dense = embed(Gaussian(2.0), z), reference.gram(z, kernel=Gaussian(2.0))
    regions = np.vstack(
        [_engine.triangles([0, 301], [300, 700]), _engine.rectangles([5], [90], [310], [650])]
    )
    mask = np.zeros((700, 700))
    mask[:300, :300] = mask[301:, 301:] = mask[5:90, 310:650] = 1
    cubes = np.triu(mask, 1) * dense**3
    sums = _engine.moments(points, [Moment((0, 0, 0)), Moment((0, 0, 0), True)], regions=regions)
    assert_close(sums, [cubes.sum(0), cubes.sum(0) + cubes.sum(1)], 700)
    table = _engine.group_sums(points, np.array([650, 50]), points[:130], np.ones(130, int))[0]
    assert_close(table, [dense[:650, :130].sum(0), dense[650:, :130].sum(0)], 700)


def test_exponential_over_its_whole_range():
    for dtype, last, relative in (("float64", 353.5, 1e-12), ("float32", 42, 2e-5)):
        r = np.linspace(0, 800, 20_001).astype(dtype)
        values = gram.row_sums(r, r[:1], kernel=Laplacian(1.0))
        np.testing.assert_allclose(
            values[r < last], np.exp(-r[r < last].astype(float)), rtol=relative
        )
        assert values[0] == 1
        assert not values[r > last + 1.5].any()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units(g, scale):
    x, y = g.normal(size=(2, 50, 6))
    for kernel in (None, Gaussian(), Laplacian()):
        assert_close(
            kstat.mmd2(x * scale, y * scale, kernel=kernel), kstat.mmd2(x, y, kernel=kernel)
        )


@pytest.mark.parametrize("kernel", [Linear(), Distance()], ids=repr)
def test_unbounded_kernels_ignore_an_offset(g, kernel):
    x, y = np.round(g.normal(size=(2, 80, 3)) * 64) / 64
    for statistic in (kstat.mmd2, kstat.hsic, kstat.cka):
        assert_close(statistic(x + 1e9, y + 1e9, kernel=kernel), statistic(x, y, kernel=kernel), 10)


def test_custom_kernel_alone_and_combined(g):
    x, y = g.normal(size=(2, 450, 3))
    custom = Custom(lambda a, b: np.cos(a[:, :1] - b[:, 0]))
    for kernel in (custom, custom * Gaussian() + custom.on(2)):
        for name in ("mmd2", "hsic"):
            fast, dense = getattr(kstat, name), getattr(reference, name)
            options = {"kernel": kernel, "estimator": "biased"}
            assert_close(fast(x, y, **options), dense(x, y, **options))
