"""Threads, fork, Ctrl-C, memory and global state."""

import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python
from threadpoolctl import threadpool_limits

import kstat
from kstat._utils import machine, options
from kstat.kernels import Distance, Gaussian
from kstat.nulls import Permutation

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or affinity")


def several_results():
    x, y = np.random.default_rng(0).standard_t(2, size=(2, 2100, 6))
    return [
        kstat.mmd_test(x, y, null=Permutation(499), rng=1),
        kstat.mmd_test(x, y.astype("f4"), null="spectral"),
        kstat.hsic_test(x, y, rng=1),
        kstat.hsic_test(x, y, kernel=Distance(), rng=1),
        kstat.hsic_test(x, y[:, 0] > 9, rng=1),
        kstat.gram.multiply(x, vectors=y).tobytes(),
    ]


def test_same_bits_on_any_number_of_threads():
    runs = []
    for threads in (1, 2, 3):
        with kstat.options(threads=threads), threadpool_limits(min(threads, 2), "blas"):
            runs.append(several_results())
    assert runs[0] == runs[1] == runs[2]


def test_concurrent_callers(g):
    x, y = g.normal(size=(2, 1500, 3))
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: kstat.hsic_test(x, y, rng=0), range(8)))
    assert results == [kstat.hsic_test(x, y, rng=0)] * 8


def test_global_state_is_untouched():
    script = """
        import os, random
        def state():
            return dict(os.environ), random.getstate(), str(np.random.get_state()), np.geterr()
        before = state()
        kstat.mmd_test(np.arange(3000.0), np.arange(3000.0))
        kstat.hsic_test(np.arange(50.0), np.arange(50.0))
        print(before == state(), float("1e-310") * 0.5 > 0)
    """
    assert run_python(script) == "True True"


@linux_only
def test_a_forked_child_finishes():
    script = """
        import multiprocessing
        x, y = np.random.default_rng(0).normal(size=(2, 2000, 3))
        def work(_):
            with kstat.options(threads=2):
                return kstat.mmd2(x, y)
        first = work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(2)) == [first, work(0)])
    """
    assert run_python(script) == "True"


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "kstat.mmd2(x, x, kernel=k)",
        "kstat.mmd_test(x[:128], x[:128], null=kstat.nulls.Permutation(10**6))",
    ],
)
def test_ctrl_c_is_heard_and_the_next_call_works(call):
    script = f"""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, k = np.random.default_rng(0).normal(size=(300_000, 10)), kstat.kernels.Gaussian(1.0)
        expected = kstat.mmd2(x[:900], x[900:2000], kernel=k)
        kstat.nulls._resample.LONG_RUN = float("inf")
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()  # needs the GIL
        try:
            {call}
        except KeyboardInterrupt:
            print(kstat.mmd2(x[:900], x[900:2000], kernel=k) == expected)
    """
    assert run_python(script) == "True"


@linux_only
def test_thread_limits_are_obeyed():
    count = "print(kstat._utils.options.thread_count())"
    assert run_python(count, env={**os.environ, "OMP_NUM_THREADS": "1"}) == "1"
    assert (
        run_python(f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {count}")
        == "1"
    )
    before = options.thread_count()
    with threadpool_limits(1):
        assert options.thread_count() == 1
    assert options.thread_count() == before


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "max 100000", "pod/cpu.max": "150000 100000", "pod/app/memory.max": "1000"},
        {
            "cpu/cpu.cfs_quota_us": "200000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/pod/memory.limit_in_bytes": "1000",
        },
    ],
)
def test_container_limits_are_read(tmp_path, files):
    for name, text in {**files, "membership": "0::/pod/app"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.container_limits(tmp_path, tmp_path / "membership") == (2, 1000)


def test_a_cpu_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr(options, "container_limits", lambda: (1, 2**40))
    assert options.thread_count() == 1


@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
@pytest.mark.parametrize("kernel", [None, Gaussian()])
def test_memory_is_linear(g, test, kernel):
    x, y = g.normal(size=(2, 6000, 4))
    tracemalloc.start()
    test(x, y, kernel=kernel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # one 6,000 × 6,000 matrix is 288 MB


def test_progress_bar_only_when_asked(g, capsys):
    x, y = g.normal(size=(2, 500))
    quiet = kstat.mmd_test(x, y, rng=0)
    assert capsys.readouterr() == ("", "")
    with kstat.options(progress=True):
        assert kstat.mmd_test(x, y, rng=0) == quiet
    assert "kernel sums: 100%" in capsys.readouterr().err


def test_simd_path_can_be_forced():
    assert "simd      baseline" in run_python(
        "kstat.show_config()", env={**os.environ, "KSTAT_SIMD": "baseline"}
    )
    with pytest.raises(AssertionError, match="KSTAT_SIMD=mmx cannot run here"):
        run_python("", env={**os.environ, "KSTAT_SIMD": "mmx"})


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"device": "tpu"}])
def test_bad_options(options):
    with (
        pytest.raises((ValueError, TypeError), match=next(iter(options))),
        kstat.options(**options),
    ):
        pass


def test_ctrl_c_is_heard_during_a_long_sort():
    script = """
        import signal, threading
        from kstat._utils import interruptible
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background run ignores it
        done, ended = threading.Event(), []
        def sort(rows):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            ended.append(done.wait(20))
        try:
            interruptible(sort, range(2**21))
        except KeyboardInterrupt:
            print(not ended)
            done.set()
    """
    assert run_python(script) == "True"
