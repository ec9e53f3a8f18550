"""The linear, block, incremental and sequential tests: values, level and power."""

import itertools

import numpy as np
import pytest
from support import COMPILED, assert_close, assert_level, assert_power

import kstat
from kstat import kernels as k
from kstat import reference, stream
from kstat._statistics.blocks import _label_shape
from kstat._utils.sampling import shuffled
from kstat.methods import Block
from kstat.nulls._blocks import _shape
from kstat.reference._statistics import block_hsic, block_mmd2, linear_mmd2

ONE = k.Gaussian(1.0)


def fed(test, x, y, batch=10**9):
    for at in range(0, max(len(x), len(y)), batch):
        test.update(x[at : at + batch], y[at : at + batch])
    return test


@pytest.mark.parametrize("kernel", COMPILED, ids=repr)
def test_statistics_match_their_dense_twins(kernel, g):
    x, y = g.normal(size=(301, 3)), g.normal(0.3, size=(333, 3)).round(1)
    kernel = kernel.fit(x, y)
    size = np.abs(reference.gram(x, y, kernel=kernel)).max() + 1
    for test, expected in [
        (stream.LinearMMD(kernel=kernel), linear_mmd2(x, y, kernel=kernel)),
        (stream.BlockMMD((20, 31), kernel=kernel), block_mmd2(x, y, kernel=kernel, size=(20, 31))),
        (stream.BlockHSIC(45, kernel=kernel), block_hsic(x, y, kernel=kernel, size=45)),
    ]:
        assert_close(fed(test, x, y, 70).result().statistic, expected, size**2)
    mmd, hsic = stream.IncrementalMMD(kernel=kernel), stream.IncrementalHSIC(kernel=kernel)
    for start, stop in itertools.pairwise([0, 5, 6, 130, 131, 260, 333]):
        for test in (mmd, hsic):
            test.update(x[start:stop], y[start:stop])
        a, b = x[:stop], y[:stop]
        assert_close(mmd.statistic, reference.mmd2(a, b, kernel=kernel), size)
        assert_close(hsic.statistic, reference.hsic(a, b[:301], kernel=kernel), size**2)
    assert_close(mmd.result().statistic, mmd.statistic, size)
    if kernel != k.Delta():  # which is refused on rows that all differ
        assert_close(hsic.result().statistic, hsic.statistic, size**2)


@pytest.mark.parametrize("kernel", [ONE, k.Linear(), k.Distance()], ids=repr)
def test_a_large_offset_costs_no_accuracy(kernel, g):
    x, y = (g.normal(size=(2, 300, 5)) + 1e9) - 1e9
    for make in (stream.LinearMMD, stream.BlockMMD, stream.BlockHSIC, stream.IncrementalMMD):
        near, far = (fed(make(kernel=kernel), x + at, y + at).result() for at in (0, 1e9))
        assert_close(far.statistic, near.statistic, 30)
        assert far.pvalue == pytest.approx(near.pvalue, rel=1e-6)


def test_a_distance_that_overflows_is_not_a_bad_cell(g):
    x, y = g.normal(size=(2, 512, 2))
    x[0] = 1e6
    expected = fed(stream.LinearMMD(kernel=ONE), x, y).result().statistic
    x[0] = 1e200
    assert_close(fed(stream.LinearMMD(kernel=ONE), x, y).result().statistic, expected)


