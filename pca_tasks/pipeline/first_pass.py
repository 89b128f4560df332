"""Pass 1: check each batch and take its moments, or fetch a file's from the store."""

import hashlib
import operator
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from pca_tasks.contract.checker import Checked, Checker
from pca_tasks.contract.layout import NO_LEVEL, levels_of
from pca_tasks.core.moments import Moments, measure
from pca_tasks.core.sample import Sample, choose, sampling_rate
from pca_tasks.core.solvers import Solver
from pca_tasks.errors import PCAError
from pca_tasks.pipeline.plan import Plan
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.splits import Batch
from pca_tasks.sources.units import Reading, Unit
from pca_tasks.store.moments import MomentStore, digest
from pca_tasks.store.summary import Summary, decode, encode

MAX_LEVELS = 1_000
_SPARE_SAMPLE = 32  # a file stores this many times its share, so that the window can shrink


@dataclass(frozen=True)
class _Summarize:
    checker: Checker
    rate: float
    diagonal: bool

    def __call__(self, unit: Unit) -> Summary:
        return reduce(operator.add, map(self._of_batch, unit), Summary())

    def _of_batch(self, batch: Batch) -> Summary:
        checked = self.checker(batch, with_bounds=True)
        samples = sample_of(batch, checked, self.rate)  # first: measuring overwrites the rows
        moments = measure(checked.x, checked.weights, diagonal=self.diagonal, known_bounds=checked.bounds)
        return Summary(checked.rejects(self.checker.layout), moments, samples)


def sample_of(batch: Batch, checked: Checked, rate: float) -> list[Sample]:
    """Copies of the sampled rows that passed and have weight."""
    rows, priority = choose(batch.sampling_keys(), rate)
    if checked.good is not None:
        passed = checked.good[rows]
        rows, priority = (np.cumsum(checked.good) - 1)[rows[passed]], priority[passed]
    weights = np.ones(len(rows)) if checked.weights is None else checked.weights[rows]
    counted = weights > 0
    return [Sample(checked.x[rows[counted]], weights[counted], priority[counted])] if counted.any() else []


def summarize(plan: Plan, solver: Solver, store: MomentStore | None) -> Summary:
    d = len(plan.roles.layout.features)
    rate = 1.0 if solver == "gram" else sampling_rate(plan.dataset.rows, d)  # the Gram matrix needs every row
    job = _Summarize(plan.checker, rate, diagonal=solver != "covariance")
    if store is None:
        return plan.passes.reduce("Validating", job, plan.reading())
    return reduce(operator.add, _by_file(plan, job, store))


def topics(plan: Plan) -> dict[str, str]:
    """For each file, a digest of all but its own content that decides which rows pass, and their numbers."""
    layout, settings, rules = plan.roles.layout, plan.settings, plan.checker.rules
    dropping = ["drop"] if layout.drops_gaps else []
    shared = digest(
        [
            [[column.name, column.length, column.levels] for column in layout.columns],
            [layout.normalize, layout.fills_gaps, layout.float32, plan.roles.weights, *dropping],
            settings.parsing,
            rules and rules.signature(),
        ]
    )
    found, start = {}, 0
    for item in plan.dataset.inputs:
        found[item.name] = shared
        for failure, positions in plan.checker.settled.items():
            own = positions[slice(*np.searchsorted(positions, [start, start + item.rows]))] - start
            if len(own):
                rows = hashlib.sha256(own.astype("<i8").tobytes()).hexdigest()
                found[item.name] = digest(f"{found[item.name]} {failure} {rows}")
        start += item.rows
    return found


