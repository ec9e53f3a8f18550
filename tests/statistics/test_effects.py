"""Effect sizes against Cohen's d. Each bound is 15% and four of the sample's standard errors."""

import numpy as np
import pytest

import kstat
from kstat import kernels as k
from kstat.nulls import Permutation

FEW = {"null": Permutation(9), "rng": 0}


def shifted(g, m, n, d, delta):
    return g.normal(size=(m, d)), g.normal(size=(n, d)) + delta * np.eye(d)[0]


@pytest.mark.parametrize("kernel", [k.Auto(), k.Gaussian(), k.Linear(), k.Distance()], ids=repr)
@pytest.mark.parametrize(("m", "n", "d"), [(300, 300, 1), (2000, 400, 3), (1000, 1000, 30)])
def test_a_normal_shift_gives_its_delta(g, kernel, m, n, d):
    for delta in (0.4, 1.0):
        results = [
            kstat.mmd_test(*shifted(g, m, n, d, delta), kernel=kernel, **FEW) for _ in range(8)
        ]
        slack = 0.15 * delta + 4 * np.sqrt((1 / m + 1 / n) / 8)
        assert np.mean([one.effect_size for one in results]) == pytest.approx(delta, abs=slack)
        assert (
            sum(low <= delta <= high for low, high in (r.effect_interval() for r in results)) >= 5
        )


@pytest.mark.parametrize("d", [1, 20])
def test_it_keeps_growing(g, d):
    samples = [shifted(g, 400, 400, d, delta) for delta in (1, 2, 4, 10, 100)]
    whole = [kstat.mmd_test(x, y, **FEW).effect_size for x, y in samples]
    own = [kstat.screen.two_sample(x, y).effect_size[0] for x, y in samples]
    assert (np.diff([whole, own]) > 0).all()
    assert min(whole[-1], own[-1]) > 70


def test_a_correlated_column_counts_in_its_own_deviations(g):
    x, y = g.normal(size=(2, 8000, 6))
    for rows in (x, y):
        rows[:, 1:] = 0.3 * rows[:, 1:] + rows[:, 1:2]
    y[:, 0] += 0.3
    assert kstat.mmd_test(x, y, kernel=k.Auto(), **FEW).effect_size == pytest.approx(0.3, abs=0.09)


def test_each_column_of_a_screen(g):
    x, y = g.normal(size=(2, 1500, 120))
    y[:, :60] += 0.5
    x[:, 0], y[:, 0] = g.random(1500) < 0.3, g.random(1500) < 0.5
    found, truth = kstat.screen.two_sample(x, y), np.r_[0.2 / np.sqrt(0.23), [0.5] * 59, [0] * 60]
    np.testing.assert_allclose(found.effect_size[:60], truth[:60], atol=0.22)
    assert np.mean((found.effect_low <= truth) & (truth <= found.effect_high)) >= 0.88
    assert kstat.screen.independence(x[:, :3]).effect_size is None


@pytest.mark.parametrize("method", ["linear", "block", "nystrom"])
def test_other_methods_and_streams(g, method):
    x, y = shifted(g, 20_000, 20_000, 2, 1.0)
    assert kstat.mmd_test(x, y, method=method, rng=0).effect_size == pytest.approx(1, abs=0.25)
    stream = {"linear": kstat.stream.LinearMMD, "block": kstat.stream.BlockMMD}.get(method)
    running = (stream or kstat.stream.IncrementalMMD)()
    running.update(x[:6000], y[:6000])
    assert running.result().effect_size == pytest.approx(1, abs=0.3)


def test_edge_cases():
    assert kstat.mmd_test([1] * 9, [1] * 9).effect_size == 0
    assert kstat.mmd_test([1] * 9, [2] * 9).effect_size == np.inf
    for result in (kstat.mmd_test([1, 2], [3, 4]), kstat.hsic_test(range(9), range(9))):
        assert result.effect_size is None
        with pytest.raises(ValueError, match="has an effect size"):
            result.effect_interval()
