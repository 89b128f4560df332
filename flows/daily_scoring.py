"""Score one day into a Hive table. A rerun replaces that day, and a backfill uses the model of its day."""

import datetime as dt

from prefect import flow

from pca_tasks import Settings, score_flow


@flow(name="daily-scoring")
def daily_scoring(source: str, models: str, output: str, table: str, date: dt.date | None = None) -> int:
    settings = Settings(scores_path=f"{table}/date={{date}}/scores.parquet", keep_runs=30)
    if date is not None:
        settings = settings.replace({"model_version": "{date}"})
    return score_flow(source, models, output, settings=settings, date=date).rows_flagged
