"""Applies `where` to an opened source, so that every pass sees only the rows that it keeps."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pca_tasks.core import Array
from pca_tasks.engine.job import Job
from pca_tasks.errors import PCAError, suggestion
from pca_tasks.executors.cores import granted_cores
from pca_tasks.executors.threads import Threads
from pca_tasks.features.condition import columns_in, holds
from pca_tasks.features.layout import numbers_of, without_missing
from pca_tasks.features.times import parse_times
from pca_tasks.sources.columns import Column, match_names
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.splits import Batch, Piece

_BATCH_ROWS, _LOOKED_AT_CELLS = 1 << 18, 9
Kind = Literal["numbers", "times", "as it is"]


@dataclass(frozen=True)
class Where:
    condition: str
    columns: Mapping[str, tuple[pa.Field, Kind]]  # by the condition's own spelling
    missing: MissingValues
    timezone: str

    @property
    def names(self) -> list[str]:
        return [field.name for field, _ in self.columns.values()]

    def keeps(self, batch: Batch) -> Array:
        cells = {name: self._cells(batch, *column) for name, column in self.columns.items()}
        return holds(self.condition, pa.table(cells or {"none": pa.nulls(len(batch), pa.bool_())}), self.timezone)

    def _cells(self, batch: Batch, field: pa.Field, kind: Kind) -> pa.Array:
        if kind == "numbers":
            numbers = numbers_of(batch, field.name, {}, self.missing)
            if pa.types.is_floating(numbers.type):  # in SQL, NaN would be above every number
                numbers = numbers.cast(pa.float64())
                return pc.if_else(pc.is_nan(numbers), None, numbers)
            return numbers
        cells = batch.conformed(field)
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        cells = without_missing(cells, self.missing)
        if kind == "times":
            return parse_times(cells)
        return cells


def apply_where(dataset: Dataset, job: Job) -> None:
    """Count the rows that it keeps, in a look at just its columns. An incremental fit remembers each file's count."""
    settings = job.settings
    assert settings.where is not None
    names = columns_in(settings.where)
    found = match_names(names, dataset.columns)
    for name in names:
        if name not in found:
            hint = suggestion(name, dataset.columns) or " Text goes in single quotes."
            raise PCAError(f"where names {name!r}, but {dataset.name} has no such column.{hint}")
    columns = {name: _read_as(dataset.columns[found[name]], dataset) for name in names}
    where = Where(settings.where, columns, MissingValues.of(settings.na_values), settings.timezone)

    def count(piece: Piece) -> tuple[str, int, bytes]:
        masks = [where.keeps(batch) for batch in piece.batches(where.names, _BATCH_ROWS)]
        kept = np.concatenate([np.zeros(0, bool), *masks])
        return piece.origin.name, int(kept.sum()), hashlib.sha256(np.packbits(kept).tobytes()).digest()

    kinds = [(name, kind) for name, (_, kind) in columns.items()]
    cache, cache_key = dataset.cache, f"where {(settings.where, kinds, settings.timezone, dataset.parsing)}"
    known: dict[str, Any] = {item.name: cache and cache.recall(item, cache_key) for item in dataset.inputs}
    unknown = [item for item in dataset.inputs if not known[item.name]]
    dataset.inputs_read.update(item.name for item in unknown)
    counts: dict[str, list[int]] = {item.name: [] for item in unknown}
    digests = {item.name: hashlib.sha256() for item in unknown}
    for name, rows, digest in Threads(settings.workers or granted_cores()).map(count, dataset.pieces(unknown)):
        counts[name].append(rows)
        digests[name].update(digest)
    for item in dataset.inputs:
        if item.name in counts:
            known[item.name] = [counts[item.name], digests[item.name].hexdigest()[:24]]
            if cache:
                cache.remember(item, cache_key, known[item.name])
        item.kept_rows, item.kept_digest = known[item.name]
    dataset.keep_only(where)


def _read_as(column: Column, dataset: Dataset) -> tuple[pa.Field, Kind]:
    """Text that holds ISO times is compared as times, and a folder's digits as numbers."""
    field = pa.field(column.name, column.type)
    if column.holds_numbers:
        return field, "numbers"
    if not column.has_text:
        return field, "as it is"
    first = dataset.head([column.name]).column(column.name).cast(pa.large_string()).drop_null()[:_LOOKED_AT_CELLS]
    digits = sum(cell.isdecimal() for cell in first.to_pylist())
    if digits and digits == len(first) and column.label == "partition key":
        return field, "numbers"
    if not digits and 2 * parse_times(first).null_count < len(first):
        return field, "times"
    return field, "as it is"
