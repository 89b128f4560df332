"""From paths, folders and globs to data files, in a natural order, with their partitions."""

import datetime as dt
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from pca_tasks.errors import PCAError, count, quoted
from pca_tasks.sources.location import Location, NotFound, Stat, remote_stat

RUN_ID = r"\d{8}T\d{12}Z-[0-9a-f]{6}"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
}
# Beside other data these are notes and manifests; alone in a folder they are the data.
_DOUBTFUL = {".txt": "csv", ".dat": "csv", ".json": "jsonl"}
_OUR_RUNS = re.compile(rf"(^|/)(runs|failed)/{RUN_ID}/")
_ISO_DATE = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")


@dataclass(frozen=True)
class File:
    location: Location
    stat: Stat
    named: bool = False  # given by its own path, not found by a scan

    @cached_property
    def _suffixes(self) -> tuple[str, str]:
        stem, packed = self.location.name.lower(), ""
        for suffix in COMPRESSIONS:
            if stem.endswith(suffix):
                stem, packed = stem.removesuffix(suffix), suffix
        return ("." + stem.rpartition(".")[2] if "." in stem else ""), packed

    @property
    def suffix(self) -> str:
        return self._suffixes[0]

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self._suffixes[1])

    @cached_property
    def format(self) -> str:
        known = _FORMATS.get(self.suffix) or _DOUBTFUL.get(self.suffix)
        return known or ("parquet" if self.location.read(0, 4) == b"PAR1" else "csv")

    @cached_property
    def partition(self) -> dict[str, str | None]:
        return partition_of(self.location)


def partition_of(location: Location) -> dict[str, str | None]:
    """The Hive keys in the path. Values stay text, so 007 is not 7."""
    pairs = [folder.split("=", 1) for folder in str(location).split("/")[:-1] if "=" in folder[1:]]
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def find_files(places: Sequence[Location]) -> tuple[list[File], list[str]]:
    """The data files at these places, each once, and notes on what was passed over."""
    found: dict[str, File] = {}
    passed: list[str] = []
    for place in places:
        stat = place.stat()
        if stat is not None and not stat.is_folder:
            files = [File(place, stat, named=True)]
        else:
            files = _data_files(place, stat is not None, passed)
        for file in files:
            found.setdefault(file.location.path, file)
    notes = [f"Passed over {count(len(passed), 'file')} of no data format: {quoted(passed, 3)}."]
    return list(found.values()), notes if passed else []


def last_partitions(files: list[File], window: int, until: dt.date | None) -> list[File]:
    """The files of the last partitions: by the date in their paths, else by Hive keys, else one by one."""
    dates = [_ISO_DATE.findall(str(file.location))[-1:] for file in files]
    keys: list[tuple[str | int, ...]]
    if all(dates) and (len({found[0] for found in dates}) > 1 or len(files) == 1):
        keys = [tuple(found) for found in dates]
        last = sorted({key for key in keys if until is None or str(key[0]) <= until.isoformat()})[-window:]
    else:
        folders = ["/".join(f"{key}={value}" for key, value in file.partition.items()) for file in files]
        paths = folders if len(set(folders)) > 1 else [file.location.path for file in files]
        keys = [_natural(path) for path in paths]
        last = sorted(set(keys))[-window:]
    if not last:
        raise PCAError(f"The source has no partition on or before {until}.")
    chosen = set(last)
    return [file for file, key in zip(files, keys, strict=True) if key in chosen]


def _data_files(place: Location, is_folder: bool, passed: list[str]) -> list[File]:
    if not is_folder and not glob.has_magic(str(place)):
        raise NotFound(f"The source {place} does not exist.")
    root = place.path if is_folder else re.split(r"[*?\[]", place.path)[0].rpartition("/")[0]
    matched, scanned = [], []
    for location, stat in [(place, None)] if is_folder else _matches(place):
        if stat is not None and not stat.is_folder:
            matched.append(File(location, stat))
        else:
            scanned += _walk(location, frozenset())
    matched, scanned = ([f for f in files if _is_visible(f, root)] for files in (matched, scanned))
    if not place.path.endswith("*"):  # the pattern chose the ending, so these files are meant
        chosen, matched = matched, []
    else:
        chosen = []
    others = [f for f in matched + scanned if not f.location.name.lower().startswith(("readme", "license"))]
    data = [f for f in others if f.suffix in _FORMATS or (not f.suffix and f.format == "parquet")]
    data = data or [f for f in others if f.suffix in _DOUBTFUL or (not f.suffix and f.stat.size)]
    kept = {file.location.path for file in data}
    passed += [file.location.name for file in others if file.location.path not in kept]
    if not chosen + data:
        raise PCAError(f"Found no Parquet, CSV, JSON Lines, Arrow or Excel files at {place}.")
    return sorted(chosen + data, key=lambda file: _natural(file.location.path))


def _matches(pattern: Location) -> Iterator[tuple[Location, Stat]]:
    if not pattern.is_local:
        found = pattern.attempt("list", lambda: pattern.fs.glob(pattern.path, detail=True))
        yield from ((pattern.at(path), remote_stat(info)) for path, info in found.items())
        return
    for path in glob.iglob(pattern.path, recursive=True):
        location = Location.of(path)
        if stat := location.stat():
            yield location, stat


def _walk(folder: Location, above: frozenset[str]) -> list[File]:
    if not folder.is_local:
        found = folder.attempt("list", lambda: folder.fs.find(folder.path, detail=True))
        return [File(folder.at(path), remote_stat(i)) for path, i in found.items() if not path.endswith("/")]
    files = []
    for name, stat in folder.children().items():
        child = folder / name
        if not stat.is_folder:
            files.append(File(child, stat))
        elif os.path.islink(child.path):  # followed, but not in circles
            if not _is_hidden(name) and not any(
                f"{seen}/".startswith(f"{child.real}/") for seen in {*above, folder.real}
            ):
                files += _walk(child, above | {folder.real})
        elif name == "_delta_log" or not _is_hidden(name):
            files += _walk(child, above)
    return files


def _is_visible(file: File, root: str) -> bool:
    relative = file.location.path[len(root) + 1 :]
    if "_delta_log/" in relative or re.search(r"(^|/)metadata/.*\.metadata\.json$", relative):
        raise PCAError(
            f"{file.location.at(root)} holds a Delta or Iceberg table, whose files include deleted rows. "
            "Read it with its own library, and pass the Arrow stream."
        )
    if any(map(_is_hidden, relative.split("/"))) or _OUR_RUNS.search(relative) or relative.endswith("latest.json"):
        return False
    return "latest/" not in relative or not _OUR_RUNS.search(file.location.real)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _natural(path: str) -> tuple[str | int, ...]:
    """A sort key that puts part-2 before part-10."""
    return tuple(int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path)))
