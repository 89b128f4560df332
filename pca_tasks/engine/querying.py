"""Runs `query` over a source that is no database. DuckDB sees its rows as the table `source`, and nothing else."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from pca_tasks.engine.typed_cells import TypedColumn
from pca_tasks.errors import PCAError, quoted
from pca_tasks.sources.columns import Column
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.numbers import is_number
from pca_tasks.sources.opening import Opener
from pca_tasks.sources.source import Source
from pca_tasks.sources.splits import Batch
from pca_tasks.sources.units import Reading, Unit
from pca_tasks.storage.databases.connecting import first_line
from pca_tasks.storage.databases.duck import selected
from pca_tasks.storage.databases.text import dated_sql

# DuckDB's other errors may quote a cell.
_OF_THE_TEXT = ("Parser", "Binder", "Catalog", "Permission", "Not implemented")


class QueryResult(Source):
    """It is computed once, into the spool, so that every pass sees the same rows."""

    @staticmethod
    def accepts(given: object) -> bool:
        return isinstance(given, Dataset)

    def __init__(self, given: Dataset, opener: Opener) -> None:
        source = given.source
        self.notes, self.places, self.outside_window = given.notes, source.places, source.outside_window
        self.snapshots = source.snapshots
        if spoilt := [name for name, column in given.columns.items() if column.holds_numbers and column.tally.words]:
            self.notes = [*self.notes, f"In {quoted(spoilt)}, the query saw each cell that is no number as null."]
        self.behind = [replace(item, splits=None, held=None) for item in given.all_inputs]
        name = f"the query over {given.name}"
        self.inputs = [opener.spool_query(partial(_result, _Rows(given, opener), opener), name)]
        given.check_unchanged(given.inputs)


class _Rows:
    """A dataset as an Arrow stream that starts afresh each time, since a PIVOT or a join reads it twice."""

    def __init__(self, dataset: Dataset, opener: Opener) -> None:
        self._opener = opener
        self._columns = [TypedColumn.of(column, dataset, keep_zeros=True) for column in dataset.columns.values()]
        texts = [typed.field.name for typed in self._columns if typed.kind != "numbers"]
        self._pieces = dataset.pieces(dataset.inputs, texts)
        self._schema = pa.schema((typed.field.name, self._one_type(typed, dataset)) for typed in self._columns)
        self.error: PCAError | None = None  # which DuckDB would pass on only as text

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        reading = Reading(tuple(self._schema.names), len(self._schema))
        try:
            for batch in Unit(0, tuple(self._pieces), reading):
                yield self._typed(batch)
        except PCAError as error:
            self.error = error
            raise

    def _typed(self, batch: Batch) -> pa.RecordBatch:
        missing = self._opener.notation.missing
        columns = []
        for typed, field in zip(self._columns, self._schema, strict=True):
            # Whole numbers among fractions may round, as they do in the fit.
            columns.append(typed.cells(batch, missing).cast(field.type, safe=field.type != pa.float64()))
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _one_type(self, typed: TypedColumn, dataset: Dataset) -> pa.DataType:
        """Each batch of text is read on its own, but a stream has one schema."""
        column = dataset.columns[typed.field.name]
        if typed.kind != "numbers":
            return typed.cells(dataset.head([column.name]), self._opener.notation.missing).type
        if _has_fractions(column):
            return pa.float64()
        if is_number(column.type):
            return column.type
        return pa.int64()


def _has_fractions(column: Column) -> bool:
    # Only the first rows of Parquet's text have been looked at.
    return any(map(pa.types.is_floating, column.types)) or (column.has_text and column.label != "partition key")


def _result(rows: _Rows, opener: Opener, megabytes: int) -> Generator[pa.RecordBatch]:
    import duckdb

    settings, threads = opener.settings, opener.threads.workers
    assert settings.query is not None
    with opener.spool.scratch() as scratch:
        config: dict[str, Any] = {
            "threads": threads,
            "memory_limit": f"{megabytes}MiB",
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET TimeZone = ?", [settings.timezone])
            connection.execute("SET enable_external_access = false")
            connection.register("source", rows)
            try:
                yield from selected(connection, dated_sql(settings.query, opener.date))
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                raise rows.error or _failure(error) from None


def _failure(error: Exception) -> PCAError:
    reason = first_line(error)
    if not reason.startswith(_OF_THE_TEXT):
        reason = "a cell or a constant in it does not fit its use or its type."
    return PCAError(f"query cannot be computed: {reason}")
