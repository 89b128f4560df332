"""Moments and products of sparse rows, which are centred exactly and never made dense all at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from pca_tasks.core import Array, Sparse
from pca_tasks.core.moments import Moments, measure, merge
from pca_tasks.core.scaling import Scaler

_DENSE_CELLS = 4_000_000
_SPARSE_PRODUCT_SHARE = 0.02  # of the cells. With more, BLAS on zeros and all is quicker
_FAR_FROM_ZERO = 3  # deviations of a mean. Such a column has hardly a zero, and subtracting it late would lose digits


def with_cells(x: Sparse, cells: Array) -> Sparse:
    """Other values in the same places."""
    return type(x)((cells, x.indices, x.indptr), shape=x.shape)


def rows_of_cells(x: Sparse, is_chosen: Array) -> Iterator[tuple[int, Array]]:
    """For each column that has some of these stored cells, a mask of their rows."""
    places = np.flatnonzero(is_chosen)
    rows, columns = np.searchsorted(x.indptr, places, side="right") - 1, x.indices[places]
    for column in np.unique(columns).tolist():
        yield column, np.bincount(rows[columns == column], minlength=x.shape[0]) > 0


def dense_parts(x: Sparse) -> Iterator[Array]:
    step = max(_DENSE_CELLS // x.shape[1], 1)
    return (x[start : start + step].toarray() for start in range(0, x.shape[0], step))


@np.errstate(over="ignore", invalid="ignore")  # scaling names the column that overflowed
def measure_sparse(x: Sparse, *, diagonal: bool) -> Moments | None:
    n, d = x.shape
    if not n:
        return None
    if not diagonal and x.nnz > _SPARSE_PRODUCT_SHARE * n * d:
        return reduce(merge, map(measure, dense_parts(x)))
    columns = x.indices.astype(np.intp)
    zeros = n - np.bincount(columns, minlength=d)
    shift = np.bincount(columns, x.data, d) / n
    apart = x.data - shift[columns]
    offset = (np.bincount(columns, apart, d) - zeros * shift) / n
    cross = np.bincount(columns, apart * apart, d) + zeros * shift**2 - n * offset**2
    low, high = np.where(zeros > 0, 0, np.inf), np.where(zeros > 0, 0, -np.inf)
    np.minimum.at(low, columns, x.data)
    np.maximum.at(high, columns, x.data)
    if not diagonal:
        if (n * shift**2 > _FAR_FROM_ZERO**2 * cross).any():
            return reduce(merge, map(measure, dense_parts(x)))
        cross = (x.T @ x).toarray() - np.outer(n * shift, shift)
    return Moments(n, float(n), float(n), shift, offset, low, high, cross)


@dataclass(frozen=True)
class ScaledSparse:
    """Scaled rows z, as `cells` × `factor` − `offset`. Columns far from zero are in `dense` instead."""

    cells: Sparse
    factor: Array
    offset: Array
    dense: Array
    dense_columns: Array

    @classmethod
    def of(cls, x: Sparse, scaler: Scaler) -> Self:
        is_far = np.abs(scaler.center) > _FAR_FROM_ZERO * scaler.deviation
        columns, factor = np.flatnonzero(is_far), ~is_far / scaler.scale
        dense = np.empty((x.shape[0], 0))
        if len(columns):
            dense = (x[:, columns].toarray() - scaler.center[columns]) / scaler.scale[columns]
        return cls(x, factor, scaler.center * factor, dense, columns)

    def times(self, matrix: Array) -> Array:
        """z · matrix, which is d × k."""
        product = self.cells @ np.multiply(matrix, self.factor[:, None], order="C")
        product -= self.offset @ matrix
        if len(self.dense_columns):
            product += self.dense @ matrix[self.dense_columns]
        return product

    def transposed_times(self, matrix: Array) -> Array:
        """zᵀ · matrix, which is n × k."""
        product = self._transposed @ matrix
        product *= self.factor[:, None]
        product -= np.outer(self.offset, matrix.sum(axis=0))
        product[self.dense_columns] = self.dense.T @ matrix
        return product

    def squared_lengths(self) -> Array:
        x = self.cells
        scaled = x.data * self.factor[x.indices]
        scaled *= scaled - 2 * self.offset[x.indices]
        of_stored = with_cells(x, scaled) @ np.ones(x.shape[1])
        return of_stored + self.offset @ self.offset + np.einsum("ij,ij->i", self.dense, self.dense)

    @cached_property
    def _transposed(self) -> Sparse:
        return self.cells.T
