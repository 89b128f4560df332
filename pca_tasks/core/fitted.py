"""The fitted numbers, and what they say of a row: scores, T², SPE and the cause of an alarm."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.basis import Basis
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


def distances(z: Array, axes: Array, eigenvalues: Array) -> tuple[Array, Array, Array]:
    """Principal scores (n × k), T² and SPE of scaled rows."""
    axes = axes.astype(z.dtype, copy=False)
    t = (axes @ z.T).T if z.flags.f_contiguous else z @ axes.T
    squares = np.square(t, dtype=np.float64)
    t2 = squares @ (1 / eigenvalues)
    if len(axes) == z.shape[1]:
        return t, t2, t2 * 0
    # Pythagoras spares a second product, but loses digits where the residual is a sliver of the row.
    length = np.einsum("ij,ij->i", z, z)
    spe = length - squares @ np.ones(len(axes))
    slivers = np.flatnonzero(spe <= (1e-3 if z.dtype == np.float32 else 1e-4) * length)
    if len(slivers):
        rows = slice(None) if 2 * len(slivers) > len(z) else slivers
        residual = z[rows] - t[rows] @ axes
        spe[rows] = np.einsum("ij,ij->i", residual, residual)
    return t, t2, spe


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
    lively: Array  # features that never went quiet in training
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
        return np.sqrt(self.basis.variance) if self.whiten else np.ones(self.k)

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
        covariance = covariance if basis.turn is None else covariance @ basis.turn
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
    def diagnose(self, z: Array) -> Diagnosis:
        """Scores and alarms of scaled rows."""
        t, t2, spe = distances(z, self.basis.axes, self.basis.eigenvalues)
        outlier = ~((t2 <= self.limits.t2) & (spe <= self.limits.spe))  # overflow to NaN is an alarm too
        flagged = np.flatnonzero(outlier)
        cause = np.full(len(z), -1, np.int32)
        by_t2 = t2[flagged] / self.limits.t2 > spe[flagged] / self.limits.spe
        for rows, statistic in ((flagged[by_t2], "t2"), (flagged[~by_t2], "spe")):
            if len(rows):
                cause[rows] = self.contributions(z[rows], statistic, t[rows]).argmax(axis=1)
        return Diagnosis(self._finish(t), t2, spe, outlier, cause)

    def contributions(self, z: Array, statistic: str, t: Array | None = None) -> Array:
        """n × d parts, none negative, that add up to each row's "t2" or "spe"."""
        axes = self.basis.axes.astype(z.dtype, copy=False)
        t = z @ axes.T if t is None else t
        if statistic == "t2":
            return np.square((t / np.sqrt(self.basis.eigenvalues).astype(z.dtype)) @ axes)
        return np.square(z - t @ axes)

    def reconstruct(self, x: Array) -> Array:
        """Rows rebuilt from the kept components. A row with gaps is placed by its observed cells."""
        axes, eigenvalues = self.basis.axes, self.basis.eigenvalues
        z = self.scaler.apply(x.astype(np.float64))
        absent = np.isnan(z)
        z[absent] = 0
        t = z @ axes.T
        # The expected scores under probabilistic PCA. Plain least squares explodes where the observed
        # cells barely determine a component.
        dropped = max(int((self.scaler.spread > 0).sum()) - self.k, 1)
        noise = max((self.total_variance - eigenvalues.sum()) / dropped, 1e-12 * eigenvalues[-1])
        signal = np.maximum(eigenvalues - noise, 1e-6 * eigenvalues)
        gappy = np.flatnonzero(absent.any(axis=1))
        step = max(2_000_000 // axes.size, 1)
        for rows in (gappy[at : at + step] for at in range(0, len(gappy), step)):
            precision = np.diag(1 + noise / signal) - (axes * absent[rows, None, :]) @ axes.T
            t[rows] = np.linalg.solve(precision, t[rows, :, None])[:, :, 0]
        return t @ axes * self.scaler.scale + self.scaler.center

    def basis_over(self, features: Sequence[str]) -> Basis:
        """The basis over other features: zero on those that this fit lacks."""
        position = {name: i for i, name in enumerate(self.features)}
        padded = np.hstack([self.basis.components, np.zeros((self.k, 1))])
        components = padded[:, [position.get(name, -1) for name in features]]
        return Basis(components, self.basis.eigenvalues, self.basis.turn)

    def _finish(self, t: Array) -> Array:
        if self.basis.turn is not None:
            t = t @ self.basis.turn.astype(t.dtype, copy=False)
        return t / self.score_unit.astype(t.dtype, copy=False) if self.whiten else t
