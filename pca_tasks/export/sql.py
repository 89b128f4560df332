"""A model as one SQL query. sqlglot spells each name, literal and cast for the dialect."""

import re
from collections.abc import Sequence

import numpy as np
from sqlglot import Dialect, exp

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.scaling import Scaler
from pca_tasks.errors import PCAError
from pca_tasks.export.sql_cells import sql_features, sql_number
from pca_tasks.features.layout import Layout
from pca_tasks.features.transforms.forms import SqlRow, sql_chain

DIALECTS = ("duckdb", "postgres", "sqlite", "snowflake", "bigquery", "spark")
_DBT_REFERENCE = re.compile(r"""\{\{\s*(ref|source)\([\w\s,.='"-]+\)\s*\}\}""")
_TABLE_PART = r'[\w$-]+|"[^"]+"|`[^`]+`'


def to_sql(fitted: Fitted, layout: Layout, table: str, dialect: str, *, statistics: bool) -> str:
    """A row that `transform` cannot score gets NULL.

    No dialect can name a column it has just computed, or drop one from `*`, so each step is a
    subquery that only adds columns.
    """
    dialect = {"postgresql": "postgres"}.get(dialect.lower(), dialect.lower())
    if dialect not in DIALECTS:
        raise PCAError(f"There is no dialect {dialect!r}. Choose from {', '.join(DIALECTS)}.")
    features = sql_features(layout, fitted.scaler.mean, dialect)
    scores = [_score(features.row, fitted.scaler, weights) for weights in fitted.projection.T]
    query = _select([f"CASE WHEN {features.scorable}\n    THEN {scores[0]} END AS pc1"], _table(table, dialect))
    if fitted.k > 1:
        rest = [f"{_where_scored(text)} AS pc{number}" for number, text in enumerate(scores[1:], 2)]
        query = _select(rest, f"(\n{query}\n)")
    if statistics:
        t2, spe = _t2_and_spe(features.row, fitted)
        if layout.fills_gaps and not fitted.gaps_as_means:  # from the observed cells, each row would need a solver
            t2, spe = (f"CASE WHEN {features.whole} THEN {statistic} END" for statistic in (t2, spe))
        query = _select([f"{t2} AS pca_t2", f"{spe} AS pca_spe"], f"(\n{query}\n)")
    if _DBT_REFERENCE.fullmatch(table) and re.search(r"\{[{%#]", query.replace(table, "")):
        raise PCAError("A name or level in the model holds {{, {% or {#, which dbt would run as Jinja. Rename it.")
    return query


def _score(row: SqlRow, scaler: Scaler, weights: Array) -> str:
    weights = weights / scaler.scale
    if row.squared_divisor is None:
        return _dot(_centred(row, scaler), weights)
    offset = sql_number(float(weights @ scaler.center))
    return f"{_dot(row.numerators, weights)} / SQRT({row.squared_divisor}) - {offset}"


def _t2_and_spe(row: SqlRow, fitted: Fitted) -> tuple[str, str]:
    """From the columns of scores, which the query has by then."""
    back = np.eye(fitted.k)
    if fitted.basis.turn is not None:
        back = np.linalg.inv(fitted.basis.turn)
    scores = [f"s.{name}" for name in fitted.score_names]
    principal = [f"POWER({_dot(scores, weights * fitted.score_unit)}, 2)" for weights in back.T]
    spe = "0e0"
    if fitted.k < len(fitted.features):
        spe = f"ABS({_squared_length(row, fitted.scaler)} - {sql_chain(principal, '+')})"
    return _dot(principal, 1 / fitted.basis.eigenvalues), _where_scored(spe)


def _squared_length(row: SqlRow, scaler: Scaler) -> str:
    """Of the scaled row."""
    inverse = 1 / scaler.scale**2
    if row.squared_divisor is None:
        return _dot([f"POWER({z}, 2)" for z in _centred(row, scaler)], inverse)
    squares = [f"{value} * {value}" for value in row.numerators]
    return (
        f"{_dot(squares, inverse)} / {row.squared_divisor}"
        f" - {_dot(row.numerators, 2 * scaler.center * inverse)} / SQRT({row.squared_divisor})"
        f" + {sql_number(scaler.center**2 @ inverse)}"
    )


def _centred(row: SqlRow, scaler: Scaler) -> Sequence[str]:
    if not scaler.center.any():
        return row.values
    return [f"({value} - {sql_number(center)})" for value, center in zip(row.values, scaler.center, strict=True)]


def _table(table: str, dialect: str) -> str:
    """A dbt reference as it is; a dotted name as the dialect reads it; anything else as one quoted name."""
    if _DBT_REFERENCE.fullmatch(table):
        return table
    if not re.fullmatch(rf"({_TABLE_PART})(\.({_TABLE_PART})){{0,2}}", table):
        return exp.to_identifier(table, quoted=True).sql(dialect)
    parts = []
    for part in re.findall(_TABLE_PART, table):
        is_quoted = part[0] in '"`'
        name = exp.to_identifier(part[1:-1] if is_quoted else part, quoted=is_quoted)
        if dialect in ("postgres", "snowflake"):  # where quoting would stop the case from folding
            name = Dialect.get_or_raise(dialect).normalize_identifier(name)
        parts.append(name.sql(dialect, identify=True))
    return ".".join(parts)


def _select(columns: Sequence[str], source: str) -> str:
    return "SELECT s.*,\n  " + ",\n  ".join(columns) + f"\nFROM {source} AS s"


def _where_scored(value: str) -> str:
    return f"CASE WHEN s.pc1 IS NOT NULL THEN {value} END"


def _dot(terms: Sequence[str], weights: Array) -> str:
    products = [f"{term} * {sql_number(weight)}" for term, weight in zip(terms, weights, strict=True) if weight]
    return sql_chain(products or ["0e0"], "+")
