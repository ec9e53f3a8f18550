"""The conditional statistic and test against their twins, and what must not change them."""

import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import read_sample, run_python

import kstat
from kstat import conditional_hsic, conditional_test
from kstat._data import read_variables
from kstat._linalg import inverse_root
from kstat._linalg.cholesky import invert_lower
from kstat.conditional import _columns
from kstat.conditional._columns import ColumnTests
from kstat.conditional._conditioning import Conditioning
from kstat.kernels import Auto, Custom, Delta, Distance, Gaussian, Laplacian, Linear
from kstat.methods import Nystrom
from kstat.nulls import Permutation, Spectral
from kstat.reference import _conditional as reference


def continuous(g, n, width=2):
    z, shared = g.normal(size=(n, width)), 0.5 * g.normal(size=n)
    noise = g.normal(size=(2, n))
    return np.sin(z[:, 0]) + shared + noise[0], z[:, 0] * z[:, -1] + shared + noise[1], z


def discrete(g, n, levels=12):
    z = g.integers(levels, size=n) * g.integers(2, size=n)
    x = z % 3 + g.normal(size=n)
    return x, 0.2 * x + g.normal(size=n), z.astype(str)


def mixed(g, n, levels=20):
    x, y, z = continuous(g, n, 1)
    codes = g.integers(levels, size=n)
    return x + codes % 2, y, pd.DataFrame({"number": z[:, 0], "label": codes.astype(str)})


KINDS = [continuous, discrete, mixed]


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [None, Laplacian(), Linear(), Distance(), (Gaussian(0.5), Linear(), Gaussian([1, 3]))],
    ids=repr,
)
def test_statistic_agrees_with_the_twin(g, kernel, normalized):
    data, options = continuous(g, 150), {"kernel": kernel, "normalized": normalized}
    expected = reference.conditional_hsic(*data, **options)
    bound = 1e-9 if normalized else 1e-12  # the normalised form divides rounding by the ridge
    assert conditional_hsic(*data, **options) == pytest.approx(expected, abs=bound)


@pytest.mark.parametrize("draw", [discrete, mixed])
def test_statistic_on_categories(g, draw):
    data = draw(g, 120)
    expected = reference.conditional_hsic(*data, ridge=0.01)
    assert conditional_hsic(*data, ridge=0.01) == pytest.approx(expected, abs=1e-12)


def test_statistic_at_low_rank_and_without_z(g):
    x, y, z = continuous(g, 2500, 1)
    exact = conditional_hsic(x, y, z, method="exact")
    assert conditional_hsic(x, y, z) == pytest.approx(exact, rel=1e-6)
    assert conditional_hsic(x, y, z, method=Nystrom(64), rng=1) == pytest.approx(exact, rel=0.02)
    x, y = x[:200], y[:200]
    for nothing in (None, np.ones(200)):
        expected = kstat.hsic(x, y, estimator="biased")
        assert conditional_hsic(x, y, nothing) == pytest.approx(expected, abs=1e-12)
    assert conditional_hsic(x, np.ones(200), y, kernel=Linear(), normalized=True) == 0


def test_exact_statistic_refuses_what_it_cannot_hold(g, monkeypatch):
    monkeypatch.setattr("kstat.conditional._hsic.EXACT_RANK", 64)
    with pytest.raises(ValueError, match="kernel of x and z; use method='auto'"):
        conditional_hsic(*continuous(g, 300), method="exact")


def test_kci_reproduces_causal_learn(data):
    cases = [c for c in json.loads((data / "oracle.json").read_text()) if c["statistic"] == "kci"]
    assert len(cases) == 2
    for case in cases:
        samples = (read_sample(data, spec) for spec in case["samples"])
        found = reference.kci(*samples, kernel=[Gaussian(k["sigma"]) for k in case["kernels"]])
        assert found == pytest.approx((case["value"], case["pvalue"]), rel=1e-7)


@pytest.mark.parametrize("levels", [3, 40])
def test_strata_agree_with_the_twin(g, levels):
    data = discrete(g, 120, levels)
    result, twin = conditional_test(*data, rng=0), reference.conditional_test(*data)
    assert (result.statistic, result.details["z"]) == pytest.approx(twin, rel=1e-3)


