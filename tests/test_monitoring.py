"""Alarms mean something, drift is neither chance nor a trifle, and refits stay put."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from support import close, frame, matrix, reference, save, svd_pca, vectors

from pca_tasks import DriftDetected, PCAError, fit, open_run, run, score
from pca_tasks.core.drift import Activity, assess


def alarm_rates(model, x):
    found = model.diagnose(x)
    return (found.pca_t2 > model.limits.t2).mean(), (found.pca_spe > model.limits.spe).mean()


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


@pytest.mark.reference
def test_secoms_later_good_wafers():
    wafers = pd.read_parquet(reference("secom/secom_1567x431.parquet")).query("label == -1")
    model = fit(wafers[:1000], exclude="label", missing="mean", variance=0.9)
    assert max(alarm_rates(model, wafers[1000:])) <= 0.03


@pytest.mark.parametrize(("n", "d"), [(500, 10), (2_000, 30), (50_000, 20), (30_000, 400)])
@pytest.mark.parametrize("seed", range(3))
def test_false_alarms_on_gaussian_rows(n, d, seed):
    model = fit(matrix(n, d, seed=seed), n_components=3)
    for rate in alarm_rates(model, matrix(20_000, d, seed=99)):
        assert 0.005 <= rate <= 0.02


def test_false_alarms_on_heavy_tails():
    def rows(n, seed):
        return matrix(n, 12, seed=seed) * np.random.default_rng(seed).lognormal(0, 0.7, (n, 1))

    assert min(alarm_rates(fit(rows(20_000, 0), n_components=3, limits="formula"), rows(20_000, 1))) > 0.04
    for rate in alarm_rates(fit(rows(20_000, 0), n_components=3), rows(20_000, 1)):
        assert 0.005 <= rate <= 0.02


@pytest.mark.parametrize("limits", ["calibrated", "formula"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_no_alarm_on_rounding_at_full_rank(limits, offset):
    model = fit(matrix(d=8, noise=0) + offset, variance=1.0, limits=limits)
    later = matrix(2000, 8, noise=0, seed=1) + offset
    assert (model.n_components, alarm_rates(model, later)[1]) == (3, 0)
    later[:, 0] += 0.01
    assert alarm_rates(model, later)[1] == 1
    single = matrix(2000, 32, noise=0).astype(np.float32)
    assert alarm_rates(fit(vectors(single), variance=1.0, limits=limits), single)[1] == 0


@pytest.mark.parametrize("n", [2, 3, 4, 5, 9])
def test_tiny_tables_flag_none_of_their_own_rows(n):
    done = run(frame(n), "out")
    assert done.rows_flagged == 0
    assert np.isfinite(list(done.model.limits.values())).all()


@pytest.mark.parametrize("n", [50, 20_000])
def test_drift_at_any_size(n):
    def batch(seed):
        x = frame(n, 10, seed=seed)
        return x.assign(rare=(np.random.default_rng(seed).random(n) < 0.01) * 1.0)

    model = fit(frame(5_000, 10).assign(rare=(np.arange(5_000) % 100 == 0) * 1.0), n_components=3)
    assert not any(score(batch(seed), model, "out", report=False).drift for seed in range(1, 21))
    for change in (lambda t: t.x4 + 2 * t.x4.std(), lambda t: 0.0):
        done = score(batch(1).assign(x4=change), model, "out")
        assert (done.drift, done.drifted_features[0]) == (True, "x4")
    wild = batch(1)
    wild.loc[0, "x4"] = 1e6
    assert score(wild, model, "out").drift is False


def test_a_trifle_is_no_drift_in_fifty_million_rows():
    fitted, n = fit(frame(5_000, 10)).parts.fitted, 50_000_000

    def drifts(shift, alarms):
        causes = np.full(10, int(n * alarms / 10))
        return assess(fitted, Activity(n, np.full(10, shift * n), np.full(10, (1 + shift**2) * n), n, causes)).found

    assert (drifts(0.05, 0.03), drifts(0.7, 0.03), drifts(0, 0.15)) == (False, True, True)


def test_on_drift_fail_stops_scoring_but_not_a_refit():
    assert run(frame(), "models").drift is None
    moved = frame(seed=1).assign(x2=lambda t: t.x2 + 20)
    with pytest.raises(DriftDetected, match="'x2'"):
        score(moved, "models", "out", on_drift="fail", scores_path="table/day.parquet")
    assert not [*Path("out").glob("runs/*"), *Path("out").glob("latest*"), *Path().glob("table/*")]
    assert run(frame(seed=2), "models", on_drift="fail").drift is False
    assert run(moved, "models", on_drift="fail").drifted_features[0] == "x2"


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
