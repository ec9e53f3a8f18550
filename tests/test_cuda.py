"""What is particular to the GPU. Its results are checked by the other tests, with --device cuda."""

import sys

import numpy as np
import pytest
from support import COMPILED, assert_close, run_python

import kstat
from kstat._cuda._source import shape_of, source
from kstat._input import read_samples
from kstat._points import FORMULAS, Operation, Points
from kstat.kernels import Custom, Distance, Gaussian


def embedded(kernel, dtype, d):
    x = np.random.default_rng(0).normal(size=(9, d)).astype(dtype)
    return kernel.fit(x)._embed(read_samples({"x": x}, "raise", 1)[0][0])


def assert_compiles(shape, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source(shape).encode(), b"sweep.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", b"-arch=" + architecture])
    # NVRTC writes into this, so it must not be one of the one-byte objects that Python shares.
    log = b" " * (nvrtc.nvrtcGetProgramLogSize(program)[1] + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_formula_and_metric_compiles(dtype):
    points = Points.join(*(embedded(kernel, dtype, 2) for kernel in COMPILED))
    for formula in FORMULAS:
        points = points.apply(formula)
    assert {step.operation for step in points.steps} >= set(list(Operation)[: Operation.GIVEN])
    assert_compiles(shape_of(points, "PAIRED", tensor_cores=True), b"sm_90")


@pytest.mark.parametrize(
    ("reduction", "dtype", "architecture"),
    [
        ("MATRIX", "float64", b"sm_75"),
        ("GROUPS", "float32", b"sm_90"),
        ("MOMENTS", "float64", b"sm_90"),
    ],
)
def test_every_reduction_compiles(reduction, dtype, architecture):
    points = Points.join(embedded(Gaussian(), dtype, 30), embedded(Gaussian(), dtype, 2))
    sums = [((0,), False), ((0, 1), True)] if reduction == "MOMENTS" else [((0,), False)]
    assert_compiles(shape_of(points, reduction, sums, tensor_cores=True), architecture)


def test_kernels_that_cannot_run_are_refused():
    with pytest.raises(ValueError, match="50 distances"):
        shape_of(embedded(kstat.kernels.Sinc(), "float64", 50), "MATRIX", tensor_cores=False)
    with pytest.raises(ValueError, match=r"Custom kernel.*cannot run on a GPU"):
        shape_of(embedded(Custom(np.inner), "float64", 2), "MATRIX", tensor_cores=False)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"kstat\[cuda12\]"), kstat.options(device="cuda"):
        pass


@pytest.fixture
def cupy(request):
    if request.config.getoption("--device") != "cuda":
        pytest.skip("needs a GPU: pytest --device cuda")
    return pytest.importorskip("cupy")


def test_an_absent_gpu_is_reported(cupy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(AssertionError, match="no usable CUDA GPU"):
        run_python("with kstat.options(device='cuda'): pass")


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("kernel", [None, Gaussian(), Distance()], ids=repr)
def test_device_arrays_stay_on_the_device(cupy, g, library, kernel, monkeypatch):
    x, y = g.normal(size=(2, 20_000, 8))
    if library == "torch":
        torch = pytest.importorskip("torch")
        a, b = (torch.tensor(v, device="cuda", requires_grad=True) for v in (x, y))
    else:
        a, b = cupy.asarray(x), cupy.asfortranarray(cupy.asarray(y))
    fetched = []
    for module in (kstat._input, kstat.kernels._scores):
        fetch = module.to_host
        monkeypatch.setattr(module, "to_host", lambda v, fetch=fetch: fetched.append(v) or fetch(v))
    with kstat.options(device="cpu"):
        values = [kstat.mmd2(a, b, kernel=kernel), kstat.hsic(a, y, kernel=kernel)]
        assert all(v.size <= 2048 * 8 for v in fetched if v.dtype.kind == "f")
        assert_close(values, [kstat.mmd2(x, y, kernel=kernel), kstat.hsic(x, y, kernel=kernel)], 10)
        on_gpu, on_cpu = (kstat.mmd_test(*pair, kernel=kernel, rng=0) for pair in ((a, b), (x, y)))
    assert on_gpu.pvalue == on_cpu.pvalue


def test_ctrl_c_is_heard_on_the_gpu(cupy):
    script = """
        import cupy, os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, k = cupy.random.normal(size=(20_000_000, 10)), kstat.kernels.Gaussian(1.0)
        expected = kstat.mmd2(x[:900], x[900:2000], kernel=k)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            kstat.mmd2(x, x, kernel=k)
        except KeyboardInterrupt:
            print(kstat.mmd2(x[:900], x[900:2000], kernel=k) == expected)
    """
    assert run_python(script) == "True"
