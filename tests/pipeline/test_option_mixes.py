"""Any mix of options gives a full SVD's answer, or the one refusal that it should."""

import numpy as np
import pandas as pd
import pytest
from support import (
    close,
    filled_by_ppca,
    frame,
    save,
    svd_pca,
)

from pca_tasks import Model, PCAError, run, score
from pca_tasks.core import solvers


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


def random_case(rng):
    """The rows of a refit, how many of them the first fit has, and the options of both."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, d = pick((80, 4), (80, 7), (12, 7), (30, 45), (90, 70))
    options = {
        "scale": pick("zscore", "zscore", "zscore", "minmax", "pareto", "center", "uncentered"),
        "missing": pick("reject", "mean"),
        "weights": pick(None, "w"),
        "categorical": pick(None, None, "kind"),
        "normalize": pick(False, False, True),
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
    x = frame(n + n // 2, d, seed=rng.integers(1_000)) + 2
    x = x.mask(rng.random(x.shape) < 0.1 / d)
    return x.assign(w=rng.uniform(0.2, 3, len(x)), kind=np.resize(list("abc"), len(x))), n, options


def refusals(x, options):
    """For each refusal, in the order that they are looked for, whether a fit on these rows earns it."""
    _, _, z, kept = oracle(x, options | {"normalize": False})
    features = z.shape[1]
    dimensions = features - 1 if options["categorical"] else features
    weights = x.w[kept] if options["weights"] else np.ones(kept.sum())
    has_no_matrix = features > solvers.MAX_MATRIX_SIDE
    return {
        'align="procrustes" would undo': options["rotation"] and options["align"] == "procrustes",
        'rules out missing="mean"': options["normalize"] and options["missing"] == "mean",
        "normalize rules out categorical": options["normalize"] and options["categorical"],
        "weighed against z-scores": options["categorical"] and options["scale"] != "zscore",
        'rules out scale="uncentered"': options.get("select") == "parallel" and options["scale"] == "uncentered",
        "incremental stores a d × d matrix": has_no_matrix and options["incremental"],
        "so set n_components": has_no_matrix and "n_components" not in options,
        'limits="formula" needs them all': has_no_matrix and options["limits"] == "formula",
        "as many rows as features": options.get("select") == "mle"
        and weights.sum() ** 2 / (weights @ weights) < dimensions,
    }


def case_that_earns(refusal, seed):
    """The first random case whose first fit earns this refusal; with None, one that earns none."""
    rng = np.random.default_rng(seed)
    while True:
        x, n, options = random_case(rng)
        if refusal == next((words for words, is_earned in refusals(x[:n], options).items() if is_earned), None):
            return x, n, options


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("refusal", list(refusals(*random_case(np.random.default_rng(0))[::2])))
def test_a_mix_that_has_no_answer_gets_its_own_refusal(refusal, seed, small_limits):
    x, n, options = case_that_earns(refusal, seed)
    with pytest.raises(PCAError, match=refusal):
        run(save(x[:n], "in/1.parquet"), "out", features="x*", max_rejected=1, **options)


@pytest.mark.parametrize("seed", range(120))
def test_any_other_mix_is_right(seed, small_limits):
    x, n, options = case_that_earns(None, seed)
    for name, part in [("1", x[:n]), ("2", x[n:])]:  # the second run is a refit
        save(part, f"in/{name}.parquet")
        done = run("in", "out", features="x*", max_rejected=1, report=seed % 10 == 0, **options)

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
