"""A followed object's velocity: from how its points moved, fused with how its detections did."""

import math

import numpy as np

from ovmono3d_core.geometry.vectors import IDENTITY, dot
from ovmono3d_core.tracking.batches import lengths, outer
from ovmono3d_core.tracking.boxes import log_range_variances
from ovmono3d_core.tracking.following import FEWEST_POINTS, Moves
from ovmono3d_core.tracking.frames import Frame

# In the present camera's axes. The first four are sums over the frames in which it had points, which fade.
MOTION = np.dtype(
    [
        ("seconds", float),
        ("shift", float, 3),  # its own
        ("travel", float, 3),  # the camera's
        ("extent", float),  # of its points, times the seconds
        ("misled", bool),  # its points are on the background
        ("box_velocity", float, 3),  # from the tracker
        ("box_covariance", float, (3, 3)),
    ]
)
_MEMORY = 0.4  # seconds
_DRIFT = 1.0  # pixels by which a point slides over its object in that time
_POINTING_ERROR = np.radians(0.2)  # of a moving camera's poses
_SHAPE_CHANGE = 0.1  # of the motion across the ray: a turning view of a solid also changes its size
_LAG = 0.1  # of the speed
_CONTRADICTION = 16.0  # a squared Mahalanobis distance


def add_moves(motion: np.ndarray, moves: Moves, elapsed: float) -> None:
    step = moves.step
    turn, kept, followed = step[:3, :3], math.exp(-elapsed / _MEMORY), moves.counts >= FEWEST_POINTS
    motion["seconds"] = kept * motion["seconds"] + followed * elapsed
    motion["extent"] = kept * motion["extent"] + followed * elapsed * moves.extents
    motion["shift"] = kept * motion["shift"] @ turn.T + followed[:, None] * moves.shifts
    motion["travel"] = kept * motion["travel"] @ turn.T - followed[:, None] * step[:3, 3]
    motion["box_velocity"] = motion["box_velocity"] @ turn.T
    motion["box_covariance"] = turn @ motion["box_covariance"] @ turn.T


def set_from_boxes(motion: np.ndarray, velocities: np.ndarray, covariances: np.ndarray) -> None:
    motion["box_velocity"], motion["box_covariance"] = velocities, covariances


def rescale_moves(motion: np.ndarray, shifts: np.ndarray) -> None:
    """The points say how an object moved against the camera, up to the scale of its range."""
    motion["shift"] = motion["travel"] + np.exp(shifts)[:, None] * (motion["shift"] - motion["travel"])


def rescale_boxes(motion: np.ndarray, shifts: np.ndarray) -> None:
    motion["box_velocity"] *= np.exp(shifts)[:, None]
    motion["box_covariance"] *= np.exp(2 * shifts)[:, None, None]


def estimate(motion: np.ndarray, boxes: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Nx3 velocities and their covariances, in the camera's axes."""
    seen, errors = _from_points(motion, boxes, frame)
    velocities, covariances = motion["box_velocity"], motion["box_covariance"]
    gains = covariances @ np.linalg.inv(covariances + errors) * ~motion["misled"][:, None, None]
    kept = IDENTITY - gains
    return (
        velocities + (gains @ (seen - velocities)[..., None])[..., 0],
        kept @ covariances @ kept.swapaxes(1, 2) + gains @ errors @ gains.swapaxes(1, 2),
    )


def drop_background(motion: np.ndarray, boxes: np.ndarray, frame: Frame) -> np.ndarray:
    """Points that stand still in a box that surely moves are the background's. Returns where that is so."""
    seen, errors = _from_points(motion, boxes, frame)
    gaps = motion["box_velocity"] - seen
    distances = dot(gaps, np.linalg.solve(motion["box_covariance"] + errors, gaps[..., None])[..., 0])
    misled = (distances > _CONTRADICTION) & (lengths(seen) < lengths(gaps) / 4)
    motion["misled"] = misled
    return misled


def _from_points(motion: np.ndarray, boxes: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    seconds, ranges = motion["seconds"][:, None] + 1e-6, lengths(boxes["centers"])[:, None]
    seen, relative = motion["shift"] / seconds, (motion["shift"] - motion["travel"]) / seconds
    # Points that triangulate stand still. What they seemed to do came from the range that they had then.
    seen *= ~boxes["still"][:, None]
    drift, moving = _DRIFT * frame.scale[0], lengths(motion["travel"])[:, None] > 1e-6
    across = np.hypot(drift / frame.camera.K[0, 0], _POINTING_ERROR * moving) * ranges / seconds
    along = 2 * drift / (motion["extent"][:, None] / seconds + 1e-3) * ranges / seconds
    along = np.where(boxes["still"][:, None], 0, np.hypot(along, _SHAPE_CHANGE * lengths(relative)[:, None]))
    errors = (across**2 + (_LAG * lengths(seen)[:, None]) ** 2)[..., None] * IDENTITY
    errors += outer(along * boxes["centers"] / ranges)
    return seen, errors + log_range_variances(boxes)[:, None, None] * outer(relative)
