"""A picture as the stream keeps it, and the camera's poses with their jumps taken out."""

from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera

_LONGEST_SIDE = 1400  # pixels; larger pictures are halved for following
_THUMBNAIL = 32, 24
_ALIKE = 0.6  # the correlation of two thumbnails of one scene
_SENSOR_NOISE = 4.0  # grey levels

# More than any robot or hand does between two frames. A pose that does more has jumped.
_HARDEST_ACCELERATION, _HARDEST_TURN = 20.0, 20.0  # metres, and radians, a second squared
_SMALLEST_JUMP, _SMALLEST_TURN_JUMP, _STAMP_JITTER = 0.05, np.radians(3), 0.06  # metres, radians, seconds


class Frame(NamedTuple):
    gray: np.ndarray
    scale: np.ndarray  # source pixels for each of `gray`, across and down
    camera: Camera
    seconds: float
    pose: np.ndarray | None  # fixed_from_camera
    rates: np.ndarray  # 2x3: the camera's velocity and rate of turn, in its own axes

    def camera_from(self, earlier: "Frame") -> np.ndarray:
        """The 4x4 transform from an earlier frame's camera to this one's. With no poses, no motion."""
        if self.pose is None or earlier.pose is None:
            return np.eye(4)
        return rigid_inverse(self.pose) @ earlier.pose

    @property
    def is_blank(self) -> bool:
        return bool(self.gray.std() < _SENSOR_NOISE)

    def looks_like(self, other: "Frame") -> bool:
        """Whether both may show one scene, however blurred or differently exposed."""
        a, b = (cv2.resize(f.gray, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel() for f in (self, other))
        (own, shared), (_, others) = np.cov(a, b) + _SENSOR_NOISE**2
        return shared > _ALIKE * np.sqrt(own * others)


def to_gray(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A frame's `gray` and `scale`."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    while max(gray.shape) > _LONGEST_SIDE and min(gray.shape) > 1:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2))
    return gray, np.divide(rgb.shape[1::-1], gray.shape[::-1])


def rigid_inverse(pose: np.ndarray) -> np.ndarray:
    inverse = np.eye(4)
    inverse[:3, :3], inverse[:3, 3] = pose[:3, :3].T, -pose[:3, 3] @ pose[:3, :3]
    return inverse


def checked_pose(pose: np.ndarray) -> np.ndarray:
    pose = np.array(pose, float)
    rigid = pose.shape == (4, 4) and np.isfinite(pose).all()
    if not rigid or np.abs(pose[:3, :3] @ pose[:3, :3].T - np.eye(3)).max() > 0.01:
        raise InputError(f"fixed_from_camera must be a rigid 4x4 transform, not {pose.tolist()!s:.200}")
    return pose


class Odometry:
    """Poses in a frame that starts at the first one and does not jump when the fixed frame does."""

    def __init__(self, first_pose: np.ndarray) -> None:
        self.fixed_from_smooth, self.pose = first_pose, np.eye(4)
        self._rates: np.ndarray | None = None  # 2x3, of position and of turn, in the camera's axes
        self._elapsed = 0.0

    @property
    def rates(self) -> np.ndarray:
        return np.zeros((2, 3)) if self._rates is None else self._rates

    def advance(self, fixed_from_camera: np.ndarray, elapsed: float) -> bool:
        """Take in the next pose. Returns whether it jumped, in which case the last motion is continued."""
        step = np.linalg.solve(self.fixed_from_smooth @ self.pose, fixed_from_camera)
        change, jumped = np.array([step[:3, 3], cv2.Rodrigues(step[:3, :3])[0].ravel()]), False
        if self._rates is not None:
            span = elapsed or self._elapsed  # a repeated stamp still comes a frame later
            limits = np.array([_HARDEST_ACCELERATION, _HARDEST_TURN]) * span * (span + self._elapsed) / 2
            limits += _STAMP_JITTER * np.linalg.norm(self._rates, axis=1) + (
                _SMALLEST_JUMP,
                _SMALLEST_TURN_JUMP,
            )
            jumped = bool((np.linalg.norm(change - self._rates * span, axis=1) > limits).any())
            if jumped:
                shift, turn = self._rates * span
                step[:3, 3], step[:3, :3] = shift, cv2.Rodrigues(turn)[0]
        self.pose = self.pose @ step
        if jumped:
            # The rates may be what was wrong, so the next step is believed.
            self.fixed_from_smooth, self._rates = fixed_from_camera @ np.linalg.inv(self.pose), None
        elif elapsed:
            self._rates, self._elapsed = change / elapsed, elapsed
        return jumped
