import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close

import kstat
from kstat.kernels import Gaussian

CALLS = [kstat.mmd2, kstat.mmd_test, kstat.hsic, kstat.cka, kstat.hsic_test]


def memory_mapped(array, folder):
    np.save(folder / "array.npy", array)
    return np.load(folder / "array.npy", mmap_mode="r")


FORMS = {
    "list": lambda a, _: a.tolist(),
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a, _: a[::-1].copy()[::-1],
    "big-endian": lambda a, _: a.astype(">f8"),
    "unaligned": lambda a, _: np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape),
    "uint8": lambda a, _: a.astype("u1"),
    "int64": lambda a, _: a.astype("i8"),
    "longdouble": lambda a, _: a.astype(np.longdouble),
    "float16": lambda a, _: a.astype("f2"),
    "object": lambda a, _: a.astype(object),
    "decimal": lambda a, _: [[decimal.Decimal(v) for v in row] for row in a],
    "masked": lambda a, _: np.ma.array(a),
    "memmap": memory_mapped,
    "pandas": lambda a, _: pd.DataFrame(a),
    "nullable": lambda a, _: pd.DataFrame(a).astype("Int64"),
    "polars": lambda a, _: pl.DataFrame(a),
    "arrow": lambda a, _: pa.table(dict(zip("abc", a.T, strict=True))),
    "tensor": lambda a, _: pytest.importorskip("torch").tensor(a, requires_grad=True),
}


@pytest.mark.filterwarnings("ignore:.*has no gradient")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_value(g, form, tmp_path):
    x, y = g.integers(200, size=(2, 60, 3)).astype(float)
    x.flags.writeable = False
    given = FORMS[form](x, tmp_path)
    for kernel in (None, Gaussian()):
        for call in (kstat.mmd2, kstat.hsic):
            expected = call(x, y, kernel=kernel)
            assert_close(
                call(given, y, kernel=kernel),
                expected,
                dtype="float32" if form == "float16" else "float64",
            )


def test_categories_in_every_form(g):
    labels, numbers = g.choice(["a", "b", "c"], 80).tolist(), g.normal(size=80)
    columns = {"kind": labels, "size": numbers}
    forms = [
        pd.DataFrame(columns),
        pd.DataFrame(columns).astype({"kind": "category"}),
        pd.DataFrame(columns).astype(object),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"kind": pl.Categorical}),
        pa.table(columns),
        [list(row) for row in zip(labels, numbers, strict=True)],
    ]
    coded = np.c_[[ord(label) for label in labels], numbers]
    expected = kstat.mmd2(coded[:30], coded[30:], kernel=kstat.kernels.Auto(categorical=0))
    for first, second in zip(forms, forms[1:] + forms[:1], strict=True):
        assert_close(kstat.mmd2(first[:30], second[30:]), expected)


def test_tables_are_matched_by_name(g):
    x, y = (
        pd.DataFrame(g.normal(size=(30, 2)) + np.array([0, 5]), columns=["a", "b"])
        for _ in range(2)
    )
    assert kstat.mmd2(x, y[["b", "a"]]) == kstat.mmd2(x, y)
    assert kstat.mmd2(x.a, y.b) == kstat.mmd2(x.a.to_numpy(), y.b.to_numpy())
    with pytest.raises(ValueError, match=r"only y has \['c'\], only x has \['b'\]"):
        kstat.mmd2(x, y.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match=r"y has shape \(30, 1\), but x has 2 columns"):
        kstat.mmd2(x, y.a)
    with pytest.raises(TypeError, match="'b' of x is numeric, but categorical in y"):
        kstat.mmd2(x, y.astype({"b": str}))


def with_cell(value):
    cells = np.arange(10.0)
    cells[7] = value
    return cells


