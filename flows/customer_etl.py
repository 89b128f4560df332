"""PCA as tasks inside your own ETL: from a DuckDB query to a table in the same database."""

import duckdb
from prefect import flow, task

from pca_tasks import fit_pca, project, standardize, validate, write_parquet

CUSTOMERS = """
    select customer_id, count(*) as orders, sum(amount) as spent, max(amount) as largest_order
    from orders group by customer_id order by customer_id
"""


@task
def load(database: str, scores: str) -> None:
    with duckdb.connect(database) as connection:
        connection.execute("create or replace table customer_scores as from read_parquet(?)", [scores])


@flow(name="customer-etl")
def customer_etl(database: str, scores: str = "customer_scores.parquet") -> int:
    with duckdb.connect(database) as connection:
        data = validate(connection.sql(CUSTOMERS), contract="schemas.customers:Customers")
    model = fit_pca(data, standardize(data), n_components=2)
    written = write_parquet(project(data, model), scores)
    load(database, str(written.path))
    return written.rows_scored
