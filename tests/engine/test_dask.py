"""Dask arrays give the single-machine results, on a cluster of processes and in this one."""

import os
import signal
import time
import uuid

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import COMPILED, assert_close, run_python

import kstat
from kstat import _engine
from kstat import kernels as k
from kstat._data import Table
from kstat._engine import Moment, Points, Total
from kstat._engine.dask import batches
from kstat.methods import Nystrom, _choice, _nystrom, _residual
from kstat.nulls import Permutation

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as processes,
        distributed.Client(processes) as connected,
    ):
        yield connected


@pytest.fixture
def cluster(client, _in_this_process):
    with dask.config.set(scheduler="distributed"):
        yield client


def lazy(*arrays):
    """Each in three uneven blocks of rows, which do not line up with the others'."""
    return [da.from_array(a, {0: len(a) // 3 + 1 + 2 * at}) for at, a in enumerate(arrays)]


def pair(g, n, columns=3):
    x, noise = g.normal(size=(2, n, columns))
    return x, noise + 0.03 * x**2


def assert_same(call, *arrays, size=1.0, dtype="float64", **options):
    ours, single = call(*lazy(*arrays), **options), call(*arrays, **options)
    if isinstance(single, float):
        assert type(ours) is float
        assert_close(ours, single, size, dtype)
        return ours
    assert_close(ours.statistic, single.statistic, size, dtype)
    assert ours.pvalue == pytest.approx(single.pvalue, rel=1e-6)
    for field in ("kernel", "method", "null", "sample_sizes", "n_omitted"):
        assert getattr(ours, field) == getattr(single, field)
    return ours


CALLS = [kstat.mmd2, kstat.hsic, kstat.cka, kstat.mmd_test, kstat.hsic_test]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("method", "n"), [("exact", 1500), (Nystrom(16), 70_000)])
def test_a_cluster_gives_the_single_machine_result(cluster, g, call, method, n):
    assert_same(call, *pair(g, n), method=method, rng=0)


@pytest.mark.parametrize("call", [kstat.mmd_test, kstat.hsic_test])
def test_the_default_past_the_exact_limit_on_a_cluster(cluster, g, call, monkeypatch):
    monkeypatch.setattr(_choice, "EXACT_WORK", 1e8)
    monkeypatch.setattr(_choice, "ROUTE_CELLS", 0)
    monkeypatch.setattr(_residual, "BLOCK_ROWS", 1024)
    result = assert_same(call, *pair(g, 20_000, 2), null=Permutation(99), rng=0)
    assert result.method == "nystrom + block"


def gaussian_with(effect):
    def function(a, b):
        effect(len(a))
        return np.exp(-((a[:, :1] - b[:, 0]) ** 2))

    return k.Custom(function)


@pytest.mark.parametrize("call", CALLS[:4])
def test_the_pairs_are_summed_by_the_workers(cluster, g, call, tmp_path, monkeypatch):
    x, y = pair(g, 3000, 1)
    client, local = os.getpid(), tmp_path.with_suffix(".rows")

    def note(rows):
        if os.getpid() != client:
            (tmp_path / str(os.getpid())).touch()
        else:
            with local.open("a") as file:
                print(rows, file=file)

    kernel = gaussian_with(note)
    local.touch()
    take, fetched = _engine.dask.take, []
    monkeypatch.setattr(_engine.dask, "take", lambda *a: fetched.append(take(*a)) or fetched[-1])
    monkeypatch.setattr(_engine.dask, "to_host", lambda _: pytest.fail("rows came to the client"))
    call(*lazy(x, y), kernel=kernel, rng=0)
    seen = {int(path.name) for path in tmp_path.iterdir()}
    assert seen
    # The check of precision evaluates a few rows here, and so does the scale of an effect.
    assert max(map(int, local.read_text().split()), default=0) <= (
        512 if call is kstat.mmd_test else 40
    )
    # A test also looks at some rows of each sample, for series and for copies.
    assert sum(map(len, fetched)) < (9000 if call is kstat.mmd_test else 100)
    assert seen <= set(cluster.run(os.getpid).values()) - {os.getpid()}


@pytest.mark.skipif(os.name != "posix", reason="kills with a signal")
@pytest.mark.parametrize(
    ("call", "method", "n"), [(kstat.hsic, "exact", 1200), (kstat.mmd2, Nystrom(8), 200_000)]
)
def test_a_worker_killed_midway_changes_nothing(cluster, g, tmp_path, call, method, n):
    calls, armed, main = tmp_path / "calls", tmp_path / "armed", os.getpid()
    calls.mkdir()

    def count_then_die(_):
        if os.getpid() == main:
            return
        (calls / uuid.uuid4().hex).touch()
        try:
            if len(os.listdir(calls)) >= int(armed.read_text()):
                armed.rename(tmp_path / "fired")  # only one worker can
                os.kill(os.getpid(), signal.SIGKILL)
        except FileNotFoundError:
            pass

    arrays = pair(g, n, 1)
    options = {"kernel": gaussian_with(count_then_die), "method": method, "rng": 0}
    cluster.wait_for_workers(2, timeout=60)
    undisturbed, before = assert_same(call, *arrays, **options), cluster.run(os.getpid)
    armed.write_text(str(len(os.listdir(calls)) * 3 // 2))
    assert call(*lazy(*arrays), **options) == undisturbed
    assert (tmp_path / "fired").exists()
    deadline = time.monotonic() + 60
    while len(after := cluster.run(os.getpid)) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(after) == 2
    assert len(set(before.values()) - set(after.values())) == 1


@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_bars_fill(request, g, capsys, on_cluster):
    if on_cluster:
        request.getfixturevalue("cluster")
    arrays = lazy(*pair(g, 500))
    with kstat.options(progress=True):
        value = kstat.mmd2(*arrays, kernel=k.Gaussian(1.0))
    assert "kernel sums: 100%" in capsys.readouterr().err
    assert value == kstat.mmd2(*arrays, kernel=k.Gaussian(1.0))


@pytest.mark.parametrize("kernel", [*COMPILED, k.Sinc(), k.Poisson(), k.Fejer(3)], ids=repr)
def test_every_kernel(g, kernel):
    x, y = pair(g, 60)
    assert_same(kstat.mmd2, x, y[:45], kernel=kernel, estimator="biased", size=100)
    assert_same(kstat.hsic, x, y, kernel=kernel, size=100)


@pytest.mark.parametrize("method", ["exact", Nystrom(8)])
@pytest.mark.parametrize("null", ["permutation", "spectral", "gamma"])
@pytest.mark.parametrize("n", [4, 1100])
def test_every_null(g, method, null, n, monkeypatch):
    monkeypatch.setattr("kstat._data.table.CHUNK_ROWS", 100)
    monkeypatch.setattr(batches, "WAVE_JOBS", 5)
    monkeypatch.setattr(_nystrom, "IN_MEMORY_ROWS", 1000)
    null = Permutation(99) if null == "permutation" else null
    x, y = pair(g, n, 2)
    assert_same(kstat.mmd_test, x, y, x[:-1] + 0.01, method=method, null=null, rng=0)
    assert_same(kstat.hsic_test, x, y, method=method, null=null, rng=0)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (kstat.mmd_test, {"kernel": "adaptive", "null": Permutation(99)}),
        (kstat.hsic_test, {"kernel": "adaptive"}),
        (kstat.mmd_test, {"null": "block_permutation"}),
        (kstat.hsic_test, {"null": "shift"}),
        (kstat.hsic_test, {"null": "wild_bootstrap"}),
    ],
)
def test_aggregates_and_time_series(g, call, options):
    assert_same(call, *pair(g, 400, 2), rng=0, **options)


def test_labels_flags_and_other_dtypes(g):
    x, y = pair(g, 600)
    labels = g.choice(["a", "bb", "c"], 600)
    assert assert_same(kstat.hsic_test, x, labels, null=Permutation(99), rng=0).details["bins"]
    assert_same(kstat.mmd2, labels, labels[::2])
    assert_same(kstat.hsic, x > 0, (3 * y).astype("i2"), kernel=(None, k.Auto(categorical=1)))
    assert_same(kstat.mmd2, x.astype("f4"), y.astype("f4"), dtype="float32")
    assert_same(kstat.mmd2, x.astype(">f8") + 1e9, y + 1e9, kernel=k.Linear())


def test_the_layout_does_not_move_a_bit(g):
    x, y = pair(g, 300)
    layouts = [-1, (1, 3), (70, 2), ((0, 299, 0, 1), 1)]
    values = {kstat.hsic(da.from_array(x, one), da.from_array(y, 100)) for one in layouts}
    assert values == {kstat.hsic(x, da.from_array(y))}


@pytest.mark.parametrize("kernel", [k.Auto(), k.Gaussian()])
def test_a_rare_flag_survives_the_fitting_sample(kernel):
    x = np.zeros((400_000, 1))
    x[[5, 250_001]] = [[3.0], [7.0]]
    assert kernel.fit(*lazy(x, x[::2])) == kernel.fit(x, x[::2]) != kernel.fit(0 * x)


@pytest.mark.parametrize("routes", ["tiles", "sorting"])
def test_moments_with_weights_and_regions(g, routes):
    x = g.normal(size=(1100, 1))
    here, there = (k.Laplacian(1.0)._embed(Table(one, "x")) for one in (x, *lazy(x)))
    here, there = Points.join(here, here), Points.join(there, there)
    weights = g.random(len(x))
    wanted = [Moment((0,), True, weights), Moment((0, 1), True), Total((1,))]
    regions = np.r_[
        _engine.triangles([0, 700], [500, 1000]), _engine.rectangles([10], [400], [600], [999])
    ]
    with kstat.gram.using_routes(routes) as taken:
        for where in (None, regions):
            ours, single = (_engine.moments(p, wanted, regions=where) for p in (there, here))
            assert_close(ours[:2], single[:2], len(x))
            assert_close(ours[2].sum(), single[2].sum(), len(x) ** 2)
        ours, single = (
            _engine.moments(p, [Moment(weights=weights)], here[:9]) for p in (there, here)
        )
        assert_close(ours, single, len(x))
    assert routes in taken


@pytest.mark.parametrize("nan_policy", ["omit", "keep"])
@pytest.mark.parametrize("call", [kstat.mmd_test, kstat.hsic_test])
def test_missing_cells(g, call, nan_policy):
    x, y = pair(g, 300)
    x[:110, 1] = y[250, 0] = np.nan  # all of one block
    result = assert_same(call, x, y, nan_policy=nan_policy, rng=0)
    assert result.n_omitted == (111 if nan_policy == "omit" else 0)
    masked = np.ma.masked_invalid(x)
    assert call(*lazy(masked, y), nan_policy=nan_policy, rng=0).statistic == result.statistic


def test_bad_cells_are_named_on_a_cluster(cluster, g):
    x, y = pair(g, 300)
    y[[207, 290], 2] = np.nan
    with pytest.raises(ValueError, match="column 2 of y, row 207, is missing"):
        kstat.mmd2(*lazy(x, y))
    y[150, 0] = np.inf
    with pytest.raises(ValueError, match="column 0 of y, row 150, is infinite"):
        kstat.hsic(*lazy(x, y), nan_policy="omit")


def test_bad_input():
    x = da.arange(40.0, chunks=10)
    frames = pytest.importorskip("dask.dataframe")
    for bad, error, message in [
        (x[x > 3], ValueError, r"y has unknown chunk sizes; call its .compute_chunk_sizes\(\)"),
        (frames.from_dask_array(x[:, None]), TypeError, r"DataFrame.*to_dask_array\(lengths=True"),
        (frames.from_dask_array(x), TypeError, "y is a Dask Series"),
        (dask.delayed([1.0, 2.0]), TypeError, "only Dask arrays"),
        ([x, x], TypeError, "dask.array.stack"),
        (da.eye(4).map_blocks(csr_array), TypeError, "chunks of type csr_array"),
        (x.astype(object), TypeError, "Python objects"),
        (x.astype(complex), TypeError, "complex"),
        (x.reshape(2, 4, 5), ValueError, "rows by columns"),
        (x.reshape(20, 2), ValueError, "same columns"),
        (x.sum(), TypeError, "must be a dense array"),
        (x[:0], ValueError, "y has 0 rows"),
        (x * np.nan, ValueError, "y has 0 rows without missing cells"),
    ]:
        with pytest.raises(error, match=message):
            kstat.mmd2(x, bad, nan_policy="omit")


def streamed(x):
    stream = kstat.stream.LinearMMD(kernel=k.Gaussian(1.0))
    stream.update(x, x[::-1] + 1)
    return stream.result()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: kstat.mmd2(x, x[::-1] + 1, method="linear", rng=0),
        lambda x: kstat.conditional_hsic(x, x, x),
        lambda x: kstat.gram.total(x),
        lambda x: kstat.dhsic(x, x, x),
        lambda x: kstat.screen.two_sample(x, x + 1).statistic[0],
        lambda x: streamed(x).statistic,
    ],
)
def test_other_calls_gather_only_small_arrays(g, call):
    x = g.normal(size=(100, 2))
    assert call(*lazy(x)) == call(x)
    with pytest.raises(ValueError, match=r"Dask array of 80.0 GB.*compute\(\)"):
        call(da.zeros((10**9, 10)))


