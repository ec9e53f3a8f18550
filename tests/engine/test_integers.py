"""The integer stage against the reference, on every vector path that runs here."""

import numpy as np
import pytest
from support import assert_close

import kstat
from kstat import gram, reference
from kstat._engine import builds, integers
from kstat.kernels import Distance, Gaussian, Linear, Matern, Polynomial

pytestmark = pytest.mark.usefixtures("each_simd_path")


@pytest.fixture
def grids(monkeypatch):
    """Seek a grid in passes of any size, and list how many columns fitted each time."""
    if builds.integer_stage(builds.instruction_set) is None:
        pytest.skip("this build has no integer products")
    found, find = [], integers.find_grid

    def watched(*arguments):
        grid = find(*arguments)
        found.append(0 if grid is None else int(grid.fit.sum()))
        return grid

    monkeypatch.setattr(integers, "BYTES_FROM", 0)
    monkeypatch.setattr(integers, "BYTES_PARTNERS", 0)
    monkeypatch.setattr(integers, "find_grid", watched)
    return found


def assert_sums_match(x, kernel, dtype="float64"):
    dense, n = reference.gram(x, kernel=kernel), len(x)
    size, cut = np.abs(dense).max(), n // 3 + 1
    assert_close(gram.row_sums(x, kernel=kernel), dense.sum(axis=1), n * size, dtype)
    table = gram.group_sums(x, groups=np.arange(n), kernel=kernel)
    assert_close(table, dense, size, dtype)
    sums = gram.row_sums(x[:cut], x[1:], kernel=kernel)
    assert_close(sums, dense[:cut, 1:].sum(axis=1), n * size, dtype)


@pytest.mark.parametrize("d", [32, 33, 34, 35, 383, 385, 770])
def test_bytes_across_tile_edges(g, grids, d):
    for n in (2, 13, 97) if d > 100 else (2, 13, 65, 97, 290):
        x = g.integers(256, size=(n, d)).astype(np.uint8)
        x[0], x[-1] = 0, 255
        assert_sums_match(x, Gaussian(80 * d**0.5))
    assert set(grids) == {d}


@pytest.mark.parametrize(
    ("dtype", "convert"),
    [
        ("float64", lambda x: (x - 128).astype(np.int8)),
        ("float64", lambda x: x > 200),
        ("float64", lambda x: 3 * x + 10**9 * np.arange(x.shape[1])),
        ("float64", lambda x: np.asfortranarray(x / 255)),
        ("float32", lambda x: (x / 255).astype(np.float32)),
        ("float32", lambda x: (x / 8 + 1e4).astype(np.float32)),
    ],
)
def test_other_grids_are_found(g, grids, dtype, convert):
    x = convert(g.integers(256, size=(120, 40)))
    assert_sums_match(x, Gaussian().fit(x), dtype)
    assert grids[-3:] == [40] * 3


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "kernel",
    [Gaussian(50.0), Matern(50.0, 0.5), Distance(), Linear(), Polynomial(3, 1, 1e-4)],
    ids=repr,
)
def test_columns_off_the_grid_go_beside_it(g, grids, kernel, dtype):
    x = g.poisson(20, size=(100, 50)).astype(dtype)
    x[:, 3] += g.random(100)
    x[77, 9], x[78, 10], x[79, 11] = 300, 20.5, 256 + x[0, 11]
    x[50] = x[51]
    assert_sums_match(x, kernel, dtype)
    assert set(grids) == {46}


def test_a_narrow_kernel_sees_that_float32_fractions_are_off_the_grid(g, grids):
    x = np.tile(g.integers(255, size=(40, 40)), (2, 1))
    x[40:, :2] += 1
    assert_sums_match((x / 255).astype(np.float32), Gaussian(1 / 255), "float32")
    assert not any(grids)


def test_distances_past_32_bits(grids):
    x = np.zeros((3, 70_000), np.uint8)
    x[1], x[2, ::2] = 255, 255
    expected = np.exp(-np.array([70_000, 35_000]) * 255**2 / 2e10).sum()
    assert_close(gram.row_sums(x, kernel=Gaussian(1e5), diagonal=False)[0], expected)
    assert grids == [70_000]


def test_samples_of_different_types(g, grids):
    x, y = g.integers(128, size=(2, 60, 40))
    kernel = Gaussian(300.0)
    for left, right in [("u1", "i1"), ("u1", "f4"), ("f8", "?")]:
        a, b = x.astype(left), y.astype(right)
        assert_close(
            gram.row_sums(a, b, kernel=kernel), reference.gram(a, b, kernel=kernel).sum(1), 60
        )
        assert_close(kstat.hsic(a, b, kernel=kernel), reference.hsic(a, b, kernel=kernel))
