"""A table at one moment: its live files, and what its log says of each."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from pca_tasks.storage.files import File
from pca_tasks.storage.listing import natural_order
from pca_tasks.storage.location import Location
from pca_tasks.storage.records import StoredPart
from pca_tasks.storage.stats import Stat

Deleted = Callable[[], np.ndarray]  # the positions of a file's deleted rows


class Snapshot(StoredPart):
    table: str
    format: Literal["delta", "iceberg"]
    version: int | None
    """Delta's version, or Iceberg's snapshot id."""


class Entry(NamedTuple):
    """A live file, as the log lists it."""

    location: Location
    size: int
    added: int  # its turn among the table's files
    keys: Mapping[str, str | None]  # of its partition, also those that are no column, such as Iceberg's time_day
    values: Mapping[str, pa.Scalar]  # of the columns that it need not hold
    earliest: object = None  # its least value of the run's time column, if the log has that
    deleted: Deleted | None = None
    deletions: str = ""  # changes when more of its rows are deleted


@dataclass(frozen=True, kw_only=True)
class TableFile(File):
    can_change = False  # a table writes new files instead

    entry: Entry = field(compare=False)
    schema: pa.Schema = field(compare=False)  # of the table
    logical_path: str

    @cached_property
    def format(self) -> str:
        return "parquet"

    @cached_property
    def partition(self) -> dict[str, str | None]:
        return {key: value for key, value in self.entry.keys.items() if key in self.entry.values}

    @property
    def place(self) -> str:
        return self.logical_path


@dataclass(frozen=True)
class Table:
    snapshot: Snapshot
    schema: pa.Schema
    keys: Sequence[str]  # that it is partitioned by
    entries: Sequence[Entry]
    notes: Sequence[str] = ()

    def files(self) -> list[TableFile]:
        """By partition, and then as they were added. With times, by those: a delete writes an old file anew."""
        entries = sorted(
            self.entries, key=lambda e: (natural_order(_folders(e)), e.added, natural_order(e.location.path))
        )
        if all(entry.earliest is not None for entry in entries):
            entries.sort(key=lambda entry: entry.earliest)  # type: ignore[arg-type, return-value]
        columns = self.schema.to_string(truncate_metadata=False, show_schema_metadata=False).encode()
        of_columns, files = hashlib.sha256(columns).hexdigest(), []
        for turn, entry in enumerate(entries):
            version = hashlib.sha256(f"{of_columns} {entry.deletions} {entry.keys}".encode()).hexdigest()[:16]
            stat, path = Stat(entry.size, version, 0, False), f"{_folders(entry)}/{turn}"
            files.append(
                TableFile(entry.location, stat, named=True, entry=entry, schema=self.schema, logical_path=path)
            )
        return files


def _folders(entry: Entry) -> str:
    return "/".join(f"{quote(key, safe='')}={quote(value or '', safe='')}" for key, value in entry.keys.items())
