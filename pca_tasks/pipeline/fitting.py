"""The standardize and fit steps: from moments to a model."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pca_tasks.contract.checker import Checker
from pca_tasks.core import Array, selection, solvers
from pca_tasks.core.baseline import Baseline
from pca_tasks.core.basis import Basis, align, varimax, with_standard_signs
from pca_tasks.core.drift import Drift
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.held_out import Trial
from pca_tasks.core.limits import calibrated_limits, formula_limits
from pca_tasks.core.recall import MAX_ROWS, recall_at_10
from pca_tasks.core.scaling import Scaler, fit_scaler, scaled_covariance
from pca_tasks.core.solvers import Spectrum
from pca_tasks.errors import PCAError, count
from pca_tasks.executors.cores import blas_threads, granted_cores
from pca_tasks.model import Model
from pca_tasks.pipeline.comparison import change_since, drift_since, previous_model
from pca_tasks.pipeline.dates import dated_settings
from pca_tasks.pipeline.dominance import find_dominance
from pca_tasks.pipeline.passes import executor_for
from pca_tasks.pipeline.validation import Data
from pca_tasks.settings import RULES, Settings, check_task_options
from pca_tasks.sources.units import Unit
from pca_tasks.store.model_file import ModelParts
from pca_tasks.store.run_file import FitRecord

_THREADED_FEATURES = 1_000  # below this, BLAS threads cost more than they save


class Scaling:
    """How a source's features are centred and scaled."""

    def __init__(self, scaler: Scaler, features: list[str], asked: str) -> None:
        self.scaler, self.features, self.asked = scaler, features, asked
        self.method, self.center, self.scale = scaler.method, scaler.center, scaler.scale

    def __repr__(self) -> str:
        return f"<Scaling: {self.method} of {count(len(self.features), 'feature')}>"


@dataclass(frozen=True)
class Findings:
    """What a fit learned besides the model. It reaches run.json when the training data is projected."""

    data_token: str
    options: dict[str, Any]
    record: FitRecord
    drift: Drift | None
    seconds: float


class FreshModel(Model):
    """A model that still knows how it was fitted."""

    def __init__(self, parts: ModelParts, findings: Findings) -> None:
        super().__init__(parts)
        self.findings = findings


def standardize(data: Data, scale: str = "auto", **options: Any) -> Scaling:
    """Centres and scales from validated data. No row is read."""
    check_task_options("standardize", options)
    _expect(data, Data, "standardize takes the result of validate")
    asked = data.plan.settings.replace({"scale": scale, **options}).scale
    layout = data.plan.roles.layout
    method = asked if asked != "auto" else "center" if layout.is_one_vector else "zscore"
    return Scaling(fit_scaler(data.moments, method, layout.is_level), data.features, asked)


def fit_pca(data: Data, scaler: Scaling, *, output: Any = None, **options: Any) -> Model:
    """Decompose, choose the components and set the alarm limits.

    `output` is a folder whose latest model this one follows, in its number of components and its signs.
    """
    check_task_options("fit_pca", options)
    _expect(data, Data, "fit_pca takes the result of validate")
    _expect(scaler, Scaling, "fit_pca takes the result of standardize as its second argument")
    started, plan = time.perf_counter(), data.plan
    options = {**options, "scale": scaler.asked}
    settings = dated_settings(plan.settings.replace(options), plan.date)
    own = fit_scaler(data.moments, scaler.method, plan.roles.layout.is_level)
    if scaler.features != data.features or not np.array_equal(own.mean, scaler.scaler.mean):
        raise PCAError("The scaler comes from other data. Pass fit_pca the data that standardize was given.")
    if not own.spread.any():
        raise PCAError(f"Every feature of {plan.dataset.name} is constant, so there are no components.")

    last, target = previous_model(output, settings, plan.date, data.features)
    automatic = all(getattr(settings, rule) is None for rule in RULES)
    inherited = last.n_components if automatic and last and last.parts.automatic_k else None
    threads = (settings.workers or granted_cores()) if len(data.features) >= _THREADED_FEATURES else 1
    with blas_threads(min(threads, granted_cores())):
        spectrum = _decompose(data, own, settings, settings.n_components or inherited)
        spread = selection.free_spread(own, sum(c.levels is not None for c in plan.roles.layout.columns))
        k, rule = _choose_k(spectrum, spread, data.moments.effective_rows, settings, inherited)
        fitted = _complete(data, own, spectrum, k, settings, target)
        record = FitRecord(
            solver=data.solver,
            rule=rule,
            choices=selection.cheap_choices(spectrum.values, len(spread), data.moments.effective_rows)
            if spectrum.complete
            else {},
            change=change_since(target.parts.fitted, fitted) if target else None,
            recall=_recall(data, fitted, spectrum) if plan.roles.layout.is_one_vector else {},
            dominance=find_dominance(data),
        )
        drift = drift_since(target.parts.fitted, data) if target else None
    keeps_k = automatic and (record.dominance is None or inherited is not None)
    parts = ModelParts(fitted, plan.roles.layout, keeps_k, tuple(settings.exclude or ()), plan.contract)
    return FreshModel(parts, Findings(data.token, options, record, drift, time.perf_counter() - started))


