"""Each adapter inside its real host."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT
from pgmpy.causal_discovery import PC
from sklearn.base import clone
from sklearn.feature_selection import SelectFdr, SelectKBest, f_classif
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from support import assert_level

import kstat
from kstat.conditional import _columns
from kstat.integrations import PgmpyTest, hsic_classif, hsic_regression, register_causal_learn
from kstat.kernels import Auto, Gaussian

ARROWS = {(0, 2), (1, 2), (2, 3)}


@pytest.fixture
def collider(g):
    """0 → 2 ← 1 and 2 → 3, with no correlation along the first two edges."""
    a, b, c, d = g.normal(size=(4, 500))
    c = a**2 + 2 * abs(b) + 0.7 * c
    return np.c_[a, b, c, np.tanh(c - 2.5) + 0.5 * d]


@pytest.fixture
def coded(g):
    """Columns 0 and 1 depend on each other only through the unordered codes in column 2."""
    codes = g.integers(8, size=600)
    return np.c_[2 * g.normal(size=8)[codes, None] + g.normal(size=(600, 2)), codes]


def test_selectors_find_features_that_differ_only_in_spread(g):
    x, y = g.normal(size=(600, 30)), g.integers(3, size=600)
    x[:, [4, 17]] *= np.array([1, 3, 0.4])[y, None]
    frame = pd.DataFrame(x).add_prefix("f")
    assert SelectKBest(f_classif, k=2).fit(x, y).get_support(True).tolist() != [4, 17]
    for selector in SelectKBest(hsic_classif, k=2), SelectFdr(hsic_classif, alpha=0.001):
        fitted = pickle.loads(pickle.dumps(clone(selector).fit(frame, y)))
        assert fitted.get_feature_names_out().tolist() == ["f4", "f17"]
    pipeline = make_pipeline(SelectKBest(hsic_classif, k=2), KNeighborsClassifier())
    assert cross_val_score(pipeline, x, y, cv=2).mean() > 0.6


def test_scores_are_alignments_and_ignore_the_names_of_classes(g):
    x, y = g.normal(size=(300, 3)), g.integers(4, size=300)
    x[:, 0] += y % 2
    scores, pvalues = hsic_classif(x, y)
    expected = [kstat.cka(column, y.astype(str)) for column in x.T]
    np.testing.assert_allclose(scores, expected, atol=2e-3)
    for renamed in np.array([7, -1, 100, 2])[y], np.array(list("bdac"), object)[y]:
        fitted = SelectKBest(hsic_classif, k=1).fit(x, renamed)
        np.testing.assert_allclose([fitted.scores_, fitted.pvalues_], [scores, pvalues], 1e-6)
    expected = [kstat.cka(column, x[:, 0] ** 2) for column in x.T]
    np.testing.assert_allclose(hsic_regression(x, x[:, 0] ** 2)[0], expected, atol=5e-3)


@pytest.mark.parametrize("score", [hsic_classif, hsic_regression])
@pytest.mark.parametrize("outputs", [1, 3])
def test_scores_hold_their_level(g, score, outputs):
    assert_level(score(g.normal(size=(200, 600)), g.integers(4, size=(200, outputs)))[1])


def test_any_output_can_select_a_feature_and_a_constant_scores_nothing(g):
    x = np.c_[g.normal(size=(400, 5)), np.ones(400)]
    fitted = SelectFdr(hsic_regression, alpha=0.001).fit(x, np.cos(2 * x[:, [1, 3]]))
    assert fitted.get_support(True).tolist() == [1, 3]
    assert (fitted.scores_[5], fitted.pvalues_[5]) == (0, 1)


def test_sparse_features_score_as_dense_ones(g, monkeypatch):
    monkeypatch.setattr("kstat.integrations._scores.CHUNK_CELLS", 600)
    x, y = g.poisson(0.8, size=(200, 8)), g.integers(2, size=200)
    score = functools.partial(hsic_classif, categorical=[4, -1])
    fitted = SelectKBest(score, k=1).fit(scipy.sparse.csr_array(x), y)
    np.testing.assert_allclose([fitted.scores_, fitted.pvalues_], score(x, y))
    assert np.flatnonzero(fitted.scores_ != hsic_classif(x, y)[0]).tolist() == [4, 7]


def test_scores_need_a_target(g):
    with pytest.raises(TypeError, match="y is None"):
        SelectKBest(hsic_classif, k=1).fit(g.normal(size=(20, 2)))


def test_causal_learn_finds_a_nonlinear_collider(collider):
    graph = pc(collider, 0.01, register_causal_learn(), show_progress=False, rng=0).G.graph
    assert set(map(tuple, np.argwhere((graph == -1) & (graph.T == 1)))) == ARROWS
    assert np.count_nonzero(graph) == 6
    _, edges = fci(collider, register_causal_learn(), 0.01, show_progress=False, rng=0)
    assert sorted(map(str, edges)) == ["X1 o-> X3", "X2 o-> X3", "X3 --> X4"]


def test_hosts_get_the_pvalues_of_the_public_test(collider):
    expected = kstat.conditional_test(*collider.T[[0, 3]], collider[:, 1:3], kernel=Gaussian())
    test = CIT(collider, register_causal_learn(), kernel=Gaussian())
    assert test(3, np.int64(0), (2, 1)) == pytest.approx(expected.pvalue)
    # Names that are other columns' positions must not be mistaken for them.
    other = PgmpyTest(pd.DataFrame(collider, columns=[2, 0, 3, 1]), kernel=Gaussian())
    assert other(2, 1, [0, 3], significance_level=expected.pvalue / 2)
    assert not other(2, 1, [0, 3], significance_level=expected.pvalue * 1.01)
    assert [other.statistic_, other.p_value_] == pytest.approx(
        [expected.statistic, expected.pvalue]
    )


def test_codes_can_be_marked_as_categories(coded):
    name, kernels = register_causal_learn(), (None, Auto(categorical=[0]), None)
    expected = kstat.conditional_test(*coded.T[[0, 2, 1]], kernel=kernels).log_pvalue
    marked, unmarked = CIT(coded, name, categorical=[2]), CIT(coded, name)
    assert np.log(marked(0, 2, [1])) == pytest.approx(expected)
    assert marked(0, 2, [1]) != unmarked(0, 2, [1])
    frame = pd.DataFrame(coded, columns=["a", "b", "site"])
    for test in (
        PgmpyTest(frame, categorical="site", rng=0),
        PgmpyTest(frame.astype({"site": str}), rng=0),
    ):
        graph = PC(ci_test=test, show_progress=False).fit(frame).skeleton_
        assert sorted(map(sorted, graph.edges)) == [["a", "site"], ["b", "site"]]


def test_codes_are_marked_by_the_names_that_the_host_uses(coded):
    frame = pd.DataFrame(coded, columns=["a", "b", "site"])
    by_name, by_place = (PgmpyTest(coded, categorical=column) for column in ("x2", 2))
    assert by_name("x0", "x2", ["x1"]) == by_place("x0", "x2", ["x1"])
    assert by_name.p_value_ == by_place.p_value_
    for score, y in (hsic_classif, coded[:, 0] > 0), (hsic_regression, coded[:, 0]):
        expected = score(coded, y, categorical=2)
        np.testing.assert_array_equal(score(frame, y, categorical="site"), expected)
        assert expected[0][2] != score(frame, y)[0][2]


def test_hosts_pass_a_regressor_on(collider):
    options = {"regressor": KNeighborsRegressor(), "rng": 0}
    expected = kstat.conditional_test(*collider.T[[0, 3, 2]], **options).pvalue
    assert expected != kstat.conditional_test(*collider.T[[0, 3, 2]]).pvalue
    (test := PgmpyTest(collider, **options))("x0", "x3", ["x2"])
    found = test.p_value_, CIT(collider, register_causal_learn(), **options)(0, 3, [2])
    assert found == pytest.approx((expected, expected))


def test_permutations_do_not_depend_on_the_order_of_the_queries(g):
    data, queries = g.integers(3, size=(40, 4)), [(0, 1, []), (0, 1, [2]), (3, 1, [0])]
    a, b, c = (CIT(data, register_causal_learn(), null="permutation", rng=k) for k in (1, 1, 2))
    forward = [a(*query) for query in queries]
    assert forward == [b(y, x, z) for x, y, z in queries[::-1]][::-1]
    assert forward != [c(*query) for query in queries]


def test_a_search_regresses_each_column_on_each_set_once(collider, monkeypatch):
    calls, regress = [], _columns.regress
    monkeypatch.setattr(_columns, "regress", lambda *a: calls.append(a[:2]) or regress(*a))
    test = CIT(collider, register_causal_learn())
    for pair in (0, 1), (0, 3), (1, 3), (3, 1):
        test(*pair, [2])
    assert len(calls) == 3


def test_a_saved_cache_serves_only_the_same_data_and_options(coded, tmp_path):
    make = functools.partial(CIT, method=register_causal_learn(), cache_path=f"{tmp_path}/p.json")
    first = make(coded)
    first.SAVE_CACHE_CYCLE_SECONDS = -1
    saved = first(0, 2, [1])
    first.save_to_local_cache()
    again = make(coded)
    again._queries = None
    assert again(0, 2, [1]) == saved
    changed = coded.copy()
    changed[100:500, 0] = 0
    assert saved not in (make(changed)(0, 2, [1]), make(coded, categorical=[2])(0, 2, [1]))


def test_missing_cells_are_refused_or_omitted_test_by_test(collider):
    expected = CIT(collider, register_causal_learn())(0, 3, [2])
    collider[:50, 1] = np.nan
    with pytest.raises(ValueError, match=r"column 1 of data, row 0.*nan_policy='omit'"):
        pc(collider, 0.01, "kstat", show_progress=False)
    assert CIT(collider, "kstat", nan_policy="omit")(0, 3, [2]) == expected


def test_mistakes_are_named(collider):
    with pytest.raises(TypeError, match="to_numpy"):
        pc(pd.DataFrame(collider), 0.01, register_causal_learn())
    with pytest.raises(TypeError, match="categorial"):
        pc(collider, 0.01, "kstat", categorial=[0])
    with pytest.raises(ValueError, match="no column 9"):
        pc(collider, 0.01, "kstat", categorical=[9])
    with pytest.raises(ValueError, match="no column 'age'"):
        PgmpyTest(collider)("x0", "age")
    with pytest.raises(ValueError, match="neither can be in z"):
        PgmpyTest(collider)("x0", "x1", ["x1"])


@pytest.mark.parametrize(
    "choices",
    [
        {"variant": "orig"},
        {"variant": "stable", "orient_rule": "pvalue"},
        {"variant": "parallel", "n_jobs": 4, "orient_rule": "effect"},
    ],
)
def test_pgmpy_finds_a_nonlinear_collider(collider, choices):
    search = PC(ci_test=PgmpyTest(collider, rng=0), show_progress=False, **choices)
    fitted = pickle.loads(pickle.dumps(clone(search).fit(collider)))
    assert set(fitted.causal_graph_.edges) == {(f"x{a}", f"x{b}") for a, b in ARROWS}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_older_pgmpy_estimator_works(collider):
    from pgmpy.estimators import PC

    frame = pd.DataFrame(collider, columns=list("abcd"))
    graph = PC(frame).estimate("stable", PgmpyTest(frame, rng=0), show_progress=False)
    assert set(graph.edges) == {("a", "c"), ("b", "c"), ("c", "d")}


def test_pc_finds_the_clear_edges_of_the_sachs_data(data):
    frame = pd.read_csv(data / "sachs.csv", nrows=853)
    graph = pc(frame.to_numpy(), 0.01, register_causal_learn(), show_progress=False, rng=0).G.graph
    found = {frozenset(frame.columns[pair]) for pair in np.argwhere(graph)}
    clear = [("praf", "pmek"), ("p44/42", "pakts473"), ("PIP2", "PIP3"), ("PKC", "P38")]
    assert set(map(frozenset, clear)) <= found
    assert len(found) <= 12