BAD = {
    "nan": (with_cell(np.nan), "y, row 7, is missing.*nan_policy"),
    "inf": (with_cell(np.inf), "y, row 7, is infinite"),
    "masked": (np.ma.masked_equal(np.arange(10), 7), "y, row 7, is missing"),
    "null": (pl.DataFrame({"a": [*range(7), None, 8, 9]}), "column 'a' of y, row 7, is missing"),
    "one row": ([1.0], "y has 1"),
    "empty": ([], "y has 0"),
    "no columns": (np.zeros((10, 0)), "y has no columns"),
    "3-D": (np.zeros((10, 2, 2)), "reshape"),
    "ragged": ([[1, 2], [3]], "y is not a rectangular"),
    "scalar": (3.0, "y must be a dense array"),
    "complex": (np.ones(10) * 1j, "y holds complex128"),
    "complex column": (pd.DataFrame({"a": np.ones(10) * 1j}), "column 'a' of y holds complex"),
    "dates": (np.arange(10).astype("datetime64[D]"), "y holds datetime64"),
    "date column": (
        pd.DataFrame({"a": pd.date_range("2020", periods=10)}),
        "'a' of y holds Datetime",
    ),
    "date objects": ([datetime.date(2020, 1, 1)] * 10, "y holds date"),
    "stray word": ([*range(9), "n/a"], "mixes numbers with text, such as 'n/a' in row 9"),
    "stray word column": (pd.DataFrame({"a": ["n/a", *range(9)]}), "mixes numbers with text"),
    "huge": ([10**400] * 10, "beyond 64 bits"),
    "masked rows": (list(np.ma.masked_equal(np.arange(10)[:, None], 7)), "row 7, is missing"),
    "repeated name": (pd.DataFrame(np.eye(10)[:, :2], columns=["a", "a"]), "y repeats a column"),
    "lazy": (pl.LazyFrame({"a": range(10)}), "collect"),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("case", BAD)
def test_bad_input_names_its_cause(call, case):
    y, message = BAD[case]
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.arange(10.0), y)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (kstat.mmd2, {"estimator": "u"}, "'unbiased' or 'biased'"),
        (kstat.mmd2, {"nan_policy": "propagate"}, "'raise', 'omit', 'keep'"),
        (kstat.hsic, {"method": "fast"}, "choose from.*'exact'"),
        (kstat.hsic, {"kernel": (None, None, None)}, "3 entries for 2 variables"),
        (kstat.mmd_test, {"null": "bootstrap"}, "choose from.*'permutation'"),
    ],
)
def test_bad_options_name_the_good_ones(call, options, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(10), np.arange(10), **options)


def test_omitting_missing_rows(g):
    x, y = g.normal(size=(2, 50, 2))
    x[3, 0] = y[3, 1] = y[9, 0] = np.nan
    result = kstat.mmd_test(x, y, nan_policy="omit")
    assert (result.sample_sizes, result.n_omitted) == ((49, 48), 3)
    assert_close(result.statistic, kstat.mmd2(np.delete(x, 3, 0), np.delete(y, [3, 9], 0)))
    result = kstat.hsic_test(x, y, nan_policy="omit")
    assert (result.sample_sizes, result.n_omitted) == ((48,), 2)
    assert_close(result.statistic, kstat.hsic(np.delete(x, [3, 9], 0), np.delete(y, [3, 9], 0)))
    assert np.isnan(x[3, 0])


@pytest.mark.parametrize("column", ["size", "kind"])
@pytest.mark.parametrize("lost", [60, 200])
def test_a_column_going_null_is_a_difference(g, column, lost):
    x, y = (
        {"size": g.normal(size=200).tolist(), "kind": g.choice(["a", "b"], 200).tolist()}
        for _ in "xy"
    )
    y[column][:lost] = [None] * lost
    x, y = pl.DataFrame(x), pd.DataFrame(y)
    result = kstat.mmd_test(x, y, nan_policy="keep", rng=0)
    assert result.pvalue == 1e-4
    assert_close(result.statistic, kstat.reference.mmd2(x, y, nan_policy="keep"))


