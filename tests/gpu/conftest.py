"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import numpy as np
import pytest

import kstat
from kstat._engine import DeviceArray, reductions


@pytest.fixture(scope="session")
def torch():
    pytest.importorskip("triton")
    return pytest.importorskip("torch")


@pytest.fixture
def launches(torch, monkeypatch):
    """Take sums of any size to the device, and list the operations of each launch's program."""
    from kstat._engine.gpu import stages, sweep

    seen, launch = [], stages.launch

    def watched(kernel, grid, *arguments, **options):
        if kernel is sweep.sweep:
            seen.append({int(step[0]) for step in arguments[12][0]})
        launch(kernel, grid, *arguments, **options)

    with kstat.options(device="cuda"):
        monkeypatch.setattr(reductions, "DEVICE_PAIRS", 0)
        for dtype in ("float32", "float64"):  # so that the trial sums are not listed
            kstat.gram.total(np.arange(3, dtype=dtype), kernel=kstat.kernels.Gaussian(1.0))
        monkeypatch.setattr(stages, "launch", watched)
        yield seen


@pytest.fixture
def put(torch):
    """Make a CUDA tensor; or, without a GPU, a stand-in that also refuses to become NumPy's."""

    def convert(array):
        tensor = torch.from_numpy(array.copy())
        return tensor.cuda() if torch.cuda.is_available() else DeviceArray(tensor)

    return convert
