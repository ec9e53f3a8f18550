"""What each picture draws, read back from Matplotlib's artists."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import kstat
from kstat import plot
from kstat.embedding import witness
from kstat.kernels import Auto, Gaussian


@pytest.fixture
def ax():
    """Whatever was drawn must also render."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="raw", dpi=20)


def texts(labels):
    return [label.get_text() for label in labels]


def watch(stream, batches):
    for x, y in batches:
        stream.update(x, y)
        yield stream.result()


@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
def test_the_histogram_beyond_the_line_is_the_pvalue(g, ax, test):
    result = test(*g.normal(size=(2, 80)), null="permutation", rng=0)
    assert plot.null_distribution(result, ax=ax) is ax
    line = ax.lines[0].get_xdata()[0]
    assert line == result.statistic
    beyond = sum(bar.get_height() for bar in ax.patches if bar.get_x() > line)
    touching = sum(bar.get_height() for bar in ax.patches if bar.get_x() + bar.get_width() > line)
    own = result.details["joint_pvalue"]
    assert beyond <= own * 10_000 - 1 <= touching
    assert ax.get_title() == f"p = {result.pvalue:.2g}; this statistic alone, p = {own:.2g}"


def test_a_distant_statistic_leaves_the_histogram_visible(g, ax):
    x, y = g.normal(size=(2, 300))
    result = kstat.mmd_test(x, y + 5, rng=0)
    plot.null_distribution(result, ax=ax)
    assert np.ptp(ax.get_xlim()) < 2 * np.ptp(result.null_distribution)
    assert texts(ax.texts) == [f"observed, {result.statistic:.3g}"]


def test_a_tail_approximation_is_drawn_in_deviations(g, ax):
    result = kstat.conditional_test(*g.normal(size=(3, 200)))
    assert plot.null_distribution(result, ax=ax).lines[0].get_xdata()[0] == result.details["z"]


def test_a_null_without_spread_is_drawn(ax):
    result = kstat.mmd_test(np.zeros(6), np.r_[np.zeros(5), 3.0], rng=0)
    assert plot.null_distribution(result, ax=ax).get_title() == "p = 1"


def test_the_curve_is_the_witness_and_an_outlier_does_not_set_the_scale(g, ax):
    x, y = g.normal(size=(2, 300))
    y[0] = 1e9
    grid, heights = plot.witness(x, y, kernel=Gaussian(0.5), ax=ax).lines[0].get_data()
    np.testing.assert_allclose(heights, witness(x, y, kernel=Gaussian(0.5))(grid), atol=1e-12)
    assert -5 < grid[0] < -2 < 2 < grid[-1] < 5


@pytest.mark.parametrize("columns", [["a", "b"], ["b", "a"]])
def test_the_surface_is_the_witness(g, ax, columns, monkeypatch):
    x, y = (pd.DataFrame(g.normal(mean, size=(600, 2)), columns=["a", "b"]) for mean in (0, (1, 9)))
    seen, contourf = [], ax.contourf
    monkeypatch.setattr(ax, "contourf", lambda *a, **k: seen.extend(a) or contourf(*a, **k))
    plot.witness(x, y[["b", "a"]], columns=columns, ax=ax)
    grid = pd.DataFrame({name: seen[k].ravel() for k, name in enumerate(columns)})
    np.testing.assert_allclose(seen[2].ravel(), witness(x, y)(grid), atol=1e-12)
    assert [ax.get_xlabel(), ax.get_ylabel()] == columns
    assert [len(dots.get_offsets()) for dots in ax.collections[-2:]] == [500, 500]


