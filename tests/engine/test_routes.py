"""The faster routes to the exact sums: against the dense reference, and when each is taken."""

import functools
import math
import sys

import numpy as np
import pytest
from support import COMPILED, assert_close, assert_level, assert_power, run_python

import kstat
from kstat import _engine, gram, reference
from kstat._data import read_samples
from kstat._engine import Moment
from kstat._engine.routes import grid, ties
from kstat._engine.routes.planner import ROUTES
from kstat.gram import using_routes
from kstat.kernels import (
    Auto,
    Custom,
    Delta,
    Distance,
    Gaussian,
    InverseMultiquadric,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
)

EXPANSIONS = ("sorting", "grid", "features")

# The kernel, its number of columns, and the routes that must serve it. Column 2 holds few values.
CASES = [
    (Gaussian(0.7), 1, "grid"),
    (Gaussian([0.7, 3.0]), 2, "grid"),
    (Gaussian(2.0), 3, "grid"),
    (Auto(categorical=2), 3, "grid"),
    (Gaussian(1.0).on(0) * Delta().on(2), 3, "grid"),
    (InverseMultiquadric(0.7), 1, "grid"),
    (RationalQuadratic(0.7), 1, "grid"),
    (RationalQuadratic(2.0, 0.3).on(0) * RationalQuadratic(1.0, 50).on(1), 2, "grid"),
    (Laplacian(0.3), 1, "sorting"),
    (Laplacian([0.3, 2.0]), 2, "sorting"),
    (Matern(0.5, 0.5), 1, "sorting"),
    (Matern(0.5, 1.5), 1, "sorting"),
    (Matern(0.5, 2.5), 1, "sorting"),
    (Distance(), 1, "sorting"),
    (Distance().on(0) * Laplacian(1.0).on(1), 2, "sorting"),
    (Matern(0.4).on(0) * Distance().on(1), 2, "sorting"),
    (Delta().on(2), 3, "sorting"),
    (Delta(), 3, "sorting"),
    (Laplacian(1.0).on(0) * Delta().on(2), 3, "sorting"),
    (Linear(), 5, "features"),
    (Polynomial(2, 0.5, 0.3), 3, "features"),
    (Linear() * Gaussian(1.0).on(0), 2, "features+grid"),
    (2 * Gaussian(1.0).on(0) + Laplacian(1.0).on(1) + Linear(), 2, "features+grid+sorting"),
]
each_case = pytest.mark.parametrize(("kernel", "d", "route"), CASES, ids=repr)


