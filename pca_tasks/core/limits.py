"""Alarm limits for T² and SPE: from formulas, or calibrated on rows the model has not seen."""

from functools import reduce

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.basis import Basis
from pca_tasks.core.fitted import Limits, distances
from pca_tasks.core.moments import Moments, measure, merge
from pca_tasks.core.sample import Sample
from pca_tasks.core.scaling import Scaler, fit_scaler, scaled_covariance
from pca_tasks.core.solvers import Spectrum, precision_of, solve_covariance, solve_rows

_FOLDS = 5
_MAX_FOLD_WORK = 1e9  # multiplications in one fold's Gram matrix
_MIN_ROWS = 4
_TAIL_ROWS = 3  # an empirical quantile needs a few rows above it


def formula_limits(spectrum: Spectrum, scaler: Scaler, k: int, n: float, alpha: float, dtype: np.dtype) -> Limits:
    """The F limit and the Jackson-Mudholkar limit. Needs the whole spectrum."""
    spe = _jackson_mudholkar(spectrum.values[k:], alpha)
    return Limits(_f_limit(k, n, alpha), max(spe, _rounding_floor(spectrum, scaler, dtype)))


def calibrated_limits(
    spectrum: Spectrum, scaler: Scaler, basis: Basis, moments: Moments, sample: Sample, alpha: float
) -> Limits:
    """The formulas where held-out rows bear them out, and those rows' quantiles where they do not."""
    k, n, dtype = len(basis.eigenvalues), moments.effective_rows, sample.rows.dtype
    held_out = _held_out(sample, scaler, basis, moments)
    if held_out is None:
        return formula_limits(spectrum, scaler, k, n, alpha, dtype)
    t2, spe = held_out

    def spe_formula(rate: float) -> float:
        if spectrum.complete and k < len(spectrum.values):
            return _jackson_mudholkar(spectrum.values[k:], rate)
        return _scaled_chi_squared(float(spe.mean()), float(spe.var()), rate)

    # Rarer alarms than the sample can show are reached along the formula's own tail.
    shown = min(max(alpha, _TAIL_ROWS / len(t2)), 0.5)
    t2_limit = _reconcile(t2, _f_limit(k, n, shown), shown, _f_limit(k, n, alpha))
    spe_limit = _reconcile(spe, spe_formula(shown), shown, spe_formula(alpha))
    return Limits(max(t2_limit, 1e-12), max(spe_limit, _rounding_floor(spectrum, scaler, dtype)))


def _reconcile(values: Array, formula: float, rate: float, formula_at_alpha: float) -> float:
    """A sample quantile is noisy and a formula may be wrong: keep the formula unless the sample refutes it."""
    descending = np.sort(values)[::-1]
    expected = rate * len(values)
    margin = 2.5 * np.sqrt(expected * (1 - rate))
    if (values > formula).sum() > expected + margin:
        limit = descending[int(expected)]
    elif expected - margin >= 1:
        limit = min(formula, descending[int(expected - margin)])
    else:
        limit = formula
    return float(limit * (formula_at_alpha / formula if formula > 0 else 1))


def _held_out(sample: Sample, scaler: Scaler, basis: Basis, moments: Moments) -> tuple[Array, Array] | None:
    m, d = sample.rows.shape
    if m < _MIN_ROWS:
        return None
    stands_for_all = m >= 0.8 * moments.effective_rows or m >= 50 * d
    if stands_for_all and min(m, d) ** 2 * max(m, d) <= _MAX_FOLD_WORK:
        return _by_folds(sample, scaler, len(basis.eigenvalues))
    return _by_leaving_one_out(sample, scaler, basis, moments.effective_rows)


def _by_folds(sample: Sample, scaler: Scaler, k: int) -> tuple[Array, Array] | None:
    """Refit without each stretch of rows and judge it: neighbours in time would flatter the model."""
    t2, spe = [], []
    precision = precision_of(sample.rows.dtype)
    x, weights = scaler.fill(sample.rows).astype(np.float64, copy=False), sample.weights
    is_wide = x.shape[1] > len(x)
    folds = [slice(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(len(x)), min(_FOLDS, len(x)))]
    parts = [measure(x[fold].copy(), weights[fold], diagonal=is_wide) for fold in folds]
    for number, fold in enumerate(folds):
        moments = reduce(merge, parts[:number] + parts[number + 1 :])
        if moments is None or moments.dof <= 0:
            continue
        theirs = fit_scaler(moments, scaler.method, scaler.is_level)
        if is_wide:
            spectrum = solve_rows(np.delete(x, fold, 0), np.delete(weights, fold), theirs, moments.dof, precision, k)
        else:
            spectrum = solve_covariance(scaled_covariance(moments, theirs), precision, k)
        if kept := min(k, len(spectrum.values)):
            found = distances(theirs.apply(x[fold]), spectrum.axes(kept), spectrum.values[:kept])
            t2.append(found[1])
            spe.append(found[2])
    return (np.concatenate(t2), np.concatenate(spe)) if t2 else None


def _by_leaving_one_out(sample: Sample, scaler: Scaler, basis: Basis, n: float) -> tuple[Array, Array]:
    """Undo, to first order, each row's pull on the axes and on the centre and scale."""
    t, _, spe = distances(scaler.apply(scaler.fill(sample.rows)), basis.axes, basis.eigenvalues)
    squares = np.square(t, dtype=np.float64)
    unseen = squares * np.clip(1 - np.outer(spe / n, 1 / basis.eigenvalues), 0, 1) ** 2
    growth = 1 + (4 if scaler.method == "zscore" else 2) / n
    t2 = unseen @ (1 / basis.eigenvalues)
    return t2 * (1 + t2 / n), (spe + (squares - unseen).sum(axis=1)) * growth


def _f_limit(k: int, n: float, alpha: float) -> float:
    from scipy.special import fdtri

    spare = max(n - k, 1)
    return float(k * (n * n - 1) / (n * spare) * fdtri(k, spare, 1 - alpha))


def _jackson_mudholkar(dropped: Array, alpha: float) -> float:
    from scipy.special import ndtri

    if not len(dropped):
        return 0.0
    unit = float(dropped[0])  # keeps the cubes within range
    first, second, third = (float(((dropped / unit) ** power).sum()) for power in (1, 2, 3))
    h = 1 - 2 * first * third / (3 * second**2)
    if h < 0.01:  # the approximation turns upside down as h passes 0
        return unit * _scaled_chi_squared(first, 2 * second, alpha)
    base = ndtri(1 - alpha) * h * np.sqrt(2 * second) / first + 1 + second * h * (h - 1) / first**2
    return float(unit * first * base ** (1 / h))


def _scaled_chi_squared(mean: float, variance: float, alpha: float) -> float:
    from scipy.special import chdtri

    if mean <= 0 or variance <= 0:
        return mean
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, alpha))


def _rounding_floor(spectrum: Spectrum, scaler: Scaler, dtype: np.dtype) -> float:
    """SPE that rounding alone can cause: directions under the rank tolerance, and the cells' last digit."""
    dropped = max(spectrum.total - spectrum.values.sum(), 0) if spectrum.complete else 0
    last_digits = ((np.finfo(dtype).eps * scaler.center / scaler.scale) ** 2).sum()
    return float(20 * (precision_of(dtype) * spectrum.values[0] + dropped + last_digits))
