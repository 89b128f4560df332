"""The validate step: open a source, settle its columns' roles, and run pass 1."""

import datetime as dt
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pca_tasks.contract import MISSING, Failure
from pca_tasks.contract.layout import Layout
from pca_tasks.core import Array
from pca_tasks.core.moments import Moments
from pca_tasks.core.sample import Sample, join
from pca_tasks.core.scaling import check_magnitudes, lost_in_float32
from pca_tasks.core.solvers import MAX_MATRIX_SIDE, Solver, choose_solver
from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.pipeline.contracts import Contract
from pca_tasks.pipeline.dates import Date, dated, dated_settings, run_date
from pca_tasks.pipeline.failures import enforce, recording_failure
from pca_tasks.pipeline.first_pass import find_levels, summarize
from pca_tasks.pipeline.passes import executor_for
from pca_tasks.pipeline.plan import Plan, exclusion_of, plan_fit
from pca_tasks.pipeline.second_pass import rejected_frame
from pca_tasks.settings import Settings, check_task_options
from pca_tasks.sources.dataset import Dataset, locations_of
from pca_tasks.sources.exclusion import Exclusion
from pca_tasks.sources.location import Location
from pca_tasks.store.moments import MomentStore, forget_all
from pca_tasks.store.summary import Summary

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema


class Data:
    """A validated source: a small handle with the rows' moments, not the rows."""

    def __init__(
        self,
        plan: Plan,
        summary: Summary,
        moments: Moments,
        solver: Solver,
        output: Location | None,
        store: MomentStore | None,
        seconds: float,
    ) -> None:
        self.plan, self.moments, self.solver, self.store, self.seconds = plan, moments, solver, store, seconds
        self.rejects, self.inputs_with_rejects = summary.rejects, frozenset(summary.inputs_with_rejects)
        self._output = output
        self.sample: Sample = join(summary.samples)
        self.token = secrets.token_hex(8)  # tells a model's own training data from any other
        self.features: list[str] = list(plan.roles.layout.features)
        self.rows_in: int = plan.dataset.rows
        self.rows_rejected: int = summary.rejects.rows

    @cached_property
    def schema(self) -> "DataFrameSchema":
        """The inferred contract, as a pandera schema."""
        from pca_tasks.contract.inferred import inferred_schema

        return inferred_schema(self.plan.roles.layout)

    @property
    def rejected_gaps(self) -> Array:
        return self.plan.roles.layout.rejected_gaps(self.rejects, self.rows_in)

    def rejected(self) -> pd.DataFrame:
        """The rows that failed their checks, with pca_file, pca_row and pca_reason."""
        return rejected_frame(self.plan)

    def tidy_store(self) -> None:
        """Once the fit is done, delete the stored rows that it had no use for."""
        if self.store is not None:
            self.store.forget_unused(self.plan.dataset.outside_window)
        elif self._output is not None:
            forget_all(self._output)

    def __repr__(self) -> str:
        size = f"{count(self.rows_in, 'row')}, {count(len(self.features), 'feature')}"
        return f"<Data: {size}, {self.rows_rejected:,} rejected>"


def validate(source: Any, *, output: Any = None, date: Date = None, **options: Any) -> Data:
    """Check a source's rows and take their moments, in one streaming pass.

    `output` is a folder for the rows of a failed run, and for stored moments. `date` fills {date}.
    """
    check_task_options("validate", options)
    started, settings = time.perf_counter(), Settings(**options)
    day = run_date(date, settings.timezone)
    settings = dated_settings(settings, day)
    folder = None if output is None else Location.of(dated(output, day))
    if settings.incremental and folder is None:
        raise PCAError("incremental needs an output folder to keep the moments in. Set output.")
    store = MomentStore(folder) if settings.incremental and folder else None
    contract = Contract.load(settings.contract)
    dataset = open_source(source, settings, day, exclusion_of(settings, contract), folder, store)
    if store:
        store.forget_files_other_than(dataset.files)

    with recording_failure(folder), executor_for(settings):
        plan, summary, solver = _first_pass(plan_fit(dataset, settings, contract, day), store)
        if store:
            store.save_facts()
        enforce(plan, summary.rejects, kept_in=folder)
    moments = summary.moments
    if moments is None or moments.effective_rows < 1 + 1e-9 or not summary.samples:
        passed = count(dataset.rows - summary.rejects.rows, "row")
        raise PCAError(
            f"PCA needs at least 2 rows{' with weight' * bool(settings.weights)}, "
            f"but {dataset.name} has {passed} that passed."
        )
    if plan.roles.layout.is_level.any():
        plan, summary, moments = _without_unused_levels(plan, summary, moments)
    if plan.roles.layout.float32:
        summary, moments = _without_underflow(summary, moments)
    check_magnitudes(moments, plan.roles.layout.features)
    return Data(plan, summary, moments, solver, folder, store, time.perf_counter() - started)


