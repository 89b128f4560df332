"""Finds the rows whose wild cells dominate a fit. The rows are read again only if the moments show some."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pca_tasks.contract.checker import Checked
from pca_tasks.core.wild import FEW, Swamped, swamped_features
from pca_tasks.engine.incremental import cached_results
from pca_tasks.engine.plan import Plan
from pca_tasks.engine.scan import Accumulator, scan_by_unit
from pca_tasks.fitting.result import Dominance, WildRow
from pca_tasks.fitting.summarizer import Summarizer
from pca_tasks.fitting.summary import Summary, Training
from pca_tasks.sources.inputs import Input

_MOST_NAMED = 20


class _Ranked(NamedTuple):
    """Sorts the wildest first, and then by place in the source."""

    minus_wildness: float
    position: int
    file: str
    row: int
    feature: int


@dataclass(frozen=True)
class _WildRows:
    count: int
    worst: list[_Ranked]

    def __add__(self, later: "_WildRows") -> "_WildRows":
        return _WildRows(self.count + later.count, heapq.nsmallest(_MOST_NAMED, self.worst + later.worst))


@dataclass(frozen=True)
class _WildRowFinder(Accumulator[Checked, _WildRows]):
    label = "Finding wild rows"

    swamped: Swamped

    def take(self, rows: Checked) -> _WildRows:
        swamped, batch = self.swamped, rows.batch
        middle, half_width = (swamped.low + swamped.high) / 2, (swamped.high - swamped.low) / 2
        wildness = np.nan_to_num(np.abs(rows.x[:, swamped.features] - middle) / half_width)
        if rows.weights is not None:
            wildness[rows.weights == 0] = 0
        of_row = wildness.max(axis=1, initial=0)
        wild = np.flatnonzero(of_row > 1)
        if not len(wild):
            return _WildRows(0, [])
        worst = wild[np.argsort(-of_row[wild], kind="stable")[:_MOST_NAMED]]
        in_batch = worst
        if rows.good is not None:
            in_batch = np.flatnonzero(rows.good)[worst]
        ranked = map(
            _Ranked,
            (-of_row[worst]).tolist(),
            (batch.position + in_batch).tolist(),
            batch.file_names(in_batch).to_pylist(),
            batch.row_numbers()[in_batch].tolist(),
            swamped.features[wildness[worst].argmax(axis=1)].tolist(),
        )
        return _WildRows(len(wild), list(ranked))


def find_dominance(plan: Plan, training: Training) -> Dominance | None:
    features = plan.layout.features
    swamped = swamped_features(training.sample.rows, training.moments, ~plan.layout.is_level)
    if not len(swamped.features):
        return None
    inputs = _inputs_with_wild_cells(plan, swamped)
    done = scan_by_unit(plan.job, plan.dataset, plan.checker, _WildRowFinder(swamped), inputs=inputs)
    found = sum((unit.result for unit in done), _WildRows(0, []))
    if not 0 < found.count <= max(2 * FEW * training.moments.n, 1):
        return None
    return Dominance(
        rows=found.count,
        features=[features[feature] for feature in swamped.features],
        worst_rows=[WildRow(file=wild.file, row=wild.row, feature=features[wild.feature]) for wild in found.worst],
    )


def _inputs_with_wild_cells(plan: Plan, swamped: Swamped) -> list[Input] | None:
    """Cached moments have each file's extremes, so a refit reads only the files that it must. None for all."""
    if plan.cache is None:
        return None

    def may_have_some(summary: Summary | None) -> bool:
        if summary is None or summary.moments is None:
            return True
        low, high = summary.moments.low[swamped.features], summary.moments.high[swamped.features]
        return bool((low < swamped.low).any() or (high > swamped.high).any())

    summaries = cached_results(plan, Summarizer(plan.layout, rate=0))
    return [item for item, summary in zip(plan.dataset.inputs, summaries, strict=True) if may_have_some(summary)]
