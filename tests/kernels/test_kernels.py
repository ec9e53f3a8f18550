"""What kernels take from the data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import norm, rankdata
from support import COMPILED, assert_close

import kstat
from kstat import kernels, reference
from kstat.kernels import Auto, Custom, Delta, Gaussian, Laplacian


def test_median_bandwidth_is_the_textbook_one(g):
    x, y = g.normal(size=(300, 3)).round(), g.normal(size=(201, 3)).round()
    for kind, metric in ((Gaussian, "euclidean"), (Laplacian, "cityblock")):
        distances = pdist(np.vstack([x, y]), metric)
        assert kind().fit(x, y).bandwidth == pytest.approx(
            np.median(distances[distances > 0]), 1e-12
        )


def test_auto_is_a_gaussian_on_normal_scores(g):
    z = g.lognormal(size=(400, 3)).round(1)
    scores = norm.ppf((rankdata(z, axis=0) - 0.5) / 400)
    scores /= scores.std(axis=0)
    expected = kstat.mmd2(scores[:150], scores[150:], kernel=Gaussian())
    assert_close(kstat.mmd2(z[:150], z[150:]), expected)


def test_thinned_knots_stay_close_to_the_exact_scores(g):
    z = g.standard_cauchy(size=(20_000, 1))
    scores = Auto().fit(z).layout.scores
    assert len(scores.knots) < 1200
    exact = norm.ppf((rankdata(z) - 0.5) / len(z))
    assert np.abs(scores(z, [0])[:, 0] - exact / exact.std()).max() < 1 / 64


@pytest.mark.parametrize("kernel", [Auto(), Gaussian()], ids=repr)
@pytest.mark.parametrize("decimals", [0, 12])
def test_fit_ignores_labels_and_order(g, kernel, decimals):
    z = g.normal(size=(5000, 3)).round(decimals)
    mixed = g.permutation(z)
    assert kernel.fit(z[:10], z[10:]) == kernel.fit(mixed[:2500], mixed[2500:])


def test_auto_ignores_units_and_category_names(g):
    frame = pd.DataFrame(
        {"kind": g.choice(list("abc"), 1500), "size": g.normal(size=1500).round(1)}
    )
    other = frame.assign(
        kind=frame.kind.map({"a": "z", "b": "é", "c": ""}), size=frame["size"] * 1e7 + 3
    )
    assert_close(kstat.mmd2(frame[:700], frame[700:]), kstat.mmd2(other[:700], other[700:]))


@pytest.mark.parametrize("kernel", [Auto(), Gaussian()], ids=repr)
@pytest.mark.parametrize("n", [30_000, 2_000_000])
def test_a_rare_flag_survives_the_subsample(kernel, n):
    flag = np.zeros(n)
    flag[[17, n // 2 + 1]] = 0.01
    assert_close(reference.gram([0.0], [0.01], kernel=kernel.fit(flag)), np.exp(-0.5))


def test_fitted_auto_on_new_rows(g):
    fitted = Auto().fit(
        pd.DataFrame({"a": g.normal(size=99), "still": 5.0, "kind": ["u", "v", "w"] * 33})
    )
    new = pd.DataFrame(
        {"kind": ["u", "u", "u", "p", "q"], "still": [5, 5, 5.001, 5, 5], "a": [1e3, *[1e6] * 4]}
    )
    dense = reference.gram(new, kernel=fitted)
    assert dense[0, 1] < 0.1  # beyond the knots
    assert dense[1, 2] < 0.7  # the constant column moved
    assert dense[1, 3] == dense[3, 4] < 1  # unseen categories
    assert_close(kstat.gram.row_sums(new, kernel=fitted), dense.sum(axis=1), 5)
    with pytest.raises(TypeError, match=r"'kind'.*but categorical"):
        kstat.gram.total(new.assign(kind=1), kernel=fitted)


def test_constant_and_id_columns_do_no_harm(g):
    x, y = g.normal(size=(2, 600, 2))
    y += 0.4
    assert_close(kstat.mmd2(np.c_[np.ones(600), x], np.c_[np.ones(600), y]), kstat.mmd2(x, y))
    a, b = np.c_[x, np.arange(600)], np.c_[x[::-1], 600 + np.arange(600)]
    assert kstat.mmd_test(a, b, kernel=Auto(categorical=2), rng=0).pvalue > 0.5
    b[:, :2] = y
    assert kstat.mmd_test(a, b, kernel=Auto(categorical=2), rng=0).pvalue == 1e-4


@pytest.mark.parametrize("kernel", COMPILED, ids=repr)
def test_the_result_carries_a_settled_kernel(g, kernel):
    x, y = g.normal(size=(30, 2))[g.integers(30, size=(2, 40))]
    result = kstat.mmd_test(x, y, kernel=kernel, null="spectral")
    settled = pickle.loads(pickle.dumps(result.kernel))
    assert settled == kernel.fit(x, y) == settled.fit(100 * x)
    assert hash(settled) == hash(result.kernel)
    assert_close(kstat.mmd2(x, y, kernel=settled), result.statistic, 100)


def test_columns_by_name(g):
    frame = pd.DataFrame({"u": g.normal(size=60), "kind": g.choice(list("ab"), 60)})
    product = Gaussian(1.0).on("u") * Delta().on(["kind"])
    kinds = frame.kind.to_numpy()
    expected = reference.gram(frame.u, kernel=Gaussian(1.0)) * (kinds[:, None] == kinds)
    assert_close(kstat.gram.row_sums(frame, kernel=product), expected.sum(axis=1), 60)
    with pytest.raises(TypeError, match=r"column 'kind'.*categorical"):
        kstat.mmd2(frame, frame, kernel=Gaussian())
    with pytest.raises(ValueError, match="no column 'v'"):
        kstat.mmd2(frame, frame, kernel=Gaussian().on("v"))


@pytest.mark.parametrize(
    "bandwidth",
    [0, -1.0, np.nan, np.inf, "median", [1.0, 0.0], True, 1j, [], pd.Series({"a": 1.0})],
)
def test_bad_bandwidth(bandwidth):
    with pytest.raises((ValueError, TypeError), match="bandwidth"):
        Gaussian(bandwidth)


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.Matern(nu=1),
        lambda: kernels.Polynomial(1.5),
        lambda: kernels.RationalQuadratic(alpha=0),
        lambda: -1 * Gaussian(),
        lambda: Gaussian().on([]),
        lambda: Custom("rbf"),
        lambda: kstat.mmd2(np.eye(3), np.eye(3), kernel=Gaussian([1.0, 2.0])),
        lambda: kstat.mmd2([1, 2], [1, 2], kernel="gaussian"),
        lambda: kstat.mmd2([1, 2], [1, 1e200], kernel=kernels.Polynomial()),
    ],
)
def test_bad_kernels(make):
    with pytest.raises((ValueError, TypeError), match=r"must|needs|not finite|bandwidth has"):
        make()


def test_a_faulty_custom_function_is_reported():
    with pytest.raises(ValueError, match="must return real numbers of shape"):
        kstat.mmd2([1, 2], [3, 4], kernel=Custom(lambda a, b: 1.0))
    with pytest.raises(ValueError, match="read-only"):
        kstat.hsic(np.arange(5.0), np.arange(5.0), kernel=Custom(lambda a, b: a.fill(0)))


@pytest.mark.parametrize("n", [2, 40, 3000])
def test_a_column_has_the_same_scores_alone_and_among_others(g, n):
    z = g.normal(size=(n, 7))
    z[:, 1], z[:, 2], z[:, 3] = z[:, 1].round(3), 5.0, z[:, 3] > 1
    z[::2, 4], z[:, 5], z[:, 6] = np.nan, np.nan, z[:, 6].round()
    together = Auto().fit(z, nan_policy="keep").layout.scores
    for k, column in enumerate(z.T):
        alone = Auto().fit(column, nan_policy="keep").layout.scores
        np.testing.assert_array_equal(
            together(z + 0.25, [*range(7)])[:, k], alone(z + 0.25, [k])[:, 0]
        )
        if np.unique(present := column[column == column]).size > 1:
            exact = norm.ppf((rankdata(present) - 0.5) / len(present))
            found = alone(present[:, None], [0])[:, 0]
            assert np.abs(found - (exact - exact.mean()) / exact.std()).max() < 1 / 64
