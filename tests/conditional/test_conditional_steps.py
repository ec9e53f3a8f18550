"""Variables that follow z in steps, and IDs in z."""

import numpy as np
import pandas as pd
import pytest
from support import assert_level, assert_power

import kstat

STEPS = {
    "threshold": lambda z: 1.0 * (z > 0),
    "band": lambda z: 1.0 * (abs(z) > 1),
    "bins": np.round,
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("d", [1, 3])
def test_a_step_function_of_z_is_independent_of_anything(g, name, d):
    z = g.normal(size=(2000, d))
    x = STEPS[name](z[:, -1])
    y = x + 0.3 * g.normal(size=2000)
    assert kstat.conditional_test(x, y, z).pvalue == kstat.conditional_test(y, x, z).pvalue == 1


def test_more_steps_than_the_fit_can_take_are_not_dependence(g):
    pvalues = []
    for z, noise in g.normal(size=(120, 2, 300)):
        pvalues.append(kstat.conditional_test(z.round(1), z.round(1) + 0.3 * noise, z).pvalue)
    assert_level(pvalues)


def test_a_noisy_threshold_keeps_its_power(g):
    pvalues = []
    for z, a, b in g.normal(size=(20, 3, 1000)):
        x = z + 0.3 * a > 0  # given z, a tenth of its variance or more is left
        pvalues.append(kstat.conditional_test(x, z + x + 0.5 * b, z).pvalue)
    assert_power(pvalues, 0.95)


JUMPS = {
    "step": lambda z: (z[:, 0] > 0.3) + 0.5 * z[:, 1],
    "stairs": lambda z: np.floor(1.5 * z[:, 0]) / 1.5,
    "oblique": lambda z: 1.0 * (z.sum(axis=1) > 0.3),
    "kink": lambda z: 2 * abs(z.sum(axis=1)),
}


def beside_a_jump(g, name, shared=0.0, n=2000):
    z, (a, b) = g.normal(size=(n, 2)), 0.3 * g.normal(size=(2, n))
    return JUMPS[name](z) + a, JUMPS[name](z) + b + shared * a, z


def test_a_shared_jump_is_not_dependence(g):
    draws = (beside_a_jump(g, name, n=600) for name in JUMPS for _ in range(30))
    assert_level([kstat.conditional_test(*draw).pvalue for draw in draws])


@pytest.mark.parametrize("name", JUMPS)
def test_dependence_is_still_found_beside_a_jump(g, name):
    runs = (kstat.conditional_test(*beside_a_jump(g, name, 0.4)) for _ in range(8))
    assert_power([result.pvalue for result in runs], 0.95)


@pytest.mark.parametrize(("n", "d"), [(500, 1), (500, 10), (2000, 1)])
def test_dependence_that_starts_at_a_threshold_is_found(g, n, d):
    pvalues = []
    for _ in range(6):
        z, (shared, a, b) = g.normal(size=(n, d)), g.normal(size=(3, n))
        event = (z[:, 0] > 1) & (shared > 0)
        x, y = (z[:, 0] > 1) * (3 + shared + 0.5 * np.array([a, b]))
        pvalues += [kstat.conditional_test(*pair, z).pvalue for pair in ((event, event), (x, y))]
    assert_power(pvalues, 0.95)


def test_a_step_found_on_a_subsample_is_placed_on_all_rows(g):
    z = g.normal(size=(30_000, 2))
    x = 1.0 * (z[:, 1] > 0.3)
    assert kstat.conditional_test(x, x + g.normal(size=30_000), z).details["unexplained"][0] == 0


def test_the_terms_depend_neither_on_the_order_of_the_rows_nor_on_threads(g):
    x, y, z = beside_a_jump(g, "oblique", shared=0.2, n=5000)
    result, order = kstat.conditional_test(x, y, z), g.permutation(5000)
    shuffled = kstat.conditional_test(x[order], y[order], z[order])
    assert shuffled.log_pvalue == pytest.approx(result.log_pvalue, rel=1e-4)
    with kstat.options(threads=1):
        assert kstat.conditional_test(x, y, z) == result


def test_rounding_does_not_choose_the_landmarks_of_a_narrow_kernel(g):
    for z in g.normal(size=(6, 400, 4)):
        x, y = (z[:, 0] + z[:, 1] > 0) + 0.3 * (g.normal(size=(2, 400)) + g.normal(size=400))
        result, reversed_ = (kstat.conditional_test(x[::k], y[::k], z[::k]) for k in (1, -1))
        assert reversed_.log_pvalue == pytest.approx(result.log_pvalue, rel=1e-4)


def test_a_poor_fit_raises_the_pvalue_and_is_noted(g, monkeypatch):
    data = beside_a_jump(g, "oblique", shared=0.2)
    result = kstat.conditional_test(*data)
    assert f"a correlation of {result.details['allowance']:.2g}" in result.notes[0]
    easy = kstat.conditional_test(*(data[2][:, 0] + g.normal(size=(2, 2000))), data[2])
    assert easy.details["allowance"] < 0.01 < result.details["allowance"]
    assert not easy.notes
    monkeypatch.setattr("kstat.conditional._products.allowance", lambda x, y: 0.0)
    assert kstat.conditional_test(*data).pvalue < result.pvalue / 100


def test_an_id_in_z_does_no_harm(g):
    z, a, b = g.normal(size=(3, 400))
    given = pd.DataFrame({"z": z, "id": np.arange(400)})
    marked = kstat.kernels.Auto(categorical="id")
    assert kstat.conditional_test(z + a, z + a + b, given, kernel=marked).pvalue < 1e-9
