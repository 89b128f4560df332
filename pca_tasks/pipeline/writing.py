"""The write step: scores as one Parquet file, or as a run folder that is committed at one point."""

import time
from contextlib import nullcontext
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from pca_tasks.contract.rejected import rejected_schema
from pca_tasks.errors import DriftDetected, PCAError, quoted
from pca_tasks.pipeline.dates import dated, dated_settings
from pca_tasks.pipeline.failures import enforce, recording_failure
from pca_tasks.pipeline.first_pass import topics
from pca_tasks.pipeline.passes import executor_for
from pca_tasks.pipeline.plan import Plan
from pca_tasks.pipeline.projection import Scores
from pca_tasks.pipeline.recording import plotted_rows, record_of
from pca_tasks.pipeline.results import Run, Written
from pca_tasks.pipeline.second_pass import Outcome, rejected_batches, write_rejected
from pca_tasks.pipeline.validation import Data, refuse_overlap
from pca_tasks.settings import Settings, check_task_options
from pca_tasks.sources.lakehouse import refuse_writing_in_table
from pca_tasks.sources.location import Location
from pca_tasks.sources.parquet import is_ours
from pca_tasks.store import scores_file
from pca_tasks.store.model_file import save_model
from pca_tasks.store.moments import MomentStore, digest
from pca_tasks.store.output import Output, Staged, is_dated_ahead, supersedes
from pca_tasks.store.parts import ParquetSink, part_name
from pca_tasks.store.run_file import RunFile
from pca_tasks.store.scores_file import TableFile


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
    output.refuse_mixing(is_fit=scores.training is not None)
    refuse_writing_in_table(output.root)
    table_file = Location.of(settings.scores_path) if settings.scores_path else None
    if table_file:
        _check_target(plan, table_file)

    with output.stage() as staged:
        scores_file.mend(output)
        folder = staged.folder
        if settings.scores:
            job = scores.job()
            outcome = scores.write_parts(job, folder)
            _ensure_part(folder / "scores", job.scores_schema, outcome.scored)
            enforce(plan, outcome.rejects, kept_in=output.root)
        else:
            assert scores.training is not None
            outcome = _set_aside_only(scores.training[0], folder / "rejected")
        _ensure_part(folder / "rejected", rejected_schema(plan.roles.written), outcome.rejects.rows)
        record = record_of(scores, outcome, settings, staged.run_id, time.perf_counter() - started)
        _stop_on_drift(record, settings)
        record.notes += _standing(record, output, table_file)
        save_model(scores.model.parts, folder / "model.json")
        run = Run(staged.final, record, scores.model, plotted_rows(scores, outcome))
        if settings.report:
            (folder / "report.html").write(run.html().encode())
        _commit(output, staged, record, table_file)
        if settings.keep_runs:  # under the lease, so that a backfill does not prune itself
            output.prune(settings.keep_runs)
    if scores.training:
        scores.training[0].tidy_store()
    scores_at = staged.final / "scores" if settings.scores else None
    return Written(staged.final, scores_at, staged.final / "rejected", record, scores.model, run)


def _commit(output: Output, staged: Staged, record: RunFile, table_file: Location | None) -> None:
    with scores_file.following_commit(output, staged, record, table_file) if table_file else nullcontext():
        output.seal(staged, record.model_dump_json(indent=2).encode())
        is_latest = output.commit(staged.run_id, record.date)
    if not is_latest:  # another run may have overtaken this one since its record was made
        record.notes += [note for note in _standing(record, output, table_file) if note not in record.notes]


def _standing(record: RunFile, output: Output, table_file: Location | None) -> list[str]:
    """Notes on a run that will not become the latest, or that has a date which may be a slip."""
    notes = []
    if is_dated_ahead(record.run_id, record.date):
        notes.append(f"The date {record.date} is in the future. Any run with a date that is not will take over.")
    if not supersedes(record.run_id, record.date, output.latest()):
        notes.append("This run did not become the output's latest, since that one has a later date.")
        if table_file and (latest := output.latest_record()) and scores_file.names_file(latest, table_file):
            notes.append(f"{table_file} keeps the scores of the latest run.")
    return notes


def _write_file(scores: Scores, target: Location, settings: Settings) -> Written:
    plan, job, started = scores.plan, scores.job(), time.perf_counter()
    aside = target.parent / f"_rejected.{target.name}"
    _check_target(plan, target)
    _refuse_overwriting_input(plan, aside)
    with TableFile(target, job.scores_schema) as sink, ParquetSink(aside, job.rejected_schema) as rejects:
        outcome = scores.stream(job, sink.append, rejects.append)
        enforce(plan, outcome.rejects, kept_in=None)
        record = record_of(scores, outcome, settings, "", time.perf_counter() - started)
        _stop_on_drift(record, settings)
        sink.finish()
    if not outcome.rejects.rows:
        aside.remove()  # an earlier run's
    if scores.training:
        scores.training[0].tidy_store()
    return Written(target, target, aside if outcome.rejects.rows else None, record, scores.model, None)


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
    return Outcome(rejects=data.rejects)


def _restore_rejected(data: Data, store: MomentStore, folder: Location) -> None:
    """Rejected rows are stored beside the moments, or a few bad rows a day would have every file read again."""
    plan = data.plan
    schema = rejected_schema(plan.roles.written)
    columns = digest([[field.name, str(field.type)] for field in schema])
    topic = {name: f"{shared} rejected {columns}" for name, shared in topics(plan).items()}
    inputs = {item.name: item for item in plan.dataset.inputs if item.name in data.inputs_with_rejects}
    for name, item in inputs.items():
        if item.file and name != str(item.file.location):  # pca_file has a stand-in for an excluded partition key
            topic[name] += name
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


def _check_target(plan: Plan, target: Location) -> None:
    refuse_writing_in_table(target.parent)
    _refuse_overwriting_input(plan, target)


def _refuse_overwriting_input(plan: Plan, target: Location) -> None:
    stat = target.stat()
    if stat is None:
        return
    if stat.is_folder:
        raise PCAError(f"{target} is a folder, but must name a file.")
    same = [file for file in plan.dataset.files if file.stat.size == stat.size and file.location.real == target.real]
    # Earlier scores lie outside the window unread, and may be replaced.
    if any(file not in plan.dataset.outside_window or not is_ours(file) for file in same):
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
