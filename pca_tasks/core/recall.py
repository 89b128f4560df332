"""How many of each row's nearest neighbours survive the reduction."""

import numpy as np

from pca_tasks.core import Array

NEIGHBOURS = 10
MAX_ROWS = 2_000
_QUERIES = 200


def recall_at_10(x: Array, reduced: dict[int, Array]) -> dict[int, float]:
    """For each k, the share of the ten nearest rows in x that are also the ten nearest in its scores."""
    if len(x) <= 2 * NEIGHBOURS:
        return {}
    queries = np.arange(0, len(x), max(1, len(x) // _QUERIES))
    true = _nearest(x, queries)
    return {
        k: float((true[:, :, None] == _nearest(scores, queries)[:, None, :]).any(axis=2).mean())
        for k, scores in reduced.items()
    }


def _nearest(points: Array, queries: Array) -> Array:
    points = points - points.mean(axis=0)
    distance = np.einsum("ij,ij->i", points, points) - 2 * (points[queries] @ points.T)
    distance[np.arange(len(queries)), queries] = np.inf
    return np.argpartition(distance, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
