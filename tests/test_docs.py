"""The manual's examples run, its links lead somewhere, and its generated parts are current."""

import re
import runpy
import shutil

import pytest
from support import ROOT, WINE

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, api, capsys):
    """A page's examples share their names. A comment after `print` is what it must print."""
    shutil.copy(WINE, "wine.csv")
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
        printed = capsys.readouterr().out.splitlines()
        for expected in re.findall(r"print\(.*\)  # (.*)", example):
            assert expected in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_generated_files_are_current():
    for name, text in runpy.run_path(ROOT / "docs" / "generate.py")["generated"]().items():
        assert (ROOT / name).read_text("utf-8") == text, "run `uv run python docs/generate.py`"
