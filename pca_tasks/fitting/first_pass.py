"""Pass 1: from a plan to the summary that a PCA is solved from."""

from dataclasses import replace

import numpy as np

from pca_tasks.core.dynamics import MIN_WINDOWS
from pca_tasks.core.group_moments import GroupMoments
from pca_tasks.core.moments import Moments
from pca_tasks.core.sample import join, sampling_rate
from pca_tasks.core.scaling import check_magnitudes, lost_in_float32
from pca_tasks.core.series import LAGS
from pca_tasks.core.solvers import MAX_MATRIX_SIDE, Solver, choose_solver
from pca_tasks.core.surprise import MAX_TIMED_FEATURES
from pca_tasks.engine.grouping import with_groups
from pca_tasks.engine.incremental import scan_incrementally
from pca_tasks.engine.plan import Plan
from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.features.verdict import MISSING, Failure
from pca_tasks.fitting.group_summarizer import GroupSummarizer
from pca_tasks.fitting.levels import find_levels
from pca_tasks.fitting.members import trainings, without_unfit_groups
from pca_tasks.fitting.summarizer import Summarizer
from pca_tasks.fitting.summary import FleetTraining, Summary, Training

MAX_GROUP_CELLS = 50_000_000  # in the matrices of all groups: 400 MB, of which a pass holds a few copies


def summarize(plan: Plan) -> tuple[Plan, Summary]:
    """The summary, and the plan with its levels. The pass runs again if a column turns out to have no values."""
    plan = with_groups(plan)
    empty: set[str] = set()
    while True:
        levels = find_levels(plan)
        unobserved = [name for name, found in levels.items() if not found]
        if not unobserved:
            plan = plan.with_levels(levels)
            summary = _first_pass(plan)
            unobserved = _unobserved(plan, summary)
            if not unobserved:
                break
        empty.update(unobserved)
        plan = plan.without_columns(empty)
    if plan.cache:
        plan.cache.save_facts()
    if plan.layout.keys:
        return without_unfit_groups(plan, summary)
    return plan, summary


def as_training(plan: Plan, summary: Summary) -> tuple[Plan, Training | FleetTraining]:
    """Refuse a summary that has no PCA, and take out of it what only seems to vary. The plan then loses that too."""
    moments, dataset = summary.moments, plan.dataset
    if moments is None or np.any(moments.effective_rows < 1 + 1e-9) or not summary.samples:
        needed = "2 rows"
        if plan.settings.weights:
            needed += " with weight"
        if plan.layout.keys:
            raise PCAError(
                f"No group of {dataset.name} can be fitted: each has too few rows, or no feature that varies."
            )
        passed = count(dataset.rows - summary.rejects.rows, "row")
        raise PCAError(f"PCA needs at least {needed}, but {dataset.name} has {passed} that passed.")
    if plan.layout.is_level.any():
        plan, summary, moments = _without_unused_levels(plan, summary, moments)
    if plan.layout.float32:
        summary, moments = _without_underflow(summary, moments)

    if not isinstance(moments, GroupMoments):
        moments = replace(moments, n=dataset.rows - summary.rejects.rows)  # a batch with no weight has no moments
        training = Training(plan.layout, moments, join(summary.samples), _solver(plan), dataset.rows, summary.rejects)
    elif plan.layout.keys:
        return plan, FleetTraining(trainings(plan, summary, moments), moments, dataset.rows, summary.rejects)
    else:
        training = replace(trainings(plan, summary, moments)[0], rejects=summary.rejects)
    check_magnitudes(training.moments, plan.layout.features)
    if plan.layout.time and training.windows is None:
        raise PCAError(
            f"time needs at least {MIN_WINDOWS} rows that each follow {LAGS} others with no long break, but "
            f"{dataset.name} has too few rows."
        )
    return plan, training


def _first_pass(plan: Plan) -> Summary:
    if plan.groups is None:
        return scan_incrementally(plan, replace(plan.checker, finds_bounds=True), _summarizer(plan))
    _check_size(plan)
    summary = scan_incrementally(plan, plan.checker, GroupSummarizer.of(plan))
    if summary.lagged is None:
        return summary
    return replace(summary, lagged=summary.lagged.settled())


