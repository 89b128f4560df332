"""The store behind incremental refits: facts about each file, kept for as long as it is unchanged.

It is only ever a shortcut. An entry that is absent or damaged means that the file is read again.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pca_tasks.errors import PCAError
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.listing import File
from pca_tasks.sources.location import Location

_ENTRY = re.compile(r"[0-9a-f]{24}-[0-9a-f]{24}")


def digest(facts: object) -> str:
    """Of anything that JSON can hold."""
    text = facts if isinstance(facts, str) else json.dumps(facts, sort_keys=True)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


class MomentStore:
    def __init__(self, output: Location) -> None:
        self.folder = output / "_moments"
        self._used: set[str] = set()

    @cached_property
    def _present(self) -> set[str]:
        return set(self.folder.names())

    def entry(self, item: Input, topic: str) -> Location:
        """Where the facts on this topic go. The topic is a digest of everything else that affects them."""
        assert item.file is not None
        name = f"{_file_key(item.file)}-{digest(f'{item.fingerprint} {topic}')}"
        self._used.add(name)
        return self.folder / name

    def holds(self, entry: Location) -> bool:
        return entry.name in self._present

    def read(self, item: Input, topic: str) -> bytes | None:
        entry = self.entry(item, topic)
        with suppress(PCAError):
            data = entry.read() if self.holds(entry) else b""
            if data and zlib.crc32(data[4:]) == int.from_bytes(data[:4], "little"):
                return data[4:]
        return None

    def write(self, item: Input, topic: str, data: bytes) -> None:
        entry = self.entry(item, topic)
        entry.write(zlib.crc32(data).to_bytes(4, "little") + data)
        self._present.add(entry.name)

    def recall(self, item: Input, topic: object) -> Any:
        data = self.read(item, digest(topic))
        return None if data is None else json.loads(data)

    def remember(self, item: Input, topic: object, facts: Any) -> None:
        self.write(item, digest(topic), json.dumps(facts).encode())

    def forget_unused(self, outside_window: Iterable[File]) -> None:
        """Entries hold raw rows, so they go with their file, and with the settings that chose their columns."""
        resting = {_file_key(file) for file in outside_window}
        with suppress(PCAError):
            for name in self._present - self._used:
                if _ENTRY.fullmatch(name) and name.partition("-")[0] not in resting:
                    (self.folder / name).remove()
            if any(name.startswith(".") for name in self._present):
                self.folder.clear_leftovers()


def _file_key(file: File) -> str:
    return digest(f"{file.location} {file.stat.size} {file.stat.version}")
