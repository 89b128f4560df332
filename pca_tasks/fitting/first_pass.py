"""Pass 1: from a plan to the summary that a PCA is solved from."""

from dataclasses import replace

import numpy as np

from pca_tasks.core.sample import join, sampling_rate
from pca_tasks.core.scaling import check_magnitudes, lost_in_float32
from pca_tasks.core.solvers import MAX_MATRIX_SIDE, Solver, choose_solver
from pca_tasks.engine.incremental import scan_incrementally
from pca_tasks.engine.plan import Plan
from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.features.verdict import MISSING, Failure
from pca_tasks.fitting.levels import find_levels
from pca_tasks.fitting.summarizer import Summarizer
from pca_tasks.fitting.summary import Summary, Training


def summarize(plan: Plan) -> tuple[Plan, Summary]:
    """The summary, and the plan with its levels. The pass runs again if a column turns out to have no values."""
    empty: set[str] = set()
    while True:
        levels = find_levels(plan)
        unobserved = [name for name, found in levels.items() if not found]
        if not unobserved:
            plan = plan.with_levels(levels)
            summary = scan_incrementally(plan, replace(plan.checker, finds_bounds=True), _summarizer(plan))
            unobserved = _unobserved(plan, summary)
            if not unobserved:
                break
        empty.update(unobserved)
        plan = plan.without_columns(empty)
    if plan.cache:
        plan.cache.save_facts()
    return plan, summary


def as_training(plan: Plan, summary: Summary) -> tuple[Plan, Training]:
    """Refuse a summary that has no PCA, and take out of it what only seems to vary. The plan then loses that too."""
    moments, dataset = summary.moments, plan.dataset
    if moments is None or moments.effective_rows < 1 + 1e-9 or not summary.samples:
        needed = "2 rows"
        if plan.settings.weights:
            needed += " with weight"
        passed = count(dataset.rows - summary.rejects.rows, "row")
        raise PCAError(f"PCA needs at least {needed}, but {dataset.name} has {passed} that passed.")
    training = Training(plan.layout, moments, join(summary.samples), _solver(plan), dataset.rows, summary.rejects)
    if plan.layout.is_level.any():
        plan, training = _without_unused_levels(plan, training)
    if plan.layout.float32:
        training = _without_underflow(training)
    check_magnitudes(training.moments, plan.layout.features)
    return plan, training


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
        observed_features = np.bincount(layout.owner, summary.moments.observed > 0, len(layout.names))
        names = [name for name, features in zip(layout.names, observed_features, strict=True) if not features]
    if len(names) == len(layout.names):
        raise PCAError(f"{dataset.name} has nothing to analyse: {quoted(names)} hold no values.")
    return names


def _without_underflow(training: Training) -> Training:
    """Make constant the dimensions of a vector that vary by too little for float32 to square."""
    moments, sample = training.moments, training.sample
    lost = lost_in_float32(moments)
    if not lost.any():
        return training
    rows = np.where(lost, moments.mean.astype(np.float32), sample.rows)
    return replace(training, moments=moments.flattened(lost), sample=replace(sample, rows=rows))


def _without_unused_levels(plan: Plan, training: Training) -> tuple[Plan, Training]:
    """Drop the levels that only rejected rows had."""
    layout, moments, sample = plan.layout, training.moments, training.sample
    used = ~layout.is_level | (moments.high > 0)
    levels = {
        column.name: [level for level, is_used in zip(column.levels, used[span], strict=True) if is_used]
        for column, span in zip(layout.columns, layout.spans, strict=True)
        if column.levels is not None
    }
    plan = plan.with_levels(levels)
    sample = replace(sample, rows=sample.rows[:, used])
    return plan, replace(training, layout=plan.layout, moments=moments.take(np.flatnonzero(used)), sample=sample)
