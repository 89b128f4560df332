"""Parquet files: their footers, and their row groups as splits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_tasks.errors import PCAError
from pca_tasks.sources.listing import File
from pca_tasks.sources.location import Location
from pca_tasks.sources.splits import present

OUR_MARK = b"prefect-pca"  # in the metadata of every file we write
SMALL_FILE_BYTES = 1 << 20  # opening one costs as much as decoding it
_TAIL_BYTES = 1 << 14
_SPLIT_BYTES = 1 << 24
_MAX_PREFETCH_BYTES = 1 << 28
_STREAMING_BYTES = 5 << 19  # what Arrow holds for each column that it streams: a dictionary and two pages
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class ParquetSplit:
    location: Location
    size: int
    row_groups: range
    rows: int
    bytes_per_column: int  # before compression
    footer: bytes | None = field(repr=False)  # kept where several splits would each fetch it

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        is_short = max(self.bytes_per_column, 8 * self.rows) <= _STREAMING_BYTES
        # Arrow's default fetches whole row groups, which can be the whole file. That pays only
        # against the latency of object storage.
        prefetch = not self.location.is_local and self.bytes_per_column * len(names) <= _MAX_PREFETCH_BYTES
        buffer = 1 << 14 if self.location.is_local else max(_MAX_PREFETCH_BYTES // (4 * len(names)), 1 << 16)
        with _reading(self.location), self.location.open(self.size) as source:
            metadata = _parse_shared(self.footer) if self.footer else None
            reader = _open(
                source, metadata=metadata, pre_buffer=prefetch, buffer_size=0 if is_short or prefetch else buffer
            )
            leaves = _leaves(reader, names)
            if is_short and not prefetch:
                yield from self._column_by_column(reader, leaves).to_batches(batch_rows)
            else:
                yield from reader.iter_batches(batch_rows, self.row_groups, [i for c in leaves for i in c], False)

    def _column_by_column(self, reader: pq.ParquetReader, leaves: list[list[int]]) -> pa.Table:
        """Short columns take less memory whole than streamed, and each is decoded within the cache."""
        step = max(_CELLS_AT_ONCE // self.rows, 1)
        groups = ([i for column in leaves[at : at + step] for i in column] for at in range(0, len(leaves), step))
        tables = [reader.read_row_groups(self.row_groups, group, use_threads=False) for group in groups]
        if len(tables) > 1:
            names = [name for table in tables for name in table.column_names]
            tables = [pa.Table.from_arrays([column for table in tables for column in table.columns], names)]
        return tables[0].combine_chunks()


def read_footer(file: File) -> bytes:
    location, size = file.location, file.stat.size
    tail = location.read(max(size - _TAIL_BYTES, 0), size) if size else b""
    length = _footer_length(tail, file)
    return tail[-length:] if length <= len(tail) else location.read(size - length, size)


def describe(file: File, footer: bytes) -> tuple[pa.Schema, list[ParquetSplit]]:
    """The file's schema, and its row groups gathered into splits."""
    with _reading(file.location):
        reader = _open(pa.BufferReader(footer))
        metadata, schema = reader.metadata, reader.schema_arrow
    spans, start, rows, held = [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        # A column that compresses to nothing is still full size once it is decoded.
        rows, held = (rows + group.num_rows, held + max(group.total_byte_size, 4 * group.num_rows * len(schema)))
        if held >= _SPLIT_BYTES or number + 1 == metadata.num_row_groups:
            spans.append((range(start, number + 1), rows, held // max(len(schema), 1)))
            start, rows, held = number + 1, 0, 0
    shared = footer if len(spans) > 1 else None
    return schema, [ParquetSplit(file.location, file.stat.size, *span, shared) for span in spans if span[1]]


def read_small(file: File, room: Callable[[int], bool]) -> tuple[bytes, pa.Table | None]:
    """The footer, and the rows too if there is room for them, from one request."""
    data = file.location.read(0, file.stat.size)
    footer = data[-_footer_length(data, file) :]
    with _reading(file.location):
        reader = _open(pa.BufferReader(data))
        metadata = reader.metadata
        groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
        values = sum(max(g.num_rows * g.num_columns, g.total_byte_size // 8) for g in groups)
        return footer, reader.read_all(use_threads=False) if room(8 * values) else None


def _footer_length(tail: bytes, file: File) -> int:
    if not file.stat.size:
        raise PCAError(f"{file.location} is empty.")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or length > file.stat.size:
        raise _damaged(file.location)
    return length


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException):
        raise _damaged(location) from None


def _damaged(location: Location) -> PCAError:
    return PCAError(
        f"{location} is not a whole Parquet file: it is cut short, damaged or still being written. "
        "Replace it, or move it out of the source."
    )


def _open(source: pa.NativeFile, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    limits = {"thrift_string_size_limit": 1 << 30, "thrift_container_size_limit": 1 << 30}
    reader.open(source, page_checksum_verification=True, arrow_extensions_enabled=True, **limits, **options)
    return reader


def _leaves(reader: pq.ParquetReader, names: Sequence[str]) -> list[list[int]]:
    """For each named column that the file has, the positions of its Parquet columns."""
    found: dict[str, list[int]] = {}
    for position, path in enumerate(reader.column_paths):
        found.setdefault(path[0], []).append(position)
    return [found[name] for name in present(names, list(found))]


@lru_cache(maxsize=2)
def _parse_shared(footer: bytes) -> pq.FileMetaData:
    return _open(pa.BufferReader(footer)).metadata
