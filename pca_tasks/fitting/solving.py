"""From a summary and options to a fitted model. Nothing here reads a row or a file."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pca_tasks.core import Array, selection, solvers
from pca_tasks.core.baseline import Baseline
from pca_tasks.core.basis import Basis, align, varimax, with_standard_signs
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.held_out import Trial
from pca_tasks.core.limits import calibrated_limits, formula_limits
from pca_tasks.core.recall import MAX_ROWS, recall_at_10
from pca_tasks.core.scaling import Scaler, scaled_covariance
from pca_tasks.core.solvers import Spectrum
from pca_tasks.errors import PCAError
from pca_tasks.fitting.comparison import change_since
from pca_tasks.fitting.result import FitRecord
from pca_tasks.fitting.summary import Training
from pca_tasks.settings import Settings

TimesCovariance = Callable[[Array], Array]  # block ↦ block · zᵀz / dof


class Solution(NamedTuple):
    fitted: Fitted
    record: FitRecord


def solve(
    training: Training,
    scaler: Scaler,
    settings: Settings,
    *,
    previous: Fitted | None = None,
    inherited_k: int | None = None,
    times_covariance: TimesCovariance | None = None,
) -> Solution:
    """Decompose, choose k, set the limits, and turn the components to follow the `previous` model.

    Data too large for any matrix needs `times_covariance`, for which the caller runs a pass.
    """
    n = training.moments.effective_rows
    spectrum = _decompose(training, scaler, settings, settings.n_components or inherited_k, times_covariance)
    categorical_columns = sum(column.levels is not None for column in training.layout.columns)
    spread = selection.free_spread(scaler, categorical_columns)
    k, rule = _choose_k(spectrum, spread, n, settings, inherited_k)
    fitted = _complete(training, scaler, spectrum, k, settings, previous)

    record = FitRecord(solver=training.solver, rule=rule, choices={}, change=None, recall={})
    if spectrum.complete:
        record.choices = selection.cheap_choices(spectrum.values, len(spread), n)
    if previous is not None:
        record.change = change_since(previous, fitted)
    if training.layout.is_one_vector:
        record.recall = _recall(training.sample.rows, fitted, spectrum)
    return Solution(fitted, record)


def _decompose(
    training: Training, scaler: Scaler, settings: Settings, k: int | None, times_covariance: TimesCovariance | None
) -> Spectrum:
    moments, sample = training.moments, training.sample
    precision = solvers.precision_of(sample.rows.dtype)
    top = k
    if settings.limits == "formula":  # which needs every eigenvalue
        top = None
    if training.solver == "covariance":
        return solvers.solve_covariance(scaled_covariance(moments, scaler), precision, top)
    if training.solver == "gram":
        return solvers.solve_rows(sample.rows, sample.weights, scaler, moments.dof, precision, top)

    size = f"With {len(scaler.mean):,} features and {moments.n:,} rows only the leading components are computed"
    if k is None or k > solvers.MAX_ITERATIVE_COMPONENTS:
        raise PCAError(f"{size}, so set n_components, to at most {solvers.MAX_ITERATIVE_COMPONENTS}.")
    if settings.limits == "formula":
        raise PCAError(f'{size}, but limits="formula" needs them all. Use the calibrated limits.')
    assert times_covariance is not None
    start = solvers.starting_block(scaler.apply(scaler.fill(sample.rows)), k)
    spectrum = solvers.solve_iteratively(times_covariance, start, k, float(scaler.spread.sum()), precision)
    varies = scaler.spread > 0
    return replace(spectrum, axes=lambda kept: spectrum.axes(kept) * varies)


def _choose_k(
    spectrum: Spectrum, spread: Array, n: float, settings: Settings, inherited: int | None
) -> tuple[int, str]:
    values = spectrum.values
    rank, dimensions = len(values), max(len(spread), len(values))
    if settings.n_components is not None:
        if settings.n_components > rank:
            raise PCAError(
                f"n_components={settings.n_components} is above the data's rank of {rank}. Set it to {rank} or less."
            )
        return settings.n_components, "n_components"
    if inherited is not None:
        return min(inherited, rank), "the last fit"
    if settings.select is None:
        share = settings.variance or selection.DEFAULT_VARIANCE
        return selection.by_variance(values, spectrum.total, share), f"{share * 100:g}% of variance"
    if settings.select == "mle" and n < dimensions:
        raise PCAError(f'select="mle" needs at least as many rows as features ({dimensions:,}). Use "parallel".')
    rules = {
        "kaiser": lambda: selection.kaiser(values, dimensions),
        "broken-stick": lambda: selection.broken_stick(values, dimensions),
        "mle": lambda: selection.minka(values, dimensions, n),
        "parallel": lambda: selection.parallel(values, spread, n),
    }
    return rules[settings.select](), settings.select


def _complete(
    training: Training, scaler: Scaler, spectrum: Spectrum, k: int, settings: Settings, previous: Fitted | None
) -> Fitted:
    """Set the limits on the principal axes, then turn and sign them."""
    moments, sample, features = training.moments, training.sample, training.layout.features
    basis = Basis(spectrum.axes(k), spectrum.values[:k].copy())
    trial = Trial.of(sample, scaler, spectrum, basis, moments.effective_rows)
    if settings.limits == "formula":
        limits = formula_limits(spectrum, scaler, k, moments.effective_rows, settings.alpha, sample.rows.dtype)
    else:
        limits = calibrated_limits(trial, settings.alpha)
    flagged = (trial.seen.t2 > limits.t2) | (trial.seen.spe > limits.spe)

    if settings.rotation and k > 1:
        basis = varimax(basis)
    basis = with_standard_signs(basis)
    if previous is not None and settings.align != "none":
        basis = align(basis, previous.basis_over(features), settings.align)
    return Fitted(
        features=features,
        scaler=scaler,
        basis=basis,
        whiten=settings.whiten,
        n_rows=moments.n,
        total_variance=spectrum.total,
        spectrum=spectrum.values,
        limits=limits,
        alpha=settings.alpha,
        baseline=Baseline.of(sample.rows, moments.n, flagged, training.rejected_gaps),
    )


def _recall(rows: Array, fitted: Fitted, spectrum: Spectrum) -> dict[int, float]:
    """At the kept k, and at a few others that a user might choose instead."""
    x = fitted.scaler.fill(rows[:: math.ceil(len(rows) / MAX_ROWS)])
    sizes = sorted({min(max(round(fitted.k * times), 1), len(spectrum.values)) for times in (0.25, 0.5, 1, 2, 4)})
    scores = fitted.scaler.apply(x) @ spectrum.axes(sizes[-1]).T.astype(x.dtype)
    if fitted.whiten:
        scores /= np.sqrt(spectrum.values[: sizes[-1]])
    return recall_at_10(x, {k: scores[:, :k] for k in sizes} | {fitted.k: fitted.transform(x.copy())})
