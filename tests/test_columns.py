"""Numbers that only label rows, cells that mean missing, and sources that change or break off."""

import re
import sqlite3

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pandera.pandas as pandera
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from support import PLAIN, close, frame, matrix, same_fit, save, svd_pca, vectors

from pca_tasks import ChecksFailed, Model, PCAError, fit, run, score


def as_each_source(x):
    x.to_csv("a.csv", index=False)
    return [x, "a.csv", save(x, "a.parquet", row_group_size=70)]


@pytest.mark.parametrize("name", ["rownames", "X", "No"])
def test_a_column_that_counts_the_rows_is_carried(name):
    iris = load_iris(as_frame=True).data
    for source in as_each_source(iris.assign(**{name: range(1, 151)})):
        done = run(source, "out", report=False)
        assert round(done.model.explained_variance[0], 2) == 2.92
        assert done.scores()[name].tolist() == list(range(1, 151))
        assert name in fit(source, features="*").features


@pytest.mark.parametrize("starts", [(0, 50, 100), (1, 1, 1)])
def test_counting_goes_through_the_files_and_stays_as_a_window_moves(starts):
    for day, start in enumerate(starts, 1):
        save(frame(50, 2, seed=day).assign(n=range(start, start + 50)), f"in/2026-01-0{day}.parquet")
    for window, files_read in ((None, 3), (2, 0)):
        done = run("in", "out", window=window, incremental=True, scores=False)
        assert (done.record.columns.not_analysed, done.files_read) == ({"n": "counts the rows"}, files_read)


def test_numbers_that_only_start_like_a_count_are_features():
    n = np.arange(70_000)
    x = frame(len(n), 1).assign(minute=n % 66_000, year=n + 1990, rank=np.random.default_rng(0).permutation(n))
    assert fit(x).features == list(x)


def test_dates_that_lost_their_format_are_carried():
    n = np.arange(200)
    dates = {"date": 46_000 + n // 3, "Order Date": 46_000 + n / 24, "timestamp": 1.8e9 + n * 0.5}
    x = frame(d=2).assign(**dates, sales_to_date=n * 7, candidate=n % 5, date_share=n / 300)
    assert list(run(x, "out").record.columns.not_analysed) == list(dates)


def test_long_telemetry_is_refused():
    x = pd.DataFrame({"time": pd.Timestamp(2027, 1, 1), "tag": ["heat", "flow"] * 100, "value": matrix()[:, 0]})
    with pytest.raises(PCAError, match=r"only one feature, 'value'.*long table.*pivot"):
        fit(x)
    assert fit(x, features="value").features == fit(x[["value"]]).features == ["value"]


@pytest.mark.parametrize("scale", ["auto", "zscore"])
@pytest.mark.parametrize("seed", range(3))
def test_a_dead_dimension_of_an_embedding_is_constant(scale, seed):
    x = (matrix(500, 8) / 20).astype(np.float32)
    x[:, 3] *= np.float32(1e-32)
    x = np.random.default_rng(seed).permutation(x)
    done = run(vectors(x), "out", scale=scale, n_components=3)
    assert done.record.columns.constant == ["emb[3]"]
    expected = svd_pca(np.delete(x, 3, axis=1), scale.replace("auto", "center"))[0]
    close(done.model.explained_variance, expected[:3], 1e-5)
    assert done.rows_flagged < 25
    with pytest.raises(PCAError, match="too small to square"):
        fit(vectors(x * np.float32(1e-24)))


def test_a_folder_may_share_a_features_name():
    save(frame().rename(columns={"x0": "a"}), "exp/a=0.1/data/1.parquet")
    assert fit("exp/a=0.1/data").features[0] == fit("exp").features[0] == "a"
    for year in (2025, 2026):
        save(frame().assign(year=year), f"in/year={year}/1.parquet")
    assert run("in", "out").record.columns.not_analysed == {"year": "partition key"}


def with_markers():
    x = frame().assign(kind=["a", "b"] * 100).astype({"x1": np.float32, "x2": object})
    clean = x.copy()
    x.loc[3, "x0"], x.loc[4, "x1"], x.loc[:119, "x2"], x.loc[6, "kind"] = -200, np.float32(-999.9), " bad INPUT", "-200"
    clean.loc[3, "x0"], clean.loc[4, "x1"], clean.loc[:119, "x2"], clean.loc[6, "kind"] = np.nan, np.nan, np.nan, None
    return x.astype({"x2": str}), clean.astype({"x2": float})


def test_na_values_in_any_source_and_the_model_remembers_them():
    x, clean = with_markers()
    options = {"missing": "mean", "categorical": "kind"}
    expected = fit(clean, **options)
    for source in as_each_source(x):
        done = run(source, "out", na_values=[-200, "-999.9", "Bad Input"], **options)
        same_fit(done.model, expected, 1e-6)
        close(score(source, "out", "scored").scores().pc1, done.scores().pc1)
    model = Model.load("out")
    scores = model.transform(x)
    close(scores.abs(), expected.transform(clean).abs(), 1e-6)
    close(duckdb.sql(model.to_sql("x")).df()[scores.columns], scores, 1e-6)
    with sqlite3.connect(":memory:") as connection:
        x.to_sql("x", connection)
        close(pd.read_sql(model.to_sql("x", "sqlite"), connection)[scores.columns], scores, 1e-6)


def test_na_values_in_arrays_vectors_onnx_and_contracts():
    x = matrix()
    x[7, 2] = -200
    for source in (x, vectors(x)):
        model = fit(source, na_values=-200)
        assert model.n_rows == 199
        assert np.isnan(model.transform(x)[:, 0]).nonzero()[0].tolist() == [7]
    model.to_onnx("m.onnx")
    close(onnxruntime.InferenceSession("m.onnx").run(["scores"], {"features": x})[0], model.transform(x))
    assert x[7, 2] == -200
    contract = pandera.DataFrameSchema({"x2": pandera.Column(float, pandera.Check.gt(-100), nullable=True)})
    assert run(x, "out", na_values=-200, missing="mean", contract=contract).rows_rejected == 0


def test_drop_excuses_gaps_and_nothing_else():
    x = frame()
    x.loc[:79, "x1"] = np.nan
    for source in as_each_source(x):
        done = run(source, "out", missing="drop")
        same_fit(done.model, fit(x.dropna()))
        assert (done.rows_scored, len(done.rejected())) == (120, 80)
        assert score(source, "out", "scored").rows_rejected == 80
    for _ in range(2):
        assert run("a.parquet", "out", missing="drop", incremental=True, scores=False).rows_rejected == 80
    with pytest.raises(ChecksFailed, match="80 of 200"):
        score(x, "out", "scored", missing="reject")
    with pytest.raises(ChecksFailed, match="leaves no row"):
        score(x[:80], "out", "scored")
    x.loc[75:84, "x2"] = np.inf
    with pytest.raises(ChecksFailed, match=r"10 of 200 .*'x2' is infinite"):
        fit(x, missing="drop")


def swap_two_rows(x):
    x.iloc[[0, 1], :5] = x.iloc[[1, 0], :5].to_numpy()


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.loc.__setitem__((3, "x0"), 1e9),
        lambda x: x.loc.__setitem__((3, "name"), "b"),
        lambda x: x.__setitem__("x1", 0.0),
        lambda x: x.drop(index=5, inplace=True),
        swap_two_rows,
    ],
)
def test_a_dataframe_that_changes_between_the_steps_fails_the_run(change):
    x = frame(3_000).assign(name="a", lists=[[np.nan, "a"]] * 3_000)
    data = PLAIN.validate(x)
    scores = PLAIN.project(data, PLAIN.fit_pca(data, PLAIN.standardize(data)))
    x["another"] = 1
    assert PLAIN.write_parquet(scores, "out").rows_scored == 3_000
    change(x)
    with pytest.raises(PCAError, match="changed during the run"):
        PLAIN.write_parquet(scores, "out")


