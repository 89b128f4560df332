"""The fit step: find the model to follow, solve, and compare the two."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from pca_tasks.core.fitted import Fitted
from pca_tasks.engine.job import Job
from pca_tasks.errors import PCAError
from pca_tasks.executors.cores import blas_threads, granted_cores
from pca_tasks.fitting.comparison import drift_since
from pca_tasks.fitting.dominance import find_dominance
from pca_tasks.fitting.iteration import times_covariance
from pca_tasks.fitting.result import FitResult
from pca_tasks.fitting.solving import solve
from pca_tasks.model import Model
from pca_tasks.pipeline.scaling import Scaling
from pca_tasks.pipeline.validation import Data
from pca_tasks.publish.output import Output
from pca_tasks.settings import Settings
from pca_tasks.storage.location import NotFound

_THREADED_FEATURES = 1_000  # below this, BLAS threads cost more than they save


def fit_pca(data: Data, scaling: Scaling, job: Job) -> Model:
    """Decompose with the given scaling, choose the components and set the alarm limits."""
    started = time.perf_counter()
    plan, training, settings, scaler = data.plan, data.training, job.settings, scaling.scaler
    if not scaling.is_of(data):
        raise PCAError("The scaler comes from other data. Pass fit_pca the data that standardize was given.")
    if not scaler.spread.any():
        raise PCAError(f"Every feature of {plan.dataset.name} is constant, so there are no components.")

    previous, inherited_k = _what_to_follow(job, data.features)
    with blas_threads(_threads(settings, len(data.features))), ExitStack() as passes:
        if training.solver == "iterative":
            passes.enter_context(job.executor())  # once for all rounds
        fitted, record = solve(
            training,
            scaler,
            settings,
            previous=previous,
            inherited_k=inherited_k,
            times_covariance=partial(times_covariance, plan, scaler, training.moments.dof),
        )
        record.dominance = find_dominance(plan, training)
        drift = None
        if previous is not None:
            drift = drift_since(previous, training)

    wild_rows_chose_k = record.dominance is not None and inherited_k is None
    options = settings.of_steps("standardize", "fit_pca")
    return Model(
        fitted,
        plan.layout,
        passes_on_k=not settings.has_rule_for_k and not wild_rows_chose_k,
        excluded=settings.exclude or (),
        contract=plan.contract.stored,
        fit_result=FitResult(plan.job.id, options, record, drift, time.perf_counter() - started),
    )


def _what_to_follow(job: Job, features: Sequence[str]) -> tuple[Fitted | None, int | None]:
    """The model to align and compare with, and the k to inherit. A model counts only if it shares a feature."""
    latest = None
    if job.output is not None:
        with suppress(NotFound):  # its run was deleted by hand
            latest = Output(job.output).read_latest(lambda run: Model.load(run / "model.json"))
    followed = latest
    if job.settings.align_to is not None:
        followed = Model.load(job.settings.align_to)
    source_of_k = latest or followed

    previous, k = None, None
    if followed and not set(features).isdisjoint(followed.features):
        previous = followed.fitted
    is_related = source_of_k is not None and not set(features).isdisjoint(source_of_k.features)
    if source_of_k and is_related and source_of_k.passes_on_k and not job.settings.has_rule_for_k:
        k = source_of_k.n_components
    return previous, k


def _threads(settings: Settings, features: int) -> int:
    if features < _THREADED_FEATURES:
        return 1
    cores = granted_cores()
    return min(settings.workers or cores, cores)