def test_a_kernel_of_finite_rank_agrees_to_rounding(g):
    x, y, z = discrete(g, 150, 30)
    data = (x > 1).astype(str), np.digitize(y, [0, 1]).astype(str), z
    result = conditional_test(*data, null="spectral")
    twin = reference.conditional_test(*data)
    assert (result.statistic, result.details["z"]) == pytest.approx(twin, rel=1e-9)


def test_permutations_have_the_exact_moments_and_the_spectral_tail(g):
    x, _, z = discrete(g, 400)
    y = 0.07 * x + g.normal(size=400)
    result = conditional_test(
        x, y, z, kernel=(Gaussian(), Gaussian(), None), null="permutation", rng=0
    )
    draws = result.null_distribution * result.details["z"] / result.statistic
    assert result.exact_level
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.06)
    spectral = conditional_test(x, y, z, kernel=result.kernel, null="spectral")
    assert spectral.pvalue == pytest.approx(result.pvalue, rel=0.25)
    assert conditional_test(x, x, z, null=Permutation(99), rng=0).pvalue == 0.01


@pytest.mark.parametrize("n", [1, 5, 128, 129, 300])
def test_small_factorisations(g, n):
    matrix = np.atleast_2d(np.cov(g.normal(size=(n, 3 * n))))
    root, lower = inverse_root(matrix), np.linalg.cholesky(matrix)
    np.testing.assert_allclose(root.T @ root @ matrix, np.eye(n), atol=1e-12)
    np.testing.assert_allclose(invert_lower(lower) @ lower, np.eye(n), atol=1e-12)


@pytest.mark.parametrize("draw", KINDS)
def test_order_units_and_names_do_not_matter(g, draw):
    x, y, z = draw(g, 2500)
    z, order = pd.DataFrame(z), g.permutation(2500)
    changed = z.apply(lambda c: 1e6 + 50 * c if c.dtype == float else "new " + c)
    result = conditional_test(x, y, z, null="spectral")
    for other in [(x[order], y[order], z.iloc[order]), (1e-9 * x, y + 1e3, changed), (y, x, z)]:
        found = conditional_test(*other, null="spectral")
        assert found.log_pvalue == pytest.approx(result.log_pvalue, rel=1e-4)
    again = conditional_test(
        x, y, z, kernel=pickle.loads(pickle.dumps(result)).kernel, null=Spectral()
    )
    assert again == result
    assert json.dumps(result.to_dict())


def test_same_bits_on_any_number_of_threads():
    script = """
        import threadpoolctl
        g = np.random.default_rng(0)
        z, x, y = g.normal(size=(3, 1500, 3))
        codes, coded = g.integers(20, size=1500), (None, None, kstat.kernels.Auto(categorical=-1))
        many, noise = g.normal(size=(6000, 5)), 0.3 * g.normal(size=(2, 6000))
        rough = (many[:, 0] + many[:, 1] > 0) + np.sign(many[:, 2]) * np.sin(5 * many[:, 3])
        for threads in (1, 2):
            with threadpoolctl.threadpool_limits(threads), kstat.options(threads=threads):
                tests = [
                    kstat.conditional_test(x[:, 0], y[:, 0], z),
                    kstat.conditional_test(*(rough + noise), many),
                    kstat.conditional_test(x, y, z, method=kstat.methods.Nystrom(200)),
                    kstat.conditional_test(x[:, 0], y, np.c_[z, codes], kernel=coded),
                    kstat.conditional_test(x[:200, 0], y[:200, 0], codes[:200], rng=0),
                ]
                value = kstat.conditional_hsic(x[:300], y[:300], z[:300], normalized=True)
            print(value, *((test.statistic, test.pvalue) for test in tests))
    """
    one, two = run_python(script).splitlines()
    assert one == two


@pytest.mark.parametrize(
    "z", [None, [], np.empty((80, 0)), np.ones((80, 2)), ["a"] * 80, pd.DataFrame(index=range(80))]
)
def test_nothing_to_condition_on_gives_hsic_test(g, z):
    x, y, _ = continuous(g, 80)
    result = conditional_test(x, y, z, rng=0)
    assert result == kstat.hsic_test(x, y, rng=0)
    assert conditional_test(x, y, z, kernel=result.kernel, rng=0).statistic == result.statistic


