"""A story's charts as matplotlib figures. They belong to no window, so they work on a server too."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from pca_tasks.report.blocks import BLUE, RED, Chart, Heatmap, Marks, Story


def figures(story: Story) -> dict[str, Figure]:
    made = {}
    for block in (block for section in story.sections for block in section.blocks):
        if isinstance(block, Chart):
            made[block.key] = Figure((7, 1 + block.height / 90), layout="constrained")
            _chart(made[block.key].add_subplot(), block)
        elif isinstance(block, Heatmap):
            made[block.key] = Figure((7, 1.2 + len(block.rows) / 4.5), layout="constrained")
            _heatmap(made[block.key].add_subplot(), block)
    return made


def _chart(axes: Axes, chart: Chart) -> None:
    names = [meaning for key, meaning in chart.legend if key.isdecimal()]
    for marks in chart.marks:
        _draw(axes, marks, names)
    axes.set(
        xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high), xlabel=chart.x.title, ylabel=chart.y.title
    )
    for axis, spec in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        axis.set_ticks([at for at, _ in spec.ticks], [text for _, text in spec.ticks])
    axes.spines[["top", "right"]].set_visible(False)


def _draw(axes: Axes, marks: Marks, names: list[str]) -> None:
    colour = marks.colour
    if marks.kind == "bars":
        axes.bar(marks.x, marks.y, color=colour)
    elif marks.kind == "line":
        axes.plot(marks.x, marks.y, color=colour, marker=".")
    elif marks.kind == "points":
        axes.scatter(marks.x, marks.y, s=9, color=colour, alpha=0.6, linewidths=0)
    elif marks.kind == "arrows":
        for x, y, name in zip(marks.x, marks.y, names, strict=True):
            axes.plot([0, x], [0, y], color=colour, linewidth=1)
            axes.text(x, y, name, fontsize=8, ha="left" if x > 0 else "right", parse_math=False)
    else:
        if marks.kind == "x-rule":
            rule = axes.axvline(marks.x[0])
        else:
            rule = axes.axhline(marks.y[0])
        rule.set(color=colour, linestyle="--", linewidth=1, label=marks.text)
        axes.legend(frameon=False)


def _heatmap(axes: Axes, heatmap: Heatmap) -> None:
    largest = np.abs(heatmap.values).max()
    colours = LinearSegmentedColormap.from_list("loadings", [RED, "white", BLUE])
    image = axes.imshow(heatmap.values, cmap=colours, vmin=-largest, vmax=largest, aspect="auto")
    axes.set_xticks(range(len(heatmap.columns)), heatmap.columns)
    axes.set_yticks(range(len(heatmap.rows)), heatmap.rows, parse_math=False)  # $ is no formula in a name
    axes.figure.colorbar(image, label="loading")
