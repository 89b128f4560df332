"""A sheet of a workbook as lines of text, since it has the titles, blank rows and stray words that a CSV file has."""

import csv
import datetime as dt
import io
from typing import Any

import pyarrow as pa

from pca_tasks.errors import PCAError, import_extra, quoted
from pca_tasks.settings import Settings
from pca_tasks.sources.text.lines import Blocks, Lines

_BLOCK_ROWS = 1_000


def sheet_lines(file: pa.NativeFile, name: str, settings: Settings) -> tuple[Lines, tuple[str, ...]]:
    """A line for each row of the sheet, and a remark on the sheets that were not chosen."""
    calamine = import_extra("python_calamine", "excel")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheet = _chosen_sheet(book, calamine, name, settings.sheet)
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
            skip_empty_area=False, preserve_errors=True
        )
    except calamine.CalamineError:
        raise PCAError(f"{name} is not a workbook that can be read. It may be damaged or locked.") from None
    decimal = settings.decimal or "."  # for numbers that were typed as text

    def text_of(cell: object) -> object:
        if isinstance(cell, float):
            if cell.is_integer() and abs(cell) < 2**53:
                return int(cell)
            return repr(cell).replace(".", decimal)
        if isinstance(cell, calamine.CellError):
            return cell.value
        if isinstance(cell, dt.date):
            return cell.isoformat()
        return cell

    def blocks() -> Blocks:
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = _Block()
            csv.writer(block).writerows(map(text_of, row) for row in rows[start : start + _BLOCK_ROWS])
            yield block

    others = [other for other in book.sheet_names if other != sheet]
    remarks: tuple[str, ...] = ()
    if others and not settings.sheet:
        remarks = (f"read the sheet {quoted([sheet])}, and not {quoted(others, 3)}",)
    return Lines(name, settings.replace({"delimiter": ",", "decimal": decimal, "encoding": "utf-8"}), blocks), remarks


class _Block(list[str]):
    write = list.append  # the csv module writes a row at a time


def _chosen_sheet(book: Any, calamine: Any, name: str, wanted: str | None) -> str:
    names = book.sheet_names
    if wanted is None:
        for sheet in book.sheets_metadata:
            if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                return sheet.name
        raise PCAError(f"{name} has no visible sheet of cells. Set sheet to one of {quoted(names)}.")
    if wanted in names:
        return wanted
    if wanted.isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise PCAError(f"{name} has no sheet {wanted!r}. Set sheet to one of {quoted(names)}.")
