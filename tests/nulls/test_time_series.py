import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binom
from support import assert_close, assert_power

import kstat
from kstat.kernels import Distance, Gaussian, Linear
from kstat.nulls import BlockPermutation, Shift, WildBootstrap, _shift, _wild
from kstat.reference._statistics import double_centre

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are too few")
NULLS = [
    (kstat.hsic_test, Shift()),
    (kstat.hsic_test, WildBootstrap(199)),
    (kstat.mmd_test, BlockPermutation(199)),
]


def series(g, *shape):
    """AR(1) with coefficient .9 and unit variance, along the last axis."""
    noise = g.normal(size=(*shape[:-1], shape[-1] + 100)) * 0.19**0.5
    return lfilter([1], [1, -0.9], noise)[..., 100:]


@pytest.mark.parametrize(("test", "null"), NULLS)
def test_level_on_autocorrelated_series(g, test, null):
    draws = series(g, 200, 2, 150)
    rejections = sum(test(x, y, null=null, rng=g).pvalue <= 0.05 for x, y in draws)
    assert 1 <= rejections <= binom.isf(1e-3, 200, 0.06)


@pytest.mark.parametrize(("test", "null"), NULLS)
def test_power(g, test, null):
    draws = [(x, y + (x if test is kstat.hsic_test else 1.5)) for x, y in series(g, 25, 2, 400)]
    assert_power([test(x, y, null=null, rng=g).pvalue for x, y in draws], 0.9)


@pytest.mark.parametrize("n", [4, 7, 130, 301])
@pytest.mark.parametrize("kernel", [None, Distance()], ids=repr)
def test_shift_gives_every_rotation(g, n, kernel):
    x, y = g.normal(size=(2, n, 2))
    result = kstat.hsic_test(x, y, kernel=kernel, null="shift")
    assert len(result.null_distribution) == n - 1
    found = np.r_[result.statistic, result.null_distribution]
    for lag in {0, 1, n // 3, n // 2, n - 1}:
        assert_close(found[lag], kstat.reference.hsic(x, np.roll(y, -lag, 0), kernel=kernel))
    assert result.pvalue == (found >= found[0] - 1e-13).mean()
    far = kstat.hsic_test(x, y, kernel=kernel, null=Shift(min_lag=2))
    np.testing.assert_array_equal(far.null_distribution, found[2:-1])


def test_long_series_rotate_features(g, monkeypatch):
    x, y = series(g, 2, 1000)
    whole = kstat.hsic_test(x, y, null="shift")
    monkeypatch.setattr(_shift, "ALL_PAIRS_ROWS", 100)
    rough = kstat.hsic_test(x, y, null="shift", rng=0)
    assert (rough.details["shifted"], rough.statistic) == ("features", whole.statistic)
    errors = rough.null_distribution - whole.null_distribution
    assert np.abs(errors).max() < 0.05 * whole.null_distribution.std()
    assert kstat.hsic_test(x, np.ones(1000), null="shift").pvalue == 1


@pytest.mark.parametrize("n", [90, 1024])
def test_wild_bootstrap_matches_the_dense_form(g, n):
    x, y = series(g, 2, n)
    result = kstat.hsic_test(x, y, kernel=Gaussian(1), null=WildBootstrap(20, length=6), rng=0)
    assert_close(
        result.statistic, kstat.reference.hsic(x, y, kernel=Gaussian(1), estimator="biased")
    )
    step = max(n // _wild.BINS, 1)
    bumps = _wild._bumps(np.arange(0, n + 1, step), 6).repeat(step, axis=1)
    assert bumps[:, 40] @ bumps[:, 46] == pytest.approx(np.exp(-0.5), abs=1e-3)
    w = np.random.default_rng(0).standard_normal((20, len(bumps))) @ bumps
    k, m = (double_centre(kstat.reference.gram(v, kernel=Gaussian(1))) for v in (x, y))
    assert_close(result.null_distribution, ((w @ (k * m)) * w).sum(1) / (w * w).sum(1) / n)


def test_blocks_keep_neighbours_and_skip_gaps(g):
    x, y = series(g, 95), series(g, 145)
    result = kstat.mmd_test(
        x, y, kernel=Gaussian(1), null=BlockPermutation(length=20, gap=5), rng=0
    )
    assert_close(result.statistic, kstat.reference.mmd2(x, y, kernel=Gaussian(1)))
    blocks = [v[np.arange(len(v)) % 25 < 20] for v in (x, y)]
    assert_close(
        result.details["tested_statistic"], kstat.reference.mmd2(*blocks, kernel=Gaussian(1))
    )
    assert len(np.unique(result.null_distribution.round(10))) == 210  # 10 blocks choose 4
    assert not result.exact_level


@pytest.mark.parametrize("sizes", [(2, 2), (3, 50), (13, 14, 300), (30, 5000)])
def test_blocks_of_any_sizes(g, sizes):
    samples = [g.normal(size=n) for n in sizes]
    result = kstat.mmd_test(*samples, null=BlockPermutation(99), rng=0)
    assert_close(result.statistic, kstat.mmd_test(*samples, null="gamma").statistic)
    assert result.pvalue > 0.01


@pytest.mark.parametrize(("test", "null"), NULLS[1:])
def test_settings_follow_the_memory_and_are_recorded(g, test, null):
    slow = test(*(pair := series(g, 2, 600)), null=null, rng=0)
    assert slow.null.length > test(*g.normal(size=(2, 600)), null=null).null.length
    assert test(*pair, null=slow.null, rng=0) == slow
    with pytest.warns(UserWarning, match="too few"):
        test(np.arange(300), np.arange(300) ** 2, null=null)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", [None, Linear(), "adaptive"], ids=repr)
@pytest.mark.parametrize(("test", "null"), NULLS)
def test_one_if_nothing_varies(g, test, null, kernel, dtype):
    still = np.full(50, 0.1, dtype)
    other = still if test is kstat.mmd_test else g.normal(size=50).astype(dtype)
    assert test(still, other, kernel=kernel, null=null).pvalue == 1


def test_refusals(g):
    x, y = g.normal(size=(2, 40))
    for test, null, message in [
        (kstat.hsic_test, Shift(21), "min_lag"),
        (kstat.hsic_test, WildBootstrap(length=21), "length"),
        (kstat.hsic_test, BlockPermutation(), "shift"),
        (kstat.mmd_test, Shift(), "blockpermutation"),
        (kstat.mmd_test, BlockPermutation(length=30), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            test(x, y, null=null)
    with pytest.raises(ValueError, match="at most 1,024"):
        kstat.mmd_test(*g.normal(size=(2, 600)), null=BlockPermutation(length=1, gap=0))
    with pytest.raises(ValueError, match="no standard error"):
        kstat.hsic_test(x, y, null="shift").confidence_interval()
    for kind, name in [(Shift, "min_lag"), (WildBootstrap, "length"), (BlockPermutation, "gap")]:
        for value in (-1, 2.5, "long"):
            with pytest.raises((ValueError, TypeError), match=name):
                kind(**{name: value})
