"""Level and power of the conditional test. benchmarks/conditional_study.py runs many more."""

import numpy as np
import pandas as pd
import pytest
from support import assert_level, assert_power

import kstat


def pvalues(draw, runs):
    return [
        kstat.conditional_test(*draw(np.random.default_rng(seed)), rng=seed).pvalue
        for seed in range(runs)
    ]


def wiggly(g):
    z = g.uniform(-2, 2, 200)
    return *(np.sin(4 * z) + 0.3 * g.normal(size=(2, 200))), z


def small_strata(g):
    z = g.integers(40, size=200)
    return *(g.normal(size=40)[z] + g.exponential(size=40)[z] * g.normal(size=(2, 200))), z


def nearly_determined(g):
    z = g.normal(size=(300, 2))
    return *(np.sin(z[:, 0]) + 0.5 * z[:, 1] + 0.05 * g.normal(size=(2, 300))), z


def rare_events(g):
    z = g.normal(size=400)
    return *(g.random((2, 400)) < 0.02 * np.exp(z / 2)), z


def one_column_in_ten(g):
    z = g.normal(size=(200, 10))
    return *(np.sin(1.5 * z[:, 0]) + g.normal(size=(2, 200))), z


def a_slope_for_each_category(g):
    z, codes = g.normal(size=300), g.integers(20, size=300)
    table = pd.DataFrame({"z": z, "label": codes.astype(str)})
    return *(g.normal(size=20)[codes] * z + g.normal(size=(2, 300))), table


MEANS = {
    "additive": lambda g, z: np.sin(2 * z[:, :3]).sum(axis=1) + abs(z[:, 3:]).sum(axis=1),
    "products": lambda g, z: z[:, 0] * z[:, 1] * z[:, 2] + np.tanh(z[:, 3]) * z[:, 4],
    "rules": lambda g, z: (z[:, :3] > g.normal(0, 0.5, 3)) * (z[:, 3:] < 0.5) @ [1, -1, 1],
    "network": lambda g, z: np.tanh(z @ g.normal(size=(6, 5))) @ g.normal(size=5),
    "waves": lambda g, z: np.sin(g.uniform(5, 20) * z[:, 0]) + np.sin(z[:, 1:3] @ [3, 4]),
}


def nonlinear(g, name=None, shared=0.0):
    """x and y have one mean, so whatever a regression misses, both miss."""
    z = g.normal(size=(500, 6))
    mean = MEANS[name or g.choice(list(MEANS))](g, z)
    noise = g.normal(size=(2, 500)) + shared * g.normal(size=500)
    return *(mean / mean.std() + 0.5 * noise), z


def sign_changes(g):
    x, z, noise = g.normal(size=(3, 500))
    return x, 0.3 * np.sign(z) * x + noise, z


def sign_changes_by_category(g):
    (x, noise), codes = g.normal(size=(2, 500)), g.integers(10, size=500)
    return x, 0.4 * (-1) ** codes * x + noise, codes


def sign_changes_among_many_categories(g):
    (x, z, noise), codes = g.normal(size=(3, 500)), g.integers(20, size=500)
    return x, 0.7 * (-1) ** codes * x + noise, pd.DataFrame({"z": z, "label": codes.astype(str)})


def shared_by_pairs(g):
    x, noise = g.normal(size=(2, 400))
    return x, 0.5 * x + noise, np.arange(400).astype(str)[np.arange(400) // 2]


def oscillates(g):
    x, z, noise = g.normal(size=(3, 500))
    return x, 0.6 * np.sin(4 * x) + z + noise, z


@pytest.mark.parametrize(
    ("draw", "runs"),
    [
        (nonlinear, 200),
        (wiggly, 120),
        (small_strata, 200),
        (nearly_determined, 120),
        (rare_events, 120),
        (one_column_in_ten, 120),
        (a_slope_for_each_category, 120),
    ],
)
def test_level(draw, runs):
    assert_level(pvalues(draw, runs))


@pytest.mark.parametrize(
    "draw",
    [
        sign_changes,
        sign_changes_by_category,
        sign_changes_among_many_categories,
        shared_by_pairs,
        oscillates,
    ],
)
def test_power(draw):
    assert_power(pvalues(draw, 12), 0.95)


@pytest.mark.parametrize("name", MEANS)
def test_power_on_top_of_a_nonlinear_mean(name):
    assert_power(pvalues(lambda g: nonlinear(g, name, shared=1.0), 12), 0.9)
