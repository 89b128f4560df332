"""Why rows are rejected, and how many."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pca_tasks.core import Array


class Failure(NamedTuple):
    """Why a row is rejected. It never holds a cell's value."""

    column: str | None
    problem: str

    def __str__(self) -> str:
        if self.column is None:
            return self.problem
        return f"{self.column!r} {self.problem}"


MISSING = "is missing"
NOT_A_NUMBER = "is not a number"

Verdict = dict[Failure, Array]  # for each failure, a mask of the rows that have it


@dataclass(frozen=True)
class Rejects:
    """Counts of rejected rows."""

    rows: int = 0
    failures: Counter[Failure] = field(default_factory=Counter)
    dropped: int = 0  # those of the rows that missing="drop" excuses
    inputs: tuple[str, ...] = ()  # the names of those that have such rows; known only to an incremental fit

    def __add__(self, other: "Rejects") -> "Rejects":
        if not other.rows:
            return self
        return Rejects(
            rows=self.rows + other.rows,
            failures=self.failures + other.failures,
            dropped=self.dropped + other.dropped,
            inputs=self.inputs + other.inputs,
        )


def add_failure(verdict: Verdict, failure: Failure, rows: Array) -> None:
    """Add a failure, if any row has it."""
    if not rows.any():
        return
    if failure in verdict:
        rows = verdict[failure] | rows
    verdict[failure] = rows


def count_failures(verdict: Verdict) -> Counter[Failure]:
    return Counter({failure: int(rows.sum()) for failure, rows in verdict.items()})
