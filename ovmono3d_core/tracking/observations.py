"""What each detection of a frame says in the fixed frame, and how far that can be trusted."""

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.tracking.batches import dot, lengths, outer

# Of a detection's variance along its ray and across it: drawn anew in each frame, on top of what lasts.
_RANGE_JITTER, _BEARING_JITTER = 0.15, 0.1
_POINTING_JITTER = 0.001  # radians: vibration, and a pose that is slightly out of step with the image
_LARGEST_SCALE_ERROR = 0.5  # a standard deviation; beyond it scale is far from Gaussian
_TOUCHING = 0.05  # of a box's width: a box of the visible part ends where the nearer one begins
_SLIP = 0.5  # what a partly hidden box adds to its variance across the ray, for each range of camera travel

OBSERVATION = np.dtype(
    [
        ("label", np.int64),  # its hash
        ("center", float, 3),
        ("size", float, 3),
        ("rotation", float, (3, 3)),
        ("covariance", float, (3, 3)),
        ("across", float, (3, 3)),  # the part of the covariance that is not an error of range
        ("jitter", float, (3, 3)),  # the part that differs from frame to frame
        ("slip", float, (3, 3)),  # how far the centre slides over the object, per metre of camera travel
        ("range", float),
        ("scale_error", float),  # the range's standard deviation, as a share of it
        ("range_error", float, 3),  # what that standard deviation adds to the centre
    ]
)


def observe(found: Detections, fixed_from_camera: np.ndarray) -> np.ndarray:
    """An `OBSERVATION` for each detection, which is in the camera's frame."""
    turn = fixed_from_camera[:3, :3]
    offsets, covariances = found.centers @ turn.T, turn @ found.covariances @ turn.T
    ranges = lengths(offsets)
    rays = offsets / ranges[:, None]
    with_range = dot(covariances, rays[:, None])
    variances = np.maximum(dot(with_range, rays), 1e-12)
    along = outer(with_range) / variances[:, None, None]
    across = covariances - along
    pointing = (_POINTING_JITTER * np.maximum(ranges, 1))[:, None, None] ** 2 * np.eye(3)

    seen = np.empty(len(found), OBSERVATION)
    seen["label"] = list(map(hash, found.labels))
    seen["center"], seen["range"] = offsets + fixed_from_camera[:3, 3], ranges
    seen["size"], seen["rotation"] = found.sizes, turn @ found.rotations
    seen["covariance"], seen["across"] = covariances, across
    seen["jitter"] = _RANGE_JITTER * along + _BEARING_JITTER * across + pointing
    seen["slip"] = across * (_SLIP * _partly_hidden(found.boxes2d, ranges) / ranges)[:, None, None]
    seen["scale_error"] = np.minimum(np.sqrt(variances) / ranges, _LARGEST_SCALE_ERROR)
    seen["range_error"] = with_range * (seen["scale_error"] * ranges / variances)[:, None]
    return seen


def _partly_hidden(boxes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Whether a nearer box overlaps or touches each box at half its height.

    Such a box holds only the visible part, so its centre slides over the object as the camera moves,
    which looks like parallax.
    """
    left, top, right, bottom = boxes.T
    margin, middle = _TOUCHING * (right - left), (top + bottom)[:, None] / 2
    beside = (left < (right + margin)[:, None]) & (right > (left - margin)[:, None])
    return (beside & (top < middle) & (bottom > middle) & (ranges < ranges[:, None])).any(axis=1)
