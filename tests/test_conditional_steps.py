"""Variables that z fixes in steps, and IDs in z."""

import numpy as np
import pandas as pd
import pytest
from support import assert_power

import kstat

STEPS = {
    "threshold": lambda z: 1.0 * (z > 0),
    "band": lambda z: 1.0 * (abs(z) > 1),
    "bins": np.round,
    "fine bins": lambda z: z.round(1),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("d", [1, 3])
def test_a_step_function_of_z_is_independent_of_anything(g, name, d):
    z = g.normal(size=(2000, d))
    x = STEPS[name](z[:, -1])
    y = x + 0.3 * g.normal(size=2000)
    assert kstat.conditional_test(x, y, z).pvalue == kstat.conditional_test(y, x, z).pvalue == 1


def test_a_noisy_threshold_keeps_its_power(g):
    pvalues = []
    for z, a, b in g.normal(size=(20, 3, 1000)):
        x = z + 0.3 * a > 0  # given z, a tenth of its variance or more is left
        pvalues.append(kstat.conditional_test(x, z + x + 0.5 * b, z).pvalue)
    assert_power(pvalues, 0.95)


def test_an_id_in_z_does_no_harm(g):
    z, a, b = g.normal(size=(3, 400))
    given = pd.DataFrame({"z": z, "id": np.arange(400)})
    marked = kstat.kernels.Auto(categorical="id")
    assert kstat.conditional_test(z + a, z + a + b, given, kernel=marked).pvalue < 1e-9
