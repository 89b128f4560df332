"""Chooses the columns that place a row: the keys of its group, and its time."""

import re

import pyarrow as pa

from pca_tasks.errors import PCAError, quoted
from pca_tasks.features.keys import KeyColumn
from pca_tasks.features.layout import Layout, TimeColumn, floats_of
from pca_tasks.settings import Settings
from pca_tasks.sources.columns import Column, select_columns
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.identifiers import are_whole

KEY, TIME = "group key", "time"  # as the reasons that they are not analysed


def placing_reasons(dataset: Dataset, settings: Settings) -> dict[str, str]:
    """The columns that group_by and time name, each with its role."""
    reasons = dict.fromkeys(select_columns(settings.group_by, dataset.columns, "group_by"), KEY)
    if settings.time is None:
        return reasons
    names = select_columns([settings.time], dataset.columns, "time")
    if len(names) > 1:
        raise PCAError(f"time must name one column, but matches {quoted(names)}.")
    if names.keys() & reasons.keys():
        raise PCAError(f"{quoted(names)} is both time and in group_by. Choose one.")
    return reasons | dict.fromkeys(names, TIME)


def reasons_in(layout: Layout) -> dict[str, str]:
    """The same, of a model."""
    return dict.fromkeys(layout.placing_names, TIME) | {column.name: KEY for column in layout.keys}


def key_column(column: Column, dataset: Dataset, *, is_declared_text: bool) -> KeyColumn:
    """Fractions in a text file stay as written: 1.1 and 1.10 may be two machines. But 1.0 is how pandas saves 1."""
    if column.untyped and is_declared_text:
        return KeyColumn(column.name, "text")
    has_floats = column.untyped and any(map(pa.types.is_floating, column.types))
    if has_floats and not are_whole(floats_of(dataset.head([column.name]), column.name)):
        return KeyColumn(column.name, "text")
    return KeyColumn.of(column)


def time_column(column: Column, dataset: Dataset) -> TimeColumn:
    kind = column.type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if column.holds_numbers or pa.types.is_temporal(kind):
        return TimeColumn(column.name, is_number=column.holds_numbers)
    if kind not in (pa.string(), pa.large_string()):
        raise PCAError(f"Column {column.name!r} holds {kind}, but time needs timestamps, ISO text or numbers.")
    first = dataset.head([column.name]).column(column.name).drop_null()[:9].to_pylist()
    digits = sum(bool(re.fullmatch(r"\s*-?[\d.]+\s*", str(cell))) for cell in first)  # as in a folder day=3
    return TimeColumn(column.name, is_number=2 * digits > len(first))
