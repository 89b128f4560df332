"""All that surprise needs from the rows: the moments of their windows, and some stretches of them."""

from dataclasses import dataclass, replace

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.group_moments import GroupMoments, measure_stack
from pca_tasks.core.moments import Moments, merge
from pca_tasks.core.sample import Sample, choose
from pca_tasks.core.series import LAGS, Series
from pca_tasks.core.stacks import Stack, arrange, reordered

_MOST_WAITING = 32  # batches of edges. To measure them costs a merge of all groups, however few they are
_STRETCH = 4  # of a sample, in longest steps: 32 to 64 usual ones


@dataclass(frozen=True)
class Lagged:
    """Of any stretch of a source. Two merge exactly."""

    moments: Moments | None  # of each group's windows, less those that end in the edges
    edges: list[Series]
    samples: list[Sample]  # the first column of a row is its time
    longest_steps: Array  # for each group

    @classmethod
    def of(cls, series: Series, longest_steps: Array, rates: Array) -> "Lagged":
        samples = _stretches(series, longest_steps, rates)
        return cls(_measure_windows(series, longest_steps), [series.edges()], samples, longest_steps)

    def __add__(self, later: "Lagged") -> "Lagged":
        moments = merge(self.moments, later.moments)
        both = Lagged(moments, self.edges + later.edges, self.samples + later.samples, self.longest_steps)
        if len(both.edges) > _MOST_WAITING:
            return both.settled()
        return both

    def settled(self) -> "Lagged":
        """With the windows that span two batches measured too."""
        if len(self.edges) < 2:
            return self
        series = Series.joined(self.edges)
        moments = merge(self.moments, _measure_windows(series, self.longest_steps))
        return replace(self, moments=moments, edges=[series.edges()])

    def thinned(self, rates: Array) -> "Lagged":
        return replace(self, samples=[sample.below(rates) for sample in self.samples])

    def take(self, columns: Array, d: int) -> "Lagged":
        """For some of the d features. It must be settled, and can merge no more."""
        moments = self.moments
        if moments is not None:
            moments = moments.take(np.concatenate([columns + lag * d for lag in range(LAGS + 1)]))
        samples = [replace(sample, rows=sample.rows[:, [0, *(columns + 1)]]) for sample in self.samples]
        return replace(self, moments=moments, edges=[], samples=samples)


def as_series(sample: Sample) -> Series:
    """One group's stretches. They lie further apart than its longest step, so no window spans two."""
    return Series.of(np.zeros(len(sample), int), sample.rows[:, 0], sample.rows[:, 1:], sample.weights)


def _measure_windows(series: Series, longest_steps: Array) -> GroupMoments | None:
    ends = series.ready()
    ends = ends[series.depths(longest_steps)[ends] == LAGS]
    if not len(ends):
        return None
    order, stacks = arrange(series.groups[ends], (LAGS + 1) * series.x.shape[1])
    ends = reordered(ends, order)
    parts = []
    for stack in stacks:
        weights: Array | None = series.weights[ends[stack.rows]]
        if np.all(weights == 1):
            weights = None
        parts.append(measure_stack(Stack(stack.groups, slice(None)), series.windows(ends[stack.rows], LAGS), weights))
    return GroupMoments.joined(parts)


def _stretches(series: Series, longest_steps: Array, rates: Array) -> list[Sample]:
    """Chosen by their time alone, so that the sample is the same for any files and batches."""
    numbers = np.floor(series.ticks / (_STRETCH * longest_steps[series.groups]))
    rows, priority = choose(numbers.clip(-(2**62), 2**62).astype(np.int64), float(rates.max()))
    is_chosen = priority < rates[series.groups[rows]]
    chosen = series.take(rows[is_chosen])
    if not len(chosen.x):
        return []
    return [Sample(np.column_stack([chosen.ticks, chosen.x]), chosen.weights, priority[is_chosen], chosen.groups)]
