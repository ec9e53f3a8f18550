"""Odd shapes, layouts, types, scales and options: a call is right, or refuses in its own words."""

import contextlib
import dis
import math
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import COMPILED, assert_close

import kstat
from kstat import embedding, kernels, nulls, reference, screen, stream
from kstat.methods import Block, Nystrom

pytestmark = pytest.mark.filterwarnings("ignore:.*too few for a series")

KERNELS = st.sampled_from(
    [None] * 8
    + COMPILED
    + [kernels.Poisson(), kernels.CircleQuadratic(), kernels.Fejer(), kernels.Sinc()]
    + [kernels.Gaussian(1e-3), kernels.Gaussian(1e4), kernels.Auto(categorical=0)]
)
SEARCHES = st.sampled_from(["adaptive", kernels.Aggregate(kernels.Linear(), kernels.Gaussian())])
METHODS = st.sampled_from(
    ["auto", "auto", "exact", "linear", Block(4), Block(50), Nystrom(1), Nystrom(20)]
)
NULLS = st.sampled_from(
    ["auto"] * 9
    + ["spectral", "gamma", "shift", nulls.Permutation(19), nulls.Permutation(19, bins=8)]
    + [nulls.WildBootstrap(19), nulls.BlockPermutation(19)]
)
LAWS = {
    "normal": lambda g, shape: g.normal(size=shape),
    "heavy": lambda g, shape: g.standard_cauchy(shape),
    "tied": lambda g, shape: g.integers(3, size=shape) * 1.0,
    "rare": lambda g, shape: (g.random(shape) < 0.03) * 1.0,
    "constant": lambda g, shape: np.full(shape, 0.7),
    "sorted": lambda g, shape: np.sort(g.normal(size=shape), axis=0),
    "far": lambda g, shape: 1e4 + g.normal(size=shape),
    "tiny": lambda g, shape: 1e-9 * g.normal(size=shape),
    "huge": lambda g, shape: 1e9 * g.normal(size=shape),
    "holes": lambda g, shape: np.where(g.random(shape) < 0.05, np.nan, g.normal(size=shape)),
}
FORMS = {
    "float64": lambda a: a,
    "float32": lambda a: a.astype("f4"),
    "fortran": np.asfortranarray,
    "backwards": lambda a: a[::-1, ::-1],
    "integer": lambda a: np.nan_to_num(a).astype("i8"),
    "frame": pd.DataFrame,
    "labelled": lambda a: pd.DataFrame(a).assign(kind=np.where(a[:, 0] > 0.5, "u", "v")),
}


@st.composite
def samples(draw, count, paired):
    g = np.random.default_rng(draw(st.integers(0, 99)))
    rows, columns = (
        st.sampled_from([33, 70, 9, 150, 4, 301, 5, 71, 2, 129, 1, 64]),
        st.sampled_from([1, 2, 5]),
    )
    laws, form = st.sampled_from(list(LAWS)), FORMS[draw(st.sampled_from(list(FORMS)))]
    n, d, law = draw(rows), draw(columns), draw(laws)
    if paired:
        return [form(LAWS[draw(laws)](g, (n, draw(columns)))) for _ in range(count)]
    return [form(LAWS[law](g, (draw(rows), d))) for _ in range(count)]


POLICIES = st.sampled_from(["omit", "keep", "raise", "omit"])


@contextlib.contextmanager
def refusal_allowed():
    """Errors must come from a `raise` in kstat, not from inside NumPy or a failed operation."""
    try:
        yield
    except (ValueError, TypeError) as error:
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        deliberate = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        if not (deliberate and last.tb_frame.f_globals["__name__"].startswith("kstat")):
            raise


def assert_valid(result):
    assert 0 < result.pvalue <= 1
    assert math.isfinite(result.statistic)
    assert result.log_pvalue <= 0
    assert math.isclose(max(math.exp(result.log_pvalue), sys.float_info.min), result.pvalue)
    assert repr(result)
    assert result.to_dict()


def size_and_precision(kernel, groups, policy):
    """What the accuracy bound is relative to, for the kernel on each group of samples."""
    settled = [(kernel or kernels.Auto()).fit(*group, nan_policy=policy) for group in groups]
    sizes = [
        max(np.abs(reference.gram(sample, kernel=k, nan_policy=policy)).max() for sample in group)
        for k, group in zip(settled, groups, strict=True)
    ]
    single = getattr(groups[0][0], "dtype", None) == np.float32
    return math.prod(sizes), "float32" if single else "float64"


