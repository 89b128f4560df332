"""Arrow streams, some of which can be read only once."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.sources.columns import check_names
from pca_tasks.sources.splits import size_of
from pca_tasks.sources.tables import is_instance

_CHUNK_BYTES = 1 << 24

# Streams whose reading broke off, by id, each with a way to get it back for as long as it lives.
_spent: dict[int, Callable[[], object]] = {}


def as_stream(source: Any) -> Iterable[pa.RecordBatch] | None:
    """Anything that yields Arrow batches: a DuckDB relation, an ADBC cursor, a dataset, a lazy frame."""
    if is_instance(source, "polars", "LazyFrame"):
        source = source.collect_batches()
    for method in ("to_arrow_reader", "fetch_record_batch", "to_batches"):
        if hasattr(source, method):
            return getattr(source, method)()
    if hasattr(source, "__arrow_c_stream__") and not is_instance(source, "pandas", "Series"):
        return pa.RecordBatchReader.from_stream(source)
    return source if isinstance(source, Iterator) else None


def stream_tables(batches: Iterable[pa.RecordBatch], name: str) -> Iterator[pa.Table]:
    """The stream, in tables of a handy size."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if not isinstance(batch, pa.RecordBatch):
            raise PCAError(f"{name} yields {type(batch).__name__}, not Arrow record batches.")
        if held and (size > _CHUNK_BYTES or batch.schema != held[0].schema):
            yield pa.Table.from_batches(held)
            held, size = [], 0
        if not held:
            check_names(batch.schema.names, name)
        held.append(batch)
        size += size_of(batch)
    if held:
        yield pa.Table.from_batches(held)


@contextmanager
def reading_whole(source: object, name: str) -> Iterator[None]:
    """Refuse a stream whose reading broke off before. A retried task would take the rest of it for all of it."""
    if id(source) in _spent and _spent[id(source)]() is source:
        raise PCAError(
            f"The stream {name} is spent: an earlier try read part of it. "
            "Pass a new one. To retry, make the stream and validate it within one task."
        )
    try:
        yield
    except BaseException:
        if not starts_afresh(source):
            _remember(source)
        raise


def starts_afresh(source: object) -> bool:
    """Whether each reading starts at the first row, as that of a query or a dataset does."""
    if is_instance(source, "polars", "LazyFrame") or is_instance(source, "duckdb", "DuckDBPyRelation"):
        return True
    return is_instance(source, "pyarrow.dataset", "Dataset")


def _remember(source: object) -> None:
    key = id(source)
    try:
        _spent[key] = weakref.ref(source, lambda _: _spent.pop(key, None))
    except TypeError:  # built-in iterators take no weak reference
        _spent[key] = lambda: source
