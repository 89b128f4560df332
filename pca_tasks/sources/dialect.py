"""Finds how a delimited file is laid out: its separator, its header and its decimal mark."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.sources import MAX_CELL_BYTES
from pca_tasks.sources.numbers import MISSING_WORDS, find_decimal

_SEPARATORS = "\t;|,"  # a comma comes last, since it also turns up in numbers and prose
_ROWS = 100
_NUMERIC = re.compile(r"[+\-−]?[\d.,' ]*\d[.,]?([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]  # one for each cell of a row; "" where the header has none
    skip_lines: int  # up to and including the header
    decimal: str | None
    numeric: list[bool]  # for each column, whether the first rows are mostly numbers


class _Row(NamedTuple):
    cells: list[str]
    line: int  # where it ends, from 1
    after_blank: bool


def sniff(head: str, name: str, delimiter: str | None, decimal: str | None) -> Dialect:
    """The dialect of a file that starts with the whole lines `head`."""
    declared = re.match(r'"?sep=(.)"?[,;]*[\r\n]', head, re.IGNORECASE)
    candidates = delimiter or (declared[1] if declared else "".join(s for s in _SEPARATORS if s in head) + "\x1f")
    # The last candidate splits nothing, for a file of one column.
    tables = {separator: _rows(head, name, separator)[1 if declared else 0 :] for separator in candidates}
    delimiter = max(tables, key=lambda separator: _regularity(tables[separator]))
    rows = tables[delimiter]
    if not rows:
        raise PCAError(f"{name} is empty.")

    body = rows[len(rows) // 2 :]
    width = _usual_width(body)
    body = [row for row in body if len(row.cells) == width]
    numeric = [_mostly_numbers([row.cells[j] for row in body]) for j in range(width)]
    header = _find_header(rows, body, numeric, name)
    names = [*header.cells, *[""] * width][:width]
    if any(header.cells[width:]):
        raise PCAError(
            f"The header of {name} has {len(header.cells)} names, but its rows have {width} cells. "
            "Mend the file, or set delimiter."
        )
    if len(header.cells) == width - 1 and any(row.cells[-1] for row in body):
        if numeric[0] and [row.cells[0] for row in body] != [str(row.line - header.line) for row in body]:
            raise PCAError(
                f"The rows of {name} have one more cell than its header. Name every column; "
                "if a comma is both separator and decimal mark, save the file with another delimiter."
            )
        names = ["", *header.cells]  # R writes no name over its row names
    if decimal is None:
        cells = [cell for row in rows if row.line > header.line for cell in row.cells]
        decimal = find_decimal(pa.array(cells, pa.string()))
    return Dialect(delimiter, names, header.line, decimal, numeric)


def too_long(name: str) -> PCAError:
    return PCAError(f"{name} has a cell above the limit of {MAX_CELL_BYTES >> 20} MB, or a quote is never closed.")


def _rows(head: str, name: str, delimiter: str) -> list[_Row]:
    # The csv module has its own limit on cells, for the whole process. Only the layout matters here.
    if len(head) > 100_000:
        head = re.sub(r'([^\t;|,"\r\n]{1000})[^\t;|,"\r\n]+', r"\1", head)
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, after_blank = [], False
    try:
        for cells in islice(reader, _ROWS):
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                rows.append(_Row(stripped, reader.line_num, after_blank))
            after_blank = not any(stripped)
    except csv.Error:
        pass  # a very long cell: the rows before it will do
    if not rows and len(head) > MAX_CELL_BYTES:
        raise too_long(name)
    return rows


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _regularity(rows: list[_Row]) -> tuple[bool, bool, float]:
    """Higher for a separator that gives a header, and rows of one width."""
    if not rows:
        return False, False, 0
    body = rows[len(rows) // 2 :]
    width = _usual_width(body)
    share = sum(len(row.cells) == width for row in body) / len(body)
    first = next(row.cells for row in rows if len(row.cells) >= max(width - 1, min(width, 2)))
    # "1,5" under a one-word header is a decimal comma, not two columns.
    headed = not any(_NUMERIC.fullmatch(cell) for cell in first) or width > 2
    return width > 1 and headed, width == 1, round(share, 1)


def _mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in filled) >= max(len(filled), 1)


def _find_header(rows: list[_Row], body: list[_Row], numeric: list[bool], name: str) -> _Row:
    """The row of names: the one full row above the numbers. Titles and export details are shorter."""
    used = sum(any(row.cells[j] for row in body) for j in range(len(numeric)))
    full = max(used - 1 - used // 4, min(used, 2) - (used == 2 and not rows[0].cells[0]))
    above: list[_Row] = []
    for row in rows:
        if row.cells[0].startswith("#") and len(row.cells) != len(numeric):
            continue
        if _filled(row) < full:
            continue
        under_numbers = [cell for cell, is_numeric in zip(row.cells, numeric, strict=False) if is_numeric]
        numbers = [cell for cell in under_numbers if _NUMERIC.fullmatch(cell)]
        if not above and (2 * len(numbers) <= len(under_numbers) or _is_axis(numbers)):
            above = [row]
        elif numbers or not under_numbers:
            if above or _filled(row) >= used:  # else details such as "Exported,2027"
                break
        elif row.after_blank:
            above = [row]
        elif len({cell.lower() for cell in under_numbers} - set(MISSING_WORDS)) > 1:
            above.append(row)
    if not above:
        raise PCAError(f"{name} has no header: its first row holds numbers. Add a row of column names.")
    most = max(map(_filled, above))
    widest = [row for row in above if _filled(row) == most]
    if len(widest) > 1:
        raise PCAError(
            f"Lines {widest[0].line} and {widest[1].line} of {name} could each be the header. "
            "Remove the title, units or export details, so that one row of names is left."
        )
    return widest[0]


def _filled(row: _Row) -> int:
    return sum(map(bool, row.cells))


def _is_axis(cells: list[str]) -> bool:
    """Whether numbers can be names: pandas' 0, 1, 2, or years, or wavelengths."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = {b - a for a, b in pairwise(values)}
    counts_up = steps == {1} and "." not in "".join(cells) and (values[0] == 0 or values[0] > 1000)
    return counts_up or (len(values) >= 8 and (min(steps) > 0 or max(steps) < 0))
