"""Refit each night on the last 90 days, reading only the files that are new."""

import datetime as dt

from prefect import flow

from pca_tasks import Settings, pca_flow


@flow(name="nightly-refit")
def nightly_refit(source: str, models: str, days: int = 90, date: dt.date | None = None) -> str:
    settings = Settings(
        contract="schemas/sensors.yaml",
        incremental=True,
        window=days,
        scores=False,  # daily scoring writes them
        align="order",  # pc3 stays pc3
        keep_runs=30,
    )
    return pca_flow(source, models, settings=settings, date=date).model.id
