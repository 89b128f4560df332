"""The write step: scores as one Parquet file, or as a run folder that is committed at one point."""

import time
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pca_tasks.contract.rejected import rejected_schema
from pca_tasks.errors import DriftDetected, PCAError, quoted
from pca_tasks.pipeline.dates import dated, dated_settings
from pca_tasks.pipeline.failures import enforce, recording_failure
from pca_tasks.pipeline.first_pass import topics
from pca_tasks.pipeline.plan import Plan, executor_for
from pca_tasks.pipeline.projection import Scores
from pca_tasks.pipeline.recording import plotted_rows, record_of
from pca_tasks.pipeline.results import Run, Written
from pca_tasks.pipeline.second_pass import Outcome, rejected_batches, write_rejected
from pca_tasks.pipeline.validation import Data, refuse_overlap
from pca_tasks.settings import Settings, check_task_options
from pca_tasks.sources.listing import partition_of
from pca_tasks.sources.location import Location
from pca_tasks.store.model_file import save_model
from pca_tasks.store.moments import MomentStore, digest
from pca_tasks.store.output import Output
from pca_tasks.store.parts import ParquetSink, as_read, part_name, read_parts
from pca_tasks.store.run_file import RunFile


def write_parquet(scores: Scores, /, path: Any, **options: Any) -> Written:
    """Compute the scores and write them: as one file if `path` ends in .parquet, else as a run folder."""
    check_task_options("write_parquet", options)
    if not isinstance(scores, Scores):
        raise PCAError(f"write_parquet takes the result of project, not {type(scores).__name__}.")
    plan = scores.plan
    fitted_with = scores.training[1].options if scores.training else {}
    settings = dated_settings(plan.settings.replace({**fitted_with, **options}), plan.date)
    target = Location.of(dated(path, plan.date))
    if not settings.scores and scores.training is None:
        raise PCAError("scores=False leaves a scoring run nothing to do.")
    if is_file_name(target):
        if misplaced := [name for name in ("scores", "scores_path", "keep_runs") if name in settings.changed()]:
            raise PCAError(f"{misplaced[0]} applies to a run folder, but {target} is a single file.")
        return _write_file(scores, target, settings)
    with recording_failure(target), executor_for(settings):
        return _write_run(scores, Output(target), settings)


def is_file_name(location: Location) -> bool:
    return location.name.lower().endswith(".parquet")


def _write_run(scores: Scores, output: Output, settings: Settings) -> Written:
    plan, started = scores.plan, time.perf_counter()
    for place in plan.dataset.places:
        refuse_overlap(place, output.root)
    table_file = Location.of(settings.scores_path) if settings.scores_path else None
    if table_file:
        _refuse_overwriting_input(plan, table_file)

    with output.stage() as staged:
        folder = staged.folder
        if settings.scores:
            job = scores.job()
            outcome = scores.write_parts(job, folder)
            _ensure_part(folder / "scores", job.scores_schema, outcome.scored)
            enforce(plan, outcome.rejected, outcome.failures, kept_in=output.root)
        else:
            assert scores.training is not None
            outcome = _set_aside_only(scores.training[0], folder / "rejected")
        _ensure_part(folder / "rejected", rejected_schema(plan.roles.written), outcome.rejected)
        record = record_of(scores, outcome, settings, staged.run_id, time.perf_counter() - started)
        _stop_on_drift(record, settings)
        save_model(scores.model.parts, folder / "model.json")
        run = Run(staged.final, record, scores.model, plotted_rows(scores, outcome))
        if settings.report:
            (folder / "report.html").write(run.html().encode())
        with ExitStack() as stack:
            if table_file:  # written before the commit and swapped in after it
                _copy_scores(stack, folder / "scores", table_file, as_read(job.scores_schema))
            output.seal(staged, record.model_dump_json(indent=2).encode())
            output.commit(staged.run_id, plan.date)
        if settings.keep_runs:  # under the lease, so that a backfill does not prune itself
            output.prune(settings.keep_runs)
    if scores.training and (store := scores.training[0].store):
        store.forget_unused(plan.dataset.outside_window)
    scores_at = staged.final / "scores" if settings.scores else None
    return Written(staged.final, scores_at, staged.final / "rejected", record, scores.model, run)


