"""Finds the rows whose wild cells dominate a fit. The rows are read again only if the moments show some."""

import heapq
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pca_tasks.contract.checker import Checker
from pca_tasks.core.wild import FEW, Swamped, swamped_features
from pca_tasks.pipeline.first_pass import stored_moments
from pca_tasks.pipeline.validation import Data
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.units import Unit
from pca_tasks.store.run_file import Dominance, WildRow

_MOST_NAMED = 20


@dataclass(frozen=True)
class _Found:
    rows: int = 0
    # For the worst: minus its wildness, its place in the source, its input, its row there, and the feature.
    worst: list[tuple[float, int, str, int, int]] = field(default_factory=list)

    def __add__(self, later: "_Found") -> "_Found":
        return _Found(self.rows + later.rows, heapq.nsmallest(_MOST_NAMED, self.worst + later.worst))


def find_dominance(data: Data) -> Dominance | None:
    plan, layout = data.plan, data.plan.roles.layout
    swamped = swamped_features(data.sample.rows, data.moments, ~layout.is_level)
    if not len(swamped.features):
        return None
    job, inputs = partial(_wild_rows, plan.checker, swamped), _inputs_with_wild_cells(data, swamped)
    found = sum((result for _, result in plan.passes.map("Finding wild rows", job, plan.reading(), inputs)), _Found())
    if not 0 < found.rows <= max(2 * FEW * data.moments.n, 1):
        return None
    return Dominance(
        rows=found.rows,
        features=[layout.features[feature] for feature in swamped.features],
        worst_rows=[WildRow(file=file, row=row, feature=layout.features[j]) for _, _, file, row, j in found.worst],
    )


def _inputs_with_wild_cells(data: Data, swamped: Swamped) -> list[Input]:
    """Stored moments have each file's extremes, so a refit reads only the files that it must."""
    if data.store is None:
        return data.plan.dataset.inputs
    return [
        item
        for item, moments in stored_moments(data.plan, data.store)
        if moments is None
        or (moments.low[swamped.features] < swamped.low).any()
        or (moments.high[swamped.features] > swamped.high).any()
    ]


def _wild_rows(checker: Checker, swamped: Swamped, unit: Unit) -> _Found:
    found = _Found()
    middle, half_width = (swamped.low + swamped.high) / 2, (swamped.high - swamped.low) / 2
    for batch in unit:
        checked = checker(batch)
        wildness = np.nan_to_num(np.abs(checked.x[:, swamped.features] - middle) / half_width)
        if checked.weights is not None:
            wildness[checked.weights == 0] = 0
        of_row = wildness.max(axis=1, initial=0)
        wild = np.flatnonzero(of_row > 1)
        if not len(wild):
            continue
        worst = wild[np.argsort(-of_row[wild], kind="stable")[:_MOST_NAMED]]
        places = worst if checked.good is None else np.flatnonzero(checked.good)[worst]
        files = batch.by_span([span.origin.name for span in batch.spans], places).to_pylist()
        facts = [-of_row[worst], batch.position + places, batch.row_numbers()[places]]
        features = swamped.features[wildness[worst].argmax(axis=1)]
        sizes, positions, rows = (values.tolist() for values in facts)
        found += _Found(len(wild), list(zip(sizes, positions, files, rows, features.tolist(), strict=True)))
    return found
