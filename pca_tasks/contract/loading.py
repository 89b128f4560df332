"""A pandera schema from each form that a contract can take, and the part of it that a model can store."""

import copy
import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pandera.pandas as pandera
from pandera.api.function_dispatch import Dispatcher
from pandera.errors import SchemaDefinitionError, SchemaInitError
from pandera.io.pandas_io import deserialize_schema, serialize_schema

from pca_tasks.errors import PCAError, suggestion
from pca_tasks.sources.documents import read_document
from pca_tasks.sources.location import Location

# pandera's own checks that judge each row alone.
ROW_CHECKS = {
    *("equal_to", "not_equal_to", "greater_than", "greater_than_or_equal_to", "less_than"),
    *("less_than_or_equal_to", "in_range", "isin", "notin"),
    *("str_matches", "str_contains", "str_startswith", "str_endswith", "str_length"),
}
_STORABLE_CHECKS = {*ROW_CHECKS, "unique_values_eq"}
_FILE_CHECKS = {*_STORABLE_CHECKS, "eq", "ne", "gt", "ge", "lt", "le", "between"}
_CHECK_OPTIONS = {
    "check_name",
    "ignore_na",
    "raise_warning",
    "n_failure_cases",
    "error",
    "name",
    "title",
    "description",
}
_COLUMN_FLAGS = {"nullable", "unique", "coerce", "required", "regex", "drop_invalid_rows"}
_COLUMN_KEYS = {
    *_COLUMN_FLAGS,
    "title",
    "description",
    "dtype",
    "checks",
    "name",
    "default",
    "report_duplicates",
}
_SCHEMA_KEYS = {
    *("schema_type", "version", "api", "dataframe_library", "name", "title", "description", "metadata"),
    *("columns", "checks", "index", "multiindex", "dtype", "coerce", "strict", "ordered", "unique"),
    *("report_duplicates", "unique_column_names", "add_missing_columns", "drop_invalid_rows"),
}


def load_contract(contract: Any) -> pandera.DataFrameSchema:
    """From a schema, a DataFrameModel, a YAML or JSON file, or module:name."""
    if isinstance(contract, str):
        if re.fullmatch(r"[\w.]+:\w+", contract):
            contract = _import(contract)
        else:
            location = Location.of(contract)
            return from_document(read_document(location), str(location))
    if isinstance(contract, type) and issubclass(contract, pandera.DataFrameModel):
        contract = contract.to_schema()
    if not isinstance(contract, pandera.DataFrameSchema):
        raise PCAError(
            "contract must be a DataFrameSchema or DataFrameModel of pandera.pandas, a YAML or JSON file, "
            f"or module:name, not {type(contract).__name__}."
        )
    return contract


def from_document(document: Mapping[str, Any], name: str) -> pandera.DataFrameSchema:
    """Read pandera's file format strictly: pandera itself passes over what it does not know."""
    try:
        _check_keys(document, _SCHEMA_KEYS, f"The contract {name}")
        _check_checks(document.get("checks"), f"The contract {name}")
        columns = document.get("columns") or {}
        listed = columns.items() if isinstance(columns, dict) else [(c["name"], c) for c in columns]
        for column, keys in [*listed, *(("index", level) for level in document.get("index") or ())]:
            _check_column(keys, f"Column {column!r} of the contract {name}")
        return deserialize_schema(_unshared(document))
    except (TypeError, ValueError, KeyError, AttributeError, SchemaDefinitionError, SchemaInitError) as error:
        raise PCAError(f"The contract {name} is not a pandera schema: {str(error)[:200]}") from None


def _unshared(value: Any) -> Any:
    """A copy that shares no node: pandera edits what it reads, and YAML aliases share theirs."""
    if isinstance(value, Mapping):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def builtin_name(check: pandera.Check) -> str | None:
    """Which of pandera's own checks this is, whatever the user called it."""
    function = check._check_fn
    is_builtin = isinstance(function, Dispatcher) and check.groupby is None
    return function.__name__ if is_builtin and function.__name__ in _STORABLE_CHECKS else None


def categories_check(column: Any) -> list[pandera.Check]:
    categories = getattr(column.dtype, "categories", None)
    return [] if categories is None else [pandera.Check.isin(list(categories))]


def stored_form(schema: pandera.DataFrameSchema) -> dict[str, Any]:
    """The declarative part as JSON, and the names of the checks that are code."""
    plain, custom = copy.deepcopy(schema), []
    for part in _parts(plain):
        storable = []
        for check in [*part.checks, *categories_check(part)]:
            if name := builtin_name(check):
                check = copy.copy(check)
                check.name = name  # pandera finds a check again by its name
                storable.append(check)
            else:
                custom.append(str(check.name))
        part.checks = storable
    try:
        document = json.loads(json.dumps(serialize_schema(plain), allow_nan=False, default=_plain_value))
        from_document(document, "")
    except (TypeError, ValueError, PCAError):
        return {"declared": None, "custom": [*custom, "values that JSON cannot hold"]}
    return {"declared": document, "custom": custom}


def _plain_value(value: Any) -> Any:
    if isinstance(value, pandera.DataType):
        return str(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError


def _parts(schema: pandera.DataFrameSchema) -> Iterator[Any]:
    yield schema
    yield from schema.columns.values()
    if schema.index is not None:
        yield from getattr(schema.index, "indexes", [schema.index])


def _import(reference: str) -> Any:
    module, name = reference.split(":")
    sys.path.insert(0, here := os.getcwd())  # a console script does not look in the working folder
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise PCAError(f"Cannot import the contract {reference}: {error}.") from None
    finally:
        sys.path.remove(here)


def _known_checks() -> set[str]:
    return _FILE_CHECKS | set(pandera.Check.REGISTERED_CUSTOM_CHECKS)


def _check_keys(keys: Any, known: set[str], where: str) -> None:
    if not isinstance(keys, Mapping):
        raise PCAError(f"{where} must be a mapping of keys to values.")
    for key in keys:
        if key not in known:
            raise PCAError(f"{where} has an unknown key or check {key!r}.{suggestion(str(key), known)}")


def _check_column(keys: Any, where: str) -> None:
    _check_keys(keys, _COLUMN_KEYS | _known_checks(), where)
    for flag in _COLUMN_FLAGS & keys.keys():
        if not isinstance(keys[flag], bool):
            raise PCAError(f"{where} must give {flag} as true or false.")
    flat = {key: value for key, value in keys.items() if key not in _COLUMN_KEYS}
    if flat and keys.get("checks") is not None:
        raise PCAError(f"{where} has checks both beside and under `checks`. Put them all in one place.")
    _check_checks(flat or keys.get("checks"), where)


def _check_checks(checks: Any, where: str) -> None:
    if isinstance(checks, Mapping):
        named = list(checks.items())
    else:
        named = [(check.get("options", {}).get("check_name"), check) for check in checks or ()]
    for name, arguments in named:
        _check_keys({name: None}, _known_checks(), where)
        if isinstance(arguments, Mapping) and name in _FILE_CHECKS:
            parameters = set(inspect.signature(getattr(pandera.Check, name)).parameters) - {"kwargs", "args"}
            _check_keys(arguments, parameters | _CHECK_OPTIONS | {"value", "options"}, f"{where}, in {name},")
            _check_keys(arguments.get("options", {}), _CHECK_OPTIONS, f"{where}, in {name},")
