"""Level and power of the conditional test. benchmarks/conditional_study.py runs many more."""

import numpy as np
import pytest
from support import assert_level, assert_power

import kstat


def pvalues(draw, runs, **options):
    return [
        kstat.conditional_test(*draw(np.random.default_rng(seed)), rng=seed, **options).pvalue
        for seed in range(runs)
    ]


def wiggly(g):
    z = g.uniform(-2, 2, 200)
    return *(np.sin(4 * z) + 0.3 * g.normal(size=(2, 200))), z


def small_strata(g):
    z = g.integers(40, size=200)
    return *(g.normal(size=40)[z] + g.exponential(size=40)[z] * g.normal(size=(2, 200))), z


def sign_changes(g):
    x, z, noise = g.normal(size=(3, 500))
    return x, 0.3 * np.sign(z) * x + noise, z


@pytest.mark.parametrize("draw", [wiggly, small_strata])
def test_level(draw):
    assert_level(pvalues(draw, 120))


@pytest.mark.parametrize("draw", [sign_changes])
def test_power(draw):
    assert_power(pvalues(draw, 20), 0.95)
