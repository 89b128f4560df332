"""Everything PCA needs from the rows, as one small statistic that merges exactly."""

from dataclasses import dataclass, replace

import numpy as np

from pca_tasks.core import Array

_SHIFT_ROWS = 64


@dataclass(frozen=True)
class Moments:
    """Weighted count, mean, centred cross-products and range of d columns.

    The mean is `shift + offset`: in one float it would round away the low digits of data far from
    zero, and merging needs them. A missing cell counts as its column's mean. That mean moves with
    each merge, so rows with gaps also keep `sums` and `pairs`, which move the products with it.
    For wide data each matrix is only its diagonal.
    """

    n: int
    weight: float
    weight_squares: float
    shift: Array
    offset: Array
    low: Array
    high: Array
    cross: Array
    sums: Array | None = None  # [i, j]: centred column i, summed over rows where j is observed
    pairs: Array | None = None  # [i, j]: weight of the rows where both are observed

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def diagonal(self) -> bool:
        return self.cross.ndim == 1

    @property
    def dof(self) -> float:
        """The divisor of variances: n − 1, or its weighted form."""
        return self.weight - self.weight_squares / self.weight

    @property
    def effective_rows(self) -> float:
        return self.weight**2 / self.weight_squares

    @property
    def variance(self) -> Array:
        return np.maximum(_diagonal(self.cross), 0) / self.dof

    @property
    def observed(self) -> Array:
        """Weight of the observed cells of each column."""
        if self.pairs is None:
            return np.full(len(self.shift), self.weight)
        return _diagonal(self.pairs)

    def take(self, columns: Array) -> "Moments":
        """The moments of some of the columns."""
        square = np.ix_(columns, columns)
        if self.diagonal:
            square = (columns,)
        vectors = {name: getattr(self, name)[columns] for name in ("shift", "offset", "low", "high")}
        matrices = {name: getattr(self, name) for name in ("cross", "sums", "pairs")}
        return replace(self, **vectors, **{name: m[square] for name, m in matrices.items() if m is not None})

    def flattened(self, columns: Array) -> "Moments":
        """The moments with the columns in this mask held at their means."""
        if self.diagonal:
            kept = ~columns
        else:
            kept = np.outer(~columns, ~columns)
        low, high = np.where(columns, self.mean, self.low), np.where(columns, self.mean, self.high)
        return replace(self, low=low, high=high, cross=self.cross * kept)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "Moments") -> "Moments":
        mine, theirs = self.observed, other.observed
        share = np.divide(theirs, mine + theirs, out=np.zeros_like(mine), where=theirs > 0)
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        weight = self.weight + other.weight
        sums = pairs = None
        if self.pairs is None and other.pairs is None:
            cross = _outer(gap * (self.weight * other.weight / weight), gap, self.diagonal)
            cross += self.cross
            cross += other.cross
        else:
            moved = _recentre(*self._products(), -gap * share)
            moved_too = _recentre(*other._products(), gap * (1 - share))
            cross, sums, pairs = (a + b for a, b in zip(moved, moved_too, strict=True))
        return Moments(
            n=self.n + other.n,
            weight=weight,
            weight_squares=self.weight_squares + other.weight_squares,
            shift=np.where(mine > 0, self.shift, other.shift),
            offset=np.where(mine > 0, self.offset + gap * share, other.offset),
            low=np.fmin(self.low, other.low),
            high=np.fmax(self.high, other.high),
            cross=cross,
            sums=sums,
            pairs=pairs,
        )

    def _products(self) -> tuple[Array, Array, Array]:
        if self.sums is None or self.pairs is None:
            return self.cross, np.zeros_like(self.cross), np.full_like(self.cross, self.weight)
        return self.cross, self.sums, self.pairs


def merge(left: Moments | None, right: Moments | None) -> Moments | None:
    """The sum of two moments, where None stands for no rows."""
    if left is None:
        return right
    if right is None:
        return left
    return left + right


