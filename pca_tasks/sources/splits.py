"""Splits, their place in the source, and the batches they yield."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from pca_tasks.core import Array
from pca_tasks.errors import PCAError
from pca_tasks.sources.numbers import Mark

PACKED = "\0rows"  # the one column of a 2-D array's batches, which stands for x0, x1, …
BATCH_BYTES = 1 << 25  # for text and lists, whose cells can be of any size


class Split(Protocol):
    """Consecutive rows of one input that can be read on their own."""

    @property
    def rows(self) -> int: ...

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Batches of those of the named columns that the split has."""
        ...

    def unsized_bytes(self, names: Sequence[str]) -> int:
        """About the memory that reading will take for those of the named columns whose cells vary in size."""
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

    def unsized_bytes(self, names: Sequence[str]) -> int:
        return 0  # they are in memory already


def size_of(data: pa.RecordBatch | pa.Table) -> int:
    """The bytes that these rows take."""
    try:
        return data.nbytes
    except pa.ArrowTypeError:  # older Arrow cannot measure a slice of views
        return data.get_total_buffer_size()


def present(names: Sequence[str], held: Sequence[str]) -> list[str]:
    """The names that are held; failing that the first that is, since a batch needs a column to have rows."""
    known = set(held)
    return [name for name in names if name in known] or list(held[:1])


class Gaps(NamedTuple):
    """Rows of a file that hold no data, and so are no rows of the run, yet count in the others' numbers."""

    before: Array  # ascending: each row of data that has such rows just before it
    totals: Array  # how many lie before it in all

    def file_rows(self, rows: Array) -> Array:
        return rows + np.append(0, self.totals)[np.searchsorted(self.before, rows, side="right")]


@dataclass(frozen=True)
class Origin:
    """The input that rows come from."""

    name: str
    start: int = 0  # rows of the source before it
    partition: Mapping[str, str | None] = field(default_factory=dict)
    spelling: Mapping[str, str] = field(default_factory=dict)  # the source's names → this input's
    marks: Mapping[str, Mark] = field(default_factory=dict)  # for numbers that are still text
    gaps: Gaps | None = field(default=None, compare=False)

    @property
    def salt(self) -> int:
        """Varies the sampled rows from file to file, and stays put when the source is moved."""
        return zlib.crc32(repr((self.name.rpartition("/")[2], dict(self.partition))).encode())


class Span(NamedTuple):
    origin: Origin
    first_row: int  # within the input
    rows: int


def _numbers(span: Span) -> Array:
    return np.arange(span.first_row, span.first_row + span.rows)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source, from one input or from several small ones of one schema."""

    data: pa.RecordBatch
    spans: tuple[Span, ...]

    def __len__(self) -> int:
        return self.data.num_rows

    @property
    def origin(self) -> Origin:
        return self.spans[0].origin

    @property
    def position(self) -> int:
        """Rows of the source before the batch."""
        return self.origin.start + self.spans[0].first_row

    def sampling_keys(self) -> Array:
        """For each row, a number that depends only on its input and its place there."""
        return np.concatenate([_numbers(span) + span.origin.salt for span in self.spans])

    def row_numbers(self) -> Array:
        """Each row's number within its file, where empty rows count too."""
        numbers = [(_numbers(span), span.origin.gaps) for span in self.spans]
        return np.concatenate([rows if gaps is None else gaps.file_rows(rows) for rows, gaps in numbers])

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

    def unsized_bytes(self, names: Sequence[str]) -> int:
        return self.split.unsized_bytes([self.origin.spelling.get(name, name) for name in names])

    def batches(self, names: Sequence[str], batch_rows: int) -> Iterator[Batch]:
        spelling, row = self.origin.spelling, self.first_row
        ours = {theirs: name for name, theirs in spelling.items()}
        for data in self.split.read([spelling.get(name, name) for name in names], batch_rows):
            if ours:
                data = data.rename_columns([ours.get(name, name) for name in data.schema.names])
            if data.num_rows:
                yield Batch(data, (Span(self.origin, row, data.num_rows),))
                row += data.num_rows