def test_the_check_of_refusals_tells_them_from_accidents():
    with refusal_allowed():
        kstat.mmd2([1], [2])
    with pytest.raises(ValueError, match="broadcast"), refusal_allowed():
        np.ones(2) + np.ones(3)


@settings(max_examples=150)
@given(samples(2, False), KERNELS, st.sampled_from(["biased", "unbiased"]), POLICIES)
def test_mmd2(pair, kernel, estimator, policy):
    options = {"kernel": kernel, "estimator": estimator, "nan_policy": policy}
    with refusal_allowed():
        value = kstat.mmd2(*pair, **options)
        assert_close(
            value, reference.mmd2(*pair, **options), *size_and_precision(kernel, [pair], policy)
        )


@settings(max_examples=150)
@given(samples(3, True), KERNELS, st.sampled_from(["hsic", "dhsic"]), POLICIES)
def test_dependence_statistics(variables, kernel, name, policy):
    variables, options = (
        variables[: 2 if name == "hsic" else 3],
        {"kernel": kernel, "nan_policy": policy},
    )
    with refusal_allowed():
        value, expected = (
            getattr(module, name)(*variables, **options) for module in (kstat, reference)
        )
        assert_close(value, expected, *size_and_precision(kernel, [[v] for v in variables], policy))


@settings(max_examples=300)
@given(st.data(), st.booleans(), KERNELS | SEARCHES, METHODS, NULLS, POLICIES)
def test_mmd_and_hsic_tests(data, paired, kernel, method, null, policy):
    drawn = data.draw(samples(2 if paired else data.draw(st.sampled_from([2, 2, 3])), paired))
    test = kstat.hsic_test if paired else kstat.mmd_test
    with refusal_allowed():
        assert_valid(
            test(*drawn, kernel=kernel, method=method, null=null, rng=0, nan_policy=policy)
        )


@settings(max_examples=100)
@given(samples(2, False), samples(2, True), KERNELS, METHODS, POLICIES)
def test_approximate_statistics(pair, variables, kernel, method, policy):
    for statistic, drawn in ((kstat.mmd2, pair), (kstat.hsic, variables), (kstat.cka, variables)):
        with refusal_allowed():
            assert math.isfinite(
                statistic(*drawn, kernel=kernel, method=method, rng=0, nan_policy=policy)
            )


@settings(max_examples=100)
@given(samples(3, True), KERNELS, POLICIES)
def test_three_variables(variables, kernel, policy):
    options = {"kernel": kernel, "nan_policy": policy, "rng": 0}
    for test in (kstat.conditional_test, kstat.dhsic_test):
        with refusal_allowed():
            assert_valid(test(*variables, **options))
    with refusal_allowed():
        assert math.isfinite(kstat.conditional_hsic(*variables, **options))


@given(samples(2, False), samples(2, True), KERNELS, POLICIES)
def test_screens_and_embeddings(pair, variables, kernel, policy):
    options = {"kernel": kernel, "nan_policy": policy}
    for run, drawn in ((screen.two_sample, pair), (screen.independence, variables)):
        with refusal_allowed():
            found = run(*drawn, rng=0, **options)
            assert ((found.pvalue > 0) & (found.adjusted_pvalue <= 1)).all()
    with refusal_allowed():
        assert math.isfinite(embedding.witness(*pair, **options).norm())
    with refusal_allowed():
        assert np.isfinite(
            embedding.CrossCovariance(*variables, **options).singular_functions(1).values
        ).all()


@settings(max_examples=150)
@given(
    st.data(),
    st.sampled_from([n for n in stream.__all__ if n.endswith(("MMD", "HSIC"))]),
    KERNELS,
    POLICIES,
)
def test_streams(data, name, kernel, policy):
    x, y = data.draw(samples(2, name.endswith("HSIC")))
    with refusal_allowed():
        running = getattr(stream, name)(kernel=kernel, warmup=8, nan_policy=policy)
        for part in (slice(3), slice(3, None)):
            running.update(x[part], y[part])
        assert_valid(running.result())


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_rows_past_two_billion_cells(g, tmp_path):
    table = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(600_000_000, 4))
    spread = table[::6_000_000]
    spread[:] = rows = g.normal(size=spread.shape).astype("f4")
    for kernel in (kernels.Gaussian(2.0), kernels.Auto().fit(rows)):
        expected = reference.gram(rows, kernel=kernel).sum(axis=1)
        assert_close(kstat.gram.row_sums(spread, kernel=kernel), expected, len(rows), "float32")
