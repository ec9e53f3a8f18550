"""What all streams promise: any cut, refused batches, merging, pickling and files."""

import copy
import dataclasses
import pickle
import runpy
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pickled import frames, rows

import kstat
from kstat import kernels as k
from kstat import stream
from kstat.stream import (
    BlockHSIC,
    BlockMMD,
    ChangeDetector,
    IncrementalHSIC,
    IncrementalMMD,
    LinearMMD,
    SequentialHSIC,
    SequentialMMD,
)

FIXTURES = Path(__file__).parents[1] / "stored"
MAKERS = {
    "LinearMMD": partial(LinearMMD, warmup=40),
    "BlockMMD": partial(BlockMMD, 16, warmup=40),
    "BlockHSIC": partial(BlockHSIC, 16, warmup=40),
    "IncrementalMMD": partial(IncrementalMMD, warmup=40),
    "IncrementalHSIC": partial(IncrementalHSIC, warmup=40),
    "SequentialMMD": partial(SequentialMMD, warmup=16, rank=8),
    "SequentialHSIC": partial(SequentialHSIC, warmup=16, rank=8),
}
MERGEABLE = list(MAKERS)[:5]
ONE = k.Gaussian(1.0)
each_test = pytest.mark.parametrize("name", MAKERS)


def fed(test, x, y):
    test.update(x, y)
    return test


def assert_same(result, expected):
    assert result.statistic == pytest.approx(expected.statistic, rel=1e-9, abs=1e-12)
    assert result.log_pvalue == pytest.approx(expected.log_pvalue, rel=1e-6, abs=1e-9)
    assert result.sample_sizes == expected.sample_sizes
    assert result.kernel == expected.kernel


@each_test
@pytest.mark.parametrize("kernel", [None, k.Gaussian(), k.Linear(), k.Distance()])
def test_the_cut_and_the_readings_leave_no_trace(name, kernel, g):
    x, y = rows()
    cut = MAKERS[name](kernel=kernel)
    i = j = 0
    while min(i, j) < len(x):
        m, n = g.integers(0, 38, 2)
        cut.update(x[i : i + m] if m else None, y[j : j + n])
        i, j = i + m, j + n
        if min(i, j) > 20 and m < 4:
            cut.result()
    assert cut.rows_seen == (700, 700)
    assert_same(cut.result(), fed(MAKERS[name](kernel=kernel), x, y).result())


@each_test
def test_single_rows_flat_or_not(name):
    x, y = (v.astype("f4") for v in rows(300))
    test = fed(MAKERS[name](), x[:1], y[:1])
    for i in range(1, 300):
        test.update(x[i], y[i].tolist() if i % 50 == 0 else y[i : i + 1])
    assert_same(test.result(), fed(MAKERS[name](), x, y).result())


@each_test
def test_tables_are_matched_by_name(name):
    x, y = frames()
    test = fed(MAKERS[name](), x[:100], y[:90])
    test.update(x[100:][["c", "b", "a"]], pl.from_pandas(y[90:][["b", "c", "a"]]))
    test.update(x[:0], [])
    assert_same(test.result(), fed(MAKERS[name](), x, y).result())
    with pytest.raises(TypeError, match="column 'c' of x is numeric"):
        test.update(x.assign(c=1.0), y)
    with pytest.raises(ValueError, match="only x has"):
        test.update(x.rename(columns={"a": "z"}), y)


@each_test
@pytest.mark.parametrize("kernel", [ONE, k.Gaussian(), k.Polynomial()])
@pytest.mark.parametrize("start", [0, 10, 300])
def test_a_refused_batch_changes_nothing(name, kernel, start):
    x, y = rows()
    test = fed(MAKERS[name](kernel=kernel), x[:start], y[:start])
    for size, row, bad in [(1, 0, np.nan), (600, 3, np.inf), (600, 599, np.nan)]:
        spoilt = y[:size].copy()
        spoilt[row, 1] = bad
        with pytest.raises(ValueError, match=f"column 1 of y, row {row},"):
            test.update(x[:size], spoilt)
    with pytest.raises(TypeError, match="categorical"):
        test.update([["a", "b"]], [["a", "c"]])
    with pytest.raises(TypeError, match="dates"):
        test.update(x[:1], np.zeros((1, 2), "M8[s]"))
    if start:
        with pytest.raises(ValueError, match="2 columns"):
            test.update(x[:5], np.zeros((5, 3)))
    if start and kernel == k.Polynomial():
        with pytest.raises(ValueError, match="rescale"):
            test.update(np.full((1, 2), 1e200), None)
    assert test.rows_seen == (start, start)
    test.update(x[start:], y[start:])
    assert_same(test.result(), fed(MAKERS[name](kernel=kernel), x, y).result())


def test_an_interrupt_changes_nothing():
    calls = []

    def interrupted(a, b):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return a @ b.T

    x, y = rows()
    test = IncrementalMMD(kernel=k.Custom(interrupted))
    with pytest.raises(KeyboardInterrupt):
        test.update(x, y)
    assert fed(test, x, y).statistic == pytest.approx(kstat.mmd2(x, y, kernel=k.Linear()))


