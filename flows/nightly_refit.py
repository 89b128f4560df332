"""Refit each night on the last 90 days, reading only the new files. A machine that drifted keeps its old model."""

import datetime as dt

from prefect import flow

from pca_tasks import Settings, pca_flow


@flow(name="nightly-refit")
def nightly_refit(
    source: str,
    models: str,
    days: int = 90,
    date: dt.date | None = None,
    group_by: str | None = None,
    time: str | None = None,
) -> str:
    settings = Settings(
        contract="schemas/sensors.yaml",
        group_by=group_by,
        time=time,
        incremental=True,
        window=days,
        scores=False,  # daily scoring writes them
        align="order",  # pc3 stays pc3
        promotion="stable",  # or the model would learn whatever went wrong
        keep_runs=400,  # so that a backfill finds the model of its day
    )
    return pca_flow(source, models, settings=settings, date=date).model.id
