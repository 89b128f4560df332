"""A user's contract, bound to a source: what can be judged batch by batch, and what needs whole columns."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
from pandas.api.types import is_list_like
from pandera.backends.pandas.register import register_pandas_backends

from pca_tasks.contract import MISSING, Failure, Verdict, note
from pca_tasks.contract.cells import Family, as_series, family_of, typed_cells
from pca_tasks.contract.layout import mask
from pca_tasks.contract.loading import ROW_CHECKS, builtin_name, categories_check
from pca_tasks.core import Array
from pca_tasks.errors import ChecksFailed, PCAError, quoted, shorten
from pca_tasks.sources.columns import Column, match_names
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.splits import Batch

_KEEP = {"all": False, "exclude_first": "first", "exclude_last": "last"}
# Checks that compare with bounds, for one value or for an array. pandera takes a millisecond a call.
_BOUNDS = {
    "greater_than": lambda values, given: values > given["min_value"],
    "greater_than_or_equal_to": lambda values, given: values >= given["min_value"],
    "less_than": lambda values, given: values < given["max_value"],
    "less_than_or_equal_to": lambda values, given: values <= given["max_value"],
    "in_range": lambda values, given: (
        (operator.ge if given["include_min"] else operator.gt)(values, given["min_value"])
        & (operator.le if given["include_max"] else operator.lt)(values, given["max_value"])
    ),
}


@dataclass(frozen=True)
class View:
    """A column as the contract sees it."""

    field: pa.Field  # as the source has it
    name: str  # as the contract spells it
    family: Family
    dtype: Any = None
    is_index: bool = False


@dataclass(frozen=True)
class ColumnRule:
    view: View
    nullable: bool
    checks: tuple[pandera.Check, ...]

    @cached_property
    def bound_tests(self) -> list[Callable[[Any], Any] | None]:
        """For each check, a test of numbers if it only compares them with numbers."""

        def test_of(check: pandera.Check) -> Callable[[Any], Any] | None:
            test, given = _BOUNDS.get(builtin_name(check) or ""), check.statistics or {}
            return partial(test, given=given) if test and all(isinstance(v, Real) for v in given.values()) else None

        return list(map(test_of, self.checks))

    def holds_between(self, low: Any, high: Any) -> bool:
        """Whether a column of numbers with these extremes passes every check. NaN, for a gap, does not."""
        if self.view.field.type == pa.float32():  # pandas compares in the column's own precision
            low, high = np.float32(low), np.float32(high)
        return low <= high and all(test and test(low) and test(high) for test in self.bound_tests)

    def judge(self, batch: Batch, verdict: Verdict) -> None:
        view, name = self.view, self.view.field.name
        values, mistyped = typed_cells(batch, view.field, view.family, view.dtype, verdict)
        absent = mask(values.is_null(nan_is_null=True))
        if not self.nullable:
            note(verdict, Failure(name, MISSING), absent if mistyped is None else absent & ~mistyped)
        for check, test in zip(self.checks, self.bound_tests, strict=True):
            if test and view.family in ("number", "whole"):
                passes = test(values.fill_null(0).to_numpy())
                failing = ~(passes | absent) if check.ignore_na else ~passes | absent
            else:
                failing = _failing(check, name, as_series(values, view.name, view.family))
            note(verdict, _failure(name, check), failing)


@dataclass(frozen=True)
class Rules:
    views: Mapping[str, View]  # every column of the source
    columns: tuple[ColumnRule, ...]
    row_checks: tuple[pandera.Check, ...]  # on whole rows, one at a time
    whole_checks: tuple[tuple[str | None, pandera.Check], ...]  # on a column, or with None on the table
    unique: tuple[tuple[tuple[str, ...], Any], ...]  # columns, and which of the duplicates pass
    dropped: tuple[str, ...]  # by strict="filter"
    notes: tuple[str, ...]

    @property
    def as_text(self) -> list[str]:
        return [name for name, view in self.views.items() if view.family in ("text", "time", "date")]

    @property
    def streamed_names(self) -> list[str]:
        return list(self.views) if self.row_checks else [rule.view.field.name for rule in self.columns]

    @property
    def whole_names(self) -> list[str]:
        """The columns that the pass for whole-column checks holds in memory."""
        if any(name is None or callable(check.groupby) for name, check in self.whole_checks):
            return list(self.views)
        spelt = {view.name: name for name, view in self.views.items()}
        groups = [spelt.get(by, by) for _, check in self.whole_checks for by in _group_keys(check)]
        checked = [name for name, _ in self.whole_checks if name is not None]
        return list(dict.fromkeys([*checked, *groups, *(name for names, _ in self.unique for name in names)]))

    def signature(self) -> list[object]:
        """All that decides the verdict of the checks that stream."""

        def of_check(check: pandera.Check) -> list[object]:
            given = {
                key: sorted(map(repr, v)) if is_list_like(v) else repr(v) for key, v in (check.statistics or {}).items()
            }
            return [builtin_name(check), given, check.ignore_na, check.error]

        columns = [
            [r.view.field.name, r.view.family, str(r.view.dtype), r.nullable, *map(of_check, r.checks)]
            for r in self.columns
        ]
        return [columns, [[list(self.views), of_check(check)] for check in self.row_checks]]

    def judge(self, batch: Batch, verdict: Verdict, extremes: Mapping[str, tuple[Any, Any]]) -> None:
        """Add a batch's failures, looking only at columns that their extremes do not prove clean."""
        for rule in self.columns:
            known = extremes.get(rule.view.field.name) if rule.view.family in ("number", "other") else None
            if known is None or not rule.holds_between(*known):
                rule.judge(batch, verdict)
        if self.row_checks:
            frame, _ = self._frame(self.typed(batch, list(self.views)))
            for check in self.row_checks:
                note(verdict, _failure(None, check), _failing(check, None, frame))

    def typed(self, batch: Batch, names: Sequence[str]) -> pa.Table:
        views = [self.views[name] for name in names]
        return pa.table([typed_cells(batch, v.field, v.family, v.dtype, {})[0] for v in views], names=list(names))

    def judge_whole(self, table: pa.Table) -> dict[Failure, Array]:
        """For each failure of a check on whole columns, the positions of its rows in the source."""
        frame, series = self._frame(table)
        verdict: Verdict = {}
        for name, check in self.whole_checks:
            cells = frame if name is None or check.groupby is not None else series[name]
            key = self.views[name].name if name is not None and cells is frame else None
            note(verdict, _failure(name, check), _failing(check, name, cells, key))
        for names, keep in self.unique:
            keys = pd.DataFrame({name: series[name] for name in names})
            failure = (
                Failure(names[0], "is not unique")
                if len(names) == 1
                else Failure(None, f"{quoted(names)} are not unique together")
            )
            note(verdict, failure, (keys.duplicated(keep=keep) & keys.notna().any(axis=1)).to_numpy())
        return {failure: np.flatnonzero(rows) for failure, rows in verdict.items()}

    def _frame(self, table: pa.Table) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
        views = [self.views[name] for name in table.column_names]
        series = {v.field.name: as_series(table[v.field.name], v.name, v.family) for v in views}
        shown = [v for v in views if not v.is_index and v.field.name not in self.dropped]
        return pd.DataFrame({v.name: series[v.field.name] for v in shown}, copy=False), series


