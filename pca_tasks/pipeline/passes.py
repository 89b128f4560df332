"""Runs a function over the rows of a source, on the executor that the settings choose."""

import operator
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from pca_tasks.errors import PCAError
from pca_tasks.executors import Executor
from pca_tasks.executors.cores import granted_cores
from pca_tasks.executors.progress import Progress
from pca_tasks.executors.threads import Threads
from pca_tasks.settings import Settings
from pca_tasks.sources.dataset import Dataset
from pca_tasks.sources.inputs import Input
from pca_tasks.sources.units import Reading, Unit, units

R = TypeVar("R")

_open_executor: ContextVar[Executor | None] = ContextVar("open_executor", default=None)


@contextmanager
def executor_for(settings: Settings) -> Iterator[Executor]:
    """Nested uses share one cluster, so that a run starts or joins it once."""
    workers = settings.workers or granted_cores()
    if settings.executor == "threads":
        yield Threads(workers)
    elif (shared := _open_executor.get()) is not None:
        yield shared
    else:
        from pca_tasks.executors.dask import cluster

        with cluster(settings.dask_address, workers) as executor:
            token = _open_executor.set(executor)
            try:
                yield executor
            finally:
                _open_executor.reset(token)


@dataclass(frozen=True)
class Passes:
    """Runs functions over the rows of a source, and fails if the source changes meanwhile."""

    dataset: Dataset
    settings: Settings
    as_text: Collection[str] = ()

    def reduce(self, step: str, function: Callable[[Unit], R], reading: Reading) -> R:
        """The sum of the function's results, in input order."""
        with self._running(step, reading, self.dataset.inputs) as (executor, work, progress):
            return executor.reduce(function, work, operator.add, lambda unit: progress.advance(unit.rows))

    def map(
        self,
        step: str,
        function: Callable[[Unit], R],
        reading: Reading,
        inputs: Sequence[Input] | None = None,
        **how: bool,
    ) -> Generator[tuple[str, R]]:
        """Each unit's result, in input order, with the name of its first input."""
        inputs = self.dataset.inputs if inputs is None else inputs
        if not inputs:
            return
        with self._running(step, reading, inputs, **how) as (executor, work, progress):
            for name, rows, result in executor.map(partial(_labelled, function), work):
                progress.advance(rows)
                yield name, result

    @contextmanager
    def _running(
        self, step: str, reading: Reading, inputs: Sequence[Input], **how: bool
    ) -> Iterator[tuple[Executor, Iterator[Unit], Progress]]:
        self.dataset.read.update(item.name for item in inputs)
        try:
            with executor_for(self.settings) as executor:
                work = units(self.dataset.pieces(inputs, self.as_text), reading, executor, **how)
                yield executor, work, Progress(step, sum(item.rows for item in inputs))
        except PCAError:
            self.dataset.check_unchanged(inputs)  # which would be the real cause
            raise
        self.dataset.check_unchanged(inputs)


def _labelled(function: Callable[[Unit], R], unit: Unit) -> tuple[str, int, R]:
    return unit.pieces[0].origin.name, unit.rows, function(unit)
