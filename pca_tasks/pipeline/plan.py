"""How a source will be read and checked, and the running of a pass over it."""

import datetime as dt
import operator
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from pca_tasks.contract import MISSING, NOT_A_NUMBER, Failure
from pca_tasks.contract.checker import Checker
from pca_tasks.contract.layout import Layout
from pca_tasks.contract.roles import Roles, fit_roles, scoring_roles
from pca_tasks.core import Array
from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.executors import Executor
from pca_tasks.executors.cores import granted_cores
from pca_tasks.executors.progress import Progress
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.splits import Reading, Unit, units
from pca_tasks.store.model_file import ModelParts, StoredContract

if TYPE_CHECKING:
    from pca_tasks.contract.rules import Rules

R = TypeVar("R")

_open_executor: ContextVar[Executor | None] = ContextVar("open_executor", default=None)


@contextmanager
def executor_for(settings: Settings) -> Iterator[Executor]:
    """Nested uses share one cluster, so that a run starts or joins it once."""
    workers = settings.workers or granted_cores()
    if settings.executor == "threads":
        yield Threads(workers)
    elif (shared := _open_executor.get()) is not None:
        yield shared
    else:
        from pca_tasks.executors.dask import cluster

        with cluster(settings.dask_address, workers) as executor:
            token = _open_executor.set(executor)
            try:
                yield executor
            finally:
                _open_executor.reset(token)


@dataclass(frozen=True)
class Passes:
    """Runs functions over the rows of a source, and fails if the source changes meanwhile."""

    dataset: Dataset
    settings: Settings
    as_text: Collection[str] = ()

    def reduce(self, step: str, function: Callable[[Unit], R], reading: Reading) -> R:
        """The sum of the function's results, in input order."""
        with self._running(step, reading, self.dataset.inputs) as (executor, work, progress):
            return executor.reduce(function, work, operator.add, lambda unit: progress.advance(unit.rows))

    def map(
        self,
        step: str,
        function: Callable[[Unit], R],
        reading: Reading,
        inputs: Sequence[Input] | None = None,
        **how: bool,
    ) -> Generator[tuple[str, R]]:
        """Each unit's result, in input order, with the name of its first input."""
        inputs = self.dataset.inputs if inputs is None else inputs
        if not inputs:
            return
        with self._running(step, reading, inputs, **how) as (executor, work, progress):
            for name, rows, result in executor.map(partial(_labelled, function), work):
                progress.advance(rows)
                yield name, result

    @contextmanager
    def _running(
        self, step: str, reading: Reading, inputs: Sequence[Input], **how: bool
    ) -> Iterator[tuple[Executor, Iterator[Unit], Progress]]:
        self.dataset.read.update(item.name for item in inputs)
        try:
            with executor_for(self.settings) as executor:
                work = units(self.dataset.pieces(inputs, self.as_text), reading, executor, **how)
                yield executor, work, Progress(step, sum(item.rows for item in inputs))
        except PCAError:
            self.dataset.check_unchanged(inputs)  # which would be the real cause
            raise
        self.dataset.check_unchanged(inputs)


@dataclass(frozen=True)
class Plan:
    passes: Passes
    roles: Roles
    checker: Checker
    contract: StoredContract | None
    date: dt.date

    @property
    def dataset(self) -> Dataset:
        return self.passes.dataset

    @property
    def settings(self) -> Settings:
        return self.passes.settings

    @property
    def notes(self) -> list[str]:
        return [*self.dataset.notes, *(self.checker.rules.notes if self.checker.rules else ())]

    def reading(self, *fields: pa.Field) -> Reading:
        """The checker's columns, and these."""
        names = tuple(dict.fromkeys([*self.checker.names, *(field.name for field in fields)]))
        layout = self.roles.layout
        return Reading(names, max(len(layout.features) + len(names) - len(layout.names), 1))

    def with_layout(self, layout: Layout) -> "Plan":
        return replace(self, roles=replace(self.roles, layout=layout), checker=replace(self.checker, layout=layout))

    def verdict_on(self, rejected: int, failures: Counter[Failure]) -> tuple[str, str] | None:
        """If these rejects fail the run: what is wrong, and what to do about it."""
        rows, allowed = self.dataset.rows, self.settings.max_rejected
        features = set(self.roles.layout.names)
        gaps = Counter({f: n for f, n in failures.items() if f.problem == MISSING and f.column in features})
        if gaps and self.settings.missing == "error":
            failure, times = gaps.most_common(1)[0]
            return (
                f'{failure} in {count(times, "row")} of {self.dataset.name}, and missing="error".',
                "Fix the source.",
            )
        if rejected <= allowed * rows * (1 + 1e-12):
            return None
        failure, times = failures.most_common(1)[0]
        remedy = "raise max_rejected"
        if failure in gaps and not (self.roles.layout.fills_gaps or self.roles.layout.normalize):
            remedy = 'set missing="mean"'
        elif failure.problem == NOT_A_NUMBER and self.roles.is_inferred:
            remedy = "list the column in keep if it is no feature"
        return (
            f"{rejected:,} of {count(rows, 'row')} ({rejected / rows:.1%}) of {self.dataset.name} failed checks, above "
            f"max_rejected={allowed * 100:g}%. Most often: {failure} ({count(times, 'row')}).",
            f"Fix the source, or {remedy}.",
        )


