"""Checks a batch: every feature numeric, finite and present, and whatever the user's contract adds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pca_tasks.contract import MISSING, Failure, Rejects, Verdict, note
from pca_tasks.contract.layout import Layout, numbers_of
from pca_tasks.core import Array
from pca_tasks.core.moments import bounds
from pca_tasks.sources.splits import Batch

if TYPE_CHECKING:
    from pca_tasks.contract.rules import Rules

NOTHING_OBSERVED = Failure(None, "every feature is missing")


@dataclass(frozen=True)
class Checked:
    x: Array  # the rows that pass, NaN in the gaps that will be filled
    weights: Array | None
    good: Array | None  # a mask over the batch; None where all pass
    verdict: Verdict
    bounds: tuple[Array, Array] | None  # of x, where the check has them at no cost
    has_gaps: bool

    def _only_gappy(self, layout: Layout) -> int:
        """How many rows were rejected for nothing but gaps in their features."""
        gaps = [rows for failure, rows in self.verdict.items() if layout.is_gap(failure)]
        if not gaps:
            return 0
        others = [rows for failure, rows in self.verdict.items() if not layout.is_gap(failure)]
        return int((np.logical_or.reduce(gaps) & ~np.logical_or.reduce(others, initial=False)).sum())

    def rejects(self, layout: Layout) -> Rejects:
        if self.good is None:
            return Rejects()
        dropped = self._only_gappy(layout) if layout.drops_gaps else 0
        return Rejects(len(self.good) - len(self.x), self._counts(), dropped)

    def _counts(self) -> Counter[Failure]:
        return Counter({failure: int(rows.sum()) for failure, rows in self.verdict.items()})


@dataclass(frozen=True)
class Checker:
    layout: Layout
    weights: str | None = None
    rules: "Rules | None" = None
    settled: Mapping[Failure, Array] = field(default_factory=dict)  # rows that whole-column checks failed

    @property
    def names(self) -> list[str]:
        """The columns it reads."""
        others = [*([self.weights] if self.weights else []), *(self.rules.streamed_names if self.rules else [])]
        return list(dict.fromkeys([*self.layout.names, *others]))

    def __call__(self, batch: Batch, *, with_bounds: bool = False) -> Checked:
        x, verdict = self.layout.matrix(batch)
        extremes = bounds(x) if with_bounds or self.rules or not _is_finite(x) else None
        has_gaps = extremes is not None and self._check_cells(x, *extremes, verdict)
        if self.rules and extremes:
            layout, low, high = self.layout, extremes[0].tolist(), extremes[1].tolist()
            known = zip(layout.columns, layout.spans, strict=True)
            self.rules.judge(batch, verdict, {c.name: (low[s.start], high[s.start]) for c, s in known if c.is_scalar})
        start = batch.position
        for failure, positions in self.settled.items():
            rows = np.zeros(len(batch), bool)
            rows[positions[slice(*np.searchsorted(positions, [start, start + len(batch)]))] - start] = True
            note(verdict, failure, rows)
        weights = self._weights(batch, verdict)
        return self._passing(x, weights, verdict, extremes, has_gaps)

    def check_matrix(self, x: Array) -> Checked:
        """The same check on features that are numbers already."""
        verdict: Verdict = {}
        x = self.layout.missing.blanked(x)
        has_gaps = not _is_finite(x) and self._check_cells(x, *bounds(x), verdict)
        return self._passing(x, None, verdict, None, has_gaps)

    def _check_cells(self, x: Array, low: Array, high: Array, verdict: Verdict) -> bool:
        """Note missing and infinite cells, looking only where the bounds show some. True if any is missing."""
        layout, gappy = self.layout, np.isnan(low)
        if gappy.any():
            low, high = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
        rows: Any
        explained: dict[str | None, Array] = {}
        for failure, rows in verdict.items():
            explained[failure.column] = rows | explained.get(failure.column, False)
        for position in np.unique(layout.owner[np.isinf(low) | np.isinf(high)]):
            rows = np.isinf(x[:, layout.spans[position]]).any(axis=1)
            note(verdict, Failure(layout.names[position], "is infinite"), rows)
        if not layout.fills_gaps:
            for position in np.unique(layout.owner[gappy]):
                name, rows = layout.names[position], np.isnan(x[:, layout.spans[position]]).any(axis=1)
                note(verdict, Failure(name, MISSING), rows & ~explained[name] if name in explained else rows)
        elif gappy.all():
            # Filled with means, such a row would look perfectly normal.
            rows = np.isnan(x[:, :4]).all(axis=1)
            rows[rows] = np.isnan(x[rows]).all(axis=1)
            note(verdict, NOTHING_OBSERVED, rows & ~np.logical_or.reduce([rows & False, *explained.values()]))
        return bool(gappy.any()) and layout.fills_gaps

    def _weights(self, batch: Batch, verdict: Verdict) -> Array | None:
        if self.weights is None:
            return None
        column = numbers_of(batch, self.weights, verdict, self.layout.missing).cast(pa.float64(), safe=False)
        weights = column.to_numpy(zero_copy_only=False)
        note(verdict, Failure(self.weights, "is not a weight of 0 or more"), ~((weights >= 0) & (weights < np.inf)))
        return weights

    def _passing(
        self, x: Array, weights: Array | None, verdict: Verdict, known: tuple[Array, Array] | None, has_gaps: bool
    ) -> Checked:
        if self.layout.normalize:
            with np.errstate(all="ignore"):
                length = np.sqrt(np.einsum("ij,ij->i", x, x))
                note(verdict, Failure(None, "the row has no length to normalize"), (length == 0) | np.isinf(length))
                x, known = np.divide(x, length[:, None], out=x if x.flags.writeable else None), None
        if not verdict:
            return Checked(x, weights, None, verdict, known, has_gaps)
        good = ~np.logical_or.reduce(list(verdict.values()))
        x = x.T.compress(good, axis=1).T if x.flags.f_contiguous else x[good]
        return Checked(x, None if weights is None else weights[good], good, verdict, None, has_gaps)


@np.errstate(over="ignore", invalid="ignore")
def _is_finite(x: Array) -> bool:
    """Any bad cell shows in its column's sum, which BLAS takes faster than a test of each cell."""
    return bool(np.isfinite(np.ones(len(x), x.dtype) @ x).all())
