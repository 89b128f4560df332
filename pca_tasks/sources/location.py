"""A path on local disk or in object storage, with retries and errors that hold no credentials."""

import glob
import io
import os
import posixpath
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from pca_tasks.errors import PCAError, readable_path, without_secrets
from pca_tasks.sources import faults
from pca_tasks.sources.owner import is_abandoned, new_mark
from pca_tasks.sources.remote import open_url, roots_of

R = TypeVar("R")

RETRY_DELAYS = (0.2, 1.0, 4.0)
DAY = 86_400
_DOWNLOAD_BYTES = 1 << 26
# After a server has stalled, calls to it fail at once for this long. Or each step of cleaning up would wait in turn.
_STALLED_SECONDS = 5
_stalled_until: dict[tuple[int, str], float] = {}


class NotFound(PCAError):
    """A location does not exist."""


class Stat(NamedTuple):
    size: int
    version: str  # changes whenever the content does; empty where a server gives nothing of the kind
    modified: float
    is_folder: bool


@dataclass(frozen=True)
class Location:
    path: str = field(repr=False)
    fs: Any = field(default=None, repr=False)  # an fsspec file system; None for local disk
    roots: tuple[str, str] = ("", "")  # the start of the URL, and the start of `path` that it stands for

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        if not isinstance(where, str | os.PathLike) or not str(where):
            raise PCAError(f"Expected a path or URL, not {type(where).__name__ if where else 'nothing'}.")
        text = os.fspath(where)
        if text.startswith("file://"):
            text = _path_of_file_url(text)
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/"))
        fs, path = open_url(text)
        if "://" in path:
            return cls(path, fs)
        return cls(path.rstrip("/"), fs, roots_of(text, path.rstrip("/")))

    def __str__(self) -> str:
        if self.is_local:
            return readable_path(self.path)
        url_root, path_root = self.roots
        return without_secrets(url_root + self.path.removeprefix(path_root))

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> "Location":
        return Location(path, self.fs, self.roots)

    @property
    def is_local(self) -> bool:
        return self.fs is None

    @property
    def is_http(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        return (self.path if self.is_local else str(self)).rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.at(posixpath.dirname(self.path))

    @property
    def real(self) -> str:
        """A name that is the same however the location was reached."""
        return os.path.realpath(self.path).replace(os.sep, "/") if self.is_local else str(self)

    def attempt(self, verb: str, action: Callable[[], R]) -> R:
        """Run a storage call, again after a passing fault, and put any failure in plain words."""
        if _stalled_until and time.monotonic() < _stalled_until.get(self._server, 0):
            raise self.failure(verb, TimeoutError())
        delays, timeouts = iter(RETRY_DELAYS), 0
        while True:
            try:
                return action()
            except PCAError:
                raise
            except Exception as raised:
                error = faults.real_cause(raised)
            if isinstance(error, FileNotFoundError | NotADirectoryError):
                raise NotFound(f"Cannot {verb} {self}: there is no such file, folder or bucket.")
            timeouts += faults.is_timeout(error)
            if timeouts == 2:
                _stalled_until[self._server] = time.monotonic() + _STALLED_SECONDS
            delay = next(delays, None)
            if delay is None or timeouts == 2 or not faults.is_passing(error):
                raise self.failure(verb, error)
            time.sleep(delay)

    def failure(self, verb: str, error: Exception) -> PCAError:
        return PCAError(f"Cannot {verb} {self}: {faults.in_words(error, self.path)}")

    def stat(self) -> Stat | None:
        def look() -> Stat:
            return local_stat(os.stat(self.path)) if self.is_local else remote_stat(self.fs.info(self.path))

        try:
            return self.attempt("read", look)
        except NotFound:
            return None

    def children(self) -> dict[str, Stat]:
        """What the folder holds, by name; nothing if it is absent."""

        def look() -> dict[str, Stat]:
            if not self.is_local:
                found = {info["name"].rstrip("/"): info for info in self.fs.ls(self.path, detail=True)}
                return {posixpath.basename(p): remote_stat(i) for p, i in found.items() if p != self.path}
            stats = {}
            for entry in os.scandir(self.path):
                # A broken link to a file is listed, so that reading it fails and its rows are not just absent.
                is_broken = entry.is_symlink() and "." in entry.name and not os.path.exists(entry)
                with suppress(FileNotFoundError):  # removed since it was listed
                    stats[entry.name] = local_stat(entry.stat(follow_symlinks=not is_broken))
            return stats

        try:
            return self.attempt("list", look)
        except NotFound:
            return {}

    def names(self) -> list[str]:
        """The names in the folder, which on disk is much quicker than `children`."""
        if self.is_local and os.path.isdir(self.path):
            return self.attempt("list", lambda: os.listdir(self.path))
        return list(self.children())

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        def fetch() -> bytes:
            if self.is_local:
                with open(self.path, "rb", buffering=0) as file:
                    if start:
                        file.seek(start)
                    return file.read(-1 if end is None else end - start)
            if end is None:
                return self.fs.cat_file(self.path, start=start or None)
            data = self.fs.cat_file(self.path, start=start, end=end) if end > start else b""
            return data if len(data) <= end - start else data[start:end]  # a server that ignores ranges

        return self.attempt("read", fetch)

    def open(self, size: int) -> pa.NativeFile:
        """For random access. Remote reads are retried range by range."""
        if self.is_local:
            return self.attempt("read", lambda: pa.OSFile(os.fsencode(self.path)))
        return pa.PythonFile(_Ranges(self, size), mode="r")

    @contextmanager
    def downloaded(self, size: int) -> Iterator[pa.NativeFile]:
        """For reading whole. A remote file is copied to one that has no name, so that no kill leaves it behind."""
        if self.is_local:
            with self.open(size) as file:
                yield file
            return
        with tempfile.TemporaryFile() as copy:
            if self.is_http:  # the server need not know the size, or answer ranges
                self.attempt("read", lambda: self._get_whole(copy))
            else:
                for start in range(0, size, _DOWNLOAD_BYTES):
                    copy.write(self.read(start, min(start + _DOWNLOAD_BYTES, size)))
            copy.seek(0)
            with pa.PythonFile(copy, mode="r") as file:
                yield file

    @contextmanager
    def replacing(self) -> Iterator[str]:
        """A local path to write to. It becomes this file, whole, if the block ends well."""
        folder = self.parent.path if self.is_local else None
        try:
            if folder:
                os.makedirs(folder, exist_ok=True)
            with _scratch_file(folder) as path:
                yield path
                if folder:
                    os.replace(path, self.path)
                else:
                    self.attempt("write", lambda: self.fs.put_file(path, self.path))
        except OSError as error:
            raise self.failure("write", error) from None

    def write(self, data: bytes | pa.Buffer, *, durable: bool = False) -> None:
        """Replace the file, whole or not at all. A `durable` one is on the disk itself when this returns."""
        if self.is_local:
            with self.replacing() as path, open(path, "wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if durable:
                self.parent.sync_names()
        else:
            self.attempt("write", lambda: self.fs.pipe_file(self.path, bytes(data)))

    def sync_names(self) -> None:
        """Force this local folder's list of names to disk, on systems that can."""
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove(self) -> None:
        """Delete this file or folder, if it exists."""

        def delete() -> None:
            if not self.is_local:
                self._remove_objects(self.fs.find(self.path))
            elif os.path.isdir(self.path) and not os.path.islink(self.path):
                shutil.rmtree(self.path, ignore_errors=True)  # another run may be clearing it too
            else:
                os.unlink(self.path)

        with suppress(NotFound):
            self.attempt("delete", delete)

    def clear_leftovers(self) -> None:
        """Delete the temporary files and folders that dead processes left in this folder."""
        with suppress(PCAError):
            for name in self.names():
                stat = (self / name).stat() if name.startswith(".pca-") else None
                if stat and is_abandoned(name, stat.modified, DAY):
                    (self / name).remove()

    @property
    def _server(self) -> tuple[int, str]:
        return id(self.fs), "/".join(str(self).split("/")[:3])

    def _get_whole(self, copy: IO[bytes]) -> None:
        copy.seek(0)
        copy.truncate()
        self.fs.get_file(self.path, copy)

    def _remove_objects(self, paths: list[str]) -> None:
        if any(map(glob.has_magic, paths)):  # `rm` is quicker, but reads each name as a pattern
            for path in paths:
                self.fs.rm_file(path)
        elif paths:
            self.fs.rm(paths)


def local_stat(stat: os.stat_result) -> Stat:
    # The change time catches a rewrite that restores the modification time.
    version = f"{stat.st_mtime_ns}-{stat.st_ctime_ns}"
    return Stat(stat.st_size, version, stat.st_mtime, stat.st_mode & 0o170000 == 0o040000)


def remote_stat(info: dict[str, Any]) -> Stat:
    def first(*keys: str) -> Any:
        return next((info[key] for key in keys if info.get(key)), None)

    when = first("LastModified", "last_modified", "mtime", "Last-Modified", "created")
    modified = when.timestamp() if hasattr(when, "timestamp") else when
    version = str(first("ETag", "etag") or modified or "").strip('"')
    known = isinstance(modified, int | float)
    return Stat(info.get("size") or 0, version, modified if known else time.time(), info["type"] == "directory")


@contextmanager
def _scratch_file(folder: str | None = None) -> Iterator[str]:
    path = os.path.join(folder or tempfile.gettempdir(), f".{new_mark()}.tmp")
    if folder is None:  # the temporary folder is open to every user of the machine
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        yield path
    finally:
        with suppress(OSError):
            os.unlink(path)


def _path_of_file_url(url: str) -> str:
    path = url.removeprefix("file://")
    if path.startswith("localhost/"):
        path = path.removeprefix("localhost")
    if os.name == "nt":
        path = path.removeprefix("/")  # before the drive letter
    return unquote(path, errors="surrogateescape")


class _Ranges(io.RawIOBase):
    def __init__(self, location: Location, size: int) -> None:
        self._location, self._size, self._position = location, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._position + size, self._size)
        data = self._location.read(self._position, end)
        self._position += len(data)
        return data
