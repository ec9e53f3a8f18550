"""`kernel.rounded()`, and the scores that `Auto` rounds by itself."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat import kernels as k
from kstat import reference
from kstat._engine import integers
from kstat.stream import IncrementalMMD

ROUNDED = [
    k.Auto(),
    k.Gaussian(),
    k.Gaussian(np.linspace(5, 9, 40)),
    k.Matern(nu=0.5),
    k.Distance(),
    k.Linear(),
    k.Polynomial(3, 1, 0.02),
    2 * k.Gaussian().on(range(35)) * k.Laplacian().on(39),
]


@pytest.fixture
def fitting(monkeypatch):
    found, find = [], integers.find_grid

    def watched(*arguments):
        found.append((grid := find(*arguments)) and int(grid.fit.sum()))
        return grid

    monkeypatch.setattr(integers, "find_grid", watched)
    if kstat._engine.builds.integer_stage(kstat._engine.builds.instruction_set) is None:
        pytest.skip("this build has no integer products")
    return found


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", ROUNDED, ids=lambda kernel: repr(kernel)[:20])
def test_it_matches_the_reference_and_moves_the_statistic_little(g, kernel, dtype):
    x, y = g.normal(size=(2, 150, 40)).astype(dtype)
    rounded = kernel.rounded()
    size = np.abs(reference.gram(x, kernel=rounded)).max()
    for name in ("mmd2", "hsic", "cka"):
        ours, dense = (getattr(m, name)(x, y, kernel=rounded) for m in (kstat, reference))
        assert_close(ours, dense, {"mmd2": size, "hsic": size**2, "cka": 10}[name], dtype)
    result, plain = (kstat.mmd_test(x, y, kernel=one, rng=0) for one in (rounded, kernel))
    assert 0 < abs(result.statistic - plain.statistic) < 0.2 * plain.null_distribution.std()
    assert_close(kstat.mmd2(x, y, kernel=result.kernel), result.statistic, size, dtype)
    assert pickle.loads(pickle.dumps(result.kernel)) == result.kernel == result.kernel.rounded()


@pytest.mark.parametrize("kernel", ROUNDED[:5], ids=lambda kernel: repr(kernel)[:20])
def test_it_takes_the_integer_stage(g, fitting, kernel):
    x, y = g.normal(size=(2, 700, 40))
    kstat.mmd2(x, y, kernel=kernel.rounded())
    assert fitting[-1] >= 36


def test_the_grid_ignores_labels_and_order(g):
    z = g.lognormal(size=(400, 40))
    fitted = k.Gaussian().rounded().fit(z[:100], z[100:])
    assert fitted == k.Gaussian().rounded().fit(g.permutation(z)[:, ::-1])


@pytest.mark.parametrize("far", [50, 1e12, 3e38])
def test_nothing_is_clipped_and_an_outlier_does_not_coarsen_the_grid(g, far):
    x, y = g.normal(size=(2, 100, 40)).astype(np.float32)
    x[0], x[1] = far, far / 2
    kernel = k.Gaussian(9.0).rounded().fit(x, y)
    assert kernel.step <= 1 / 8
    assert kstat.gram.total(x[:1], x[1:2], kernel=kernel) < 1e-9
    assert_close(kstat.mmd2(x, y, kernel=kernel), reference.mmd2(x, y, kernel=kernel), 1, "float32")


def test_whole_numbers_and_constants_stay_as_they_are(g):
    x, y = g.integers(256, size=(2, 60, 40)).astype(np.uint8)
    assert kstat.mmd2(x, y, kernel=k.Gaussian().rounded()) == kstat.mmd2(x, y, kernel=k.Gaussian())
    fitted = k.Gaussian(1.0).rounded().fit(np.ones((5, 3)))
    assert kstat.gram.total([[1, 1, 1]], [[1, 1, 1.3]], kernel=fitted) == pytest.approx(
        np.exp(-0.045)
    )


def test_kernels_that_cannot_gain_are_refused():
    for kernel in (k.Laplacian(), k.Delta(), k.Cosine() + k.Sinc()):
        with pytest.raises(ValueError, match="it serves Auto, Gaussian"):
            kernel.rounded()
    assert k.Gaussian().rounded().characteristic is None


def test_vectors_labels_and_missing_cells(g):
    def table():
        numbers = np.where(g.random(80) < 0.1, np.nan, g.normal(size=80))
        return pd.DataFrame(
            {"v": list(g.normal(size=(80, 48))), "a": numbers, "b": g.choice(["p", "q"], 80)}
        )

    x, y, options = table(), table(), {"kernel": k.Auto().rounded(), "nan_policy": "keep"}
    assert_close(kstat.mmd2(x, y, **options), reference.mmd2(x, y, **options))


def test_level_and_power(g):
    kernel, null = k.Gaussian().rounded(), kstat.nulls.Permutation(199)
    samples = g.standard_t(3, size=(150, 2, 40, 32))
    assert_level([kstat.mmd_test(x, y, kernel=kernel, null=null, rng=g).pvalue for x, y in samples])
    shifted = [kstat.mmd_test(x, y + 0.5, kernel=kernel, null=null, rng=g) for x, y in samples[:30]]
    assert_power([result.pvalue for result in shifted], 0.9)


def test_aggregates_and_saved_streams(g, tmp_path):
    x, y = g.normal(size=(2, 100, 40))
    result = kstat.mmd_test(x, y, kernel=k.Aggregate(k.Gaussian(6), k.Gaussian(7)).rounded(), rng=0)
    assert_close(result.statistic, reference.mmd2(x, y, kernel=result.kernel))
    stream = IncrementalMMD(kernel=result.kernel)
    stream.update(x[:50], y[:50])
    stream.save(tmp_path / "s")
    (again := kstat.stream.load(tmp_path / "s")).update(x[50:], y[50:])
    assert_close(again.result().statistic, result.statistic)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_auto_rounds_only_wide_data(g, fitting, dtype):
    x, y = g.lognormal(size=(2, 700, 64)).astype(dtype)
    result = kstat.mmd_test(x, y, rng=0)
    assert result.kernel.step == 1 / 16
    assert 64 in fitting
    assert_close(result.statistic, reference.mmd2(x, y, kernel=result.kernel), 1, dtype)
    assert result.kernel == k.Auto().fit(g.permutation(np.vstack([y, x])))
    stored = dataclasses.replace(result.kernel, step=0.0)
    assert stored.fit(x, y) is stored
    for kernel, samples in [
        (k.Auto(), [x]),
        (k.Auto(), [x[:, 1:], y[:, 1:]]),
        (k.Auto(bandwidth=1), [x, y]),
    ]:
        assert not kernel.fit(*samples).step
