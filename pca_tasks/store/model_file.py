"""model.json: all that scoring needs, as plain data. Loading it runs no code."""

import dataclasses
from collections.abc import Sized
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import to_json

from pca_tasks.contract.layout import Analysed, Layout
from pca_tasks.core import Array
from pca_tasks.core.baseline import Baseline, Swings, Usual
from pca_tasks.core.basis import Basis
from pca_tasks.core.fitted import Fitted, Limits
from pca_tasks.core.scaling import Scaler
from pca_tasks.sources import MAX_COLUMNS
from pca_tasks.sources.location import Location
from pca_tasks.store import FORMAT_VERSION, load_document

_USUAL = [field.name for field in dataclasses.fields(Usual)]

Positive = Annotated[float, Field(gt=0)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True)


class StoredLimits(_Part):
    t2: Positive
    spe: Positive


class StoredColumn(_Part):
    name: str
    length: int | None = Field(None, ge=1, le=MAX_COLUMNS)
    """Of a vector column."""
    levels: list[str] | None = None
    """Of a categorical column."""
    true_or_false: bool = False
    """A number that the training data held as a boolean."""


class StoredCategories(_Part):
    levels: list[str | bool | int | float]
    ordered: bool


class StoredContract(_Part):
    declared: dict[str, Any] | None
    """The checks that are data, in pandera's file format."""
    custom: list[str]
    """Names of the checks that are code, which scoring must be given again."""
    categories: dict[str, StoredCategories] = {}
    """For each categorical column of the contract, what pandera's file format leaves out."""


class StoredBaseline(_Part):
    """How the training data swings by itself. Arrays go by feature, and tables by length and feature."""

    low_fence: list[float]
    high_fence: list[float]
    """A lone cell beyond a fence is left out, and others are held at it."""
    mean: list[float]
    deviation: list[float]
    """Of the cells so tamed. What follows is in these deviations from that mean, or is a share."""
    reach: list[float]
    kurtosis: list[float]
    jitter: list[float]
    """The deviation from one sampled row to the next."""
    rejected_gaps: list[float]
    """The share of rows that were rejected for the feature's gap."""
    lengths: list[Positive] = Field(min_length=1)
    """Of the stretches, in rows."""
    lowest_mean: list[list[float]]
    highest_mean: list[list[float]]
    least_spread: list[list[float]]
    most_spread: list[list[float]]
    least_change: list[list[float]]
    """Of cells that differ from the one before."""
    most_missing: list[list[float]]
    most_flagged: list[float]
    """For each length."""
    sampled_rows: int

    def fits(self, d: int) -> bool:
        tables = [getattr(self, name) for name in Swings._fields]
        by_feature = [*(getattr(self, name) for name in _USUAL), self.rejected_gaps, *chain(*tables)]
        return all(len(v) == d for v in by_feature) and all(
            len(v) == len(self.lengths) for v in [*tables, self.most_flagged]
        )

    def as_baseline(self) -> Baseline:
        arrays = {name: np.array(values) for name, values in self}
        usual, swings = Usual(*map(arrays.__getitem__, _USUAL)), Swings(*map(arrays.__getitem__, Swings._fields))
        return Baseline(
            usual, arrays["lengths"], swings, arrays["most_flagged"], arrays["rejected_gaps"], self.sampled_rows
        )


def _stored_baseline(baseline: Baseline) -> dict[str, Array]:
    others = {
        name: np.asarray(getattr(baseline, name))
        for name in ("rejected_gaps", "lengths", "most_flagged", "sampled_rows")
    }
    return {**vars(baseline.usual), **baseline.swings._asdict(), **others}


class ModelFile(_Part):
    """A fitted PCA model over d features, with k components."""

    model_config = ConfigDict(title="model.json")

    format_version: Literal[1, 2]
    id: str
    """A digest of the numbers that decide scores and flags."""
    features: list[str] = Field(min_length=1)
    n_rows: int = Field(ge=2)
    scale_method: Literal["zscore", "minmax", "pareto", "center", "uncentered"]
    center: list[float]
    scale: list[Positive]
    """A row x is scaled to z = (x − center) / scale."""
    components: list[list[float]] = Field(min_length=1)
    """k × d, each of unit length."""
    explained_variance: list[float]
    explained_variance_ratio: list[float]
    limits: StoredLimits
    alpha: float
    eigenvalues: list[Positive]
    """k variances along the principal axes."""
    turn: list[list[float]] | None
    """k × k. The principal axes are turn · components, and the scores are z · axesᵀ · turn."""
    whiten: bool
    """Scores are divided by the root of explained_variance."""
    total_variance: Positive
    spectrum: list[float]
    """Every eigenvalue that was computed and is above rounding."""
    mean: list[float]
    """Training means; these fill the gaps."""
    deviation: list[float]
    spread: list[float]
    """The variance of each feature of z."""
    baseline: StoredBaseline
    gaps_as_means: bool
    """T² and SPE take the training mean for a gap, as in format 1. Otherwise they come from the observed cells."""
    columns: list[StoredColumn]
    """The columns that give the features, in order."""
    normalize: bool
    fills_gaps: bool
    drops_gaps: bool = False
    na_values: list[str | float] = []
    """More words and numbers that mean missing."""
    float32: bool
    automatic_k: bool
    """The next refit keeps k: no rule was given for it, and no wild rows chose it."""
    excluded: list[str]
    """Names and globs of columns that scoring must not write."""
    contract: StoredContract | None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, saved: Any) -> Any:
        if not isinstance(saved, dict) or saved.get("format_version") != 1:
            return saved
        try:
            mean, deviation, lively = np.array([saved["mean"], saved["deviation"], saved["lively"]], float)
            _coerce_categories((saved["contract"] or {}).get("declared") or {})
        except (KeyError, TypeError, AttributeError):
            raise ValueError("it lacks a part of format 1") from None
        baseline = _stored_baseline(Baseline.without_swings(mean, deviation, lively))
        return saved | {"baseline": {name: v.tolist() for name, v in baseline.items()}, "gaps_as_means": True}

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        d, k = len(self.features), len(self.components)
        by_feature: list[Sized] = [self.center, self.scale, self.mean, self.deviation, self.spread]
        by_feature += self.components
        by_component: list[Sized] = [self.eigenvalues]
        if self.turn is not None:
            by_component += [self.turn, *self.turn]
        width = sum(len(c.levels) if c.levels is not None else c.length or 1 for c in self.columns)
        if (
            width != d
            or not self.baseline.fits(d)
            or any(len(v) != d for v in by_feature)
            or any(len(v) != k for v in by_component)
        ):
            raise ValueError("its arrays do not fit together")
        return self


