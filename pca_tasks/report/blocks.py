"""What a story is made of. All text is plain; each renderer escapes it for its own medium."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pca_tasks.core import Array
from pca_tasks.errors import printable, shorten

BLUE, GREY, RED, INK = "#2f6fde", "#b4bcc9", "#d9480f", "#1c2433"


def label(name: str, most: int = 60) -> str:
    """A user's name, fit to show."""
    return shorten(printable(name), most)


def figure(value: float) -> str:
    """Four significant digits, with no exponent for sizes that people read without one."""
    if 1_000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".")


@dataclass(frozen=True)
class Table:
    key: str
    columns: Sequence[str]
    formats: Sequence[str]  # a format spec for each column of numbers, or "figure"; "" for text
    rows: Sequence[Sequence[Any]]
    more: int = 0  # rows that were left off

    def shown(self, most: int) -> tuple[list[list[str]], int]:
        """The text of the first rows, and the number of rows beyond them."""
        cells = [
            [
                figure(value) if spec == "figure" else format(value, spec)
                for value, spec in zip(row, self.formats, strict=True)
            ]
            for row in self.rows[:most]
        ]
        return cells, self.more + len(self.rows) - len(cells)


@dataclass(frozen=True)
class Heatmap:
    key: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Array


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Marks:
    """A rule spans the chart at one x or y. Arrows start at the origin, and are numbered from 1."""

    kind: Literal["bars", "line", "points", "arrows", "x-rule", "y-rule"]
    x: Sequence[float] | Array
    y: Sequence[float] | Array
    colour: str
    text: str = ""  # beside a rule


@dataclass(frozen=True)
class Chart:
    key: str
    x: Axis
    y: Axis
    marks: Sequence[Marks]
    legend: Sequence[tuple[str, str]] = ()  # a colour or an arrow's number, and its meaning
    height: int = 240


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    blocks: Sequence[Table | Heatmap | Chart] = ()
    shows_rows: bool = False  # single rows appear, so it stays out of Prefect's artifacts
    folded: bool = False


@dataclass(frozen=True)
class Story:
    title: str
    subtitle: str
    headline: str
    figures: Sequence[tuple[str, str]]  # a number, and what it counts
    sections: Sequence[Section] = field(default_factory=list)
    alarming: bool = False

    def table(self, key: str) -> Table | None:
        tables = (block for section in self.sections for block in section.blocks if isinstance(block, Table))
        return next((table for table in tables if table.key == key), None)
