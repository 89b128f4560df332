"""Whether the rows of a scoring run drifted."""

import numpy as np

from pca_tasks.core.drift import Drift, Evidence, assess
from pca_tasks.core.sample import by_group, join
from pca_tasks.scoring.outcome import Outcome
from pca_tasks.scoring.projection import Projection


def drifts_in(projection: Projection, outcome: Outcome) -> dict[int, Drift]:
    """For each group that had rows scored. Without keys, all rows are group 0."""
    if not outcome.samples:
        return {}
    plan, d = projection.plan, len(projection.fitted.features)
    samples, rows_in, rejects = {0: join(outcome.samples)}, [plan.dataset.rows], {0: outcome.rejects}
    if plan.groups is not None:
        samples, rows_in = by_group(outcome.samples), plan.groups.rows.tolist()
        counts = outcome.rejects.of_groups(len(plan.groups))
        rejects = {group: counts.of(group) for group in samples}

    drifts, causes = {}, np.reshape(outcome.causes, (-1, d))
    for group, sample in samples.items():
        scored = rows_in[group] - rejects[group].rows
        evidence = Evidence(
            sample=sample.rows,
            rows=scored,
            judged=scored,
            causes=causes[group],
            rejected_gaps=plan.layout.rejected_gaps(rejects[group], rows_in[group]),
            compared=np.ones(d, bool),
        )
        drifts[group] = assess(projection.models[group], evidence)
    return drifts