def bounds(x: Array) -> tuple[Array, Array]:
    """Least and greatest value of each column; NaN where a column has a gap."""
    return x.min(axis=0), x.max(axis=0)


@np.errstate(over="ignore", invalid="ignore")  # scaling names the column that overflowed
def measure(
    x: Array, weights: Array | None = None, *, diagonal: bool = False, known_bounds: tuple[Array, Array] | None = None
) -> Moments | None:
    """The moments of rows x, which are overwritten if they are writeable. None if no row has weight."""
    n = len(x)
    if weights is not None and not weights.all():
        x, weights, known_bounds = x[weights > 0], weights[weights > 0], None
    if not len(x):
        return None
    low, high = known_bounds or bounds(x)
    gappy = np.flatnonzero(np.isnan(low))
    if len(gappy):
        low, high = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
    if weights is None:
        w = np.ones(len(x))
    else:
        w = weights
    root = np.sqrt(w).astype(x.dtype)

    # Products of values near the mean lose nothing to cancellation; any value near it will do.
    step = max(1, len(x) // _SHIFT_ROWS)
    if not len(gappy):
        probe = x[::step]
    else:
        probe = np.where(np.isnan(x[::step]), np.nan_to_num(low), x[::step])
    shift = ((w[::step] / w[::step].sum()) @ probe).astype(x.dtype)
    y = np.subtract(x, shift, out=x if x.flags.writeable else None)
    absent = None
    if len(gappy):
        absent = np.isnan(y)
    if absent is not None:
        np.copyto(y, 0, where=absent)
    if weights is not None:
        y *= root[:, None]

    weight = float(w.sum())
    totals = (root @ y).astype(np.float64)
    if diagonal:
        cross = np.einsum("ij,ij->j", y, y, dtype=np.float64)
    else:
        cross = np.asarray(y.T @ y, np.float64)
    sums = pairs = None
    if absent is None:
        offset = totals / weight
        cross -= _outer(totals, offset, diagonal)
    else:
        sums, pairs = _gap_products(y, absent, gappy, w, totals, diagonal)
        offset = np.divide(totals, _diagonal(pairs), out=np.zeros_like(totals), where=~np.isnan(low))
        cross, sums, pairs = _recentre(cross, sums, pairs, -offset)
    shift, low, high = (values.astype(np.float64) for values in (shift, low, high))
    return Moments(n, weight, float(w @ w), shift, offset, low, high, cross, sums, pairs)


def _gap_products(
    y: Array, absent: Array, gappy: Array, w: Array, totals: Array, diagonal: bool
) -> tuple[Array, Array]:
    """`sums` and `pairs`, as the whole less what the gaps take away. y is scaled by √w."""
    if len(gappy) == y.shape[1]:
        of_gappy = absent
    else:
        of_gappy = absent[:, gappy]
    marks = of_gappy.astype(np.float64)
    if (w != 1).any():
        marks *= np.sqrt(w)[:, None]
    lost = np.zeros(y.shape[1])
    lost[gappy] = np.sqrt(w) @ marks
    seen = ~absent.all(axis=0)  # with weights the subtraction would leave rounding in place of 0
    if diagonal:
        return totals, (w.sum() - lost) * seen
    sums = np.repeat(totals[:, None], len(totals), axis=1)
    sums[:, gappy] -= y.T @ marks
    pairs = w.sum() - lost[:, None] - lost
    pairs[np.ix_(gappy, gappy)] += marks.T @ marks
    return sums * seen, pairs * np.outer(seen, seen)


def _recentre(cross: Array, sums: Array, pairs: Array, step: Array) -> tuple[Array, Array, Array]:
    """The products after adding `step` to every observed cell."""
    moved = sums + (step if cross.ndim == 1 else step[:, None]) * pairs
    return cross + moved * step + (sums * step).T, moved, pairs


def _outer(a: Array, b: Array, diagonal: bool) -> Array:
    if diagonal:
        return a * b
    return np.outer(a, b)


def _diagonal(matrix: Array) -> Array:
    if matrix.ndim == 1:
        return matrix
    return matrix.diagonal()
