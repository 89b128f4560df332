"""The groups of one source, each with a number, and the group of each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pca_tasks.core import Array
from pca_tasks.errors import PCAError, quoted
from pca_tasks.features.keys import Key, KeyColumn
from pca_tasks.features.layout import Layout, without_missing
from pca_tasks.features.verdict import Failure, Verdict, add_failure
from pca_tasks.sources.missing import MissingValues
from pca_tasks.sources.numbers import is_text
from pca_tasks.sources.splits import Batch

MAX_GROUPS = 10_000

# Why a group has no model.
UNSEEN = Failure(None, "its group is unseen: the model has no such key")
TOO_FEW_ROWS = Failure(None, "its group has too few rows to fit")
CONSTANT = Failure(None, "every feature is constant in its group, so it has no components")
OUT_OF_RANGE = Failure(None, "its group has values that are too large or too small to square")


@dataclass(frozen=True)
class Groups:
    """A source with a time column and no key is one group, whose key is empty."""

    keys: Sequence[Key | None]  # None, last, stands for the rows that have no key
    rows: Array
    longest_steps: Array  # in time, within a series
    refused: Mapping[int, Failure] = field(default_factory=dict)  # the groups with no model, whose rows are rejected
    of_inputs: Mapping[str, Array] = field(default_factory=dict)  # known only to an incremental fit

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def numbers(self) -> dict[Key | None, int]:
        return {key: number for number, key in enumerate(self.keys)}

    @cached_property
    def _refused_by_reason(self) -> dict[Failure, Array]:
        masks = {failure: np.zeros(len(self), bool) for failure in self.refused.values()}
        for group, failure in self.refused.items():
            masks[failure][group] = True
        return masks

    def of_rows(self, batch: Batch, layout: Layout, verdict: Verdict) -> Array:
        """The number of each row's group. Rows whose group can have no model go in the verdict."""
        places, keys = keys_of(batch, layout)
        try:
            groups = np.fromiter(map(self.numbers.__getitem__, keys), np.int64, len(keys)).take(places)
        except KeyError:
            raise PCAError(f"{batch.origin.name} changed during the run. Run again.") from None
        if self.keys[-1] is None:
            names = " or ".join(repr(column.name) for column in layout.keys)
            add_failure(verdict, Failure(None, f"the row has no key: {names} is missing"), groups == len(self) - 1)
        for failure, is_refused in self._refused_by_reason.items():
            add_failure(verdict, failure, is_refused[groups])
        return groups


def keys_of(batch: Batch, layout: Layout) -> tuple[Array, list[Key | None]]:
    """Each row's place among the batch's keys, and those keys. No two are the same."""
    places = np.zeros(len(batch), np.int32)
    keys: list[Key] = [()]
    for column in layout.keys:
        own_places, texts = _distinct(batch, column, layout.missing)
        if len(keys) == 1:
            places, keys = own_places, [(*keys[0], text) for text in texts]
            continue
        pairs = pc.dictionary_encode(pa.array(places.astype(np.int64) * len(texts) + own_places))
        check_group_count(len(pairs.dictionary), layout.keys)
        earlier, own = np.divmod(pairs.dictionary.to_numpy(), len(texts))
        places = pairs.indices.to_numpy()
        keys = [(*keys[first], texts[second]) for first, second in zip(earlier.tolist(), own.tolist(), strict=True)]

    if all(chain.from_iterable(keys)) and len(set(keys)) == len(keys):
        return places, list(keys)
    merged: dict[Key | None, int] = {}
    moves = [merged.setdefault(key if all(key) else None, len(merged)) for key in keys]
    return np.array(moves).take(places), list(merged)


def check_group_count(groups: int, columns: Sequence[KeyColumn]) -> None:
    if groups > MAX_GROUPS:
        raise PCAError(
            f"group_by {quoted(column.name for column in columns)} gives more than {MAX_GROUPS:,} groups, which is the "
            "limit. If that is the id of a row, group by a column that many rows share. Otherwise split the source."
        )


def _distinct(batch: Batch, column: KeyColumn, missing: MissingValues) -> tuple[Array, list[str]]:
    cells = batch.column(column.name)
    kind = cells.type
    if pa.types.is_dictionary(kind):  # its own may hold any number of values that no row has
        cells = cells.cast(kind.value_type)
    elif isinstance(kind, pa.BaseExtensionType):
        cells = cells.storage
    elif pa.types.is_null(kind) or pa.types.is_string_view(kind):
        cells = cells.cast(pa.large_string())
    try:
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
    except pa.ArrowNotImplementedError:
        raise PCAError(f"Column {column.name!r} holds {kind}, which cannot be a key for group_by.") from None
    check_group_count(len(encoded.dictionary) - encoded.dictionary.null_count, [column])
    values = without_missing(encoded.dictionary, missing)
    if isinstance(kind, pa.BaseExtensionType):
        values = kind.wrap_array(values)
    if column.kind == "text" and is_text(values.type):  # the usual case, at a tenth of the cost
        texts = pc.utf8_trim_whitespace(values).fill_null("").to_numpy(zero_copy_only=False).tolist()
    else:
        texts = [column.spelt(value) for value in values.to_pylist()]
    return encoded.indices.to_numpy(), texts