def _by_file(plan: Plan, job: _Summarize, store: MomentStore) -> Iterator[Summary]:
    """Each file's summary in order, from the store where it can be. Few are in memory at once."""
    dataset, layout, topic = plan.dataset, plan.roles.layout, topics(plan)
    d = len(layout.features)
    entries, is_stored = {}, {}
    for item in dataset.inputs:
        entries[item.name], is_stored[item.name] = store.entry(item, topic[item.name])

    def read_anew(inputs: list[Input]) -> Generator[Summary]:
        if not inputs:
            return
        rate = min(job.rate * _SPARE_SAMPLE, sampling_rate(min(item.rows for item in inputs), d))
        results = plan.passes.map("Validating", replace(job, rate=rate), plan.reading(), inputs, per_input=True)
        for item, (_, group) in zip(inputs, groupby(results, operator.itemgetter(0)), strict=True):
            summary = reduce(operator.add, (result for _, result in group))
            kept = min(rate, sampling_rate(item.rows, d))
            entries[item.name].write(encode(_thinned(summary, kept), kept, d, layout.dtype))
            yield _thinned(summary, job.rate)

    def fetch(item: Input) -> Summary | None:
        try:
            return decode(entries[item.name].read, job.rate, d, layout.dtype)
        except PCAError:
            return None

    known = [item for item in dataset.inputs if is_stored[item.name]]
    unknown = [item for item in dataset.inputs if not is_stored[item.name]]
    with closing(read_anew(unknown)) as fresh, closing(dataset.io.map(fetch, known)) as stored:
        for item in dataset.inputs:
            summary = next(stored if is_stored[item.name] else fresh)
            if summary is None:
                [summary] = read_anew([item])
            summary.inputs_with_rejects = (item.name,) if summary.rejects.rows else ()
            yield summary
        next(fresh, None)  # the pass ends with a check that its files are unchanged


def stored_moments(plan: Plan, store: MomentStore) -> Iterator[tuple[Input, Moments | None]]:
    """Each file's moments after pass 1, where the store has them."""
    layout, topic, inputs = plan.roles.layout, topics(plan), plan.dataset.inputs

    def fetch(item: Input) -> Moments | None:
        with suppress(PCAError):
            summary = decode(store.entry(item, topic[item.name])[0].read, 0, len(layout.features), layout.dtype)
            return summary.moments if summary else None
        return None

    return zip(inputs, plan.dataset.io.map(fetch, inputs), strict=True)


def _thinned(summary: Summary, rate: float) -> Summary:
    return replace(summary, samples=[sample.below(rate) for sample in summary.samples])


def find_levels(plan: Plan, store: MomentStore | None) -> dict[str, list[str]]:
    """The levels of each categorical column, from a pass over just those columns."""
    names = tuple(column.name for column in plan.roles.layout.columns if column.levels is not None)
    if not names:
        return {}
    settings, inputs = plan.settings, plan.dataset.inputs
    topic = digest(["levels", names, sorted(set(names) & set(plan.passes.as_text)), settings.parsing])
    by_file = {item.name: store.recall(item, topic) for item in inputs} if store else {}
    unknown = [item for item in inputs if by_file.get(item.name) is None]
    reading, job = Reading(names, len(names)), partial(_levels, names, plan.roles.layout.missing)
    for name, found in plan.passes.map("Finding levels", job, reading, unknown, per_input=True):
        by_file[name] = _union([by_file.get(name) or {}, found])
    if store:
        for item in unknown:
            store.remember(item, topic, by_file[item.name])
    levels = _union(list(by_file.values()))
    declared = plan.checker.rules.as_text if plan.checker.rules else ()
    for name in names:
        if plan.dataset.columns[name].untyped and name not in declared:
            levels[name] = [level for level in levels[name] if level not in NO_LEVEL]
    return levels


def _levels(names: tuple[str, ...], missing: MissingValues, unit: Unit) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for batch in unit:
        in_batch = {name: pc.unique(levels_of(batch, name, missing)).drop_null().to_pylist() for name in names}
        found = _union([found, in_batch])
    return found


def _union(parts: list[dict[str, list[str]]]) -> dict[str, list[str]]:
    levels: dict[str, set[str]] = {}
    for part in parts:
        for name, found in part.items():
            levels.setdefault(name, set()).update(found)
            if len(levels[name]) > MAX_LEVELS:
                raise PCAError(
                    f"Column {name!r} has more than {MAX_LEVELS:,} levels, the limit for categorical. "
                    "Group its rare levels, or leave it out."
                )
    return {name: sorted(found) for name, found in levels.items()}
