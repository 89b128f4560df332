"""The user's contract in a run. pandera is slow to import, so nothing here does that unless there is one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from pca_tasks.contract import Failure, Verdict
from pca_tasks.core import Array
from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.pipeline.passes import Passes
from pca_tasks.settings import Settings
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.exclusion import Needs
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.units import Reading, Unit
from pca_tasks.store.model_file import StoredContract

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

    from pca_tasks.contract.binding import Binding
    from pca_tasks.contract.rules import Rules

_MOST_WARNINGS = 10

_Part = tuple[int, pa.Table, Verdict]  # a batch's position, its typed columns, and the cells not of their type


@dataclass(frozen=True)
class BoundContract:
    """What a contract says of one source before its batches are checked."""

    rules: "Rules | None" = None
    failed_rows: dict[Failure, Array] = field(default_factory=dict)  # positions, by the rules on whole columns
    as_text: Sequence[str] = ()
    dropped: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Contract:
    schema: "DataFrameSchema | None"

    @classmethod
    def load(cls, given: Any, stored: StoredContract | None = None) -> Self:
        """The contract that the option gives, or else the one that a model stored."""
        if given is not None:
            from pca_tasks.contract.loading import load_contract

            return cls(load_contract(given))
        if stored is None:
            return cls(None)
        if stored.custom or stored.declared is None:
            raise PCAError(
                f"The model was fitted under a contract with code that it cannot store ({quoted(stored.custom)}). "
                "Set contract again for scoring."
            )
        from pca_tasks.contract.storing import restored

        return cls(restored(**stored.model_dump(include={"declared", "categories"})))

    def needs(self) -> Needs:
        if self.schema is None:
            return Needs()
        from pca_tasks.contract.loading import needs_of

        return needs_of(self.schema)

    def stored(self) -> StoredContract | None:
        if self.schema is None:
            return None
        from pca_tasks.contract.storing import stored_form

        return StoredContract(**stored_form(self.schema))

    def bind(self, dataset: Dataset, settings: Settings) -> BoundContract:
        """Match the contract with the source, and run the rules that need whole columns or only warn."""
        if self.schema is None:
            return BoundContract()
        from pca_tasks.contract.binding import bind

        dataset.require_cells(self.needs().among(dataset.columns))
        # Code has no fingerprint, so stored moments are keyed by its verdict instead.
        missing = MissingValues.of(settings.na_values)
        binding = bind(self.schema, dataset, missing, stream_code=not settings.incremental)
        rules = binding.rules
        read = {*rules.whole.names(rules.shape), *_warned_names(binding.warnings)}
        texts = [name for name in read if dataset.columns[name].has_text and not dataset.columns[name].holds_numbers]
        passes = Passes(dataset, settings, {*rules.as_text, *texts})
        notes = [*rules.notes, *_warnings(binding, passes)]
        return BoundContract(rules, _judge_whole(rules, binding, passes), rules.as_text, rules.shape.dropped, notes)


def _judge_whole(rules: "Rules", binding: "Binding", passes: Passes) -> dict[Failure, Array]:
    from pca_tasks.contract.table import Table

    if not rules.whole:
        return {}
    names, rows = rules.whole.names(rules.shape), passes.dataset.rows
    to_read = tuple(name for name in names if name not in binding.originals)
    parts: list[_Part] = []
    if to_read:
        parts = passes.reduce("Checking whole columns", partial(_typed_columns, rules), Reading(to_read, len(to_read)))
    columns = pa.concat_tables([table for _, table, _ in parts], promote_options="permissive") if parts else {}

    def read(name: str, unfit: Verdict) -> pa.ChunkedArray:
        for position, _, found in parts:
            for failure, mask in found.items():
                if failure.column == name:
                    unfit.setdefault(failure, np.zeros(rows, bool))[position : position + len(mask)] = mask
        return columns[name]

    return rules.judge_whole(Table(rules.shape, names, 0, rows, read, binding.originals, binding.own_index))


def _typed_columns(rules: "Rules", unit: Unit) -> list[_Part]:
    return [(batch.position, *rules.typed(batch, unit.reading.names)) for batch in unit]


def _warned_names(rules: "Rules") -> list[str]:
    return [*rules.streamed_names, *rules.whole.names(rules.shape)]


def _warnings(binding: "Binding", passes: Passes) -> list[str]:
    """A note for each check with raise_warning that some row fails."""
    rules = binding.warnings
    counts = Counter({failure: len(rows) for failure, rows in _judge_whole(rules, binding, passes).items()})
    if rules.streamed:
        names = tuple(rules.streamed_names)
        counts += passes.reduce("Checking for warnings", partial(_count_failures, rules), Reading(names, len(names)))
    # The rules that reject have already counted the cells that are not of their type.
    failed = [(f, rows) for f, rows in counts.most_common() if f.problem.startswith(("fails ", "the row fails "))]
    notes = [f"The contract warns that {failure} in {count(rows, 'row')}." for failure, rows in failed]
    if len(notes) > _MOST_WARNINGS:
        notes[_MOST_WARNINGS:] = [f"It has {count(len(notes) - _MOST_WARNINGS, 'more warning')}."]
    return notes


def _count_failures(rules: "Rules", unit: Unit) -> Counter[Failure]:
    counts: Counter[Failure] = Counter()
    for batch in unit:
        verdict: Verdict = {}
        rules.judge(batch, verdict, {})
        counts.update({failure: int(rows.sum()) for failure, rows in verdict.items()})
    return counts
