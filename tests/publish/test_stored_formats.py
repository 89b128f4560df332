"""What was stored in each format version opens whole. The fixtures are never written again."""

import datetime as dt
import json

import fsspec
import jsonschema
import pandas as pd
import pytest
from support import ROOT, close, frame, same_fit

from pca_tasks import Model, open_run, run, score

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
FORMAT_2 = ROOT / "tests" / "fixtures" / "format-2"
OPTIONS = {"missing": "mean", "categorical": "kind", "weights": "w", "max_rejected": 0.1, "n_components": 3}
OPTIONS |= {"rotation": "varimax", "whiten": True, "incremental": True, "scores": False, "report": False}


@pytest.fixture
def stored():
    """The fixture in a file system where its files can have the paths and times that they had."""
    memory = fsspec.filesystem("memory")
    memory.put(f"{FORMAT_1}/", "/format-1", recursive=True)
    for path in memory.find("/format-1"):
        memory.store[path].created = dt.datetime(2027, 1, 1, tzinfo=dt.UTC)
    yield "memory:///format-1"
    memory.rm("/format-1", recursive=True)


def test_a_run_folder_and_its_model_open_and_score_as_they_did():
    done = open_run(FORMAT_1 / "out")
    assert (done.rows_in, done.rows_scored, done.rows_rejected, done.drift) == (60, 58, 2, None)
    assert done.rejected().pca_reason.tolist() == ["'x0' fails less_than(50)"] * 2
    assert "3 components keep" in done.html()
    again = score(FORMAT_1 / "in", Model.load(done.path / "model.json"), "scored", max_rejected=0.1)
    pd.testing.assert_frame_equal(again.scores(), done.scores(), atol=1e-10)


def test_a_model_in_format_1_keeps_its_limits_and_sees_drift_also_once_saved_again():
    model = Model.load(FORMAT_1 / "out")
    stored = json.loads((open_run(FORMAT_1 / "out").path / "model.json").read_text("utf-8"))
    model.save("again.json")
    rows = pd.read_csv(FORMAT_1 / "in" / "1.csv").query("x0 < 50")
    for loaded in (model, Model.load("again.json")):
        assert (loaded.id, dict(loaded.limits)) == (stored["id"], stored["limits"])
        pd.testing.assert_frame_equal(loaded.diagnose(rows), model.diagnose(rows))
        assert score(rows, loaded, "scored").drift is False
        assert score(rows.assign(x2=rows.x2 + 9), loaded, "scored").drifted_features[0] == "x2"


def test_format_2_opens_and_scores_as_it_did():
    fitted, scored = open_run(FORMAT_2 / "out"), open_run(FORMAT_2 / "scored")
    assert (fitted.rows_in, fitted.rows_scored, len(fitted.rejected())) == (120, 119, 1)
    assert "row 30 of training.csv" in fitted.html()
    for name, before in [("training", fitted), ("later", scored)]:
        again = score(FORMAT_2 / f"{name}.csv", FORMAT_2 / "out", "scored", max_rejected=0.1)
        pd.testing.assert_frame_equal(again.scores(), before.scores(), atol=1e-10)
    assert again.drifted_features[0] == scored.drifted_features[0] == "x2"
    assert scored.drift_size == scored.drift_sizes["x2"] > 1


def test_stored_moments_are_reused(stored):
    done = run(f"{stored}/in", f"{stored}/out", contract=f"{stored}/contract.yaml", **OPTIONS)
    before = open_run(FORMAT_1 / "out")
    assert (done.files_read, len(done.rejected())) == (0, 2)
    same_fit(done.model, before.model)
    afresh = run(f"{stored}/in", "out", contract=f"{stored}/contract.yaml", **OPTIONS)
    close(list(done.model.limits.values()), list(afresh.model.limits.values()))


@pytest.mark.parametrize("name", ["model", "run"])
def test_files_follow_their_json_schemas(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text("utf-8"))
    run(frame(), "out")
    for done in (run(frame() + 5, "out"), open_run(FORMAT_2 / "out")):
        document = json.loads((done.path / f"{name}.json").read_text("utf-8"))
        jsonschema.validate(document, schema)
        assert document.keys() <= schema["properties"].keys()
