"""Pass 2, ready to run: a sink chooses where its batches go."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pca_tasks.contract.checker import Checked, Checker
from pca_tasks.core.drift import Drift, Evidence, assess
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.sample import join, sampling_rate
from pca_tasks.engine.plan import Plan
from pca_tasks.engine.scan import Accumulator, scan, scan_by_unit
from pca_tasks.errors import PCAError
from pca_tasks.features.verdict import Rejects
from pca_tasks.scoring.outcome import Outcome, TakesBatch
from pca_tasks.scoring.rejected import Rejector
from pca_tasks.scoring.scorer import Scorer


@dataclass(frozen=True)
class Projection:
    plan: Plan
    fitted: Fitted
    known_rejects: Rejects | None  # from pass 1, if these are the rows that the model was fitted on

    @property
    def is_of_fit(self) -> bool:
        return self.known_rejects is not None

    @cached_property
    def rejector(self) -> Rejector:
        return Rejector(self.plan.roles.rejected_columns)

    @cached_property
    def scorer(self) -> Scorer:
        plan, rejector, rate = self.plan, self.rejector, None
        if self._all_rows_passed:
            rejector = Rejector(())  # so that no column is read for it
        if not self.is_of_fit:
            rate = sampling_rate(plan.dataset.rows, len(plan.layout.features))
        return Scorer(self.fitted, plan.roles.carried, rejector, self._vector_type(), rate)

    def stream(self, on_scores: TakesBatch, on_rejected: TakesBatch) -> Outcome:
        """Hand over each batch in this process, in order. They have the schemas of `scorer` and `rejector`."""
        total = Outcome()
        with closing(scan_by_unit(self.plan.job, self.plan.dataset, self._checker, self.scorer)) as done:
            for unit in done:
                total += unit.result.hand_over(on_scores, on_rejected)
        return self._verified(total)

    def scan(self, around_scorer: Accumulator[Checked, Outcome]) -> Outcome:
        """Run an accumulator that wraps `scorer`, and takes its batches on the workers."""
        return self._verified(scan(self.plan.job, self.plan.dataset, self._checker, around_scorer))

    @property
    def _all_rows_passed(self) -> bool:
        return self.known_rejects is not None and not self.known_rejects.rows

    @property
    def _checker(self) -> Checker:
        if self._all_rows_passed:  # the contract has passed these very rows
            return replace(self.plan.checker, rules=None)
        return self.plan.checker

    def _vector_type(self) -> pa.DataType | None:
        layout = self.plan.layout
        if not layout.is_one_vector:
            return None
        if self.plan.dataset.columns[layout.names[0]].is_float32:
            return pa.float32()
        return pa.float64()

    def _verified(self, outcome: Outcome) -> Outcome:
        dataset, rejected = self.plan.dataset, outcome.rejects.rows
        verdict_changed = self.known_rejects is not None and self.known_rejects.rows != rejected
        if verdict_changed or outcome.scored + rejected != dataset.rows:
            raise PCAError(
                f"The rows of {dataset.name} changed between the two passes, or a custom check gave "
                "another verdict the second time. Nothing was published."
            )
        return outcome


def drift_in(projection: Projection, outcome: Outcome) -> Drift | None:
    """Of the rows of a scoring run. None if none was scored."""
    if not outcome.samples:
        return None
    plan, d = projection.plan, len(projection.fitted.features)
    evidence = Evidence(
        sample=join(outcome.samples).rows,
        rows=outcome.scored,
        judged=outcome.scored,
        causes=np.broadcast_to(outcome.causes, d),
        rejected_gaps=plan.layout.rejected_gaps(outcome.rejects, plan.dataset.rows),
        compared=np.ones(d, bool),
    )
    return assess(projection.fitted, evidence)
