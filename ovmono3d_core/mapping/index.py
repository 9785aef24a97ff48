"""The few numbers of each object that a key frame searches, packed so that a large map stays fast."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, floats

_CENTER, _LABEL, _REACH, _DETECTABLE, _VARIANCE = slice(0, 3), 3, 4, 5, 6


class Neighbours(NamedTuple):
    """N objects around a camera."""

    rows: np.ndarray
    offsets: np.ndarray  # 3xN, from the camera
    ranges: np.ndarray
    labels: np.ndarray
    detectable: np.ndarray  # times a focal length: the range at which it is as small as it was ever detected
    variances: np.ndarray  # of its centre, summed over the axes; infinite if it moves


class Index:
    """A column for each row of the map's table. Reading the table itself would miss the cache at each row."""

    def __init__(self) -> None:
        self._columns = np.empty((7, 0))

    def grow(self, count: int) -> None:
        self._columns = np.hstack([self._columns, np.full((7, count), np.nan)])

    def set(self, rows: np.ndarray, objects: np.ndarray) -> None:
        """A free row gets NaN, which no search finds."""
        variances = np.where(objects["speed"] > 0, np.inf, objects["covariance"].trace(0, 1, 2))
        detectable = objects["size"].max(axis=1) / (objects["pixels"] + 1e-9)
        columns = np.vstack([objects["center"].T, objects["label"], objects["reach"], detectable, variances])
        self._columns[:, rows] = np.where(objects["id"] != 0, columns, np.nan)

    def around(self, origin: np.ndarray, farthest: float) -> Neighbours:
        """The objects that could be detected from a place, or be one that is seen `farthest` metres away."""
        rows, ranges = _within_reach(self._columns, floats(origin), float(farthest))
        near = self._columns.take(rows, axis=1)
        offsets = near[_CENTER] - origin[:, None]
        return Neighbours(rows, floats(offsets), ranges, near[_LABEL], near[_DETECTABLE], near[_VARIANCE])


@compiled
def _within_reach(columns: np.ndarray, origin: np.ndarray, farthest: float) -> tuple[np.ndarray, np.ndarray]:
    rows, ranges, count = np.empty(columns.shape[1], np.int64), np.empty(columns.shape[1]), 0
    for row in range(columns.shape[1]):
        x, y, z = columns[0, row] - origin[0], columns[1, row] - origin[1], columns[2, row] - origin[2]
        if x * x + y * y + z * z < (2 * max(columns[_REACH, row], farthest) + 2) ** 2:
            rows[count], ranges[count], count = row, math.sqrt(x * x + y * y + z * z), count + 1
    return rows[:count], ranges[:count]
