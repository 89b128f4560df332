"""All that a fit needs to know of its rows: their moments, a sample of them, and how many were rejected."""

from dataclasses import dataclass, replace

from pca_tasks.core import Array
from pca_tasks.core.moments import Moments, merge
from pca_tasks.core.sample import Sample
from pca_tasks.core.solvers import Solver
from pca_tasks.features.layout import Layout
from pca_tasks.features.verdict import Rejects


@dataclass(frozen=True)
class Summary:
    """Of any stretch of rows. Two merge exactly."""

    rejects: Rejects
    moments: Moments | None  # None where no row passed and has weight
    samples: list[Sample]

    def __add__(self, later: "Summary") -> "Summary":
        return Summary(self.rejects + later.rejects, merge(self.moments, later.moments), self.samples + later.samples)

    def thinned(self, rate: float) -> "Summary":
        """With the sample that a lower rate would have drawn."""
        return replace(self, samples=[sample.below(rate) for sample in self.samples])


@dataclass(frozen=True)
class Training:
    """The summary of a whole source, once it is known to be fit for a PCA."""

    layout: Layout
    moments: Moments
    sample: Sample  # every row, for the Gram solver
    solver: Solver
    rows_in: int
    rejects: Rejects

    @property
    def rejected_gaps(self) -> Array:
        """For each feature, the share of all rows that were rejected for its gap."""
        return self.layout.rejected_gaps(self.rejects, self.rows_in)
