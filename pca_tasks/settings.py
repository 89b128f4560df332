"""Every option, declared once: keyword options, flags, the YAML file and the Prefect form come from here."""

import codecs
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from pca_tasks.errors import PCAError, readable_path, suggestion, without_secrets

RULES = ("n_components", "variance", "select")
_SELECTORS = ("kaiser", "broken-stick", "parallel", "mle")

# The task that takes each option.
TASK_OPTIONS = {
    "validate": (
        *("features", "keep", "exclude", "contract", "missing", "max_rejected"),
        *("encoding", "delimiter", "decimal", "sheet", "header_line", "skip_lines", "na_values"),
        *("normalize", "weights", "categorical"),
        *("incremental", "window", "timezone", "executor", "workers", "dask_address", "spool"),
    ),
    "standardize": ("scale",),
    "fit_pca": (*RULES, "whiten", "rotation", "alpha", "limits", "align", "align_to"),
    "write_parquet": ("scores", "scores_path", "report", "keep_runs", "on_drift"),
}
# A model fixes these, so scoring has no use for them.
FIT_OPTIONS = (
    *("features", "normalize", "weights", "categorical", "incremental", "scale", "scores"),
    *TASK_OPTIONS["fit_pca"],
)
TASK_OPTIONS["project"] = tuple(name for name in TASK_OPTIONS["validate"] if name not in FIT_OPTIONS)


def _as_names(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    if value is None or not hasattr(value, "__iter__"):
        return value
    return [str(name) for name in value]


def _as_list(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return [value]
    return list(value) if isinstance(value, Iterable) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _describe(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


Names = Annotated[list[str] | None, BeforeValidator(_as_names)]
Place = Annotated[str | None, BeforeValidator(_as_text)]
# A location in forms, flags and files; in Python also the object itself.
PlaceOrObject = Annotated[
    Any,
    BeforeValidator(_as_text),
    PlainSerializer(_describe, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "null"}]}),
]


