"""Opens files, tables and streams as inputs, spooling those that are slow to parse or read only once."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.executors.cores import granted_cores
from pca_tasks.executors.progress import Progress
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources import parquet
from pca_tasks.sources.columns import Survey, pandas_index
from pca_tasks.sources.delimited import csv_chunks, workbook_chunks
from pca_tasks.sources.inputs import Input, Memory, array_fingerprint
from pca_tasks.sources.jsonl import jsonl_chunks
from pca_tasks.sources.listing import File
from pca_tasks.sources.splits import Split, TableSplit
from pca_tasks.sources.spool import Chunk, Spool
from pca_tasks.sources.tables import MatrixSplit, as_frame, as_matrix, as_stream, stream_tables, text_tallies

_FRAME_SPLIT_CELLS = 4_000_000
_LOCAL_FILES_AT_ONCE = 32


class Opener:
    def __init__(self, settings: Settings, memory: Memory | None, requests: Threads) -> None:
        self._settings, self._memory, self._requests = settings, memory, requests
        self._threads = Threads(settings.workers or granted_cores())
        self._spool = Spool(settings.spool, use_memory=settings.executor == "threads")
        self._topic = repr(settings.parsing)

    def open_files(self, files: Sequence[File]) -> list[Input]:
        """Each file's columns and rows: from memory, from its footer, or by parsing it."""
        if self._requests.workers > 1 or self._memory:
            inputs = list(self._requests.map(self._open_file, files))
        else:
            groups = (files[at : at + _LOCAL_FILES_AT_ONCE] for at in range(0, len(files), _LOCAL_FILES_AT_ONCE))
            opened = self._threads.map(lambda group: list(map(self._open_file, group)), groups)
            inputs = [item for group in opened for item in group]
        unknown = [item for item in inputs if item.splits == [] and not item.is_parquet]
        self._parse(unknown, lambda _: frozenset())
        if self._memory:
            for item in inputs:
                if item.splits is not None:
                    item.remember(self._memory, self._topic)
        return inputs

    def open_object(self, source: Any) -> Input:
        if isinstance(source, np.ndarray | list | tuple):
            return _open_array(as_matrix(source))
        name, frame = f"<{type(source).__name__}>", as_frame(source)
        if frame is None:
            stream = as_stream(source)
            if stream is None:
                raise PCAError(
                    f"Cannot read rows from {type(source).__name__}. Pass a path, a pandas, Polars or Arrow "
                    "table, a 2-D array or an Arrow stream."
                )
            return self._spool_stream(stream, name)
        step = max(_FRAME_SPLIT_CELLS // max(len(frame.columns), 1), 1_024)
        if self._settings.executor == "threads":
            item = Input(name, surveys=[Survey(name, frame.rows, frame.schema, text_tallies(frame.columns))])
            item.splits = [(frame.slice(start, step), None) for start in range(0, frame.rows, step)]
        else:  # workers elsewhere cannot see this memory
            item = self._spool_stream(frame.read(list(frame.columns), step), name)
        item.index = pandas_index(source.schema) if isinstance(source, pa.Table) else frame.index
        return item

    def prepare(self, inputs: Sequence[Input], as_text: Callable[[Input], frozenset[str]]) -> None:
        """Give splits to inputs that were only recalled, and parse again where numbers must be text after all."""
        for item in inputs:
            if item.splits is None and item.file and item.is_parquet:
                item.splits = [
                    (split, None) for split in parquet.describe(item.file, parquet.read_footer(item.file))[1]
                ]
        self._parse(
            [item for item in inputs if item.splits is None or (item.converted and item.converted & as_text(item))],
            as_text,
        )

    def _open_file(self, file: File) -> Input:
        item = Input(str(file.location), file, f"{file.stat.size}-{file.stat.version}")
        footer, table = b"", None
        if item.is_parquet:
            if file.stat.size <= parquet.SMALL_FILE_BYTES and self._spool.has_room and not self._memory:
                footer, table = parquet.read_small(file, self._spool.reserve)
            else:
                footer = parquet.read_footer(file)
            item.fingerprint = f"{item.fingerprint}-{zlib.crc32(footer):08x}"
        if self._memory and item.recall(self._memory, self._topic):
            return item
        item.splits = []
        if item.is_parquet:
            schema, splits = parquet.describe(file, footer) if table is None else (table.schema, [TableSplit(table)])
            item.splits = [(split, None) for split in splits]
            item.add_survey(Survey(item.name, sum(split.rows for split in splits), schema))
            item.index, item.is_scores = pandas_index(schema), parquet.OUR_MARK in (schema.metadata or {})
        return item

    def _parse(self, inputs: Sequence[Input], as_text: Callable[[Input], frozenset[str]]) -> None:
        def chunks() -> Iterator[tuple[Input, Callable[[], Chunk]]]:
            progress = Progress("Parsing", len(inputs))
            for item in inputs:
                item.surveys, item.splits, item.converted = [], [], frozenset()
                yield from ((item, chunk) for chunk in self._file_chunks(item, as_text(item)))
                progress.advance(1)

        if inputs:
            self._spool_all(chunks())

    def _spool_stream(self, batches: Iterable[pa.RecordBatch], name: str) -> Input:
        item = Input(name, splits=[])
        try:
            self._spool_all((item, partial(_typed_chunk, table)) for table in stream_tables(batches, name))
        except (OSError, pa.ArrowException) as error:
            raise PCAError(f"The stream {name} broke off with {type(error).__name__}.") from error
        return item

    def _spool_all(self, chunks: Iterator[tuple[Input, Callable[[], Chunk]]]) -> None:
        """This thread reads the chunks in order, and the others convert and store them."""

        def spool(job: tuple[Input, Callable[[], Chunk]]) -> tuple[Input, Chunk, Split]:
            chunk = job[1]()
            return job[0], chunk, self._spool.put(chunk.table)

        for item, chunk, split in self._threads.map(spool, chunks):
            if split.rows and item.splits is not None:
                item.add_survey(Survey(item.name, split.rows, chunk.table.schema, chunk.tallies, item.is_untyped))
                item.splits.append((split, chunk.decimal))
                item.converted |= chunk.converted
                item.index = pandas_index(chunk.table.schema)

    def _file_chunks(self, item: Input, as_text: frozenset[str]) -> Iterator[Callable[[], Chunk]]:
        file, settings = item.file, self._settings
        assert file is not None
        if not file.stat.size and file.location.is_local:
            raise PCAError(f"{item.name} is empty.")
        if file.suffix in (".zip", ".xz", ".7z", ".tar", ".rar"):
            raise PCAError(f"{item.name} is an archive. Unpack it, or compress it as .gz, .bz2, .zst or .lz4.")
        try:
            with file.location.local_copy() as path:
                if file.format == "csv":
                    yield from csv_chunks(path, item.name, file.compression, settings, as_text)
                elif file.format == "jsonl":
                    yield from jsonl_chunks(path, item.name, file.compression, settings.encoding)
                elif file.format == "workbook":
                    yield from workbook_chunks(path, item.name, settings, as_text)
                else:
                    yield from (partial(_typed_chunk, table) for table in _ipc_tables(path, item.name))
        except OSError as error:
            raise file.location.failure("read", error) from None


def _open_array(matrix: np.ndarray) -> Input:
    item = Input("<array>", fingerprint=array_fingerprint(matrix), array=matrix)
    kind = pa.from_numpy_dtype(matrix.dtype)
    item.add_survey(Survey(item.name, len(matrix), pa.schema([(f"x{j}", kind) for j in range(matrix.shape[1])])))
    step = max(_FRAME_SPLIT_CELLS // max(matrix.shape[1], 1), 256)
    item.splits = [(MatrixSplit(matrix[start : start + step]), None) for start in range(0, len(matrix), step)]
    return item


def _typed_chunk(table: pa.Table) -> Chunk:
    return Chunk(table, text_tallies(table))


def _ipc_tables(path: str, name: str) -> Iterator[pa.Table]:
    try:
        with pa.OSFile(path) as file:
            if file.read(6) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield from stream_tables(map(reader.get_batch, range(reader.num_record_batches)), name)
            else:
                file.seek(0)
                yield from stream_tables(pa.ipc.open_stream(file), name)
    except pa.ArrowInvalid:
        raise PCAError(f"{name} is not a whole Arrow file: it is cut short or damaged.") from None
