"""Whether the rejected rows fail a run, and the words for what is wrong and what to do."""

import json
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from pca_tasks.engine.plan import Plan
from pca_tasks.errors import count
from pca_tasks.features.layout import numbers_of
from pca_tasks.features.verdict import NOT_A_NUMBER, Failure, Rejects, Verdict

# A cell is quoted only if it can be nothing but a marker: a few plain words, again and again, among numbers.
_MARKER = re.compile(r"[#<(\[]?[A-Za-z][A-Za-z /_.\-]{0,22}[!?>)\]]?|[-*.xX?_]{1,8}|#DIV/0!")
_LOOKED_AT_BATCHES, _BATCH_ROWS = 64, 65_536


class Refusal(NamedTuple):
    problem: str
    remedy: str


def refusal_of(plan: Plan, rejects: Rejects) -> Refusal | None:
    """None if the run may go on."""
    dataset, layout, allowed = plan.dataset, plan.layout, plan.settings.max_rejected
    gaps = Counter({failure: rows for failure, rows in rejects.failures.items() if layout.is_gap(failure)})
    if gaps and plan.settings.missing == "error":
        failure, times = gaps.most_common(1)[0]
        return Refusal(f'{failure} in {count(times, "row")} of {dataset.name}, and missing="error".', "Fix the source.")
    if rejects.dropped and rejects.rows == dataset.rows and allowed < 1:
        failure, times = gaps.most_common(1)[0]
        problem = f'missing="drop" leaves no row of {dataset.name}. Most often: {failure} ({count(times, "row")}).'
        return Refusal(problem, 'Fix the source, or set missing="mean".')
    counted = rejects.rows - rejects.dropped
    if counted <= allowed * dataset.rows * (1 + 1e-12):
        return None
    if layout.drops_gaps:
        failures = rejects.failures - gaps
    else:
        failures = rejects.failures
    failure, times = failures.most_common(1)[0]
    problem = (
        f"{counted:,} of {count(dataset.rows, 'row')} ({counted / dataset.rows:.1%}) of {dataset.name} failed checks, "
        f"above max_rejected={allowed * 100:g}%. Most often: {failure} ({count(times, 'row')})."
    )
    return Refusal(problem, f"Fix the source, or {_remedy(plan, failure)}.")


def _remedy(plan: Plan, failure: Failure) -> str:
    layout = plan.layout
    if layout.is_gap(failure) and not layout.fills_gaps:
        drop = 'set missing="drop" to leave such rows out'
        if layout.needs_whole_rows:
            return drop
        return f'{drop}, or missing="mean" to fill their gaps'
    if failure.problem == NOT_A_NUMBER and failure.column is not None:
        return _remedy_for_words(plan, failure.column)
    return "raise max_rejected"


def _remedy_for_words(plan: Plan, name: str) -> str:
    words: Counter[str] = Counter()
    first_lines = set()
    inputs = {item.name: item for item in plan.dataset.inputs}
    for batch in islice(plan.dataset.batches([name], plan.dataset.inputs, _BATCH_ROWS), _LOOKED_AT_BATCHES):
        found: Verdict = {}
        numbers_of(batch, name, found, plan.layout.missing)
        for is_word in found.values():
            words.update(cell.strip() for cell in batch.column(name).filter(is_word)[:1_000].to_pylist())
            is_first_row_alone = batch.pieces[0].first_row == 0 and is_word[0] and is_word.sum() == 1
            first_lines.add(inputs[batch.origin.name].first_data_line if is_first_row_alone else 0)
    if len(first_lines) == 1 and (line := first_lines.pop()):
        return f"set skip_lines={[*(plan.settings.skip_lines or ()), line]} if that line holds units"
    markers = [word for word, times in words.most_common(3) if times > 1 and _MARKER.fullmatch(word)]
    if 2 * sum(words[word] for word in markers) > words.total():
        return f"set na_values={json.dumps([*plan.layout.na_values, *markers])} if that means missing"
    tally = plan.dataset.columns[name].tally
    if 2 * tally.symbols > tally.words:
        return "save plain numbers: these have brackets, a trailing sign, a unit or another decimal mark"
    remedy = "list the words that mean missing in na_values"
    if plan.roles.is_inferred:
        return f"{remedy}, or the column in keep if it is no feature"
    return remedy