def _check_size(plan: Plan) -> None:
    """Each group has a square matrix, of its features or of its windows."""
    assert plan.groups is not None
    groups, side = len(plan.groups), len(plan.layout.features)
    option, most = "group_by", MAX_MATRIX_SIDE
    if plan.layout.time:
        option, most = "time", MAX_TIMED_FEATURES
    if side > most:
        raise PCAError(f"{option} works with up to {most:,} features, but {plan.dataset.name} has {side:,}.")
    if plan.layout.time:
        side *= LAGS + 1
    if groups * side**2 > MAX_GROUP_CELLS:
        raise PCAError(
            f"{plan.dataset.name} has {groups:,} groups, but the limit for its {len(plan.layout.features):,} features "
            f"is {MAX_GROUP_CELLS // side**2:,}. Fit fewer features, or split the source."
        )


def _solver(plan: Plan) -> Solver:
    d = len(plan.layout.features)
    solver = choose_solver(plan.dataset.rows, d, storable=plan.cache is not None)
    if plan.cache and solver != "covariance":
        raise PCAError(
            f"incremental stores a d × d matrix for each file, up to {MAX_MATRIX_SIDE:,} features. This has {d:,}."
        )
    return solver


def _summarizer(plan: Plan) -> Summarizer:
    solver = _solver(plan)
    rate = sampling_rate(plan.dataset.rows, len(plan.layout.features))
    if solver == "gram":  # its matrix needs every row
        rate = 1.0
    return Summarizer(plan.layout, rate, diagonal=solver != "covariance")


def _unobserved(plan: Plan, summary: Summary) -> list[str]:
    """The analysed columns in which no row had a value."""
    layout, dataset = plan.layout, plan.dataset
    names = [name for name in layout.names if summary.rejects.failures[Failure(name, MISSING)] == dataset.rows]
    if not names and summary.moments is not None:
        is_observed = np.atleast_2d(summary.moments.observed > 0).any(axis=0)  # in any group
        observed_features = np.bincount(layout.owner, is_observed, len(layout.names))
        names = [name for name, features in zip(layout.names, observed_features, strict=True) if not features]
    if len(names) == len(layout.names):
        raise PCAError(f"{dataset.name} has nothing to analyse: {quoted(names)} hold no values.")
    return names


def _without_underflow(summary: Summary, moments: Moments) -> tuple[Summary, Moments]:
    """Make constant the dimensions of a vector that vary by too little for float32 to square."""
    lost = lost_in_float32(moments)
    if not lost.any():
        return summary, moments
    sample, means, is_lost = join(summary.samples), moments.mean.astype(np.float32), lost
    if isinstance(moments, GroupMoments) and sample.groups is not None:
        # A group with no moments takes a neighbour's, since its sample is never used.
        members = np.searchsorted(moments.groups, sample.groups).clip(max=len(moments.groups) - 1)
        means, is_lost = means[members], lost[members]
    sample = replace(sample, rows=np.where(is_lost, means, sample.rows))
    return replace(summary, samples=[sample]), moments.flattened(lost)


def _without_unused_levels(plan: Plan, summary: Summary, moments: Moments) -> tuple[Plan, Summary, Moments]:
    """Drop the levels that only rejected rows had."""
    layout = plan.layout
    used = ~layout.is_level | np.atleast_2d(moments.high > 0).any(axis=0)
    levels = {
        column.name: [level for level, is_used in zip(column.levels, used[span], strict=True) if is_used]
        for column, span in zip(layout.columns, layout.spans, strict=True)
        if column.levels is not None
    }
    summary = replace(summary, samples=[replace(sample, rows=sample.rows[:, used]) for sample in summary.samples])
    if summary.lagged is not None:
        summary = replace(summary, lagged=summary.lagged.take(np.flatnonzero(used), len(used)))
    return plan.with_levels(levels), summary, moments.take(np.flatnonzero(used))
