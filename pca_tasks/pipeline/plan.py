"""How a source will be read and checked."""

import datetime as dt
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from pca_tasks.contract.checker import Checker
from pca_tasks.contract.layout import Layout
from pca_tasks.contract.roles import Roles, fit_roles, scoring_roles
from pca_tasks.pipeline.contracts import BoundContract, Contract
from pca_tasks.pipeline.passes import Passes
from pca_tasks.settings import Settings
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.exclusion import Exclusion, Needs
from pca_tasks.sources.units import Reading
from pca_tasks.store.model_file import ModelParts, StoredContract


@dataclass(frozen=True)
class Plan:
    passes: Passes
    roles: Roles
    checker: Checker
    contract: StoredContract | None
    date: dt.date
    notes: list[str]

    @property
    def dataset(self) -> Dataset:
        return self.passes.dataset

    @property
    def settings(self) -> Settings:
        return self.passes.settings

    def reading(self, *fields: pa.Field) -> Reading:
        """The checker's columns, and these."""
        names = tuple(dict.fromkeys([*self.checker.names, *(field.name for field in fields)]))
        layout = self.roles.layout
        return Reading(names, max(len(layout.features) + len(names) - len(layout.names), 1))

    def with_layout(self, layout: Layout) -> "Plan":
        return replace(self, roles=replace(self.roles, layout=layout), checker=replace(self.checker, layout=layout))


def exclusion_of(settings: Settings, contract: Contract, model: ModelParts | None = None) -> Exclusion:
    """The columns whose values a run keeps off the disk, and those of them that it must still read."""
    if model is None:
        return Exclusion(settings.exclude or (), needs=contract.needs())
    needs = contract.needs() | Needs(tuple(model.layout.names))
    return Exclusion(settings.exclude or (), model.excluded, settings.keep or (), needs)


def plan_fit(
    dataset: Dataset, settings: Settings, contract: Contract, date: dt.date
) -> Callable[[Collection[str]], Plan]:
    """A way to plan a fit, given the columns that turn out to be empty. The contract is bound once."""
    bound, stored = contract.bind(dataset, settings), contract.stored()

    def plan(empty: Collection[str]) -> Plan:
        roles = fit_roles(dataset, settings, as_text=bound.as_text, dropped=bound.dropped, empty=empty)
        return _plan(dataset, settings, roles, bound, stored, date)

    return plan


def plan_scoring(dataset: Dataset, settings: Settings, contract: Contract, model: ModelParts, date: dt.date) -> Plan:
    bound, exclusion = contract.bind(dataset, settings), exclusion_of(settings, contract, model)
    roles = scoring_roles(
        dataset, settings, model.layout, exclusion=exclusion, as_text=bound.as_text, dropped=bound.dropped
    )
    return _plan(dataset, settings, roles, bound, model.contract, date)


def _plan(
    dataset: Dataset,
    settings: Settings,
    roles: Roles,
    bound: BoundContract,
    stored: StoredContract | None,
    date: dt.date,
) -> Plan:
    checker = Checker(roles.layout, roles.weights, bound.rules, bound.failed_rows)
    dataset.require_cells([*checker.names, *(field.name for field in roles.written)])
    # A text column may have had a stretch that looked like numbers. It must come out as it was written.
    numeric = {column.name for column in roles.layout.columns if column.levels is None}
    texts = {name for name, column in dataset.columns.items() if column.has_text and name not in numeric}
    passes = Passes(dataset, settings, {*bound.as_text, *(texts - set(roles.excluded))})
    return Plan(passes, roles, checker, stored, date, [*dataset.notes, *bound.notes])
