"""Each feature through each interface that holds its rows in memory, on a small and a large table of mixed types.

The flow, the tasks and the command add a cost that is the same for every feature, which `overheads` times.
"""

import logging
import tempfile
import timeit
from functools import partial

import numpy as np
from sklearn.decomposition import PCA as TheirPCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.workloads import mixed_table
from pca_tasks import PCA, fit, run, score

SIZES = (500, 500_000)
FEATURES = {
    "plain": {},
    '`missing="em"`': {"missing": "em"},
    "`robust`": {"robust": True},
    "`transforms`": {"transforms": "asinh"},
    "`categorical`": {"categorical": "country"},
    "`rotation`, `whiten`": {"rotation": "varimax", "whiten": True},
    "`where`": {"where": "x1 > -9"},
    "`group_by`": {"group_by": "country"},
    "`time`": {"time": "placed"},
}
USUAL = {"n_components": 5, "missing": "mean"}


def table(rows):
    rng = np.random.default_rng(1)
    return mixed_table(rng.normal(size=(rows, 6)) @ rng.normal(size=(6, 24)) + rng.normal(size=(rows, 24)), 0, rng)


def works(x, options, folder):
    model = fit(x, **options)
    return {
        "run": partial(run, x, f"{folder}/fits", report=False, **options),
        "fit": partial(fit, x, **options),
        "score": partial(score, x, model, f"{folder}/scored", report=False, where=options.get("where")),
        "transform": partial(model.transform, x),
        "diagnose": partial(model.diagnose, x),
        "explain": partial(model.explain, x),
    }


def milliseconds(work):
    return 1_000 * min(timeit.repeat(work, number=1, repeat=3))


def features():
    frames = [table(rows).to_pandas() for rows in SIZES]
    print("\n| Milliseconds, on 500 / 500,000 rows | `run` | `fit` | `score` | `transform` | `diagnose` | `explain` |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, options in FEATURES.items():
        times = []
        for x in frames:
            with tempfile.TemporaryDirectory() as folder:
                times.append([milliseconds(work) for work in works(x, USUAL | options, folder).values()])
        print(f"| {name} |", *(f"{small:.1f} / {large:.0f} |" for small, large in zip(*times, strict=True)), flush=True)


def estimator():
    print("\n| `fit_transform` | `PCA` | scikit-learn's scaler and PCA |\n|---|--:|--:|")
    for rows in SIZES:
        frame = table(rows).to_pandas().filter(like="x")
        for name, x, missing in (("array", frame.fillna(0).to_numpy(float), None), ("frame with gaps", frame, "mean")):
            steps = [StandardScaler(), TheirPCA(5)]
            ours = PCA(n_components=5)
            if missing:
                ours, steps = PCA(n_components=5, missing=missing), [SimpleImputer(), *steps]
            mine, theirs = (milliseconds(partial(one.fit_transform, x)) for one in (ours, make_pipeline(*steps)))
            print(f"| {rows:,} × 24, {name} | {mine:.1f} ms | {theirs / mine:.1f}× |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # a robust fit says what it left out
    features()
    estimator()
