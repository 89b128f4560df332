"""Rejected rows as they came, with their file, their row number and every reason."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pca_tasks.contract import Verdict
from pca_tasks.sources.splits import Batch

_ADDED = pa.schema([("pca_file", pa.string()), ("pca_row", pa.int64()), ("pca_reason", pa.string())])


def rejected_schema(written: Sequence[pa.Field]) -> pa.Schema:
    """Rows rejected for a second time keep their first file, row and reason under other names."""
    taken = {field.name for field in written}

    def free_name(name: str) -> str:
        while name in _ADDED.names or (name.startswith("source_") and name in taken):
            name = f"source_{name}"
        return name

    fields = [field.with_name(free_name(field.name)) if field.name in _ADDED.names else field for field in written]
    return pa.schema([*map(_of_any_length, fields), *_ADDED])


def _of_any_length(field: pa.Field) -> pa.Field:
    """A missing vector is often why a row is here, and Arrow before 26 cannot read that back in a fixed size."""
    if pa.types.is_fixed_size_list(field.type):
        return field.with_type(pa.list_(field.type.value_field))
    return field


def rejected_rows(batch: Batch, verdict: Verdict, written: Sequence[pa.Field], schema: pa.Schema) -> pa.RecordBatch:
    failed = np.array(list(verdict.values()))
    rows = np.flatnonzero(failed.any(axis=0))
    # Rows share few combinations of reasons, so each is spelt out once.
    packed = np.ascontiguousarray(np.packbits(failed[:, rows], axis=0).T)
    _, first, which = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    texts = [str(failure) for failure in verdict]
    reasons = ["; ".join(sorted(texts[i] for i in np.flatnonzero(failed[:, row]))) for row in rows[first]]

    positions = pa.array(rows)
    columns = [batch.conformed(_of_any_length(field), positions) for field in written]
    files = batch.by_span([span.origin.name for span in batch.spans], rows)
    added = [files, pa.array(batch.row_numbers()[rows]), pa.array(reasons).take(which)]
    return pa.RecordBatch.from_arrays([*columns, *added], schema=schema)
