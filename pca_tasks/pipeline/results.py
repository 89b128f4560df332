"""What a run hands back: the run itself, and what was written."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from pca_tasks.core import Array
from pca_tasks.errors import PCAError
from pca_tasks.model import Model
from pca_tasks.pipeline.second_pass import to_frame
from pca_tasks.report.story import run_story
from pca_tasks.sources.location import Location, NotFound
from pca_tasks.store import load_document
from pca_tasks.store.output import Output
from pca_tasks.store.parts import read_parts
from pca_tasks.store.run_file import RunFile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pca_tasks.report.blocks import Story


class _Counts:
    def __init__(self, record: RunFile, model: Model) -> None:
        self.record, self.model = record, model
        self.rows_in: int = record.rows_in
        self.rows_scored: int = record.rows_scored
        self.rows_rejected: int = record.rows_rejected
        self.rows_flagged: int = record.rows_flagged
        self.drift: bool | None = record.drift
        self.drift_size: float | None = record.drift_size
        self.drift_sizes: dict[str, float | None] = {move.feature: move.size for move in record.moved}
        self.drifted_features: list[str] = [move.feature for move in record.moved]


class Run(_Counts):
    """A published fit or scoring run. `record` is all of its run.json."""

    def __init__(self, folder: Location, record: RunFile, model: Model, sample: Array | None = None) -> None:
        super().__init__(record, model)
        self._folder = folder
        self.path = public_path(folder)
        self.run_id: str = record.run_id
        self.files_read: int = record.files_read
        self._sample = sample

    def scores(self) -> pd.DataFrame:
        """All scores in input order, beside the carried columns."""
        if not self.record.settings["scores"]:
            raise PCAError("This run has no scores, since scores=False. Use score, or model.transform.")
        return self._read("scores", self.rows_scored)

    def rejected(self) -> pd.DataFrame:
        """The rows that failed their checks, with pca_file, pca_row and pca_reason."""
        return self._read("rejected", self.rows_rejected)

    @cached_property
    def story(self) -> "Story":
        return run_story(self.record, self.model.parts.fitted, self._sample)

    def html(self) -> str:
        """The report, as one self-contained page."""
        from pca_tasks.report.page import page

        return page(self.story)

    def figures(self) -> "dict[str, Figure]":
        """The report's charts, as matplotlib figures by name."""
        from pca_tasks.report.figures import figures

        return figures(self.story)

    def _read(self, name: str, rows: int) -> pd.DataFrame:
        return to_frame(pa.concat_tables(list(read_parts(self._folder / name, rows))))

    def __repr__(self) -> str:
        return f"<Run {self.run_id}: {self.record.row_counts}, drift={self.drift}>"

    def _repr_html_(self) -> str:
        from pca_tasks.report.page import embedded

        return embedded(self.story)


class Written(_Counts):
    """Where `write_parquet` wrote, and how many rows. `run` is None for a single file."""

    def __init__(
        self,
        path: Location,
        scores: Location | None,
        rejected: Location | None,
        record: RunFile,
        model: Model,
        run: Run | None,
    ) -> None:
        super().__init__(record, model)
        self.path, self.run = public_path(path), run
        self.scores_path = scores and public_path(scores)
        self.rejected_path = rejected and public_path(rejected)

    def __repr__(self) -> str:
        return f"<Written {self.path}: {self.record.row_counts}>"


def public_path(location: Location) -> Path | str:
    """A Path on local disk, and a URL elsewhere."""
    return Path(location.path) if location.is_local else str(location)


def open_run(output: str | os.PathLike[str]) -> Run:
    """The latest run of an output, or the run in a given run folder."""
    root = Location.of(output)

    def read(folder: Location) -> Run:
        return Run(folder, load_document(RunFile, folder / "run.json"), Model.load(folder / "model.json"))

    try:
        return Output(root).read_latest(read) or read(root)
    except NotFound:
        raise NotFound(f"{root} holds no finished run.") from None
