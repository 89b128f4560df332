"""A model's methods and tables."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import (
    classic,
    close,
    close_up_to_sign,
    frame,
    matrix,
    vectors,
)

from pca_tasks import Model, PCAError, fit, run


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["usarrests", "wine", "penguins"])
def test_tables_match_factominer(name, weighted):
    x, expected = classic(name)
    r = expected["factominer_weighted" if weighted else "factominer"]
    k = len(r["var_cor"][0])
    model = fit(x.assign(w=r["row_w"]), weights="w", n_components=k) if weighted else fit(x, n_components=k)
    close(model.spectrum * [1, 100, 100], r["eig"], 1e-9)
    close_up_to_sign(model.correlations, r["var_cor"], 1e-9)
    close(model.contributions, r["var_contrib"], 1e-9)
    close(model.cos2, r["var_cos2"], 1e-9)
    close(model.communalities, np.sum(r["var_cos2"], axis=1), 1e-9)


def test_the_low_rank_covariance():
    x = frame()
    close(fit(x, variance=1.0, rotation="varimax").covariance, x.cov())
    assert np.linalg.matrix_rank(fit(x, n_components=2).covariance) == 2


def test_reconstruct_fills_gaps_and_removes_noise():
    truth = frame(500, 12, noise=0)
    gaps = np.random.default_rng(0).random(truth.shape) < 0.2
    close(fit(truth, n_components=3).reconstruct(truth.mask(gaps)), truth, 1e-7)
    noisy = frame(500, 12, noise=0.3)
    model = fit(noisy, n_components=3)
    close(model.reconstruct(noisy), model.inverse_transform(model.transform(noisy)))
    assert (model.reconstruct(noisy.mask(gaps)) - truth).to_numpy().std() < 0.3  # the noise, gaps and all
    assert np.isnan(model.reconstruct([[np.nan] * 12])).all()


def test_transform_answers_in_kind_and_returns_every_row():
    import polars as pl
    import pyarrow as pa

    x = frame(50)
    model = fit(x, n_components=2)
    expected = (x - x.mean()) / x.std() @ model.components.T
    later = x[x.columns[::-1]].assign(note="text").set_axis(list("ab") * 25)
    later.iloc[3, 0], later.iloc[4, 1], expected.iloc[3:5] = np.nan, np.inf, np.nan
    scores = model.transform(later)
    assert list(scores.columns) == ["pc1", "pc2"]
    assert scores.index.equals(later.index)
    close(scores, expected)
    for table in (pl.from_pandas(later), pa.table(later.reset_index(drop=True))):
        assert type(model.transform(table)) is type(table)
        close(model.transform(table)["pc2"], expected[1])
    assert model.transform(x[:0]).shape == (0, 2)
    with pytest.raises(PCAError, match="lacks 'x3'"):
        model.transform(x.drop(columns="x3"))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(30_000, 60), (50, 1)])
def test_the_callers_data_is_never_written_to(order, shape):
    x = np.array(matrix(*shape), order=order)
    kept = x.copy()
    for given in (x, pd.DataFrame(x, copy=False), vectors(x)):
        model = run(given, "out", report=False).model
        for method in (model.transform, model.diagnose, model.explain, model.reconstruct):
            assert len(method(given)) == len(x)
    assert np.array_equal(x, kept)


def test_a_saved_model_is_the_same_model():
    x = frame()
    model = fit(x, whiten=True, rotation="varimax")
    model.save("m/model.json")
    loaded = Model.load("m/model.json")
    assert loaded.id == model.id
    pd.testing.assert_frame_equal(loaded.transform(x), model.transform(x), check_exact=True)
    with open("m/model.json") as file:
        saved = json.load(file)
    for key in ("center", "scale", "components", "explained_variance", "explained_variance_ratio"):
        assert saved[key] == getattr(model, key).tolist()
    assert saved["limits"] == model.limits == {"t2": model.limits.t2, "spe": model.limits.spe}

    for change, message in [
        ({"format_version": 99}, "later prefect-pca"),
        ({"center": [0]}, "do not fit"),
        ({"scale": None}, "scale"),
    ]:
        with open("bad.json", "w") as file:
            json.dump(saved | change, file)
        with pytest.raises(PCAError, match=message):
            Model.load("bad.json")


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
