"""The part of the picture that the user cares about."""

from collections.abc import Sequence

import cv2
import numpy as np

from ovmono3d_core.errors import InputError

_EDGE_TOLERANCE = 1.5  # pixels: a box cut by the border ends at 1080, and a region drawn along it at 1079
_LEAST_AREA = 4.0  # pixels; a polygon given in fractions of the picture has at most 1


def stands_in(region: Sequence[float], boxes: np.ndarray) -> np.ndarray:
    """Whether the middle of each box's bottom edge is in the polygon. An empty polygon holds everything."""
    if not region:
        return np.ones(len(boxes), bool)
    return holds(region, np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]]))


def holds(region: Sequence[float], pixels: np.ndarray) -> np.ndarray:
    if not region:
        return np.ones(len(pixels), bool)
    polygon = _corners(region)
    return np.array([cv2.pointPolygonTest(polygon, at, True) for at in pixels.tolist()]) >= -_EDGE_TOLERANCE


def check_region(region: Sequence[float], width: int, height: int) -> None:
    """A region that misses the picture would silently hide everything."""
    if (
        region
        and cv2.contourArea(cv2.convexHull(_corners(region).clip(0, (width, height)).astype(np.float32)))
        < _LEAST_AREA
    ):
        raise InputError(f"region covers nothing of the {width}x{height} image; give its corners in pixels")


def _corners(region: Sequence[float]) -> np.ndarray:
    return np.clip(region, -1e9, 1e9).astype(np.float32).reshape(-1, 2)