def plan_fit(dataset: Dataset, settings: Settings, date: dt.date) -> Callable[[Collection[str]], Plan]:
    """A way to plan a fit, given the columns that turn out to be empty. The contract is bound once."""
    schema = _load(settings.contract)
    rules, settled = _bind(schema, dataset, settings)
    as_text, dropped = (rules.as_text, rules.dropped) if rules else ((), ())
    stored = None
    if schema is not None:
        from pca_tasks.contract.loading import stored_form

        stored = StoredContract(**stored_form(schema))

    def plan(empty: Collection[str]) -> Plan:
        roles = fit_roles(dataset, settings, as_text=as_text, dropped=dropped, empty=empty)
        checker = Checker(roles.layout, roles.weights, rules, settled)
        return Plan(_passes(dataset, settings, roles, as_text), roles, checker, stored, date)

    return plan


def plan_scoring(dataset: Dataset, settings: Settings, model: ModelParts, date: dt.date) -> Plan:
    schema = _load(settings.contract)
    if schema is None and model.contract is not None:
        if model.contract.custom or model.contract.declared is None:
            raise PCAError(
                f"The model was fitted under a contract with code that it cannot store "
                f"({quoted(model.contract.custom)}). "
                "Set contract again for scoring."
            )
        from pca_tasks.contract.loading import from_document

        schema = from_document(model.contract.declared, "in the model")
    rules, settled = _bind(schema, dataset, settings)
    as_text, dropped = (rules.as_text, rules.dropped) if rules else ((), ())
    roles = scoring_roles(
        dataset, settings, model.layout, excluded_at_fit=model.excluded, as_text=as_text, dropped=dropped
    )
    checker = Checker(roles.layout, None, rules, settled)
    return Plan(_passes(dataset, settings, roles, as_text), roles, checker, model.contract, date)


def _passes(dataset: Dataset, settings: Settings, roles: Roles, as_text: Collection[str]) -> Passes:
    # A text column may have had a stretch that looked like numbers. It must come out as it was written.
    numeric = {column.name for column in roles.layout.columns if column.levels is None}
    texts = {name for name, column in dataset.columns.items() if column.has_text and name not in numeric}
    return Passes(dataset, settings, {*as_text, *(texts - set(roles.excluded))})


def _load(contract: Any) -> Any:
    if contract is None:
        return None
    from pca_tasks.contract.loading import load_contract

    return load_contract(contract)


def _bind(schema: Any, dataset: Dataset, settings: Settings) -> tuple["Rules | None", dict[Failure, Array]]:
    """The contract's rules, and the verdict of those that need whole columns."""
    if schema is None:
        return None, {}
    from pca_tasks.contract.rules import bind

    # Code has no fingerprint, so stored moments are keyed by its verdict instead.
    rules = bind(schema, dataset, stream_code=not settings.incremental)
    names = tuple(rules.whole_names)
    if not names:
        return rules, {}
    texts = [name for name in names if dataset.columns[name].has_text and not dataset.columns[name].holds_numbers]
    passes = Passes(dataset, settings, {*rules.as_text, *texts})
    tables = passes.reduce("Checking whole columns", partial(_typed_columns, rules), Reading(names, len(names)))
    return rules, rules.judge_whole(pa.concat_tables(tables, promote_options="permissive"))


def _typed_columns(rules: "Rules", unit: Unit) -> list[pa.Table]:
    return [rules.typed(batch, unit.reading.names) for batch in unit]


def _labelled(function: Callable[[Unit], R], unit: Unit) -> tuple[str, int, R]:
    return unit.pieces[0].origin.name, unit.rows, function(unit)