@dataclass(frozen=True)
class ModelParts:
    fitted: Fitted
    layout: Layout
    automatic_k: bool
    excluded: tuple[str, ...]
    contract: StoredContract | None


def save_model(parts: ModelParts, location: Location) -> None:
    fitted, layout, scaler, basis = parts.fitted, parts.layout, parts.fitted.scaler, parts.fitted.basis
    fields = {
        "format_version": FORMAT_VERSION,
        "id": fitted.id,
        "features": fitted.features,
        "n_rows": fitted.n_rows,
        "scale_method": scaler.method,
        "center": scaler.center,
        "scale": scaler.scale,
        "components": basis.components,
        "explained_variance": basis.variance,
        "explained_variance_ratio": fitted.variance_ratio,
        "limits": fitted.limits._asdict(),
        "alpha": fitted.alpha,
        "eigenvalues": basis.eigenvalues,
        "turn": basis.turn,
        "whiten": fitted.whiten,
        "total_variance": fitted.total_variance,
        "spectrum": fitted.spectrum,
        "mean": scaler.mean,
        "deviation": scaler.deviation,
        "spread": scaler.spread,
        "baseline": _stored_baseline(fitted.baseline),
        "gaps_as_means": fitted.gaps_as_means,
        "columns": [{key: v for key, v in vars(column).items() if v} for column in layout.columns],
        "normalize": layout.normalize,
        "fills_gaps": layout.fills_gaps,
        "drops_gaps": layout.drops_gaps,
        "na_values": [
            value if isinstance(value, str) or np.isfinite(value) else str(value) for value in layout.na_values
        ],
        "float32": layout.float32,
        "automatic_k": parts.automatic_k,
        "excluded": parts.excluded,
        "contract": parts.contract,
    }
    lines = [b'  "%s": %s' % (key.encode(), to_json(v, fallback=np.ndarray.tolist)) for key, v in fields.items()]
    location.write(b"{\n" + b",\n".join(lines) + b"\n}\n", durable=True)


def load_model(location: Location) -> ModelParts:
    saved = load_document(ModelFile, location)
    columns = tuple(
        Analysed(c.name, c.length, None if c.levels is None else tuple(c.levels), c.true_or_false)
        for c in saved.columns
    )
    layout = Layout(columns, saved.normalize, saved.fills_gaps, saved.float32, saved.drops_gaps, tuple(saved.na_values))
    center, scale, mean, deviation, spread = np.array(
        [saved.center, saved.scale, saved.mean, saved.deviation, saved.spread]
    )
    turn = None if saved.turn is None else np.array(saved.turn)
    fitted = Fitted(
        features=tuple(saved.features),
        scaler=Scaler(saved.scale_method, center, scale, mean, deviation, spread, layout.is_level),
        basis=Basis(np.array(saved.components), np.array(saved.eigenvalues), turn),
        whiten=saved.whiten,
        n_rows=saved.n_rows,
        total_variance=saved.total_variance,
        spectrum=np.array(saved.spectrum),
        limits=Limits(saved.limits.t2, saved.limits.spe),
        alpha=saved.alpha,
        baseline=saved.baseline.as_baseline(),
        gaps_as_means=saved.gaps_as_means,
        id=saved.id,
    )
    return ModelParts(fitted, layout, saved.automatic_k, tuple(saved.excluded), saved.contract)


def _coerce_categories(declared: dict[str, Any]) -> None:
    """In format 1 a category stood only for a check of its levels, which plain text could pass."""
    for column in (declared.get("columns") or {}).values():
        if isinstance(column, dict) and column.get("dtype") == "category":
            column["coerce"] = True
