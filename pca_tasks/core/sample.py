"""A bounded, repeatable, mergeable sample of rows, for limits, recall and plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pca_tasks.core import Array

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 / φ: its multiples spread evenly and follow no period in the data


@dataclass(frozen=True)
class Sample:
    """Rows in input order. A row is in the sample when its priority is below the sampling rate."""

    rows: Array
    weights: Array
    priority: Array

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Array) -> "Sample":
        return Sample(self.rows[rows], self.weights[rows], self.priority[rows])

    def below(self, rate: float) -> "Sample":
        """The sample that a lower rate would have drawn."""
        chosen = self.priority < rate
        if chosen.all():
            return self
        return self.take(chosen)


def sampling_rate(n_rows: int, n_features: int) -> float:
    """The rate that gives 10,000 rows, or down to 1,000 where they are wide."""
    wanted = min(10_000, max(1_000, 4_000_000 // n_features))
    return min(1.0, wanted / max(n_rows, 1))


def choose(numbers: Array, rate: float) -> tuple[Array, Array]:
    """Positions and priorities of the sampled rows, from their int64 row numbers, which are overwritten."""
    keys = numbers.view(np.uint64)
    keys *= np.uint64(_GOLDEN)
    if rate < 1:
        chosen = np.flatnonzero(keys < np.uint64(math.ceil(rate * 2**53) << 11))
    else:
        chosen = np.arange(len(keys))
    return chosen, (keys[chosen] >> np.uint64(11)) / 2**53


def join(samples: Sequence[Sample]) -> Sample:
    """Samples end to end."""
    if len(samples) == 1:
        return samples[0]
    return Sample(
        np.concatenate([sample.rows for sample in samples]),
        np.concatenate([sample.weights for sample in samples]),
        np.concatenate([sample.priority for sample in samples]),
    )
