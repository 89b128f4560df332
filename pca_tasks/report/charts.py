"""The charts, as plain data that any renderer can draw."""

import math

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.judge import Diagnosis
from pca_tasks.report.blocks import BLUE, GREY, INK, RED, Axis, Chart, Heatmap, Marks, figure, label

_MAX_BARS = 150
_MAX_ARROWS = 8
_HEAT_FEATURES, _HEAT_COMPONENTS = 30, 10


def scree(fitted: Fitted) -> Chart:
    k = fitted.k
    share = fitted.spectrum[: max(k + 5, 2 * k, 20)] / fitted.total_variance
    n = len(share)
    numbers, cumulative = np.arange(1, n + 1), share.cumsum()
    shown = np.unique(np.linspace(0, n - 1, min(n, _MAX_BARS)).round().astype(int))
    kept, dropped = shown[shown < k], shown[shown >= k]
    marks = [
        Marks("bars", numbers[kept], share[kept], BLUE),
        Marks("bars", numbers[dropped], share[dropped], GREY),
        Marks("line", numbers[shown], cumulative[shown], INK),
        Marks("x-rule", [k + 0.5], [], RED, f"k = {k}"),
    ]
    ticks = [(at, f"{at:g}") for at in _ticks(1, n, 8) if at.is_integer()]
    legend = [(BLUE, "kept"), *([(GREY, "dropped")] if len(dropped) else []), (INK, "running total")]
    return Chart(
        "scree", Axis("component", 0.4, n + 0.6, ticks), _percent("share of variance", cumulative[-1]), marks, legend
    )


def loadings_heatmap(fitted: Fitted) -> Heatmap:
    """Each shown component's strongest features, in the source's order."""
    loadings = fitted.loadings[:, :_HEAT_COMPONENTS]
    rows = strongest_features(loadings, _HEAT_FEATURES)
    return Heatmap(
        "loadings", [label(fitted.features[i], 40) for i in rows], fitted.score_names[:_HEAT_COMPONENTS], loadings[rows]
    )


def strongest_features(loadings: Array, most: int) -> Array:
    by_rank = np.argsort(-np.abs(loadings), axis=0, kind="stable")[:most].ravel()
    return np.sort(list(dict.fromkeys(by_rank.tolist()))[:most])


def biplot(fitted: Fitted, found: Diagnosis) -> Chart:
    points = found.scores[:, :2].astype(np.float64)
    usual = np.sqrt(fitted.basis.variance[:2]) / fitted.score_unit[:2]
    reach = 1.3 * np.maximum(np.quantile(np.abs(np.nan_to_num(points)), 0.99, axis=0), 2 * usual)
    points = np.nan_to_num(points).clip(-reach, reach)  # far rows sit on the edge
    arrows = fitted.loadings[:, :2]
    chosen = np.argsort(-np.linalg.norm(arrows, axis=1), kind="stable")[:_MAX_ARROWS]
    tips = arrows[chosen] * 0.85 / (np.abs(arrows[chosen]) / reach).max()
    marks = [
        Marks("points", points[~found.outlier, 0], points[~found.outlier, 1], BLUE),
        Marks("points", points[found.outlier, 0], points[found.outlier, 1], RED),
        Marks("arrows", tips[:, 0], tips[:, 1], INK),
    ]
    x, y = (
        Axis(
            f"pc{i + 1} ({fitted.variance_ratio[i]:.1%})", -end, end, [(at, f"{at:.3g}") for at in _ticks(-end, end, 6)]
        )
        for i, end in enumerate(reach)
    )
    legend = [(str(number), label(fitted.features[i], 40)) for number, i in enumerate(chosen, 1)]
    if found.outlier.any():
        legend.append((RED, "flagged row"))
    return Chart("biplot", x, y, marks, legend, 380)


def control(key: str, title: str, values: Array, limit: float) -> Chart:
    """A statistic row by row, on a log scale: faults can be a million times the limit."""
    line = math.log10(limit)
    logs = np.log10(np.nan_to_num(values, nan=np.inf).clip(limit / 1e3, limit * 1e9))
    low, high = min(np.quantile(logs, 0.005), line - 1), max(logs.max(), line + 0.3) + 0.1
    logs, above = logs.clip(low), logs > line
    position = (np.arange(len(logs)) + 0.5) / len(logs)
    marks = [
        Marks("points", position[~above], logs[~above], BLUE),
        Marks("points", position[above], logs[above], RED),
        Marks("y-rule", [], [line], RED, f"limit {figure(limit)}"),
    ]
    ticks = [(at, f"{10**at:,g}" if abs(at) < 5 else f"1e{at:.0f}") for at in _ticks(low, high, 4) if at.is_integer()]
    return Chart(key, _percent("position in the input", 1), Axis(title, low - 0.05, high, ticks), marks, height=170)


def _percent(title: str, most: float) -> Axis:
    if most > 0.6:
        high = 1.0
    else:
        high = most * 1.2
    return Axis(title, 0, high, [(at, f"{at * 100:.3g}%") for at in _ticks(0, high, 5)])


def _ticks(low: float, high: float, most: int) -> list[float]:
    rough = (high - low) / most or 1
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * (1 - 1e-9))
    return [float(f"{i * step:.12g}") for i in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
