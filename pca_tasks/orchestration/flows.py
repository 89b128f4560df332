"""The two flows: fit and publish, and score with a saved model."""

import datetime as dt
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.utilities.callables import get_call_parameters

from pca_tasks.errors import PCAError
from pca_tasks.orchestration import tasks
from pca_tasks.orchestration.lineage import scheduled_time
from pca_tasks.orchestration.secrets import hidden, hiding, revealed
from pca_tasks.pipeline.results import Run
from pca_tasks.pipeline.steps import Steps, fit_and_publish, score_and_publish
from pca_tasks.settings import RULES, Settings

P = ParamSpec("P")
R = TypeVar("R")

_TASKS = Steps(tasks.validate, tasks.standardize, tasks.fit_pca, tasks.project, tasks.write_parquet)


class _LocationFlow(Flow[P, R]):
    """Checks its arguments before Prefect sees them: it would store and log a table's cells, or a password."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = {name: kwargs.pop(name) for name in ("return_state", "wait_for") if name in kwargs}
        if stray := kwargs.keys() & Settings.model_fields.keys() - self.parameters.properties.keys():
            raise PCAError(f"A flow takes {min(stray)} within its settings: settings={{{min(stray)!r}: ...}}.")
        given = get_call_parameters(self.fn, args, kwargs, apply_defaults=False)
        for name in given.keys() & {"source", "model", "output"}:
            given[name] = _as_locations(name, given[name])
        if isinstance(given.get("settings"), dict) and not any(map(_is_upstream, given["settings"].values())):
            given["settings"] = Settings(**given["settings"])
        Settings(**{name: value for name, value in given.items() if name in RULES and not _is_upstream(value)})
        with hiding():
            return super().__call__(**hidden(given), **own)

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect makes a plain Flow, which would not check
        return changed


def _is_upstream(value: Any) -> bool:
    """A future or state, which Prefect resolves before the flow starts."""
    return type(value).__module__.startswith("prefect")


def _as_locations(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple) and name == "source":
        return [_as_locations(name, item) for item in value]
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if _is_upstream(value):
        return value
    raise PCAError(
        f"A flow's {name} must be a path or URL, not {type(value).__name__}: Prefect stores parameters on "
        "its server. For objects in memory use the tasks, or run and score."
    )


def _flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    return lambda function: _LocationFlow(function, name=name, persist_result=False)


@_flow("pca")
def pca_flow(
    source: str | list[str],
    output: str,
    n_components: int | None = None,
    variance: float | None = None,
    settings: Settings | None = None,
    date: dt.date | None = None,
) -> Run:
    """Validate, standardize, fit PCA, project, and publish a run folder.

    Args:
        source: A file, folder, glob or URL, or a list of them. {date} stands for the run's date.
        output: The folder or URL that holds the runs.
        n_components: Number of components to keep.
        variance: Or the share of variance to keep.
        settings: All other options.
        date: For a backfill. Unset: the day the run was scheduled for.
    """
    source, output, settings = revealed([source, output, settings])
    settings = (settings or Settings()).replace({"n_components": n_components, "variance": variance})
    return fit_and_publish(_TASKS, source, output, settings, date or scheduled_time())


@_flow("pca-score")
def score_flow(
    source: str | list[str], model: str, output: str, settings: Settings | None = None, date: dt.date | None = None
) -> Run:
    """Score a source with a saved model, check it for drift, and publish a run folder.

    Args:
        source: A file, folder, glob or URL, or a list of them. {date} stands for the run's date.
        model: A model.json, or the output of a fit, whose latest model is used.
        output: The folder or URL that holds the scoring runs.
        settings: All other options. Those that only a fit can use are passed over.
        date: For a backfill. Unset: the day the run was scheduled for.
    """
    source, model, output, settings = revealed([source, model, output, settings])
    return score_and_publish(_TASKS, source, model, output, settings or Settings(), date or scheduled_time())