def test_nothing_left_to_test_gives_one(g):
    x, y, z = continuous(g, 200)
    assert conditional_test(np.ones(200), y, z).pvalue == 1
    assert conditional_test(np.zeros(200), y, z, kernel=Linear()).pvalue == 1
    assert conditional_test(z[:, 0], y, z).pvalue == 1
    assert conditional_test(z[:, 0] > 0, y, z > 0).pvalue == 1
    alone = conditional_test(x, x, np.arange(200).astype(str))
    assert (alone.pvalue, alone.details["small_strata"]) == (1, 200)
    assert "200 of 200 rows are alone in their stratum of z, and tell nothing" in alone.notes


@pytest.mark.parametrize("kind", ["continuous", "discrete", "constant"])
def test_notes_say_what_was_ignored_and_dropped(g, kind):
    x, y, z = continuous(g, 100, 1)
    z = {"continuous": z, "discrete": 1.0 * (z > 0), "constant": 0 * z}[kind]
    z[:3] = np.nan
    x = pd.DataFrame({"size": x, "id": np.arange(100).astype(str)})
    notes = "\n".join(conditional_test(x, y, z, nan_policy="omit", rng=0).notes)
    assert notes.count("dropped 3 of 100 rows") == notes.count("ignored column 'id' of x") == 1


def test_values_go_back_to_the_order_of_the_input(g):
    (table,), _ = read_variables({"z": mixed(g, 200)[2]}, "raise", 4)
    given, values = Conditioning(table, None), g.normal(size=(2, 200))
    assert not np.array_equal(values[:, given.order], values)
    np.testing.assert_array_equal(given.in_input_order(values[:, given.order]), values)


def test_strata_are_counted_however_they_are_marked(g):
    x, y, _ = continuous(g, 103)
    codes = np.r_[np.arange(100) % 5, 5, 6, 7]
    for z, kernel in [(codes, None), (codes.astype(str), None), (codes, Delta())]:
        details = conditional_test(x, y, z, kernel=(None, None, kernel), rng=0).details
        assert (details["strata"], details["small_strata"]) == (8, 3)
    product = Gaussian().on(0) * Delta().on(1)
    z = np.c_[g.normal(size=103), np.arange(103) % 20]
    assert conditional_test(x, y, z, kernel=(None, None, product)).details["strata"] == 20


def test_constant_columns_precision_and_other_kernels(g):
    x, y, z = continuous(g, 400)
    expected = conditional_test(x, y, z).log_pvalue
    assert conditional_test(x, y, np.c_[np.ones(400), z]).log_pvalue == pytest.approx(
        expected, 1e-4
    )
    single = (v.astype("f4") for v in (x, y, z))
    assert conditional_test(*single).log_pvalue == pytest.approx(expected, 1e-3)
    assert conditional_test(1e50 * x, 1e20 * (x + y), z > 0, kernel=Linear()).pvalue < 1e-3
    custom = Custom(lambda a, b: (1 + a @ b.T) ** 2)
    for kernel in (Linear(), Distance(), Laplacian(), Gaussian(1e4), custom):
        assert conditional_test(x, x + y, z, kernel=kernel).pvalue < 1e-4


def test_a_rare_flag_is_not_lost_to_a_subsample(g):
    z, flag = g.normal(size=20_000), np.arange(20_000) % 1000 == 7
    assert conditional_test(flag, z + 3 * flag + g.normal(size=20_000), z).pvalue < 0.001


def test_rows_beside_a_spike_in_z_still_count(g):
    x, noise, z = g.normal(size=(3, 600))
    z[100:] = 0
    assert conditional_test(x, 2 * x * (z != 0) + noise, z).pvalue < 0.001


def test_missing_cells(g):
    x, y, z = continuous(g, 300)
    z[::10, 0] = np.nan
    with pytest.raises(ValueError, match="column 0 of z, row 0, is missing"):
        conditional_test(x, y, z)
    omitted, kept = conditional_test(x, y, z, nan_policy="omit"), ~np.isnan(z[:, 0])
    assert (omitted.n_omitted, omitted.sample_sizes) == (30, (270,))
    assert omitted.pvalue == conditional_test(x[kept], y[kept], z[kept]).pvalue
    a, b = 3 * ~kept + g.normal(size=(2, 300))
    assert conditional_test(a, b, z, nan_policy="keep").pvalue > 0.01
    assert conditional_test(a, b, z[:, 1]).pvalue < 1e-3


