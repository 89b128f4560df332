"""Joins the alarms of a run into episodes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pca_tasks.core import Array
from pca_tasks.core.smoothing import Alarms
from pca_tasks.core.stacks import reordered
from pca_tasks.core.surprise import Dynamics
from pca_tasks.scoring.following import Unsmoothed

MOST_QUIET_ROWS = 10  # within an episode
# Chance gives short episodes that barely pass the limit, and seldom one that is as high or as long as this.
SERIOUS_HEIGHT = 2  # above the usual level, where the limit is 1
SERIOUS_ROWS = 60


class Episode(NamedTuple):
    group: int
    start: pa.Scalar  # cells of the time column
    end: pa.Scalar
    rows: int  # that are alarms
    peak: float  # of the surprise
    cause: int  # the feature that most of those rows blame
    is_serious: bool
    size: float  # its rows, times the share by which its peak lies above the usual level

    @property
    def weight(self) -> tuple[bool, float]:
        """To rank by."""
        return self.is_serious, self.size


@dataclass
class _Open:
    start: pa.Scalar
    end: pa.Scalar
    last_clock: int
    peak: float
    causes: Counter[int]


class EpisodeFinder:
    """Takes the batches of a run in order."""

    def __init__(self, models: Mapping[int, Dynamics], groups: int) -> None:
        self._models = models
        self._clocks = np.zeros(groups, np.int64)  # each group's rows so far, where a restart counts as a long quiet
        self._open: dict[int, _Open] = {}
        self._closed: list[Episode] = []

    def take(self, batch: Unsmoothed, alarms: Alarms, times: pa.Array) -> None:
        """`times` is in the rows' own order."""
        rows = np.flatnonzero(alarms.alarm)
        groups, clocks = batch.groups[rows], self._advance(batch, rows)
        if not len(rows):
            return
        is_first = np.append(True, (np.diff(groups) != 0) | (np.diff(clocks) > MOST_QUIET_ROWS + 1))
        firsts = np.flatnonzero(is_first)
        lasts = np.append(firsts[1:], len(rows)) - 1
        peaks, causes = np.maximum.reduceat(alarms.surprise[rows], firsts), alarms.cause[rows].tolist()
        if batch.order is not None:
            rows = reordered(batch.order, rows)
        starts, ends = times.take(rows[firsts]), times.take(rows[lasts])
        for first, last, start, end, peak in zip(firsts, lasts, starts, ends, peaks.tolist(), strict=True):
            new = _Open(start, end, clocks[last], peak, Counter(causes[first : last + 1]))
            self._add(int(groups[first]), clocks[first], new)

    def episodes(self) -> Sequence[Episode]:
        """By group, and then in time order."""
        still_open = (self._close(group) for group in self._open)
        return sorted([*self._closed, *still_open], key=lambda episode: episode.group)

    def _advance(self, batch: Unsmoothed, rows: Array) -> Array:
        """Move each group's clock past the batch, and tell it at these rows."""
        groups = batch.groups
        elapsed = np.cumsum(1 + (MOST_QUIET_ROWS + 1) * batch.misfits.restarts)
        lasts = np.flatnonzero(np.append(groups[1:] != groups[:-1], True))
        self._clocks[groups[lasts]] -= np.append(0, elapsed[lasts[:-1]])
        clocks = self._clocks[groups[rows]] + elapsed[rows]
        self._clocks[groups[lasts]] += elapsed[lasts]
        return clocks

    def _add(self, group: int, first_clock: int, new: _Open) -> None:
        earlier = self._open.get(group)
        if earlier is not None and first_clock - earlier.last_clock <= MOST_QUIET_ROWS + 1:
            new = _Open(
                earlier.start, new.end, new.last_clock, max(earlier.peak, new.peak), earlier.causes + new.causes
            )
        elif earlier is not None:
            self._closed.append(self._close(group))
        self._open[group] = new

    def _close(self, group: int) -> Episode:
        found, model = self._open[group], self._models[group]
        rows, height = found.causes.total(), math.sqrt(found.peak) - model.usual
        is_serious = height >= SERIOUS_HEIGHT * (model.limit - model.usual) or rows >= SERIOUS_ROWS
        cause = found.causes.most_common(1)[0][0]
        return Episode(group, found.start, found.end, rows, found.peak, cause, is_serious, rows * height / model.usual)
