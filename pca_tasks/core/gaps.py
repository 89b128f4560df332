"""Places a row that has gaps by its observed cells alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.stacks import for_rows

_CELLS_AT_ONCE = 2_000_000


class Gaps(NamedTuple):
    """The missing cells of n × d rows, in the order of their rows."""

    rows: Array
    columns: Array

    @classmethod
    def of(cls, z: Array) -> Self | None:
        if z.flags.f_contiguous:  # a scan in the order of memory is several times quicker
            columns, rows = np.divmod(np.flatnonzero(np.isnan(z.T)), len(z))
            order = np.argsort(rows, kind="stable")
            rows, columns = rows[order], columns[order]
        else:
            rows, columns = np.divmod(np.flatnonzero(np.isnan(z)), z.shape[1])
        if not len(rows):
            return None
        return cls(rows, columns)

    def among(self, chosen: Array) -> "Gaps":
        """The gaps of some rows, given by ascending position, as they lie in a matrix of just those."""
        places = np.searchsorted(chosen, self.rows).clip(max=len(chosen) - 1)
        is_chosen = chosen[places] == self.rows
        return Gaps(places[is_chosen], self.columns[is_chosen])

    def by_count(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Rows that have as many gaps, to be solved together; and their gaps' positions in this list, rows × gaps.

        Each gap takes `width` cells of memory meanwhile.
        """
        counts = np.bincount(self.rows)
        starts = np.cumsum(counts) - counts
        for count in np.flatnonzero(np.bincount(counts)[1:]) + 1:
            alike = np.flatnonzero(counts == count)
            step = max(_CELLS_AT_ONCE // (int(count) * width), 1)
            for rows in (alike[at : at + step] for at in range(0, len(alike), step)):
                yield rows, starts[rows, None] + np.arange(count)


@dataclass(frozen=True)
class Filler:
    """Gives missing cells their expected values under probabilistic PCA.

    Plain least squares would explode where the observed cells barely determine a component.
    """

    axes: Array  # S × k × d, for a stack
    trust: Array  # S × k: the share of each component's variance that is not noise

    @classmethod
    def of(cls, axes: Array, eigenvalues: Array, total_variance: float, varying_features: int) -> Self:
        """For one model."""
        dropped = max(varying_features - len(eigenvalues), 1)
        noise = max((total_variance - eigenvalues.sum()) / dropped, 1e-10 * eigenvalues[-1])
        signal = np.maximum(eigenvalues - noise, 1e-6 * eigenvalues)
        return cls(axes[None], (signal / (signal + noise))[None])

    @cached_property
    def _weighted(self) -> Array:
        """S × d × k, so that the expected row is (z · weighted) · weightedᵀ."""
        return np.ascontiguousarray(self.axes.swapaxes(1, 2) * np.sqrt(self.trust)[:, None])

    def expected(self, t: Array, gaps: Gaps) -> Array:
        """A value for each gap, from the principal scores t that the rows have with 0 in their gaps."""
        members, k = self.trust.shape
        scores = t * for_rows(np.sqrt(self.trust), len(t))
        values = np.empty(len(gaps.rows))
        for rows, cells in gaps.by_count(k):
            weights = self._weighted[rows[:, None] // (len(t) // members), gaps.columns[cells]]
            values[cells] = _solve(weights, scores[rows])
        return values


def _solve(weights: Array, scores: Array) -> Array:
    """The f with f = W(s + Wᵀf) for each row, where W is gaps × k. The smaller of two equal systems is solved."""
    count, k = weights.shape[1:]
    if count > k:
        system = np.eye(k) - weights.transpose(0, 2, 1) @ weights
        return (weights @ np.linalg.solve(system, scores[:, :, None]))[:, :, 0]
    guess = np.einsum("ngk,nk->ng", weights, scores)
    if count == 1:
        return guess / (1 - np.einsum("ngk,ngk->ng", weights, weights))
    system = np.eye(count) - np.einsum("ngk,nhk->ngh", weights, weights)
    return np.linalg.solve(system, guess[:, :, None])[:, :, 0]
