"""Writes the files that come from the code. Run `uv run python docs/generate.py` after changing it."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pca_tasks.settings import FIT_OPTIONS, TASK_OPTIONS, Settings
from pca_tasks.store.model_file import ModelFile
from pca_tasks.store.run_file import RunFile

INTRODUCTION = """\
<!-- Written by docs/generate.py, from the Settings class. -->
# Settings

Each option has one name everywhere:

| Where | Form |
|---|---|
| `run`, `fit`, `score` and the tasks | `n_components=3` |
| the flows | `settings=Settings(n_components=3)`, a dict, or the form in the Prefect UI |
| the command | `--n-components 3`, or `n_components: 3` in the YAML file given to `--config` |

An unknown name is an error, and so is a pair that makes no sense. `n_components`, `variance` and `select` are
alternatives: a flow's own argument, or a flag, replaces whichever of them the settings hold.

Options marked † belong to a fit. `score` refuses them. `score_flow` and `--config` pass over them, so that one set
of settings can serve both jobs.
"""


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def settings_page():
    parts = [INTRODUCTION]
    for task in ("validate", "standardize", "fit_pca", "write_parquet"):
        also = ", and by `project` when it is given a source" if task == "validate" else ""
        parts.append(f"## Taken by `{task}`{also}\n\n| Option | Default | Meaning |\n|---|---|---|")
        for name in TASK_OPTIONS[task]:
            field = Settings.model_fields[name]
            allowed = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
            default = "" if field.default is None else f"`{field.default}`"
            meaning = field.description + (f" Choices: {allowed}" if allowed else "")
            parts[-1] += f"\n| `{name}`{' †' * (name in FIT_OPTIONS)} | {default} | {meaning} |"
        parts[-1] += "\n"
    return "\n".join(parts)


def generated():
    documents = {"model": ModelFile, "run": RunFile}
    return {"docs/settings.md": settings_page()} | {
        f"schemas/{name}.schema.json": json.dumps(kind.model_json_schema(), indent=2, ensure_ascii=False) + "\n"
        for name, kind in documents.items()
    }


if __name__ == "__main__":
    for name, text in generated().items():
        (Path(__file__).parent.parent / name).write_text(text, "utf-8")
