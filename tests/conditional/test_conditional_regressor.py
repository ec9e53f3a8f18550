"""A user's own regressor in the conditional test."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeRegressor
from support import assert_level, assert_power

from kstat import conditional_test


def parity(z):
    return np.sign(z).prod(axis=1, keepdims=True)


def hidden(g, shared=0.0):
    """The mean shows in no three of the columns, so no search finds it."""
    z = g.normal(size=(300, 5))
    return *(parity(z)[:, 0] + g.normal(size=(2, 300)) + shared * g.normal(size=300)), z


def test_a_regressor_that_knows_the_mean_restores_the_level_and_keeps_the_power(g):
    known = make_pipeline(FunctionTransformer(parity), LinearRegression())
    assert conditional_test(*hidden(g)).pvalue < 0.05
    assert_level([conditional_test(*hidden(g), regressor=known).pvalue for _ in range(120)])
    runs = (conditional_test(*hidden(g, 1.0), regressor=known) for _ in range(12))
    assert_power([result.pvalue for result in runs], 0.95)


def test_a_flexible_regressor_adds_to_the_allowance(g):
    z = g.normal(size=(500, 3))
    x, y = z.sum(axis=1) + g.normal(size=(2, 500))
    line, neighbours = (
        conditional_test(x, y, z, regressor=model).details["allowance"]
        for model in (LinearRegression(), KNeighborsRegressor(10))
    )
    assert line < 0.03 < 1 / 10 < neighbours  # the variances are 4/400 and 1/10 of the noise's


class Spy(BaseEstimator):
    """Refuses to predict a row that it was fitted on."""

    inputs: ClassVar[list] = []

    def fit(self, z, target):
        self.seen_ = set(z[:, 0])
        self.inputs.append(z)

    def predict(self, z):
        assert self.seen_.isdisjoint(z[:, 0])
        return z[:, 0]


def test_it_gets_the_raw_columns_and_never_predicts_a_row_that_it_saw(g):
    z = pd.DataFrame({"site": g.choice(list("abc"), 200), "dose": g.lognormal(size=200)})
    Spy.inputs.clear()
    conditional_test(*g.normal(size=(2, 200)), z, regressor=(spy := Spy()))
    assert len(Spy.inputs) == 10
    assert not hasattr(spy, "seen_")
    for seen in Spy.inputs:
        assert np.isin(seen[:, 0], z.dose).all()
        assert (np.sort(seen[:, 1:]) == [0, 0, 1]).all()


def test_rng_seeds_it_and_the_order_of_the_rows_does_not_matter(g):
    data, order, model = hidden(g), g.permutation(300), ExtraTreeRegressor(max_depth=3)
    state = np.random.get_state()[1:3]  # noqa: NPY002
    first, again, other = (conditional_test(*data, regressor=model, rng=k) for k in (0, 0, 1))
    assert first == again != other
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002
    shuffled = conditional_test(*(part[order] for part in data), regressor=model, rng=0)
    assert shuffled.log_pvalue == pytest.approx(first.log_pvalue, rel=1e-4)


@pytest.mark.parametrize(
    "model", [LinearRegression(), DummyRegressor(strategy="constant", constant=0)]
)
def test_labels_and_wide_variables_are_predicted_too(g, model):
    z, noise = g.normal(size=(2, 300, 6))
    labels = np.digitize(z[:, 0] + noise[:, 0], [-1, 1]).astype(str)
    assert conditional_test(labels, z[:, :1] + noise, z[:, 0], regressor=model).pvalue < 1e-4


def test_a_discrete_z_needs_none(g):
    x, y, z = hidden(g)
    result = conditional_test(x, y, z[:, 0] > 0, regressor=Spy(), rng=0)
    assert "regressor was not used" in result.notes[0]


class Broken(Spy):
    def predict(self, z):
        return np.full(len(z), np.nan)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ("forest", TypeError, "must be a scikit-learn regressor"),
        (LinearRegression, TypeError, "must be a scikit-learn regressor"),
        (LogisticRegression(), TypeError, "is a classifier"),
        (Broken(), ValueError, "predicted NaN"),
    ],
)
def test_bad_regressors(g, model, error, message):
    with pytest.raises(error, match=message):
        conditional_test(*hidden(g), regressor=model)
