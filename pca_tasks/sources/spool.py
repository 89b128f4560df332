"""Holds input that is slow to parse or reads only once, as Arrow, for the passes that follow."""

import secrets
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from pca_tasks.errors import PCAError
from pca_tasks.sources.location import Location
from pca_tasks.sources.numbers import Tally
from pca_tasks.sources.owner import new_mark
from pca_tasks.sources.splits import Split, TableSplit

MEMORY_BYTES = 384 << 20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of an input, typed on their own."""

    table: pa.Table
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    decimal: str | None = None
    converted: frozenset[str] = frozenset()  # columns that were text, and are now numbers


@dataclass(frozen=True)
class SpooledSplit:
    location: Location
    rows: int

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        if not self.location.is_local:
            data = self.location.read()
        elif self.location.stat() is None:
            raise PCAError(f"Cannot reach {self.location.parent}. Set spool to storage that all workers share.")
        else:
            data = pa.memory_map(self.location.path)
        return TableSplit(pa.ipc.open_stream(data).read_all()).read(names, batch_rows)


class Spool:
    """Keeps the first chunks in memory and the rest in a folder, which goes when the spool does."""

    def __init__(self, place: str | None, *, use_memory: bool) -> None:
        self._parent = Location.of(place or tempfile.gettempdir())
        self._folder = self._parent / f".{new_mark()}"
        self._room = MEMORY_BYTES if use_memory else 0
        self._lock = threading.Lock()
        self._cleanup: weakref.finalize | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _empty_spool, (self._parent,)  # a copy must not delete the original's files

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def reserve(self, size: int) -> bool:
        """Whether this many more bytes may stay in memory."""
        with self._lock:
            self._room -= size
            return self._room >= 0

    def put(self, table: pa.Table) -> Split:
        if self.reserve(table.nbytes):
            return TableSplit(table)
        with self._lock:
            if self._cleanup is None:
                self._open()
        location = self._folder / f"{secrets.token_hex(8)}.arrows"
        with (
            location.replacing() as path,
            pa.OSFile(path, "wb") as file,
            pa.ipc.new_stream(file, table.schema) as writer,
        ):
            writer.write_table(table)
        return SpooledSplit(location, table.num_rows)

    def _open(self) -> None:
        self._parent.clear_leftovers()
        self._cleanup = weakref.finalize(self, _remove, self._folder)
        if self._folder.is_local:
            # Private, since the temporary folder is open to every user of the machine.
            self._folder.attempt("write", lambda: Path(self._folder.path).mkdir(0o700, parents=True))


def _empty_spool(parent: Location) -> Spool:
    return Spool(parent.prefix + parent.path, use_memory=False)


def _remove(folder: Location) -> None:
    with suppress(PCAError):
        folder.remove()
