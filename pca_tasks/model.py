"""The public face of a fit: labelled tables in and out, save, load and export."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from pca_tasks.contract.given import StoredContract
from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.errors import PCAError, import_extra
from pca_tasks.features.layout import Layout
from pca_tasks.fitting.result import FitResult
from pca_tasks.publish.documents import FORMAT_VERSION, load_document
from pca_tasks.publish.model_file import ModelFile, save_model
from pca_tasks.publish.output import Output
from pca_tasks.scoring.rows import Rows, Table
from pca_tasks.storage.location import Location, NotFound, Place

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pca_tasks.export.sklearn import FittedPCA


class Model:
    """A fitted PCA with k components over d features. `fit`, `run`, `fit_pca` and `Model.load` give one.

    Methods that take rows answer in kind, a row for each row, with NaN where a row cannot be scored. Their examples
    go on from this one.

    Attributes:
        id: A digest of the numbers that decide scores and flags.
        features: The d names, in order.
        n_rows: The rows that it was fitted on.
        n_components: k.
        center: d. A row x is scaled to (x − center) / scale.
        scale: d.
        components: k × d, each of unit length.
        explained_variance: k: the variance along each component.
        explained_variance_ratio: k: its share of all variance.
        limits: The alarm limits, as `limits["t2"]` and `limits["spe"]`, or as attributes.

    Example:
        >>> import pandas as pd
        >>> from pca_tasks import fit
        >>> wines = pd.read_csv("wine.csv")
        >>> model = fit(wines, n_components=3)
        >>> model.explained_variance_ratio.round(2).tolist()
        [0.36, 0.19, 0.11]
    """

    format_version = FORMAT_VERSION

    def __init__(
        self,
        fitted: Fitted,
        layout: Layout,
        *,
        passes_on_k: bool,
        excluded: Sequence[str],
        contract: StoredContract | None,
        fit_result: FitResult | None = None,
    ) -> None:
        self.fitted = fitted
        self.layout = layout
        self.passes_on_k = passes_on_k  # to a refit that has no rule of its own
        self.excluded = excluded  # names and globs of columns that scoring must not write
        self.contract = contract
        self.fit_result = fit_result  # None once it has been saved and loaded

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
    def load(cls, path: "Place | Location | Model") -> "Model":
        """Read a saved model. No code is run.

        Args:
            path: A model.json, a run folder, or an output, whose latest run is used. A path or a URL.

        Returns:
            The model.

        Raises:
            PCAError: No model is there, or it is damaged, or it comes from a later release.

        Example:
            >>> model.save("model.json")
            >>> Model.load("model.json").id == model.id
            True
        """
        if isinstance(path, Model):
            return path
        saved = _find_model_file(Location.of(path))
        layout = saved.as_layout()
        return Model(
            saved.as_fitted(layout),
            layout,
            passes_on_k=saved.automatic_k,
            excluded=saved.excluded,
            contract=saved.contract,
        )

    def save(self, path: Place) -> None:
        """Write the model as JSON, whole or not at all.

        Args:
            path: The file, as a path or a URL.

        Raises:
            PCAError: The file cannot be written.

        Example:
            >>> model.save("models/wine.json")
        """
        save_model(self, Location.of(path))

    def transform(self, x: Table) -> Table:
        """Project rows onto the components.

        Args:
            x: A pandas, Polars or Arrow table, matched by column name; or a 2-D array with the features in order.

        Returns:
            The scores, n × k, in columns pc1…pcK.

        Raises:
            PCAError: The rows lack a feature, or are no table or array.

        Example:
            >>> list(model.transform(wines))
            ['pc1', 'pc2', 'pc3']
        """
        rows = Rows(x, self.layout)
        return rows.answer(rows.apply(self._scores_of, self.n_components), self._score_labels)

    def inverse_transform(self, scores: Table) -> Table:
        """Turn scores back into rows, as far as the kept components hold them.

        Args:
            scores: As `transform` gives them, or as a run writes them.

        Returns:
            Rows in the features' own units, n × d. Those of a model that normalizes stay normalized.

        Raises:
            PCAError: A score's column is lacking.

        Example:
            >>> model.inverse_transform(model.transform(wines)).shape
            (178, 13)
        """

        def rows_of(good: Array) -> Array:
            return self.layout.untransformed(self.fitted.inverse_transform(good))

        rows = Rows.of_scores(scores, self.fitted.score_names)
        return rows.answer(rows.apply(rows_of, len(self.features)), self._feature_labels)

    def reconstruct(self, x: Table) -> Table:
        """Rebuild rows from the kept components: denoised, and with gaps filled from the observed cells.

        Args:
            x: A pandas, Polars or Arrow table, matched by column name; or a 2-D array with the features in order.

        Returns:
            Rows in the features' own units, n × d.

        Raises:
            PCAError: The rows lack a feature, or are no table or array.

        Example:
            >>> int(model.reconstruct(wines.assign(ash=None)).ash.isna().sum())
            0
        """
        layout = self.layout

        def rebuild(good: Array) -> Array:
            rebuilt = self.fitted.reconstruct(layout.transformed(good.copy(), {}))
            return layout.untransformed(rebuilt, good)

        rows = Rows(x, replace(layout, transforms=(), fills_gaps=not layout.needs_whole_rows))
        return rows.answer(rows.apply(rebuild, len(self.features)), self._feature_labels)

    def diagnose(self, x: Table) -> Table:
        """Judge rows against the alarm limits. One that cannot be scored is not flagged.

        Args:
            x: A pandas, Polars or Arrow table, matched by column name; or a 2-D array with the features in order.

        Returns:
            A table of pca_t2, pca_spe, pca_outlier and pca_cause. For an array it is a pandas DataFrame.

        Raises:
            PCAError: The rows lack a feature, or are no table or array.

        Example:
            >>> model.diagnose(wines.assign(magnesium=300)).pca_cause[0]
            'magnesium'
        """

        def judge(good: Array) -> Array:
            z = self.fitted.scaler.apply(good, overwrite=True)
            found = self.fitted.diagnose(z, has_gaps=self.layout.fills_gaps)
            return np.column_stack([found.t2, found.spe, found.outlier, found.cause])

        rows = Rows(x, self.layout)
        t2, spe, outlier, cause = rows.apply(judge, 4, np.float64).T
        names = np.array([*self.features, None], object)[np.nan_to_num(cause, nan=-1).astype(int)]
        causes = pa.array(names, pa.string())
        return rows.table({"pca_t2": t2, "pca_spe": spe, "pca_outlier": outlier == 1, "pca_cause": causes})

    def explain(self, x: Table, *, statistic: Literal["spe", "t2"] = "spe") -> Table:
        """Split each row's SPE or T² among the features.

        Args:
            x: A pandas, Polars or Arrow table, matched by column name; or a 2-D array with the features in order.
            statistic: Which of the two.

        Returns:
            Each feature's part, n × d. A row's parts add up to its statistic, and a gap's part is 0.

        Raises:
            PCAError: The rows lack a feature, or are no table or array.

        Example:
            >>> model.explain(wines.assign(magnesium=300)).mean().idxmax()
            'magnesium'
        """
        if statistic not in ("spe", "t2"):
            raise PCAError(f'statistic must be "spe" or "t2", not {statistic!r}.')

        def parts(good: Array) -> Array:
            return self.fitted.contributions(self.fitted.scaler.apply(good, overwrite=True), statistic)

        rows = Rows(x, self.layout)
        return rows.answer(rows.apply(parts, len(self.features)), self._feature_labels)

    @property
    def loadings(self) -> pd.DataFrame:
        """Components times the deviation of their scores, feature × component."""
        return self._by_feature(self.fitted.loadings)

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlation of each feature with each score."""
        return self._by_feature(self.fitted.correlations)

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
        return pd.Series(self.fitted.communalities, self._feature_labels, name="communality")

    @property
    def spectrum(self) -> pd.DataFrame:
        """Every eigenvalue that was computed, kept or not, with its share of the variance."""
        values = self.fitted.spectrum
        share = values / self.fitted.total_variance
        labels = pd.Index([f"pc{number}" for number in range(1, len(values) + 1)])
        return pd.DataFrame({"eigenvalue": values, "share": share, "cumulative": share.cumsum()}, labels)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance that the kept components imply, d × d, in the features' own units."""
        basis = self.fitted.basis
        factor = basis.axes.T * np.sqrt(basis.eigenvalues) * self.scale[:, None]
        return pd.DataFrame(factor @ factor.T, self._feature_labels, self._feature_labels)

    def figures(self) -> "dict[str, Figure]":
        """Draw the model's charts. They belong to no window, so this works on a server too.

        Returns:
            matplotlib figures by name.

        Example:
            >>> model.figures()["scree"].savefig("scree.png")
        """
        from pca_tasks.report.figures import figures
        from pca_tasks.report.story import model_story

        return figures(model_story(self.fitted))

    def to_sql(self, table: str, dialect: str = "duckdb", *, statistics: bool = False) -> str:
        """Write the model as one query, to score rows where they are.

        Args:
            table: The table that the query reads, or a dbt reference.
            dialect: duckdb, postgres, sqlite, snowflake, bigquery or spark.
            statistics: Add pca_t2 and pca_spe.

        Returns:
            A SELECT of the table's columns and pc1…pcK, which are NULL where a row cannot be scored.

        Raises:
            PCAError: The dialect is unknown, or cannot express one of the model's columns.

        Example:
            >>> model.to_sql("wines", "postgres").startswith("SELECT")
            True
        """
        from pca_tasks.export.sql import to_sql

        return to_sql(self.fitted, self.layout, table, dialect, statistics=statistics)

    def to_onnx(self, path: Place) -> None:
        """Write the model as an ONNX graph, from `features` (n × d) to `scores`, `t2` and `spe`.

        Args:
            path: The file, as a path or a URL.

        Raises:
            PCAError: The model has categorical columns, or the [onnx] extra is not installed.

        Example:
            >>> model.to_onnx("model.onnx")
        """
        import_extra("onnx", "onnx")
        from pca_tasks.export.onnx import to_onnx

        Location.of(path).write(to_onnx(self.fitted, self.layout))

    def to_sklearn(self) -> "FittedPCA":
        """Wrap the model for a scikit-learn Pipeline.

        Returns:
            A fitted transformer. Fitting or cloning it leaves it as it is.

        Raises:
            PCAError: The [sklearn] extra is not installed.

        Example:
            >>> model.to_sklearn().transform(wines).shape
            (178, 3)
        """
        import_extra("sklearn", "sklearn")
        from pca_tasks.export.sklearn import FittedPCA

        return FittedPCA(self, self.layout.names)

    def __repr__(self) -> str:
        kept = self.explained_variance_ratio.sum()
        return f"<Model {self.id}: k={self.n_components} of {len(self.features):,} features, {kept:.1%} of variance>"

    def _repr_html_(self) -> str:
        from pca_tasks.report.page import embedded
        from pca_tasks.report.story import model_story

        return embedded(model_story(self.fitted))

    @cached_property
    def _score_labels(self) -> pd.Index:
        return pd.Index(self.fitted.score_names)

    @cached_property
    def _feature_labels(self) -> pd.Index:
        return pd.Index(self.features)

    def _by_feature(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self._feature_labels, self._score_labels, copy=True)

    def _scores_of(self, x: Array) -> Array:
        if self.layout.fills_gaps:
            x = self.fitted.scaler.fill(x)
        return self.fitted.transform(x)


class _LimitsByName(dict[str, float]):
    """As in model.json, `limits["t2"]`; and as `limits.t2`."""

    t2 = property(lambda self: self["t2"])
    spe = property(lambda self: self["spe"])


def _find_model_file(location: Location) -> ModelFile:
    stat = location.stat()
    if stat is None:
        raise NotFound(f"The model {location} does not exist.")
    if not stat.is_folder:
        return load_document(ModelFile, location)

    def read(folder: Location) -> ModelFile:
        return load_document(ModelFile, folder / "model.json")

    try:
        return Output(location).read_latest(read) or read(location)
    except NotFound:
        raise NotFound(f"{location} holds no model yet. Fit one into it first.") from None
