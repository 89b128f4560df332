"""The project step: a lazy handle on the scores of a source."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from pca_tasks.core.sample import sampling_rate
from pca_tasks.errors import PCAError, count
from pca_tasks.model import Model
from pca_tasks.pipeline.contracts import Contract
from pca_tasks.pipeline.dates import Date, dated, dated_settings, run_date
from pca_tasks.pipeline.failures import enforce, recording_failure
from pca_tasks.pipeline.fitting import Findings, FreshModel
from pca_tasks.pipeline.plan import Plan, exclusion_of, plan_scoring
from pca_tasks.pipeline.second_pass import Outcome, Projection, rejected_frame, to_frame
from pca_tasks.pipeline.validation import Data, open_source
from pca_tasks.settings import Settings, check_task_options
from pca_tasks.sources.location import Location
from pca_tasks.store.parts import as_read


class Scores:
    """Scores that are computed when they are read or written, a batch at a time."""

    def __init__(self, plan: Plan, model: Model, training: tuple[Data, Findings] | None, seconds: float) -> None:
        self.plan, self.model, self.training, self.seconds = plan, model, training, seconds

    def to_pandas(self) -> pd.DataFrame:
        """All scores in input order, beside the carried columns."""
        batches: list[pa.RecordBatch] = []
        job = self.job()
        outcome = self.stream(job, batches.append, lambda _: None)
        enforce(self.plan, outcome.rejects, kept_in=None)
        return to_frame(pa.Table.from_batches(batches, job.scores_schema).cast(as_read(job.scores_schema)))

    def rejected(self) -> pd.DataFrame:
        """The rows that failed their checks, with pca_file, pca_row and pca_reason."""
        return rejected_frame(self.plan)

    def job(self) -> Projection:
        plan, layout = self.plan, self.plan.roles.layout
        job = Projection(plan.checker, plan.roles.carried, plan.roles.written, self.model.parts.fitted)
        if layout.is_one_vector:
            single = plan.dataset.columns[layout.names[0]].is_float32
            job = replace(job, vector_type=pa.float32() if single else pa.float64())
        if self.training is None:
            job = replace(job, watch_rate=sampling_rate(plan.dataset.rows, len(layout.features)))
        elif not self.training[0].rows_rejected:  # the contract has passed these very rows
            job = replace(job, checker=replace(plan.checker, rules=None), written=())
        job.scores_schema  # noqa: B018  a clash of names is found before any work
        return job

    def write_parts(self, job: Projection, folder: Location) -> Outcome:
        """Each worker writes its own parts."""
        job = replace(job, scores_folder=folder / "scores", rejected_folder=folder / "rejected")
        return self._checked(self.plan.passes.reduce("Projecting", job, self.plan.reading(*job.carried, *job.written)))

    def stream(
        self, job: Projection, on_scores: Callable[[pa.RecordBatch], None], on_rejects: Callable[[pa.RecordBatch], None]
    ) -> Outcome:
        """Hand over each batch here, in order."""
        total = Outcome()
        reading = self.plan.reading(*job.carried, *job.written)
        with closing(self.plan.passes.map("Projecting", job, reading, small=True)) as results:
            for _, outcome in results:
                total += outcome
                for batch in outcome.scores:
                    on_scores(batch)
                for batch in outcome.rejected:
                    on_rejects(batch)
        return self._checked(total)

    def _checked(self, outcome: Outcome) -> Outcome:
        dataset, rejected = self.plan.dataset, outcome.rejects.rows
        expected = rejected if self.training is None else self.training[0].rows_rejected
        if rejected != expected or outcome.scored + rejected != dataset.rows:
            raise PCAError(
                f"The rows of {dataset.name} changed between the two passes, or a custom check gave "
                "another verdict the second time. Nothing was published."
            )
        return outcome

    def __repr__(self) -> str:
        return f"<Scores: {count(self.plan.dataset.rows, 'row')} by model {self.model.id}, not yet computed>"


def project(data: Any, model: Any, *, output: Any = None, date: Date = None, **options: Any) -> Scores:
    """The scores of validated data, or of any other source, by a model or its location.

    `output` is a folder for the reason of a failed run. `date` fills {date}.
    """
    check_task_options("project", options)
    started = time.perf_counter()
    if isinstance(data, Data):
        if options:
            raise PCAError(f"This data was validated already. Give {next(iter(options))} to validate instead.")
        settings, day = data.plan.settings, data.plan.date
    else:
        settings = Settings(**options)
        day = run_date(date, settings.timezone)
    model = Model.load(dated(model, day))
    if isinstance(data, Data) and isinstance(model, FreshModel) and model.findings.data_token == data.token:
        return Scores(data.plan, model, (data, model.findings), 0.0)

    settings = dated_settings(settings.for_scoring(), day)
    if na_values := model.parts.layout.na_values:
        settings = settings.replace({"na_values": list(dict.fromkeys([*na_values, *(settings.na_values or ())]))})
    folder = None if output is None else Location.of(dated(output, day))
    contract = Contract.load(settings.contract, model.parts.contract)
    if isinstance(data, Data):
        dataset = data.plan.dataset
    else:
        dataset = open_source(data, settings, day, exclusion_of(settings, contract, model.parts), folder)
    with recording_failure(folder):
        plan = plan_scoring(dataset, settings, contract, model.parts, day)
    return Scores(plan, model, None, time.perf_counter() - started)
