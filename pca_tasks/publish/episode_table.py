"""A run's episodes, as a table and in its record."""

from collections.abc import Sequence

import pyarrow as pa

from pca_tasks.features.times import parse_times
from pca_tasks.publish.run_file import AlarmsRecord, EpisodeRecord
from pca_tasks.publish.run_tables import with_keys
from pca_tasks.scoring.episodes import Episode
from pca_tasks.scoring.projection import Projection
from pca_tasks.sources.numbers import is_text, parse_numbers

_MOST_RECORDED = 20


def episode_table(projection: Projection, episodes: Sequence[Episode]) -> tuple[pa.Table, AlarmsRecord]:
    plan, features = projection.plan, projection.fitted.features
    assert plan.groups is not None
    keys = [plan.groups.keys[episode.group] for episode in episodes]
    times = _as_times([episode.start for episode in episodes] + [episode.end for episode in episodes], projection)
    starts, ends = times[: len(episodes)], times[len(episodes) :]
    columns = {
        "start": starts,
        "end": ends,
        "rows": pa.array([episode.rows for episode in episodes], pa.int64()),
        "peak": pa.array([episode.peak for episode in episodes], pa.float64()),
        "cause": pa.array([features[episode.cause] for episode in episodes], pa.string()),
        "serious": pa.array([episode.is_serious for episode in episodes], pa.bool_()),
    }

    serious = [number for number, episode in enumerate(episodes) if episode.is_serious]
    serious.sort(key=lambda number: episodes[number].weight, reverse=True)
    worst = [
        EpisodeRecord(
            key=list(keys[number] or ()),
            start=str(starts[number].as_py()),
            end=str(ends[number].as_py()),
            rows=episodes[number].rows,
            peak=episodes[number].peak,
            cause=features[episodes[number].cause],
        )
        for number in serious[:_MOST_RECORDED]
    ]
    rows = sum(episode.rows for episode in episodes)
    record = AlarmsRecord(rows=rows, episodes=len(episodes), serious=len(serious), worst=worst)
    return with_keys(plan.layout.keys, keys, columns), record


def _as_times(cells: list[pa.Scalar], projection: Projection) -> pa.Array:
    """In the type of the time column, but parsed if that is text."""
    time = projection.plan.layout.time
    assert time is not None
    kind = projection.scorer.schema.field(time.name).type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    times = pa.array(cells, kind)
    if not is_text(kind):
        return times
    if time.is_number:
        return parse_numbers(times, None, projection.plan.layout.missing).values
    return parse_times(times)
