"""A run's episodes, as a table and in its record."""

import pyarrow as pa

from pca_tasks.features.layout import Layout
from pca_tasks.features.times import parse_times
from pca_tasks.publish.run_file import AlarmsRecord, EpisodeRecord
from pca_tasks.publish.run_tables import with_keys
from pca_tasks.scoring.episodes import Episodes
from pca_tasks.scoring.projection import Projection
from pca_tasks.sources.numbers import is_text, parse_numbers

_MOST_RECORDED = 20


def episode_table(projection: Projection, episodes: Episodes) -> tuple[pa.Table, AlarmsRecord]:
    plan, features = projection.plan, projection.fitted.features
    assert plan.groups is not None
    times = _as_times(pa.concat_arrays([episodes.starts, episodes.ends]), plan.layout)
    columns = {
        "start": times[: len(episodes.rows)],
        "end": times[len(episodes.rows) :],
        "rows": pa.array(episodes.rows),
        "peak": pa.array(episodes.peaks),
        "cause": pa.array(features).take(episodes.causes),
        "serious": pa.array(episodes.is_serious),
    }

    serious = episodes.serious()
    worst = [
        EpisodeRecord(
            key=list(plan.groups.keys[episodes.groups[number]] or ()),
            start=str(columns["start"][number].as_py()),
            end=str(columns["end"][number].as_py()),
            rows=int(episodes.rows[number]),
            peak=episodes.peaks[number],
            cause=features[episodes.causes[number]],
        )
        for number in serious[:_MOST_RECORDED].tolist()
    ]
    record = AlarmsRecord(rows=int(episodes.rows.sum()), episodes=len(episodes.rows), serious=len(serious), worst=worst)
    return with_keys(plan.layout.keys, plan.groups.keys, episodes.groups, columns), record


def _as_times(cells: pa.Array, layout: Layout) -> pa.Array:
    """As they are, but parsed if they are text."""
    if not is_text(cells.type):
        return cells
    if layout.time and layout.time.is_number:
        return parse_numbers(cells, None, layout.missing).values
    return parse_times(cells)
