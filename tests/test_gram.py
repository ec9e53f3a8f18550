import numpy as np
import pandas as pd
import pytest
from scipy.sparse.linalg import eigsh
from support import assert_close

from kstat import _engine, gram, reference
from kstat._data import read_samples
from kstat._linalg import pivoted_cholesky
from kstat.kernels import Distance, Gaussian


@pytest.mark.parametrize("kernel", [None, Distance()])
def test_weighted_sums_and_the_diagonal(g, kernel):
    x, y, w, v = (
        g.normal(size=(90, 2)),
        g.normal(size=(40, 2)),
        g.normal(size=90),
        g.normal(size=40),
    )
    own, cross = reference.gram(x, kernel=kernel), reference.gram(x, y, kernel=kernel)
    hollow = own - np.diag(np.diagonal(own))
    assert_close(gram.total(x, kernel=kernel, weights=w), w @ own @ w, 8100)
    assert_close(gram.total(x, kernel=kernel, weights=w, diagonal=False), w @ hollow @ w, 8100)
    assert_close(gram.total(x, y, kernel=kernel, weights=(w, v)), w @ cross @ v, 8100)
    assert_close(gram.row_sums(x, kernel=kernel, diagonal=False), hollow.sum(1), 90)
    assert_close(gram.row_moments(x, kernel=kernel, diagonal=False)["kk"], (hollow**2).sum(1), 900)


def test_operator_serves_scipy(g):
    x, y = g.normal(size=(120, 2)), g.normal(size=(50, 2))
    top = eigsh(gram.operator(x), k=3, v0=np.ones(120), return_eigenvectors=False)
    np.testing.assert_allclose(np.sort(top), np.linalg.eigvalsh(reference.gram(x))[-3:], rtol=1e-9)
    cross, dense = gram.operator(x, y), reference.gram(x, y)
    assert_close(cross @ np.eye(50), dense)
    assert_close(cross.T @ np.ones(120), dense.sum(0), 120)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gram.total(x, weights=[1, 2]), "weights has shape"),
        (lambda x: gram.total(x, weights=x * np.nan), "weights holds NaN"),
        (lambda x: gram.total(x, weights=np.ma.masked_equal(x, 1)), "masked"),
        (lambda x: gram.total(x, x, diagonal=False), "pass only x"),
        (lambda x: gram.group_sums(x, groups=["a", None, "a", "b", "b"]), "groups, row 1"),
        (lambda x: gram.total(x, x, weights=x), "must be a pair"),
        (lambda x: gram.multiply(x, vectors=np.ones((4, 2))), "vectors has shape"),
        (lambda x: gram.group_sums(x, groups=[0, 1]), "groups has shape"),
        (lambda x: gram.row_sums(x, nan_policy="omit"), "drop them first"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(5.0))


def test_a_table_that_cannot_fit_is_refused_with_its_size():
    x = np.arange(1e6)
    with pytest.raises(MemoryError, match=r"16,000\.0 GB"):
        gram.group_sums(x, groups=x, kernel=Gaussian(1.0))


@pytest.mark.parametrize(("d", "rank"), [(1, 60), (5, 40)])
def test_low_rank_factor_knows_its_residual(g, d, rank):
    x = g.normal(size=(400, d))
    x[:3] += 30  # a rare cluster
    kernel = Gaussian(d**0.5)
    points = kernel._embed(read_samples({"x": x}, "raise", 1)[0][0])
    factor = pivoted_cholesky(points, rank, 1e-9, g)
    rest = reference.gram(x, kernel=kernel) - factor.features @ factor.features.T
    np.testing.assert_allclose(np.diagonal(rest), factor.residual, atol=1e-8)
    assert np.linalg.eigvalsh(rest)[0] > -1e-7
    assert factor.residual.mean() < (1e-9 if d == 1 else 0.1)
    again = _engine.matrix(points, points[factor.pivots])[0] @ factor.whitening().T
    np.testing.assert_allclose(again, factor.features, atol=1e-6)


def test_an_operator_keeps_its_own_copy_of_a_table(g):
    frame = pd.DataFrame(g.normal(size=(20, 2)))
    operator = gram.operator(frame, kernel=Gaussian(1.0))
    before = operator @ np.ones(20)
    frame.iloc[0, 1] = 50.0
    np.testing.assert_array_equal(operator @ np.ones(20), before)
