"""Which columns are analysed, which rows pass, and what becomes of those that do not."""

from typing import NamedTuple

from pca_tasks.core import Array


class Failure(NamedTuple):
    """Why a row is rejected. It never holds a cell's value."""

    column: str | None
    problem: str

    def __str__(self) -> str:
        return self.problem if self.column is None else f"{self.column!r} {self.problem}"


MISSING = "is missing"
NOT_A_NUMBER = "is not a number"

Verdict = dict[Failure, Array]  # for each failure, a mask of the rows that have it


def note(verdict: Verdict, failure: Failure, rows: Array) -> None:
    """Add a failure, if any row has it."""
    if rows.any():
        verdict[failure] = verdict[failure] | rows if failure in verdict else rows
