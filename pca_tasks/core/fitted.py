"""The fitted numbers, and what they say of a row: scores, T², SPE and the cause of an alarm."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.baseline import Baseline
from pca_tasks.core.basis import Basis
from pca_tasks.core.distances import Distances, distances, observed_distances, principal_scores
from pca_tasks.core.gaps import Filler, Gaps
from pca_tasks.core.scaling import Scaler


class Limits(NamedTuple):
    t2: float
    spe: float


class Diagnosis(NamedTuple):
    """What a model says of n rows."""

    scores: Array  # n × k
    t2: Array
    spe: Array
    outlier: Array
    cause: Array  # the feature that contributes most, by position; −1 where the row is not flagged


@dataclass(frozen=True)
class Fitted:
    """All the numbers of a model."""

    features: tuple[str, ...]
    scaler: Scaler
    basis: Basis
    whiten: bool
    n_rows: int
    total_variance: float
    spectrum: Array  # every eigenvalue that was computed and is above rounding
    limits: Limits
    alpha: float
    baseline: Baseline
    gaps_as_means: bool = False  # the limits were set on rows with means in their gaps, so rows are judged that way
    id: str = ""  # by default a digest of the numbers that decide scores and flags

    def __post_init__(self) -> None:
        if not self.id:
            digest = hashlib.sha256(repr((self.features, self.whiten, tuple(self.limits))).encode())
            for numbers in (self.scaler.center, self.scaler.scale, self.basis.components, self.basis.variance):
                digest.update(np.ascontiguousarray(numbers).tobytes())
            object.__setattr__(self, "id", digest.hexdigest()[:16])

    @property
    def k(self) -> int:
        return len(self.basis.eigenvalues)

    @cached_property
    def score_names(self) -> list[str]:
        return [f"pc{number}" for number in range(1, self.k + 1)]

    @cached_property
    def variance_ratio(self) -> Array:
        return self.basis.variance / self.total_variance

    @cached_property
    def score_unit(self) -> Array:
        """What each score is divided by."""
        if self.whiten:
            return np.sqrt(self.basis.variance)
        return np.ones(self.k)

    @cached_property
    def projection(self) -> Array:
        """d × k: scaled rows times this are the scores."""
        return self._finish(self.basis.axes.T)

    @cached_property
    def loadings(self) -> Array:
        """d × k: components times the deviation of their scores."""
        return self.basis.components.T * np.sqrt(self.basis.variance)

    @cached_property
    def correlations(self) -> Array:
        """d × k: between each feature and each score; 0 for a constant feature."""
        basis = self.basis
        covariance = basis.axes.T * basis.eigenvalues
        if basis.turn is not None:
            covariance = covariance @ basis.turn
        size = np.sqrt(np.outer(self.scaler.spread, basis.variance))
        return np.divide(covariance, size, out=np.zeros_like(size), where=size > 0)

    @cached_property
    def communalities(self) -> Array:
        """d: the share of each feature's variance that the kept components hold."""
        held, spread = self.basis.eigenvalues @ self.basis.axes**2, self.scaler.spread
        return np.divide(held, spread, out=np.zeros_like(held), where=spread > 0)

    def transform(self, x: Array) -> Array:
        """Scores, n × k."""
        return self.scaler.apply(x, overwrite=True) @ self.projection.astype(x.dtype, copy=False)

    def inverse_transform(self, scores: Array) -> Array:
        """Rows in their own units, n × d."""
        return (scores * self.score_unit) @ self.basis.components * self.scaler.scale + self.scaler.center

    @np.errstate(over="ignore", invalid="ignore")
    def diagnose(self, z: Array, *, has_gaps: bool) -> Diagnosis:
        """Scores and alarms of scaled rows, whose gaps are overwritten.

        Scores take the training mean for a gap. T², SPE and the cause come from the observed cells.
        """
        gaps = None
        if has_gaps:
            gaps = Gaps.of(z)
        (t, t2, spe), filled_with_means = self._distances(z, gaps)
        outlier = ~((t2 <= self.limits.t2) & (spe <= self.limits.spe))  # overflow to NaN is an alarm too
        flagged = np.flatnonzero(outlier)
        cause = np.full(len(z), -1, np.int32)
        by_t2 = t2[flagged] / self.limits.t2 > spe[flagged] / self.limits.spe
        for rows, statistic in ((flagged[by_t2], "t2"), (flagged[~by_t2], "spe")):
            if len(rows):
                parts = self._parts(z[rows], t[rows], statistic)
                if gaps is not None:
                    parts[gaps.among(rows)] = -1
                cause[rows] = parts.argmax(axis=1)
        return Diagnosis(self._finish(filled_with_means), t2, spe, outlier, cause)

    def contributions(self, z: Array, statistic: str) -> Array:
        """n × d parts, none negative, that add up to each row's "t2" or "spe". A gap has none, and is overwritten."""
        gaps = Gaps.of(z)
        (t, t2, spe), _ = self._distances(z, gaps)
        parts = self._parts(z, t, statistic)
        if gaps is not None:
            # An expected value comes from the observed cells, so they share what it adds.
            parts[gaps] = 0
            totals = parts.sum(axis=1)
            wanted = {"t2": t2, "spe": spe}[statistic]
            parts *= np.divide(wanted, totals, out=np.ones(len(z)), where=totals > 0)[:, None]
        return parts

    def reconstruct(self, x: Array) -> Array:
        """Rows rebuilt from the kept components. A row with gaps is placed by its observed cells."""
        axes, z = self.basis.axes, self.scaler.apply(x.astype(np.float64))
        trust = np.ones((len(z), 1))
        if (gaps := Gaps.of(z)) is not None:
            z[gaps] = 0
            z[gaps] = self._filler.expected(z @ axes.T, gaps)
            trust = np.where(np.isnan(x).any(axis=1, keepdims=True), self._filler.trust, 1)
        return (z @ axes.T * trust) @ axes * self.scaler.scale + self.scaler.center

    def basis_over(self, features: Sequence[str]) -> Basis:
        """The basis over other features: zero on those that this fit lacks."""
        position = {name: i for i, name in enumerate(self.features)}
        padded = np.hstack([self.basis.components, np.zeros((self.k, 1))])
        components = padded[:, [position.get(name, -1) for name in features]]
        return Basis(components, self.basis.eigenvalues, self.basis.turn)

    @cached_property
    def _filler(self) -> Filler:
        return Filler.of(self.basis.axes, self.basis.eigenvalues, self.total_variance, self.scaler.dimensions)

    def _distances(self, z: Array, gaps: Gaps | None) -> tuple[Distances, Array]:
        """With the principal scores that the rows have with means in their gaps."""
        axes, scaler = self.basis.axes, self.scaler
        if gaps is not None and (self.gaps_as_means or scaler.method == "uncentered"):
            z[gaps] = ((scaler.mean - scaler.center) / scaler.scale)[gaps.columns]
        if gaps is None or self.gaps_as_means:
            found = distances(z, axes, self.basis.eigenvalues)
            return found, found.t
        if scaler.method == "uncentered":  # a mean is not 0 there
            with_means = principal_scores(z, axes)
            return observed_distances(z, gaps, self._filler, self.basis.eigenvalues)[0], with_means
        return observed_distances(z, gaps, self._filler, self.basis.eigenvalues)

    def _parts(self, z: Array, t: Array, statistic: str) -> Array:
        axes = self.basis.axes.astype(z.dtype, copy=False)
        if statistic == "t2":
            return np.square((t / np.sqrt(self.basis.eigenvalues).astype(z.dtype)) @ axes)
        return np.square(z - t @ axes)

    def _finish(self, t: Array) -> Array:
        if self.basis.turn is not None:
            t = t @ self.basis.turn.astype(t.dtype, copy=False)
        if self.whiten:
            return t / self.score_unit.astype(t.dtype, copy=False)
        return t
