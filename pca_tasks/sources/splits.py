"""Splits, the batches they yield, and how they are grouped into units of work."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from pca_tasks.core import Array
from pca_tasks.errors import PCAError
from pca_tasks.executors import Executor

PACKED = "\0rows"  # the one column of a 2-D array's batches, which stands for x0, x1, …
_MIN_UNIT_CELLS, _MAX_UNIT_CELLS = 1_000_000, 16_000_000
_SHARED_UNIT_CELLS = 4_000_000


class Split(Protocol):
    """Consecutive rows of one input that can be read on their own."""

    @property
    def rows(self) -> int: ...

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Batches of those of the named columns that the split has."""
        ...


@dataclass(frozen=True)
class TableSplit:
    table: pa.Table

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        table, held = self.table, self.table.schema.names
        if held != list(names):
            table = table.select(present(names, held))
        for start in range(0, self.rows, batch_rows):
            batches = (table if self.rows <= batch_rows else table.slice(start, batch_rows)).to_batches()
            yield batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def present(names: Sequence[str], held: Sequence[str]) -> list[str]:
    """The names that are held; failing that the first that is, since a batch needs a column to have rows."""
    known = set(held)
    return [name for name in names if name in known] or list(held[:1])


@dataclass(frozen=True)
class Origin:
    """The input that rows come from."""

    name: str
    start: int = 0  # rows of the source before it
    partition: Mapping[str, str | None] = field(default_factory=dict)
    spelling: Mapping[str, str] = field(default_factory=dict)  # the source's names → this input's

    @property
    def salt(self) -> int:
        """Varies the sampled rows from file to file, and stays put when the source is moved."""
        return zlib.crc32(repr((self.name.rpartition("/")[2], dict(self.partition))).encode())


class Span(NamedTuple):
    origin: Origin
    first_row: int  # within the input
    rows: int


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source, from one input or from several small ones of one schema."""

    data: pa.RecordBatch
    spans: tuple[Span, ...]
    decimal: str | None = None  # for numbers that are still text

    def __len__(self) -> int:
        return self.data.num_rows

    @property
    def origin(self) -> Origin:
        return self.spans[0].origin

    @property
    def position(self) -> int:
        """Rows of the source before the batch."""
        return self.origin.start + self.spans[0].first_row

    def row_numbers(self, *, salted: bool = False) -> Array:
        """Each row's number within its input. Salted, they are the keys that sampling goes by."""
        firsts = [(span.first_row + salted * span.origin.salt, span.rows) for span in self.spans]
        ranges = [np.arange(first, first + rows) for first, rows in firsts]
        return ranges[0] if len(ranges) == 1 else np.concatenate(ranges)

    def by_span(self, values: Sequence[str | None], rows: Array | slice = slice(None)) -> pa.Array:
        """A column, or some rows of it, that has one value for each span."""
        which = np.repeat(np.arange(len(values), dtype=np.int32), [span.rows for span in self.spans])
        return pa.array(values, pa.string()).take(which[rows])

    def unpacked(self, names: Sequence[str]) -> Array | None:
        """These columns as a matrix, if the source is an array."""
        if self.data.num_columns != 1 or self.data.schema[0].name != PACKED:
            return None
        matrix = self.data.column(0).flatten().to_numpy().reshape(len(self), -1)
        positions = [int(name[1:]) for name in names]
        return matrix if positions == list(range(matrix.shape[1])) else matrix[:, positions]

    def column(self, name: str) -> pa.Array:
        """The column as the input has it; a partition key's value; or nulls where the input lacks it."""
        position = self.data.schema.get_field_index(name)
        if position >= 0:
            return self.data.column(position)
        if (matrix := self.unpacked([name])) is not None:
            return pa.array(matrix[:, 0])
        values = [span.origin.partition.get(name) for span in self.spans]
        return pa.nulls(len(self)) if all(value is None for value in values) else self.by_span(values)

    def conformed(self, wanted: pa.Field, rows: pa.Array | None = None) -> pa.Array:
        """The column, or some rows of it, in the type that the whole source shares."""
        column = self.column(wanted.name)
        if column.type in (pa.string_view(), pa.binary_view()):
            column = column.cast(wanted.type)
        if rows is not None:
            column = column.take(rows)
        try:
            return column if column.type == wanted.type else column.cast(wanted.type)
        except pa.ArrowException:
            raise PCAError(
                f"Column {wanted.name!r} of {self.origin.name} is {column.type}, and does not fit the other "
                f"files' {wanted.type} without loss. Give it one type, or list it in exclude."
            ) from None