class Settings(BaseModel):
    """Options of a fit or a scoring run."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    features: Names = None
    """Columns to analyse, by name or glob. Unset: the numeric columns that are not identifiers."""
    keep: Names = None
    """Columns to carry into the scores unchanged. Unset: all that are not analysed."""
    exclude: Names = None
    """Columns that are neither analysed nor written anywhere."""
    contract: PlaceOrObject = None
    """A pandera contract: a YAML or JSON file, module:name, or in Python a schema or DataFrameModel."""
    missing: Literal["reject", "drop", "mean", "error"] | None = None
    """What a missing feature cell does. Unset: reject the row; when scoring, as the model was fitted."""
    max_rejected: float = Field(0.01, ge=0, le=1)
    """The run fails above this share of rejected rows. Those that missing="drop" sets aside do not count."""

    encoding: str = "utf-8"
    """Encoding of text files."""
    delimiter: str | None = None
    """Separator of text files. Unset: found from the file."""
    decimal: Literal[".", ","] | None = None
    """Decimal mark of text files. Unset: found from the file."""
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    """Sheet of a workbook, by name or by position from 0. Unset: the first visible one."""
    header_line: int | Literal["none"] | None = None
    """The line of names in a text file or sheet, from 1; or none, for columns x0, x1, … Unset: found from the file."""
    skip_lines: Annotated[list[int] | None, BeforeValidator(_as_list)] = None
    """Lines of a text file or sheet to pass over: from 1, or from -1 at the end. 0 says that every row is data."""
    na_values: Annotated[list[str | float] | None, BeforeValidator(_as_list)] = None
    """More words or numbers that mean missing, in any source. The model remembers them."""

    scale: Literal["auto", "zscore", "minmax", "pareto", "center", "uncentered"] = "auto"
    """How features are scaled. auto is zscore, or center for one vector column."""
    n_components: int | None = Field(None, ge=1)
    """Number of components to keep."""
    variance: float | None = Field(None, gt=0, le=1)
    """Share of variance to keep. With no rule at all: 0.95, or the last fit's number of components."""
    select: Literal["kaiser", "broken-stick", "parallel", "mle"] | None = None
    """A rule that chooses the number of components."""
    whiten: bool = False
    """Give the scores unit variance."""
    normalize: bool = False
    """Scale each row to unit length first."""
    rotation: Literal["varimax"] | None = None
    """Rotate the kept components towards simple loadings."""
    weights: str | None = None
    """A column of row weights."""
    categorical: Names = None
    """Text columns to analyse too, as in FAMD."""

    alpha: float = Field(0.01, ge=1e-9, le=0.5)
    """False-alarm rate of each of T² and SPE."""
    limits: Literal["calibrated", "formula"] = "calibrated"
    """Alarm limits from held-out rows, or from the F and Jackson-Mudholkar formulas."""
    align: Literal["sign", "order", "procrustes", "none"] = "sign"
    """How a refit follows the previous model."""
    align_to: PlaceOrObject = None
    """The model to follow. Unset: the output's latest."""
    on_drift: Literal["warn", "fail"] = "warn"
    """What drift does to a scoring run. A refit only ever warns."""
    incremental: bool = False
    """Store each file's moments in the output, and read only new or changed files."""
    window: int | None = Field(None, ge=1)
    """Use only the last N partitions."""

    scores: bool = True
    """Project the rows and write their scores."""
    scores_path: Place = None
    """Also publish the scores as this one Parquet file."""
    report: bool = True
    """Write report.html."""
    keep_runs: int | None = Field(None, ge=1)
    """Number of runs to retain in the output. Unset: all."""
    timezone: str = "UTC"
    """Time zone of {date}."""

    executor: Literal["threads", "dask"] = "threads"
    """Where splits are processed."""
    workers: int | None = Field(None, ge=1, le=1024)
    """Threads, or processes of a local Dask cluster. Unset: the cores granted."""
    dask_address: str | None = None
    """Address of a Dask scheduler."""
    spool: Place = None
    """Folder for parsed text and streams, which Dask workers must reach. Unset: the temporary folder."""

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise PCAError(" ".join(_explain(found) for found in error.errors()[:3])) from None

    @field_validator("n_components", mode="before")
    @classmethod
    def _refuse_other_meanings(cls, value: Any) -> Any:
        text = str(value)
        if text in _SELECTORS:
            raise PCAError(f'n_components is a count. For this rule, set select="{text}".')
        if text.replace(".", "", 1).isdecimal() and "." in text and 0 < float(text) <= 1:
            raise PCAError(f"n_components is a count. For a share of variance, set variance={text}.")
        return value

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in (r"\t", "tab") else value
        if value is not None and (len(value) != 1 or not value.isascii() or value in '\r\n"'):
            raise ValueError("it must be one ASCII character, other than a quote or a line end")
        return value

    @field_validator("header_line", mode="before")
    @classmethod
    def _line_or_none(cls, value: Any) -> Any:
        if value is None or value == "none" or (str(value).isdecimal() and int(value) >= 1):
            return value
        raise ValueError('it must be a line from 1, or "none"')

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
        except LookupError:
            raise ValueError("it must be an encoding such as cp1252 or utf-16") from None
        return codecs.lookup(value).name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        try:
            ZoneInfo(value)
        except (KeyError, ValueError, OSError):
            raise ValueError("it must be a zone such as Europe/Oslo") from None
        return value

    @model_validator(mode="after")
    def _refuse_senseless_pairs(self) -> Self:
        rules = [name for name in RULES if getattr(self, name) is not None]
        conflicts = {
            f"{' and '.join(rules)} each choose the number of components. Set only one.": len(rules) > 1,
            'align="procrustes" would undo rotation="varimax". Use align="order".': (
                self.rotation and self.align == "procrustes"
            ),
            'normalize needs whole rows to measure their length, so it rules out missing="mean".': (
                self.normalize and self.missing == "mean"
            ),
            "normalize rules out categorical: levels have no length.": self.normalize and self.categorical,
            'categorical columns are weighed against z-scores. Use scale="zscore".': (
                self.categorical and self.scale not in ("auto", "zscore")
            ),
            'select="parallel" compares centred data with noise, so it rules out scale="uncentered".': (
                self.select == "parallel" and self.scale == "uncentered"
            ),
            f"Line {self.header_line} is both header_line and in skip_lines. Choose one.": (
                self.header_line in (self.skip_lines or ())
            ),
            "scores_path needs scores. Drop it, or leave scores on.": self.scores_path and not self.scores,
            'dask_address needs executor="dask".': self.dask_address and self.executor != "dask",
        }
        for message, arises in conflicts.items():
            if arises:
                raise PCAError(message)
        return self

    @property
    def parsing(self) -> tuple[object, ...]:
        """The options that decide how a file's bytes become cells. Stored moments are keyed by them."""
        rarer = {"header_line": self.header_line, "skip_lines": self.skip_lines, "na_values": self.na_values}
        # An option that is not set adds nothing to the key, so a new option leaves stored moments valid.
        given = [f"{name}={value!r}" for name, value in rarer.items() if value is not None]
        return self.encoding, self.delimiter, self.decimal, self.sheet, *given

    @property
    def every_row_is_data(self) -> bool:
        """Whether `skip_lines` says that no row of a text file is a total, a note or the header again."""
        return self.skip_lines is not None and (0 in self.skip_lines or not self.skip_lines)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        fields = type(self).model_fields
        return {name: value for name, value in self if _describe_or_keep(value) != fields[name].default}

    def replace(self, options: Mapping[str, Any]) -> "Settings":
        """These settings with `options` on top. A rule for the number of components replaces any other."""
        options = {name: value for name, value in options.items() if name not in RULES or value is not None}
        cleared = dict.fromkeys(RULES) if options.keys() & set(RULES) else {}
        return Settings(**{**self.changed(), **cleared, **options})

    def for_task(self, task: str) -> dict[str, Any]:
        """The changed options that this task takes."""
        return {name: value for name, value in self.changed().items() if name in TASK_OPTIONS[task]}

    def for_scoring(self) -> "Settings":
        """These settings less those that a model fixes, so that one file can serve fitting and scoring."""
        return Settings(**{name: value for name, value in self.changed().items() if name not in FIT_OPTIONS})

    def record(self) -> dict[str, Any]:
        """All options as JSON, free of credentials."""
        options = {name: _describe_or_keep(value) for name, value in self}
        return {name: _recorded(value) for name, value in options.items()}


def check_task_options(task: str, options: Mapping[str, Any]) -> None:
    """Refuse an option that belongs to another task."""
    for name in options:
        owner = next((other for other, names in TASK_OPTIONS.items() if name in names), task)
        if name not in TASK_OPTIONS[task] and owner != task:
            raise PCAError(f"{name} is an option of {owner}, not of {task}.")


def check_scoring_options(options: Mapping[str, Any]) -> None:
    """Refuse an option that only a fit can honour."""
    for name in options:
        if name in FIT_OPTIONS:
            raise PCAError(f"{name} is an option of a fit. Scoring follows the model, so leave it out.")


def _recorded(value: Any) -> Any:
    return readable_path(without_secrets(value)) if isinstance(value, str) else value


def _describe_or_keep(value: Any) -> Any:
    # A pandera schema's own == is not safe against None.
    return value if isinstance(value, int | float | list) else _describe(value)


def _explain(error: Mapping[str, Any]) -> str:
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        return f"There is no option {name!r}.{suggestion(name, Settings.model_fields)}"
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{name} is not valid: {reason}."
