"""Typed sources: what is analysed, what is carried, and that no row is lost."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pytest
from support import PLAIN, close, frame, matrix, reference, same_fit, save, svd_pca, vectors

from pca_tasks import ChecksFailed, PCAError, fit, open_run, run, score


def _written(write, path):
    write(path)
    return path


def _ipc_stream(x, path):
    with pa.ipc.new_stream(path, pa.table(x).schema) as writer:
        writer.write_table(pa.table(x), max_chunksize=30)


SOURCES = {
    "parquet": lambda x: save(x, "a.parquet"),
    "no suffix": lambda x: save(x, "in/000000_0").parent,
    "glob": lambda x: [save(x[:90], "in/p2.parquet"), save(x[90:], "in/p10.parquet")] and "in/p*.parquet",
    "list": lambda x: [save(x[:90], "z.parquet"), save(x[90:], "a.parquet"), "z.parquet"],
    "csv": lambda x: _written(lambda p: x.to_csv(p, index=False), "a.csv"),
    "jsonl": lambda x: _written(
        lambda p: x.to_json(p, orient="records", lines=True, double_precision=15), "a.jsonl.gz"
    ),
    "feather": lambda x: _written(lambda p: pa.feather.write_feather(x, p), "a.feather"),
    "ipc stream": lambda x: _written(lambda p: _ipc_stream(x, p), "a.arrows"),
    "xlsx": lambda x: _written(lambda p: x.to_excel(p, index=False, startrow=2), "a.xlsx"),
    "arrow": pa.table,
    "batch": pa.record_batch,
    "reader": lambda x: pa.table(x).to_reader(7),
    "generator": lambda x: (batch for batch in pa.table(x).to_batches(7)),
    "dataset": lambda x: pa.dataset.dataset(save(x, "a.parquet")),
    "polars": pl.from_pandas,
    "lazy polars": lambda x: pl.from_pandas(x).lazy(),
    "duckdb": lambda x: duckdb.from_df(x).select("*"),
    "duckdb cursor": lambda x: duckdb.connect().execute(f"from '{save(x, 'a.parquet')}'"),
}


@pytest.mark.parametrize("memory", [0, 1 << 26])
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_run(kind, memory, monkeypatch):
    monkeypatch.setattr("pca_tasks.sources.spool.MEMORY_BYTES", memory)
    x = frame().assign(id=range(200), note=lambda t: "row " + t.id.astype(str))
    x.loc[7, "x1"] = np.nan
    done = run(SOURCES[kind](x), "out", report=False)
    same_fit(done.model, fit(x))
    assert done.scores().note.tolist() == x.note.drop(7).tolist()
    assert done.rejected()[["id", "pca_row", "pca_reason"]].values.tolist() == [[7, 7, "'x1' is missing"]]
    close(done.scores().pc1, done.model.transform(x).pc1.dropna())


@pytest.mark.parametrize("dtype", [np.int32, np.float16, ">f8", object])
def test_an_arrays_columns_can_be_chosen_carried_and_checked(dtype):
    x = np.asfortranarray(matrix() * 10).astype(dtype)
    Path("c.yaml").write_text("columns: {x4: {gt: 0}}")
    done = run(x, "out", features=["x3", "x0"], contract="c.yaml", max_rejected=1)
    same_fit(done.model, fit(pd.DataFrame(x[x[:, 4] > 0].astype(float)).add_prefix("x")[["x3", "x0"]]))
    close(done.scores().x1, x[x[:, 4] > 0, 1])
    close(done.rejected().iloc[:, :5], x[x[:, 4] <= 0])


def test_scoring_matches_columns_by_name():
    x = frame(d=2).set_axis(["a", "b"], axis=1)
    model = fit(x)
    scores = score(x[["b", "a"]].assign(extra=1.5), model, "out").scores()
    close(scores.pc1, model.transform(x).pc1)
    assert (scores.extra == 1.5).all()
    with pytest.raises(PCAError, match="lacks 'b'"):
        score(x[["a"]], model, "out")


def test_every_numeric_type_is_a_feature():
    table = pa.table(
        {
            "nullable": pa.array([1, None, 3, 7], pa.int64()),
            "decimal": [Decimal("12.34"), Decimal("1.00"), Decimal("2.50"), Decimal("4.00")],
            "half": np.array([1.5, 2, 3, 4], np.float16),
            "unsigned": np.array([2**64 - 1, 0, 2**63, 5], np.uint64),
        }
    )
    for source in (table, save(table, "a.parquet"), table.to_pandas().astype({"nullable": "Int64"})):
        model = fit(source, max_rejected=0.5)
        close(model.center, [11 / 3, 18.84 / 3, 8.5 / 3, (2**64 + 2**63) / 3])


def test_identifiers_are_carried_and_the_run_says_why():
    n = np.arange(200)
    others = {"id": n, "user_id": n * 1.0, "userId": n, "index": n, "Unnamed: 0": n, "flag": n % 2 == 0}
    others |= {"day": pd.to_datetime(n), "name": "a", "zip": "00123", "code": n.astype(str)}
    x = frame(d=2).assign(**others, acid=n % 7, fluid_id=n / 7)
    done = run(x, "out")
    assert done.model.features == ["x0", "x1", "acid", "fluid_id"]
    assert done.record.columns.carried == list(done.record.columns.not_analysed) == list(others)
    assert fit(x, features=["id", "x*", "flag"]).features == ["id", "x0", "x1", "flag"]


def test_carried_columns_keep_their_types_and_values():
    n = 200
    carried = {
        "zoned": pa.array(pd.date_range("2027", periods=n, tz="Europe/Oslo", unit="ns")),
        "category": pa.array(["a", "b"] * 100).dictionary_encode(),
        "nested": pa.array([{"a": [i], "b": "x"} for i in range(n)]),
        "tags": pa.array([["a"], None] * 100, pa.large_list(pa.string())),
        "bytes": pa.array([b"\xff"] * n),
        "span": pa.array(range(n), pa.duration("ms")),
        "a.b": pa.array(["dot"] * n),
    }
    table = pa.table({**frame().shift(1), **carried})
    expected = table.select(list(carried))[1:]
    for source in (table, save(table, "a.parquet"), pl.from_arrow(table)):
        done = run(source, "out", scores_path="s.parquet")
        for path in (done.path / "scores", "s.parquet"):
            written = pa.dataset.dataset(path).to_table()
            assert written.select(list(carried)).to_pylist() == expected.to_pylist()
            assert written.schema.field("pca_cause").type == pa.string()
            if not isinstance(source, pl.DataFrame):
                assert written.schema.types[: len(carried)] == expected.schema.types
        assert done.scores().category[0] == "b"


def test_keep_and_exclude():
    x = frame().assign(secret="s3cr3t", name="a", other="b")
    x.loc[0, "x0"] = np.inf
    done = run(x, "out", keep=["name", "x4"], exclude="secret")
    assert done.model.features == ["x0", "x1", "x2", "x3"]
    assert list(done.scores().columns[:3]) == ["x4", "name", "pc1"]
    assert done.rejected().pca_reason.tolist() == ["'x0' is infinite"]
    later = score(x, "out", "scored")
    assert "secret" not in {*done.rejected(), *later.scores(), *later.rejected()}
    assert "x4" in run(x, "out", features="x*", keep="x4").scores()
    with pytest.raises(PCAError, match="Did you mean 'secret'"):
        run(x, "out", exclude="secrte")


@pytest.mark.parametrize("missing", ["reject", "mean", "error"])
@pytest.mark.parametrize("blank", [np.nan, None, pd.array([None] * 200, pd.ArrowDtype(pa.list_(pa.float32())))])
def test_a_column_with_no_values_is_named_and_left_out(blank, missing):
    path = save(frame().assign(void=blank), "a.parquet")
    done = run(path, "out", missing=missing)
    assert (done.rows_scored, done.record.columns.not_analysed) == (200, {"void": "no values"})
    with pytest.raises(PCAError, match=r"'void' .* has no values"):
        fit(path, features=["x0", "void"], missing=missing)


def test_two_columns_of_one_name():
    table = pa.table([[1.0, 2.0]] * 3, names=["a", "b", "a"])
    Path("a.csv").write_text("a,b,a\n1,2,3\n4,5,7\n")
    for source in (table, table.to_pandas(), save(table, "a.parquet"), "a.csv"):
        with pytest.raises(PCAError, match="more than one column named 'a'"):
            fit(source)


def test_a_long_id_beside_a_null_is_exact():
    Path("a.csv").write_text(f"id,x,y\n{2**53 + 1},1,2\n,2,1\n3,4,7\n")
    for source in ("a.csv", pa.table({"id": [2**53 + 1, None, 3], "x": [1, 2, 4], "y": [2, 1, 7]})):
        assert run(source, "out").scores().id.tolist() == [2**53 + 1, pd.NA, 3]


@pytest.mark.parametrize("name", [None, "serial"])
def test_a_pandas_index_is_no_feature(name):
    x = frame().query("x0 > 0").rename_axis(name)
    x.to_parquet("a.parquet")
    for source in (x, "a.parquet", pa.table(x)):
        done = run(source, "out")
        assert done.model.features == list(x.columns)
        assert done.scores().iloc[:, 0].tolist() == x.index.tolist()


@pytest.mark.parametrize("lacking", ["1", "2"])
def test_a_feature_that_one_file_lacks(lacking):
    for name in "12":
        save(frame(d=2).assign(**{} if name == lacking else {"y": 1.5}), f"in/{name}.parquet")
    with pytest.raises(PCAError, match=f"{lacking}.parquet lacks column 'y'"):
        fit("in")
    assert run("in", "out", features="x*").scores().y.isna().sum() == 200


def test_files_may_differ_in_types_order_and_spelling():
    save({"x": [1, 2**40 + 1], "y": [1.0, 2.0]}, "in/1.parquet")
    save({"Y ": [3.0, 5.0], "x": np.float32([0.1, 0.2])}, "in/2.parquet")
    save({"x": [0.1, 1e-9], "y": ["4", "oops"]}, "in/3.parquet")
    done = run("in", "out", features=["x", "y"], keep="x", max_rejected=0.5)
    assert done.scores().x.tolist() == [1, 2**40 + 1, float(np.float32(0.1)), float(np.float32(0.2)), 0.1]
    assert done.model.center[1] == 3
    assert done.rejected()[["y", "pca_reason"]].values.tolist() == [["oops", "'y' is not a number"]]
    assert fit("in", max_rejected=0.5).features == ["x", "y"]


def test_partition_values_are_text():
    for site in ("007", "7", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        save(frame(10), f"in/site={site}/part.parquet")
    assert set(run("in", "out").scores().site.fillna("null")) == {"007", "7", "a/b", "null"}


def test_only_data_is_read_from_a_folder():
    save(frame(), "in/part.parquet")
    for name in ("_SUCCESS", ".part.parquet.crc", "README.md", "README", "notes.txt", "_temporary/x.parquet"):
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).write_text("not data")
    for source in ("in", "in", "in/**/*.parquet", "in/*"):
        done = run(source, "in/out", scores_path="in/table/scores.parquet")
        assert done.rows_in == 200
    assert "'notes.txt'" in done.record.notes[0]


def test_links_are_followed_but_not_in_circles():
    save(frame(), "in/a/a/1.parquet"), save(frame(), "elsewhere/2.parquet")
    Path("in/b").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../in")
    assert fit("in").n_rows == 400
    Path("in/3.parquet").symlink_to("gone.parquet")
    with pytest.raises(PCAError, match=r"3\.parquet"):
        fit("in")


def test_a_delta_table_is_not_read_as_plain_files():
    save(frame(), "in/part.parquet")
    save(frame(), "in/_delta_log/0.json")
    with pytest.raises(PCAError, match="Delta"):
        fit("in")


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:4] + bytes(2000) + b[2004:], lambda b: b""])
def test_a_damaged_file_is_named_and_nothing_is_published(damage):
    save(frame(), "in/good.parquet")
    bad = save(frame(), "in/bad.parquet")
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(PCAError, match=r"bad\.parquet"):
        run("in", "out")
    assert not Path("out/runs").exists()


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 4), "pandas"]
)
def test_vector_columns(kind):
    x = matrix(300, 4).astype(np.float32)
    rows = [None, *x, x[0] * np.nan] + ([] if kind == pa.list_(pa.float32(), 4) else [x[0][:3]])
    source = pd.DataFrame({"emb": rows}) if kind == "pandas" else pa.table({"emb": pa.array(rows, kind)})
    done = run(source, "out", n_components=2)
    assert done.rejected().pca_reason.tolist() == ["'emb' is missing"] * 2 + ["'emb' does not have 4 values"] * (
        len(rows) - 302
    )
    close(done.model.explained_variance, svd_pca(x, "center")[0][:2], 1e-5)
    float_type = pa.float64() if kind == pa.large_list(pa.float64()) else pa.float32()
    written = pa.dataset.dataset(done.path / "scores").to_table()
    assert written.schema.field("pc").type == pa.list_(float_type, 2)
    close(np.stack(done.scores().pc), done.model.transform(x), 1e-5)
    assert done.model.inverse_transform(done.scores()).shape == (300, 4)


def test_a_vector_beside_numbers():
    x = matrix(d=4)
    model = fit(vectors(x[:, :3].copy()).append_column("y", [x[:, 3]]))
    assert model.features == ["emb[0]", "emb[1]", "emb[2]", "y"]
    close(model.explained_variance, fit(x).explained_variance)


@pytest.mark.parametrize("name", ["pc1", "PC1", "pca_cause"])
def test_a_carried_column_may_not_clash(name):
    with pytest.raises(PCAError, match=f"'{name}' would clash"):
        run(frame().assign(**{name: "a"}), "out")


@pytest.mark.parametrize("whole", [False, True])
def test_one_word_does_not_make_a_feature_text(whole):
    x = (frame(3000) * 100).round().astype(int) if whole else frame(3000)
    x = x.astype(object)
    x.loc[2500, "x2"] = "oops"
    Path("a.jsonl").write_text("\n".join(json.dumps(row) for row in x.to_dict("records")))
    for source in (x, x.astype({"x2": str}), "a.jsonl", save(x.astype({"x2": str}), "a.parquet")):
        done = run(source, "out", report=False)
        assert done.rejected()[["x2", "pca_row"]].values.tolist() == [["oops", 2500]]


def test_json_lines_keep_their_text_and_name_a_broken_line():
    lines = [json.dumps({"at": "2027-01-01T10:00:00+02:00", "id": 2**64 - 1, "x": i, "y": i * i}) for i in range(5)]
    Path("a.jsonl.gz").write_bytes(gzip.compress("\r\n\r\n".join(lines).encode("utf-8-sig")))
    assert set(run("a.jsonl.gz", "out").scores()["at"]) == {"2027-01-01T10:00:00+02:00"}
    assert int(open_run("out").scores().id[0]) == 2**64 - 1
    Path("a.jsonl").write_text("\n".join([*lines, '{"x": ']))
    with pytest.raises(PCAError, match="Line 6 of"):
        fit("a.jsonl")


def test_rejected_rows_keep_their_cells_and_every_reason():
    x = frame(d=3).assign(who="p")
    x.loc[5, ["x0", "x1", "who"]] = np.nan, -np.inf, "private"
    save(x[:3], "in/1.parquet")
    second = save(x[3:], "in/2.parquet").resolve()
    [row] = run("in", "out").rejected().to_dict("records")
    assert (row["who"], row["x1"], row["x2"]) == ("private", -np.inf, x.x2[5])
    assert (row["pca_file"], row["pca_row"]) == (str(second), 2)
    assert row["pca_reason"] == "'x0' is missing; 'x1' is infinite"


def test_a_run_that_fails_its_checks_publishes_nothing():
    first = run(frame(), "out")
    x = frame()
    x.loc[:9, "x3"] = np.nan
    with pytest.raises(
        ChecksFailed, match=r"10 of 200 rows \(5.0%\).*max_rejected=1%.*'x3' is missing \(10 rows\)"
    ) as raised:
        run(x, "out")
    [failed] = Path("out/failed").iterdir()
    assert str(failed.resolve() / "rejected") in str(raised.value)
    assert pd.read_parquet(failed / "rejected").pca_row.tolist() == list(range(10))
    assert json.loads((failed / "failure.json").read_text())["rows_rejected"] == 10
    assert open_run("out").run_id == first.run_id
    with pytest.raises(ChecksFailed, match="10 of 200"):
        score(x, "out", "scored")
    assert {path.name for path in Path("scored").iterdir()} == {"_staging", "failed"}
    with pytest.raises(ChecksFailed, match='missing="error"'):
        run(x, "out", missing="error", max_rejected=1)
    assert run(x, "out", max_rejected=0.05).rows_rejected == 10


def test_a_row_with_nothing_observed_is_rejected():
    x = frame()
    x.iloc[0], x.iloc[1, 1:] = np.nan, np.nan
    done = run(x, "out", missing="mean")
    assert done.rejected().pca_reason.tolist() == ["every feature is missing"]
    assert score(x, "out", "scored").rows_scored == 199
    assert score(x, "out", "scored", missing="reject").rows_scored == 198
    assert done.model.transform(x[:2]).pc1.isna().tolist() == [True, False]


@pytest.mark.parametrize("kind", ["rewritten", "deleted", "array"])
def test_a_source_that_changes_between_the_passes_fails_the_run(kind):
    source = matrix() if kind == "array" else save(frame(), "a.parquet")
    data = PLAIN.validate(source)
    scores = PLAIN.project(data, PLAIN.fit_pca(data, PLAIN.standardize(data)))
    if kind == "array":
        source[3, 3] += 1
    elif kind == "deleted":
        source.unlink()
    else:
        save(frame(seed=1), source)
    with pytest.raises(PCAError, match="changed during the run"):
        PLAIN.write_parquet(scores, "out")
    assert not Path("out/runs").exists()


def test_too_many_columns_are_refused():
    with pytest.raises(PCAError, match="limit of 100,000"):
        fit(np.zeros((2, 100_001)))


@pytest.mark.reference
def test_parquet_from_other_writers():
    expected = json.loads(reference("parquet-testing/expected.json").read_text())
    for name, facts in expected.items():
        path, numeric = reference(f"parquet-testing/{name}"), facts["numeric"]
        if not numeric:
            with pytest.raises(PCAError, match="no numeric column"):
                fit(path)
            continue
        for feature, column in numeric.items():
            if column["std"] > 0 and (column["nulls"] or column["nans"] or feature == "id"):
                alone = fit(path, features=[feature], max_rejected=1)
                close([alone.center[0], alone.scale[0]], [column["mean"], column["std"]], 1e-9)
        done = run(path, name + ".out", missing="mean", max_rejected=1)
        assert done.rows_in == facts["rows"] == len(done.scores()) + len(done.rejected())
        assert set(done.model.features) == numeric.keys() - {"id"}
        for feature, center, scale in zip(done.model.features, done.model.center, done.model.scale, strict=True):
            close(center, numeric[feature]["mean"], 1e-9)
            if not numeric[feature]["nulls"]:
                close(scale, numeric[feature]["std"] or 1, 1e-9)


@pytest.mark.parametrize("name", ["secom_1567x431", "secom_392x590"])
@pytest.mark.reference
def test_secom_with_gaps_matches_numpy(name):
    path = reference(f"secom/{name}.parquet")
    done = run(path, "out", missing="mean", exclude="label", n_components=20)
    x = pd.read_parquet(path)[done.model.features]
    variances, axes, z = svd_pca(x.fillna(x.mean().where(x.nunique() > 1, x.min())))
    close(done.model.explained_variance, variances[:20], 1e-9)
    close(done.scores().pc1.abs(), np.abs(z @ axes[0]), 1e-9)