class Submitted(Exception):
    pass


@pytest.mark.parametrize("call", [kstat.mmd2, kstat.hsic])
@pytest.mark.parametrize("method", ["exact", Nystrom(8)])
def test_the_graph_is_small_at_a_billion_rows(call, method, monkeypatch):
    monkeypatch.setattr(
        _engine.reductions, "require_memory", lambda *_: None
    )  # for exact HSIC's row sums
    sizes = []

    def scheduler(graph, keys, **options):
        tasks = dict(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph)
        sizes.append(len(tasks))
        if any(name in str(key) for key in tasks for name in ("-batch-", "sums-", "moments-")):
            raise Submitted
        return dask.get(tasks, keys)

    # Blocks of one repeated cell take no memory, and integers need no scan for NaN.
    x = da.ones((10**9 // (2 if call is kstat.mmd2 else 1), 2), dtype="i1", chunks=(10**7, 2))
    with dask.config.set(scheduler=scheduler), pytest.raises(Submitted):
        call(x, x, kernel=k.Gaussian(1.0), method=method, rng=0)
    assert max(sizes) < (5000 if method == "exact" else 1000)


def test_dask_is_not_imported_until_it_is_passed():
    script = (
        "import sys; kstat.mmd_test([1, 2], [3, 4], method='nystrom'); print('dask' in sys.modules)"
    )
    assert run_python(script) == "False"