@dataclass(frozen=True)
class Piece:
    """A split, and its place in the source."""

    split: Split
    origin: Origin
    first_row: int
    decimal: str | None = None

    def batches(self, names: Sequence[str], batch_rows: int) -> Iterator[Batch]:
        spelling, row = self.origin.spelling, self.first_row
        ours = {theirs: name for name, theirs in spelling.items()}
        for data in self.split.read([spelling.get(name, name) for name in names], batch_rows):
            if ours:
                data = data.rename_columns([ours.get(name, name) for name in data.schema.names])
            if data.num_rows:
                yield Batch(data, (Span(self.origin, row, data.num_rows),), self.decimal)
                row += data.num_rows


@dataclass(frozen=True)
class Reading:
    """What a pass reads of each row."""

    names: tuple[str, ...]
    width: int  # cells in a row, counting each element of a vector

    @property
    def batch_rows(self) -> int:
        """About a cache's worth, but long enough that a wide batch repays its d × d result."""
        by_cache = min(1_200_000 // self.width, 65_536)
        return max(by_cache, min(8 * self.width, 8_000_000 // self.width), 1)


@dataclass(frozen=True)
class Unit:
    """What one call on one worker handles."""

    number: int
    pieces: tuple[Piece, ...]
    reading: Reading

    @property
    def rows(self) -> int:
        return sum(piece.split.rows for piece in self.pieces)

    def __iter__(self) -> Iterator[Batch]:
        """Its batches. Short ones are joined, since each costs as much to handle as a long one."""
        held: list[Batch] = []
        rows, full = 0, self.reading.batch_rows
        for piece in self.pieces:
            for batch in piece.batches(self.reading.names, full):
                if held and (rows + len(batch) > full or not _can_follow(held[-1], batch)):
                    yield _joined(held)
                    held, rows = [], 0
                if not held and 4 * len(batch) > full:
                    yield batch
                else:
                    held.append(batch)
                    rows += len(batch)
        if held:
            yield _joined(held)


def _can_follow(last: Batch, batch: Batch) -> bool:
    adjacent = last.position + len(last) == batch.position
    return adjacent and last.decimal == batch.decimal and last.data.schema.equals(batch.data.schema)


def _joined(batches: list[Batch]) -> Batch:
    data = batches[0].data if len(batches) == 1 else pa.concat_batches([batch.data for batch in batches])
    return Batch(data, tuple(span for batch in batches for span in batch.spans), batches[0].decimal)


def units(
    pieces: Sequence[Piece], reading: Reading, executor: Executor, *, per_input: bool = False, small: bool = False
) -> Iterator[Unit]:
    """Group small pieces, and share out those too big for one thread, so that every worker has work.

    With `per_input` no unit spans two inputs. `small` is for results that grow with the rows.
    """
    total = sum(piece.split.rows for piece in pieces)
    cells = min(max(total * reading.width // (8 * executor.workers), _MIN_UNIT_CELLS), _MAX_UNIT_CELLS)
    rows = max(cells // reading.width, reading.batch_rows)
    can_share = executor.shares_memory and executor.workers > 1
    too_big = max(total // (2 * executor.workers) + total // 50, 2 * rows) if can_share else total
    if small and executor.shares_memory:
        too_big = min(too_big, 2 * _MAX_UNIT_CELLS // reading.width)

    def groups() -> Iterator[list[Piece]]:
        group: list[Piece] = []
        held = 0
        for piece in pieces:
            if group and (held + piece.split.rows > rows or (per_input and piece.origin != group[0].origin)):
                yield group
                group, held = [], 0
            if piece.split.rows > too_big:
                yield from _shared(piece, reading)
            else:
                group.append(piece)
                held += piece.split.rows
        if group:
            yield group

    return (Unit(number, tuple(group), reading) for number, group in enumerate(groups()))


def _shared(piece: Piece, reading: Reading) -> Iterator[list[Piece]]:
    """Decode here, in order, and hand the batches to the workers."""
    group: list[Piece] = []
    origin = replace(piece.origin, spelling={})
    for batch in piece.batches(reading.names, reading.batch_rows):
        group.append(
            Piece(TableSplit(pa.Table.from_batches([batch.data])), origin, batch.spans[0].first_row, piece.decimal)
        )
        if (len(group) + 1) * reading.batch_rows * reading.width > _SHARED_UNIT_CELLS:
            yield group
            group = []
    if group:
        yield group
