"""The report, the Markdown, the terminal and the figures tell one story, with names as plain text."""

import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from support import HOSTILE_NAMES, WINE, frame, matrix, vectors

from pca_tasks import open_run, run, score
from pca_tasks.report.markdown import markdown
from pca_tasks.report.terminal import summary


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def report_of(done):
    return (done.path / "report.html").read_text("utf-8")


def test_the_report_leads_with_the_answer_and_needs_nothing_else():
    page = Page(html := report_of(run(WINE, "out", n_components=3)))
    assert "<h1>3 components keep 66.5% of the variance of 13 features, from 178 rows (none rejected).</h1>" in html
    for part in (
        "kaiser keeps 3",
        "Loadings",
        "Scores",
        "flavanoids (18%)",
        "T² and SPE",
        "Failed checks",
        "cultivar",
        "wine.csv",
    ):
        assert part in page.text
    assert not page.tags & {"link", "img"}
    assert not page.attributes & {"src", "href"}
    assert "Since the last fit" in report_of(run(WINE, "out"))
    assert "Recall@10" in report_of(run(vectors(matrix()), "out"))


@pytest.fixture
def hostile_run():
    names = [*HOSTILE_NAMES, "\x1b[2Jwipe", "![a](http://a.example) *b* _c_ `d`", "温度センサー"]
    x = frame(400, 8).set_axis(names, axis=1)
    later = x + 10
    later.iloc[0] = np.nan
    return score(later, run(x, "models").model, "out"), [name.replace("\x1b", "\\x1b") for name in names]


def test_names_stay_text_in_the_page_and_the_notebook(hostile_run):
    done, names = hostile_run
    page = Page(report_of(done))
    assert "<script>alert" not in report_of(done)
    assert all(name in page.text for name in names)
    assert "The data drifted" in page.text
    for shown in (done, done.model, open_run("out")):
        assert Page(shown._repr_html_()).tags == {"iframe"}


def test_names_stay_text_in_markdown(hostile_run):
    done, names = hostile_run
    text = markdown(done.story)
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))
    assert page.tags <= {"p", "strong", "h3", "table", "thead", "tbody", "tr", "th", "td", "img"}
    assert all(name in page.text.replace("\u2060", "") for name in names)
    assert "http://" not in page.text
    [chart] = re.findall(r"base64,([^)]*)", text)  # the scree chart, and none that shows rows
    assert ElementTree.fromstring(base64.b64decode(chart)).tag.endswith("svg")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_the_terminal_and_the_figures(hostile_run):
    done, names = hostile_run
    console = Console(file=io.StringIO(), width=300)
    console.print(summary(done.story, []))
    assert all(name in console.file.getvalue() for name in names)
    assert "\x1b" not in console.file.getvalue()
    figures = done.figures()
    assert list(figures) == ["t2", "spe", "biplot", "scree", "loadings"]
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="png")  # $x^$ is no valid formula, and would raise
    assert [label.get_text() for label in figures["loadings"].axes[0].get_yticklabels()] == names


def test_size_is_bounded_however_wide_and_dirty_the_input():
    x = pd.DataFrame(matrix(700, 3_000, noise=30), columns=[f"{'长' * 300}{j}" for j in range(3_000)])
    x.iloc[0] = np.nan
    done = run(x, "out", variance=1.0)
    assert done.model.n_components == 698
    assert len(report_of(done).encode()) < 1_000_000
    assert len(markdown(done.story).encode()) < 250_000
