"""Kinds of columns: vectors, labels that tell nothing, unread ones; and columns going by name."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from support import assert_close

import kstat
from kstat import embedding, reference, stream
from kstat import kernels as k


def sentences(n, start=0):
    return [f"sentence number {at}" for at in range(start, start + n)]


def fed(test, x, y):
    test.update(x, y)
    return test


@pytest.mark.parametrize(
    "call",
    [
        kstat.mmd_test,
        kstat.mmd2,
        kstat.hsic_test,
        kstat.cka,
        kstat.dhsic_test,
        kstat.screen.two_sample,
        kstat.screen.independence,
        embedding.witness,
        lambda x, y: kstat.conditional_test(x, y, np.arange(len(x))),
        lambda x, y: kstat.mmd_test(x, y, kernel="adaptive"),
        lambda x, y: kstat.mmd_test(x, y, kernel=k.Delta()),
        lambda x, y: kstat.hsic_test(x, x),
        lambda x, y: fed(stream.BlockMMD(50), x, y).result(),
        lambda x, y: fed(stream.IncrementalMMD(kernel=k.Delta()), x, y).result(),
        lambda x, y: fed(stream.IncrementalHSIC(), x, y).result(),
        lambda x, y: stream.ChangeDetector(reference=x + y),
        lambda x, y: kstat.dhsic_test(x, y, kernel=k.Delta()),
        lambda x, y: kstat.mmd_test(x, y, kernel=k.Auto().fit(x)),
    ],
)
def test_distinct_text_alone_is_an_error(call):
    with pytest.raises(ValueError, match="nothing is left to"):
        call(sentences(200), sentences(200, 200))


@pytest.mark.parametrize("n", [100, 700])
def test_distinct_text_beside_other_columns_is_ignored_and_named(g, n):
    x, y = (pd.DataFrame({"id": sentences(n, at), "v": g.normal(size=n)}) for at in (0, n))
    result, plain = kstat.mmd_test(x, y, rng=0), kstat.mmd_test(x[["v"]], y[["v"]], rng=0)
    assert (result.pvalue, plain.notes) == (plain.pvalue, ())
    assert_close(result.statistic, plain.statistic)
    assert_close(result.statistic, reference.mmd2(x, y))
    (test := stream.IncrementalMMD(warmup=50)).update(x, y)
    for one in (result, kstat.hsic_test(x, y.v), kstat.screen.two_sample(x, y), test.result()):
        (note,) = one.notes
        assert "column 'id' of x" in note
        assert note in repr(one)


def test_labels_that_first_differ_count_once_they_repeat(g):
    def visits(n, addresses):
        return pd.DataFrame(
            {"ip": g.integers(addresses, size=n).astype(str), "v": g.normal(size=n)}
        )

    usual, flood = visits(2000, 10**6), visits(2000, 10)
    fitted = k.Auto().fit(usual)
    assert kstat.mmd_test(usual, flood, kernel=fitted, rng=0).pvalue == 1e-4
    assert_close(*(m.mmd2(usual[:99], flood[:99], kernel=fitted) for m in (kstat, reference)))
    test = fed(stream.BlockMMD(), usual, visits(2000, 10**6))
    assert fed(test, visits(2000, 10**6), flood).result().pvalue < 1e-9
    labels = visits(5000, 1000).ip
    assert fed(stream.SequentialHSIC(), labels, labels).result().pvalue < 1e-6


def test_a_test_that_could_find_nothing_says_so(g):
    few, same = sentences(8), np.ones(600)
    for result in (
        kstat.mmd_test(few, sentences(8, 8)),
        kstat.hsic_test(same, g.normal(size=600)),
        fed(stream.BlockMMD(kernel=k.Delta()), sentences(600), sentences(600, 600)).result(),
    ):
        assert result.pvalue == 1
        assert "nothing could be found" in result.notes[-1]


def test_an_empty_column_is_named_by_screens_and_streams(g):
    x = pd.DataFrame({"a": g.normal(size=600), "gone": np.nan})
    assert "'gone'" in kstat.screen.two_sample(x, x, nan_policy="omit").notes[0]
    with pytest.raises(ValueError, match="'gone'"):
        fed(stream.BlockMMD(nan_policy="omit"), x, x).result()


@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_two_sample_calls_skip_unread_columns(g, policy):
    x, y = (
        pd.DataFrame({"t": g.normal(m, size=300), "gap": np.nan, "day": pd.Timestamp(0)})
        for m in (0, 1)
    )
    options = {"kernel": k.Auto().on("t"), "nan_policy": policy}
    assert kstat.mmd_test(x, y, **options, rng=0).pvalue == 1e-4
    assert kstat.plot.witness(x, y, **options).get_xlabel() == "t"
    kernels = [k.Gaussian(width).on("t") for width in (1.0, 2.0)]
    assert kstat.selection.smallest_rkhs(x, np.sin(x.t), kernels, nan_policy=policy).noise < 0.1


def test_long_integers_of_two_types_are_not_merged():
    with pytest.raises(ValueError, match="cannot tell apart"):
        kstat.mmd2(np.full(50, 2**60), np.full(50, 2**60 + 1, "u8"))


def test_a_common_label_among_distinct_ones_still_counts():
    result = kstat.mmd_test(sentences(300), sentences(270, 300) + ["unknown"] * 30, rng=0)
    assert result.pvalue < 0.001
    assert "only once" in result.notes[0]


def with_vectors(kind, vectors, **others):
    if kind == "pandas":
        return pd.DataFrame({"e": list(vectors), **others})
    if kind == "polars":
        return pl.DataFrame({"e": vectors, **others})
    table = pa.table({"e": vectors.tolist(), **others})
    return table.to_pandas(types_mapper=pd.ArrowDtype) if kind == "arrow in pandas" else table


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "arrow in pandas"])
def test_a_column_of_vectors_is_one_variable_on_one_scale(g, kind):
    a, b = g.normal(size=(2, 80, 6)) * [9, 3, 1, 1, 0.1, 0.01]
    alone = kstat.mmd2(with_vectors(kind, a), with_vectors(kind, b + 1))
    assert_close(alone, kstat.mmd2(a, b + 1, kernel=k.Gaussian()))
    others = {"v": g.normal(size=80), "c": g.choice(["p", "q"], 80)}
    x, y = with_vectors(kind, a, **others), with_vectors(kind, b + 1, **others)
    assert_close(kstat.mmd2(x, y), reference.mmd2(x, y))
    turn = 1e3 * np.linalg.qr(g.normal(size=(6, 6)))[0]
    turned = [with_vectors("pandas", v @ turn, **others)[["c", "e", "v"]] for v in (a, b + 1)]
    assert_close(kstat.mmd2(*turned), kstat.mmd2(x, y))
    for kernel in (k.Linear().on("e"), k.Linear().on(0)):
        assert_close(kstat.mmd2(x, y, kernel=kernel), kstat.mmd2(a, b + 1, kernel=k.Linear()), 100)
    screen = kstat.screen.two_sample(x, y)
    assert (screen.names, "column 'e'" in screen.notes[0]) == (("v", "c"), True)


def test_vectors_in_the_other_calls(g, tmp_path):
    a, b = g.normal(size=(2, 300, 4))
    x, y = with_vectors("pandas", a, v=b[:, 0]), with_vectors("pandas", a + b, v=b[:, 1])
    assert kstat.hsic_test(x.e, y.e, kernel="adaptive", rng=0).pvalue < 1e-3
    assert kstat.conditional_test(x.e, y.e, b[:, 2]).pvalue < 1e-3
    assert kstat.conditional_test(a[:, 0], a[:, 1], y).pvalue > 1e-3
    (test := stream.IncrementalMMD(warmup=50)).update(x[:100], y[:100])
    test.save(tmp_path / "saved")
    (test := stream.load(tmp_path / "saved")).update(x[100:][["v", "e"]], y[100:])
    assert_close(test.statistic, kstat.mmd2(x, y, kernel=test.kernel))


def test_missing_and_ragged_vectors(g):
    a, b = g.normal(size=(2, 60, 3))
    x, y = with_vectors("pandas", a), pd.DataFrame({"e": [None] * 20 + list(b[20:])})
    assert kstat.mmd2(x, y, nan_policy="omit") == kstat.mmd2(x, y[20:])
    for other in (y, y[:20]):
        kept = kstat.mmd_test(x, other, nan_policy="keep", rng=0)
        assert kept.pvalue < 0.01
        assert_close(kept.statistic, reference.mmd2(x, other, nan_policy="keep"))
    with pytest.raises(ValueError, match="3 numbers in row 0 and of 2 in row 1"):
        kstat.mmd2(x, pd.DataFrame({"e": [[1, 2, 3], [1, 2]]}))
    with pytest.raises(ValueError, match="2 numbers in a cell, but 3"):
        kstat.mmd2(x, with_vectors("pandas", b[:, :2]))
    with pytest.raises(TypeError, match="lists of something other than numbers"):
        kstat.mmd2(x, pd.DataFrame({"e": [["1", "2"], ["3", "4"]]}))


@pytest.mark.parametrize("n", [200, 1500])
def test_cka_ignores_a_rotation(g, n):
    z = g.normal(size=(n, 12)) * np.geomspace(30, 0.1, 12)
    turned = z @ np.linalg.qr(g.normal(size=(12, 12)))[0]
    assert kstat.cka(z, 5 * turned) == pytest.approx(1, abs=1e-9)
    assert_close(kstat.cka(z, z**2), reference.cka(z, z**2))


@pytest.mark.parametrize("n", [2, 3])
def test_biased_cka_of_very_few_rows(g, n):
    x, y = g.normal(size=(2, n, 2))
    assert_close(kstat.cka(x, y, estimator="biased"), reference.cka(x, y, estimator="biased"))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_input(g, kind):
    x, y = g.poisson(0.3, size=(2, 50, 7))
    assert kstat.mmd_test(kind(x), kind(y), rng=0) == kstat.mmd_test(x, y, rng=0)
    with pytest.raises(MemoryError, match="x as a dense array would need"):
        kstat.mmd2(sparse.coo_array((10**6, 10**6)), y)


def test_precomputed_matrices(g):
    x = g.normal(size=(300, 3))
    y, rows = x[:, 0] ** 2 + g.normal(size=300), np.arange(300)
    gaps = k.Precomputed(cdist(x, x), distances=True)
    for kernel in (gaps, k.Precomputed(reference.gram(x, kernel=k.Gaussian()))):
        ours = kstat.mmd_test(rows[:120], rows[120:], kernel=kernel, rng=0)
        plain = kstat.mmd_test(x[:120], x[120:], kernel=k.Gaussian(), rng=0)
        assert (ours.statistic, ours.pvalue) == pytest.approx((plain.statistic, plain.pvalue))
        assert_close(ours.statistic, reference.mmd2(rows[:120], rows[120:], kernel=ours.kernel))
        assert pickle.loads(pickle.dumps(ours)) == ours
        assert_close(
            kstat.hsic(rows, y, kernel=(kernel, None)),
            kstat.hsic(x, y, kernel=(k.Gaussian(), None)),
        )
    for bad, message in [
        (lambda: k.Precomputed(cdist(x, x)), "pass distances=True"),
        (lambda: k.Precomputed(np.eye(3), distances=True), "0 on the diagonal"),
        (lambda: k.Precomputed(np.tri(3)), "symmetric"),
        (lambda: k.Precomputed(x), "square"),
        (lambda: kstat.mmd2(x, x, kernel=gaps), "row numbers"),
        (lambda: kstat.mmd2(rows, rows + 1, kernel=gaps), "from 0 to 299"),
    ]:
        with pytest.raises(ValueError, match=message):
            bad()


def weather(g, n=120):
    frame = pd.DataFrame(g.normal(size=(n, 3)), columns=["temp", "humid", "gust"])
    return frame.assign(gust=frame.gust.where(frame.gust > 1), day=pd.Timestamp("2020-01-01"))


@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_only_the_columns_that_are_read_count(g, nan_policy):
    x, y, read = weather(g), weather(g), ["temp", "humid"]
    options = {"kernel": k.Auto().on(read), "nan_policy": nan_policy}
    for call in (kstat.mmd2, kstat.hsic, kstat.dhsic):
        assert call(x, y, **options) == call(x[read], y[read])
    arrays = [frame.iloc[:, :3].to_numpy() for frame in (x, y)]
    assert kstat.mmd2(*arrays, kernel=k.Auto().on([0, 1])) == kstat.mmd2(x[read], y[read])
    assert embedding.witness(x, y, **options)(x).shape == (120,)
    (test := stream.IncrementalHSIC(**options)).update(x, y)
    assert test.result().sample_sizes == (120,)
    assert (
        kstat.conditional_test(
            x, y, g.normal(size=120), kernel=(*[options["kernel"]] * 2, None)
        ).n_omitted
        == 0
    )
    with pytest.raises(TypeError, match="column 'day' of x holds"):
        kstat.mmd2(x, y, kernel=k.Auto().on(["temp", "day"]))


def test_omitted_rows_are_traced_to_their_column(g):
    x = weather(g).drop(columns="day")
    assert "column 'gust' of x is missing" in kstat.mmd_test(x, x, nan_policy="omit").notes[0]
    for call in (kstat.mmd_test, kstat.hsic_test):
        with pytest.raises(ValueError, match="column 'gust' of y is missing in all"):
            call(x.fillna(0), x.assign(gust=np.nan), nan_policy="omit")


def test_functions_of_numbers_never_get_hashes(g):
    words = g.choice(["a", "b"], 30)
    with pytest.raises(TypeError, match="x or y is categorical, but Custom's function"):
        kstat.mmd2(words, words, kernel=k.Custom(np.inner))
    with pytest.raises(TypeError, match="categorical, but f is"):
        embedding.CrossCovariance(words, words)(np.square)


def test_kernels_that_cannot_be_meant_are_refused(g):
    x, y = g.normal(size=(2, 50, 400))
    with pytest.raises(ValueError, match=r"unit length and use Linear\(\)"):
        kstat.mmd2(x, y, kernel=k.Cosine())
    for kernel, scale in [
        (k.Sinc(), 100),
        (k.Linear(), 1e-200),
        (k.Gaussian(1e-3), 1),
    ]:
        for test in (kstat.mmd_test, kstat.hsic_test):
            with pytest.raises(ValueError, match="or use the default kernel"):
                test(x * scale, y * scale, kernel=kernel, rng=0)


def test_tiny_kernel_values_give_the_answer_or_an_error(g):
    x, y = g.normal(size=(2, 100, 2))
    options = {"kernel": k.Linear(), "rng": 0}
    assert (
        kstat.mmd_test(x * 1e-60, y * 1e-60, **options).pvalue
        == kstat.mmd_test(x, y, **options).pvalue
    )
    with pytest.raises(ValueError, match=r"values of only .*; rescale the data"):
        kstat.hsic_test(x * 1e-60, y, **options)


def test_a_sum_of_a_thousand_kernels(g):
    x, y = g.normal(size=(2, 20, 1000))
    kernel = sum(k.Linear().on(at) for at in range(1000))
    assert_close(kstat.mmd2(x, y, kernel=kernel), kstat.mmd2(x, y, kernel=k.Linear()), 1000)
    assert pickle.loads(pickle.dumps(kernel)) == copy.deepcopy(kernel) == kernel
    assert repr(kernel).count("Linear") == 1000


def test_integers_that_would_merge_are_refused_in_any_container():
    import dask.array as da

    ids = 2**60 + np.arange(50)
    masked = np.ma.array(ids, mask=ids == ids[3])
    same = np.full(50, 2**60)
    pairs = [(masked, masked), (da.from_array(ids, 10), ids * 0), (same, same + 1)]
    for x, y in [*pairs, (pd.DataFrame({"a": same}), pl.DataFrame({"a": same + 1}))]:
        with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
            kstat.mmd2(x, y, nan_policy="omit")
    (test := stream.LinearMMD()).update([2**60], [2**60])
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        test.update([2**60 + 1], None)


@pytest.mark.parametrize("dtype", ["f8", "i4", "U1"])
def test_masks_that_dask_does_not_announce(g, dtype):
    import dask
    import dask.array as da

    x, y = g.integers(5, size=(2, 40)).astype(dtype)
    masked = np.ma.array(x, mask=np.arange(40) % 4 == 0)
    lazy = da.from_delayed(dask.delayed(masked), (40,), dtype)
    assert_close(kstat.mmd2(lazy, y, nan_policy="omit"), kstat.mmd2(masked, y, nan_policy="omit"))
    assert kstat.gram.total(lazy, nan_policy="keep") == kstat.gram.total(masked, nan_policy="keep")


ORDERED = [
    k.Gaussian((0.5, 90)),
    k.Laplacian().on(0),
    k.Poisson(period=(3, 500)),
    k.Sinc((2, 0.01)),
    k.Custom(lambda a, b: np.exp(-((a[:, :1] - b[:, 0]) ** 2))),
    2 * k.Gaussian((0.5, 90)).on([0, 1]) + k.Linear().on(-1),
    k.Auto(categorical=1),
]


@pytest.mark.parametrize("kernel", ORDERED, ids=lambda kernel: repr(kernel)[:24])
def test_a_fitted_kernel_keeps_its_names(g, kernel, tmp_path):
    x, y = (
        pd.DataFrame({"a": g.normal(at, size=60), "b": g.integers(4, size=60)}) for at in (0, 1)
    )
    result, flip = kstat.mmd_test(x, y, kernel=kernel, rng=0), ["b", "a"]
    fitted = result.kernel
    for call in (kstat.mmd2, reference.mmd2):
        assert_close(call(x[flip], y, kernel=fitted), result.statistic, 10)
    a, b = embedding.KernelMean(x, kernel=fitted), embedding.KernelMean(y[flip], kernel=fitted)
    assert (a - b).norm() == pytest.approx((b - a).norm())
    first, second = stream.IncrementalMMD(kernel=fitted), stream.IncrementalMMD(kernel=fitted)
    first.update(x[:30], y[:30])
    second.update(x[flip][30:], y[flip][30:])
    if not isinstance(kernel, k.Custom):
        second.save(tmp_path / "saved")
        second = stream.load(tmp_path / "saved")
    assert_close(second.merge(first).statistic, result.statistic, 10)


def test_kernels_fitted_on_two_orders_do_not_mix(g):
    x, kernel = pd.DataFrame(g.normal(size=(30, 2)), columns=["a", "b"]), k.Poisson(period=(2, 9))
    a, b = (embedding.KernelMean(one, kernel=kernel) for one in (x, x[["b", "a"]]))
    with pytest.raises(ValueError, match="order of the columns"):
        _ = a - b
    first, second = stream.BlockMMD(4, kernel=kernel), stream.BlockMMD(4, kernel=kernel)
    first.update(x, x)
    second.update(x[["b", "a"]], x)
    with pytest.raises(ValueError, match="columns differ"):
        first.merge(second)


def test_a_number_is_a_name_where_names_are_numbers(g):
    x = pd.DataFrame(g.normal(size=(20, 3)), columns=[0, 2, 3])
    assert kstat.mmd2(x, x + 1, kernel=k.Auto().on(2)) == kstat.mmd2(x[2], x[2] + 1)
    with pytest.raises(ValueError, match="has no column 1"):
        kstat.mmd2(x, x, kernel=k.Auto().on(1))


def test_arrow_batches_and_saved_indexes(g):
    x = pd.DataFrame({"a": g.normal(size=80), "b": g.normal(5, size=80), "n": np.arange(80)})
    batch = pa.RecordBatch.from_pandas(x)
    assert kstat.mmd2(batch, batch.select(["b", "n", "a"])) == kstat.mmd2(x, x)
    halves = [x[["a", "b"]][rows & (x.a > -2)] for rows in (x.n < 40, x.n >= 40)]
    halves = [half.set_axis(np.sort(g.permutation(999)[: len(half)])) for half in halves]
    for name, read in [
        (None, pa.table),
        ("day", pa.table),
        (None, lambda t: pl.from_arrow(pa.table(t))),
    ]:
        result = kstat.mmd_test(*(read(half.rename_axis(name)) for half in halves), rng=0)
        assert result.statistic == kstat.mmd_test(*halves, rng=0).statistic
        assert "an index that pandas saved" in result.notes[0]
