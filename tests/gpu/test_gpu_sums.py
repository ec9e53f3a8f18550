"""The GPU's reductions against the dense reference, across tile edges and on hard input."""

from _thread import interrupt_main

import numpy as np
import pytest
from support import COMPILED, assert_close

import kstat
from kstat import _engine, gram, kernels, reference
from kstat._data import read_samples
from kstat._engine import Moment, integers
from kstat.kernels import Custom, Distance, Gaussian, Laplacian, Linear, Matern, Polynomial

pytestmark = pytest.mark.usefixtures("launches")
both_precisions = pytest.mark.parametrize("dtype", ["float64", "float32"])
EXPANDED, CHECKED, BYTES, PRODUCT = range(13, 17)


def embed(kernel, *samples):
    tables, _ = read_samples(dict(zip("xy", samples, strict=False)), "raise", 1)
    return [kernel._embed(table) for table in tables]


def assert_entries_match(kernel, x, y, dtype):
    """Groups of one row give each value of the tensor cores' route."""
    kernel = kernel.fit(x, y)
    expected = reference.gram(x, y, kernel=kernel)
    size = max(np.abs(reference.gram(np.vstack([x, y]), kernel=kernel)).max(), 1e-300)
    rows, columns = embed(kernel, x, y)
    table = _engine.group_sums(rows, np.ones(len(x), int), columns, np.ones(len(y), int))
    assert_close(table[0], expected, size, dtype)


@both_precisions
@pytest.mark.parametrize("kernel", COMPILED, ids=repr)
def test_each_kernel_value(g, kernel, dtype, launches):
    for d in (3, 30):
        x, y = g.normal(size=(31, d)).astype(dtype), g.normal(size=(3, d)).astype(dtype)
        y[0], y[1] = x[3], x[5] * (1 + 1e-6)  # kernels of r are hardest near r = 0
        assert_entries_match(kernel, x, y, dtype)
    assert launches


@pytest.mark.parametrize(
    "kernel", [kernels.Sinc(1.3), kernels.Fejer(30), kernels.Poisson(0.5), Distance(1.5)], ids=repr
)
def test_periodic_kernels_and_real_powers(g, kernel):
    x = g.normal(size=(30, 2))
    assert_entries_match(kernel, x, x[:3].copy(), "float64")


@both_precisions
@pytest.mark.parametrize("d", [2, 70])
@pytest.mark.parametrize("twist", ["plain", "offset", "narrow", "outlier", "clusters"])
def test_accuracy_on_hard_input(g, twist, d, dtype):
    far = 1e9 if dtype == "float64" else 1e4
    z = g.normal(size=(44, d))
    z[40:43] = z[:3] + 1e-3 * g.normal(size=(3, d)) * np.arange(3)[:, None]
    if twist == "offset":
        z += far
    elif twist == "outlier":
        z[[1, 43]] = 1e12
    elif twist == "clusters":
        z[::2] += far
    x, y = z[:40].astype(dtype), z[40:].astype(dtype)
    sigma = d**0.5 * (1e-3 if twist == "narrow" else 1.0)
    for kernel in (Gaussian(sigma * np.linspace(0.7, 3, d)), Matern(sigma, 0.5)):
        assert_entries_match(kernel, x, y, dtype)


@both_precisions
@pytest.mark.parametrize("d", [1, 10, 100, 768])
@pytest.mark.parametrize("width", [2.0, 1.0, 0.5, 0.1])
def test_tensor_cores_keep_the_bound_for_near_rows(g, torch, d, width, dtype):
    """They cut off digits as they add, which the interpreter does not."""
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    x = g.normal(size=(600, d))
    near = x + g.normal(size=(600, d)) * np.geomspace(1e-4, 1, 600)[:, None]
    near[:100] = x[:100]
    for kernel in (Gaussian(width * (2 * d) ** 0.5), Matern(width * (2 * d) ** 0.5, 1.5)):
        assert_entries_match(kernel, x.astype(dtype), near.astype(dtype), dtype)


@both_precisions
def test_sizes_across_tile_edges(g, dtype, launches):
    z = g.normal(size=(300, 5)).astype(dtype)
    kernel = Gaussian(6.0)
    dense = reference.gram(z, kernel=kernel)
    for n in (1, 2, 63, 64, 65, 128, 129, 300):
        cut = n // 3 + 1
        assert_close(gram.row_sums(z[:n], kernel=kernel), dense[:n, :n].sum(1), n, dtype)
        total = gram.total(z[:n], z[-cut:], kernel=kernel)
        assert_close(total, dense[:n, -cut:].sum(), n * cut, dtype)
        table = gram.group_sums(z[:n], groups=np.arange(n) >= cut, kernel=kernel)
        assert_close(table[0, 0], dense[:cut, :cut].sum(), n * n, dtype)
        assert_close(table.sum(), dense[:n, :n].sum(), n * n, dtype)
    assert any(EXPANDED in operations for operations in launches)


