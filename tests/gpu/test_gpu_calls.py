"""The public calls on device arrays, against the same calls in main memory."""

import pickle

import numpy as np
import pytest
from support import assert_close

import kstat
from kstat import methods
from kstat._engine import DeviceArray
from kstat.kernels import Auto, Distance, Gaussian, Laplacian, Linear, Polynomial

CALLS = {
    "mmd2": kstat.mmd2,
    "hsic": kstat.hsic,
    "cka": kstat.cka,
    "linear cka": lambda x, y: kstat.cka(x, y, kernel=Linear()),
    "dhsic": lambda x, y: kstat.dhsic(x, y, x[:, :1]),
    "rounded": lambda x, y: kstat.mmd2(x, y, kernel=Gaussian().rounded()),
    "some columns": lambda x, y: kstat.mmd2(x, y, kernel=Gaussian().on(0) * Laplacian().on(2)),
    "block": lambda x, y: kstat.mmd2(x, y, method=methods.Block(16), rng=0),
    "nystrom": lambda x, y: kstat.mmd2(x, y, method=methods.Nystrom(8), rng=0),
    "mmd_test": lambda x, y: kstat.mmd_test(x, y, rng=0),
    "mmd_test of Auto": lambda x, y: kstat.mmd_test(x, y, kernel=Auto(), rng=0),
    "hsic_test": lambda x, y: kstat.hsic_test(x, y, rng=0),
    "dhsic_test": lambda x, y: kstat.dhsic_test(x[:, :1], y, x[:, 1:], rng=0),
    "conditional": lambda x, y: kstat.conditional_test(x[:, :1], y[:, :1], x[:, 1:], rng=0),
    "baseline": lambda x, y: kstat.Baseline(x, rng=0).test(y),
    "scores": lambda x, y: kstat.Baseline(x, rng=0).score_rows(y),
    "screen": lambda x, y: kstat.screen.two_sample(x, y, rng=0).pvalue,
    "row sums": lambda x, y: kstat.gram.row_sums(x, y),
    "fit": lambda x, y: Gaussian().fit(x, y).bandwidth,
}


@pytest.mark.parametrize("name", CALLS)
def test_no_device_array_reaches_numpy(g, put, name):
    x, y = g.normal(size=(2, 60, 3))
    y += 0.3 * x + 0.2
    found, expected = CALLS[name](put(x), put(y)), CALLS[name](x, y)
    if isinstance(expected, kstat.TestResult):
        found = pickle.loads(pickle.dumps(found))
        assert found.pvalue == pytest.approx(expected.pvalue, rel=0.01)
        found, expected = found.statistic, expected.statistic
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def test_the_stand_in_refuses_numpy(torch):
    for convert in (np.asarray, np.sort, np.median):
        with pytest.raises(TypeError):
            convert(DeviceArray(torch.zeros(3)))


def test_tensors_stay_on_the_device(g, put, monkeypatch):
    x, y = g.normal(size=(2, 100, 3))
    expected = [f(x, y, kernel=Gaussian(2.0)) for f in (kstat.mmd2, kstat.hsic)]
    fetched, fetch = [], DeviceArray.to_host
    monkeypatch.setattr(DeviceArray, "to_host", lambda a: fetched.append(len(a)) or fetch(a))
    found = [f(put(x), put(y), kernel=Gaussian(2.0)) for f in (kstat.mmd2, kstat.hsic)]
    assert_close(found, expected)
    assert max(fetched, default=0) < 50


@pytest.mark.parametrize("dtype", ["float16", "int32", "int64", "uint8", "bool"])
def test_other_types_and_a_host_array_beside_them(g, put, dtype):
    x, y = (3 * g.random(size=(2, 40, 3)) * (g.random(size=(2, 40, 3)) < 0.6)).astype(dtype)
    expected = kstat.mmd2(x, y, kernel=Gaussian())
    for pair in [(put(x), put(y)), (put(x), y), (x, put(y))]:
        assert_close(kstat.mmd2(*pair, kernel=Gaussian()), expected, dtype="float32")


def test_missing_cells_are_refused_or_omitted(g, put):
    x, y = g.normal(size=(2, 40, 3))
    x[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        kstat.mmd2(put(x), put(y), nan_policy="raise")
    for policy in ("omit", "keep"):
        assert_close(*(kstat.mmd2(*s, nan_policy=policy) for s in [(put(x), put(y)), (x, y)]))


def test_bits_repeat(g, put, torch):
    n = 30_000 if torch.cuda.is_available() else 100
    x, y = map(put, g.normal(size=(2, n, 10)).astype(np.float32))
    for call in (kstat.mmd2, kstat.hsic):
        assert call(x, y, kernel=Gaussian(4.0)) == call(x, y, kernel=Gaussian(4.0))


def test_a_missing_gpu_is_named(torch, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"), kstat.options(device="cuda:99"):
        pass


@pytest.mark.parametrize("name", ["mmd2", "hsic", "cka"])
@pytest.mark.parametrize(
    ("kernel", "d"),
    [
        (Gaussian(9.0) + Gaussian(3.0), 70),
        (Laplacian(), 3),
        (Distance() + Linear(), 3),
        (Polynomial(2), 6),
    ],
    ids=repr,
)
def test_gradients_equal_those_of_the_cpu(g, torch, request, name, kernel, d):
    rows = g.normal(size=(2, 70, d))
    rows[:, 5] = rows[0, 6]

    def value_and_gradients():
        x, y = (torch.tensor(one, requires_grad=True) for one in rows)
        (value := getattr(kstat.torch, name)(x, y, kernel=kernel)).backward()
        return torch.cat([value.detach()[None], x.grad.ravel(), y.grad.ravel()])

    expected, launches = value_and_gradients(), request.getfixturevalue("launches")
    assert_close(value_and_gradients(), expected, 100 * float(expected.abs().max()))
    assert launches
