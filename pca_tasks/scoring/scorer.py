"""The accumulator of pass 2."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pca_tasks.contract.checker import Checked
from pca_tasks.core.fitted import Diagnosis, Fitted
from pca_tasks.engine.scan import Accumulator
from pca_tasks.scoring.columns import alarm_columns, score_columns, scores_schema
from pca_tasks.scoring.outcome import Outcome
from pca_tasks.scoring.rejected import Rejector


@dataclass(frozen=True)
class Scorer(Accumulator[Checked, Outcome]):
    """Scores the rows that pass, and sets the others aside."""

    label = "Projecting"
    grows_with_rows = True

    fitted: Fitted
    carried: tuple[pa.Field, ...]
    rejector: Rejector
    vector_type: pa.DataType | None  # where the scores go in one column
    sampling_rate: float | None  # for drift; None for the rows that the model was fitted on

    @property
    def columns(self) -> Sequence[str]:
        return [*(field.name for field in self.carried), *self.rejector.columns]

    @cached_property
    def schema(self) -> pa.Schema:
        return scores_schema(self.carried, self.fitted, self.vector_type)

    def take(self, rows: Checked) -> Outcome:
        set_aside = self.rejector.take(rows)
        if not len(rows.x):
            return set_aside
        samples = []
        if self.sampling_rate is not None:
            samples = rows.sample(self.sampling_rate)  # first, since scaling overwrites the rows
        with np.errstate(over="ignore", invalid="ignore"):
            z = self.fitted.scaler.apply(rows.x, overwrite=True)
        found = self.fitted.diagnose(z, has_gaps=rows.has_gaps)
        causes = np.bincount(found.cause[found.outlier], minlength=z.shape[1])
        return replace(set_aside, scored=len(z), causes=causes, samples=samples, scores=[self._batch(rows, found)])

    def _batch(self, rows: Checked, found: Diagnosis) -> pa.RecordBatch:
        passed = None
        if rows.good is not None:
            passed = pa.array(np.flatnonzero(rows.good))
        columns = [rows.batch.conformed(wanted, passed) for wanted in self.carried]
        columns += score_columns(found.scores, self.vector_type)
        columns += alarm_columns(found, self._feature_names, self.fitted.id)
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    @cached_property
    def _feature_names(self) -> pa.Array:
        return pa.array(self.fitted.features, pa.string())
