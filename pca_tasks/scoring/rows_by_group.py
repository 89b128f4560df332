"""Rows in memory, for a model with keys or time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.series import Series
from pca_tasks.core.smoothing import Alarms
from pca_tasks.core.stacks import arrange, blocks, reordered
from pca_tasks.engine.census import Census
from pca_tasks.executors.cores import blas_threads
from pca_tasks.features.groups import keys_of
from pca_tasks.features.keys import Key
from pca_tasks.features.layout import Layout
from pca_tasks.features.times import ticks_of
from pca_tasks.scoring.following import Follower, SeriesJudge
from pca_tasks.scoring.rows import Rows
from pca_tasks.sources.splits import Batch


class _Known(NamedTuple):
    """The rows that can be scored and have a model."""

    x: Array
    positions: Array
    groups: Array
    models: dict[int, Fitted]


def apply_by_group(
    rows: Rows,
    layout: Layout,
    members: Mapping[Key, Fitted],
    function: Callable[[Fitted, Array], Array],
    result: Array,
) -> None:
    """Put in `result` the function's answer for each group's rows. It may have fewer columns."""
    known = _known(rows, *rows.placing(replace(layout, time=None)), members)
    order, stacks = arrange(known.groups, known.x.shape[1])
    x, positions = reordered(known.x, order), reordered(known.positions, order)
    with blas_threads(1):
        for groups, span in stacks:
            for group, own, places in zip(
                groups, blocks(x[span], len(groups)), blocks(positions[span], len(groups)), strict=True
            ):
                answer = function(known.models[group], own)
                result[places, : answer.shape[1]] = answer


def alarms_in(rows: Rows, layout: Layout, members: Mapping[Key, Fitted]) -> Alarms:
    """As a scoring run gives them. Without the time column, the rows are taken to follow each other with no break."""
    batch, layout = rows.placing(layout)
    known, ticks = _known(rows, batch, layout, members), np.zeros(len(rows))
    if batch is not None and layout.time:
        Census.of(batch, layout).check_whole("the table")
        ticks = ticks_of(batch, layout, {})
    alarms = Alarms(np.full(len(rows), np.nan), np.zeros(len(rows), bool), np.full(len(rows), -1))
    timed = np.flatnonzero(~np.isnan(ticks[known.positions]))
    timed = reordered(timed, arrange(known.groups[timed], 1).order)
    if not len(timed):
        return alarms

    models = {group: model.dynamics for group, model in known.models.items() if model.dynamics is not None}
    judge, positions = SeriesJudge(models, max(models) + 1), known.positions[timed]
    series = Series.of(known.groups[timed], ticks[positions], reordered(known.x, timed), None)
    for of_all, found in zip(alarms, Follower(judge).take(judge.take(series, None)), strict=True):
        of_all[positions] = found
    return alarms


def _known(rows: Rows, batch: Batch | None, layout: Layout, members: Mapping[Key, Fitted]) -> _Known:
    x, positions = rows.all_at_once()
    groups, keys = np.zeros(len(rows), int), list[Key | None]([()])
    if batch is not None:
        groups, keys = keys_of(batch, layout)
    models = {group: members[key] for group, key in enumerate(keys) if key is not None and key in members}
    has_model = np.isin(groups[positions], list(models))
    if not has_model.all():
        x, positions = x[has_model], positions[has_model]
    return _Known(x, positions, groups[positions], models)