def test_only_some_kernels_keep_missing_cells():
    with pytest.raises(ValueError, match="Gaussian cannot keep"):
        kstat.mmd2(with_cell(np.nan), np.arange(10), kernel=Gaussian(1.0), nan_policy="keep")


@pytest.mark.parametrize("levels", [[0.1], [0.1, 0.2, 0.3]])
def test_one_value_in_two_precisions_is_not_a_difference(g, levels):
    x = np.c_[g.normal(size=600), g.choice(levels, 600)]
    single = x.astype("f4")
    assert kstat.mmd_test(x, single, rng=0).pvalue > 0.99
    assert kstat.screen.two_sample(x, single).pvalue.min() > 0.5
    for fitted_on in (x, single):
        options = {"kernel": kstat.kernels.Auto().fit(fitted_on), "estimator": "biased"}
        assert kstat.mmd2(x, single, **options) < 1e-12
        assert kstat.reference.mmd2(x, single, **options) < 1e-12


def test_large_numbers_are_not_taken_for_roundings():
    assert kstat.mmd_test(np.full(50, 1e9), np.full(50, 1e9 + 0.5), rng=0).pvalue == 1e-4


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        pd.Series,
        lambda ids: pl.Series([*ids[1:], None]),
        lambda ids: np.array(ids, object),
    ],
)
def test_integers_that_would_merge_are_refused(form):
    with pytest.raises(ValueError, match=r"x holds integers beyond 2\*\*53"):
        kstat.mmd2(form([2**60 + k for k in range(9)]), np.arange(9), nan_policy="omit")


def test_nanosecond_timestamps_pass(g):
    nanoseconds = 1_700_000_000 * 10**9 + g.integers(10**12, size=(2, 200))
    assert kstat.mmd2(*nanoseconds) == pytest.approx(kstat.mmd2(*(nanoseconds - nanoseconds.min())))


def test_bare_categorical_columns(g):
    codes = g.integers(4, size=100)
    expected = kstat.hsic(codes.astype(str), codes)
    for column in (pd.Categorical(codes), pa.array(codes).dictionary_encode(), pd.cut(codes, 4)):
        assert_close(kstat.hsic(column, codes), expected)
    assert (
        kstat.mmd2(pd.cut(codes, [-1, 1, 9]), pd.cut(codes, [-1.0, 1.0, 9.0]), estimator="biased")
        < 1e-12
    )


def test_one_auto_marks_a_column_where_it_is(g):
    frame, y = (
        pd.DataFrame({"code": g.integers(5, size=60), "u": g.normal(size=60)}),
        g.normal(size=60),
    )
    marked = kstat.kernels.Auto(categorical="code")
    assert kstat.hsic(frame, y, kernel=marked) == kstat.hsic(frame, y, kernel=(marked, None))
    with pytest.raises(ValueError, match="no column 'typo'"):
        kstat.hsic(frame, y, kernel=kstat.kernels.Auto(categorical="typo"))


def test_single_rows_reach_a_stream_whose_kernel_knows_the_columns(g):
    x, y = (pd.DataFrame(g.normal(size=(6, 2)), columns=["a", "b"]) for _ in "xy")
    kernel = kstat.kernels.Auto().fit(x, y)
    running = kstat.stream.IncrementalMMD(kernel=kernel)
    for i in range(6):
        running.update(x.to_numpy()[i], y.iloc[i][["b", "a"]] if i else y.iloc[i])
    assert_close(running.statistic, kstat.mmd2(x, y, kernel=kernel))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kstat.mmd_test(x, x, rng="a"), "rng must be"),
        (lambda x: kstat.hsic_test(x, x, rng=-1), "rng must be"),
        (lambda x: kstat.conditional_hsic(x, x, x, normalized="no"), "True or False"),
        (lambda x: kstat.gram.total(x, diagonal="no"), "True or False"),
        (lambda x: kstat.conditional_test(x, x, np.empty((7, 0))), "same number of rows"),
    ],
)
def test_mistaken_options_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.arange(9.0))