def test_incremental_streams_evaluate_each_pair_about_once(g):
    evaluated = []

    def counted(a, b):
        evaluated.append(len(a) * len(b))
        return a @ b.T

    x, y = g.normal(size=(2, 2000, 2))
    fed(stream.IncrementalMMD(kernel=k.Custom(counted)), x, y, 100).result()
    assert sum(evaluated) < 1.1 * 4000**2 / 2
    evaluated.clear()
    fed(stream.IncrementalHSIC(kernel=(k.Custom(counted), ONE)), x, y, 100)
    assert sum(evaluated) < 1.1 * 2000**2 / 2


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 5)])
def test_a_block_has_the_moments_of_all_its_relabellings(m, n, g):
    z = g.normal(size=(m + n, 2))
    masks = [np.isin(range(m + n), rows) for rows in itertools.combinations(range(m + n), m)]
    values = np.array([reference.mmd2(z[e], z[~e], kernel=ONE) for e in masks])
    result = fed(stream.BlockMMD((m, n), kernel=ONE), z[:m], z[m:]).result()
    assert result.statistic / result.details["z"] == pytest.approx(values.std())
    a = reference._statistics.u_centre(reference.gram(z, kernel=ONE))
    a /= np.linalg.norm(a)
    labels = _label_shape(m, n)
    data = labels._replace(cubes=(a**3).sum(), trace=np.trace(a @ a @ a))
    assert _shape(m + n, data, labels)[0] == pytest.approx((values**3).mean() / values.std() ** 3)


def test_an_hsic_block_has_the_variance_of_all_its_pairings(g):
    x, y = g.normal(size=(2, 5))
    values = [reference.hsic(x, order, kernel=ONE) for order in itertools.permutations(y)]
    result = fed(stream.BlockHSIC(5, kernel=ONE), x, y).result()
    assert result.statistic / result.details["z"] == pytest.approx(np.std(values))


def test_the_methods_are_the_streams_on_shuffled_rows(g, tmp_path):
    np.save(tmp_path / "x.npy", g.normal(size=(70_000, 2)).astype("f4"))
    x, y = np.load(tmp_path / "x.npy", mmap_mode="r"), g.normal(size=(70_000, 2))
    rng = np.random.default_rng(1)
    first, second = (shuffled(len(x), rng)(0, len(x)) for _ in range(2))
    assert (np.sort(first) == np.arange(len(x))).all()
    for statistic, method, test, order in [
        (kstat.mmd2, "linear", stream.LinearMMD(kernel=ONE), second),
        (kstat.mmd2, Block(32), stream.BlockMMD(32, kernel=ONE), second),
        (kstat.hsic, Block(32), stream.BlockHSIC(32, kernel=ONE), first),
    ]:
        expected = fed(test, x[first], y[order]).result().statistic
        assert_close(statistic(x, y, kernel=ONE, method=method, rng=1), expected)


def test_long_sorted_input_is_shuffled_well(g):
    def pvalue():
        x, y = np.sort(g.random(66_000)), np.sort(g.random(90_000))
        return kstat.mmd_test(x, y, kernel=k.Gaussian(0.1), method="linear", rng=g).pvalue

    pvalues = np.array([pvalue() for _ in range(120)])
    assert_level(pvalues, (0.5, 0.05))
    assert_level(1 - pvalues, (0.5, 0.05))


NULLS = {
    "one block": lambda g: g.normal(size=(2, 32)),
    "sorted": lambda g: (np.sort(g.normal(size=64)), np.sort(g.normal(size=200))),
    "rare flags": lambda g: g.random((2, 96)) < 0.04,
    "sparse": lambda g: 2 * g.normal(size=(2, 64, 6)),
}


@pytest.mark.parametrize("case", NULLS)
def test_level_of_the_methods(case, g):
    draws = [NULLS[case](g) for _ in range(200)]
    for method in ("linear", Block(32)):
        assert_level([kstat.mmd_test(*d, kernel=ONE, method=method, rng=g).pvalue for d in draws])
    if case != "sorted":
        method = Block(32)
        assert_level([kstat.hsic_test(*d, kernel=ONE, method=method, rng=g).pvalue for d in draws])


@pytest.mark.parametrize(("method", "n"), [("linear", 1000), (Block(32), 128)])
def test_power_and_standard_error(method, n, g):
    results = [
        kstat.mmd_test(g.normal(size=n), g.normal(1, size=n), kernel=ONE, method=method, rng=g)
        for _ in range(100)
    ]
    assert_power([result.pvalue for result in results], 0.95)
    truth = 2 * (1 - np.exp(-1 / 6)) / 3**0.5
    errors = [(result.statistic - truth) / result.standard_error for result in results]
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.3


