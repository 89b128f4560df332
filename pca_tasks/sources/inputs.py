"""One file, table or stream of a source, and what is known of it without reading its rows again."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from pca_tasks.sources.columns import Survey, check_names
from pca_tasks.sources.listing import File
from pca_tasks.sources.numbers import Tally
from pca_tasks.sources.splits import Split


@dataclass
class Input:
    name: str
    file: File | None = None
    fingerprint: str | None = None
    surveys: list[Survey] = field(default_factory=list)
    splits: list[tuple[Split, str | None]] | None = None  # with their decimal marks; None until opened
    converted: frozenset[str] = frozenset()  # columns of which some text became numbers
    index: Sequence[str] = ()  # columns that hold a pandas index
    is_scores: bool = False  # written by an earlier run
    array: np.ndarray | None = None  # one that its owner can still change

    @property
    def rows(self) -> int:
        return sum(survey.rows for survey in self.surveys)

    @property
    def is_parquet(self) -> bool:
        return self.file is not None and self.file.format == "parquet"

    @property
    def is_untyped(self) -> bool:
        """Whether every cell arrives as text, under a header row."""
        return self.file is not None and self.file.format in ("csv", "workbook")

    def add_survey(self, new: Survey) -> None:
        """Chunks of one schema share one survey, so a long file's takes no more room than a short one's."""
        for position, old in enumerate(self.surveys):
            if old.schema.equals(new.schema):
                tallies = {name: tally.plus(new.tallies[name]) for name, tally in old.tallies.items()}
                self.surveys[position] = Survey(old.name, old.rows + new.rows, old.schema, tallies, old.untyped)
                return
        check_names(new.schema.names, new.name)
        self.surveys.append(new)

    def remember(self, memory: "Memory", topic: str) -> None:
        """The schemas go apart from the rest, since thousands of files can share them."""
        schemas = [base64.b64encode(s.schema.remove_metadata().serialize()).decode() for s in self.surveys]
        counts = [[survey.rows, survey.tallies, survey.untyped] for survey in self.surveys]
        memory.remember(self, f"schemas {topic}", " ".join(schemas))
        memory.remember(self, f"survey {topic}", [counts, list(self.index), self.is_scores])

    def recall(self, memory: "Memory", topic: str) -> bool:
        schemas, saved = memory.recall(self, f"schemas {topic}"), memory.recall(self, f"survey {topic}")
        if schemas is None or saved is None:
            return False
        counts, self.index, self.is_scores = saved
        for schema, (rows, tallies, untyped) in zip(_schemas(schemas), counts, strict=True):
            self.surveys.append(Survey(self.name, rows, schema, {n: Tally(*t) for n, t in tallies.items()}, untyped))
        return True


class Memory(Protocol):
    """Remembers facts about files, as JSON, for as long as the files stay unchanged."""

    def recall(self, item: Input, topic: str) -> Any: ...

    def remember(self, item: Input, topic: str, facts: Any) -> None: ...


def array_fingerprint(array: np.ndarray) -> str:
    return f"{int(np.asarray(array).view(f'u{min(array.itemsize, 8)}').sum(dtype=np.uint64)):x}"


@lru_cache(maxsize=2)
def _schemas(encoded: str) -> list[pa.Schema]:
    return [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))) for schema in encoded.split()]
