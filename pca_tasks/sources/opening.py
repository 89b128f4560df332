"""Opens files, tables and streams as inputs, spooling those that are slow to parse or read only once."""

import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.executors.cores import granted_cores
from pca_tasks.executors.progress import Progress
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources import parquet
from pca_tasks.sources.chunks import Chunk, typed_chunk
from pca_tasks.sources.columns import Survey
from pca_tasks.sources.exclusion import Exclusion
from pca_tasks.sources.files import File
from pca_tasks.sources.fingerprints import fingerprint_of
from pca_tasks.sources.inputs import Input, Memory
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.numbers import Notation
from pca_tasks.sources.parsing import error_in_lines, file_chunks
from pca_tasks.sources.splits import Split, TableSplit
from pca_tasks.sources.spool import Spool
from pca_tasks.sources.streams import as_stream, reading_whole, stream_tables
from pca_tasks.sources.tables import Frame, MatrixSplit, as_frame, as_matrix, is_instance
from pca_tasks.sources.text.cells import NulBytes
from pca_tasks.sources.text.delimited import nul_error, total_error
from pca_tasks.sources.text.lines import Lines

_FRAME_SPLIT_CELLS = 4_000_000
_LOCAL_FILES_AT_ONCE = 32

_Work = tuple[Input, Callable[[], Chunk]]


class _Spooled(NamedTuple):
    item: Input
    chunk: Chunk
    split: Split | None
    withheld: set[str]