@each_test
def test_missing_cells_are_omitted_or_kept(name):
    x, y = rows()
    x[[3, 400], 0] = y[[3, 90, 650], 1] = np.nan
    test = fed(MAKERS[name](nan_policy="omit"), x[:500], y[:80])
    test.update(None, y[80:85])
    test.update(x[500:], y[85:])
    paired = "HSIC" in name
    kept = [v[~np.isnan(x + y if paired else v).any(axis=1)] for v in (x, y)]
    assert_same(test.result(), fed(MAKERS[name](), *kept).result())
    assert (test.result().n_omitted, test.rows_seen) == (4 if paired else 5, (700, 700))
    assert fed(MAKERS[name](nan_policy="keep"), x, y).result().n_omitted == 0


def test_the_backlog_is_bounded():
    x, y = rows()
    test = fed(LinearMMD(kernel=ONE, backlog=50), x[:300], y[:260])
    for i in range(300, 310):
        test.update(x[i], None)
    with pytest.raises(ValueError, match="x would be 51 rows ahead"):
        test.update(x[310], None)
    test.update(x[310:], y[260:])
    assert test.result() == fed(LinearMMD(kernel=ONE), x, y).result()
    uneven = fed(BlockMMD((10, 70), backlog=0), x[:100], y)
    assert uneven.result().sample_sizes == (100, 700)


@pytest.mark.parametrize("name", MERGEABLE)
def test_merging_pools_blocks_and_leftovers(name):
    x, y = frames(712)
    kernel = k.Auto().fit(x, y)
    make = partial(MAKERS[name], kernel=kernel)
    first = fed(make(), x[:262], y[:262])
    second = pickle.loads(pickle.dumps(fed(make(), x[262:], y[262:])))
    merged = make().merge(first).merge(second).merge(make())
    whole = 450 // {"LinearMMD": 256, "BlockMMD": 16, "BlockHSIC": 16}.get(name, 1)
    whole *= 450 // whole if name != "LinearMMD" else 256
    order = np.r_[:256, 262 : 262 + whole, 256:262, 262 + whole : 712]
    expected = fed(make(), x.iloc[order], y.iloc[order]).result()
    assert merged.result().statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert merged.result().sample_sizes == expected.sample_sizes
    assert (merged.rows_seen, second.rows_seen) == ((712, 712), (450, 450))


