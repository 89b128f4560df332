"""Pass 2: check each batch again, project the rows that pass, and set the others aside."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pca_tasks.contract import Rejects
from pca_tasks.contract.checker import Checked, Checker
from pca_tasks.contract.rejected import rejected_rows, rejected_schema
from pca_tasks.core import Array
from pca_tasks.core.fitted import Diagnosis, Fitted
from pca_tasks.core.sample import Sample
from pca_tasks.errors import PCAError, quoted
from pca_tasks.pipeline.first_pass import sample_of
from pca_tasks.pipeline.plan import Plan
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.location import Location
from pca_tasks.sources.splits import Batch
from pca_tasks.sources.tables import arrow_array
from pca_tasks.sources.units import Reading, Unit
from pca_tasks.store.parts import LABELS, ParquetSink, part_name

_ALARMS = [("pca_t2", pa.float64()), ("pca_spe", pa.float64()), ("pca_outlier", pa.bool_())]
_LABELS = [(name, pa.dictionary(pa.int32(), pa.string())) for name in LABELS]


@dataclass
class Outcome:
    """What pass 2 found in some rows. The batches are here only where no folder took them."""

    scored: int = 0
    rejects: Rejects = field(default_factory=Rejects)
    causes: Array | int = 0  # flagged rows that blame each feature
    samples: list[Sample] = field(default_factory=list)
    scores: list[pa.RecordBatch] = field(default_factory=list)
    rejected: list[pa.RecordBatch] = field(default_factory=list)

    def __add__(self, later: "Outcome") -> "Outcome":
        """The counts of both, without their batches."""
        scored, rejects = self.scored + later.scored, self.rejects + later.rejects
        return Outcome(scored, rejects, self.causes + later.causes, self.samples + later.samples)


@dataclass(frozen=True)
class Projection:
    """The work on one unit. Without `fitted` it only sets rows aside."""

    checker: Checker
    carried: tuple[pa.Field, ...]
    written: tuple[pa.Field, ...]  # none where no row will be rejected
    fitted: Fitted | None = None
    vector_type: pa.DataType | None = None  # where the scores go in one column
    watch_rate: float | None = None  # for rows that the model was not fitted on: their sampling rate
    scores_folder: Location | None = None
    rejected_folder: Location | None = None

    @cached_property
    def scores_schema(self) -> pa.Schema:
        assert self.fitted is not None
        if self.vector_type is not None:
            scores = [("pc", pa.list_(self.vector_type, self.fitted.k))]
        else:
            scores = [(name, pa.float64()) for name in self.fitted.score_names]
        # Parquet writes a column faster if it has no place for nulls.
        added = pa.schema(pa.field(name, kind, name == "pca_cause") for name, kind in [*scores, *_ALARMS, *_LABELS])
        # SQL engines do not tell PC1 from pc1.
        if clashes := [field.name for field in self.carried if field.name.lower() in added.names]:
            raise PCAError(
                f"The source's {quoted(clashes)} would clash with the scores. Rename it, or list it in exclude."
            )
        return pa.schema([*self.carried, *added])

    @cached_property
    def rejected_schema(self) -> pa.Schema:
        return rejected_schema(self.written)

    @cached_property
    def _feature_names(self) -> pa.Array:
        assert self.fitted is not None
        return pa.array(self.fitted.features, pa.string())

    def __call__(self, unit: Unit) -> Outcome:
        outcome = Outcome()
        with ExitStack() as stack:
            scores: Any = outcome.scores
            rejects: Any = outcome.rejected
            if self.scores_folder:
                scores = stack.enter_context(
                    ParquetSink(self.scores_folder / part_name(unit.number), self.scores_schema)
                )
            if self.rejected_folder and self.written:
                rejects = stack.enter_context(
                    ParquetSink(self.rejected_folder / part_name(unit.number), self.rejected_schema)
                )
            for batch in unit:
                checked = self.checker(batch)
                if checked.verdict:
                    outcome.rejects += checked.rejects(self.checker.layout)
                    rejects.append(rejected_rows(batch, checked.verdict, self.written, self.rejected_schema))
                if self.fitted is not None and len(checked.x):
                    scores.append(self._score(self.fitted, batch, checked, outcome))
        return outcome

    def _score(self, fitted: Fitted, batch: Batch, checked: Checked, outcome: Outcome) -> pa.RecordBatch:
        n, d = checked.x.shape
        if self.watch_rate is not None:
            outcome.samples += sample_of(batch, checked, self.watch_rate)
        with np.errstate(over="ignore", invalid="ignore"):
            z = fitted.scaler.apply(checked.x, overwrite=True)
        found = fitted.diagnose(z, has_gaps=checked.has_gaps)
        outcome.causes += np.bincount(found.cause[found.outlier], minlength=d)
        outcome.scored += n

        rows = None if checked.good is None else pa.array(np.flatnonzero(checked.good))
        carried = [batch.conformed(wanted, rows) for wanted in self.carried]
        return pa.RecordBatch.from_arrays([*carried, *self._columns(fitted, found)], schema=self.scores_schema)

    def _columns(self, fitted: Fitted, found: Diagnosis) -> list[pa.Array]:
        if self.vector_type is not None:
            flat = arrow_array(found.scores.astype(self.vector_type.to_pandas_dtype(), order="C", copy=False).ravel())
            scores = [pa.FixedSizeListArray.from_arrays(flat, fitted.k)]
        else:
            scores = [arrow_array(column) for column in np.ascontiguousarray(found.scores.T)]
        n, flags = len(found.t2), pa.py_buffer(np.packbits(found.outlier, bitorder="little"))
        blamed = pa.Array.from_buffers(pa.int32(), n, [flags, pa.py_buffer(found.cause)])  # null unless flagged
        cause = pa.DictionaryArray.from_arrays(blamed, self._feature_names, safe=False)
        model = pa.DictionaryArray.from_arrays(arrow_array(np.zeros(n, np.int32)), pa.array([fitted.id]), safe=False)
        return [
            *scores,
            arrow_array(found.t2),
            arrow_array(found.spe),
            pa.Array.from_buffers(pa.bool_(), n, [None, flags]),
            cause,
            model,
        ]


def setting_aside(plan: Plan) -> tuple[Projection, Reading]:
    return Projection(plan.checker, (), plan.roles.written), plan.reading(*plan.roles.written)


def write_rejected(plan: Plan, folder: Location) -> None:
    job, reading = setting_aside(plan)
    plan.passes.reduce("Setting rows aside", replace(job, rejected_folder=folder), reading)


def rejected_batches(plan: Plan, inputs: Sequence[Input] | None = None) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Rejected rows in order, with the name of their input."""
    job, reading = setting_aside(plan)
    for name, outcome in plan.passes.map("Setting rows aside", job, reading, inputs, per_input=True, small=True):
        yield from ((name, batch) for batch in outcome.rejected)


def rejected_frame(plan: Plan) -> pd.DataFrame:
    batches = [batch for _, batch in rejected_batches(plan)]
    return to_frame(pa.Table.from_batches(batches, rejected_schema(plan.roles.written)))


def to_frame(table: pa.Table) -> pd.DataFrame:
    """As pandas, with whole numbers kept whole beside a null: floats would round a long id."""
    frame = table.cast(pa.schema(map(_with_signed_codes, table.schema))).to_pandas(ignore_metadata=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            dtype = pd.api.types.pandas_dtype(str(column.type).replace("uint", "UInt").replace("int", "Int"))
            frame[name] = column.to_pandas(types_mapper={column.type: dtype}.get)
    return frame


def _with_signed_codes(field: pa.Field) -> pa.Field:
    """Polars numbers its categories without a sign, which older Arrow cannot give to pandas."""
    kind = field.type
    if pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
        return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    return field