class FailsOnce:
    def __init__(self):
        self.batches = [*pa.table(frame()).to_batches(50)]
        self.batches.insert(2, None)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.batches:
            raise StopIteration
        if (batch := self.batches.pop(0)) is None:
            raise ConnectionResetError
        return batch


@pytest.mark.parametrize(
    "wrap",
    [iter, lambda s: map(lambda b: b, s), lambda s: pa.RecordBatchReader.from_batches(s.batches[0].schema, s)],  # noqa: C417
)
def test_a_stream_that_broke_off_is_spent(wrap):
    stream = wrap(FailsOnce())
    with pytest.raises(PCAError, match="broke off"):
        fit(stream)
    with pytest.raises(PCAError, match="is spent"):
        fit(stream)


def test_a_query_can_be_tried_again():
    connection = duckdb.connect().register("x", frame())
    connection.execute("create table t as select x0, x1, 'oops' as x2 from x")
    relation = connection.sql("select x0, x1, x2::double as x2 from t")
    with pytest.raises((PCAError, duckdb.Error)):
        fit(relation)
    connection.execute("update t set x2 = x0 * x1")
    assert fit(relation).n_rows == 200


def test_a_column_of_mixed_lists_is_carried_as_text():
    x = frame().assign(tags=[["a", 1], ["b"]] * 100)
    assert run(x, "out").scores().tags[:2].tolist() == ["['a', 1]", "['b']"]


def test_a_fitted_model_loads_another_and_diagnoses_in_kind():
    x = frame().assign(kind=["a", "b"] * 100)
    model = fit(x, categorical="kind")
    model.save("m.json")
    assert fit(frame()).load("m.json").id == model.id
    later = x.assign(x0=x.x0.where(x.index > 0, 50))
    for convert, kind in ((pl.from_pandas, pl.DataFrame), (pa.table, pa.Table)):
        found = model.diagnose(convert(later))
        assert isinstance(found, kind)
        pd.testing.assert_frame_equal(found.to_pandas(), model.diagnose(later))
    transformer = model.to_sklearn()
    assert (transformer.n_features_in_, transformer.feature_names_in_.tolist()) == (6, list(x))


def test_an_excluded_column_that_another_model_needs_is_an_error():
    frame().to_csv("a.csv", index=False)
    with pytest.raises(PCAError, match=re.escape("'x0' in exclude")):
        PLAIN.project(PLAIN.validate("a.csv", exclude="x0"), fit("a.csv"))


def test_text_in_a_frame_is_read_as_its_csv_is():
    x = frame(d=2).assign(size=[".", *map(str, np.arange(199) % 7)], cited=["4,6", *map(str, np.arange(199) % 5)])
    for source in as_each_source(x):
        assert run(source, "out").rejected().pca_reason.tolist() == ["'cited' is not a number; 'size' is missing"]