def _write_file(scores: Scores, target: Location, settings: Settings) -> Written:
    plan, job, started = scores.plan, scores.job(), time.perf_counter()
    aside = target.parent / f"_rejected.{target.name}"
    _refuse_overwriting_input(plan, target)
    _refuse_overwriting_input(plan, aside)
    with _TableFile(target, job.scores_schema) as sink, ParquetSink(aside, job.rejected_schema) as rejects:
        outcome = scores.stream(job, sink.append, rejects.append)
        enforce(plan, outcome.rejected, outcome.failures, kept_in=None)
        record = record_of(scores, outcome, settings, "", time.perf_counter() - started)
        _stop_on_drift(record, settings)
        sink.finish()
    if not outcome.rejected:
        aside.remove()  # an earlier run's
    return Written(target, target, aside if outcome.rejected else None, record, scores.model, None)


class _TableFile(ParquetSink):
    """One file of a Hive table. A column that its path already gives is left out, or readers would clash."""

    def __init__(self, location: Location, schema: pa.Schema) -> None:
        self._keys = {key: value for key, value in partition_of(location).items() if key in schema.names}
        if location.is_local:
            location.parent.clear_leftovers()
        super().__init__(location, pa.schema([f for f in schema if f.name not in self._keys]), even_empty=True)

    def append(self, batch: pa.RecordBatch) -> None:
        for key, value in self._keys.items():
            if pc.unique(batch[key]).cast(pa.string()).to_pylist() != [value]:
                raise PCAError(
                    f"Column {key!r} has other values than the {key}={value} in {self._location}, which would hide "
                    "them. Give the folder another key."
                )
        super().append(batch.drop_columns(list(self._keys)) if self._keys else batch)


def _copy_scores(stack: ExitStack, parts: Location, target: Location, schema: pa.Schema) -> None:
    sink = stack.enter_context(_TableFile(target, schema))
    for table in read_parts(parts):
        for batch in table.to_batches():
            if batch.num_rows:
                sink.append(batch if batch.schema.equals(schema) else batch.cast(schema))
    sink.finish()


def _ensure_part(folder: Location, schema: pa.Schema, rows: int) -> None:
    """A folder with no rows still gets a file, so that readers find the columns."""
    if not rows:
        with ParquetSink(folder / part_name(0), schema, even_empty=True):
            pass


def _set_aside_only(data: Data, folder: Location) -> Outcome:
    if data.rows_rejected and data.store:
        _restore_rejected(data, data.store, folder)
    elif data.rows_rejected:
        write_rejected(data.plan, folder)
    return Outcome(rejected=data.rows_rejected, failures=data.failures)


def _restore_rejected(data: Data, store: MomentStore, folder: Location) -> None:
    """Rejected rows are stored beside the moments, or a few bad rows a day would have every file read again."""
    plan = data.plan
    schema = rejected_schema(plan.roles.written)
    columns = digest([[field.name, str(field.type)] for field in schema])
    topic = {name: f"{shared} rejected {columns}" for name, shared in topics(plan).items()}
    inputs = {item.name: item for item in plan.dataset.inputs if item.name in data.inputs_with_rejects}
    unknown = [item for name, item in inputs.items() if store.read(item, topic[name]) is None]
    for name, group in groupby(rejected_batches(plan, unknown), itemgetter(0)):
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, schema) as writer:
            for _, batch in group:
                writer.write_batch(batch)
        store.write(inputs[name], topic[name], stream.getvalue().to_pybytes())
    with ParquetSink(folder / part_name(0), schema) as sink:
        for name, item in inputs.items():
            saved = store.read(item, topic[name])
            for batch in pa.ipc.open_stream(saved) if saved else (batch for _, batch in rejected_batches(plan, [item])):
                sink.append(batch)


def _refuse_overwriting_input(plan: Plan, target: Location) -> None:
    stat = target.stat()
    if stat is None:
        return
    if stat.is_folder:
        raise PCAError(f"{target} is a folder, but must name a file.")
    if any(
        item.file and item.file.stat.size == stat.size and item.file.location.real == target.real
        for item in plan.dataset.all_inputs
    ):
        raise PCAError(f"{target} is both an input and the output. Write somewhere else.")


def _stop_on_drift(record: RunFile, settings: Settings) -> None:
    if record.drift and record.fit is None and settings.on_drift == "fail":
        error = DriftDetected(
            f"{record.source} drifted from the model, most in {quoted(move.feature for move in record.moved)}; "
            f"{record.rows_flagged / record.rows_scored:.1%} of its rows are flagged. Nothing was published, since "
            'on_drift="fail". Check the source, or refit.'
        )
        error.record = record
        raise error
