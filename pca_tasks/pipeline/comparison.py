"""A refit beside the model before it: what changed, and whether the data drifted."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pca_tasks.core.basis import similarity, subspace_angle
from pca_tasks.core.drift import Drift, Evidence, assess
from pca_tasks.core.fitted import Fitted
from pca_tasks.model import Model
from pca_tasks.pipeline.dates import dated
from pca_tasks.pipeline.validation import Data
from pca_tasks.settings import Settings
from pca_tasks.sources.location import Location, NotFound
from pca_tasks.store.output import Output
from pca_tasks.store.run_file import Change


def previous_model(
    output: Any, settings: Settings, day: dt.date, features: Sequence[str]
) -> tuple[Model | None, Model | None]:
    """The model whose k is inherited, and the one to align and compare with. They must share a feature."""
    last = None
    if output is not None:
        with suppress(NotFound):  # its run was deleted by hand
            last = Output(Location.of(dated(output, day))).read_latest(lambda run: Model.load(run / "model.json"))
    target = last if settings.align_to is None else Model.load(settings.align_to)
    last, target = (
        model if model and set(model.features) & set(features) else None for model in (last or target, target)
    )
    return last, target


def change_since(previous: Fitted, fitted: Fitted) -> Change:
    before, now = set(previous.features), set(fitted.features)
    basis = previous.basis_over(fitted.features)
    return Change(
        previous_model=previous.id,
        previous_k=previous.k,
        similarity=similarity(fitted.basis, basis).tolist(),
        subspace_angle=subspace_angle(fitted.basis, basis),
        features_added=[name for name in fitted.features if name not in before],
        features_removed=[name for name in previous.features if name not in now],
    )


def drift_since(previous: Fitted, data: Data) -> Drift:
    """From the sample of the new training rows. A feature that is gone counts as a gap, and is not itself judged."""
    position = {name: i for i, name in enumerate(data.features)}
    theirs = np.array([position.get(name, -1) for name in previous.features])
    is_level, x = previous.scaler.is_level, data.sample.rows
    if list(previous.features) != data.features:
        x = np.where(theirs >= 0, x[:, theirs], np.where(is_level, 0, np.nan))
    found = previous.diagnose(previous.scaler.apply(x), has_gaps=True)
    causes = np.bincount(found.cause[found.outlier], minlength=len(theirs))
    rejected_gaps = np.where(theirs >= 0, data.rejected_gaps[theirs], 0)
    return assess(previous, Evidence(x, data.moments.n, len(x), causes, rejected_gaps, (theirs >= 0) | is_level))
