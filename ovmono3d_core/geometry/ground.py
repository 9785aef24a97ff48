"""Which way is up, and where the ground is, in the camera's optical frame."""

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import Vec3, cross, unit, vec

UPRIGHT = np.array([0.0, -1.0, 0.0])
_STEEPEST = 0.9  # sine of the pitch beyond which no side of the picture is its top


def up_from_angles(pitch_deg: float | np.ndarray, roll_deg: float = 0.0) -> np.ndarray:
    """Pitch is positive looking down; roll is positive with the camera's right side down."""
    pitch, roll = np.radians(pitch_deg), np.radians(roll_deg)
    return -np.array([np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)])


def angles_from_up(up: np.ndarray) -> tuple[float, float]:
    """Pitch and roll in degrees."""
    pitch = np.arctan2(-up[2], np.hypot(up[0], up[1]))
    return float(np.degrees(pitch)), float(np.degrees(np.arctan2(-up[0], -up[1])))


def level_axes(up: np.ndarray) -> np.ndarray:
    """Columns forward, left and up: the level frame that faces the way the camera looks."""
    upwards = vec(np.asarray(up, float).tolist())
    left = level_left(upwards)
    return np.transpose([cross(left, upwards), left, upwards])


@inner
def level_left(up: Vec3) -> Vec3:
    # Straight up or down, the optical axis has no heading, so the top of the image is forward.
    return unit(cross(up, (0.0, 0.0, 1.0) if abs(up[2]) < 0.999 else (0.0, -1.0, 0.0)))


def quarter_turns(up: np.ndarray | None) -> int:
    """The argument of `np.rot90` that brings up nearest to the top."""
    if up is None or abs(up[2]) > _STEEPEST:
        return 0
    return round(np.arctan2(up[0], -up[1]) / (np.pi / 2)) % 4