def test_nothing_varies():
    ones = np.ones((600, 2))
    for name in set(stream.__all__) - {"Alarm", "ChangeDetector", "load"}:
        for kernel in (None, k.Linear(), k.Laplacian()):
            assert fed(getattr(stream, name)(kernel=kernel), ones, ones).result().pvalue == 1
    assert kstat.hsic_test(ones, np.arange(600), method="block").pvalue == 1


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [((), {"null": "permutation"}, "has its own"), (([1, 2],), {}, "two samples")],
)
@pytest.mark.parametrize("method", ["linear", "block"])
def test_what_the_methods_refuse(method, more, options, message):
    with pytest.raises(ValueError, match=message):
        kstat.mmd_test([1, 2], [3, 4], *more, method=method, **options)
    with pytest.raises(ValueError, match="is unbiased"):
        kstat.mmd2([1, 2], [3, 4], method=method, estimator="biased")


def test_incremental_mmd_has_level_and_power(g):
    def pvalue(shift, arrange=np.asarray):
        x, y = arrange(g.normal(size=301)), arrange(g.normal(shift, size=422))
        return fed(stream.IncrementalMMD(kernel=ONE, rng=g), x, y).result().pvalue

    assert_level([pvalue(0) for _ in range(150)])
    assert_power([pvalue(0.4) for _ in range(15)], 0.95)
    assert_power([pvalue(0.4, np.sort) for _ in range(15)], 0.95)


@pytest.mark.parametrize("make", [stream.SequentialMMD, stream.SequentialHSIC])
def test_betting_has_level_and_power(make, g):
    def pvalue(x, y):
        return fed(make(kernel=ONE, warmup=16, rank=12), x, y).result().pvalue

    assert_level([pvalue(*g.normal(size=(2, 1000))) for _ in range(200)], (0.2, 0.05))
    assert_level([pvalue(*g.random((2, 1000)) < 0.1) for _ in range(120)], (0.2, 0.05))
    assert_power([pvalue(x, 0.5 * x + e + 0.5) for x, e in g.normal(size=(30, 2, 600))], 0.95)


def dense_log_wealth(gains, practice):
    """The betting rule, on the normalised gain of each round."""
    payoffs, wealth = [], 0.0
    for t, gain in enumerate(gains):
        scale = np.sqrt(np.sum(np.square(gains[:t])) / max(t - 1, 1)) + 1e-7
        stake = np.clip(np.sum(payoffs) / (4 + np.sum(np.square(payoffs))), 0, 0.9)
        payoffs.append(np.tanh(gain / scale))
        wealth += np.log1p(stake * payoffs[-1]) * (t >= practice)
    return wealth


def test_betting_matches_the_dense_game(g):
    """With a linear kernel the features are the rows, up to a rotation."""
    x, noise = g.normal(size=(2, 200, 3))
    y = 0.5 * x + noise + 0.3
    gains = [0.0]
    for t in range(1, 200):
        witness = (x - y)[:t].sum(axis=0)
        gains.append(witness @ (x - y)[t] / np.linalg.norm(witness))
    result = fed(stream.SequentialMMD(kernel=k.Linear()), x, y).result()
    assert result.statistic == pytest.approx(dense_log_wealth(gains, 64), abs=1e-4)
    gains = [0.0]
    for t in range(2, 200, 2):
        witness = np.cov(x[:t].T, y[:t].T)[:3, 3:]
        gains.append((x[t] - x[t + 1]) @ witness @ (y[t] - y[t + 1]) / 2 / np.linalg.norm(witness))
    result = fed(stream.SequentialHSIC(kernel=k.Linear()), x, y).result()
    assert result.statistic == pytest.approx(dense_log_wealth(gains, 32), abs=1e-3)
    assert result.log_pvalue <= -result.statistic
