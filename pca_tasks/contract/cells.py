"""A batch's columns in the types that a contract declares, as pandas series for pandera's checks."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandera import dtypes

from pca_tasks.contract import Failure, Verdict, note
from pca_tasks.contract.layout import mask, numbers_of
from pca_tasks.errors import PCAError
from pca_tasks.sources.columns import Column
from pca_tasks.sources.numbers import is_number, is_text
from pca_tasks.sources.splits import Batch

Family = Literal["number", "whole", "text", "boolean", "time", "date", "other"]

_TRUE, _FALSE = pa.array(["true", "1"]), pa.array(["false", "0"])


def family_of(dtype: Any, column: Column, *, coerce: bool) -> Family:
    """The kind of value a dtype asks for. Width is no fault: float32 and decimals are floats too."""
    kinds: list[tuple[Any, Family]] = [
        (dtypes.Bool, "boolean"),
        (dtypes.Int, "whole"),
        ((dtypes.Float, dtypes.Decimal), "number"),
        (dtypes.String, "text"),
        (dtypes.Timestamp, "time"),
        (dtypes.Date, "date"),
    ]
    family = next((family for kind, family in kinds if isinstance(dtype, kind)), None)
    if family is None:
        return "number" if column.has_text and column.holds_numbers else "other"

    def fits(kind: pa.DataType) -> bool:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if is_text(kind) or column.untyped:
            return True  # judged cell by cell
        if family in ("time", "date"):
            return pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        is_boolean = pa.types.is_boolean(kind)
        if family == "text":
            return coerce
        return (is_boolean if family == "boolean" else is_number(kind)) or (coerce and (is_boolean or is_number(kind)))

    for kind in column.types:
        if not fits(kind):
            raise PCAError(f"Column {column.name!r} holds {kind}, but the contract asks for {dtype}.")
    return family


def typed_cells(batch: Batch, field: pa.Field, family: Family, dtype: Any, verdict: Verdict) -> tuple[pa.Array, Any]:
    """The column, null where a cell is not of the family; and a mask of such cells, or None."""
    name = field.name
    found: Verdict = {}
    if family in ("number", "whole"):
        values = _numbers(numbers_of(batch, name, found), field, family, dtype, found)
    elif family == "other":
        values = batch.conformed(field)
    elif family == "text":
        values = batch.conformed(field.with_type(pa.large_string()))
    else:
        cells = batch.column(name)
        values = _booleans(cells) if family == "boolean" else _times(cells, family, getattr(dtype, "tz", None))
        unread = mask(values.is_null()) & ~mask(cells.is_null(nan_is_null=True))
        note(found, Failure(name, "is not true or false" if family == "boolean" else "is not an ISO date"), unread)
    for failure, rows in found.items():
        note(verdict, failure, rows)
    return values, np.logical_or.reduce(list(found.values())) if found else None


def as_series(values: pa.Array | pa.ChunkedArray, name: str, family: Family) -> pd.Series:
    exact = pa.types.is_integer(values.type) and values.null_count
    if exact and family != "whole":  # floats, as pandas has them, unless that would round
        exact = any(abs(bound or 0) > 2**53 for bound in pc.min_max(values).as_py().values())
    nullable = {pa.uint64(): pd.UInt64Dtype()}.get(values.type, pd.Int64Dtype())
    return values.to_pandas(types_mapper=(lambda _: nullable) if exact else None).rename(name)


def _numbers(values: pa.Array, field: pa.Field, family: Family, dtype: Any, found: Verdict) -> pa.Array:
    if family == "number":
        return values if field.type == values.type == pa.float32() else values.cast(pa.float64(), safe=False)
    wide = pa.uint64() if not dtype.signed and dtype.bit_width == 64 else pa.int64()
    limits = np.iinfo(f"{'' if dtype.signed else 'u'}int{dtype.bit_width}")
    if pa.types.is_decimal(values.type) and values.type.scale:
        values = values.cast(pa.float64())
    if pa.types.is_floating(values.type):
        # Coercion would make 1.7 a 1, and pass it.
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        unfit = (numbers > np.floor(numbers)) | (numbers < limits.min) | (numbers >= float(limits.max + 1))
        values = pa.array(numbers, mask=unfit | np.isnan(numbers))
    else:
        extremes = pc.min_max(values).as_py().values()
        unfit = np.zeros(len(values), bool)
        if any(bound is not None and not limits.min <= bound <= limits.max for bound in extremes):
            unfit = np.array([v is not None and not limits.min <= v <= limits.max for v in values.to_pylist()])
            values = pc.if_else(pa.array(unfit), None, values)
    note(found, Failure(field.name, f"is not a whole number that fits {limits.dtype}"), unfit)
    return values.cast(wide, safe=False)


def _booleans(cells: pa.Array) -> pa.Array:
    if pa.types.is_boolean(cells.type):
        return cells
    text = pc.ascii_lower(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(text, _TRUE), True, pc.if_else(pc.is_in(text, _FALSE), False, None))


def _times(cells: pa.Array, family: Family, zone: Any) -> pa.Array:
    if not pa.types.is_temporal(cells.type):
        # Only ISO 8601: 01/02/2024 is two different days.
        times = pd.to_datetime(cells.cast(pa.string()).to_pandas(), errors="coerce", format="ISO8601", utc=True)
        cells = pa.array(times.dt.as_unit("us").dt.tz_convert(zone))
    if family == "date":
        return cells.cast(pa.date32(), safe=False)
    return cells.cast(pa.timestamp("us")) if pa.types.is_date(cells.type) else cells
