"""The five steps as Prefect tasks. They hand each other small handles, never rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext

from pca_tasks.errors import ChecksFailed, DriftDetected
from pca_tasks.executors.dask import handed_client
from pca_tasks.model import Model
from pca_tasks.orchestration import artifacts
from pca_tasks.orchestration.lineage import scheduled_time
from pca_tasks.pipeline import fitting, projection, validation, writing
from pca_tasks.pipeline.dates import Date
from pca_tasks.pipeline.fitting import Scaling
from pca_tasks.pipeline.projection import Scores
from pca_tasks.pipeline.results import Written
from pca_tasks.pipeline.validation import Data

P = ParamSpec("P")
R = TypeVar("R")


def _step(function: Callable[P, R]) -> Task[P, R]:
    # Prefect's cache would hash the inputs, and answer for a file that has since changed. Storage
    # calls retry by themselves, and a retry would not mend bad data.
    return Task(function, cache_policy=NO_CACHE, persist_result=False, retries=0)


@_step
def validate(source: Any, *, output: Any = None, date: Date = None, **options: Any) -> Data:
    """Check a source's rows and take their moments, in one streaming pass."""
    with _in_prefect(), artifacts.progress_artifact("Validate"):
        return validation.validate(source, output=output, date=date or scheduled_time(), **options)


@_step
def standardize(data: Data, scale: str = "auto", **options: Any) -> Scaling:
    """Find each feature's centre and scale."""
    return fitting.standardize(data, scale, **options)


@_step
def fit_pca(data: Data, scaler: Scaling, *, output: Any = None, **options: Any) -> Model:
    """Decompose, choose the components and set the alarm limits."""
    with _in_prefect():
        return fitting.fit_pca(data, scaler, output=output, **options)


@_step
def project(data: Any, model: Any, *, output: Any = None, date: Date = None, **options: Any) -> Scores:
    """Plan the scores of validated data, or of any other source. They are computed as they are written."""
    if date is None and not isinstance(data, Data):
        date = scheduled_time()
    with _in_prefect():
        return projection.project(data, model, output=output, date=date, **options)


@_step
def write_parquet(projected: Scores, path: Any, **options: Any) -> Written:
    """Write the scores as one file or as a run folder, and publish the run's artifacts."""
    with _in_prefect(), artifacts.progress_artifact("Project and write"):
        written = writing.write_parquet(projected, path, **options)
    artifacts.publish(written)
    return written


@contextmanager
def _in_prefect() -> Iterator[None]:
    """Lend the flow's Dask cluster to the step, and tell Prefect why the step failed."""
    context = FlowRunContext.get()
    runner: Any = context and context.task_runner
    token = handed_client.set((lambda: runner.client) if type(runner).__name__ == "DaskTaskRunner" else None)
    try:
        yield
    except ChecksFailed as error:
        artifacts.publish_failure(error)
        raise
    except DriftDetected as error:
        artifacts.announce_drift(error.record)
        raise
    finally:
        handed_client.reset(token)
