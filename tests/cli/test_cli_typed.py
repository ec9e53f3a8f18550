"""Parquet and JSON: strings stay labels, lists are vectors, and names keep their case."""

import gzip

import numpy as np
import pandas as pd
import pytest

import kstat

pytest.importorskip("duckdb")


def save(frame, name):
    if name.endswith(".csv"):
        frame.to_csv(name, index=False)
    elif ".json" in name:
        frame.to_json(name, orient="records", lines=".jsonl" in name, double_precision=15)
    else:
        frame.to_parquet(name)
    return name


def test_parquet_beside_csv_in_another_order(frames, run, assert_same):
    frames[1].iloc[:, ::-1].astype({"site": "category"}).set_axis(range(-160, 0, 2)[::-1]).sample(
        frac=1, random_state=0
    ).to_parquet("b.parquet")
    assert_same(run("two-sample", "a.csv", "b.parquet"), kstat.mmd_test(*frames, rng=0))


def test_parquet_dates_are_refused_until_excluded(frames, run, error, assert_same):
    frames[0].assign(day=pd.date_range("2024-01-01", periods=80)).to_parquet("a.parquet")
    assert "'day' holds TIMESTAMP" in error("two-sample", "a.parquet", "a.parquet")
    printed = run("two-sample", "a.parquet", "b.csv", "--exclude", "day")
    assert_same(printed, kstat.mmd_test(*frames, rng=0))


@pytest.mark.parametrize("name", ["c.parquet.gzip", "c.PQ", "c.jsonl", "c.jsonl.gz", "c.json"])
def test_other_formats(frames, run, name, assert_same):
    assert_same(run("two-sample", "a.csv", save(frames[1], name)), kstat.mmd_test(*frames, rng=0))


def test_json_lines_from_windows(frames, run, error, tmp_path, assert_same):
    text = frames[1].to_json(orient="records", lines=True).replace("\n", "\r\n\r\n")
    (tmp_path / "b.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert_same(run("two-sample", "a.csv", "b.jsonl"), kstat.mmd_test(*frames, rng=0))
    (tmp_path / "b.jsonl").write_text(text + '{"height": "tall"}')
    assert "'height' holds mixed values" in error("two-sample", "a.csv", "b.jsonl")
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(text.encode())[:-20])
    assert "not whole gzip" in error("two-sample", "a.csv", "b.jsonl.gz")


def test_a_folder_of_parts_whose_types_differ(frames, run, tmp_path, assert_same):
    (folder := tmp_path / "month=2").mkdir()
    b = frames[1]
    b.loc[:39, "height"] = b.height.round()
    b[:40].astype({"height": int}).to_parquet(folder / "part-0.parquet")
    b[40:].to_parquet(folder / "part-1.parquet")
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.parquet.crc").touch()
    assert_same(run("two-sample", "a.csv", folder), kstat.mmd_test(*frames, rng=0))


def test_a_folder_with_a_column_in_its_paths(frames, run, tmp_path, assert_same):
    frames[1].to_parquet(folder := tmp_path / "month=2", partition_cols=["site"])
    expected = kstat.mmd_test(frames[0], frames[1].sort_values("site", kind="stable"), rng=0)
    assert_same(run("two-sample", "a.csv", folder), expected)


@pytest.mark.parametrize("name", ["c.parquet", "c.jsonl"])
def test_names_that_differ_only_in_case(frames, run, name, assert_same):
    a = frames[0]
    save(pd.DataFrame({"t": a.code, "T": a.height, "y_1": a.weight}), name)
    printed = run("independence", name, "--x", "T", "--y", "y_1")
    assert_same(printed, kstat.hsic_test(a.height, a.weight, rng=0))


LOOK_ALIKES = {
    "versions": ["1.2", "1.20", "1.200"],
    "padded": ["7", "07", "007"],
    "exponents": ["1e1", "10", "1E1"],
    "orders": [10**15 - 3, 10**15 - 2, 10**15 - 1],
    "accounts": [2**62 + 1, 2**62 + 2, 2**62 + 3],
}


@pytest.mark.parametrize("name", ["c.csv", "c.parquet", "c.jsonl"])
@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_marked_labels_that_are_equal_as_numbers(frames, run, name, kind, assert_same):
    a = frames[0]
    labels = dict(zip(["north", "south", "east"], LOOK_ALIKES[kind], strict=True))
    save(a.assign(site=a.site.map(labels)), name)
    printed = run("independence", name, "--x", "site", "--y", "weight", "--categorical", "site")
    assert_same(printed, kstat.hsic_test(a.site, a.weight, rng=0))


@pytest.mark.parametrize("name", ["c.csv", "c.parquet", "c.npy"])
def test_long_numbers_are_refused_if_they_would_merge(frames, run, error, name):
    def write(step):
        rows = np.column_stack([2**62 + step * frames[0].code, frames[1].code])
        np.save(name, rows) if name == "c.npy" else save(pd.DataFrame(rows, None, ["a", "b"]), name)
        return "two-sample", name, name

    assert "too long to tell apart" in error(*write(1))
    assert run(*write(10**15))["sample_sizes"] == [80, 80]


@pytest.mark.parametrize("name", ["c.csv", "c.parquet", "c.npy"])
def test_codes_are_the_same_as_floats_and_in_any_format(frames, run, name, assert_same):
    x, y = (frame[["code", "flag"]] for frame in frames)
    save(x, "a.csv")
    np.save(name, y.astype(float)) if name == "c.npy" else save(y.astype(float), name)
    printed = run("two-sample", "a.csv", name, "--categorical", "code,flag")
    assert_same(printed, kstat.mmd_test(x.astype(str), y.astype(str), rng=0))


@pytest.mark.parametrize("name", ["c.parquet", "c.jsonl"])
def test_strings_are_labels(frames, run, name, assert_same):
    a = frames[0]
    save(a.assign(site=a.site.map({"north": "NA", "south": "2.5", "east": "2.50"})), name)
    printed = run("independence", name, "--x", "site", "--y", "weight")
    assert_same(printed, kstat.hsic_test(a.site, a.weight, rng=0))


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_a_column_of_vectors_is_one_variable(frames, run, g, suffix, assert_same):
    for frame in frames:
        frame["embedding"] = list((g.normal(size=(80, 4)) * [9, 3, 1, 0.1]).round(4))
    frames[1].loc[5, "embedding"] = None
    paths = [save(frame, stem + suffix) for frame, stem in zip(frames, "ab", strict=True)]
    printed = run("two-sample", *paths)
    assert_same(printed, kstat.mmd_test(*frames, nan_policy="omit", rng=0))
    assert (printed["vectors"], printed["missing"]) == (["embedding"], {"embedding": 1})
    assert "embedding" in printed["notes"][0]  # the screen skips it
    printed = run("independence", paths[0], "--x", "embedding", "--y", "weight")
    assert_same(printed, kstat.hsic_test(frames[0][["embedding"]], frames[0].weight, rng=0))


def test_vectors_of_unequal_length_are_refused(frames, error):
    save(frames[0].assign(tags=[[1.0] * (2 + (k == 6)) for k in range(80)]), "c.parquet")
    message = error("two-sample", "c.parquet", "c.parquet")
    assert "row 7: column 'tags'" in message
    assert "--categorical" not in message
