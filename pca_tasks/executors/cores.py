"""How many cores this process is granted, and how many of them BLAS may take."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from threadpoolctl import LibController, ThreadpoolController


def granted_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may run on, capped by its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


class _Blas:
    """BLAS has one setting per process: the strictest request holds, and the last to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: list[int] = []
        self._found: dict[str, tuple[LibController, int]] = {}
        self._libraries: list[LibController] = []
        self._scanned_with = (False, False, False)

    @contextmanager
    def limited_to(self, threads: int) -> Iterator[None]:
        with self._lock:
            self._requests.append(threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._requests.remove(threads)
                self._apply()

    def _apply(self) -> None:
        # The scan takes milliseconds, and only these imports load a BLAS that we call.
        loaded = (True, "scipy.special" in sys.modules, "scipy.linalg" in sys.modules)
        if loaded != self._scanned_with:
            self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            self._scanned_with = loaded
        for library in self._libraries:
            self._found.setdefault(library.filepath, (library, library.num_threads))
        for library, original in self._found.values():
            library.set_num_threads(min([original, *self._requests]))
        if not self._requests:
            self._found.clear()


blas_threads = _Blas().limited_to
