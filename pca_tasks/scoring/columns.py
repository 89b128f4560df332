"""The columns that scoring adds to a row, as Arrow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pca_tasks.core import Array
from pca_tasks.core.fitted import Diagnosis, Fitted
from pca_tasks.errors import PCAError, quoted
from pca_tasks.sources.tables import arrow_array

LABELS = ("pca_cause", "pca_model")  # handed to the writer as dictionaries, which spares it the hashing

_ALARM_FIELDS = [("pca_t2", pa.float64()), ("pca_spe", pa.float64()), ("pca_outlier", pa.bool_())]
_LABEL_FIELDS = [(name, pa.dictionary(pa.int32(), pa.string())) for name in LABELS]


def scores_schema(carried: Sequence[pa.Field], fitted: Fitted, vector_type: pa.DataType | None) -> pa.Schema:
    """The carried columns, then ours. With a `vector_type` the scores go in one column of that float type."""
    if vector_type is not None:
        scores = [("pc", pa.list_(vector_type, fitted.k))]
    else:
        scores = [(name, pa.float64()) for name in fitted.score_names]
    # Parquet writes a column faster if it has no place for nulls.
    added = pa.schema(
        pa.field(name, kind, nullable=name == "pca_cause") for name, kind in [*scores, *_ALARM_FIELDS, *_LABEL_FIELDS]
    )
    # SQL engines do not tell PC1 from pc1.
    if clashes := [field.name for field in carried if field.name.lower() in added.names]:
        raise PCAError(f"The source's {quoted(clashes)} would clash with the scores. Rename it, or list it in exclude.")
    return pa.schema([*carried, *added])


def score_columns(scores: Array, vector_type: pa.DataType | None) -> list[pa.Array]:
    if vector_type is None:
        return [arrow_array(column) for column in np.ascontiguousarray(scores.T)]
    flat = scores.astype(vector_type.to_pandas_dtype(), order="C", copy=False).ravel()
    return [pa.FixedSizeListArray.from_arrays(arrow_array(flat), scores.shape[1])]


def alarm_columns(found: Diagnosis, feature_names: pa.Array, model_id: str) -> list[pa.Array]:
    """From pca_t2 to pca_model."""
    n = len(found.t2)
    flags = pa.py_buffer(np.packbits(found.outlier, bitorder="little"))
    blamed = pa.Array.from_buffers(pa.int32(), n, [flags, pa.py_buffer(found.cause)])  # null unless flagged
    return [
        arrow_array(found.t2),
        arrow_array(found.spe),
        pa.Array.from_buffers(pa.bool_(), n, [None, flags]),
        pa.DictionaryArray.from_arrays(blamed, feature_names, safe=False),
        pa.DictionaryArray.from_arrays(arrow_array(np.zeros(n, np.int32)), pa.array([model_id]), safe=False),
    ]


def as_read(schema: pa.Schema) -> pa.Schema:
    """The schema that readers see, in which the labels are plain text."""
    return pa.schema([f.with_type(pa.string()) if f.name in LABELS else f for f in schema], schema.metadata)
