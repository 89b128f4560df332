"""Rules, weights, rotation, categories and wide data, against R, scikit-learn and a full SVD."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from support import (
    CLASSIC,
    WINE,
    close,
    close_up_to_sign,
    filled_by_ppca,
    frame,
    matrix,
    same_fit,
    save,
    svd_pca,
    vectors,
)

from pca_tasks import Model, PCAError, Settings, fit, run, score
from pca_tasks.core import solvers


def classic(name):
    expected = json.loads((CLASSIC / "expected.json").read_text())[name]
    table = pd.read_csv(CLASSIC / f"{name}.csv")
    return table[expected["columns"]].dropna(), expected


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


@pytest.mark.parametrize("name", ["usarrests", "wine", "penguins"])
def test_varimax_matches_r(name):
    x, expected = classic(name)
    r = expected["varimax"]
    model = fit(x, rotation="varimax", n_components=r["k"])
    close_up_to_sign(model.loadings, r["converged"]["loadings"], 1e-6)
    close(model.explained_variance, r["converged"]["ss_loadings"], 1e-6)
    scores = model.transform(x)
    close(scores.cov(), np.diag(model.explained_variance))
    close(model.correlations, [[x[f].corr(scores[pc]) for pc in scores] for f in x])


def test_varimax_of_two_features_finds_the_maximum():
    loadings = fit(frame(d=2), n_components=2, rotation="varimax").loadings.abs().to_numpy()
    close(np.sort(loadings[0]), np.sort(loadings[1]), 1e-8)
    assert loadings[0].argmax() != loadings[1].argmax()


def test_famd_matches_r():
    r = classic("penguins")[1]["famd"]
    options = {"features": r["columns"], "categorical": ["species", "island", "sex"], "max_rejected": 0.1}
    model = fit((CLASSIC / "penguins.csv"), **options, variance=1.0)
    assert model.n_rows == r["rows_used"]
    close(model.explained_variance, np.array(r["eig"])[:, 0], 1e-9)


def test_booleans_are_the_same_levels_in_a_file_and_in_a_frame():
    x = frame().assign(smokes=lambda t: t.x0 > 0)
    x.to_csv("a.csv", index=False)
    model = fit("a.csv", categorical="smokes")
    close(model.transform(x).abs(), fit(x, categorical="smokes").transform(x).abs())
    close(duckdb.sql(model.to_sql("x")).df().pc1, model.transform(x).pc1)


def test_levels():
    x = frame().assign(kind=list("abcd") * 50)
    x.loc[0, ["x0", "kind"]] = np.nan, "only in a rejected row"
    model = fit(x, categorical="kind")
    assert model.features[5:] == ["kind=a", "kind=b", "kind=c", "kind=d"]
    average = np.concatenate([x.iloc[1, :5], model.center[5:]]).astype(float)
    close(model.transform(x[1:2].assign(kind="new")), model.transform([average]))
    x[1:].replace({"kind": {"d": "NA"}}).to_csv("a.csv", index=False)
    assert fit("a.csv", categorical="kind", max_rejected=1).n_rows == 149
    Path("c.yaml").write_text("columns: {kind: {dtype: str}}")
    assert "kind=NA" in fit("a.csv", categorical="kind", contract="c.yaml").features
    with pytest.raises(PCAError, match="more than 1,000 levels"):
        fit(frame(1500).assign(kind=lambda t: "k" + t.index.astype(str)), categorical="kind")


@pytest.mark.parametrize("seed", range(12))
def test_mle_picks_scikit_learns_k(seed):
    rng = np.random.default_rng(seed)
    x = matrix(
        rng.integers(40, 300), rng.integers(4, 30), factors=rng.integers(1, 8), noise=rng.uniform(0.2, 3), seed=seed
    )
    x = pd.read_csv(WINE).iloc[:, 1:].to_numpy() if seed == 0 else x
    assert fit(x, select="mle").n_components == PCA("mle", svd_solver="full").fit(svd_pca(x)[2]).n_components_


def test_rules_on_wine():
    # Its eigenvalues start 4.71, 2.50, 1.45, 0.92; a stick of 13 breaks into 3.18, 2.18, 1.68.
    choices = run(WINE, "out").record.fit.choices
    assert choices == {"95% of variance": 10, "kaiser": 3, "broken-stick": 2, "mle": 12}
    for rule, k in [("kaiser", 3), ("broken-stick", 2), ("parallel", 3)]:
        assert fit(WINE, select=rule).n_components == k


@pytest.mark.parametrize(("n", "d"), [(200_000, 12), (40, 300)])
def test_parallel_analysis_finds_the_factors(n, d):
    assert fit(matrix(n, d, factors=3), select="parallel").n_components == 3


def test_weights_repeat_rows_and_their_unit_is_nothing():
    x = frame().assign(w=np.arange(200) % 4)
    model = fit(x, weights="w", n_components=3)
    same_fit(model, fit(x.assign(w=x.w * 1e-6), weights="w", n_components=3))
    repeated = fit(x.loc[x.index.repeat(x.w)].drop(columns="w"), n_components=3)
    close(model.components, repeated.components)
    x.loc[:1, "w"] = -1
    assert run(x, "out", weights="w").rejected().pca_reason.tolist() == ["'w' is not a weight of 0 or more"] * 2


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


@pytest.fixture
def small_limits(monkeypatch):
    """Makes 60 columns count as wide."""
    monkeypatch.setattr(solvers, "BIG_MATRIX_SIDE", 20)
    monkeypatch.setattr(solvers, "MAX_MATRIX_SIDE", 55)


def test_wide_data_goes_through_the_gram_matrix():
    x = matrix(60, 1500, factors=8)
    done = run(x, "out", variance=1.0)
    variances, axes, _ = svd_pca(x)
    assert (done.record.fit.solver, done.model.n_components) == ("gram", 59)
    close(done.model.explained_variance, variances[:59])
    close_up_to_sign(done.model.components.T, axes[:59].T)


@pytest.mark.parametrize("factors", [0, 8])
def test_iteration_is_exact_even_on_noise(small_limits, factors):
    x = matrix(400, 300, factors=factors)
    done = run(x, "out", n_components=5)
    variances, axes, _ = svd_pca(x)
    assert done.record.fit.solver == "iterative"
    close(done.model.explained_variance / variances[0], variances[:5] / variances[0], 1e-12)
    close_up_to_sign(done.model.components.T, axes[:5].T, 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "set n_components"),
        ({"select": "kaiser"}, "set n_components"),
        ({"n_components": 2, "limits": "formula"}, "needs them all"),
        ({"n_components": 2, "incremental": True}, "incremental stores"),
        ({"n_components": 5}, "rank of 3"),
    ],
)
def test_what_iteration_cannot_do_is_said(small_limits, options, message):
    with pytest.raises(PCAError, match=message):
        run(save(frame(200, 80, noise=0), "a.parquet"), "out", **options)


def test_only_the_top_of_a_big_matrix_is_computed(small_limits):
    x = matrix(300, 50)
    model = fit(x, n_components=3)
    close(model.spectrum.eigenvalue, svd_pca(x)[0][:3])


def test_embeddings():
    x = (matrix(1500, 64, factors=16, noise=0.1) + 3).astype(np.float32)
    done = run(vectors(x), "out", n_components=8, normalize=True)
    unit = x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)
    variances = svd_pca(unit, "center")[0]
    close(done.model.explained_variance / variances[0], variances[:8] / variances[0], 1e-6)
    assert done.model.transform(x).dtype == np.float32

    from sklearn.neighbors import NearestNeighbors

    true, found = (NearestNeighbors(n_neighbors=10).fit(p).kneighbors()[1] for p in (unit, np.stack(done.scores().pc)))
    recall = done.record.fit.recall
    assert list(recall) == [2, 4, 8, 16, 32]
    assert recall[8] == pytest.approx(
        np.mean([len({*a} & {*b}) / 10 for a, b in zip(true, found, strict=True)]), abs=0.04
    )
    assert recall[2] < recall[8] < 0.95 < recall[32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": "mle"}, 'select="mle"'),
        ({"n_components": 0.9}, "variance=0.9"),
        ({"n_components": 2, "variance": 0.9}, "only one"),
        ({"n_component": 2}, "Did you mean 'n_components'"),
        ({"scale": "standard"}, "scale is not valid: it should be 'auto'"),
        ({"rotation": "varimax", "align": "procrustes"}, "undo"),
        ({"normalize": True, "missing": "mean"}, "whole rows"),
        ({"categorical": "a", "scale": "minmax"}, "z-scores"),
        ({"timezone": "Mars/Olympus"}, "timezone is not valid"),
    ],
)
def test_settings_that_make_no_sense(options, message):
    with pytest.raises(PCAError, match=message):
        Settings(**options)


def oracle(x, options):
    """The features as a full SVD should see them."""
    numbers = x.filter(regex="^x")
    kept = numbers.notna().any(axis=1) if options["missing"] == "mean" else numbers.notna().all(axis=1)
    numbers, w = numbers[kept], (x.w[kept] if options["weights"] else pd.Series(1.0, x.index[kept]))
    numbers = numbers.fillna(numbers.mul(w, axis=0).sum() / numbers.notna().mul(w, axis=0).sum())
    if options["normalize"]:
        numbers = numbers.div(np.linalg.norm(numbers, axis=1), axis=0)
    z = svd_pca(numbers, options["scale"], w)[2]
    dof = w.sum() - w @ w / w.sum()
    if options["categorical"]:
        levels = pd.get_dummies(x.kind[kept]).to_numpy(float)
        share = np.average(levels, axis=0, weights=w)
        z = np.hstack([z, (levels - share) / np.sqrt(share * w.sum() / dof)])
    _, singular, axes = np.linalg.svd(z * np.sqrt(w.to_numpy())[:, None], full_matrices=False)
    return singular**2 / dof, axes, z, kept


@pytest.mark.parametrize("seed", range(120))
def test_any_mix_of_options_is_right_or_refused(seed, small_limits):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, d = pick((80, 4), (80, 7), (12, 7), (30, 45), (90, 70))
    options = {
        "scale": pick("zscore", "zscore", "zscore", "minmax", "pareto", "center", "uncentered"),
        "missing": pick("reject", "mean"),
        "weights": pick(None, "w"),
        "categorical": pick(None, None, None, "kind"),
        "normalize": pick(False, False, False, True),
        "whiten": pick(False, True),
        "rotation": pick(None, None, "varimax"),
        "align": pick("sign", "order", "procrustes", "none"),
        "limits": pick("calibrated", "calibrated", "formula"),
        "incremental": pick(False, False, True),
        **pick(
            {"n_components": 3},
            {"n_components": 2},
            {"n_components": 1},
            {"variance": 0.9},
            {},
            {"select": pick("mle", "kaiser", "parallel", "broken-stick")},
        ),
    }
    x = frame(2 * n, d, seed=seed) + 2
    x = x.mask(rng.random(x.shape) < 0.1 / d).assign(w=rng.uniform(0.2, 3, 2 * n), kind=rng.choice(list("abc"), 2 * n))
    x = x[: n + n // 2]
    try:
        for name, part in [("1", x[:n]), ("2", x[n:])]:  # the second run is a refit
            save(part, f"in/{name}.parquet")
            done = run("in", "out", features="x*", max_rejected=1, report=seed % 10 == 0, **options)
    except PCAError as error:
        reasons = ["rules out", "undo", "z-scores", "leading components", "incremental stores", "as many rows"]
        assert any(reason in str(error) for reason in reasons), error
        return

    variances, axes, z, kept = oracle(x, options)
    model, scores = Model.load("out"), done.scores()
    k = model.n_components
    t = z @ axes[:k].T
    close(model.spectrum.eigenvalue[:k], variances[:k])
    close(model.explained_variance.sum(), variances[:k].sum())
    gappy = np.where(x.filter(regex="^x")[kept].isna().reindex(columns=model.features, fill_value=False), np.nan, z)
    noise = max(variances[k:].sum() / max(z.shape[1] - k, 1), 1e-10 * variances[k - 1])
    placed = filled_by_ppca(gappy, axes[:k], variances[:k], noise) @ axes[:k].T
    close(scores.pca_t2, (placed**2 / variances[:k]).sum(axis=1), 1e-7)
    close(scores.pca_spe, np.nansum((gappy - placed @ axes[:k]) ** 2, axis=1), 1e-7)
    close(model.inverse_transform(scores), t @ axes[:k] * model.scale + model.center, 1e-7)
    close(model.transform(x)[kept], scores.filter(regex=r"^pc\d"), 1e-9)
    pd.testing.assert_frame_equal(score("in", "out", "scored", max_rejected=1, report=False).scores(), scores)
