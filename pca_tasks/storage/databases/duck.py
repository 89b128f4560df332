"""DuckDB: a database file, and the engine that runs a query over other sources."""

import datetime as dt
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.executors.cores import granted_cores
from pca_tasks.storage.databases.address import Address
from pca_tasks.storage.databases.database import CELLS_AT_ONCE, Database
from pca_tasks.storage.databases.text import identifier
from pca_tasks.storage.shapes import Family, families_of, with_types

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Its default is most of the machine. Above this, sorting and grouping spill to disk.
_MEGABYTES_FOR_A_THREAD = 128
_LEAST_MEGABYTES = 256


class DuckDB(Database):
    def __init__(self, address: Address, cleanup: ExitStack, *, writing: bool) -> None:
        import duckdb

        self.address = address
        if writing:
            os.makedirs(os.path.dirname(address.path), exist_ok=True)
        try:
            limit = memory_limit(granted_cores())
            connection = duckdb.connect(address.path, read_only=not writing, config={"memory_limit": limit})
        except duckdb.ConnectionException:  # this process has it open, with its own settings
            connection = duckdb.connect(address.path)
        self._connection = cleanup.enter_context(connection)
        if writing:
            connection.execute("BEGIN")
        else:
            connection.execute("BEGIN TRANSACTION READ ONLY")

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        return selected(self._connection, query)

    def columns(self) -> dict[str, Family] | None:
        *within, name = self.address.table
        found = self._connection.execute(
            "FROM information_schema.tables WHERE table_catalog = current_database() "
            "AND lower(table_schema) = lower(coalesce(?, current_schema())) AND lower(table_name) = lower(?)",
            [next(iter(within), None), name],
        )
        if not found.fetchall():
            return None
        schema = self._connection.sql(f"FROM {self.table} LIMIT 0").to_arrow_table().schema
        return families_of(schema)

    def create(self, schema: pa.Schema) -> None:
        self._connection.register("pca_columns", with_types(schema).empty_table())
        self._connection.execute(f"CREATE TABLE {self.table} AS FROM temp.main.pca_columns")

    def replace(self, rows: pa.RecordBatchReader, date: dt.date) -> None:
        self._connection.execute(self.deletion(date))
        names = ", ".join(map(identifier, rows.schema.names))
        for batch in rows:
            self._connection.register("pca_rows", batch)
            self._connection.execute(f"INSERT INTO {self.table} ({names}) FROM temp.main.pca_rows")

    def commit(self) -> None:
        self._connection.execute("COMMIT")


def memory_limit(threads: int) -> str:
    return f"{max(_MEGABYTES_FOR_A_THREAD * threads, _LEAST_MEGABYTES)}MiB"


def selected(connection: "DuckDBPyConnection", query: str) -> Iterator[pa.RecordBatch]:
    """The result of a query, which must be one that only reads."""
    statements = connection.extract_statements(query)
    # A PIVOT comes as several statements: those that find its columns are made up, and have no text.
    kinds = [statement.type.name for statement in statements if statement.query or statement.type.name != "CREATE"]
    if kinds not in (["SELECT"], ["MULTI"]):
        raise PCAError("query must be one statement that reads rows, such as SELECT or PIVOT.")
    result = connection.sql(query)
    reader: Any = result.to_arrow_reader(max(CELLS_AT_ONCE // len(result.columns), 2_048))
    yield from reader
