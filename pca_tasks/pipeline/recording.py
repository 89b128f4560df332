"""Gathers what the steps found into a run's record."""

import platform
import sys
from collections import Counter

import numpy as np

import pca_tasks
from pca_tasks.core import Array
from pca_tasks.core.drift import Drift, Evidence, assess
from pca_tasks.core.sample import join
from pca_tasks.pipeline.failures import failed_checks
from pca_tasks.pipeline.projection import Scores
from pca_tasks.pipeline.second_pass import Outcome
from pca_tasks.settings import Settings
from pca_tasks.sources.chunks import EMPTY_ROWS
from pca_tasks.sources.location import Location
from pca_tasks.store import FORMAT_VERSION
from pca_tasks.store.run_file import ColumnRoles, InputRecord, RunFile

_MOST_CAUSES = 20


def record_of(scores: Scores, outcome: Outcome, settings: Settings, run_id: str, seconds: float) -> RunFile:
    plan, dataset, fitted = scores.plan, scores.plan.dataset, scores.model.parts.fitted
    causes = np.zeros(len(fitted.features), int) + outcome.causes
    if scores.training is None:
        fit, timings = None, {"open": scores.seconds}
        drift = _drift_in(scores, outcome, causes)
    else:
        data, findings = scores.training
        fit, drift, timings = (findings.record, findings.drift, {"validate": data.seconds, "fit": findings.seconds})
    return RunFile(
        format_version=FORMAT_VERSION,
        run_id=run_id,
        date=plan.date.isoformat(),
        source=dataset.name,
        model_id=fitted.id,
        rows_in=dataset.rows,
        rows_scored=outcome.scored,
        rows_rejected=outcome.rejects.rows,
        rows_flagged=int(causes.sum()),
        files_read=sum(item.file is not None and item.name in dataset.read for item in dataset.all_inputs),
        drift=drift.found if drift else None,
        drift_size=drift.size if drift else None,
        moved=drift.moves if drift else [],
        causes=dict(
            Counter({fitted.features[i]: int(causes[i]) for i in np.flatnonzero(causes)}).most_common(_MOST_CAUSES)
        ),
        failed_checks=failed_checks(outcome.rejects.failures),
        fit=fit,
        columns=ColumnRoles(
            analysed=plan.roles.layout.names,
            carried=[field.name for field in plan.roles.carried],
            not_analysed=plan.roles.reasons,
            constant=[fitted.features[i] for i in np.flatnonzero(fitted.scaler.constant)],
        ),
        notes=list(plan.notes),
        scores_file=str(Location.of(settings.scores_path)) if settings.scores_path else None,
        settings=settings.record(),
        inputs=[
            InputRecord(name=i.name, fingerprint=i.fingerprint, rows=i.rows, empty_rows=i.passed_over[EMPTY_ROWS])
            for i in dataset.all_inputs
        ],
        versions=_versions(),
        timings={name: round(spent, 4) for name, spent in {**timings, "write": seconds}.items()},
    )


def _drift_in(scores: Scores, outcome: Outcome, causes: Array) -> Drift | None:
    if not outcome.samples:
        return None
    plan, rows = scores.plan, outcome.scored
    rejected_gaps = plan.roles.layout.rejected_gaps(outcome.rejects, plan.dataset.rows)
    evidence = Evidence(join(outcome.samples).rows, rows, rows, causes, rejected_gaps, np.ones(len(causes), bool))
    return assess(scores.model.parts.fitted, evidence)


def plotted_rows(scores: Scores, outcome: Outcome) -> Array | None:
    """A sample of the rows, in input order, for the report's charts."""
    if scores.training is not None:
        return scores.training[0].sample.rows
    return join(outcome.samples).rows if outcome.samples else None


def _versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "pandas", "pyarrow", "pandera", "prefect")
    loaded = {name: str(sys.modules[name].__version__) for name in libraries if name in sys.modules}
    return {"prefect-pca": pca_tasks.__version__, "python": platform.python_version(), **loaded}
