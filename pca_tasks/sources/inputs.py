"""Opens each file, table or stream of a source, far enough to know its columns and its rows."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.executors.progress import Progress
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources.columns import Survey, check_names, pandas_index
from pca_tasks.sources.listing import File
from pca_tasks.sources.numbers import Tally
from pca_tasks.sources.parquet import read_footer
from pca_tasks.sources.splits import Split
from pca_tasks.sources.spool import Chunk, Spool
from pca_tasks.sources.tables import Frame, stream_tables, text_tallies

_FRAME_SPLIT_CELLS = 4_000_000


@dataclass
class Input:
    """One file, table or stream."""

    name: str
    file: File | None = None
    fingerprint: str | None = None
    surveys: list[Survey] = field(default_factory=list)
    splits: list[tuple[Split, str | None]] | None = None  # with their decimal marks; None until parsed
    converted: frozenset[str] = frozenset()
    index: Sequence[str] = ()
    array: np.ndarray | None = None  # one that its owner can still change

    @property
    def rows(self) -> int:
        return sum(survey.rows for survey in self.surveys)

    @property
    def needs_parsing(self) -> bool:
        return self.file is not None and self.file.format != "parquet"

    def surveys_as_json(self) -> list[dict[str, Any]]:
        return [
            {
                "rows": survey.rows,
                "schema": base64.b64encode(survey.schema.serialize()).decode(),
                "tallies": survey.tallies,
                "untyped": survey.untyped,
            }
            for survey in self.surveys
        ]

    def restore_surveys(self, saved: list[dict[str, Any]]) -> None:
        for entry in saved:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(entry["schema"])))
            tallies = {name: Tally(*counts) for name, counts in entry["tallies"].items()}
            self.surveys.append(Survey(self.name, entry["rows"], schema, tallies, entry["untyped"]))


def open_file(file: File) -> Input:
    """Parquet is known from its footer. Any other format has yet to be parsed."""
    name, fingerprint = str(file.location), f"{file.stat.size}-{file.stat.version}"
    if file.format != "parquet":
        return Input(name, file, fingerprint)
    footer = read_footer(file)
    check_names(footer.schema.names, name)
    survey = Survey(name, sum(split.rows for split in footer.splits), footer.schema)
    return Input(
        name, file, f"{fingerprint}-{footer.checksum:08x}", [survey], [(s, None) for s in footer.splits]
    )


def open_frame(frame: Frame, source: Any) -> Input:
    name = f"<{type(source).__name__}>"
    step = max(_FRAME_SPLIT_CELLS // max(len(frame.columns), 1), 1_024)
    splits: list[tuple[Split, str | None]] = [
        (frame.slice(i, step), None) for i in range(0, frame.rows, step)
    ]
    survey = Survey(name, frame.rows, frame.schema, text_tallies(frame.columns))
    index = pandas_index(source.schema) if isinstance(source, pa.Table) else frame.index
    opened = Input(name, None, None, [survey], splits, index=index)
    if isinstance(source, np.ndarray) and source.dtype.kind in "fiu":
        opened.array, opened.fingerprint = source, array_fingerprint(source)
    return opened


def array_fingerprint(array: np.ndarray) -> str:
    return f"{int(np.asarray(array).view(f'u{min(array.itemsize, 8)}').sum(dtype=np.uint64)):x}"


class Parser:
    """Parses inputs into a spool. One thread reads them in order, and the others convert."""

    def __init__(self, settings: Settings, workers: int) -> None:
        self._settings, self._threads = settings, Threads(workers)
        self._spool = Spool(settings.spool, use_memory=settings.executor == "threads")

    def parse_files(self, inputs: Sequence[Input], as_text: Callable[[Input], frozenset[str]]) -> None:
        progress = Progress("Parsing", len(inputs)) if inputs else None

        def chunks() -> Iterator[tuple[Input, Callable[[], Chunk]]]:
            for item in inputs:
                item.surveys, item.splits, item.converted = [], [], frozenset()
                yield from ((item, chunk) for chunk in self._file_chunks(item, as_text(item)))
                assert progress is not None
                progress.advance(1)

        self._spool_all(chunks())

    def parse_stream(self, batches: Iterable[pa.RecordBatch], name: str) -> Input:
        item = Input(name, splits=[])
        try:
            self._spool_all((item, partial(_typed_chunk, table)) for table in stream_tables(batches, name))
        except (OSError, pa.ArrowException) as error:
            raise PCAError(f"The stream {name} broke off with {type(error).__name__}.") from error
        return item

    def _spool_all(self, chunks: Iterator[tuple[Input, Callable[[], Chunk]]]) -> None:
        def spool(
            job: tuple[Input, Callable[[], Chunk]],
        ) -> tuple[Input, Survey, Split, str | None, frozenset[str]]:
            item, chunk = job[0], job[1]()
            untyped = item.file is not None and item.file.format in ("csv", "workbook")
            survey = Survey(item.name, chunk.table.num_rows, chunk.table.schema, chunk.tallies, untyped)
            return item, survey, self._spool.put(chunk.table), chunk.decimal, chunk.converted

        for item, survey, split, decimal, converted in self._threads.map(spool, chunks):
            if survey.rows and item.splits is not None:
                item.splits.append((split, decimal))
                item.converted |= converted
                _add_survey(item.surveys, survey)

    def _file_chunks(self, item: Input, as_text: frozenset[str]) -> Iterator[Callable[[], Chunk]]:
        from pca_tasks.sources.delimited import csv_chunks, workbook_chunks
        from pca_tasks.sources.jsonl import jsonl_chunks

        file, settings = item.file, self._settings
        assert file is not None
        if not file.stat.size and file.location.is_local:
            raise PCAError(f"{item.name} is empty.")
        if file.suffix in (".zip", ".xz", ".7z", ".tar", ".rar"):
            raise PCAError(
                f"{item.name} is an archive. Unpack it, or compress it as .gz, .bz2, .zst or .lz4."
            )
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


def _typed_chunk(table: pa.Table) -> Chunk:
    return Chunk(table, text_tallies(table))


def _ipc_tables(path: str, name: str) -> Iterator[pa.Table]:
    try:
        with pa.OSFile(path) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield from stream_tables(map(reader.get_batch, range(reader.num_record_batches)), name)
            else:
                file.seek(0)
                yield from stream_tables(pa.ipc.open_stream(file), name)
    except pa.ArrowInvalid:
        raise PCAError(f"{name} is not a whole Arrow file: it is cut short or damaged.") from None


def _add_survey(surveys: list[Survey], new: Survey) -> None:
    """Chunks of one schema share one survey, so a long file's takes no more room than a short one's."""
    for position, old in enumerate(surveys):
        if old.schema.equals(new.schema):
            tallies = {name: tally.plus(new.tallies[name]) for name, tally in old.tallies.items()}
            surveys[position] = Survey(old.name, old.rows + new.rows, old.schema, tallies, old.untyped)
            return
    check_names(new.schema.names, new.name)
    surveys.append(new)
