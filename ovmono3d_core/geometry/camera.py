"""A calibrated camera: pixels to rays and back, and what is known of how it is mounted."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ovmono3d_core.compiled import floats
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import UPRIGHT, up_from_angles
from ovmono3d_core.geometry.lens import (
    FISHEYE,
    PINHOLE,
    POLYNOMIAL,
    Lens,
    pinhole_rays,
    pixels_of,
    sensor_tilt,
)
from ovmono3d_core.geometry.vec3 import Vec3

_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9)
_NO_DISTORTION: tuple[float, ...] = 12 * (0.0,)


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(values, dtype=float).reshape(shape)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {'x'.join(map(str, shape))} numbers, not {values!r:.80}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} is not finite: {array.tolist()}")
    return array


def _with_unit_normal(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = _numbers(name, values, (count,))
    length = np.linalg.norm(array[:3])
    if length < 1e-9:
        raise InputError(f"{name} has no direction: {array.tolist()}")
    return array / length


@dataclass(frozen=True)
class Distortion:
    """OpenCV's coefficients: k1 k2 p1 p2 [k3 [k4 k5 k6 ...]], or k1 k2 k3 k4 of its fisheye model."""

    coefficients: tuple[float, ...]
    fisheye: bool = False

    def __post_init__(self) -> None:
        values = _numbers("distortion", self.coefficients, (np.size(self.coefficients),))
        counts = (4,) if self.fisheye else (4, 5, 8, 12, 14)
        if len(values) not in counts:
            raise InputError(f"distortion has {len(values)} coefficients; its model takes one of {counts}")
        object.__setattr__(self, "coefficients", tuple(values.tolist()))


class Mount(NamedTuple):
    """What a `Camera` knows of its mount, for compiled code."""

    up: Vec3  # towards the top of the picture, if nothing is known
    height: float  # 0 if it is not known
    pitch_known: bool
    roll_known: bool


@dataclass(init=False, eq=False)
class Camera:
    """A camera's intrinsics, and what is known of its mount. Vectors are in its optical frame.

    Args:
        K: (3, 3) intrinsic matrix, in pixels.
        width, height: Of the image, in pixels.
        up: (3,) the direction against gravity, if it is known.
        ground: (4,) `up` followed by the camera's height above the ground in metres, if that is known.
        distortion: A `Distortion`, or the coefficients of OpenCV's pinhole model. None for a rectified image.
        cropped: The image is cut from a larger one, so its principal point may be anywhere.
        angles_known: Whether the pitch and the roll in `up` were measured. One that was not is only a first
            guess, which the lifter corrects from what it sees.
    """

    K: np.ndarray
    width: int
    height: int
    up: np.ndarray | None
    ground: np.ndarray | None
    distortion: Distortion | None
    cropped: bool
    angles_known: tuple[bool, bool]

    def __init__(
        self,
        K: ArrayLike,
        width: int,
        height: int,
        up: ArrayLike | None = None,
        ground: ArrayLike | None = None,
        distortion: Any = None,
        cropped: bool = False,
        angles_known: tuple[bool, bool] = (True, True),
    ) -> None:
        self.cropped, self.angles_known = cropped, angles_known
        self.K = _numbers("K", K, (3, 3))
        if self.K[0, 0] <= 0 or self.K[1, 1] <= 0:
            raise InputError(
                f"the camera is not calibrated: its focal lengths are {self.K[0, 0]:g} and {self.K[1, 1]:g}"
            )
        if self.K[2].tolist() != [0, 0, 1]:
            raise InputError(f"the last row of K must be 0 0 1, not {self.K[2].tolist()}; is it transposed?")
        if not (width >= 1 and height >= 1):
            raise InputError(f"the camera's image size is {width}x{height}")
        self.width, self.height = int(width), int(height)

        self.up = None if up is None else _with_unit_normal("up", up, 3)
        self.ground = None if ground is None else _with_unit_normal("ground", ground, 4)
        if self.ground is not None:
            if self.ground[3] <= 0:
                raise InputError(f"the camera must be above the ground; its height is {self.ground[3]:g} m")
            if self.up is not None and self.up @ self.ground[:3] < np.cos(np.radians(20)):
                raise InputError(f"up {self.up.tolist()} is not the normal of ground {self.ground.tolist()}")
            self.up = self.ground[:3]

        if distortion is not None and not isinstance(distortion, Distortion):
            distortion = Distortion(tuple(np.ravel(distortion))) if np.any(distortion) else None
        self.distortion = distortion

    def mounted(self, height: float | None, pitch_deg: float | None, roll_deg: float | None) -> "Camera":
        """This camera on the given mount. An angle left out is uncertain, with 0 as its first guess.

        Args:
            height: Metres above the ground.
            pitch_deg: Positive looking down.
            roll_deg: Positive with the camera's right side down.
        """
        if height is None and pitch_deg is None and roll_deg is None:
            return self
        up = up_from_angles(pitch_deg or 0.0, roll_deg or 0.0)
        ground = None if height is None else np.append(up, height)
        return replace(self, up=up, ground=ground, angles_known=(pitch_deg is not None, roll_deg is not None))

    @property
    def pitch_known(self) -> bool:
        return self.up is not None and self.angles_known[0]

    def measured(self) -> "Camera":
        """This camera, without its `up` and `ground` if their pitch is only a guess."""
        return self if self.up is None or self.pitch_known else replace(self, up=None, ground=None)

    @property
    def mount(self) -> Mount:
        x, y, z = (UPRIGHT if self.up is None else self.up).tolist()
        height = 0.0 if self.ground is None else float(self.ground[3])
        return Mount((x, y, z), height, bool(self.pitch_known), bool(self.angles_known[1]))

    @property
    def lens(self) -> Lens:
        model, values, matrix = PINHOLE, _NO_DISTORTION, self.K
        if self.distortion:
            model = FISHEYE if self.distortion.fisheye else POLYNOMIAL
            values = self.distortion.coefficients + _NO_DISTORTION
            if values[12] or values[13]:
                matrix = matrix @ sensor_tilt(values[12], values[13])
        first, second, third = map(tuple, matrix.tolist())
        return Lens(model, values[:12], (first, second, third))

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Unit rays (...x3) through pixels (...x2)."""
        pixels = floats(pixels)
        rays = pinhole_rays(floats(self.K), pixels.reshape(-1, 2))
        if self.distortion and len(rays):
            rays = pinhole_rays(np.eye(3), _undistort(rays[:, :2] / rays[:, 2:], self.distortion))
        return rays.reshape(*pixels.shape[:-1], 3)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Pixels (...x2) of points (...x3); NaN for those not in front of the camera."""
        points = floats(points)
        return pixels_of(self.lens, points.reshape(-1, 3)).reshape(*points.shape[:-1], 2)


def _undistort(plane: np.ndarray, distortion: Distortion) -> np.ndarray:
    arguments = plane[:, None], np.eye(3), np.array(distortion.coefficients)
    if distortion.fisheye:
        return cv2.fisheye.undistortPoints(*arguments).reshape(-1, 2)
    undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 merged the two
    return undistort(*arguments, R=None, P=None, criteria=_UNTIL_EXACT).reshape(-1, 2)
