"""A picture as the stream keeps it."""

from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.tracking.poses import UNMOVED, relative

_LONGEST_SIDE = 1400  # pixels; larger pictures are halved for following
_THUMBNAIL = 32, 24
_ALIKE = 0.6  # the correlation of two thumbnails of one scene
_SENSOR_NOISE = 4.0  # grey levels


class Frame(NamedTuple):
    gray: np.ndarray
    scale: tuple[float, float]  # source pixels for each of `gray`, across and down
    camera: Camera
    seconds: float
    pose: np.ndarray | None  # fixed_from_camera
    rates: np.ndarray  # 2x3: the camera's velocity and rate of turn, in its own axes

    def camera_from(self, earlier: "Frame") -> np.ndarray:
        """The 4x4 transform from an earlier frame's camera to this one's. With no poses, no motion."""
        if self.pose is None or earlier.pose is None:
            return UNMOVED.copy()
        return relative(self.pose, earlier.pose)

    @property
    def is_blank(self) -> bool:
        return bool(self.gray.std() < _SENSOR_NOISE)

    def looks_like(self, other: "Frame") -> bool:
        """Whether both may show one scene, however blurred or differently exposed."""
        a, b = (cv2.resize(f.gray, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel() for f in (self, other))
        (own, shared), (_, others) = np.cov(a, b) + _SENSOR_NOISE**2
        return shared > _ALIKE * np.sqrt(own * others)


def to_gray(rgb: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """A frame's `gray` and `scale`."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    while max(gray.shape) > _LONGEST_SIDE and min(gray.shape) > 1:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2))
    return gray, (rgb.shape[1] / gray.shape[1], rgb.shape[0] / gray.shape[0])