def open_source(
    source: Any,
    settings: Settings,
    day: dt.date,
    exclusion: Exclusion,
    output: Location | None = None,
    store: MomentStore | None = None,
) -> Dataset:
    source = dated(source, day)
    for place in locations_of(source):
        refuse_overlap(place, output)
    is_backfill = day < run_date(None, settings.timezone)
    return Dataset(source, settings, exclusion, memory=store, until=day if is_backfill else None)


def refuse_overlap(place: Location, output: Location | None) -> None:
    """No output may be an input."""
    if output is None:
        return
    ours = tuple(f"{output.real}/{name}/" for name in ("runs", "failed", "_staging", "_moments"))
    if place.real == output.real or f"{place.real}/".startswith(ours):
        raise PCAError(f"{place} is both the source and part of the output. Write somewhere else.")


def _first_pass(
    plan_without: Callable[[Collection[str]], Plan], store: MomentStore | None
) -> tuple[Plan, Summary, Solver]:
    """Run pass 1, and again if it finds that a column has no values at all."""
    empty: set[str] = set()
    while True:
        plan = plan_without(empty)
        levels = find_levels(plan, store)
        if blank := [name for name, found in levels.items() if not found]:
            empty.update(blank)
            continue
        plan = plan.with_layout(plan.roles.layout.with_levels(levels))
        d = len(plan.roles.layout.features)
        solver = choose_solver(plan.dataset.rows, d, storable=store is not None)
        if store and solver != "covariance":
            raise PCAError(
                f"incremental stores a d × d matrix for each file, up to {MAX_MATRIX_SIDE:,} features. This has {d:,}."
            )
        summary = summarize(plan, solver, store)
        unobserved = _unobserved(plan.roles.layout, summary, plan.dataset.rows)
        if not unobserved:
            return plan, summary, solver
        if len(unobserved) == len(plan.roles.layout.names):
            raise PCAError(f"{plan.dataset.name} has nothing to analyse: {quoted(unobserved)} hold no values.")
        empty.update(unobserved)


def _unobserved(layout: Layout, summary: Summary, rows: int) -> list[str]:
    always_missing = [name for name in layout.names if summary.rejects.failures[Failure(name, MISSING)] == rows]
    if always_missing or summary.moments is None:
        return always_missing
    seen = np.bincount(layout.owner, summary.moments.observed > 0, len(layout.names))
    return [name for name, features in zip(layout.names, seen, strict=True) if not features]


def _without_underflow(summary: Summary, moments: Moments) -> tuple[Summary, Moments]:
    """Make constant the dimensions of a vector that vary by too little for float32 to square."""
    lost = lost_in_float32(moments)
    if not lost.any():
        return summary, moments
    constant = moments.mean.astype(np.float32)
    samples = [replace(sample, rows=np.where(lost, constant, sample.rows)) for sample in summary.samples]
    return replace(summary, samples=samples), moments.flattened(lost)


def _without_unused_levels(plan: Plan, summary: Summary, moments: Moments) -> tuple[Plan, Summary, Moments]:
    """Drop the levels that only rejected rows had."""
    layout = plan.roles.layout
    used = ~layout.is_level | (moments.high > 0)
    levels = {
        column.name: [level for level, is_used in zip(column.levels, used[span], strict=True) if is_used]
        for column, span in zip(layout.columns, layout.spans, strict=True)
        if column.levels is not None
    }
    samples = [replace(sample, rows=sample.rows[:, used]) for sample in summary.samples]
    return (
        plan.with_layout(layout.with_levels(levels)),
        replace(summary, samples=samples),
        moments.take(np.flatnonzero(used)),
    )
