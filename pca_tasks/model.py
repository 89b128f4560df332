"""The public face of a fit: labelled tables in and out, save, load and export."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from pca_tasks.contract.rows import Rows
from pca_tasks.core import Array
from pca_tasks.errors import PCAError, import_extra
from pca_tasks.sources.location import Location, NotFound
from pca_tasks.store import FORMAT_VERSION
from pca_tasks.store.model_file import ModelParts, load_model, save_model
from pca_tasks.store.output import Output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Path = str | os.PathLike[str]


class Model:
    """A fitted PCA with k components over d features.

    Methods that take rows accept a pandas, Polars or Arrow table, matched by column name, or a 2-D
    array with the features in order. They answer in kind, a row for each row, with NaN where a row
    cannot be scored.
    """

    format_version = FORMAT_VERSION

    def __init__(self, parts: ModelParts) -> None:
        self.parts = parts
        self._fitted = fitted = parts.fitted
        self.id: str = fitted.id
        self.features: list[str] = list(fitted.features)
        self.n_rows: int = fitted.n_rows
        self.n_components: int = fitted.k
        self.center: Array = fitted.scaler.center
        self.scale: Array = fitted.scaler.scale
        self.components: Array = fitted.basis.components
        self.explained_variance: Array = fitted.basis.variance
        self.explained_variance_ratio: Array = fitted.variance_ratio
        self.limits = _LimitsByName(fitted.limits._asdict())

    @classmethod
    def load(cls, path: "Path | Location | Model") -> "Model":
        """From a model.json, a run folder, or an output folder's latest run."""
        if isinstance(path, Model):
            return path
        location = Location.of(path)
        stat = location.stat()
        if stat is None:
            raise NotFound(f"The model {location} does not exist.")
        if not stat.is_folder:
            return Model(load_model(location))

        def read(folder: Location) -> ModelParts:
            return load_model(folder / "model.json")

        try:
            return Model(Output(location).read_latest(read) or read(location))
        except NotFound:
            raise NotFound(f"{location} holds no model yet. Fit one into it first.") from None

    def save(self, path: Path) -> None:
        """Write the model as JSON."""
        save_model(self.parts, Location.of(path))

    def transform(self, x: Any) -> Any:
        """Scores: n × k, in columns pc1…pcK."""
        rows = Rows(x, self.parts.layout)
        return rows.answer(rows.apply(self._filled(self._fitted.transform), self.n_components), self._score_labels)

    def inverse_transform(self, scores: Any) -> Any:
        """Rows in their own units, n × d, from scores."""
        rows = Rows.of_scores(scores, self._fitted.score_names)
        return rows.answer(rows.apply(self._fitted.inverse_transform, len(self.features)), self._feature_labels)

    def reconstruct(self, x: Any) -> Any:
        """Rows rebuilt from the kept components, n × d: denoised, and with gaps filled from the observed cells."""
        layout, fitted = self.parts.layout, self._fitted

        def rebuild(good: Array) -> Array:
            if not layout.normalize:
                return fitted.reconstruct(good)
            length = np.linalg.norm(good, axis=1, keepdims=True)
            return fitted.reconstruct(good / np.where(length > 0, length, 1)) * length

        rows = Rows(x, replace(layout, normalize=False, fills_gaps=not layout.normalize))
        return rows.answer(rows.apply(rebuild, len(self.features)), self._feature_labels)

    def diagnose(self, x: Any) -> Any:
        """pca_t2, pca_spe, pca_outlier and pca_cause of each row. One that cannot be scored is not flagged.

        The answer is a table of the kind that was given, and for an array a pandas DataFrame.
        """

        has_gaps = self.parts.layout.fills_gaps

        def judge(good: Array) -> Array:
            return np.column_stack(
                self._fitted.diagnose(self._fitted.scaler.apply(good, overwrite=True), has_gaps=has_gaps)[1:]
            )

        rows = Rows(x, self.parts.layout)
        t2, spe, outlier, cause = rows.apply(judge, 4, np.float64).T
        names = np.array([*self.features, None], object)[np.nan_to_num(cause, nan=-1).astype(int)]
        causes = pa.array(names, pa.string())
        return rows.table({"pca_t2": t2, "pca_spe": spe, "pca_outlier": outlier == 1, "pca_cause": causes})

    def explain(self, x: Any, *, statistic: Literal["spe", "t2"] = "spe") -> Any:
        """Each feature's part of each row's SPE or T², n × d. A row's parts add up to the statistic."""
        if statistic not in ("spe", "t2"):
            raise PCAError(f'statistic must be "spe" or "t2", not {statistic!r}.')

        def parts(good: Array) -> Array:
            return self._fitted.contributions(self._fitted.scaler.apply(good, overwrite=True), statistic)

        rows = Rows(x, self.parts.layout)
        return rows.answer(rows.apply(parts, len(self.features)), self._feature_labels)

    @property
    def loadings(self) -> pd.DataFrame:
        """Components times the deviation of their scores, feature × component."""
        return self._by_feature(self._fitted.loadings)

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlation of each feature with each score."""
        return self._by_feature(self._fitted.correlations)

    @property
    def cos2(self) -> pd.DataFrame:
        """The share of each feature's variance that each component holds."""
        return self.correlations**2

    @property
    def contributions(self) -> pd.DataFrame:
        """The percentage of each component that each feature makes up."""
        return self._by_feature(100 * self.components.T**2)

    @property
    def communalities(self) -> pd.Series:
        """The share of each feature's variance that the kept components hold together."""
        return pd.Series(self._fitted.communalities, self._feature_labels, name="communality")

    @property
    def spectrum(self) -> pd.DataFrame:
        """Every eigenvalue that was computed, kept or not, with its share of the variance."""
        values = self._fitted.spectrum
        share = values / self._fitted.total_variance
        labels = pd.Index([f"pc{number}" for number in range(1, len(values) + 1)])
        return pd.DataFrame({"eigenvalue": values, "share": share, "cumulative": share.cumsum()}, labels)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance that the kept components imply, d × d, in the features' own units."""
        basis = self._fitted.basis
        factor = basis.axes.T * np.sqrt(basis.eigenvalues) * self.scale[:, None]
        return pd.DataFrame(factor @ factor.T, self._feature_labels, self._feature_labels)

    def figures(self) -> "dict[str, Figure]":
        """The scree and loadings charts, as matplotlib figures by name."""
        from pca_tasks.report.figures import figures
        from pca_tasks.report.story import model_story

        return figures(model_story(self._fitted))

    def to_sql(self, table: str, dialect: str = "duckdb", *, statistics: bool = False) -> str:
        """A SELECT of the table's columns and pc1…pcK; with `statistics` also pca_t2 and pca_spe."""
        from pca_tasks.export.sql import to_sql

        return to_sql(self._fitted, self.parts.layout, table, dialect, statistics=statistics)

    def to_onnx(self, path: Path) -> None:
        """Write a graph from `features` (n × d) to `scores`, `t2` and `spe`."""
        import_extra("onnx", "onnx")
        from pca_tasks.export.onnx import to_onnx

        Location.of(path).write(to_onnx(self._fitted, self.parts.layout))

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn transformer. Fitting or cloning it leaves it as it is."""
        import_extra("sklearn", "sklearn")
        from pca_tasks.export.sklearn import FittedPCA

        return FittedPCA(self, self.parts.layout.names)

    def __repr__(self) -> str:
        kept = self.explained_variance_ratio.sum()
        return f"<Model {self.id}: k={self.n_components} of {len(self.features):,} features, {kept:.1%} of variance>"

    def _repr_html_(self) -> str:
        from pca_tasks.report.page import embedded
        from pca_tasks.report.story import model_story

        return embedded(model_story(self._fitted))

    @cached_property
    def _score_labels(self) -> pd.Index:
        return pd.Index(self._fitted.score_names)

    @cached_property
    def _feature_labels(self) -> pd.Index:
        return pd.Index(self.features)

    def _by_feature(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self._feature_labels, self._score_labels, copy=True)

    def _filled(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return (lambda x: function(self._fitted.scaler.fill(x))) if self.parts.layout.fills_gaps else function


class _LimitsByName(dict[str, float]):
    """As in model.json, `limits["t2"]`; and as `limits.t2`."""

    t2 = property(lambda self: self["t2"])
    spe = property(lambda self: self["spe"])
