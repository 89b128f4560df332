"""Delimited text as chunks of cells, and the errors that name a line of it."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.csv

from pca_tasks.errors import PCAError
from pca_tasks.sources import MAX_CELL_BYTES
from pca_tasks.sources.chunks import TITLE_LINES, Chunk
from pca_tasks.sources.columns import check_names
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.text import too_long, wrong_encoding
from pca_tasks.sources.text.cells import TextChunk
from pca_tasks.sources.text.dialect import Dialect, sniff
from pca_tasks.sources.text.lines import MAX_LINE_CHARACTERS, Lines, Utf8Stream, has_cells
from pca_tasks.sources.text.rows import single_spaced

_BLOCK_BYTES = 2 * MAX_CELL_BYTES  # a row must fit in one
_BLOCKS_PER_CHUNK = 6


def delimited_chunks(lines: Lines, as_text: frozenset[str]) -> Iterator[Callable[[], Chunk]]:
    """The work of typing each chunk. Columns in `as_text` stay as they were written."""
    first_lines, is_whole = lines.head()
    if any("\0" in line for line in first_lines):
        raise nul_error(lines)
    dialect = sniff(first_lines, lines)
    names = [cell or f"Unnamed: {position}" for position, cell in enumerate(dialect.names)]
    check_names(names, lines.name)
    yield partial(_about_the_header, dialect)
    if is_whole and not any(line.strip() for line in first_lines[dialect.lines_before_data :]):
        return
    usual_line = sum(map(len, first_lines)) // max(sum(map(has_cells, first_lines)), 1)
    block_bytes = min(max(_BLOCK_BYTES, 64 * usual_line), MAX_LINE_CHARACTERS)
    missing = MissingValues.of(lines.settings.na_values)
    for cells, short_empty_rows in _Parser(lines, dialect).tables(names, block_bytes):
        yield TextChunk(cells, lines.name, dialect, missing, as_text, short_empty_rows)


def nul_error(lines: Lines) -> PCAError:
    first_lines, _ = lines.head()
    start = "".join(first_lines[:1])[:40]
    if set(start[::2]) == {"\0"} != set(start) or set(start[1::2]) == {"\0"} != set(start):
        return wrong_encoding(lines.name, lines.settings.encoding)  # as UTF-16 has them, between its letters
    line = lines.first_where(lambda text: "\0" in text)
    return PCAError(
        f"{lines.name} has NUL bytes on line {line:,}, as a crash leaves in a log. Rows may be lost there. "
        f"To read the rest, set {lines.skipping(line)}."
    )


def total_error(lines: Lines, first_data_line: int, place: int) -> PCAError:
    """For the row of data at this place: from 1 at the start, or from -1 at the end."""
    if place < 0:
        line = lines.from_end(-place)
    else:
        line = first_data_line + place - 1
    return PCAError(
        f"The {'last' if place < 0 else 'first'} row of {lines.name}, line {line:,}, is a total row: its numbers are "
        f"the sums of the others. Set {lines.skipping(line)}, or skip_lines=0 if it is data."
    )


def _about_the_header(dialect: Dialect) -> Chunk:
    remarks: tuple[str, ...] = ()
    if dialect.has_numbers_for_names:
        line = dialect.lines_before_data
        remarks = (f'the numbers on line {line} were taken for names. If they are data, set header_line="none"',)
    return Chunk(
        pa.table({}),
        passed_over=Counter({TITLE_LINES: dialect.title_lines}),
        remarks=remarks,
        first_data_line=dialect.first_data_line,
    )


class _Parser:
    """Splits the lines under the header into cells, with Arrow."""

    def __init__(self, lines: Lines, dialect: Dialect) -> None:
        if dialect.separator.aligned:
            every_line = lines.every_line
            lines = replace(lines, every_line=lambda: map(single_spaced, every_line()), open_bytes=None)
        self._lines, self._delimiter = lines, dialect.separator.character
        self._lines_before = dialect.lines_before_data
        skipped = set(lines.settings.skip_lines or ())
        while self._lines_before + 1 in skipped:
            self._lines_before += 1
        self._skips_later = any(line < 0 or line > self._lines_before for line in skipped)
        self._ragged: Any = None
        self._rows_skipped = 0
        self._short_empty_rows: deque[int] = deque()  # the parsed rows before each

    def tables(self, names: list[str], block_bytes: int) -> Iterator[tuple[pa.Table, list[int]]]:
        """Each chunk's cells, and the places in it of empty rows of another width."""
        batches: list[pa.RecordBatch] = []
        start = 0
        for batch in self._batches(names, block_bytes):
            if len(batches) == _BLOCKS_PER_CHUNK:
                table, places = pa.Table.from_batches(batches), []
                while self._short_empty_rows and self._short_empty_rows[0] < start + len(table):
                    places.append(self._short_empty_rows.popleft() - start)
                yield table, places
                batches, start = [], start + len(table)
            batches.append(batch)
        schema = pa.schema([(name, pa.string()) for name in names])
        yield pa.Table.from_batches(batches, schema), [place - start for place in self._short_empty_rows]

    def _batches(self, names: list[str], block_bytes: int) -> Iterator[pa.RecordBatch]:
        lines = self._lines
        if lines.open_bytes is None or self._skips_later:
            stream, encoding = Utf8Stream(lines.blocks()), "utf-8"
        else:
            stream, encoding = lines.open_bytes(), lines.settings.encoding
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=block_bytes,
            column_names=names,
            skip_rows=self._lines_before,
            encoding=encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=self._on_ragged_row
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        try:
            yield from pyarrow.csv.open_csv(stream, reading, parsing, converting)
        except UnicodeError:
            raise wrong_encoding(lines.name, encoding) from None
        except pa.ArrowInvalid as error:  # its message quotes cells, so it goes no further
            if self._ragged is not None:
                raise self._ragged_error() from None
            if "UTF8" in str(error):
                raise wrong_encoding(lines.name, encoding) from None
            raise too_long(lines.name) from None

    def _on_ragged_row(self, row: Any) -> str:
        if row.text.strip(f' \t"{self._delimiter}\x1a'):
            self._ragged = row
            return "error"
        if row.actual_columns > 1:  # a line of spaces is no row at all
            self._short_empty_rows.append(row.number - 1 - self._lines_before - self._rows_skipped)
        self._rows_skipped += 1
        return "skip"

    def _ragged_error(self) -> PCAError:
        lines, row = self._lines, self._ragged
        if "\0" in row.text:
            return nul_error(lines)
        # Arrow counts rows, which blank lines and cells of several lines put out of step with the lines.
        start = row.text.partition("\n")[0].rstrip("\r")
        line = lines.first_where(lambda text: text.partition("\n")[0].rstrip("\r") == start) or row.number
        return PCAError(
            f"Line {line:,} of {lines.name} has {row.actual_columns} cells, but the header has {row.expected_columns}. "
            f"Look for a stray quote or separator, or a file cut short. If it is a footer, set {lines.skipping(line)}."
        )