def sample(g, n, d):
    z = g.normal(size=(n, max(d, 3)))
    z[:, 2] = g.integers(3, size=n)
    z[n // 2 : n // 2 + n // 10] = z[: n // 10]
    return z[:, :d]


def embed(kernel, x):
    return kernel.fit(x)._embed(read_samples({"x": x}, "raise", 1)[0][0])


def assert_sums_match(g, z, kernel, routes, dtype="float64"):
    """Every kind of sum; returns the routes that ran."""
    n, kernel = len(z), kernel.fit(z)
    dense = reference.gram(z, kernel=kernel)
    size, cut = n * np.abs(dense).max(), n // 3 + 1
    weights, groups = g.uniform(-1, 1, n), g.integers(5, size=n)
    member = 1.0 * (groups[:, None] == np.unique(groups))
    with using_routes(*routes) as taken:
        for actual, expected, count in [
            (gram.multiply(z, vectors=weights, kernel=kernel), dense @ weights, 1),
            (gram.total(z, weights=weights, kernel=kernel), weights @ dense @ weights, n),
            (gram.group_sums(z, groups=groups, kernel=kernel), member.T @ dense @ member, n),
            (gram.row_sums(z[:cut], z, kernel=kernel), dense[:cut].sum(axis=1), 1),
        ]:
            # A tenth of the bound, since errors of single entries would partly cancel in sums.
            assert_close(actual, expected, size * count / 10, dtype)
    return set(taken)


@each_case
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_each_kind_of_sum(g, kernel, d, route, dtype):
    z = sample(g, 203, d).astype(dtype)
    assert assert_sums_match(g, z, kernel, EXPANSIONS, dtype) == {route}


@pytest.mark.parametrize("kernel", [*COMPILED, Custom(lambda a, b: a @ b.T)])
def test_ties_serve_any_kernel(g, kernel):
    z = g.normal(size=(40, 4))[g.integers(40, size=200)]
    assert assert_sums_match(g, z, kernel, ["ties"]) == {"ties"}


@pytest.mark.parametrize(
    ("kernel", "d"), [(Gaussian(1.0), 2), (Laplacian(1.0), 2), (Distance(), 1), (Linear(), 2)]
)
def test_every_small_size(g, kernel, d):
    for n in [*range(1, 20), 31, 32, 33, 65]:
        assert "tiles" not in assert_sums_match(g, sample(g, n, d), kernel, EXPANSIONS)


@pytest.mark.parametrize("twist", ["offset", "narrow", "outlier", "clusters", "tails", "units"])
@pytest.mark.parametrize(
    ("family", "d"), [(Gaussian, 1), (Gaussian, 2), (Laplacian, 1), (Laplacian, 2), (Matern, 1)]
)
def test_single_entries_on_hard_input(g, twist, family, d):
    z, sigma = g.standard_cauchy((150, d)) if twist == "tails" else g.normal(size=(150, d)), 1.0
    z[60:70] = z[:10] + 1e-3 * g.normal(size=(10, d))
    if twist == "offset":
        z += 1e9
    elif twist == "narrow":
        sigma = 1e-3
    elif twist == "outlier":
        z[[1, 50]], z[7] = 1e12, -1e12
    elif twist == "clusters":
        z[::2] += 1e9
    elif twist == "units":
        z, sigma = z * 1e-200, 1e-200
    with using_routes(*EXPANSIONS) as taken:
        entries = gram.multiply(z, vectors=np.eye(150)[:, :70], kernel=family(sigma))
    assert "tiles" not in taken
    assert_close(entries, reference.gram(z, kernel=family(sigma))[:, :70], 0.1)


@pytest.mark.parametrize("alpha", [0, 0.5, 20])
@pytest.mark.parametrize("order", grid.ORDERS)
def test_widest_cells_keep_the_interpolation_bound(monkeypatch, order, alpha):
    monkeypatch.setattr(grid, "ORDERS", (order,))
    sigma = 1.000001 * math.sqrt(0.5 / (alpha or 1)) / grid.widest_cell(order, alpha)
    kernel = RationalQuadratic(sigma, alpha) if alpha else Gaussian(sigma)  # cells of width 1
    z = np.r_[np.linspace(0, 1, 41), np.linspace(-7, 8, 400) * sigma]
    with using_routes("grid") as taken:
        entries = gram.multiply(z, vectors=np.eye(len(z))[:, :41], kernel=kernel)
    assert taken == ["grid"]
    assert_close(entries, reference.gram(z, kernel=kernel)[:, :41], 0.02)


PAIRS = [
    (Auto(), "grid"),
    (RationalQuadratic(alpha=2), "grid"),
    (Distance(), "sorting"),
    (Laplacian(), "sorting"),
    (Linear(), "features"),
    ((Distance(), Matern()), "sorting"),
    ((Gaussian(), Linear()), "features+grid"),
    (Matern(nu=2.5), "ties"),
]


@pytest.mark.parametrize(("kernel", "route"), PAIRS, ids=repr)
def test_statistics_and_tests(g, kernel, route):
    x, noise = np.round(g.normal(size=(2, 400)), 1)
    y, routes = np.round(0.2 * x * x + noise, 1), route.split("+")
    for name in ("hsic", "cka"):
        for estimator in ("unbiased", "biased"):
            options = {"kernel": kernel, "estimator": estimator}
            with using_routes(*routes) as taken:
                value = getattr(kstat, name)(x, y, **options)
            assert taken[-1] == route
            assert_close(value, getattr(reference, name)(x, y, **options))
    one = kernel[0] if isinstance(kernel, tuple) else kernel
    for test, chosen in ((kstat.hsic_test, kernel), (kstat.mmd_test, one)):
        with using_routes(*routes) as taken:
            fast = test(x, y, kernel=chosen, rng=0)
        with using_routes("tiles"):
            plain = test(x, y, kernel=chosen, rng=0)
        assert "tiles" not in taken
        assert_close(fast.statistic, plain.statistic)
        assert fast.log_pvalue == pytest.approx(plain.log_pvalue, rel=0.05)


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Laplacian(0.2), Distance(), Linear()], ids=repr)
def test_long_inputs_against_the_tiles(g, kernel):
    """Past the runs that are merged in cache, and the chunks of features."""
    x, y = g.standard_t(4, size=(2, 9001))
    with using_routes() as taken:
        fast = gram.row_moments(x, y, kernel=kernel)
    with using_routes("tiles"):
        plain = gram.row_moments(x, y, kernel=kernel)
    assert taken[0] != "tiles"
    for name, sums in plain.items():
        assert_close(fast[name], sums, np.abs(sums).max())


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Laplacian(1.0), Distance(), Linear()], ids=repr)
def test_rounding_does_not_grow_with_the_rows(kernel):
    """Equal terms are the worst case for a long sum. Copies leave the biased value as it is."""
    x, y = np.array([[0.1, 0.7, 1.3, 2.9, 0.3], [1.1, 0.2, 0.3, 2.3, 3.1]])
    options = {"kernel": kernel, "estimator": "biased"}
    for name in ("mmd2", "hsic"):
        for routes in (EXPANSIONS, ["ties"]):
            with using_routes(*routes) as taken:
                value = getattr(kstat, name)(x.repeat(60_000), y.repeat(60_000), **options)
            assert "tiles" not in taken
            assert_close(value, getattr(reference, name)(x, y, **options), 0.02)


