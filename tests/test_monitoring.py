"""T² and SPE are what they claim, scoring is the same for any batch, and refits stay put."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from support import close, frame, reference, save, svd_pca

from pca_tasks import PCAError, fit, open_run, run, score


def test_statistics_match_their_definitions():
    x = frame(d=8)
    model = fit(x, n_components=3)
    variances, axes, z = svd_pca(x)
    t = z @ axes[:3].T
    residual = z - t @ axes[:3]
    found = model.diagnose(x)
    close(found.pca_t2, (t**2 / variances[:3]).sum(axis=1))
    close(model.explain(x), residual**2)
    close(found.pca_spe, (residual**2).sum(axis=1))
    close(model.explain(x, statistic="t2").sum(axis=1), found.pca_t2)
    assert found.pca_cause.notna().equals(found.pca_outlier)


def test_one_row_alone_and_in_a_batch():
    model, later = fit(frame(d=8)), frame(d=8, seed=1)
    later.loc[3, "x5"] += 9
    batch = score(later, model, "out").scores()
    for row in (2, 3):
        alone = score(later[row : row + 1].reset_index(drop=True), model, "out")
        pd.testing.assert_frame_equal(alone.scores(), batch[row : row + 1].reset_index(drop=True))
        assert alone.drift is False
    assert (batch.pca_outlier[3], batch.pca_cause[3], batch.pca_model[3]) == (True, "x5", model.id)


@pytest.mark.reference
def test_tennessee_eastman():
    formula = fit(reference("tep/d00.parquet"), n_components=11, limits="formula")
    assert (round(formula.limits.t2, 2), round(formula.limits.spe, 2)) == (25.69, 41.69)
    model = fit(reference("tep/d00.parquet"), n_components=11)
    normal = score(reference("tep/d00_te.parquet"), model, "out")
    assert normal.rows_flagged / normal.rows_in <= 0.07
    assert normal.drift is False
    for fault in (1, 2, 4, 6, 14):
        done = score(reference(f"tep/d{fault:02}_te.parquet"), model, "out")
        assert done.scores().pca_outlier[160:].mean() >= 0.98
        assert done.drift is True
        if fault == 4:
            assert done.scores().pca_cause[160:].mode()[0] == done.drifted_features[0] == "xmv10_reactor_cw_flow"


def test_a_refit_keeps_its_direction():
    t = np.linspace(-1, 1, 21)
    first = run(np.column_stack([1.01 * t, -t]), "out", scale="center").model
    refit = np.column_stack([t, -1.01 * t])
    assert run(refit, "out", scale="center").model.components[0] @ first.components[0] > 0.99
    assert run(refit, "out", scale="center", align="none").model.components[0] @ first.components[0] < -0.99
    assert fit(refit, scale="center", align_to=first).components[0] @ first.components[0] > 0.99


@pytest.mark.parametrize("align", ["order", "procrustes"])
@pytest.mark.parametrize("k", [2, 3, 4])
def test_components_keep_their_numbers_when_variances_cross(align, k):
    noise = np.random.default_rng(0).normal(size=(4000, 5))
    run(noise * [5, 3, 2, 1, 0.1], "out", scale="center", n_components=3)
    crossed = noise * [3, 5, 2, 1, 0.1]
    done = run(crossed, "out", scale="center", n_components=k, align=align)
    change = done.record.fit.change
    assert min(change.similarity) > 0.99
    assert (change.previous_k, change.subspace_angle < 3) == (3, True)
    close(done.scores().filter(regex=r"^pc\d").var(), done.model.explained_variance)
    close(done.scores().pca_t2, fit(crossed, scale="center", n_components=k).diagnose(crossed).pca_t2)


def test_a_refit_with_no_rule_keeps_k_and_reports_changed_features():
    k = run(frame(d=8), "out").model.n_components
    noisy = frame(d=8, noise=3).rename(columns={"x7": "new"})
    done = run(noisy, "out")
    assert done.model.n_components == k < fit(noisy).n_components
    assert (done.record.fit.change.features_added, done.record.fit.change.features_removed) == (["new"], ["x7"])
    run(noisy, "out", n_components=1)
    assert run(noisy, "out").model.n_components == fit(noisy).n_components


def test_scores_path_builds_a_hive_table_and_a_rerun_replaces_its_day():
    model = fit(frame())
    for day, rows in [("2026-03-02", 30), ("2026-03-01", 20), ("2026-03-01", 25)]:
        save(frame(rows), f"in/date={day}/a.parquet")
        score("in/date={date}", model, "out", date=day, scores_path="table/date={date}/scores.parquet")
    counts = duckdb.sql("select date::text, count(*) from 'table/*/*.parquet' group by 1 order by 1").fetchall()
    assert counts == [("2026-03-01", 25), ("2026-03-02", 30)]
    assert len(pd.read_parquet("table")) == pyarrow.dataset.dataset("table", partitioning="hive").count_rows() == 55
    assert open_run("out").record.date == "2026-03-02"
    with pytest.raises(PCAError, match="other values"):
        score(frame().assign(date="1999"), model, "out", scores_path="table/date={date}/scores.parquet")


def test_scoring_refuses_the_options_of_a_fit():
    with pytest.raises(PCAError, match="n_components is an option of a fit"):
        score(frame(), fit(frame()), "out", n_components=2)
