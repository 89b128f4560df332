"""Rows in memory, for a model with keys or time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.series import Series
from pca_tasks.core.smoothing import Alarms
from pca_tasks.core.stacks import arrange, reordered
from pca_tasks.engine.census import Census
from pca_tasks.executors.cores import blas_threads
from pca_tasks.features.groups import keys_of
from pca_tasks.features.keys import Key
from pca_tasks.features.layout import Layout
from pca_tasks.features.times import ticks_of
from pca_tasks.scoring.following import Follower, SeriesJudge
from pca_tasks.scoring.rows import Rows
from pca_tasks.sources.splits import Batch

_NO_MODEL = -1


def apply_by_group(
    rows: Rows,
    layout: Layout,
    members: Mapping[Key, Fitted],
    function: Callable[[Fitted, Array], Array],
    result: Array,
) -> None:
    """Put in `result` the function's answer for each group's rows. It may have fewer columns."""
    groups, models = _groups(rows, *rows.placing(replace(layout, time=None)), members)
    with blas_threads(1):
        for x, positions in _arranged(rows, groups, len(models)):
            starts = np.flatnonzero(np.diff(groups[positions], prepend=_NO_MODEL)).tolist()
            for start, end in pairwise([*starts, len(x)]):
                answer = function(models[groups[positions[start]]], x[start:end])
                result[positions[start:end], : answer.shape[1]] = answer


def alarms_in(rows: Rows, layout: Layout, members: Mapping[Key, Fitted]) -> Alarms:
    """As a scoring run gives them. Without the time column, the rows are taken to follow each other with no break."""
    batch, layout = rows.placing(layout)
    (groups, models), ticks = _groups(rows, batch, layout, members), np.zeros(len(rows))
    if batch is not None and layout.time:
        Census.of(batch, layout).check_whole("the table")
        ticks = ticks_of(batch, layout, {})
        groups[np.isnan(ticks)] = _NO_MODEL

    alarms = Alarms(np.full(len(rows), np.nan), np.zeros(len(rows), bool), np.full(len(rows), -1))
    judge = SeriesJudge({group: model.dynamics for group, model in enumerate(models) if model.dynamics}, len(models))
    follower = Follower(judge)
    for x, positions in _arranged(rows, groups, len(models)):
        series = Series.of(groups[positions], ticks[positions], x, None)
        for of_all, found in zip(alarms, follower.take(judge.take(series, None)), strict=True):
            of_all[positions] = found
    return alarms


def _groups(
    rows: Rows, batch: Batch | None, layout: Layout, members: Mapping[Key, Fitted]
) -> tuple[Array, list[Fitted]]:
    """For each row the position of its model, and those models."""
    places, keys = np.zeros(len(rows), int), list[Key | None]([()])
    if batch is not None:
        places, keys = keys_of(batch, layout)
    known = {place: members[key] for place, key in enumerate(keys) if key is not None and key in members}
    groups = np.full(len(keys), _NO_MODEL)
    groups[list(known)] = np.arange(len(known))
    return groups[places], list(known.values())


def _arranged(rows: Rows, groups: Array, models: int) -> Iterator[tuple[Array, Array]]:
    """Batches of the rows that can be scored and have a model, with each group's together; and their positions."""
    for x, positions in rows.in_batches(models):
        known = np.flatnonzero(groups[positions] != _NO_MODEL)
        if len(known):
            order = reordered(known, arrange(groups[positions[known]], x.shape[1]).order)
            yield reordered(x, order, overwrite=True), positions[order]
