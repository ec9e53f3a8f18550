"""Values from other programs, and known facts about public data sets."""

import json

import pandas as pd
import pytest
from support import read_sample

import kstat
from kstat.kernels import Distance, Gaussian, Laplacian

# The oracle's statistic: our function, and the factor between them.
FUNCTIONS = {"mmd2": ("mmd2", 1), "hsic": ("hsic", 1), "energy": ("mmd2", 2), "dcov2": ("hsic", 4)}


@pytest.mark.parametrize("module", [kstat, kstat.reference])
def test_oracle_values(data, module):
    cases = [
        c for c in json.loads((data / "oracle.json").read_text()) if c["statistic"] in FUNCTIONS
    ]
    assert len(cases) >= 12
    for case in cases:
        name, factor = FUNCTIONS[case["statistic"]]
        kinds = {"gaussian": Gaussian, "laplacian": Laplacian}
        kernels = [kinds[k["kind"]](k["sigma"]) for k in case["kernels"]] or [Distance()]
        value = getattr(module, name)(
            *(read_sample(data, spec) for spec in case["samples"]),
            kernel=kernels[0] if len(kernels) == 1 else tuple(kernels),
            estimator=case["estimator"],
        )
        assert factor * value == pytest.approx(case["value"], rel=1e-9), case["name"]


def test_red_and_white_wine_differ(data):
    red, white = (pd.read_csv(data / f"winequality-{c}.csv", sep=";") for c in ("red", "white"))
    # Neighbouring wines are alike, and a few runs of them cannot reach the smallest p-value.
    assert kstat.mmd_test(red, white, rng=0).pvalue < 1e-3
    assert kstat.mmd_test(red, white, null="permutation", rng=0).pvalue == 1e-4
    assert kstat.mmd_test(red[:30], white[:30], rng=0).pvalue == 1e-4


def test_carat_and_price_are_dependent(data):
    diamonds = pd.read_csv(data / "diamonds.csv.gz")
    result = kstat.hsic_test(diamonds[["carat"]], diamonds[["price"]], rng=0)
    assert result.sample_sizes == (53_940,)
    assert result.log_pvalue < -10_000


def test_penguins(data):
    penguins = pd.read_csv(data / "penguins.csv")
    assert kstat.hsic_test(penguins.species, penguins.island, rng=0).pvalue == 1e-4
    sex = kstat.hsic_test(penguins.species, penguins.sex, nan_policy="omit", rng=0)
    assert (sex.n_omitted, sex.pvalue > 0.5) == (11, True)
