"""The features behind a run's worst episode, from a second look at just the rows around it."""

from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array
from pca_tasks.scoring.episodes import Episodes
from pca_tasks.scoring.projection import Projection
from pca_tasks.sources.units import Reading, Unit

_MOST_FEATURES, _LEAST_DEVIATIONS = 3, 2
_ROWS_AROUND = 60  # of its own group, at least, on each side
_MOST_CELLS = 10_000_000  # that are read


class Trace(NamedTuple):
    feature: str  # with its transform, since the values are in that unit
    ticks: Array
    values: Array
    usual: tuple[float, float]  # 96% of the training cells lie between these
    episode: tuple[float, float]  # as ticks
    is_cut: bool  # the episode goes on


def traces_of_worst(projection: Projection, episodes: Episodes | None) -> list[Trace]:
    """Its cause first, and then the features that lie furthest from their usual values."""
    if episodes is None or not len(serious := episodes.serious()):
        return []
    plan, worst = projection.plan, serious[0]
    assert plan.groups is not None
    group, (first, last) = int(episodes.groups[worst]), episodes.spans[worst]
    most = _MOST_CELLS // len(plan.layout.features)
    around = min(max((last - first) // 2, _ROWS_AROUND * len(plan.groups)), most // 4)
    end = min(last + around, first - around + most)
    positions, ticks, x = _rows_between(projection, group, first - around, end)
    within = (positions >= first) & (positions <= last)

    usual, layout = projection.models[group].baseline.usual, plan.layout
    departures = np.nan_to_num(np.abs(x[within] - usual.mean) / np.where(usual.deviation > 0, usual.deviation, np.inf))
    furthest = np.argsort(-departures.mean(axis=0), kind="stable")
    chosen = [episodes.causes[worst], *furthest[departures.mean(axis=0)[furthest] > _LEAST_DEVIATIONS]]
    traces: list[Trace] = []
    for feature in dict.fromkeys(chosen):
        column, name = layout.names[layout.owner[feature]], layout.features[feature]
        if column in plan.roles.excluded or len(traces) == _MOST_FEATURES:
            continue
        if function := layout.function_of.get(column):
            name = f"{function}({name})"
        span = ticks[within].min(), ticks[within].max()
        traces.append(Trace(name, ticks, x[:, feature], usual.range_of(feature), span, bool(end < last)))
    return traces


def _rows_between(projection: Projection, group: int, start: int, end: int) -> tuple[Array, Array, Array]:
    """Of the group's rows that pass: their positions, times and features."""
    dataset, checker = projection.plan.dataset, projection.plan.checker
    pieces = [
        piece
        for piece in dataset.pieces(dataset.inputs, checker.as_text)
        if start - piece.rows < piece.origin.start + piece.first_row <= end
    ]
    parts = []
    for batch in Unit(0, tuple(pieces), Reading(tuple(checker.names), len(checker.names) + checker.extra_cells)):
        if batch.position > end:
            break
        if batch.position + len(batch) > start:
            rows = checker(batch)
            positions = batch.position + np.arange(len(batch))
            if rows.good is not None:
                positions = positions[rows.good]
            chosen = (rows.groups == group) & (positions >= start) & (positions <= end)
            parts.append((positions[chosen], rows.ticks[chosen], rows.x[chosen]))
    positions, ticks, x = map(np.concatenate, zip(*parts, strict=True))
    return positions, ticks, x
