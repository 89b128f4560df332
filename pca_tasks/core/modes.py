"""Finds operating modes among training rows: sizeable groups that lie together, and apart from the rest."""

import numpy as np

from pca_tasks.core import Array

MIN_SHARE = 0.07  # a smaller group is taken for a fault
_MIN_ROWS = 10
_APART = 2.5  # robust deviations from the median


def modes_along(values: Array) -> list[Array]:
    """A mask for each end of one feature or score that holds a mode. A long tail is none, since it only thins out."""
    if np.isnan(values).all():
        return []
    offsets = values - np.nanmedian(values)
    edge = _APART * 1.4826 * np.nanmedian(np.abs(offsets))
    modes = []
    for outward in (offsets, -offsets):
        group = outward > edge
        if group.sum() < max(MIN_SHARE * len(values), _MIN_ROWS):
            continue
        middle = np.median(outward[group])
        valley = (edge + middle) / 2
        width = (middle - edge) / 4
        if (np.abs(outward - middle) <= width).sum() > 1.5 * (np.abs(outward - valley) <= width).sum():
            modes.append(outward > valley)
    return [mode for mode in modes if mode.mean() >= MIN_SHARE]
