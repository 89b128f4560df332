"""JSON Lines, in blocks that are typed one by one, so that a late surprise costs only its own row."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from pca_tasks.errors import PCAError
from pca_tasks.sources.columns import check_names
from pca_tasks.sources.delimited import wrong_encoding
from pca_tasks.sources.spool import Chunk
from pca_tasks.sources.tables import array_of_cells, text_tallies

_BLOCK_CHARACTERS = 1 << 23
MAX_LINE_CHARACTERS = 1 << 25


@dataclass(frozen=True)
class JsonChunk:
    text: str
    file: str
    first_line: int

    def __call__(self) -> Chunk:
        try:
            table = self._read_with_arrow()
        except pa.ArrowException:  # a key changes type, or a line is broken
            table = None
        if table is None or any(map(_may_be_rounded, table.columns)):
            table = self._read_line_by_line()
        check_names(table.column_names, self.file)
        return Chunk(table, text_tallies(table))

    def _read_with_arrow(self) -> pa.Table:
        data = self.text.encode()
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
        # Arrow turns text that looks like a time into one, and drops its zone.
        times = pa.schema([(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)])
        if len(times):
            as_text = pyarrow.json.ParseOptions(explicit_schema=times)
            table = pyarrow.json.read_json(pa.BufferReader(data), options, as_text).select(table.column_names)
        return table

    def _read_line_by_line(self) -> pa.Table:
        rows = []
        for number, line in enumerate(self.text.split("\n"), self.first_line):
            if not line.strip():
                continue
            try:
                row = json.loads(line, object_pairs_hook=self._unique_keys)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise PCAError(f"Line {number:,} of {self.file} is not a JSON object. JSON Lines has one a line.")
            rows.append(row)
        names = dict.fromkeys(name for row in rows for name in row)
        check_names(list(names), self.file)
        return pa.table({name: array_of_cells([row.get(name) for row in rows]) for name in names})

    def _unique_keys(self, pairs: list[tuple[str, object]]) -> dict[str, object]:
        check_names([key for key, _ in pairs], self.file)
        return dict(pairs)


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """Arrow reads whole numbers past int64, such as 64-bit hashes, as floats."""
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**63


def jsonl_chunks(path: str, name: str, compression: str | None, encoding: str) -> Iterator[JsonChunk]:
    line = 1
    stream = pa.input_stream(path, compression=compression)
    try:
        with io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding) as text:
            while block := text.read(_BLOCK_CHARACTERS):
                rest = text.readline(MAX_LINE_CHARACTERS)
                if len(rest) == MAX_LINE_CHARACTERS:
                    raise PCAError(f"{name} has a line above the limit of {MAX_LINE_CHARACTERS >> 20} MB.")
                block += rest
                if not block.isspace():
                    yield JsonChunk(block, name, line)
                line += block.count("\n")
    except UnicodeError:
        raise wrong_encoding(name, encoding) from None
