"""A story as one HTML page that needs no script, no font and no network."""

from functools import cache
from html import escape
from importlib.resources import files

import jinja2
import numpy as np
from markupsafe import Markup

from pca_tasks.report.blocks import BLUE, RED, Chart, Heatmap, Story
from pca_tasks.report.svg import plot


def page(story: Story) -> str:
    return _template().render(story=story)


def embedded(story: Story) -> str:
    """For a notebook: in a frame of its own, so that neither page restyles the other."""
    style = "width:100%;height:640px;border:1px solid #e7eaf0;border-radius:8px"
    return f'<iframe sandbox title="{escape(story.title)}" style="{style}" srcdoc="{escape(page(story))}"></iframe>'


def _heat_cells(heatmap: Heatmap) -> list[list[tuple[str, str]]]:
    """The text and the style of each cell."""
    largest = float(np.abs(heatmap.values).max()) or 1.0

    def cell(value: float) -> tuple[str, str]:
        strength = abs(value) / largest
        if 0.1 <= largest < 100:
            text = f"{value:z.2f}"
        elif largest < 1:
            text = f"{value:z.2g}"
        else:
            text = f"{value:z.3g}"
        style = f"background:{BLUE if value > 0 else RED}{round(230 * strength):02x}"
        if strength > 0.75:
            style += ";color:#fff"
        return text, style

    return [[cell(value) for value in row] for row in heatmap.values.tolist()]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests.update(
        chart=lambda block: isinstance(block, Chart), heatmap=lambda block: isinstance(block, Heatmap)
    )
    environment.globals.update(plot=lambda chart: Markup(plot(chart)), heat_cells=_heat_cells, zip=zip)
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