def test_rectangular_tables(g):
    z = np.round(g.normal(size=(300, 1)), 1)
    for kernel, route in ((Gaussian(1.0), "grid"), (Distance(), "sorting"), (Matern(1.0), "ties")):
        points, dense = embed(kernel, z), reference.gram(z, kernel=kernel)
        with using_routes(route) as taken:
            table = _engine.group_sums(points, np.array([250, 50]), points[:7], np.ones(7, int))[0]
        assert taken == [route]
        assert_close(table, [dense[:250, :7].sum(0), dense[250:, :7].sum(0)], 250)


def test_ties_across_blocks(g, monkeypatch):
    monkeypatch.setattr(ties, "BLOCK_VALUES", 50)
    monkeypatch.setattr(ties, "FEW_GROUPS", 2)
    assert assert_sums_match(g, sample(g, 30, 3).repeat(3, 0), Matern(), ["ties"]) == {"ties"}


def test_rows_that_only_share_a_hash_are_not_merged(g, monkeypatch):
    monkeypatch.setattr(ties, "hash_rows", lambda keys: np.zeros(len(keys), np.uint64))
    assert assert_sums_match(g, sample(g, 50, 2), Matern(), ["ties"]) == {"tiles"}


def test_sums_that_only_the_tiles_can_give(g):
    points = embed(Gaussian(1.0), g.normal(size=60))
    with using_routes(*ROUTES) as taken:
        _engine.moments(points, [Moment()])  # column j's own share of the triangle
        _engine.moments(points, [Moment(mirrored=True)], regions=_engine.triangles([0], [30]))
        _engine.moments(points, [Moment(mirrored=True)])
    assert taken[:2] == ["tiles", "tiles"] != taken[1:]


@pytest.mark.parametrize("bandwidth", [1e4, 1e-9])
def test_an_expansion_that_cancels_is_not_trusted(g, bandwidth):
    x, y = g.normal(size=(2, 300))
    with using_routes("grid") as taken:
        value = kstat.cka(x, x + y, kernel=Gaussian(bandwidth))
    assert taken[-1] != "grid"
    assert value == pytest.approx(reference.cka(x, x + y, kernel=Gaussian(bandwidth)), abs=1e-6)


def test_a_rare_flag_keeps_its_digits_and_its_route(g):
    x = g.normal(size=20_000)
    flag = np.isin(np.arange(20_000), [5, 77, 901, 15_003])
    with using_routes() as taken:
        value = kstat.cka(flag, x)
    with using_routes("tiles"):
        assert value == pytest.approx(kstat.cka(flag, x), abs=1e-10)  # its null spread is 7e-5
    assert taken[-1] == "grid+ties"


def test_values_too_large_for_a_route(g):
    x = np.r_[g.normal(size=50), 1e305]
    for kernel in (Gaussian(1e-3), Laplacian(1.0), InverseMultiquadric(1.0)):
        with using_routes(*EXPANSIONS) as taken:
            total = gram.total(x, kernel=kernel)
        assert taken == ["tiles"]
        assert_close(total, reference.gram(x[:-1], kernel=kernel).sum() + 1, 2500)


def test_nothing_varies():
    x = np.ones(20_000)
    with using_routes() as taken:
        assert kstat.mmd_test(x, x, rng=0).pvalue == 1
        assert kstat.hsic_test(x, np.arange(20_000), rng=0).pvalue == 1
    assert "tiles" not in (taken[0], taken[3])  # between them, the centring on a few landmarks


