"""Progress of a pass, for whoever listens: a terminal bar or a Prefect artifact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float], None]  # the step, and the share of it that is done

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("progress_listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


class Progress:
    def __init__(self, step: str, total: int) -> None:
        self._step, self._total, self._done = step, max(total, 1), 0
        self.advance(0)

    def advance(self, amount: int) -> None:
        self._done += amount
        for listener in _listeners.get():
            listener(self._step, min(self._done / self._total, 1.0))
