"""CSV, TSV and workbooks, as chunks of text cells whose numbers are then read column by column."""

import codecs
import csv
import datetime as dt
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pca_tasks.errors import PCAError, import_extra, quoted
from pca_tasks.settings import Settings
from pca_tasks.sources import MAX_CELL_BYTES
from pca_tasks.sources.columns import check_names
from pca_tasks.sources.dialect import Dialect, sniff, too_long
from pca_tasks.sources.numbers import Tally, parse_numbers
from pca_tasks.sources.owner import new_mark
from pca_tasks.sources.spool import Chunk

_HEAD_BYTES, _MAX_HEAD_BYTES = 1 << 16, 1 << 25
_BLOCK_BYTES = 2 * MAX_CELL_BYTES  # a row must fit in one
_BLOCKS_PER_CHUNK = 6
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class TextChunk:
    """Rows still as text. Reading their numbers is most of the work, so worker threads do it."""

    cells: pa.Table
    file: str
    dialect: Dialect
    as_text: frozenset[str]
    is_last: bool

    def __call__(self) -> Chunk:
        cells = _without_blank_rows(self.cells)
        columns, tallies, converted = {}, {}, set()
        for name, chunked in zip(cells.column_names, cells.columns, strict=True):
            text = chunked.combine_chunks()
            values, _, tallies[name] = parse_numbers(text, self.dialect.decimal)
            if tallies[name].is_numeric and not tallies[name].words and name not in self.as_text:
                columns[name] = values
                converted.add(name)
            elif text.null_count < len(text) or not name.startswith("Unnamed: "):
                columns[name] = self._checked_text(text, name, tallies[name])
        table = pa.table(columns) if columns else cells.select([])
        return Chunk(table, {name: tallies[name] for name in columns}, self.dialect.decimal, frozenset(converted))

    def _checked_text(self, text: pa.Array, name: str, tally: Tally) -> pa.Array:
        if text.null_count == len(text):
            return pa.nulls(len(text))
        if pc.max(pc.binary_length(text)).as_py() > MAX_CELL_BYTES:
            raise too_long(f"Column {name!r} of {self.file}")
        if tally.words and sum(self.dialect.numeric) and pc.any(pc.match_substring(text, "\n")).as_py():
            mark = f"\\x{ord(self.dialect.delimiter):02x}"
            row = mark.join(r"[-+\d.,eE ]+" if n else rf"[^{mark}\n]*" for n in self.dialect.numeric[:200])
            if len(self.dialect.numeric) > 1 and pc.any(pc.match_substring_regex(text, rf"\n{row}")).as_py():
                raise PCAError(f"A quote in column {name!r} of {self.file} is never closed, and swallows rows.")
        text = pc.utf8_trim_whitespace(text)
        last = text[-1].as_py() or ""
        if self.is_last and _TOTAL.fullmatch(last) and pc.index(text, last).as_py() == len(text) - 1:
            raise PCAError(f"The last row of {self.file} is a total, which would be analysed as data. Remove it.")
        return text


def csv_chunks(
    path: str, name: str, compression: str | None, settings: Settings, as_text: frozenset[str]
) -> Iterator[TextChunk]:
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        if not row.text.strip(f' \t"{dialect.delimiter}\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        head, whole = _head(path, name, compression, settings.encoding)
        dialect = sniff(head, name, settings.delimiter, settings.decimal)
        names = [cell or f"Unnamed: {i}" for i, cell in enumerate(dialect.names)]
        check_names(names, name)
        lines = len(re.findall(r"\r\n?|\n", head.rstrip())) + 1
        if whole and lines <= dialect.skip_lines:
            return
        reader = pyarrow.csv.open_csv(
            pa.input_stream(path, compression=compression),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=min(max(_BLOCK_BYTES, 64 * len(head) // lines), _MAX_HEAD_BYTES),
                column_names=names,
                skip_rows=dialect.skip_lines,
                encoding=settings.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        batches: list[pa.RecordBatch] = []
        for batch in reader:
            if len(batches) == _BLOCKS_PER_CHUNK:
                yield TextChunk(pa.Table.from_batches(batches), name, dialect, as_text, is_last=False)
                batches = []
            batches.append(batch)
        if batches:
            yield TextChunk(pa.Table.from_batches(batches), name, dialect, as_text, is_last=True)
    except UnicodeError:
        raise wrong_encoding(name, settings.encoding) from None
    except pa.ArrowInvalid as error:  # its message quotes cells, so it goes no further
        if ragged:
            row = ragged[0]
            raise PCAError(
                f"Line {row.number:,} of {name} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}. Look for a footer, a stray quote or separator, or a file cut short."
            ) from None
        raise (wrong_encoding(name, settings.encoding) if "UTF8" in str(error) else too_long(name)) from None


def workbook_chunks(path: str, name: str, settings: Settings, as_text: frozenset[str]) -> Iterator[TextChunk]:
    """A sheet has the titles, blank rows and stray words that a CSV file has, so it is read as one."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with open(path, "rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        sheets, wanted = book.sheet_names, settings.sheet or "0"
        if wanted not in sheets and not (wanted.isdecimal() and int(wanted) < len(sheets)):
            raise PCAError(f"{name} has no sheet {wanted!r}. Set sheet to one of {quoted(sheets)}.")
        sheet = wanted if settings.sheet in sheets else sheets[int(wanted)]
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
    except calamine.CalamineError:
        raise PCAError(f"{name} is not a workbook that can be read. It may be damaged or locked.") from None
    decimal = settings.decimal or "."  # for numbers that were typed as text
    with tempfile.TemporaryDirectory(prefix=f".{new_mark()}") as folder:
        text_path = os.path.join(folder, "sheet.csv")
        with open(text_path, "w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows([_cell_text(cell, decimal) for cell in row] for row in rows)
        del rows
        yield from csv_chunks(text_path, name, None, Settings(delimiter=",", decimal=decimal), as_text)


def wrong_encoding(name: str, encoding: str) -> PCAError:
    return PCAError(f'{name} is not {encoding} text. Set encoding, for example to "cp1252" or "utf-16".')


def _cell_text(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else repr(cell).replace(".", decimal)
    return cell.isoformat() if isinstance(cell, dt.date) else cell


def _head(path: str, name: str, compression: str | None, encoding: str) -> tuple[str, bool]:
    """The first lines, and whether they are the whole file."""
    decoder = codecs.getincrementaldecoder(encoding)()
    head, size = "", _HEAD_BYTES
    with pa.input_stream(path, compression=compression) as stream:
        while data := stream.read(size):
            head += decoder.decode(data)
            if "\0" in head:
                raise wrong_encoding(name, encoding)
            end = max(head.rfind("\n"), head.rfind("\r"))
            if len(data) == size and (max(head.count("\n"), head.count("\r")) > 20 or size > _MAX_HEAD_BYTES):
                if end < 0:
                    raise too_long(name)
                return head[: end + 1].removeprefix("\ufeff"), False
            size *= 2
    return head.removeprefix("\ufeff"), True


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    """Spreadsheets save an empty row as a line of separators."""
    blank = None
    for column in cells.columns:
        if not column.null_count:
            return cells
        blank = column.is_null() if blank is None else pc.and_(blank, column.is_null())
    return cells.filter(pc.invert(blank))
