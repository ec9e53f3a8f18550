"""Kernel means and covariance operators against their dense twins."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import COMPILED, assert_close, run_python

import kstat
from kstat import reference
from kstat._linalg import Tridiagonal
from kstat.embedding import CrossCovariance, KernelMean, witness
from kstat.kernels import Auto, Delta, Distance, Gaussian, Laplacian, Linear, Poisson, Sinc


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", [*COMPILED, Poisson(), Sinc(2.0)], ids=repr)
def test_means_match_the_reference(g, kernel, dtype):
    x, y, new = (g.normal(size=(n, 3)).astype(dtype) for n in (70, 41, 9))
    kernel, weights = kernel.fit(x, y), g.normal(size=41) / 41
    size = np.abs(reference.gram(np.vstack([x, y, new]), kernel=kernel)).max()

    def measure(module):
        a = module.KernelMean(x, kernel=kernel)
        b = module.KernelMean(y, kernel=kernel, weights=weights)
        return [*a(new), *(a - b)(new), a.inner(b), (a + b).norm() ** 2, b.inner(a - b)]

    assert_close(measure(kstat.embedding), measure(reference), size, dtype)
    found = witness(x, y, kernel=kernel)
    assert_close(found(new), reference.witness(x, y, kernel=kernel)(new), size, dtype)
    biased = reference.mmd2(x, y, kernel=kernel, estimator="biased")
    assert_close([found.norm() ** 2, found(x).mean() - found(y).mean()], biased, size, dtype)


def test_arithmetic_and_the_reproducing_property(g):
    x, new = g.normal(size=(2, 30, 2))
    kernel = Gaussian(1.0)
    whole, parts = KernelMean(x, kernel=kernel), np.split(x, 3)
    mixed = sum(KernelMean(part, kernel=kernel) for part in parts) / 3
    assert_close(mixed(new), whole(new))
    assert_close(mixed.weights, 1 / 30)
    assert_close((np.float64(2) * whole - whole * 3)(new), (-whole)(new))
    assert_close(whole.inner(KernelMean(new[:1], kernel=kernel)), whole(new[:1]))
    assert (whole - mixed).norm() < 1e-6
    before = whole(new)
    x += 1
    assert (pickle.loads(pickle.dumps(whole))(new) == before).all()
    assert whole(new[:0]).shape == (0,)


@pytest.mark.parametrize("kernel", [Linear(), Distance(), Gaussian(1.0)], ids=repr)
def test_an_offset_changes_no_norm(g, kernel):
    x, y = np.round(g.normal(size=(2, 80, 2)) * 64) / 64

    def measure(offset):
        found = witness(x + offset, y[:50] + offset, kernel=kernel)
        operator = CrossCovariance(x + offset, x * y + offset, kernel=kernel, rng=0)
        return [
            found.norm(),
            found.inner(found),
            operator.norm(),
            *operator.singular_functions(2)[0],
        ]

    assert_close(measure(1e9), measure(0), 100)


def test_witness_on_frames_with_labels_and_gaps(g):
    def month(gaps):
        size = np.where(g.random(300) < gaps, np.nan, g.normal(size=300))
        return pd.DataFrame({"size": size, "kind": g.choice(["a", "b"], 300)})

    x, y = month(0), month(0.3)
    new = pd.DataFrame({"kind": ["a", "a", "unseen"], "size": [0.0, np.nan, 0.0]})
    kept = witness(x, y, nan_policy="keep")
    dense = [reference.gram(new, s, kernel=kept.kernel, nan_policy="keep") for s in (x, y)]
    assert_close(kept(new), dense[0].mean(axis=1) - dense[1].mean(axis=1))
    assert kept(new)[1] < 0 < kept(new)[0]
    omitted = witness(x, y, nan_policy="omit")(new, nan_policy="omit")
    assert np.isnan(omitted[1])
    assert_close(omitted[::2], witness(x, y.dropna())(new[::2]))


def test_weights_follow_omitted_rows():
    mean = KernelMean([1, np.nan, 3], kernel=Linear(), weights=[1, 5, 2], nan_policy="omit")
    assert mean(2.0) == 14


def related(g, n, d=1):
    z = g.normal(size=(n, d))
    return np.sin(z) + g.normal(size=(n, d)), z**2 + g.normal(size=(n, d)), z


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize(
    ("kernel", "d"), [(None, 1), (Gaussian(), 3), (Laplacian(), 2), (Distance(), 2), (Linear(), 3)]
)
def test_operator_matches_the_reference(g, kernel, d, conditional):
    x, y, z = related(g, 150, d)
    options = {"given": z if conditional else None, "kernel": kernel}
    fast, dense = (
        CrossCovariance(x, y, rng=0, **options),
        reference.CrossCovariance(x, y, **options),
    )
    f = KernelMean(x[:5], kernel=fast.kernel[0], weights=g.normal(size=5))
    h = KernelMean(y[:7], kernel=fast.kernel[1])

    def measure(operator):
        values, fs, gs = operator.singular_functions(3)
        pairs = [np.outer(a(x[:4]), b(y[:4])) for a, b in zip(fs, gs, strict=True)]
        return np.r_[operator.norm(), operator.inner(h, f), operator(f)(y), values, np.ravel(pairs)]

    np.testing.assert_allclose(measure(fast), measure(dense), rtol=0, atol=1e-6)
    assert_close(fast(f).inner(h), fast.inner(h, f), 100)
    assert max(fast.unexplained) < 1e-10
    if not conditional:
        assert_close(fast.norm() ** 2, reference.hsic(x, y, kernel=kernel, estimator="biased"), 10)
        assert_close(fast.inner(h, f), np.cov(f(x), h(y), bias=True)[0, 1], 100)


def test_singular_functions_past_the_rank(g):
    x, y, _ = related(g, 700, 5)
    operator = CrossCovariance(x, y, rank=200, rng=0)
    values, fs, gs = operator.singular_functions(3)
    exact = reference.CrossCovariance(x, y).singular_functions(3)[0]
    np.testing.assert_allclose(values, exact, rtol=1e-3)
    assert 1e-6 < max(operator.unexplained) < 0.01
    for functions in (fs, gs):
        assert_close([[a.inner(b) for a in functions] for b in functions], np.eye(3), 1e3)
    assert_close([[operator.inner(b, a) for a in fs] for b in gs], np.diag(values), 1e3)


def test_repeated_and_missing_singular_values():
    labels = np.arange(400) % 100
    values = CrossCovariance(labels, labels, kernel=Delta(), rng=0).singular_functions(200).values
    assert_close(values, np.full(99, 0.01))
    for given in (None, np.ones(400)):
        still = CrossCovariance(labels, np.ones(400), given=given)
        assert still.singular_functions(2).f == ()
        assert_close(still.norm() ** 2, 0)


def test_linear_kernels_give_the_partial_covariance(g):
    z = g.normal(size=500)
    x, y = z + g.normal(size=(2, 500))
    c = np.cov([x, y, z], bias=True)
    operator = CrossCovariance(x, y, given=z, kernel=Linear(), ridge=0.01)
    partial = c[0, 1] - c[0, 2] * c[1, 2] / (c[2, 2] + 0.01)
    assert_close([operator.inner(np.ravel, np.ravel), operator.norm()], [partial, abs(partial)], 10)


def test_extending_x_by_z_gives_conditional_hsic(g):
    x, y, z = related(g, 200)
    operator = CrossCovariance(np.c_[x, z], y, given=z, kernel=Gaussian(1.0))
    assert_close(operator.norm() ** 2, kstat.conditional_hsic(x, y, z, kernel=Gaussian(1.0)), 10)


def test_a_common_cause_is_explained_away(g):
    x, y, z = related(g, 20_000)
    given = CrossCovariance(x + z, y + z, given=z, ridge=1e-4, rng=0)
    assert given.norm() < 0.05 * CrossCovariance(x + z, y + z, rng=0).singular_functions()[0][0]


@pytest.mark.parametrize("size", [1, 64, 65, 200])
def test_eigenvalues_of_hard_spectra(g, size):
    turn = np.linalg.qr(g.normal(size=(size, size)))[0]
    steps = np.arange(size)
    for spectrum in (0.0 * steps, 1.0 + 0 * steps, 0.7**steps, steps % 3 * 1e200, g.random(size)):
        for matrix in (turn * spectrum @ turn.T, np.diag(spectrum)):
            reduced = Tridiagonal(matrix)
            values, rows = reduced.eigenvalues(), reduced.eigenvectors(size)
            rows = reduced.apply_q(rows)
            assert_close(values, np.sort(spectrum)[::-1], spectrum.max())
            assert_close(rows.T * values @ rows, matrix, spectrum.max())
            assert_close(rows @ rows.T, np.eye(size), 10)


def test_the_same_bits_on_any_number_of_threads(monkeypatch):
    script = """
        x, y, z = np.random.default_rng(0).normal(size=(3, 1500, 3))
        operator = kstat.embedding.CrossCovariance(x, x + y, given=z, rank=200, rng=1)
        values, (f,), _ = operator.singular_functions()
        found = kstat.selection.smallest_rkhs(x, y[:, 0], [kstat.kernels.Sinc(0.7)], rng=1)
        print(values.item(), f(x).sum(), found.scores.item(), found.predict(x).sum())
    """
    printed = set()
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads)
        printed.add(run_python(script))
    assert len(printed) == 1


ROWS = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KernelMean(ROWS) - KernelMean(ROWS**2), r"kernel\.fit\(x, y\)"),
        (lambda: KernelMean(ROWS).inner(3), "must be a KernelMean"),
        (lambda: KernelMean(ROWS) * np.nan, "finite"),
        (lambda: KernelMean(ROWS, weights=[1, 2]), "weights has 2"),
        (lambda: KernelMean(ROWS, weights=ROWS), "one number a row"),
        (lambda: KernelMean([1, 2], weights=[1, np.nan], nan_policy="keep"), "weights has missing"),
        (lambda: KernelMean(["a"], kernel=Linear()), "categorical"),
        (lambda: KernelMean(ROWS, kernel=Linear())([1, 2]), "points has shape"),
        (lambda: KernelMean(["a"], kernel=Delta())([1.0]), "one type in both"),
        (lambda: KernelMean([1, 2])([np.nan]), "missing"),
        (lambda: CrossCovariance(ROWS, ROWS, given=ROWS[:3]), "given has 3"),
        (lambda: CrossCovariance(ROWS, ROWS, ridge=0), "ridge"),
        (lambda: CrossCovariance(ROWS, ROWS, given=ROWS, kernel=(Auto(), Auto())), "2 entries"),
        (lambda: CrossCovariance(ROWS, ROWS)(np.sin), r"f\(x\) has shape"),
        (lambda: CrossCovariance(ROWS, ROWS)(3), "f must be"),
        (lambda: CrossCovariance(ROWS, ROWS).singular_functions(0), "count"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
