"""An output folder: runs are staged, committed at one point, and pruned.

A run holds a lease from its first write to its last. Nothing with a live lease is ever cleared.
"""

import datetime as dt
import errno
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pca_tasks.errors import PCAError
from pca_tasks.sources.listing import RUN_ID
from pca_tasks.sources.location import Location, NotFound
from pca_tasks.sources.owner import is_abandoned, new_mark
from pca_tasks.store import FORMAT_VERSION, load_document
from pca_tasks.store.run_file import Pointer

RENEW_SECONDS = 60
LEASE_SECONDS = 3_600
_RECORDS = {"runs": "run.json", "failed": "failure.json"}  # written last: a folder that has one is whole
_SWAP_TRIES = 20


@dataclass(frozen=True)
class Staged:
    run_id: str
    folder: Location  # where to write
    final: Location  # where it will be
    lease: Location


@dataclass(frozen=True)
class Output:
    root: Location

    def latest(self) -> Pointer | None:
        try:
            pointer = load_document(Pointer, self.root / "latest.json")
        except NotFound:
            return None
        if not re.fullmatch(RUN_ID, pointer.run_id):
            raise PCAError(f"{self.root / 'latest.json'} is damaged: it names no run.")
        return pointer

    def latest_folder(self) -> Location | None:
        pointer = self.latest()
        return None if pointer is None else self.root / "runs" / pointer.run_id

    @contextmanager
    def stage(self, kind: str = "runs") -> Iterator[Staged]:
        """A folder to fill. Unless it is sealed within the block, it is deleted."""
        run_id = f"{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(3)}"
        final, lease = self.root / kind / run_id, self._staging / f"{run_id}.{new_mark()}"
        # Object storage cannot rename, so there a run is written in place and its record comes last.
        staged = Staged(run_id, self._staging / run_id if self.root.is_local else final, final, lease)
        self._clear_leftovers()
        lease.write(b"")
        stop = threading.Event()
        renewal = threading.Thread(target=_renew, args=(lease, stop), daemon=True, name="pca-lease")
        renewal.start()
        try:
            yield staged
        finally:
            stop.set()
            renewal.join()
            with suppress(PCAError):  # the lease then stays, and a later run finishes the job
                self._discard(run_id)
                lease.remove()

    def seal(self, staged: Staged, record: bytes) -> None:
        """Write the record, and put the folder in its place."""
        if staged.lease.stat() is None:
            raise PCAError(f"This run stalled for over an hour, and another cleared it from {self.root}. Run again.")
        (staged.folder / _RECORDS[staged.final.parent.name]).write(record)
        if self.root.is_local:
            for name in ("scores", "rejected"):
                for child in (staged.folder / name).children():
                    if child.startswith("."):  # from a worker that died mid-write
                        (staged.folder / name / child).remove()

            def move() -> None:
                os.makedirs(staged.final.parent.path, exist_ok=True)
                os.rename(staged.folder.path, staged.final.path)

            staged.final.attempt("write", move)

    def commit(self, run_id: str, date: dt.date) -> None:
        """Make the run the latest, unless the latest is of a later date."""
        pointer = Pointer(format_version=FORMAT_VERSION, run_id=run_id, date=date.isoformat(), path=f"runs/{run_id}")
        if self.root.is_local:
            self._commit_locally(pointer)
        else:
            self._commit_remotely(pointer)

    def prune(self, keep: int) -> None:
        """Keep the newest runs and as many failures. The latest run counts as one, and always stays."""
        with suppress(PCAError):  # the run is published; the next one tries again
            for kind, record in _RECORDS.items():
                # In this order: a run that is listed and has no lease can no longer become the latest.
                ours = sorted((n for n in (self.root / kind).children() if re.fullmatch(RUN_ID, n)), reverse=True)
                leased = {name.partition(".")[0] for name in self._staging.children()}
                latest = self.latest() if kind == "runs" else None
                others = [name for name in ours if latest is None or name != latest.run_id]
                for name in others[keep - (latest is not None) :]:
                    if name not in leased:
                        self._delete(self.root / kind / name, record)

    @property
    def _staging(self) -> Location:
        return self.root / "_staging"

    def _supersedes(self, pointer: Pointer) -> bool:
        current = self.latest()
        return current is None or current.date <= pointer.date

    def _commit_locally(self, pointer: Pointer) -> None:
        from filelock import FileLock

        def swap() -> None:
            with FileLock((self._staging / ".lock").path):  # released by the system if this process dies
                if not self._supersedes(pointer):
                    return
                (self.root / "latest.json").write(pointer.model_dump_json(indent=2).encode())
                link, target = self.root / f".{new_mark()}.tmp", (self.root / "latest").path
                with suppress(OSError):  # no links here
                    if os.path.islink(target) or not os.path.exists(target):
                        os.symlink(pointer.path, link.path, target_is_directory=True)
                        os.replace(link.path, target)

        self.root.attempt("write", swap)

    def _commit_remotely(self, pointer: Pointer) -> None:
        target, data = self.root / "latest.json", pointer.model_dump_json(indent=2).encode()

        def swap() -> bool:
            seen = target.stat()
            if not self._supersedes(pointer):
                return True
            condition = {"IfMatch": f'"{seen.version}"'} if seen else {"IfNoneMatch": "*"}
            try:
                target.fs.pipe_file(target.path, data, **(condition if "s3" in target.fs.protocol else {}))
            except OSError as error:
                code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
                if code in ("PreconditionFailed", "ConditionalRequestConflict") or error.errno == errno.EEXIST:
                    return False  # another run got there first: look again
                raise
            return True

        if not any(target.attempt("write", swap) for _ in range(_SWAP_TRIES)):
            raise PCAError(f"Other runs keep changing {target}. Run again.")

    def _delete(self, folder: Location, record: str) -> None:
        """The record goes first, so that a folder half deleted is never taken for a whole one."""
        (folder / record).remove()
        folder.remove()

    def _discard(self, run_id: str) -> None:
        """Delete what is left of a run that was never sealed."""
        if self.root.is_local:
            (self._staging / run_id).remove()
            return
        for kind, record in _RECORDS.items():
            if (self.root / kind / run_id / record).stat() is None:
                (self.root / kind / run_id).remove()

    def _clear_leftovers(self) -> None:
        with suppress(PCAError):
            folders = [name for name in self._staging.children() if re.fullmatch(RUN_ID, name)]
            leases = {name: stat for name, stat in self._staging.children().items() if re.match(rf"{RUN_ID}\.", name)}
            for name, stat in leases.items():
                if is_abandoned(name, stat.modified, LEASE_SECONDS):
                    if self.root.is_local:  # first, so that a run that wakes up cannot seal
                        (self._staging / name).remove()
                    self._discard(name.partition(".")[0])
                    (self._staging / name).remove()
            for run_id in set(folders) - {name.partition(".")[0] for name in leases}:
                self._discard(run_id)
        if self.root.is_local:
            self.root.clear_leftovers()
            self._staging.clear_leftovers()
        else:  # parts are written here before they are uploaded
            Location.of(tempfile.gettempdir()).clear_leftovers()


def _renew(lease: Location, stop: threading.Event) -> None:
    while not stop.wait(RENEW_SECONDS):
        with suppress(PCAError):
            if lease.stat() is not None:
                lease.write(b"")
