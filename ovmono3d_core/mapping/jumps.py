"""Jumps of the map's frame, as after a loop closure."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.mapping.fusion import fuse
from ovmono3d_core.mapping.sources import Source
from ovmono3d_core.mapping.table import LOADED

SMALLEST_JUMP = 0.15  # metres; smaller corrections are left to new observations
_LEVER = 3.0  # metres: a turn counts as the shift of something this far away
_FASTEST_DRIFT = 0.1  # of the way travelled
_SAME_PICTURE = 0.8  # IoU of a 2D box with that of the frame before


def jump_size(correction: np.ndarray, position: np.ndarray) -> float:
    """How far, in metres, a 4x4 correction moves the surroundings of a position."""
    turn = correction[:3, :3]
    angle = math.acos(min(max((turn.trace() - 1) / 2, -1), 1))
    return math.dist(turn @ position + correction[:3, 3], position) + _LEVER * angle


def same_frame(one: np.ndarray | None, other: np.ndarray | None, position: np.ndarray) -> bool:
    """Whether two values of map_from_fixed agree near a position."""
    if one is None or other is None:
        return False
    return jump_size(one @ np.linalg.inv(other), position) < SMALLEST_JUMP


def unexplained(source: Source, size: float, now: Detections) -> bool:
    """Whether a sudden change of pose is the frame's and not the camera's: most 2D boxes stayed put."""
    before = source.found
    if size < jump_size(source.step, np.zeros(3)) + SMALLEST_JUMP or not (len(before) and len(now)):
        return False
    alike = np.equal.outer(np.array(now.labels, object), np.array(before.labels, object))
    return bool((alike & (box_iou(now.boxes2d, before.boxes2d) > _SAME_PICTURE)).any(axis=1).mean() > 0.5)


def fading(size: float, travelled: float) -> float:
    """The share of a correction that an estimate is spared for each metre that it lies back along the way.

    The error grew over the way `travelled` since the last jump. So what was seen just now takes the whole
    correction, and what was seen at the start of that way takes none. What drift cannot explain, as when the
    robot is told where it is, applies to all.
    """
    return min(1 / max(travelled, 1e-9), _FASTEST_DRIFT / size)


def correct(objects: np.ndarray, correction: np.ndarray, odometer: float, per_metre: float | None) -> None:
    """Move objects along with a correction of the camera's pose.

    Args:
        objects: Rows of the map's table.
        correction: 4x4, from the old coordinates to the new.
        odometer: The way travelled so far.
        per_metre: From `fading`; what was loaded from a file then stays. None moves everything wholly.
    """
    views = objects["views"]
    shares = np.ones(views.shape)
    if per_metre is not None:
        shares = np.clip(1 - per_metre * (odometer - views["odometer"]), 0, 1) * (views["source"] != LOADED)
    angles = shares.reshape(-1, 1) * Rotation.from_matrix(correction[:3, :3]).as_rotvec()
    turns = Rotation.from_rotvec(angles).as_matrix().reshape(*shares.shape, 3, 3)
    offsets = np.einsum("nkij,nkj->nki", turns, views["center"] - views["origin"])
    moved = views["origin"] @ correction[:3, :3].T + correction[:3, 3]
    views["origin"] += shares[..., None] * (moved - views["origin"])
    views["center"] = views["origin"] + offsets
    views["direction"] = np.einsum("nkij,nkj->nki", turns, views["direction"])
    views["covariance"] = turns @ views["covariance"] @ turns.swapaxes(-1, -2)
    latest = np.where(views["source"] != 0, shares, -1).argmax(axis=1)
    objects["rotation"] = turns[np.arange(len(objects)), latest] @ objects["rotation"]
    fuse(objects)
