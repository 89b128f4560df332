"""A model as one SQL query. sqlglot spells each name, literal and cast for the dialect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlglot import Dialect, exp

from pca_tasks.contract.layout import NO_LEVEL, Analysed, Layout
from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.errors import PCAError, quoted
from pca_tasks.sources.missing import MissingValues

DIALECTS = ("duckdb", "postgres", "sqlite", "snowflake", "bigquery", "spark")
_DBT_REFERENCE = re.compile(r"""\{\{\s*(ref|source)\([\w\s,.='"-]+\)\s*\}\}""")
_TABLE_PART = r'[\w$-]+|"[^"]+"|`[^`]+`'
_FINITE = "1e308"  # NaN is not below it in any dialect


@dataclass(frozen=True)
class _Inputs:
    values: list[str]  # an expression for each feature
    scorable: str  # a condition on the row
    whole: str  # one that it has no gap


def to_sql(fitted: Fitted, layout: Layout, table: str, dialect: str, *, statistics: bool) -> str:
    """A row that `transform` cannot score gets NULL.

    No dialect can name a column it has just computed, or drop one from `*`, so each step is a
    subquery that only adds columns.
    """
    dialect = {"postgresql": "postgres"}.get(dialect.lower(), dialect.lower())
    if dialect not in DIALECTS:
        raise PCAError(f"There is no dialect {dialect!r}. Choose from {', '.join(DIALECTS)}.")
    inputs = _inputs(fitted, layout, dialect)
    scaler, values = fitted.scaler, inputs.values
    squared_length = _sum([f"{v} * {v}" for v in values]) if layout.normalize else ""
    centred = [f"({v} - {_number(c)})" if c else v for v, c in zip(values, scaler.center, strict=True)]

    def score(weights: Array) -> str:
        weights = weights / scaler.scale
        if layout.normalize:  # the length comes out of the sum, or each term would repeat it
            return f"{_dot(values, weights)} / SQRT({squared_length}) - {_number(float(weights @ scaler.center))}"
        return _dot(centred, weights)

    scorable = f"{inputs.scorable} AND {squared_length} > 0" if layout.normalize else inputs.scorable
    scores = [score(weights) for weights in fitted.projection.T]
    query = _select([f"CASE WHEN {scorable}\n    THEN {scores[0]} END AS pc1"], _table(table, dialect))
    if fitted.k > 1:
        rest = [f"{_where_scored(text)} AS pc{number}" for number, text in enumerate(scores[1:], 2)]
        query = _select(rest, f"(\n{query}\n)")
    if statistics:
        t2, spe = _statistics(fitted, values, centred, squared_length)
        if layout.fills_gaps and not fitted.gaps_as_means:  # from the observed cells, each row would need a solver
            t2, spe = (f"CASE WHEN {inputs.whole} THEN {statistic} END" for statistic in (t2, spe))
        query = _select([f"{t2} AS pca_t2", f"{spe} AS pca_spe"], f"(\n{query}\n)")
    if _DBT_REFERENCE.fullmatch(table) and re.search(r"\{[{%#]", query.replace(table, "")):
        raise PCAError("A name or level in the model holds {{, {% or {#, which dbt would run as Jinja. Rename it.")
    return query


def _statistics(fitted: Fitted, values: list[str], centred: list[str], squared_length: str) -> tuple[str, str]:
    scaler, turn = fitted.scaler, fitted.basis.turn
    back = (np.eye(fitted.k) if turn is None else np.linalg.inv(turn)) * fitted.score_unit[:, None]
    principal = [f"POWER({_dot([f's.{name}' for name in fitted.score_names], weights)}, 2)" for weights in back.T]
    inverse = 1 / scaler.scale**2
    if squared_length:
        total = (
            f"{_dot([f'{v} * {v}' for v in values], inverse)} / {squared_length}"
            f" - {_dot(values, 2 * scaler.center * inverse)} / SQRT({squared_length})"
            f" + {_number(scaler.center**2 @ inverse)}"
        )
    else:
        total = _dot([f"POWER({z}, 2)" for z in centred], inverse)
    spe = "0e0" if fitted.k == len(values) else f"ABS({total} - {_sum(principal)})"
    return _dot(principal, 1 / fitted.basis.eigenvalues), _where_scored(spe)


def _inputs(fitted: Fitted, layout: Layout, dialect: str) -> _Inputs:
    values: list[str] = []
    required: list[str] = []
    observed: list[str] = []
    for column, span in zip(layout.columns, layout.spans, strict=True):
        if dialect == "bigquery" and re.search(r'[!"$()*,./;?@\[\\\]^`{}~]', column.name):
            raise PCAError(f"BigQuery allows no column named {quoted([column.name])}. Rename it, and fit again.")
        cell = exp.Column(this=exp.to_identifier(column.name, quoted=True), table=exp.to_identifier("s"))
        if column.length is not None:
            required.append(_has_length(cell, column, dialect))
        if dialect == "sqlite" and column.is_scalar and layout.fills_gaps:  # other words reject their row
            is_gap = f"{cell.sql(dialect)} IS NULL OR {_is_one_of(cell, layout.missing.among_numbers, dialect)}"
            required.append(f"({is_gap} OR {_as_number(cell, column, layout.missing, dialect)} IS NOT NULL)")
        for raw, mean in zip(_cells(cell, column, layout.missing, dialect), fitted.scaler.mean[span], strict=True):
            value = f"COALESCE({_without_nan(raw, dialect)}, {_number(mean)})" if layout.fills_gaps else raw
            values.append(value)
            required.append(f"ABS({value}) < {_FINITE}")
            observed.append(f"ABS({raw}) < {_FINITE}")
    if layout.fills_gaps:
        required.append(_balanced(observed, "OR"))
    return _Inputs(values, _balanced(required, "AND"), _balanced(observed, "AND"))


def _cells(cell: exp.Column, column: Analysed, missing: MissingValues, dialect: str) -> list[str]:
    """An expression for each feature of the column, NULL where its cell is missing."""
    if column.levels is not None:
        return _indicators(cell, column, missing, dialect)
    if column.length is None:
        numbers = [_as_number(cell, column, missing, dialect)]
    else:
        first = 1 if dialect in ("duckdb", "postgres") else 0
        place = "[SAFE_OFFSET({})]" if dialect == "bigquery" else "[{}]"
        double = exp.DataType.build("double").sql(dialect)
        numbers = [f"CAST({cell.sql(dialect)}{place.format(first + i)} AS {double})" for i in range(column.length)]
    for number in missing.as_floats:
        literal = _number(number) if np.isfinite(number) else _infinity(number, dialect)
        numbers = [f"NULLIF({value}, {literal})" for value in numbers]
    return numbers


def _as_number(cell: exp.Column, column: Analysed, missing: MissingValues, dialect: str) -> str:
    name, text = cell.sql(dialect), exp.cast(cell, "text")
    cases, number = [], exp.cast(cell, "double").sql(dialect)
    if column.true_or_false:  # PostgreSQL and BigQuery cast no boolean to a float
        cases += [f"WHEN LOWER({text.sql(dialect)}) = '{word}' THEN {n}e0" for n, word in enumerate(("false", "true"))]
        number = exp.cast(text, "double").sql(dialect)
    if dialect == "sqlite":
        # It casts any text to a number, 0 for want of digits. Only text that is a number equals its own cast.
        return f"(CASE {' '.join([*cases, f'WHEN CAST({name} AS NUMERIC) = {name} THEN {number}'])} END)"
    if missing.words:
        cases.append(f"WHEN {_is_one_of(cell, missing.among_numbers, dialect)} THEN NULL")
    return f"(CASE {' '.join(cases)} ELSE {number} END)" if cases else number


def _indicators(cell: exp.Column, column: Analysed, missing: MissingValues, dialect: str) -> list[str]:
    assert column.levels is not None
    text = exp.cast(cell, "text").sql(dialect)
    fold = "LOWER({})" if column.is_boolean else "{}"
    tests = [f"{fold.format(text)} = {fold.format(exp.Literal.string(v).sql(dialect))}" for v in column.levels]
    if column.is_boolean and dialect == "sqlite":  # it stores booleans as 0 and 1
        digits = [int(level.lower() == "true") for level in column.levels]
        tests = [f"{test} OR {text} = '{digit}'" for test, digit in zip(tests, digits, strict=True)]
    gaps = ", ".join(f"'{word}'" for word in NO_LEVEL if word not in column.levels)
    is_level = f"{text} NOT IN ({gaps})" if gaps else f"{text} IS NOT NULL"
    if missing:
        is_level += f" AND NOT {_is_one_of(cell, missing.as_text, dialect)}"
    return [f"(CASE WHEN {test} THEN 1e0 WHEN {is_level} THEN 0e0 END)" for test in tests]


def _is_one_of(cell: exp.Column, words: Sequence[str], dialect: str) -> str:
    listed = ", ".join(exp.Literal.string(word).sql(dialect) for word in words)
    return f"LOWER(TRIM({exp.cast(cell, 'text').sql(dialect)})) IN ({listed})"


def _infinity(number: float, dialect: str) -> str:
    sign = "-" if number < 0 else ""
    if dialect == "sqlite":
        return f"{sign}9e999"
    return exp.cast(exp.Literal.string(f"{sign}inf"), "double").sql(dialect)


def _has_length(cell: exp.Column, column: Analysed, dialect: str) -> str:
    if dialect == "sqlite":
        raise PCAError(f"SQLite has no arrays, so it cannot score the vector column {quoted([column.name])}.")
    return f"{exp.ArraySize(this=cell).sql(dialect)} = {column.length}"


def _without_nan(value: str, dialect: str) -> str:
    if dialect == "sqlite":  # it stores NaN as NULL
        return value
    if dialect == "bigquery":  # the one dialect in which NaN is not equal to itself
        return f"IF(IS_NAN({value}), NULL, {value})"
    return f"NULLIF({value}, {exp.cast(exp.Literal.string('NaN'), 'double').sql(dialect)})"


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


def _number(value: float) -> str:
    """With an exponent, so that it is read as a double and not as a decimal."""
    text = np.format_float_scientific(value, trim="-")
    return f"({text})" if text.startswith("-") else text


def _dot(terms: Sequence[str], weights: Array) -> str:
    return _sum([f"{term} * {_number(w)}" for term, w in zip(terms, weights, strict=True) if w] or ["0e0"])


def _sum(terms: Sequence[str]) -> str:
    return _balanced(terms, "+")


def _balanced(terms: Sequence[str], operator: str) -> str:
    """Engines limit the depth of an expression, and a plain chain is as deep as it is long."""
    while len(terms) > 16:
        terms = [_balanced(terms[i : i + 16], operator) for i in range(0, len(terms), 16)]
    return f"({f' {operator} '.join(terms)})"
