"""What must not matter: column order, container, dtype, a round trip, and an outlier's place."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import kstat
from kstat import kernels as k

COLUMNS = {
    "normal": lambda g, n: g.normal(size=n),
    "skewed": lambda g, n: g.lognormal(3, 2, n),
    "tenths": lambda g, n: g.integers(0, 6, n) / 10,
    "thirds": lambda g, n: g.integers(-2, 3, n) / 3,
    "count": lambda g, n: g.poisson(2, n),
    "flag": lambda g, n: g.random(n) < 0.2,
    "spike": lambda g, n: np.where(g.random(n) < 0.7, 0, g.lognormal(size=n)),
    "label": lambda g, n: g.choice(["north", "south", "east"], n),
}
seeds, quick = st.integers(0, 2**32), settings(max_examples=25)


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4, unique=True))
    g, n = np.random.default_rng(draw(seeds)), draw(st.integers(40, 120))
    return [pd.DataFrame({name: COLUMNS[name](g, n) for name in names}) for _ in range(2)]


def through(scaler):
    def trip(frame):
        if not len(numbers := frame.select_dtypes("number").columns):
            return frame
        back = scaler.fit(frame[numbers]).inverse_transform(scaler.transform(frame[numbers]))
        return frame.assign(**dict(zip(numbers, back.T, strict=True)))

    return trip


def parquet(frame):
    frame.set_axis(np.arange(len(frame)) ** 2).to_parquet(file := io.BytesIO())
    return pq.read_table(file)


FORMS = {
    "order": lambda frame: frame[frame.columns[::-1]],
    "polars": pl.from_pandas,
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame[frame.columns[::-1]]),
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "categories": lambda frame: frame.astype({"label": "category"}) if "label" in frame else frame,
    "float32": lambda frame: frame.astype(dict.fromkeys(frame.select_dtypes("number"), "f4")),
    "standard scaler": through(StandardScaler()),
    "range scaler": through(MinMaxScaler()),
    "csv": lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False, float_format="%.9g"))),
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS)
@quick
@given(pair=tables())
def test_the_form_of_one_table_does_not_matter(form, pair):
    x, y = pair
    other = FORMS[form](y)
    for call in (kstat.mmd2, kstat.hsic):
        assert call(x, other) == pytest.approx(call(x, y), abs=1e-6)
    plain, changed = (kstat.screen.two_sample(x, one).log_pvalue for one in (y, other))
    assert changed == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("kernel", [k.Auto(), k.Gaussian(), k.Distance(), k.Linear()], ids=repr)
@settings(max_examples=10)
@given(
    seeds, st.sampled_from([60, 400]), st.sampled_from([1e4, 1e9]), st.sampled_from(["f4", "f8"])
)
def test_where_an_outlier_sits_does_not_matter(kernel, seed, n, size, dtype):
    g = np.random.default_rng(seed)
    x, noise = g.normal(size=(2, n)).astype(dtype)
    y = noise + x / 4
    x[0] = size
    moved = np.roll(np.arange(n), g.integers(1, n))
    options = {"kernel": kernel, "null": "gamma"}
    for call, other in ((kstat.hsic_test, y[moved]), (kstat.mmd_test, y)):
        first, second = call(x, y, **options), call(x[moved], other, **options)
        assert first.details["z"] == pytest.approx(second.details["z"], abs=2e-3, rel=1e-4)


@pytest.mark.parametrize(("kernel", "n"), [(k.Auto(), 700), (k.Gaussian(), 2500)], ids=repr)
@settings(max_examples=6)
@given(seeds, st.lists(st.sampled_from(list(COLUMNS)[:-1]), min_size=2, max_size=5))
def test_no_order_moves_the_bandwidth_of_many_rows(kernel, n, seed, names):
    g = np.random.default_rng(seed)
    x = np.column_stack([COLUMNS[name](g, n) for name in names]).astype(float)
    shuffled = g.permutation(x)[:, ::-1]
    assert kernel.fit(shuffled).bandwidth == pytest.approx(kernel.fit(x).bandwidth, rel=1e-9)