def bind(schema: pandera.DataFrameSchema, dataset: Dataset, *, stream_code: bool) -> Rules:
    """Check the source's columns against the contract, and sort its checks by what they need to see.

    Without `stream_code`, even element-wise custom checks go to the pass on whole columns.
    """
    parts = _match(schema, dataset)
    _refuse_changes(schema, [part for _, _, part in parts])
    dropped = _check_structure(schema, dataset, parts)
    views = {name: _view(column, name, schema, schema) for name, column in dataset.columns.items()}
    for name, spelt, part in parts:
        if part.dtype is not None or views[name].dtype is None:
            views[name] = _view(dataset.columns[name], spelt, part, schema)

    def streams(check: pandera.Check) -> bool:
        return builtin_name(check) in ROW_CHECKS or (check.element_wise and stream_code)

    columns, row_checks = [], []
    whole: list[tuple[str | None, pandera.Check]] = []
    unique: list[tuple[tuple[str, ...], Any]] = []
    owners: list[tuple[str | None, Any]] = [*((name, part) for name, _, part in parts), (None, schema)]
    for owner, part in owners:
        checks = [check for check in [*part.checks, *categories_check(part)] if not check.raise_warning]
        whole += [(owner, check) for check in checks if not streams(check)]
        if owner is None:
            row_checks = list(filter(streams, checks))
        else:
            columns.append(ColumnRule(views[owner], part.nullable, tuple(filter(streams, checks))))
            unique += [((owner,), _KEEP[part.report_duplicates])] if part.unique else []
    warnings = [str(check.name) for _, part in owners for check in part.checks if check.raise_warning]
    if schema.dtype is not None:
        ruled = {name for name, _, _ in parts}
        columns += [ColumnRule(v, False, ()) for n, v in views.items() if n not in ruled and v.dtype is not None]
    together = schema.unique or []
    for group in together if any(isinstance(item, list) for item in together) else [together]:
        found = match_names(group, views)
        if lost := [name for name in group if name not in found and name not in schema.columns]:
            raise ChecksFailed(f"{dataset.name} lacks {quoted(lost)}, which the contract wants unique.")
        unique += [(tuple(found.values()), _KEEP[schema.report_duplicates])] if found else []
    notes = (f"Checks that only warn reject no row, and were not run: {quoted(warnings)}.",) if warnings else ()
    return Rules(views, tuple(columns), tuple(row_checks), tuple(whole), tuple(unique), dropped, notes)


