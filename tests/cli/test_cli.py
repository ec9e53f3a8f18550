"""The command against the library call, its output and its exit codes."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pandas as pd
import pytest

import kstat
from kstat.cli import main
from kstat.cli._arguments import parse
from kstat.cli._commands import open_file
from kstat.kernels import Auto, Distance, Gaussian, Matern

pytest.importorskip("duckdb")


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], text=True, timeout=120, **options)


def test_two_samples_give_the_library_result(frames, run, assert_same):
    printed, result = run("two-sample", "a.csv", "b.csv"), kstat.mmd_test(*frames, rng=0)
    assert_same(printed, result)
    assert result.to_dict().keys() - printed.keys() == {"null_distribution"}
    assert printed["confidence_interval"] == pytest.approx(result.confidence_interval())
    screen = kstat.screen.two_sample(*frames).top(by="alignment")
    assert [test["column"] for test in printed["screen"]] == screen.column.tolist()
    assert [test["pvalue"] for test in printed["screen"]] == pytest.approx(screen.pvalue, rel=1e-6)
    assert printed["screen"][0]["column"] == "weight"


def test_options_reach_the_library(frames, run, assert_same):
    options = ["--exclude", "WEIGHT,flag", "--categorical", "code", "--seed", 7, "--top", 0]
    printed = run("two-sample", "a.csv", "b.csv", *options, "--method", "nystrom")
    kept = [frame[["height", "site", "code"]] for frame in frames]
    kernel = Auto(categorical="code")
    assert_same(printed, kstat.mmd_test(*kept, kernel=kernel, method="nystrom", rng=7))
    assert (printed["categorical"], printed["screen"]) == (["site", "code"], [])


def test_independence_gives_the_library_result(frames, run, assert_same):
    a = frames[0]
    printed = run("independence", "a.csv", "--x", "site,height", "--y", "weight")
    result = kstat.hsic_test(a[["site", "height"]], a.weight, rng=0)
    assert_same(printed, result)
    assert printed["alignment"] == pytest.approx(kstat.cka(a[["site", "height"]], a.weight))
    assert (printed["screen"][0]["column"], printed["screen"][0]["other"]) == ("height", "weight")
    printed = run("independence", "a.csv", "--x", "height", "--y", "weight", "--given", "site")
    assert_same(printed, kstat.conditional_test(a.height, a.weight, a.site, rng=0))


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("Gaussian:2.5", Gaussian(2.5)),
        ("matern", Matern()),
        ("distance", Distance()),
        ("adaptive", "adaptive"),
        ("auto", None),
    ],
)
def test_kernel(frames, run, name, kernel, assert_same):
    x, y = (frame[["height", "weight"]] for frame in frames)
    printed = run("two-sample", "a.csv", "--kernel", name, "b.csv", "--columns", "height,weight")
    assert_same(printed, kstat.mmd_test(x, y, kernel=kernel, rng=0))
    printed = run("independence", "a.csv", "--x", "height", "--y", "weight", "--kernel", name)
    assert_same(printed, kstat.hsic_test(x.height, x.weight, kernel=kernel, rng=0))


def test_by_splits_one_file_in_two(frames, run, capsys, assert_same):
    arms = [frame.assign(arm=arm) for frame, arm in zip(frames, ["3.1", "3.10"], strict=True)]
    pd.concat(arms[::-1]).sort_index(kind="stable").to_csv("both.csv", index=False)
    printed = run("two-sample", "both.csv", "--by", "ARM")
    assert_same(printed, kstat.mmd_test(*frames, rng=0))
    assert (printed["samples"], printed["columns"]) == (["3.1", "3.10"], list(frames[0]))
    assert printed["screen"] == run("two-sample", "a.csv", "b.csv")["screen"]
    main(["two-sample", "both.csv", "--by", "arm"])
    assert capsys.readouterr().out.startswith("Rejected: 3.1 and 3.10 differ")


def test_by_with_more_samples_and_missing_labels(frames, run, assert_same):
    a = frames[0]
    a.loc[a.site == "east", "height"] += 3
    a.loc[[3, 4, 5], "site"] = None
    a.assign(site=a.site.where(a.index < 40, a.site.str.upper())).to_csv("a.csv", index=False)
    samples = [rows.drop(columns="site") for _, rows in a.groupby("site")]
    printed = run("two-sample", "a.csv", "--by", "site")
    assert_same(printed, kstat.mmd_test(*samples, rng=0))
    assert (printed["samples"], printed["n_omitted"]) == (["east", "north", "south"], 3)
    assert printed["screen"][0]["column"] == "height"
    assert "differ only in case" in printed["notes"][0]
    printed = run("two-sample", "a.csv", "--by", "site", "--nan-policy", "keep")
    assert (printed["samples"][0], printed["sample_sizes"][0]) == ("(missing)", 3)


def test_by_in_an_array(g, tmp_path, run, assert_same):
    x, y = g.normal(size=(2, 30, 2))
    np.save(path := tmp_path / "a.npy", np.column_stack([np.r_[x, y], np.arange(60) // 30]))
    assert_same(run("two-sample", path, "--by", 2), kstat.mmd_test(x, y, rng=0))


@pytest.mark.parametrize(
    "arguments",
    [
        "a.csv",
        "a.csv b.csv --by site",
        "a.csv b.csv c.csv",
        "a.csv b.csv --kernel linear:2",
        "a.csv --by site --sep , --sep ;",
    ],
)
def test_options_that_do_not_fit_together(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["two-sample", *arguments.split()])
    assert "error: " in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Unnamed: 0", "-it's; $(id)"])
def test_a_row_number_is_named_with_advice_that_works(frames, run, name, assert_same):
    for frame, stem, start in zip(frames, "ab", (0, 500), strict=True):
        frame.assign(**{name: start + 2 * frame.index}).to_csv(f"{stem}.csv", index=False)
    note = run("two-sample", "a.csv", "b.csv")["notes"][0]
    advice = shlex.split(re.search("row number.*(--exclude.*) leaves", note)[1])
    assert_same(run("two-sample", "a.csv", "b.csv", *advice), kstat.mmd_test(*frames, rng=0))


@pytest.mark.parametrize("form", ["Jan {}, 2024", "USD {}.50", "customer {}"])
def test_text_that_never_repeats_is_named(frames, run, error, capsys, form):
    for frame, stem, start in zip(frames, "ab", (0, 80), strict=True):
        texts = [form.format(start + k) for k in frame.index]
        frame.assign(memo=texts).to_csv(f"{stem}.csv", index=False)
    (note,) = run("two-sample", "a.csv", "b.csv", "--top", 0)["notes"]
    assert "memo" in note
    main(["two-sample", "a.csv", "b.csv"])
    assert note in capsys.readouterr().out
    assert "memo" in error("independence", "a.csv", "--x", "memo", "--y", "weight")


def test_no_copy_is_left_behind(frames, run, error, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch [1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    run("two-sample", "a.csv", "b.csv")
    error("two-sample", "a.csv", "b.csv", "--exclude", "age")
    assert not list(scratch.iterdir())


def test_alignment_of_many_rows_comes_from_a_sample(g, tmp_path, run, monkeypatch, assert_same):
    monkeypatch.setattr("kstat.cli._commands.ALIGNMENT_ROWS", 1000)
    x, noise = g.normal(size=(2, 3000))
    x.sort()  # so that the first rows would not do
    np.save(path := tmp_path / "a.npy", np.column_stack([x, y := x + noise]))
    printed = run("independence", path, "--x", 0, "--y", 1, "--method", "block")
    assert_same(printed, kstat.hsic_test(x, y, method="block", rng=0))
    assert printed["alignment"] == pytest.approx(kstat.cka(x, y), abs=0.08)


def test_ctrl_c_inside_duckdb(frames, monkeypatch, request):
    # A run in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    endless = "SELECT sum(hash(range)) FROM range(10000000000) WHERE len($paths) > 0"

    def interrupted(file, *_):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        file.arrays(endless)

    monkeypatch.setattr("kstat.cli._typed.ParquetFile.read", interrupted)
    frames[0].to_parquet("a.parquet")
    assert main(["two-sample", "a.parquet", "a.parquet"]) == 130


def test_the_verdict_in_words(frames, capsys):
    main(["two-sample", "a.csv", "b.csv", "--top", "2"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Rejected: a.csv and b.csv differ (p = 0.0001, alpha = 0.05)"
    assert f"{kstat.mmd2(*frames):.3g}" in lines[1]
    assert lines[-2].split()[0] == "weight"
    main(["independence", "a.csv", "--x", "height", "--y", "code", "--given", "site"])
    assert capsys.readouterr().out.startswith(
        "Not rejected: no evidence that code depends on height, given site"
    )


def test_exit_codes(frames):
    assert main(["two-sample", "a.csv", "b.csv"]) == 0
    assert main(["two-sample", "a.csv", "b.csv", "--fail-on-reject"]) == 3
    assert main(["two-sample", "a.csv", "a.csv", "--fail-on-reject"]) == 0
    assert main(["two-sample", "a.csv", "c.csv", "--fail-on-reject"]) == 2
    with pytest.raises(SystemExit, match="2"):
        main(["two-sample", "a.csv", "b.csv", "--alpha", "5"])


def test_an_alpha_out_of_reach_is_pointed_out(frames, run):
    assert "--null spectral" in run("two-sample", "a.csv", "b.csv", "--alpha", 1e-6)["notes"][0]
    assert run("two-sample", "a.csv", "b.csv", "--alpha", 1e-6, "--null", "spectral")["rejected"]


def test_missing_cells_are_counted_kept_or_refused(frames, run, error, assert_same):
    frames[1].loc[[3, 4], "height"], frames[1].loc[4, "site"] = np.nan, None
    frames[1].to_csv("b.csv", index=False, na_rep="NA")
    printed = run("two-sample", "a.csv", "b.csv")
    assert_same(printed, kstat.mmd_test(*frames, nan_policy="omit", rng=0))
    assert (printed["n_omitted"], printed["missing"]) == (2, {"height": 2, "site": 1})
    printed = run("two-sample", "a.csv", "b.csv", "--nan-policy", "keep")
    assert_same(printed, kstat.mmd_test(*frames, nan_policy="keep", rng=0))
    message = error("two-sample", "a.csv", "b.csv", "--nan-policy", "raise")
    assert "b.csv, line 5: column 'height' has 'NA'" in message


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i2"])
def test_npy(g, tmp_path, run, dtype, assert_same):
    x, y = (10 * g.normal(size=(2, 60, 6))).astype(dtype)
    a, b = tmp_path / "a.npy", tmp_path / "b.npy"
    np.save(a, x)
    np.save(b, y)
    assert_same(run("two-sample", a, b), kstat.mmd_test(x, y, rng=0))
    printed = run("independence", a, "--x", "1..3", "--y", "5,0")
    assert_same(printed, kstat.hsic_test(x[:, 1:4], x[:, [5, 0]], rng=0))


def test_npy_stays_on_disk(g, tmp_path, run, monkeypatch):
    np.save(path := tmp_path / "a.npy", g.normal(size=(60, 6)))
    seen, test = [], kstat.mmd_test
    monkeypatch.setattr(
        kstat, "mmd_test", lambda x, y, **rest: seen.append(x) or test(x, y, **rest)
    )
    run("two-sample", path, path, "--exclude", "0")
    assert not seen[0].values.flags.owndata
    assert not seen[0].values.flags.writeable


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_odd_paths_and_names_stay_text(frames, run, tmp_path, suffix, assert_same):
    folder = tmp_path / "height=1"
    folder.mkdir()
    name = 'it\'s a "name", (really); --'
    frame = frames[0].rename(columns={"weight": name})
    for table, stem in ((frame, "it's [ab] {c}"), (frame[:9], "it's a {c}")):
        save = table.to_csv if suffix == ".csv" else table.to_parquet
        save(folder / (stem + suffix), index=False)
    path = folder / ("it's [ab] {c}" + suffix)
    printed = run("independence", path, "--x", "height", "--y", name, "--na", "it's")
    assert_same(printed, kstat.hsic_test(frame.height, frame[name], rng=0))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("two-sample a.csv c.csv", "c.csv does not exist"),
        ("two-sample a.csv .", "Parquet file, or a folder of only those"),
        ("two-sample a.csv b.csv --exclude wieght", "did you mean 'weight'?"),
        ("two-sample a.csv b.csv --exclude height..flag", "no column of a.csv is left"),
        ("two-sample a.csv b.csv --method fast", "choose from"),
        ("two-sample a.csv b.csv --threads 0", "threads must be"),
        ("two-sample a.csv fewer.csv", "only a.csv has site"),
        ("two-sample a.csv one.csv", "at least 2"),
        ("two-sample a.csv hollow.csv", "missing in every row; pass --exclude code"),
        ("two-sample a.csv words.csv", "--categorical code"),
        ("two-sample a.csv cube.npy", "rows by columns"),
        ("two-sample a.csv objects.npy", "numpy.save"),
        ("two-sample a.csv text.npy", "numpy.save"),
        ("two-sample a.csv infinite.npy", "matched by position"),
        ("two-sample infinite.npy infinite.npy", "row 2: column '0' has 'inf'"),
        ("two-sample a.csv text.parquet", "whole Parquet file"),
        ("two-sample a.csv text.xlsx", "save it as CSV"),
        ("two-sample a.csv text.csv.gz", "cannot read text.csv.gz"),
        ("two-sample a.csv b.csv --kernel distance", "'site'"),
        ("two-sample a.csv b.csv --encoding klingon", "unknown encoding"),
        ("two-sample a.csv --by height", "a.csv, line"),
        ("two-sample a.csv --by site,code", "--by takes one column"),
        ("two-sample words.csv --by code", "only one sample"),
        ("independence a.csv --x height --y height", "only one of"),
    ],
)
def test_mistakes_get_one_line(frames, error, tmp_path, arguments, expected):
    b = frames[1]
    tables = {"fewer": b.drop(columns="site"), "one": b[:1], "hollow": b.assign(code=np.nan)}
    for name, table in (tables | {"words": b.assign(code="none")}).items():
        table.to_csv(f"{name}.csv", index=False)
    arrays = {"cube": np.ones((4, 4, 4)), "objects": [None, 1], "infinite": [0, np.inf, 1]}
    for name, array in arrays.items():
        np.save(name, array)
    for suffix in ("npy", "parquet", "xlsx", "csv.gz"):
        (tmp_path / f"text.{suffix}").write_text("height,weight\n1,2\n")
    assert expected in error(*arguments.split())


def test_a_missing_extra_is_named(frames, error, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "[cli]" in error("two-sample", "a.csv", "b.csv")


def test_duckdb_fetches_no_extensions(frames, tmp_path):
    options = parse(["two-sample", "a.csv", "b.csv"]).files[0]
    connection = open_file(options, tmp_path / "copy").connection
    for setting in ("autoinstall_known_extensions", "autoload_known_extensions"):
        assert connection.execute("SELECT current_setting(?)", [setting]).fetchone() == (False,)


def test_importing_kstat_loads_none_of_it():
    script = "import kstat, sys; sys.exit('kstat.cli' in sys.modules or 'duckdb' in sys.modules)"
    assert python("-c", script).returncode == 0


def test_as_a_module_with_a_bar_on_a_terminal(frames):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    arguments = ["-m", "kstat", "two-sample", "a.csv", "b.csv", "--json", "--fail-on-reject"]
    done = python(*arguments, stdout=subprocess.PIPE, stderr=terminal)
    os.set_blocking(screen, False)
    shown = os.read(screen, 2**16)
    os.close(terminal)
    os.close(screen)
    assert b"100%" in shown
    assert (done.returncode, json.loads(done.stdout)["rejected"]) == (3, True)


def test_wine_and_penguins_as_they_are(data, run, assert_same):
    paths = [data / f"winequality-{colour}.csv" for colour in ("red", "white")]
    wines = [pd.read_csv(path, sep=";") for path in paths]
    assert_same(run("two-sample", *paths), kstat.mmd_test(*wines, rng=0))
    birds = pd.read_csv(data / "penguins.csv")
    printed = run("independence", data / "penguins.csv", "--x", "body_mass_g", "--y", "sex")
    assert_same(printed, kstat.hsic_test(birds.body_mass_g, birds.sex, nan_policy="omit", rng=0))
    assert printed["n_omitted"] == 11


def test_a_reader_that_leaves_early_keeps_the_exit_code(frames):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["-m", "kstat", "two-sample", "a.csv", "b.csv", "--fail-on-reject"]
    done = python(*arguments, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (3, "")
