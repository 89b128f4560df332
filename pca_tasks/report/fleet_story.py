"""Tells a run with groups: which of them need a look, and why."""

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.errors import count
from pca_tasks.features.fleet import Fleet
from pca_tasks.features.keys import key_in_words
from pca_tasks.publish.run_file import GroupsRecord, RunFile
from pca_tasks.report import story
from pca_tasks.report.blocks import Section, Story, Table, label
from pca_tasks.report.episodes import episodes_in_words, episodes_section


def story_of(record: RunFile, fitted: Fitted | Fleet, sample: Array | None) -> Story:
    """Of any run."""
    if isinstance(fitted, Fitted):
        return story.run_story(record, fitted, sample)
    groups = record.groups
    assert groups is not None
    sections = [
        _groups(groups, record),
        episodes_section(record),
        story.dominance_section(record.fit),
        story.drift_section(record),
        _models(groups, record, fitted),
        story.failed_checks_section(record),
        story.columns_section(record),
        story.provenance_section(record),
    ]
    figures = [(f"{sum(groups.statuses.values()):,}", "groups"), (f"{groups.needing_a_look:,}", "need a look")]
    return Story(
        *story.titles(record),
        _headline(groups, record, fitted) + story.held_in_words(record),
        [*figures, *story.row_figures(record), (f"{fitted.k:,}", "components")],
        [section for section in sections if section],
        alarming=bool(groups.needing_a_look),
    )


def _headline(groups: GroupsRecord, record: RunFile, fleet: Fleet) -> str:
    rejected = story.rejected_in_words(record)
    if record.fit:
        models = f"{count(groups.models, 'model')} of {count(fleet.k, 'component')}"
        rows = f"{count(record.rows_in, 'row')} ({rejected})"
        answer = f"Fitted {models}, keeping {_kept(groups)} of the variance, from {rows}."
        answer += story.left_out_in_words(record.fit)
    else:
        scored = f"{count(record.rows_scored, 'row')} with {count(groups.models, 'model')}"
        answer = f"Scored {scored}: {record.rows_flagged:,} flagged, {rejected}."
    if not groups.worst:
        return f"{answer} No group needs a look."
    named = [f"{label(key_in_words(group.key), 40)} ({group.status})" for group in groups.worst[:3]]
    if groups.needing_a_look > len(named):
        named[-1] += f" and {groups.needing_a_look - len(named):,} more"
    verb = "needs" if groups.needing_a_look == 1 else "need"
    answer += f" {count(groups.needing_a_look, 'group')} {verb} a look: {', '.join(named)}."
    if record.alarms and record.alarms.worst:
        answer += episodes_in_words(record)
    return answer


def _kept(groups: GroupsRecord) -> str:
    shares = dict.fromkeys(f"{share:.1%}" for share in groups.variance_kept or ())
    return " to ".join(shares)


def _groups(groups: GroupsRecord, record: RunFile) -> Section:
    statuses = ", ".join(f"{number:,} {status}" for status, number in groups.statuses.items())
    lead = f"By {story.names(groups.group_by, 5)}: {statuses}. Run.groups() has them all."
    if not groups.worst:
        return Section("Groups", lead)
    columns, formats = ["group", "status", "why", "rows", "rejected", "flagged"], ["", "", "", ",", ",", ","]
    rows = [
        [label(key_in_words(g.key)), g.status, label(g.why, 160), g.rows_in, g.rows_rejected, g.rows_flagged]
        for g in groups.worst
    ]
    if record.alarms:
        columns, formats = [*columns, "alarmed"], [*formats, ","]
        rows = [[*row, group.rows_alarmed] for row, group in zip(rows, groups.worst, strict=True)]
    return Section(
        "Groups that need a look", lead, [Table("groups", columns, formats, rows, groups.needing_a_look - len(rows))]
    )


def _models(groups: GroupsRecord, record: RunFile, fleet: Fleet) -> Section | None:
    if not groups.models:
        return None
    lead = f"Each group keeps {_kept(groups)} of the variance of its {count(len(fleet.features), 'feature')}."
    if record.fit:
        lead += f" k = {fleet.k}, the most that any group needs, set by {record.fit.rule}."
    return Section("Variance", lead)
