"""Tells the lakehouse tables among a source's locations, and lists the live files of each."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from pca_tasks.errors import PCAError, import_extra, quoted, suggestion, without_secrets
from pca_tasks.storage.credentials import Credentials
from pca_tasks.storage.files import COMPRESSIONS, FORMATS
from pca_tasks.storage.lakehouse.delta import list_delta, open_delta
from pca_tasks.storage.lakehouse.folders import is_iceberg_metadata, kind_of_table
from pca_tasks.storage.lakehouse.snapshot import Table, TableFile
from pca_tasks.storage.location import Location, NotFound


def is_table_object(given: object) -> bool:
    """Whether it is a `DeltaTable`, or PyIceberg's `Table`."""
    return _is(given, "deltalake", "DeltaTable") or _is(given, "pyiceberg.table", "Table")


def is_in_catalog(given: object) -> bool:
    return isinstance(given, str) and given.startswith("iceberg://")


class Tables:
    """Each table is listed once, so that several of its partitions come from one snapshot."""

    def __init__(self, credentials: Credentials, time: str | None) -> None:
        self._credentials, self._time = credentials, time
        self._listed: dict[object, tuple[Table, list[TableFile]]] = {}

    @property
    def opened(self) -> list[Table]:
        return [table for table, _ in self._listed.values()]

    def files_at(self, given: object) -> list[TableFile] | None:
        """None unless it is a table, or partitions of one."""
        if is_table_object(given):
            return self._files(id(given), partial(self._of_object, given), {})
        if isinstance(given, str) and is_in_catalog(given):
            path, mark, query = given.partition("?")
            path, wanted = _less_partition(path)
            return self._files(path + query, partial(self._in_catalog, path + mark + query), wanted)
        place = Location.of(given, self._credentials)
        if place.is_http:
            return None
        if is_iceberg_metadata(place.name):
            return self._files(place.real, partial(self._of_metadata, place), {})
        for root, wanted in _roots(place):
            if root.real in self._listed or (kind := kind_of_table(root)) in ("Delta", "Iceberg"):
                return self._files(root.real, lambda: self._in_folder(root, kind), wanted)  # noqa: B023
        return None

    def _files(self, key: object, make: Callable[[], Table], wanted: dict[str, str]) -> list[TableFile]:
        if key not in self._listed:
            table = make()
            self._listed[key] = table, table.files()
        table, files = self._listed[key]
        name = table.snapshot.table
        for column, pattern in wanted.items():
            if column not in table.keys:
                hint = suggestion(column, table.keys) or f" Its keys are {quoted(table.keys) or 'none'}."
                raise PCAError(f"The table {name} is not partitioned by {column!r}, so use where.{hint}")
            if any(column not in file.entry.keys for file in files):
                raise PCAError(f"Some files of {name} are from before it was partitioned by {column!r}, so use where.")
            files = [file for file in files if _matches(file.entry.keys[column], pattern)]
        if not files and wanted:
            raise NotFound(f"The table {name} has no partition {'/'.join(f'{k}={v}' for k, v in wanted.items())}.")
        if not files:
            raise PCAError(f"The table {name} has no rows.")
        return files

    def _in_folder(self, root: Location, kind: str | None) -> Table:
        if kind == "Delta":
            return list_delta(open_delta(root), root, self._time)
        table, notes = _iceberg().open_in_folder(root)
        return replace(self._of_iceberg(table, str(root)), notes=notes)

    def _in_catalog(self, url: str) -> Table:
        return self._of_iceberg(_iceberg().open_in_catalog(url, self._credentials), without_secrets(url))

    def _of_metadata(self, file: Location) -> Table:
        return self._of_iceberg(_iceberg().open_metadata(file), str(file))

    def _of_object(self, table: Any) -> Table:
        if _is(table, "deltalake", "DeltaTable"):
            return list_delta(table, Location.of(table.table_uri, self._credentials), self._time)
        return self._of_iceberg(table, ".".join(table.name()))

    def _of_iceberg(self, table: object, name: str) -> Table:
        return _iceberg().list_iceberg(table, name, self._credentials, self._time)


def _iceberg() -> ModuleType:
    import_extra("pyiceberg", "iceberg")
    from pca_tasks.storage.lakehouse import iceberg

    return iceberg


def _is(given: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(given, getattr(sys.modules[module], name))


def _roots(place: Location) -> Iterator[tuple[Location, dict[str, str]]]:
    """The folders that could be its table's root, each with the partition that the rest of its path then names."""
    if not place.name.lower().endswith((*FORMATS, *COMPRESSIONS)) or place.is_local:  # a remote look is slow
        yield place, {}
    path, wanted = _less_partition(place.path)
    if wanted:
        root = place.at(path)
        yield root, wanted
        if root.name == "data":  # where Iceberg puts its partitions
            yield root.parent, wanted


def _less_partition(path: str) -> tuple[str, dict[str, str]]:
    folders, wanted = path.rstrip("/").split("/"), {}
    while "=" in folders[-1][1:]:
        key, _, value = folders.pop().partition("=")
        wanted[unquote(key)] = unquote(value)
    return "/".join(folders), dict(reversed(wanted.items()))


def _matches(value: str | None, pattern: str) -> bool:
    if value is None:
        return pattern in ("*", "null", "__HIVE_DEFAULT_PARTITION__")
    return value == pattern or fnmatchcase(value, pattern)