def test_merging_refuses_what_does_not_match():
    x, y = rows()
    test = fed(BlockHSIC(16, kernel=ONE), x, y)
    before = test.result()
    for other, message in [
        (fed(BlockHSIC(16, kernel=k.Gaussian(2.0)), x, y), "one fitted kernel"),
        (fed(BlockHSIC(32, kernel=ONE), x, y), "size="),
        (fed(BlockHSIC(16, kernel=ONE), x[:32, 0], y[:32]), "columns"),
        (fed(BlockHSIC(16, kernel=ONE), x, y[:-1]), "partner"),
        (BlockMMD(16, kernel=ONE), "cannot merge a BlockMMD"),
        (test, "itself"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            test.merge(other)
    assert test.result() == before
    with pytest.raises(ValueError, match="one fitted kernel"):
        fed(LinearMMD(), x[:9], y[:9]).merge(fed(LinearMMD(), y[:9], x[:9]))


@each_test
@pytest.mark.parametrize("stop", [0, 9, 333])
@pytest.mark.parametrize("data", [rows, frames])
def test_copies_and_files_resume_to_the_same_bits(name, stop, data, tmp_path):
    x, y = data()
    test = fed(MAKERS[name](), x[: stop // 2], y[: stop // 2])
    test.update(x[stop // 2 : stop], y[stop // 2 : stop + 3])
    test.save(tmp_path / "saved")
    twins = [stream.load(tmp_path / "saved"), pickle.loads(pickle.dumps(test)), copy.copy(test)]
    expected = fed(test, x[stop:], y[stop + 3 :]).result()
    assert [fed(twin, x[stop:], y[stop + 3 :]).result() for twin in twins] == [expected] * 3
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_every_built_in_kernel_is_saved(tmp_path):
    special = {"Fourier": ([1.0, 0.5],), "Sinc": (2.0,)}
    names = set(k.__all__) - {"Aggregate", "Custom", "Kernel", "Precomputed", "Radial"}
    kernels = [getattr(k, name)(*special.get(name, ())) for name in sorted(names)]
    for kernel in [*kernels, 2 * k.Gaussian([1, 2]) + k.Auto(categorical=0).on(1) * k.Delta()]:
        test = fed(LinearMMD(kernel=kernel, warmup=20), *rows(50))
        test.save(tmp_path / "saved")
        assert stream.load(tmp_path / "saved").result() == test.result()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "saved"
    fed(LinearMMD(), *rows(10)).save(path)
    with pytest.raises(TypeError, match="Custom kernel cannot be saved"):
        LinearMMD(kernel=k.Custom(np.inner)).save(path)

    def full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space"):
        LinearMMD().save(path)
    assert stream.load(path).rows_seen == (10, 10)
    assert list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "saved"
    fed(BlockMMD(4, kernel=ONE), *rows(10)).save(path)
    good = path.read_bytes()
    for at in range(0, len(good), 7):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(ValueError, match="damaged"):
                stream.load(path)
    path.write_bytes(good.replace(b"stream 3", b"stream 4", 1))
    with pytest.raises(ValueError, match="version 4, which is newer"):
        stream.load(path)


def watched():
    x = rows()[0]
    x[400:] += 1
    return x


def first_half(name):
    """What tests/stored holds. Those files were written once, and are never to be replaced."""
    if name == "ChangeDetector":
        detector = ChangeDetector(1000, warmup=128, window=32, rank=8)
        detector.update(watched()[:301])
        return detector
    x, y = frames()
    return fed(MAKERS[name](), x[:301], y[:290])


@each_test
@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_files_still_resume(name, version):
    x, y = frames()
    stored = stream.load(FIXTURES / f"{name}.v{version}.kstat")
    assert (type(stored).__name__, stored.rows_seen) == (name, (301, 290))
    result = fed(stored, x[301:], y[290:]).result()
    if name.startswith("Sequential"):  # the features depend on the machine's LAPACK, a little
        assert result.statistic == pytest.approx(
            fed(first_half(name), x[301:], y[290:]).result().statistic, abs=1e-4
        )
        return
    fresh = fed(MAKERS[name](kernel=stored.kernel), x, y).result()
    if name.startswith("Block"):  # the file keeps its own estimate of the null's skewness
        assert result.log_pvalue == pytest.approx(fresh.log_pvalue, rel=1e-3)
        fresh = dataclasses.replace(fresh, pvalue=result.pvalue, log_pvalue=result.log_pvalue)
    assert_same(result, fresh)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_detector_still_resumes(version):
    alarm = stream.load(FIXTURES / f"ChangeDetector.v{version}.kstat").update(watched()[301:])
    assert 400 < alarm.row < 440
    assert abs(alarm.change_point - 400) < 8


@pytest.mark.parametrize("make", [LinearMMD, BlockMMD, BlockHSIC, SequentialMMD, SequentialHSIC])
def test_memory_is_flat(make, g):
    x, y = g.normal(size=(2, 3001, 2))
    test = fed(make(kernel=ONE), x, y)
    tracemalloc.start()
    for _ in range(20):
        test.update(x, y)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < x.nbytes * 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BlockMMD(1), "size must be at least 2"),
        (lambda: BlockMMD((4, 4, 4)), "one for x"),
        (lambda: BlockHSIC(3), "size must be at least 4"),
        (lambda: BlockHSIC(kernel=(ONE,)), "one for each"),
        (lambda: LinearMMD(kernel="rbf"), "kernel must be"),
        (lambda: LinearMMD(nan_policy="drop"), "nan_policy"),
        (lambda: LinearMMD(backlog=-1), "backlog"),
        (lambda: SequentialMMD(rank=500), "rank"),
        (lambda: ChangeDetector(0.05), "counts rows"),
        (lambda: ChangeDetector(reference=[1, 2, 3]), "reference has 3 rows"),
        (lambda: LinearMMD().result(), "at least 2 rows"),
        (lambda: fed(LinearMMD(), [1, 2], None).result(), "seen 2 and 0"),
        (lambda: fed(BlockMMD(), *rows(99)).result(), "at least 256 rows"),
        (lambda: fed(IncrementalHSIC(), *rows(3)).result(), "at least 4 rows"),
    ],
)
def test_bad_requests(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_threads_do_not_change_the_bits(g):
    x, y = g.normal(size=(2, 12_000, 6))
    for make in (LinearMMD, BlockMMD, BlockHSIC, SequentialMMD):
        results = []
        for threads in (1, 3):
            with kstat.options(threads=threads):
                results.append(fed(make(kernel=ONE), x, y).result())
        assert results[0] == results[1]


def test_the_example_resumes(capsys, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/stream_files.py"))
    example["demonstrate"](tmp_path)
    x, y = (np.load(tmp_path / name) for name in ("x.npy", "y.npy"))
    assert_same(stream.load(tmp_path / "checkpoint.kstat").result(), fed(BlockMMD(), x, y).result())
    assert "Stopped at (200000, 200000)" in capsys.readouterr().out


def test_a_stream_on_an_adaptive_tests_kernel_is_saved(tmp_path):
    x, y = rows(80)
    for kernel in kstat.mmd_test(x, y, kernel="adaptive", rng=0).details["kernels"]:
        (test := fed(LinearMMD(kernel=kernel), x, y)).save(tmp_path / "saved")
        assert stream.load(tmp_path / "saved").result() == test.result()


def test_a_pickle_holds_the_versioned_state_and_no_inner_class():
    test = fed(SequentialMMD(warmup=16), *frames(40))
    assert pickle.dumps(test).count(b"kstat.") == 1
    with pytest.raises(ValueError, match="version 99, which is newer"):
        test.__setstate__(test.__getstate__() | {"version": 99})
