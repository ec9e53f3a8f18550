"""The parts of the nulls, against enumeration and exact laws."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kstat import reference
from kstat._data import read_samples
from kstat._engine.builds import shuffles
from kstat._statistics.centring import centre
from kstat._statistics.spectrum import Spectrum
from kstat.kernels import Gaussian
from kstat.nulls._bins import plan_bins
from kstat.nulls._limit import permutation_deviation, permutation_skewness
from kstat.nulls._resample import draw_seeds, feature_resampler, table_resampler
from kstat.nulls._tail import chi2_log_tail, gamma_log_tail
from kstat.reference._statistics import u_centre


def centred_pair(x, kernel):
    points = kernel._embed(read_samples({"x": x}, "raise", 1)[0][0])
    return centre(points)[0][0], u_centre(reference.gram(x, kernel=kernel))


def test_permutation_moments_match_enumeration(g):
    a, b = (u_centre(reference.gram(v, kernel=Gaussian(1.0))) for v in g.normal(size=(2, 7)))
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    draws = [(a * b[np.ix_(p, p)]).sum() for p in itertools.permutations(range(7))]
    assert permutation_deviation(7, 1, 1) == pytest.approx(np.std(draws))
    cubes, traces = [(m**3).sum() for m in (a, b)], [np.trace(m @ m @ m) for m in (a, b)]
    assert permutation_skewness(7, cubes, traces) == pytest.approx(stats.skew(draws))


@pytest.mark.parametrize(
    ("n", "d", "sigma"),
    [(100, 1, 1.0), (900, 1, 1.0), (900, 10, 4.0), (900, 60, 11.0), (900, 2, 1e3)],
)
def test_one_pass_summary_matches_the_dense_matrix(g, n, d, sigma):
    summary, dense = centred_pair(g.normal(size=(n, d)), Gaussian(sigma))
    assert summary.square_sum == pytest.approx((dense**2).sum(), rel=1e-7)
    norm = summary.square_sum**1.5
    assert summary.cube_sum / norm == pytest.approx((dense**3).sum() / norm, rel=0.1, abs=0.1 / n)
    assert summary.spectrum.power_sum(3) == pytest.approx(
        np.trace(dense @ dense @ dense) / norm, rel=0.1
    )


def test_spectrum_finds_rare_groups(g):
    labels = g.permutation(np.repeat([0.0, 10, 20, 30], [1964, 12, 12, 12]))
    summary, dense = centred_pair(labels, Gaussian(1.0))
    expected = np.linalg.eigvalsh(dense)[-3:] / np.linalg.norm(dense)
    np.testing.assert_allclose(np.sort(summary.spectrum.weights)[-3:], expected, rtol=0.05)
    assert 30 < summary.effective_rows < 45


@pytest.mark.parametrize("count", [1, 3, 50, 5000])
def test_saddlepoint_follows_the_chi_square_far_into_the_tail(count):
    for p in (0.9, 0.5, 0.3, 0.05, 1e-3, 1e-8, 1e-200):
        z = (stats.chi2.isf(p, count) - count) / np.sqrt(2 * count)
        assert chi2_log_tail(Spectrum.flat(count), z) == pytest.approx(np.log(p), abs=0.16)
        assert gamma_log_tail(z, count / 2) == pytest.approx(np.log(p))
    assert chi2_log_tail(Spectrum.flat(count), -1e3) == 0
    assert -np.inf < gamma_log_tail(1e6, count / 2) < -1e5


def test_saddlepoint_with_weights_of_both_signs(g):
    spectrum = Spectrum(np.array([1.0, 0.4, -0.3]), np.array([1.0, 2.0, 3.0]))
    draws = (g.chisquare(spectrum.counts, (400_000, 3)) - spectrum.counts) @ spectrum.weights
    for z in (-2.0, 0.0, 0.002, 1.0, 4.0):
        expected = (draws >= z * draws.std()).mean()
        assert np.exp(chi2_log_tail(spectrum, z)) == pytest.approx(expected, rel=0.1)


def test_draws_are_uniform_within_pools(g):
    table = 2.0 ** np.arange(6)[:, None] * np.eye(6)
    weights = np.diag(100.0 ** np.arange(6))
    draws = table_resampler(table, weights, [np.array([0, 2, 5]), np.array([1, 3])]).draw(
        draw_seeds(24_000, g)
    )
    counts = np.unique(draws, return_counts=True)[1]
    assert len(counts) == 12
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize(("size", "count"), [(4, 2), (31, 16), (32, 9), (33, 33), (259, 128)])
def test_subset_lookups_give_the_plain_sum(g, size, count):
    table = g.normal(size=(size, size))
    table += table.T
    folded = np.triu(np.full((count, count), 2.0)) - np.eye(count)
    plain = shuffles.TableProduct(table, folded, np.full(count, count))
    moves = np.arange(1, size, dtype=np.int32), np.array([size // 2, size - 1])
    seeds = g.integers(2**64, size=3000, dtype=np.uint64)
    found = [shuffles.SubsetSum(table, count).run(*moves, seeds, threads) for threads in (1, 7)]
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], plain.run(*moves, seeds, 1), atol=1e-11)


def test_feature_draws_are_the_dense_sum(g):
    left, right = g.normal(size=(5, 6)), g.normal(size=(5, 3))
    a, b = (f @ f.T * (1 - np.eye(5)) for f in (left, right))
    possible = np.array([(a * b[np.ix_(p, p)]).sum() for p in itertools.permutations(range(5))])
    resampler = feature_resampler(left, right)
    assert resampler.observed() == pytest.approx(possible[0])
    assert np.abs(resampler.draw(draw_seeds(200, g))[:, None] - possible).min(axis=1).max() < 1e-10


@given(
    st.lists(
        st.integers(2, 40) | st.integers(2, 3000) | st.integers(2, 10**7), min_size=2, max_size=12
    )
)
def test_bins_cover_every_row_and_let_every_group_move(sizes):
    bins = plan_bins(np.array(sizes), "auto")
    assert bins.group_sizes.tolist() == sizes
    assert len(bins.sizes) <= 2048 + len(sizes)
    for pool in set(bins.pools) - {-1}:
        assert len(set(bins.sizes[bins.pools == pool])) == 1
        assert len(set(bins.groups[bins.pools == pool])) > 1
    for group in np.argsort(sizes)[:-1]:
        moving = (bins.groups == group) & (bins.pools >= 0)
        assert moving.sum() >= min(sizes[group], 8)


def test_sparse_feature_draws_are_uniform_over_the_dense_sums(g):
    left, right = (
        np.r_[np.ones((3, 2)), g.normal(size=(2, 2)), np.ones((3, 2))],
        g.normal(size=(8, 3)),
    )
    left, right = left - left.mean(axis=0), right - right.mean(axis=0)
    a, b = (f @ f.T * (1 - np.eye(8)) for f in (left, right))
    orders = (
        np.insert(np.delete(np.arange(8), p), 3, p) for p in itertools.permutations(range(8), 2)
    )
    possible = np.array([(a * b[np.ix_(p, p)]).sum() for p in orders])
    for resampler in (feature_resampler(left, right), feature_resampler(right, left)):
        assert isinstance(resampler.job, shuffles.SparseFeatureProduct)
        assert resampler.observed() == pytest.approx((a * b).sum())
        gaps = np.abs(resampler.draw(draw_seeds(5600, g))[:, None] - possible)
        assert gaps.min(axis=1).max() < 1e-10
        assert stats.chisquare(np.bincount(gaps.argmin(axis=1), minlength=56)).pvalue > 1e-4
