"""run.json: what a run read, found and wrote. It holds counts and aggregates, never a cell."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from pca_tasks.core.drift import Move


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class FailedCheck(_Part):
    column: str | None
    problem: str
    rows: int


class ColumnRoles(_Part):
    analysed: list[str]
    carried: list[str]
    not_analysed: dict[str, str]
    """For each other column, the reason."""
    constant: list[str]
    """Features that did not vary in training."""


class InputRecord(_Part):
    name: str
    fingerprint: str | None
    rows: int
    empty_rows: int = 0
    """Rows of a text file with no cell filled. They are no rows of the run."""


class Change(_Part):
    """How a fit differs from the one before."""

    previous_model: str
    previous_k: int
    similarity: list[float]
    """The cosine between each component and the one that had its number."""
    subspace_angle: float
    """The largest principal angle, in degrees."""
    features_added: list[str]
    features_removed: list[str]


class WildRow(_Part):
    file: str
    row: int
    """From 0, as pca_row counts."""
    feature: str
    """The one whose cell is wildest."""


class Dominance(_Part):
    """A few rows whose cells hold most of the variance of some features."""

    rows: int
    features: list[str]
    worst_rows: list[WildRow]
    """Up to 20, the wildest first."""


class FitRecord(_Part):
    solver: Literal["covariance", "gram", "iterative"]
    rule: str
    """What chose k."""
    choices: dict[str, int]
    """The k that each cheap rule would have chosen."""
    change: Change | None
    recall: dict[int, float]
    """Recall@10 of nearest neighbours for a few k, where the features are one vector column."""
    dominance: Dominance | None = None


class RunFile(_Part):
    """The record of a fit or a scoring run."""

    model_config = ConfigDict(title="run.json")

    format_version: Literal[1, 2]
    run_id: str
    date: str
    source: str
    model_id: str
    rows_in: int
    rows_scored: int
    rows_rejected: int
    rows_flagged: int
    files_read: int
    drift: bool | None
    """Null where there was no earlier model to compare with."""
    drift_size: float | None = None
    """That of the worst feature, where 1 is the threshold. Null without a model to compare with, and in format 1."""
    moved: list[Move]
    """The features behind the drift."""
    causes: dict[str, int]
    """Flagged rows by the feature that contributed most; the top 20."""
    failed_checks: list[FailedCheck]
    fit: FitRecord | None
    """Null in a scoring run."""
    columns: ColumnRoles
    notes: list[str]
    scores_file: str | None = None
    """Where scores_path led."""
    settings: dict[str, Any]
    inputs: list[InputRecord]
    versions: dict[str, str]
    timings: dict[str, float]
    """Seconds."""

    @property
    def row_counts(self) -> str:
        scored = f"{self.rows_in:,} in, {self.rows_scored:,} scored"
        return f"{scored}, {self.rows_rejected:,} rejected, {self.rows_flagged:,} flagged"


class Pointer(_Part):
    """Names an output's latest run. Writing it is the commit."""

    model_config = ConfigDict(title="latest.json")

    format_version: Literal[1]
    run_id: str
    date: str
    path: str
    """Of the run folder, within the output."""