def _view(column: Column, spelt: str, part: Any, schema: pandera.DataFrameSchema) -> View:
    view = View(pa.field(column.name, column.type), spelt, "other", is_index=column.label == "pandas index")
    dtype = part.dtype if part is not schema or not column.label else None
    family = family_of(dtype, column, coerce=part.coerce or schema.coerce)
    return replace(view, family=family, dtype=dtype)


def _match(schema: pandera.DataFrameSchema, dataset: Dataset) -> list[tuple[str, str, Any]]:
    """For each column and index level of the contract: the source's name, the contract's, and its rules."""
    found = match_names([str(name) for name, part in schema.columns.items() if not part.regex], dataset.columns)
    parts, lost = [], []
    for name, part in schema.columns.items():
        if part.regex:
            matches = [(other, other) for other in dataset.columns if re.match(name, other)]
        else:
            matches = [(found[str(name)], name)] if str(name) in found else []
        parts += [(theirs, ours, part) for theirs, ours in matches]
        lost += [str(name)] if part.required and not matches else []
    indexes = iter(name for name, column in dataset.columns.items() if column.label == "pandas index")
    for level in [] if schema.index is None else getattr(schema.index, "indexes", [schema.index]):
        unnamed = next(indexes, None)
        name = level.name if level.name in dataset.columns else None if level.name else unnamed
        if name is not None:
            parts.append((name, name, level))
        elif level.name or level.checks:
            lost.append(level.name or "an index")
    if lost:
        raise ChecksFailed(f"{dataset.name} lacks {quoted(lost)}, which the contract requires.")
    return parts


def _refuse_changes(schema: pandera.DataFrameSchema, parts: Iterable[Any]) -> None:
    if schema.parsers or schema.add_missing_columns or any(p.parsers or not pd.isna(p.default) for p in parts):
        raise PCAError(
            "The contract changes data, with parsers, default or add_missing_columns. Here a contract only "
            'judges rows: make the change upstream, or set missing="mean".'
        )


def _check_structure(
    schema: pandera.DataFrameSchema, dataset: Dataset, parts: Sequence[tuple[str, str, Any]]
) -> tuple[str, ...]:
    """Apply strict and ordered, and return the columns that strict="filter" drops."""
    ruled = dict.fromkeys(name for name, _, part in parts if isinstance(part, pandera.Column))
    extra = [name for name, column in dataset.columns.items() if name not in ruled and not column.label]
    if schema.strict is True and extra:
        raise ChecksFailed(f"{dataset.name} has {quoted(extra)}, which the strict contract does not list.")
    if schema.ordered and list(ruled) != [name for name in dataset.columns if name in ruled]:
        raise ChecksFailed(f"The columns of {dataset.name} are not in the contract's order.")
    return tuple(extra) if schema.strict == "filter" else ()


def _group_keys(check: pandera.Check) -> list[str]:
    return check.groupby if isinstance(check.groupby, list) else []


def _failure(name: str | None, check: pandera.Check) -> Failure:
    label = shorten(str(check.error or check.name), 100)
    return Failure(name, f"fails {label}" if name is not None else f"the row fails {label}")


def _failing(check: pandera.Check, name: str | None, cells: pd.Series | pd.DataFrame, key: str | None = None) -> Array:
    """Run one check, and return a mask of the rows that fail. pandera's own errors would quote cells."""
    register_pandas_backends("pandas.DataFrame")
    about = f"The check {shorten(str(check.error or check.name), 100)}" + (f" on {name!r}" if name else "")
    try:
        result = check(cells, key)
    except Exception as error:
        raise PCAError(f"{about} raised {type(error).__name__}. Try it with pandera on a few rows.") from None
    failed = np.zeros(len(cells), bool)
    if result.check_passed:
        return failed
    output = result.check_output
    output = output.all(axis=1) if isinstance(output, pd.DataFrame) else output
    if not isinstance(output, pd.Series) or not output.index.isin(cells.index).all():
        raise ChecksFailed(f"{about} fails for the data as a whole, so no row can be singled out.")
    failed[output.index[~output.to_numpy(dtype=bool)]] = True
    return failed
