"""The standardize step: from moments to a centre and a scale."""

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.scaling import Scaler, fit_scaler
from pca_tasks.engine.job import Job
from pca_tasks.errors import count
from pca_tasks.pipeline.validation import Data


class Scaling:
    """How a source's features are centred and scaled: z = (x − center) / scale.

    With group_by, `center` and `scale` have a row for each group that can be fitted, in the order of their keys.
    """

    def __init__(self, scaler: Scaler, features: list[str], option: str) -> None:
        self.scaler = scaler
        self.features = features
        self.option = option  # scale as it was given, which may be auto

    @property
    def method(self) -> str:
        """The `scale` that was used."""
        return self.scaler.method

    @property
    def center(self) -> Array:
        """For each feature. Read-only, since the fit's other numbers depend on it."""
        return _read_only(self.scaler.center)

    @property
    def scale(self) -> Array:
        """For each feature. Read-only too."""
        return _read_only(self.scaler.scale)

    def is_of(self, data: Data) -> bool:
        """Whether it comes from these rows."""
        own = fit_scaler(data.training.moments, self.method, data.plan.layout.is_level)
        same_means = np.array_equal(own.mean, self.scaler.mean)
        return self.features == data.features and same_means and np.array_equal(own.deviation, self.scaler.deviation)

    def __repr__(self) -> str:
        return f"<Scaling: {self.method} of {count(len(self.features), 'feature')}>"


def standardize(data: Data, job: Job) -> Scaling:
    """Find each feature's centre and scale. No row is read."""
    layout = data.plan.layout
    method: str = job.settings.scale
    if method == "auto" and layout.is_one_vector:
        method = "center"
    elif method == "auto":
        method = "zscore"
    return Scaling(fit_scaler(data.training.moments, method, layout.is_level), data.features, job.settings.scale)


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
