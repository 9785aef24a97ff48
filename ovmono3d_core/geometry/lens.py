"""OpenCV's lens models, for compiled code. Its own `projectPoints` takes a hundred times as long."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.vec3 import Mat3, Vec3, apply, put, unit, vec

PINHOLE, POLYNOMIAL, FISHEYE = range(3)


class Lens(NamedTuple):
    model: int
    coefficients: tuple[float, ...]  # always 12, in OpenCV's order
    matrix: Mat3  # K, with the sensor's tilt


def sensor_tilt(about_x: float, about_y: float) -> np.ndarray:
    """The homography that OpenCV's last two coefficients stand for."""
    (cos_x, cos_y), (sin_x, sin_y) = np.cos([about_x, about_y]), np.sin([about_x, about_y])
    return np.array([[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]])


@inner
def pixel_of(lens: Lens, point: Vec3) -> tuple[float, float]:
    """NaN for a point that is not in front of the camera."""
    if not point[2] > 1e-9:
        return math.nan, math.nan
    x, y = point[0] / point[2], point[1] / point[2]
    if lens.model == POLYNOMIAL:
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = lens.coefficients
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2),
            y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4),
        )
    elif lens.model == FISHEYE:
        k1, k2, k3, k4 = lens.coefficients[:4]
        radius = math.hypot(x, y) + 1e-30
        angle = math.atan(radius)
        a2 = angle * angle
        radial = angle / radius * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
        x, y = x * radial, y * radial
    u, v, w = apply(lens.matrix, (x, y, 1.0))
    return u / w, v / w


@compiled
def pixels_of(lens: Lens, points: np.ndarray) -> np.ndarray:
    pixels = np.empty((len(points), 2))
    for row in range(len(points)):
        pixels[row, 0], pixels[row, 1] = pixel_of(lens, vec(points[row]))
    return pixels


@compiled
def pinhole_rays(K: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Nx3 unit rays."""
    rays, determinant = np.empty((len(pixels), 3)), K[0, 0] * K[1, 1] - K[0, 1] * K[1, 0]
    for row in range(len(pixels)):
        u, v = pixels[row, 0] - K[0, 2], pixels[row, 1] - K[1, 2]
        put(rays[row], unit((K[1, 1] * u - K[0, 1] * v, K[0, 0] * v - K[1, 0] * u, determinant)))
    return rays