class Opener:
    def __init__(self, settings: Settings, exclusion: Exclusion, memory: Memory | None, requests: Threads) -> None:
        self._settings, self._exclusion, self._memory, self._requests = settings, exclusion, memory, requests
        self._threads = Threads(settings.workers or granted_cores())
        self._spool = Spool(settings.spool, in_process=settings.executor == "threads")
        self._topic = repr(settings.parsing)
        self.notation = Notation(settings.decimal, MissingValues.of(settings.na_values))

    def open_files(self, files: Sequence[File]) -> list[Input]:
        """Each file's columns and rows: from memory, from its footer, or by parsing it."""
        inputs = [Input(self._exclusion.masked(str(file.location)), file, _fingerprint(file)) for file in files]
        if self._requests.workers > 1 or self._memory:
            list(self._requests.map(self._open_file, inputs))
        else:
            groups = (inputs[at : at + _LOCAL_FILES_AT_ONCE] for at in range(0, len(inputs), _LOCAL_FILES_AT_ONCE))
            list(self._threads.map(lambda group: list(map(self._open_file, group)), groups))
        unknown = [item for item in inputs if item.splits == [] and not item.is_parquet]
        self._parse(unknown, lambda _: frozenset())
        if self._memory:
            for item in inputs:
                if item.splits is not None:
                    item.remember(self._memory, self._topic)
        return inputs

    def open_object(self, source: Any) -> Input:
        """An array, a table or a stream."""
        if isinstance(source, np.ndarray | list | tuple):
            return _open_array(as_matrix(source))
        name = f"<{type(source).__name__}>"
        if (frame := as_frame(source)) is not None:
            return self._open_frame(source, frame, name)
        with reading_whole(source, name):
            stream = as_stream(source)
            if stream is not None:
                return self._spool_stream(stream, name)
        raise PCAError(
            f"Cannot read rows from {type(source).__name__}. Pass a path, a pandas, Polars or Arrow "
            "table, a 2-D array or an Arrow stream."
        )

    def prepare(self, inputs: Sequence[Input], as_text: Callable[[Input], frozenset[str]]) -> None:
        """Give splits to inputs that were only recalled, and parse again where numbers must be text after all."""
        for item in inputs:
            if item.splits is None and item.file and item.is_parquet:
                item.splits = list(parquet.describe(item.file, parquet.read_footer(item.file))[1])
        self._parse(
            [item for item in inputs if item.splits is None or (item.converted and item.converted & as_text(item))],
            as_text,
        )

    def _open_frame(self, source: Any, frame: Frame, name: str) -> Input:
        step = max(_FRAME_SPLIT_CELLS // max(len(frame.columns), 1), 1_024)
        if self._settings.executor == "threads":
            item = Input(name, surveys=[Survey(name, frame.rows, frame.schema, frame.tallies(self.notation))])
            item.splits = [frame.slice(start, step) for start in range(0, frame.rows, step)]
        else:  # workers elsewhere cannot see this memory
            item = self._spool_stream(frame.read(list(frame.columns), step), name)
        item.index = frame.index
        if isinstance(source, pa.Table):
            item.take_index(source.schema)
        if is_instance(source, "pandas", "DataFrame"):
            item.held, item.fingerprint = source, fingerprint_of(frame, list(frame.columns))
        return item

    def _open_file(self, item: Input) -> None:
        file, footer, table = item.file, b"", None
        assert file is not None
        if item.is_parquet:
            if file.stat.size <= parquet.SMALL_FILE_BYTES and self._spool.has_room and not self._memory:
                footer, table = parquet.read_small(file, self._spool.reserve)
            else:
                footer = parquet.read_footer(file)
            item.fingerprint = f"{item.fingerprint}-{zlib.crc32(footer):08x}"
        if self._memory and item.recall(self._memory, self._topic):
            return
        item.splits = []
        if item.is_parquet:
            schema, splits = parquet.describe(file, footer) if table is None else (table.schema, [TableSplit(table)])
            item.splits = list(splits)
            item.add_survey(Survey(item.name, sum(split.rows for split in splits), schema))
            item.take_index(schema)
            item.is_scores = parquet.OUR_MARK in (schema.metadata or {})

    def _parse(self, inputs: Sequence[Input], as_text: Callable[[Input], frozenset[str]]) -> None:
        def work() -> Iterator[_Work]:
            progress = Progress("Parsing", len(inputs))
            for item in inputs:
                assert item.file is not None
                item.start_parsing()
                for make_chunk in file_chunks(item.file, item.name, self._settings, self.notation, as_text(item)):
                    yield item, make_chunk
                progress.advance(1)

        if inputs:
            self._spool_all(work())

    def _spool_stream(self, batches: Iterable[pa.RecordBatch], name: str) -> Input:
        item = Input(name, splits=[])
        try:
            self._spool_all(
                (item, partial(typed_chunk, table, self.notation)) for table in stream_tables(batches, name)
            )
        except (OSError, pa.ArrowException) as error:
            raise PCAError(f"The stream {name} broke off with {type(error).__name__}.") from error
        return item

    def _spool_all(self, work: Iterator[_Work]) -> None:
        """This thread reads the chunks in order, and the others convert and store them."""
        for _, of_one_input in groupby(self._threads.map(self._spool_chunk, work), lambda done: done.item.name):
            sums = None
            for item, chunk, split, withheld in of_one_input:
                item.add_chunk(chunk, split)
                item.withheld |= withheld
                if chunk.sums is not None:
                    sums = chunk.sums if sums is None else sums + chunk.sums
            if sums is not None and not self._settings.every_row_is_data and (place := sums.total_row()):
                raise self._error_in(item, partial(total_error, first_data_line=item.first_data_line, place=place))

    def _spool_chunk(self, work: _Work) -> _Spooled:
        item, make_chunk = work
        try:
            chunk = make_chunk()
        except NulBytes:
            raise self._error_in(item, nul_error) from None
        table = chunk.table
        if not table.num_rows:
            return _Spooled(item, chunk, None, set())
        excluded = self._exclusion.among(table.column_names)
        withheld = excluded - self._exclusion.needs.among(table.column_names) if excluded else excluded
        for name in withheld:
            table = table.set_column(table.schema.get_field_index(name), name, pa.nulls(len(table)))
        return _Spooled(item, chunk, self._spool.put(table, secret=excluded != withheld), withheld)

    def _error_in(self, item: Input, describe: Callable[[Lines], PCAError]) -> PCAError:
        assert item.file is not None
        return error_in_lines(item.file, item.name, self._settings, describe)


def _fingerprint(file: File) -> str:
    # Where nothing would show a change, the file must count as changed every time.
    return f"{file.stat.size}-{file.stat.version or secrets.token_hex(8)}"


def _open_array(matrix: np.ndarray) -> Input:
    item = Input("<array>", fingerprint=fingerprint_of(matrix, []), held=matrix)
    kind = pa.from_numpy_dtype(matrix.dtype)
    item.add_survey(Survey(item.name, len(matrix), pa.schema([(f"x{j}", kind) for j in range(matrix.shape[1])])))
    step = max(_FRAME_SPLIT_CELLS // max(matrix.shape[1], 1), 256)
    item.splits = [MatrixSplit(matrix[start : start + step]) for start in range(0, len(matrix), step)]
    return item
