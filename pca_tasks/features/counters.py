"""Finds the columns that only number the rows, whatever they are called."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from pca_tasks.features.layout import floats_of
from pca_tasks.sources.columns import Column
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.identifiers import MIN_COUNTED_ROWS, Count, count_rows, extended
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.splits import Batch

_FIRST_LOOK_ROWS, _BATCH_ROWS = 16, 65_536


def counting_columns(dataset: Dataset, candidates: Sequence[Column]) -> set[str]:
    """The names of those that count 1…n or 0…n − 1 through the source, or through each of its files."""
    if dataset.is_matrix or dataset.rows + dataset.rows_filtered < MIN_COUNTED_ROWS:
        return set()
    counts: dict[str, list[Count]] = {column.name: [] for column in candidates if _is_whole(column)}
    for item in reversed(dataset.unfiltered_inputs):  # a refit has to read the last file anyway
        if not counts:
            break
        found = _counts_in(dataset, item, list(counts))
        counts = {name: [found[name], *later] for name, later in counts.items() if name in found}
    shortest = MIN_COUNTED_ROWS - 1
    return {
        name
        for name, found in counts.items()
        if count_rows(found, from_start=not dataset.source.outside_window)
        and max(count.last for count in found) - min(count.first for count in found) >= shortest
    }


def _is_whole(column: Column) -> bool:
    if column.has_text:
        return column.holds_numbers and not column.tally.fractions
    return bool(column.types) and all(map(pa.types.is_integer, column.types))


def _counts_in(dataset: Dataset, item: Input, names: list[str]) -> dict[str, Count]:
    cache, cache_key = dataset.cache, f"counts {dataset.parsing} {names}"
    if cache and (saved := cache.recall(item, cache_key)) is not None:
        return {name: Count(*ends) for name, ends in saved.items()}
    first_rows = next(dataset.batches(names, [item], _FIRST_LOOK_ROWS))
    counts: dict[str, Count | None] = {name: None for name in names if extended(None, 0, floats_of(first_rows, name))}
    batches: Iterable[Batch] = ()
    if counts:
        batches = dataset.batches(list(counts), [item], _BATCH_ROWS)
    for batch in batches:
        rows_before = batch.pieces[0].first_row
        counts = {name: extended(count, rows_before, floats_of(batch, name)) for name, count in counts.items()}
        counts = {name: count for name, count in counts.items() if count is not None}
        if not counts:
            break
    found = {name: count for name, count in counts.items() if count is not None}
    if cache:
        cache.remember(item, cache_key, found)
    return found