def _expect(value: Any, kind: type, message: str) -> None:
    if not isinstance(value, kind):
        raise PCAError(f"{message}, not {type(value).__name__}.")


def _decompose(data: Data, scaler: Scaler, settings: Settings, k: int | None) -> Spectrum:
    moments, sample = data.moments, data.sample
    precision = solvers.precision_of(sample.rows.dtype)
    top = None if settings.limits == "formula" else k
    if data.solver == "covariance":
        return solvers.solve_covariance(scaled_covariance(moments, scaler), precision, top)
    if data.solver == "gram":
        return solvers.solve_rows(sample.rows, sample.weights, scaler, moments.dof, precision, top)

    size = f"With {len(data.features):,} features and {moments.n:,} rows only the leading components are computed"
    if k is None or k > solvers.MAX_ITERATIVE_COMPONENTS:
        raise PCAError(f"{size}, so set n_components, to at most {solvers.MAX_ITERATIVE_COMPONENTS}.")
    if settings.limits == "formula":
        raise PCAError(f'{size}, but limits="formula" needs them all. Use the calibrated limits.')
    plan, live = data.plan, scaler.spread > 0

    def multiply(block: Array) -> Array:
        job = partial(_times_covariance, plan.checker, scaler, (block * live).astype(sample.rows.dtype))
        return plan.passes.reduce("Iterating", job, plan.reading()) * (live / moments.dof)

    start = solvers.starting_block(scaler.apply(scaler.fill(sample.rows)), k)
    with executor_for(settings):
        spectrum = solvers.solve_iteratively(multiply, start, k, float(scaler.spread.sum()), precision)
    return replace(spectrum, axes=lambda kept: spectrum.axes(kept) * live)


def _times_covariance(checker: Checker, scaler: Scaler, block: Array, unit: Unit) -> Array:
    product = np.zeros(block.shape)
    for batch in unit:
        checked = checker(batch)
        z = scaler.apply(scaler.fill(checked.x, overwrite=True) if checked.has_gaps else checked.x, overwrite=True)
        along = block @ z.T
        product += (along if checked.weights is None else along * checked.weights.astype(z.dtype)) @ z
    return product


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
    data: Data, scaler: Scaler, spectrum: Spectrum, k: int, settings: Settings, target: Model | None
) -> Fitted:
    """Set the limits on the principal axes, then turn and sign them."""
    moments, sample = data.moments, data.sample
    basis = Basis(spectrum.axes(k), spectrum.values[:k].copy())
    trial = Trial.of(sample, scaler, spectrum, basis, moments.effective_rows)
    if settings.limits == "formula":
        limits = formula_limits(spectrum, scaler, k, moments.effective_rows, settings.alpha, sample.rows.dtype)
    else:
        limits = calibrated_limits(trial, settings.alpha)
    flagged = (trial.seen.t2 > limits.t2) | (trial.seen.spe > limits.spe)
    basis = with_standard_signs(varimax(basis) if settings.rotation and k > 1 else basis)
    if target is not None and settings.align != "none":
        basis = align(basis, target.parts.fitted.basis_over(data.features), settings.align)
    return Fitted(
        features=tuple(data.features),
        scaler=scaler,
        basis=basis,
        whiten=settings.whiten,
        n_rows=moments.n,
        total_variance=spectrum.total,
        spectrum=spectrum.values,
        limits=limits,
        alpha=settings.alpha,
        baseline=Baseline.of(sample.rows, moments.n, flagged, data.rejected_gaps),
    )


def _recall(data: Data, fitted: Fitted, spectrum: Spectrum) -> dict[int, float]:
    """At the kept k, and at a few others that a user might choose instead."""
    rows = data.sample.rows
    x = fitted.scaler.fill(rows[:: -(-len(rows) // MAX_ROWS)])
    sizes = sorted({min(max(round(fitted.k * times), 1), len(spectrum.values)) for times in (0.25, 0.5, 1, 2, 4)})
    scores = fitted.scaler.apply(x) @ spectrum.axes(sizes[-1]).T.astype(x.dtype)
    if fitted.whiten:
        scores /= np.sqrt(spectrum.values[: sizes[-1]])
    return recall_at_10(x, {k: scores[:, :k] for k in sizes} | {fitted.k: fitted.transform(x.copy())})
