"""The order of the steps. The flows pass Prefect tasks; the plain functions pass the steps themselves."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pca_tasks.errors import ChecksFailed, DriftDetected, PCAError
from pca_tasks.model import Model
from pca_tasks.pipeline.dates import Date, dated, run_date
from pca_tasks.pipeline.fitting import FreshModel, fit_pca, standardize
from pca_tasks.pipeline.passes import executor_for
from pca_tasks.pipeline.projection import project
from pca_tasks.pipeline.results import Run
from pca_tasks.pipeline.validation import validate
from pca_tasks.pipeline.writing import is_file_name, write_parquet
from pca_tasks.settings import Settings, check_scoring_options
from pca_tasks.sources.location import Location
from pca_tasks.store.output import Output

Path = str | os.PathLike[str]


class Steps(NamedTuple):
    validate: Callable[..., Any]
    standardize: Callable[..., Any]
    fit_pca: Callable[..., Any]
    project: Callable[..., Any]
    write_parquet: Callable[..., Any]


PLAIN = Steps(validate, standardize, fit_pca, project, write_parquet)


def fit(source: Any, *, output: Path | None = None, date: Date = None, **options: Any) -> Model:
    """Fit a model and publish nothing. `output` is for stored moments, and for the model to follow."""
    settings = Settings(**options)
    if settings.scores_path:
        raise PCAError("scores_path is an option of run. fit writes no scores.")
    with executor_for(settings):
        data, model = _fit(PLAIN, source, output, settings, date)
    data.tidy_store()
    if dominance := model.findings.record.dominance:
        from pca_tasks.report.story import dominance_in_words

        logging.getLogger("pca_tasks").warning("%s", dominance_in_words(dominance))
    return model


def run(source: Any, output: Path, *, date: Date = None, **options: Any) -> Run:
    """Validate, standardize, fit, project and publish a run folder, without Prefect."""
    return fit_and_publish(PLAIN, source, output, Settings(**options), date)


def score(source: Any, model: Model | Path, output: Path, *, date: Date = None, **options: Any) -> Run:
    """Score a source with a saved model, in one pass, and publish a run folder, without Prefect."""
    settings = Settings(**options)
    check_scoring_options(settings.changed())
    return score_and_publish(PLAIN, source, model, output, settings, date)


def fit_and_publish(steps: Steps, source: Any, output: Path, settings: Settings, date: Date) -> Run:
    day = run_date(date, settings.timezone)
    with _publishing_to(dated(output, day), settings, is_fit=True):
        data, model = _fit(steps, source, output, settings, day)
        return steps.write_parquet(steps.project(data, model), output, **settings.for_task("write_parquet")).run


def score_and_publish(steps: Steps, source: Any, model: Any, output: Path, settings: Settings, date: Date) -> Run:
    settings = settings.for_scoring()
    day = run_date(date, settings.timezone)
    if not isinstance(model, Model) and Location.of(dated(model, day)).real == Location.of(dated(output, day)).real:
        raise PCAError(
            "The model's folder is also the output, but an output holds fits or scoring runs. Write somewhere else."
        )
    with _publishing_to(dated(output, day), settings, is_fit=False):
        scores = steps.project(source, model, output=output, date=day, **settings.for_task("project"))
        return steps.write_parquet(scores, output, **settings.for_task("write_parquet")).run


def _fit(steps: Steps, source: Any, output: Path | None, settings: Settings, date: Date) -> tuple[Any, FreshModel]:
    data = steps.validate(source, output=output, date=date, **settings.for_task("validate"))
    scaler = steps.standardize(data, **settings.for_task("standardize"))
    return data, steps.fit_pca(data, scaler, output=output, **settings.for_task("fit_pca"))


@contextmanager
def _publishing_to(output: Path, settings: Settings, *, is_fit: bool) -> Iterator[None]:
    folder = Location.of(output)
    stat = folder.stat() if folder.is_local else None
    if is_file_name(folder) or (stat and not stat.is_folder):
        raise PCAError(f"The output {folder} must be a folder. For the scores as one file, set scores_path.")
    Output(folder).refuse_mixing(is_fit=is_fit)  # before any work
    try:
        with executor_for(settings):
            yield
    except (ChecksFailed, DriftDetected):
        if settings.keep_runs:  # or a job that fails each night would pile them up
            Output(folder).prune(settings.keep_runs)
        raise
