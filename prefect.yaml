# prefect work-pool create pca --type process
# prefect deploy --all
# prefect worker start --pool pca
name: prefect-pca

deployments:
  - name: nightly
    entrypoint: flows/nightly_refit.py:nightly_refit
    work_pool: {name: pca}
    concurrency_limit: 1
    schedules:
      - {cron: "30 23 * * *", timezone: UTC}
    parameters:
      source: data/sensors
      models: out/models
      group_by: machine

  - name: daily
    entrypoint: flows/daily_scoring.py:daily_scoring
    work_pool: {name: pca}
    schedules:
      - {cron: "0 23 * * *", timezone: UTC}
    parameters:
      source: data/sensors/date={date}
      models: out/models
      output: out/scoring
      table: out/scores

  - name: on-demand
    entrypoint: flows/customer_etl.py:customer_etl
    work_pool: {name: pca}
    parameters:
      database: data/shop.duckdb
      scores: out/customer_scores.parquet
