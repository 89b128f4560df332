"""All that surprise needs from the rows: the moments of their windows, and some stretches of them."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement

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

    moments: Moments | None  # of each group's windows, less those that end in the edges. Their range is not kept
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
    width = (LAGS + 1) * series.x.shape[1]
    order, stacks = arrange(series.groups[ends], width)
    ends = reordered(ends, order)
    has_gaps = np.isnan(np.ones(len(series.x), series.x.dtype) @ series.x).any()

    def measure_part(part: Stack) -> GroupMoments:
        own = ends[part.rows]
        weights: Array | None = series.weights[own]
        if np.all(weights == 1):
            weights = None
        if weights is None and not has_gaps and (runs := series.runs(own, LAGS, len(part.groups))) is not None:
            return _measure_runs(runs, part.groups)
        return measure_stack(Stack(part.groups, slice(None)), series.windows(own, LAGS), weights)

    return GroupMoments.joined([reduce(operator.add, map(measure_part, stack.in_parts(width))) for stack in stacks])


@np.errstate(over="ignore", invalid="ignore")
def _measure_runs(runs: Array, groups: Array) -> GroupMoments:
    """The same for unbroken rows, at a third of the cost: the products at one lag differ only by a few end rows."""
    members, length, d = runs.shape
    n, places = length - LAGS, range(LAGS + 1)
    shift = runs[:, :: max(length // 16, 1)].mean(axis=1, dtype=np.float64)
    y = runs - np.asfortranarray(shift[:, None])
    at_lag = [y[:, : length - lag].swapaxes(1, 2) @ y[:, lag:] for lag in places]
    cross = np.empty((members, LAGS + 1, d, LAGS + 1, d))
    for first, second in combinations_with_replacement(places, 2):
        lag = second - first
        spare = np.r_[:first, first + n : length - lag]
        cross[:, first, :, second] = block = at_lag[lag] - y[:, spare].swapaxes(1, 2) @ y[:, spare + lag]
        cross[:, second, :, first] = block.swapaxes(1, 2)
    of_all = np.ones(length) @ y
    totals = np.hstack([of_all - y[:, :place].sum(axis=1) - y[:, place + n :].sum(axis=1) for place in places])
    square = cross.reshape(members, (LAGS + 1) * d, -1)
    square -= np.einsum("si,sj->sij", totals, totals / n)
    counts, no_range = np.full(members, n), np.zeros_like(totals)
    shift = np.tile(shift, LAGS + 1)
    return GroupMoments(
        counts, counts * 1.0, counts * 1.0, shift, totals / n, no_range, no_range, square, groups=groups
    )


def _stretches(series: Series, longest_steps: Array, rates: Array) -> list[Sample]:
    """Chosen by their time alone, so that the sample is the same for any files and batches."""
    numbers = np.floor(series.ticks / (_STRETCH * longest_steps[series.groups]))
    rows, priority = choose(numbers.clip(-(2**62), 2**62).astype(np.int64), float(rates.max()))
    is_chosen = priority < rates[series.groups[rows]]
    chosen = series.take(rows[is_chosen])
    if not len(chosen.x):
        return []
    return [Sample(np.column_stack([chosen.ticks, chosen.x]), chosen.weights, priority[is_chosen], chosen.groups)]
