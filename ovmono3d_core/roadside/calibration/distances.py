"""Known distances on the road, such as a lane's width, which fix the scale that usual sizes only suggest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes, up_from_angles
from ovmono3d_core.roadside.calibration.mount import Mount

_PIXEL_ERROR, _LENGTH_ERROR = 2.0, 0.01  # of a point picked by eye; of the length, as a share
_FLATTEST = 0.01  # radians below the horizon
_MAX_RESIDUAL = 4.0  # standard deviations


class KnownDistance(NamedTuple):
    """Two pixels on the road's surface, and the metres between them."""

    u1: float
    v1: float
    u2: float
    v2: float
    metres: float


def with_distances(mount: Mount, camera: Camera, distances: Sequence[KnownDistance]) -> Mount:
    """The mount that best fits both the one found so far, within its covariance, and the distances."""
    table = np.array(distances)
    pixels = table[:, :4].reshape(-1, 2)
    if (pixels < 0).any() or (pixels > (camera.width, camera.height)).any():
        raise InputError(
            f"a known distance's ends must be pixels of the {camera.width}x{camera.height} image"
        )
    if (camera.rays(pixels) @ mount.up > -2 * _FLATTEST).any():
        raise InputError("a known distance reaches the horizon; choose one on the road, near the camera")

    def log_lengths(state: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        rays = camera.rays(pixels.reshape(-1, 2, 2)) @ level_axes(up_from_angles(*state[:2]))
        places = rays[..., :2] / np.maximum(-rays[..., 2:], _FLATTEST)
        return state[2] + np.log(np.linalg.norm(places[:, 1] - places[:, 0], axis=1) + 1e-9)

    slopes = np.atleast_2d(approx_fprime(pixels.ravel(), lambda moved: log_lengths(mount.state, moved), 0.01))
    errors = np.hypot(_PIXEL_ERROR * np.linalg.norm(slopes, axis=1), _LENGTH_ERROR)
    whiten = np.linalg.inv(np.linalg.cholesky(mount.covariance))

    def residuals(state: np.ndarray) -> np.ndarray:
        return np.append(
            whiten @ (state - mount.state), (log_lengths(state, pixels) - np.log(table[:, 4])) / errors
        )

    best = least_squares(residuals, mount.state, x_scale="jac")
    if 2 * best.cost > _MAX_RESIDUAL**2 + len(table):
        seen = ", ".join(f"{length:.2f}" for length in np.exp(log_lengths(mount.state, pixels)))
        raise InputError(
            f"the known distances look like {seen} m, too far from what you gave. Check their pixels, that "
            "they are in metres, and the intrinsics"
        )
    pitch, roll, log_height = best.x.tolist()
    return Mount(pitch, roll, float(np.exp(log_height)), np.linalg.inv(best.jac.T @ best.jac))
