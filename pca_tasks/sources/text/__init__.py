"""Formats that people write and edit: delimited text, workbooks and JSON."""

from pca_tasks.errors import PCAError
from pca_tasks.sources import MAX_CELL_BYTES


def wrong_encoding(name: str, encoding: str) -> PCAError:
    return PCAError(f'{name} is not {encoding} text. Set encoding, for example to "cp1252" or "utf-16".')


def too_long(name: str) -> PCAError:
    return PCAError(f"{name} has a cell above the limit of {MAX_CELL_BYTES >> 20} MB, or a quote is never closed.")
