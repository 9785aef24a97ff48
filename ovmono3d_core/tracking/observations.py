"""What each detection of a frame says in the fixed frame, and how far that can be trusted."""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.tracking.gaussians import IDENTITY, dot, turned

# Of a detection's variance along its ray and across it: drawn anew in each frame, on top of what lasts.
_RANGE_JITTER, _BEARING_JITTER = 0.15, 0.1
_POINTING_JITTER = 0.001  # radians: vibration, and a pose that is slightly out of step with the image
_LARGEST_SCALE_ERROR = 0.5  # a standard deviation; beyond it scale is far from Gaussian
_TOUCHING = 0.05  # of a box's width: a box of the visible part ends where the nearer one begins
_SLIP = 0.5  # what a partly hidden box adds to its variance across the ray, for each range of camera travel

# A track remembers its last sighting as the rows of one array, which is quick to sort and to cut.
RANGE, SCALE_ERROR, WIDTH_ERROR, LONGEST_SIDE, LABEL, SECONDS, FRAME, COUNT, ID = range(9)
RANGE_ERROR, SIZE, HEADING, SLIP = slice(9, 12), slice(12, 15), slice(15, 18), slice(18, 27)


class Observations(NamedTuple):
    """Detections lie along the last axis.

    Of the facts, RANGE_ERROR is what one standard deviation of range adds to the position, SCALE_ERROR the
    same as a share of the range, and WIDTH_ERROR the standard deviation across the ray.
    """

    centers: np.ndarray
    covariances: np.ndarray
    across: np.ndarray  # the part of the covariances that is not an error of range
    jitter: np.ndarray
    facts: np.ndarray


def sight(found: Detections, fixed_from_camera: np.ndarray, seconds: float, frame: int) -> Observations:
    turn, count = fixed_from_camera[:3, :3], len(found)
    offsets = turn @ found.centers.T
    covariances = turned(turn, found.covariances)
    squares = dot(offsets, offsets) + 1e-12
    ranges = np.sqrt(squares)
    rays = offsets / ranges
    with_range = dot(covariances, rays[:, None])
    variances = np.maximum(dot(with_range, rays), 1e-12)
    along = with_range[:, None] * (with_range / variances)
    across = covariances - along
    jitter = (
        _RANGE_JITTER * along
        + _BEARING_JITTER * across
        + _POINTING_JITTER**2 * np.maximum(squares, 1) * IDENTITY
    )

    facts = np.empty((SLIP.stop, count))
    facts[RANGE], facts[SIZE], facts[HEADING] = ranges, found.sizes.T, turn @ found.rotations[..., 0].T
    facts[SCALE_ERROR] = scale_errors = np.minimum(np.sqrt(variances / squares), _LARGEST_SCALE_ERROR)
    facts[RANGE_ERROR] = with_range * (scale_errors * ranges / variances)
    facts[WIDTH_ERROR] = np.sqrt(np.maximum(across.trace(), 1e-12))
    facts[LONGEST_SIDE] = np.maximum.reduce(facts[SIZE])
    facts[LABEL] = np.fromiter(map(hash, found.labels), np.int64, count)
    facts[SECONDS], facts[FRAME], facts[COUNT], facts[ID] = seconds, frame, 1, 0
    facts[SLIP] = across.reshape(9, count) * (_SLIP * _partly_hidden(found.boxes2d, ranges) / ranges)
    return Observations(offsets + fixed_from_camera[:3, 3:], covariances, across, jitter, facts)


def _partly_hidden(boxes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Whether a nearer box overlaps or touches each box at half its height.

    Such a box holds only the visible part, so its centre slides over the object as the camera moves. That
    looks like parallax, and is the largest error of triangulation.
    """
    left, top, right, bottom = boxes.T.copy()
    margin, middle = _TOUCHING * (right - left), (top + bottom) / 2
    # Each test is of a column against a row, so all five are one comparison.
    others = np.array([left, -right, top, -bottom, ranges], np.float32)
    bounds = np.array([right + margin, margin - left, middle, -middle, ranges], np.float32)
    return np.logical_or.reduce(np.logical_and.reduce(others[:, :, None] < bounds[:, None]))