@pytest.mark.parametrize(
    ("call", "options", "error", "message"),
    [
        (conditional_test, {"method": "exact"}, ValueError, "choose from"),
        (conditional_test, {"method": 3}, TypeError, "choose from"),
        (conditional_test, {"method": Nystrom(2000)}, ValueError, "at most 1024"),
        (conditional_test, {"null": "gamma"}, ValueError, "choose from"),
        (conditional_test, {"null": "permutation"}, ValueError, "z is continuous"),
        (conditional_test, {"kernel": (None, None)}, ValueError, "2 entries for 3"),
        (conditional_test, {"kernel": "rbf"}, TypeError, "kernel must be"),
        (conditional_test, {"kernel": Auto(categorical=5)}, ValueError, "no column 5"),
        (conditional_hsic, {"method": "linear"}, ValueError, "choose from"),
        (conditional_hsic, {"ridge": 0}, ValueError, "ridge must be positive"),
        (conditional_hsic, {"ridge": 1e-20}, ValueError, "ridge must be at least"),
    ],
)
def test_bad_options(g, call, options, error, message):
    with pytest.raises(error, match=message):
        call(*continuous(g, 50), **options)


def test_bad_shapes(g):
    x, y, z = continuous(g, 50)
    with pytest.raises(ValueError, match="z has 49"):
        conditional_test(x, y, z[1:])
    with pytest.raises(ValueError, match="at least 4"):
        conditional_test(x[:3], y[:3], z[:3])
    with pytest.raises(ValueError, match="principal components"):
        conditional_test(x, y, g.normal(size=(50, 300)))


@pytest.mark.parametrize("draw", KINDS)
def test_memory_is_linear(g, draw):
    data = draw(g, 40_000, *([2] if draw is continuous else [8000]))
    tracemalloc.start()
    conditional_test(*data, null="spectral")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_one_progress_bar(g, capsys):
    with kstat.options(progress=True):
        conditional_test(*continuous(g, 100))
    assert "conditional test: 100%" in capsys.readouterr().err


def test_column_tests_agree_and_share_their_work(g, monkeypatch):
    table = pd.DataFrame(g.normal(size=(200, 4)).cumsum(axis=1), columns=list("abcd"))
    table["code"], table.loc[:9, "d"] = g.integers(3, size=200), np.nan
    calls, regress = [], _columns.regress
    monkeypatch.setattr(_columns, "regress", lambda *a: calls.append(1) or regress(*a))
    tests = ColumnTests(table, categorical="code", nan_policy="omit")
    for x, y, z in [("a", "c", "b"), ("a", "d", "bc"), ("a", "c", ""), ("c", "a", "b")]:
        expected = conditional_test(table[[x]], table[[y]], table[[*z]], nan_policy="omit", rng=0)
        assert tests.test(x, y, [*z][::-1], rng=0) == dataclasses.replace(expected, notes=())
    assert len(calls) == 4
    coded = (None, None, Auto(categorical="code"))
    expected = conditional_test(table.a, table.c, table[["b", "code"]], kernel=coded)
    assert tests.test(0, 2, ["code", "b"]).pvalue == expected.pvalue


@pytest.mark.parametrize("scale", [1e2, 1e4])
@pytest.mark.parametrize("n", [200, 400])
def test_a_ridge_below_the_rounding_of_the_matrices_is_kept(g, scale, n):
    z, a, b = g.normal(size=(3, n))
    x, y, z = scale * np.array([z + a, z + 0.5 * a + b, z])
    (yy, yw, yz), (_, ww, wz), (_, _, zz) = np.cov([y, x * z, z], ddof=0) + 1e-3 * np.eye(3)
    expected = (yw - yz * wz / zz) ** 2 / yy / ww
    found = conditional_hsic(x, y, z, kernel=Linear(), normalized=True)
    assert found == pytest.approx(expected, rel=1e-8)