@both_precisions
def test_moments_products_and_groups(g, dtype):
    n = 150
    x, y = g.normal(size=(n, 65)).astype(dtype), g.normal(size=(n, 2)).astype(dtype)
    pair = Gaussian(8.0), Laplacian(2.0)
    left, right = reference.gram(x, kernel=pair[0]), reference.gram(y, kernel=pair[1])
    moments = gram.row_moments(x, y, kernel=pair)
    expected = {"k": left, "kk": left**2, "l": right, "ll": right**2, "kl": left * right}
    for name, dense in expected.items():
        assert_close(moments[name], dense.sum(axis=1), n, dtype)
    vectors = g.normal(size=(n, 8)) * np.geomspace(1e-60, 1e60, 8)
    product = gram.multiply(y, vectors=vectors, kernel=pair[1])
    assert_close((product - right @ vectors) / np.abs(vectors).max(0), 0, n, dtype)
    for groups in (g.integers(3, size=n), g.integers(n // 7, size=n)):
        member = 1.0 * (groups[:, None] == np.unique(groups))
        table = gram.group_sums(y, groups=groups, kernel=pair[1])
        counts = np.outer(member.sum(0), member.sum(0))
        assert_close(table / counts, member.T @ right @ member / counts, 1, dtype)


def test_regions_matrices_and_pairs(g, put):
    z, kernel = g.normal(size=(200, 4)), Gaussian(2.0)
    (points,), dense = embed(kernel, put(z)), reference.gram(z, kernel=kernel)
    regions = np.vstack(
        [_engine.triangles([0, 91], [90, 200]), _engine.rectangles([5], [70], [100], [190])]
    )
    mask = np.zeros((200, 200))
    mask[:90, :90] = mask[91:, 91:] = mask[5:70, 100:190] = 1
    cubes = np.triu(mask, 1) * dense**3
    sums = _engine.moments(points, [Moment((0, 0, 0)), Moment((0, 0, 0), True)], regions=regions)
    assert_close(sums, [cubes.sum(0), cubes.sum(0) + cubes.sum(1)], 200)
    assert_close(_engine.matrix(points[:70], points[3:])[0], dense[:70, 3:])
    assert_close(_engine.paired(points[:-1], points[1:])[0], np.diagonal(dense, 1))


def test_many_slabs_give_the_same_sums(g, monkeypatch, launches):
    from kstat._engine.gpu import passes

    x, kernel = g.normal(size=(280, 3)), Gaussian(2.0)
    whole = gram.row_sums(x, kernel=kernel)
    monkeypatch.setattr(passes, "SLAB_VALUES", 100)
    del launches[:]
    assert_close(gram.row_sums(x, kernel=kernel), whole, 280)
    assert len(launches) > 2


def test_ctrl_c_ends_a_pass_between_slabs(g, monkeypatch, launches):
    from kstat._engine.gpu import passes, stages

    x, kernel, launch = g.normal(size=(280, 3)), Gaussian(2.0), stages.launch
    monkeypatch.setattr(passes, "SLAB_VALUES", 100)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "launch", lambda *a, **k: launch(*a, **k) or interrupt_main())
        with pytest.raises(KeyboardInterrupt):
            gram.row_sums(x, kernel=kernel)
    assert len(launches) == 1
    assert_close(gram.total(x, kernel=kernel), reference.gram(x, kernel=kernel).sum(), 280**2)


@pytest.mark.parametrize(
    ("dtype", "convert", "kernel"),
    [
        ("float64", lambda x: x.astype(np.uint8), Gaussian(900.0)),
        ("float64", lambda x: x - 128.0, Polynomial(2, 1.0, 1e-6)),
        ("float32", lambda x: (x / 255).astype(np.float32), Gaussian(4.0)),
        ("float32", lambda x: np.sin(x).astype(np.float32), Gaussian(8.0).rounded()),
        ("float64", lambda x: np.column_stack([x, np.sin(x[:, :3])]), Distance()),
    ],
)
@pytest.mark.parametrize("d", [33, 130])
def test_grids_take_integer_products(g, put, monkeypatch, launches, d, dtype, convert, kernel):
    monkeypatch.setattr(integers, "BYTES_FROM", 0)
    monkeypatch.setattr(integers, "BYTES_PARTNERS", 0)
    x = g.integers(256, size=(70, d))
    x[0], x[-1] = 0, 255
    kernel = kernel.fit(x := convert(x))
    dense = reference.gram(x, kernel=kernel)
    assert_close(gram.row_sums(put(x), kernel=kernel), dense.sum(1), 70 * dense.max(), dtype)
    assert any(BYTES in operations for operations in launches)


@pytest.mark.parametrize("kernel", [Linear(), Distance()], ids=repr)
def test_unbounded_kernels_ignore_an_offset(g, kernel):
    x, y = np.round(g.normal(size=(2, 40, 6)) * 64) / 64
    for name in ("mmd2", "hsic"):
        expected = getattr(reference, name)(x, y, kernel=kernel)
        assert_close(getattr(kstat, name)(x + 1e9, y + 1e9, kernel=kernel), expected, 10)


def test_an_unsupported_kernel_is_refused(g):
    x, y = g.normal(size=(2, 20, 2))
    with pytest.raises(ValueError, match="do not run on a GPU"):
        kstat.mmd2(x, y, kernel=Custom(lambda a, b: a @ b.T))


def test_a_device_whose_sums_are_wrong_is_refused(g, monkeypatch):
    from kstat._engine.gpu import engine, passes

    right = passes.group_sums
    monkeypatch.setattr(passes, "group_sums", lambda *given: right(*given) * (1 + 1e-9))
    engine._check_device.cache_clear()
    with pytest.raises(RuntimeError, match="trial sum"):
        kstat.mmd2(*g.normal(size=(2, 20, 2)))
