"""T² and SPE: how far a scaled row lies from the centre within the components, and how far from them."""

from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.gaps import Filler, Gaps


class Distances(NamedTuple):
    t: Array  # principal scores, n × k
    t2: Array
    spe: Array


def principal_scores(z: Array, axes: Array) -> Array:
    axes = axes.astype(z.dtype, copy=False)
    if z.flags.f_contiguous:
        return (axes @ z.T).T
    return z @ axes.T


def distances(z: Array, axes: Array, eigenvalues: Array) -> Distances:
    """Of rows with no gaps."""
    t = principal_scores(z, axes)
    squares = np.square(t, dtype=np.float64)
    t2 = squares @ (1 / eigenvalues)
    if len(axes) == z.shape[1]:
        return Distances(t, t2, t2 * 0)
    # Pythagoras spares a second product, but loses digits where the residual is a sliver of the row.
    length = np.einsum("ij,ij->i", z, z)
    spe = length - squares @ np.ones(len(axes))
    sliver = 1e-3 if z.dtype == np.float32 else 1e-4
    slivers = np.flatnonzero(spe <= sliver * length)
    if len(slivers):
        rows: Array | slice = slivers
        if 2 * len(slivers) > len(z):
            rows = slice(None)
        residual = z[rows] - t[rows] @ axes.astype(z.dtype, copy=False)
        spe[rows] = np.einsum("ij,ij->i", residual, residual)
    return Distances(t, t2, spe)


def observed_distances(z: Array, gaps: Gaps, filler: Filler, eigenvalues: Array) -> tuple[Distances, Array]:
    """Of rows with gaps, from their observed cells; and the principal scores that they have with 0 in the gaps.

    The gaps of z are left holding their expected values.
    """
    z[gaps] = 0
    unfilled = principal_scores(z, filler.axes)
    z[gaps] = values = filler.expected(unfilled, gaps)
    t, t2, spe = distances(z, filler.axes, eigenvalues)
    residuals = values - np.einsum("ck,ck->c", t[gaps.rows], filler.axes.T[gaps.columns])
    spe = np.maximum(spe - np.bincount(gaps.rows, residuals**2, len(z)), 0)
    return Distances(t, t2, spe), unfilled
