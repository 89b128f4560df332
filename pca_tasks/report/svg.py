"""Draws a chart as SVG. Positions are percentages, so the plot stretches while its text keeps its size."""

import math
from collections.abc import Iterator
from html import escape

import numpy as np

from pca_tasks.report.blocks import Axis, Chart, Marks

_MUTED, _GRID = "#667085", "#e7eaf0"
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 20, 32, 44
_NARROWEST = 260  # the plot's width on a phone


def plot(chart: Chart, size: str | None = None) -> str:
    """The plot area. Ticks and titles hang outside it, in a margin that the caller leaves."""
    parts = [*_axes(chart), *(part for marks in chart.marks for part in _draw(marks, chart))]
    size = size or f'width="100%" height="{chart.height}"'
    name = escape(f"{chart.y.title} by {chart.x.title}")
    return f'<svg {size} overflow="visible" font-size="12" role="img" aria-label="{name}">{"".join(parts)}</svg>'


def standalone(chart: Chart, width: int = 640) -> str:
    """A whole SVG file, on white so that it reads in a dark theme."""
    inner = plot(chart, f'x="{_LEFT}" y="{_TOP}" width="{width - _LEFT - _RIGHT}" height="{chart.height}"')
    height = chart.height + _TOP + _BOTTOM
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif"><rect width="100%" height="100%" rx="8" fill="#fff"/>{inner}</svg>'
    )


def _along(axis: Axis, value: float) -> float:
    return 100 * (value - axis.low) / (axis.high - axis.low)


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1:.2f}%" y1="{y1:.2f}%" x2="{x2:.2f}%" y2="{y2:.2f}%" {style}/>'


def _text(x: float, y: float, dx: int, dy: int, anchor: str, text: str, style: str = f'fill="{_MUTED}"') -> str:
    return f'<text x="{x:.2f}%" y="{y:.2f}%" dx="{dx}" dy="{dy}" text-anchor="{anchor}" {style}>{escape(text)}</text>'


def _axes(chart: Chart) -> Iterator[str]:
    for at, text in chart.y.ticks:
        y = 100 - _along(chart.y, at)
        yield _line(0, y, 100, y, f'stroke="{_GRID}"') + _text(0, y, -8, 4, "end", text)
    for at, text in chart.x.ticks:
        yield _text(_along(chart.x, at), 100, 0, 17, "middle", text)
    yield _line(0, 100, 100, 100, f'stroke="{_MUTED}" stroke-opacity=".5"')
    yield _text(50, 100, 0, 35, "middle", chart.x.title) + _text(0, 0, -40, -15, "start", chart.y.title)


def _draw(marks: Marks, chart: Chart) -> Iterator[str]:
    xs = [_along(chart.x, x) for x in marks.x]
    ys = [100 - _along(chart.y, y) for y in marks.y]
    colour = marks.colour
    dashed = f'stroke="{colour}" stroke-dasharray="4 3"'
    haloed = f'fill="{colour}" font-weight="600" stroke="#fff" stroke-width="4" paint-order="stroke"'
    if marks.kind == "bars":
        width = 75 / (chart.x.high - chart.x.low)
        for x, y in zip(xs, ys, strict=True):
            size = f'width="{width:.2f}%" height="{100 - y:.2f}%"'
            yield f'<rect x="{x - width / 2:.2f}%" y="{y:.2f}%" {size} fill="{colour}"/>'
    elif marks.kind == "line":
        for i in range(1, len(xs)):
            yield _line(xs[i - 1], ys[i - 1], xs[i], ys[i], f'stroke="{colour}" stroke-width="1.5"')
        if len(xs) <= 40:
            yield _dots(xs, ys, colour, 2.5, 1)
    elif marks.kind == "points":
        radius, opacity = 3, 0.6
        if sum(len(others.x) for others in chart.marks) >= 500:  # crowded
            radius, opacity = 2, 0.5
        yield _dots(xs, ys, colour, radius, opacity)
    elif marks.kind == "x-rule":
        if xs[0] > 80:
            side = (-6, "end")
        else:
            side = (6, "start")
        yield _line(xs[0], 0, xs[0], 100, dashed) + _text(xs[0], 62, side[0], 0, side[1], marks.text, haloed)
    elif marks.kind == "y-rule":
        yield _line(0, ys[0], 100, ys[0], dashed) + _text(100, ys[0], 0, -6, "end", marks.text, haloed)
    else:
        yield from _arrows(xs, ys, colour, chart)


def _dots(xs: list[float], ys: list[float], colour: str, radius: float, opacity: float) -> str:
    dots = "".join(f'<circle cx="{x:.2f}%" cy="{y:.2f}%" r="{radius}"/>' for x, y in zip(xs, ys, strict=True))
    return f'<g fill="{colour}" fill-opacity="{opacity}">{dots}</g>'


def _arrows(xs: list[float], ys: list[float], colour: str, chart: Chart) -> Iterator[str]:
    origin = np.array([_along(chart.x, 0), 100 - _along(chart.y, 0)])
    pixels = np.array([_NARROWEST, chart.height]) / 100
    badges: list[np.ndarray] = []
    for tip in np.column_stack([xs, ys]):
        yield _line(origin[0], origin[1], tip[0], tip[1], f'stroke="{colour}" stroke-width="1.3" stroke-opacity=".75"')
        yield _dots([tip[0]], [tip[1]], colour, 2.5, 1)
        # Features that point the same way would hide each other's numbers: slide down the shaft.
        places = [origin + (tip - origin) * share for share in np.linspace(1, 0.2, 33)]
        badges.append(next((p for p in places if all(math.dist(p * pixels, b * pixels) > 17 for b in badges)), tip))
    for number, (x, y) in enumerate(badges, 1):
        yield _dots([x], [y], colour, 8.5, 1) + _text(x, y, 0, 4, "middle", str(number), 'fill="#fff" font-size="11"')