def test_wide_rows_are_coloured_on_the_columns_that_differ(g, ax):
    x, y = (
        pd.DataFrame(g.normal(mean, size=(200, 4)), columns=list("abcd"))
        for mean in (0, [0, 1, 0, 2])
    )
    for sample in x, y:
        sample.insert(0, "kind", g.choice(["u", "v"], 200))
    dots = plot.witness(x, y, ax=ax).collections[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d", "b")
    order = np.argsort(dots.get_offsets()[:, 0])
    np.testing.assert_allclose(dots.get_array()[order], witness(x, y)(x.sort_values("d")))


def test_codes_get_no_curve(g, ax):
    x, y = g.integers(3, size=50), g.integers(4, size=50)
    kernel = Auto(categorical=[0])
    codes, heights = plot.witness(x, y, kernel=kernel, ax=ax).collections[0].get_offsets().data.T
    np.testing.assert_allclose(heights, witness(x, y, kernel=kernel)(codes), atol=1e-12)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("policy", ["omit", "keep"])
def test_constant_and_missing_cells_are_drawn(ax, width, policy):
    x, y = np.ones((2, 20, width), "f4")
    y[:3, 0] = np.nan
    low, high = plot.witness(x, y, nan_policy=policy, ax=ax).get_xlim()
    assert low < 1 < high


def test_the_heat_map_keeps_the_strongest_columns_and_marks_discoveries(g, ax):
    x = g.normal(size=(300, 12))
    x[:, 9] += x[:, 2] ** 2
    result = kstat.screen.independence(x)
    plot.screen(result, fdr=0.001, top=4, ax=ax)
    kept = list(map(int, texts(ax.get_yticklabels())))
    assert list(map(int, texts(ax.get_xticklabels()))) == kept
    cells = ax.images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(cells, result.matrix()[np.ix_(kept, kept)])
    marked = {(kept[int(i)], kept[int(j)]) for i, j in ax.collections[0].get_offsets()}
    assert marked == {(2, 9), (9, 2)}


def test_two_samples_are_bars_with_the_strongest_first(g, ax):
    x, y = g.normal(size=(2, 300, 6))
    result = kstat.screen.two_sample(x, y + np.array([0, 1, 0, 0, 2, 0]))
    plot.screen(result, fdr=0.001, top=3, ax=ax)
    assert texts(ax.get_yticklabels())[:2] == ["4", "1"]
    assert [bar.get_width() for bar in ax.patches] == sorted(result.alignment)[:-4:-1]
    first, second, third = (bar.get_facecolor() for bar in ax.patches)
    assert first == second != third


def test_evidence_is_the_wealth_even_past_the_largest_float(g, ax):
    batches = g.normal(size=(40, 2, 100)) + np.array([[0], [5]])
    results = list(watch(kstat.stream.SequentialMMD(), batches))
    rows, exponents = plot.evidence(results, alpha=1e-30, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(exponents * np.log(10), [result.statistic for result in results])
    assert exponents[-1] > 309
    first = next(k for k, result in enumerate(results) if result.pvalue <= 1e-30)
    assert ax.get_title() == f"Rejected at level 1e-30 by row {rows[first]}"


def test_a_new_figure_is_made_by_default(g):
    ax = plot.evidence(watch(kstat.stream.SequentialHSIC(), g.normal(size=(5, 2, 50))))
    assert ax.figure is pyplot.gcf()
    assert ax.get_title().startswith("Not rejected")
    pyplot.close(ax.figure)


def test_mistakes_are_named_before_a_figure_opens(g):
    x, y = g.normal(size=(2, 100, 3))
    looks = list(watch(kstat.stream.SequentialMMD(), [(x, y)] * 2))
    screened, figures = kstat.screen.two_sample(x, y), pyplot.get_fignums()
    for call, message in [
        (lambda: plot.null_distribution(screened), "must be a TestResult"),
        (lambda: plot.null_distribution(looks[0]), "kstat.plot.evidence"),
        (lambda: plot.screen(looks[0]), "must be a ScreenResult"),
        (lambda: plot.screen(screened, top=0), "top must be"),
        (lambda: plot.screen(screened, fdr=5), "fdr must be"),
        (lambda: plot.witness(x, y, columns=[0, 1, 2]), "one column or two"),
        (lambda: plot.witness(x, y, columns="age"), "no column 'age'"),
        (lambda: plot.witness(x, y, labels="xy"), "labels must be"),
        (lambda: plot.witness(["a", "b"], ["a", "a"]), "numeric columns"),
        (lambda: plot.evidence(kstat.stream.SequentialMMD()), "after each batch"),
        (lambda: plot.evidence(looks[::-1]), "in the order"),
        (lambda: plot.evidence(looks, alpha=5), "alpha must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert pyplot.get_fignums() == figures


def test_findings_are_bars_as_long_as_their_evidence(g, ax):
    x, y = (pd.DataFrame(v, columns=["$a_{", "b$", "c"]) for v in g.normal(size=(2, 300, 3)))
    result = kstat.mmd_test(x, y * [2, 1, 1] + [0, 0.5, 0], rng=0)
    assert plot.findings(result, top=2, ax=ax) is ax
    shown = result.findings[:2]
    assert [" ".join(text.split()) for text in texts(ax.get_yticklabels())] == [*map(str, shown)]
    widths = [bar.get_width() for bar in ax.patches]
    assert widths == pytest.approx([-np.log10(one.pvalue) for one in shown])
    assert plot.findings(kstat.mmd_test(x, x, rng=0), ax=ax).get_title().endswith("no findings")


@pytest.mark.parametrize("columns", [1, 15])
def test_the_groups_and_their_columns_fit_in_the_figure(g, columns):
    x, y = g.normal(size=(2, 1000, columns))
    found = kstat.Baseline(x).test_groups(y, by=np.arange(1000) // 100)
    ax = plot.groups(found)
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    for part in ax.child_axes:
        assert ax.figure.bbox.padded(1).count_contains(part.get_tightbbox().corners()) == 4
    above, below, _ = ax.child_axes
    np.testing.assert_array_equal(above.collections[1].get_offsets()[:, 1], found.effect_size)
    np.testing.assert_array_equal(below.images[0].get_array(), found.column_effects.T)