def test_routes_are_taken_when_they_win(g):
    x, y = g.normal(size=(2, 8000, 6))
    for a, b, kernel, route in [
        (x[:, 0], y[:, 0], None, "grid"),
        (x[:, 0], y[:, 0], Distance(), "sorting"),
        (x, y, Linear(), "features"),
        (x > 0, y > 0, None, "ties"),
        (x, y, None, "tiles"),
        (x[:100, 0], y[:100, 0], None, "tiles"),
    ]:
        with using_routes() as taken:
            kstat.mmd2(a, b, kernel=kernel)
            kstat.mmd_test(a, b, kernel=kernel, method="exact", rng=0)
            kstat.cka(a, a, kernel=kernel)
        assert taken[0] == taken[1] == taken[-1] == route


def test_exact_cost_is_linear_only_where_a_route_applies(g):
    z = g.normal(size=(200_000, 5))
    for x, low, high in ((z[:, 0], 1, 2.5), (z > 0, 1, 2.5), (z, 4, 4)):
        small, large = (_engine.exact_cost(embed(Gaussian(1.0), x[:n])) for n in (100_000, 200_000))
        assert low <= large / small <= high


def test_a_progress_bar_follows_a_route(g, capsys):
    x, y = np.round(g.normal(size=(2, 200)), 1)
    for route in ("grid", "ties"):
        with using_routes(route), kstat.options(progress=True):
            kstat.hsic(x, y)
        assert "100%" in capsys.readouterr().err


def test_carat_against_price(data):
    diamonds = pytest.importorskip("pandas").read_csv(data / "diamonds.csv.gz")[::4]
    with using_routes() as taken:
        fast = kstat.hsic_test(diamonds[["carat"]], diamonds[["price"]], rng=0)
    with using_routes("tiles"):
        plain = kstat.hsic_test(diamonds[["carat"]], diamonds[["price"]], rng=0)
    assert taken[-1] == "grid"
    assert_close(fast.statistic, plain.statistic, 0.01)
    assert fast.log_pvalue == pytest.approx(plain.log_pvalue, rel=0.05)


def test_unknown_route():
    with pytest.raises(ValueError, match="among"), using_routes("fast"):
        pass


def test_level_and_power_on_the_grid(g):
    # The tiles reject these alternatives in over 95% of runs.
    with using_routes("grid"):
        draws = g.normal(size=(150, 2, 300))
        test = functools.partial(kstat.hsic_test, kernel=Auto(), rng=g)
        assert_level([test(x, y).pvalue for x, y in draws])
        assert_power([test(x, x * x / 2 + y).pvalue for x, y in draws[:20]], 0.9)


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Distance(), Linear()], ids=repr)
def test_bits_do_not_depend_on_threads(g, kernel):
    x, y = g.normal(size=(2, 70_000))
    values = set()
    for threads in (1, 3):
        with kstat.options(threads=threads):
            values.add((kstat.hsic(x, y, kernel=kernel), kstat.mmd2(x, y, kernel=kernel)))
    assert len(values) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="sends itself a signal")
def test_ctrl_c_is_heard_within_a_sweep():
    script = """
        import signal, time
        from kstat._ext import grids, scans
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        n = 1_000_000
        line, codes = np.linspace(-1, 1, n), np.zeros(n, np.int64)
        cube, kink = np.zeros((3, n)), {"scale": 1, "rate": 1, "power": 1, "centre": 0}
        for sweep in [
            lambda: grids.spread(cube, codes, line, 1, 32),
            lambda: grids.gather(cube, codes, np.zeros((1, 32**3)), 32, 1),
            lambda: scans.scan(line, None, kink | {"power": 8}, line, line, codes, 1024),
        ]:
            start = time.process_time()
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            try:
                sweep()
            except KeyboardInterrupt:
                print(time.process_time() - start < 0.5)
    """
    assert run_python(script).split() == ["True"] * 3


def test_a_table_too_large_for_the_grid_goes_in_batches(g, monkeypatch):
    points, sizes = embed(Gaussian(1.0), g.normal(size=(600, 2))), np.full(40, 15)
    monkeypatch.setattr(grid, "GRID_VALUES", 200_000)
    with using_routes("grid") as taken:
        batched = _engine.group_sums(points, sizes)
    with using_routes("tiles"):
        assert_close(batched, _engine.group_sums(points, sizes), 225)
    assert taken == ["grid"]
