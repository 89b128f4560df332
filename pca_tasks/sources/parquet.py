"""Parquet files: their footers, and their row groups as splits."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from pca_tasks.errors import PCAError
from pca_tasks.sources.listing import File
from pca_tasks.sources.location import Location
from pca_tasks.sources.splits import present

OUR_MARK = b"prefect-pca"  # in the metadata of every file we write
_TAIL_BYTES = 1 << 15
_SPLIT_BYTES = 1 << 24
_MAX_PREFETCH_BYTES = 1 << 28


@dataclass(frozen=True)
class ParquetSplit:
    location: Location
    size: int
    row_groups: range
    rows: int
    bytes: int
    footer: bytes | None = field(repr=False)  # kept where several splits would each fetch it

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        # Arrow's defaults buffer whole row groups, which can be the whole file. That pays only
        # against the latency of object storage.
        prefetch = not self.location.is_local and self.bytes <= _MAX_PREFETCH_BYTES
        buffer = 1 << 16 if self.location.is_local else max(_MAX_PREFETCH_BYTES // (4 * len(names)), 1 << 16)
        try:
            with self.location.open(self.size) as source:
                file = pq.ParquetFile(
                    source,
                    metadata=_parse_shared(self.footer) if self.footer else None,
                    pre_buffer=prefetch,
                    buffer_size=0 if prefetch or self.bytes < buffer * len(names) else buffer,
                    page_checksum_verification=True,
                )
                schema = file.schema_arrow
                wanted = present(names, schema)
                columns = None if len(wanted) == len(schema) else wanted
                yield from file.iter_batches(batch_rows, self.row_groups, columns, use_threads=False)
        except (OSError, pa.ArrowException):
            raise damaged(self.location) from None


@dataclass(frozen=True)
class Footer:
    checksum: int
    schema: pa.Schema
    splits: list[ParquetSplit]


def read_footer(file: File) -> Footer:
    location, size = file.location, file.stat.size
    if not size:
        raise PCAError(f"{location} is empty.")
    tail = location.read(max(size - _TAIL_BYTES, 0), size)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or length > size:
        raise damaged(location)
    footer = tail[-length:] if length <= len(tail) else location.read(size - length, size)
    try:
        metadata = _parse(footer)
        schema = metadata.schema.to_arrow_schema()
    except (OSError, pa.ArrowException):
        raise damaged(location) from None

    spans, start, rows, held = [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        rows, held = rows + group.num_rows, held + group.total_byte_size
        if held >= _SPLIT_BYTES or number + 1 == metadata.num_row_groups:
            spans.append((range(start, number + 1), rows, held))
            start, rows, held = number + 1, 0, 0
    shared = footer if len(spans) > 1 else None
    splits = [ParquetSplit(location, size, *span, shared) for span in spans if span[1]]
    return Footer(zlib.crc32(footer), schema, splits)


def damaged(location: Location) -> PCAError:
    return PCAError(
        f"{location} is not a whole Parquet file: it is cut short, damaged or still being written. "
        "Replace it, or move it out of the source."
    )


def _parse(footer: bytes) -> pq.FileMetaData:
    reader = pq.ParquetReader()
    reader.open(
        pa.BufferReader(footer), thrift_string_size_limit=1 << 30, thrift_container_size_limit=1 << 30
    )
    return reader.metadata


_parse_shared = lru_cache(maxsize=2)(_parse)
