"""The workloads, and their data: latent factors plus noise, written with pyarrow's defaults."""

import datetime as dt
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

MINUTE = np.timedelta64(1, "m")
USUAL = ("usual", "usual, in place")
TABLES = {"delta": "", "iceberg": "/db/t", "duckdb": "/a.duckdb#t", "sqlite": "/a.db#t"}  # where in its folder each is


@dataclass(frozen=True)
class Data:
    rows: int
    columns: int
    files: int
    factors: int = 20
    form: str = "parquet"  # or csv, vector, daily, one-group, or one of TABLES
    gaps: float = 0
    groups: int = 0  # machines, whose rows are interleaved and have a time

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}-{self.files}-{self.form}-{self.gaps}" + f"-{self.groups}" * bool(
            self.groups
        )


@dataclass(frozen=True)
class Workload:
    data: Data
    k: int
    peers: tuple[str, ...] = (*USUAL, "tuned")
    job: str = "run"  # or frame, ranges, score, refit, one-row
    options: dict = field(default_factory=dict)


TALL = Data(2_000_000, 100, 8)
FLEET = Data(4_000_000, 30, 8, 5, groups=1_000)
WORKLOADS = {
    "tall": Workload(TALL, 10, (*USUAL, "tuned", "IncrementalPCA", "dask-ml", "prince")),
    "vectors": Workload(Data(400_000, 768, 4, 100, "vector"), 64, ("usual", "tuned")),
    "narrow": Workload(Data(20_000_000, 10, 8, 5), 3),
    "small-files": Workload(Data(2_000_000, 20, 2_000, 8), 5),
    "one-row-group": Workload(replace(TALL, files=1, form="one-group"), 10),
    "csv": Workload(Data(530_000, 50, 1, form="csv"), 10),
    **{form: Workload(replace(TALL, form=form), 10, ("tuned",)) for form in ("delta", "iceberg", "duckdb")},
    "sqlite": Workload(Data(500_000, 20, 4, 8, "sqlite"), 5, ("tuned",)),
    "where": Workload(TALL, 10, (), options={"where": "x0 > -10"}),
    "dataframe": Workload(TALL, 10, job="frame"),
    "range-checks": Workload(TALL, 10, USUAL, "ranges"),
    "missing": Workload(replace(TALL, gaps=0.01), 10, USUAL, options={"missing": "mean"}),
    "scoring": Workload(TALL, 10, USUAL, "score"),
    "one-row": Workload(Data(10_000, 100, 1), 10, ("usual",), "one-row"),
    "refit": Workload(Data(366 * 20_000, 50, 366, form="daily"), 10, ("fresh fit",), "refit"),
    "wide": Workload(Data(2_000, 20_000, 1), 20, ("usual",)),
    "wide-and-tall": Workload(Data(30_000, 20_000, 6, form="vector"), 20, ()),
    "fleet": Workload(FLEET, 5, ("pandas groupby", "Polars loop"), options={"group_by": "machine"}),
    "fleet-time": Workload(FLEET, 5, ("without time",), options={"group_by": "machine", "time": "time"}),
    "time": Workload(replace(FLEET, groups=1), 5, ("without time",), options={"time": "time"}),
    "tall-x10": Workload(replace(TALL, rows=20_000_000, files=80), 10, ()),
}


def make(data: Data, root: Path) -> Path:
    """The folder of this data, written if it is not there yet."""
    folder, partial = root / data.name, root / f"{data.name}.partial"
    if folder.exists() and not partial.exists():
        return folder
    shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    partial.mkdir(parents=True)
    rng = np.random.default_rng(0)
    dtype = np.float32 if data.form == "vector" else np.float64
    mixing = (rng.normal(size=(data.factors, data.columns)) * np.linspace(3, 1, data.factors)[:, None]).astype(dtype)
    for number in range(data.files):
        rows = data.rows // data.files
        x = rng.standard_normal((rows, data.factors), dtype) @ mixing
        x += rng.standard_normal(x.shape, dtype)
        if data.form == "vector":
            table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), data.columns)})
        else:
            absent = rng.random(x.shape) < data.gaps if data.gaps else None
            table = pa.table(
                {f"x{j}": pa.array(x[:, j], mask=None if absent is None else absent[:, j]) for j in range(data.columns)}
            )
        if data.groups:
            minute, machine = np.divmod(number * rows + np.arange(rows), data.groups)
            table = table.append_column("machine", pa.array([f"m{j:04}" for j in range(data.groups)]).take(machine))
            table = table.append_column("time", pa.array(np.datetime64("2025-01-01", "us") + minute * MINUTE))
        name = dt.date(2025, 1, 1) + dt.timedelta(number) if data.form == "daily" else f"part-{number:04}"
        if data.form in TABLES:
            add_to_table(data.form, table, folder)
        elif data.form == "csv":
            pyarrow.csv.write_csv(table, partial / f"{name}.csv")
        else:
            pq.write_table(
                table, partial / f"{name}.parquet", row_group_size=rows if data.form == "one-group" else None
            )
    if data.form not in TABLES:
        return partial.rename(folder)
    partial.rmdir()  # a table is made in place, since Iceberg records its paths
    return folder


def source_of(data: Data, root: Path) -> Path:
    return Path(f"{root / data.name}{TABLES.get(data.form, '')}")


def add_to_table(form: str, rows: pa.Table, folder: Path) -> None:
    """With each library's defaults."""
    folder.mkdir(exist_ok=True)
    if form == "delta":
        import deltalake

        deltalake.write_deltalake(folder, rows, mode="append")
    elif form == "iceberg":
        from pyiceberg.catalog import load_catalog

        catalog = load_catalog("benchmarks", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
        catalog.create_namespace_if_not_exists("db")
        catalog.create_table_if_not_exists("db.t", rows.schema).append(rows)
    elif form == "duckdb":
        import duckdb

        with duckdb.connect(folder / "a.duckdb") as connection:
            connection.register("added", rows)
            connection.execute("create table if not exists t as from added limit 0; insert into t from added")
    else:
        with closing(sqlite3.connect(folder / "a.db")) as connection:
            rows.to_pandas().to_sql("t", connection, if_exists="append", index=False)
