"""A source, opened: its inputs, their shared columns, and their rows as pieces."""

import datetime as dt
import os
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa

from pca_tasks.errors import PCAError, count
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources.columns import HEAD_ROWS, Column, check_names, tally_of_typed_text, unify
from pca_tasks.sources.inputs import Input, Memory, array_fingerprint
from pca_tasks.sources.listing import File, find_files, last_partitions
from pca_tasks.sources.location import Location
from pca_tasks.sources.numbers import Tally, is_text, parse_numbers
from pca_tasks.sources.opening import Opener
from pca_tasks.sources.splits import Batch, Origin, Piece

_REMOTE_REQUESTS = 16


class Dataset:
    def __init__(
        self, source: Any, settings: Settings, *, memory: Memory | None = None, until: dt.date | None = None
    ) -> None:
        self.notes: list[str] = []
        self.places = locations_of(source)
        self.outside_window: list[File] = []
        self._opener = Opener(settings, memory, self.io)
        if self.places:
            self.all_inputs = self._open_files(settings, until)
        elif settings.window or settings.incremental:
            raise PCAError("window and incremental work on files. This source is in memory.")
        else:
            self.all_inputs = [self._opener.open_object(source)]
        self.read = {item.name for item in self.all_inputs if item.splits is not None}  # beyond a fingerprint
        self.inputs = [item for item in self.all_inputs if item.rows]
        if not self.inputs:
            has_header = self.all_inputs[0].is_untyped
            raise PCAError(f"{self.name} has {'a header but ' if has_header else ''}no rows.")

        self.columns, spellings = unify([item.surveys for item in self.inputs])
        self._origins, self.rows = {}, 0
        for item, spelling in zip(self.inputs, spellings, strict=True):
            self._origins[item.name] = Origin(item.name, self.rows, item.file.partition if item.file else {}, spelling)
            self.rows += item.rows
        self._label_columns()
        self._tally_parquet_text(settings, memory)
        check_names(list(self.columns), self.name)

    @property
    def name(self) -> str:
        if len(self.all_inputs) == 1:
            return self.all_inputs[0].name
        return str(self.places[0]) if len(self.places) == 1 else count(len(self.all_inputs), "file")

    def pieces(self, inputs: Sequence[Input], as_text: Collection[str] = ()) -> list[Piece]:
        """The rows of these inputs. Columns in `as_text` come as they were written, not as numbers."""

        def spelt(item: Input) -> frozenset[str]:
            return frozenset(self._origins[item.name].spelling.get(name, name) for name in as_text)

        self._opener.prepare(inputs, spelt)
        pieces = []
        for item in inputs:
            row = 0
            for split, decimal in item.splits or ():
                pieces.append(Piece(split, self._origins[item.name], row, decimal))
                row += split.rows
        return pieces

    def head(self, names: Sequence[str], item: Input | None = None) -> Batch:
        """The first rows of an input; by default the last, which a refit has to read anyway."""
        return next(self.pieces([item or self.inputs[-1]])[0].batches(names, HEAD_ROWS))

    def check_unchanged(self, inputs: Sequence[Input]) -> None:
        """Fail if an input is no longer what it was when the source was opened."""

        def has_changed(item: Input) -> bool:
            if item.file is None:
                return item.array is not None and array_fingerprint(item.array) != item.fingerprint
            now = item.file.location.stat()
            return now is None or now[:2] != item.file.stat[:2]

        for item, changed in zip(inputs, self.io.map(has_changed, inputs), strict=True):
            if changed:
                raise PCAError(f"{item.name} changed during the run. Run again once it is fully written.")

    @property
    def io(self) -> Threads:
        """For small requests, which remote storage answers best many at a time."""
        return Threads(1 if all(place.is_local for place in self.places) else _REMOTE_REQUESTS)

    def _open_files(self, settings: Settings, until: dt.date | None) -> list[Input]:
        files, self.notes = find_files(self.places)
        if settings.window:
            listed, files = files, last_partitions(files, settings.window, until)
            chosen = {file.location.path for file in files}
            self.outside_window = [file for file in listed if file.location.path not in chosen]
        inputs = self._opener.open_files(files)
        theirs = [item for item, file in zip(inputs, files, strict=True) if file.named or not item.is_scores]
        if 0 < len(theirs) < len(inputs):
            self.notes.append(f"Passed over {count(len(inputs) - len(theirs), 'file')} of earlier scores.")
            return theirs
        return inputs

    def _label_columns(self) -> None:
        for item in self.inputs:
            schema = item.surveys[0].schema
            for name in self.columns.keys() & item.index:
                self.columns[name].label = "pandas index"
            for name in self._origins[item.name].partition:
                column = self.columns.setdefault(name, Column(name))
                column.label = "partition key"
                if pa.string() not in column.types and schema.get_field_index(name) < 0:
                    column.types.append(pa.string())

    def _tally_parquet_text(self, settings: Settings, memory: Memory | None) -> None:
        """A footer does not say whether a text column holds numbers. Its first rows mostly do."""
        files = [item for item in self.inputs if item.is_parquet]
        columns = [column for column in self.columns.values() if column.has_text and not column.label]
        head = self.head([column.name for column in columns], files[-1]) if files and columns else None
        for column in columns:
            if head is None or not is_text((cells := head.column(column.name)).type):
                continue
            tally = tally_of_typed_text(cells)
            only_digits = tally.is_numeric and not tally.fractions and not tally.words
            if only_digits and settings.features is None and not column.named_like_an_id:
                # Codes, or counts that one stray word made text: only the whole column tells.
                tally = reduce(Tally.plus, (self._tally_whole(item, column.name, memory) for item in files))
            column.tally = column.tally.plus(tally)

    def _tally_whole(self, item: Input, name: str, memory: Memory | None) -> Tally:
        if memory and (saved := memory.recall(item, f"tally {name}")):
            return Tally(*saved)
        parts = (batch.column(name) for piece in self.pieces([item]) for batch in piece.batches([name], 65_536))
        tally = reduce(Tally.plus, (parse_numbers(part).tally for part in parts if is_text(part.type)), Tally())
        if memory:
            memory.remember(item, f"tally {name}", tally)
        return tally


def locations_of(source: Any) -> list[Location]:
    """The places that a source names; none if it is an object in memory."""
    if isinstance(source, str | os.PathLike):
        return [Location.of(source)]
    if isinstance(source, list | tuple) and all(isinstance(item, str | os.PathLike) for item in source):
        if not source:
            raise PCAError("The source is an empty list.")
        return [Location.of(item) for item in source]
    return []
