"""Tells a run: the answer first, then what lies behind it. Every part is bounded in size."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted
from pca_tasks.core.judge import Diagnosis
from pca_tasks.errors import count
from pca_tasks.fitting.result import Dominance, FitRecord
from pca_tasks.publish.run_file import FailedCheck, RunFile
from pca_tasks.report import charts
from pca_tasks.report.blocks import Section, Story, Table, figure, label
from pca_tasks.report.episodes import episodes_in_words, episodes_section
from pca_tasks.settings import Settings

_MOST_ROWS = 50
_PLOTTED_ROWS = 1_500
_HOW = {
    "shifted": "its mean moved",
    "stuck": "it stopped varying",
    "spread": "its spread changed",
    "missing": "more of it is missing",
    "moved": "it was constant, and moved",
    "alarms": "it causes alarms",
}


def model_story(fitted: Fitted) -> Story:
    headline = f"{_kept(fitted)}, fitted on {count(fitted.n_rows, 'row')}."
    sections = [_variance(fitted, None), _loadings(fitted), _drivers(fitted)]
    return Story("PCA model", fitted.id, headline, [], sections)


def run_story(record: RunFile, fitted: Fitted, sample: Array | None) -> Story:
    found = None
    if sample is not None:
        rows = sample[:: -(-len(sample) // _PLOTTED_ROWS)]
        found = fitted.diagnose(rows, has_gaps=True)
    of_model = [_variance(fitted, record.fit), _drivers(fitted), _loadings(fitted), _biplot(fitted, found)]
    of_rows = [_alarms(record, fitted), _control(fitted, found), failed_checks_section(record)]
    episodes = episodes_section(record)
    is_raised = bool(record.alarms and record.alarms.serious and not record.fit)
    if not is_raised:
        of_rows.insert(0, episodes)
        episodes = None
    sections = [
        episodes,
        dominance_section(record.fit),
        drift_section(record),
        *(of_model + of_rows if record.fit else of_rows + of_model),
        _change(record.fit, fitted),
        _recall(record.fit, fitted),
        columns_section(record),
        provenance_section(record),
    ]
    figures = row_figures(record)
    figures += [(f"{fitted.k:,}", "components"), (f"{fitted.variance_ratio.sum():.1%}", "variance kept")]
    if record.drift_size is not None:
        figures.append((_size(record.drift_size), "drift (1 is the threshold)"))
    return Story(
        *titles(record),
        headline(record, fitted) + held_in_words(record),
        figures,
        [section for section in sections if section],
        alarming=bool(is_raised or record.drift or (record.fit and record.fit.dominance)),
    )


def titles(record: RunFile) -> tuple[str, str]:
    return "PCA fit" if record.fit else "PCA scoring run", f"{label(record.source, 120)} · {record.date}"


def row_figures(record: RunFile) -> list[tuple[str, str]]:
    figures = [(f"{record.rows_in:,}", "rows in"), (f"{record.rows_rejected:,}", "rejected")]
    if record.rows_scored:
        figures.append((f"{record.rows_flagged:,}", "flagged"))
    if record.rows_filtered:
        figures.append((f"{record.rows_filtered:,}", "left out by where"))
    if record.alarms:
        figures.append((f"{record.alarms.rows:,}", "alarmed"))
    return figures


def held_in_words(record: RunFile) -> str:
    """For the end of a headline, with a space in front; or nothing."""
    if record.held is None:
        return ""
    return f" Held until it is promoted, since {label(record.held, 300)}."


def rejected_in_words(record: RunFile) -> str:
    if record.rows_rejected:
        return f"{record.rows_rejected:,} rejected"
    return "none rejected"


def headline(record: RunFile, fitted: Fitted) -> str:
    rejected = rejected_in_words(record)
    if record.fit:
        answer = f"{_kept(fitted)}, from {count(record.rows_in, 'row')} ({rejected}).{left_out_in_words(record.fit)}"
    else:
        flagged = f"{record.rows_flagged:,} flagged"
        model = f"{count(fitted.k, 'component')} ({fitted.variance_ratio.sum():.1%} of variance)"
        answer = f"Scored {count(record.rows_scored, 'row')} on {model}: {flagged}, {rejected}."
    if record.fit and record.fit.dominance:
        answer += f" But {dominance_in_words(record.fit.dominance)}"
    answer += episodes_in_words(record)
    if record.drift:
        return f"{answer} The data drifted, most in {names((move.feature for move in record.moved), 3)}."
    if record.drift is None:
        return answer
    return f"{answer} No drift."


def left_out_in_words(fit: FitRecord | None) -> str:
    """For a headline, with a space in front; or nothing."""
    if fit is None or fit.rows_left_out is None:
        return ""
    return f" The robust fit left out {count(fit.rows_left_out, 'row')}."


def fit_in_words(fit: FitRecord) -> list[str]:
    """What its caller should know, for a fit that is not published."""
    sentences = list(fit.notes)
    if fit.rows_left_out:
        sentences.insert(0, left_out_in_words(fit).strip())
    if fit.dominance:
        sentences.insert(0, dominance_in_words(fit.dominance))
    return sentences


def dominance_in_words(dominance: Dominance) -> str:
    shown = [f"row {row.row:,} of {label(row.file.rpartition('/')[2], 40)}" for row in dominance.worst_rows[:3]]
    if dominance.rows > len(shown):
        more = f" and {dominance.rows - len(shown):,} more"
    else:
        more = ""
    verb = "dominates" if dominance.rows == 1 else "dominate"
    return (
        f"{count(dominance.rows, 'row')} {verb} this fit, with wild cells in {names(dominance.features, 3)}: "
        f"{', '.join(shown)}{more} (from 0). Set na_values, skip_lines or robust, or give a contract."
    )


def dominance_section(fit: FitRecord | None) -> Section | None:
    if not fit or not fit.dominance:
        return None
    dominance = fit.dominance
    rows = [[label(row.file, 120), row.row, label(row.feature)] for row in dominance.worst_rows]
    table = Table("dominance", ["file", "row", "wildest cell in"], ["", ",", ""], rows, dominance.rows - len(rows))
    lead = (
        f"A few cells hold most of the variance of {names(dominance.features, 8)}, so the components and k describe "
        "them and not the other rows. If they mean missing, list their value in na_values. If a line is no data, "
        "list it in skip_lines. Or reject such rows with a range in a contract."
    )
    return Section("Rows that dominate the fit", lead, [table])


def names(items: Iterable[str], most: int) -> str:
    listed = list(items)
    shown = ", ".join(label(name, 40) for name in listed[:most])
    if len(listed) <= most:
        return shown
    return f"{shown} and {len(listed) - most:,} more"


def checks_table(checks: Sequence[FailedCheck]) -> Table:
    rows = [[label(check.column or "(row)"), label(check.problem, 120), check.rows] for check in checks[:_MOST_ROWS]]
    return Table("failed-checks", ["column", "check", "rows"], ["", "", ","], rows, len(checks) - len(rows))


def loadings_table(fitted: Fitted) -> Table:
    loadings = fitted.loadings[:, :20]
    chosen = charts.strongest_features(loadings, 200)
    rows = [[label(fitted.features[i]), *loadings[i].tolist()] for i in chosen]
    columns = ["feature", *fitted.score_names[:20]]
    return Table("loadings", columns, ["", *[".3g"] * loadings.shape[1]], rows, len(loadings) - len(rows))


def _kept(fitted: Fitted) -> str:
    verb = "keeps" if fitted.k == 1 else "keep"
    share = fitted.variance_ratio.sum()
    features = count(len(fitted.features), "feature")
    return f"{count(fitted.k, 'component')} {verb} {share:.1%} of the variance of {features}"


def _bounded(key: str, columns: list[str], formats: list[str], rows: Sequence[Sequence[Any]]) -> Table:
    return Table(key, columns, formats, rows[:_MOST_ROWS], max(len(rows) - _MOST_ROWS, 0))


def drift_section(record: RunFile) -> Section | None:
    if not record.drift:
        return None
    columns, formats = ["feature", "what happened", "shift", "spread", "alarms"], ["", "", "+.3g", ".3g", ","]
    rows = [[label(move.feature), _HOW[move.how], move.shift, move.spread, move.alarms] for move in record.moved]
    if record.drift_size is not None:
        columns, formats = [*columns, "size"], [*formats, ".3g"]
        rows = [[*row, move.size] for row, move in zip(rows, record.moved, strict=True)]
    against = "the last fit's data" if record.fit else "the training data"
    lead = (
        f"Against {against}: shift is in standard deviations, spread is their ratio, and a size of 1 is the threshold."
    )
    if record.groups:
        lead += " Each feature is shown for the group in which it moved most."
    return Section("Drift", lead, [Table("drift", columns, formats, rows)])


def _size(size: float) -> str:
    if size < 10:
        return f"{size:.2f}"
    return f"{size:.3g}"


def _variance(fitted: Fitted, fit: FitRecord | None) -> Section:
    share = fitted.variance_ratio
    rows = list(
        zip(fitted.score_names, fitted.basis.variance.tolist(), share.tolist(), share.cumsum().tolist(), strict=True)
    )
    table = _bounded("variance", ["component", "variance", "share", "total"], ["", "figure", ".1%", ".1%"], rows)
    if fit:
        lead = f"k = {fitted.k}, set by {fit.rule}."
    else:
        lead = f"The model keeps {count(fitted.k, 'component')}."
    if fit and fit.choices:
        lead += f" By rule: {', '.join(f'{rule} keeps {k}' for rule, k in fit.choices.items())}."
    if fitted.basis.turn is not None:
        lead += " The chart shows the principal axes, and the table the turned components."
    return Section("Variance", lead, [charts.scree(fitted), table])


def _drivers(fitted: Fitted) -> Section:
    rows = []
    for name, component in zip(fitted.score_names[:10], fitted.basis.components, strict=False):
        strongest = np.argsort(-np.abs(component), kind="stable")
        strongest = strongest[np.abs(component[strongest]) >= 0.5 * abs(component[strongest[0]])]
        sides = [strongest[component[strongest] * sign > 0][:3] for sign in (1, -1)]
        rows.append(
            [
                name,
                *(
                    ", ".join(f"{label(fitted.features[i], 40)} ({_share(component[i] ** 2)})" for i in side)
                    for side in sides
                ),
            ]
        )
    table = Table("drivers", ["component", "rises with", "falls with"], ["", "", ""], rows, fitted.k - len(rows))
    return Section("What drives each component", "The strongest features, with their share of the component.", [table])


def _share(value: float) -> str:
    if value >= 0.01:
        return f"{value:.0%}"
    return f"{value:.2%}"


def _loadings(fitted: Fitted) -> Section:
    heatmap = charts.loadings_heatmap(fitted)
    lead = "How far each feature moves with one standard deviation of each score, in scaled units."
    if heatmap.values.shape != fitted.loadings.shape:
        lead += f" Shown: the {len(heatmap.rows)} strongest features, up to {heatmap.columns[-1]}."
    return Section("Loadings", lead, [heatmap])


def _biplot(fitted: Fitted, found: Diagnosis | None) -> Section | None:
    if found is None or fitted.k < 2:
        return None
    lead = f"{count(len(found.t2), 'row')} on the first two components. Arrows show where the strongest features point."
    return Section("Biplot", lead, [charts.biplot(fitted, found)], shows_rows=True)


def _alarms(record: RunFile, fitted: Fitted) -> Section | None:
    if not record.rows_scored:
        return None
    lead = (
        f"{count(record.rows_flagged, 'row')} ({record.rows_flagged / record.rows_scored:.1%}) above the limit of "
        f"T² ({figure(fitted.limits.t2)}) or SPE ({figure(fitted.limits.spe)}). "
        f"Chance alone flags about {fitted.alpha * 100:g}% on each."
    )
    rows = [[label(name), n, n / record.rows_flagged] for name, n in list(record.causes.items())[:10]]
    table = Table("causes", ["feature behind the alarm", "rows", "share"], ["", ",", ".1%"], rows)
    return Section("Alarms", lead, [table] if rows else [])


def _control(fitted: Fitted, found: Diagnosis | None) -> Section | None:
    if found is None:
        return None
    blocks = [charts.control("t2", "T²", found.t2, fitted.limits.t2)]
    if fitted.k < len(fitted.features):
        blocks.append(charts.control("spe", "SPE", found.spe, fitted.limits.spe))
    lead = "T² is a row's distance within the components, and SPE its distance from them."
    lead += f" Shown: {count(len(found.t2), 'row')}."
    return Section("T² and SPE", lead, blocks, shows_rows=True)


def failed_checks_section(record: RunFile) -> Section:
    if not record.rows_rejected:
        return Section("Failed checks", "Every row passed.")
    lead = f"{count(record.rows_rejected, 'row')} went to rejected/, with the original cells and every reason."
    return Section("Failed checks", lead, [checks_table(record.failed_checks)])


def _change(fit: FitRecord | None, fitted: Fitted) -> Section | None:
    change = fit and fit.change
    if not change:
        return None
    lead = f"The kept subspace is at most {change.subspace_angle:.1f}° from that of model {change.previous_model}."
    if change.previous_k != fitted.k:
        lead += f" k went from {change.previous_k} to {fitted.k}."
    if change.features_added:
        lead += f" New features: {names(change.features_added, 8)}."
    if change.features_removed:
        lead += f" Features gone: {names(change.features_removed, 8)}."
    rows = list(zip(fitted.score_names, change.similarity, strict=False))
    return Section(
        "Since the last fit", lead, [_bounded("similarity", ["component", "similarity (cosine)"], ["", ".4f"], rows)]
    )


def _recall(fit: FitRecord | None, fitted: Fitted) -> Section | None:
    if not fit or not fit.recall:
        return None
    rows = [[k, recall, "kept" if k == fitted.k else ""] for k, recall in fit.recall.items()]
    lead = "Of each row's ten nearest neighbours in a sample, the share that are still its nearest after reduction."
    if fit.recall_by == "cosine":
        lead += " Neighbours go by cosine, since the rows have unit length."
    for wanted, k in fit.k_for_recall.items():
        if k is None:
            lead += f" No k that was computed reaches {wanted:.0%}."
        else:
            lead += f" {wanted:.0%} takes {count(k, 'component')}."
    return Section("Recall@10", lead, [Table("recall", ["components", "recall", " "], [",", ".1%", ""], rows)])


def columns_section(record: RunFile) -> Section:
    roles = record.columns
    carried = set(roles.carried)
    groups: dict[tuple[str, str], list[str]] = {("analysed", ""): roles.analysed}
    groups["analysed", "constant, so its loadings are 0"] = roles.constant
    groups["analysed and carried", "in keep"] = [name for name in roles.analysed if name in carried]
    for name, reason in roles.not_analysed.items():
        groups.setdefault(("carried" if name in carried else "left out", reason), []).append(name)
    rows = [[role, reason, names(members, 20)] for (role, reason), members in groups.items() if members]
    lead = " ".join(label(note, 300) for note in record.notes) or "The role of each column, and the reason for it."
    return Section("Columns", lead, [Table("columns", ["role", "why", "columns"], ["", "", ""], rows)])


def provenance_section(record: RunFile) -> Section:
    defaults = Settings().record()
    options = [
        [name, names(map(str, value), 20) if isinstance(value, list) else label(str(value), 200)]
        for name, value in record.settings.items()
        if value != defaults.get(name)
    ]
    inputs = [[label(item.name, 200), item.rows] for item in record.inputs]
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    seconds = sum(record.timings.values())
    lead = f"Run {record.run_id} with model {record.model_id} took {seconds:.2f} s, on {versions}."
    tables = []
    if options:
        tables = [_bounded("settings", ["option", "value"], ["", ""], options)]
    return Section(
        "Settings and inputs", lead, [*tables, _bounded("inputs", ["input", "rows"], ["", ","], inputs)], folded=True
    )
