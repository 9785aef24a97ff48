"""A camera's place in a site, and if need be its focal length, from surveyed points on the road."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import angles_from_up, level_axes, up_from_angles
from ovmono3d_core.roadside.calibration.ground_points import GroundPoints
from ovmono3d_core.roadside.calibration.mount import Mount

_PIXEL_DEVIATION, _SURVEY_DEVIATION = 2.0, 0.1  # of a point picked by eye; metres
_CENTER_DEVIATION = 0.01  # of the picture's long side: how far a lens's axis is from its middle
_MAX_RESIDUAL = 4.0  # standard deviations
_WIDEST_FOCAL_DEVIATION = 0.1
_MAX_STEPS = 40
_FIRST_ZOOMS = 2 ** np.arange(-2.5, 3.1, 0.25)


class Survey(NamedTuple):
    camera: Camera
    mount: Mount
    site_from_camera: np.ndarray
    focal_deviation: float  # as a share of the focal length
    residuals: np.ndarray  # pixels, for each point


def site_transform(up: np.ndarray, height: float, place: complex = 0, heading: float = 0) -> np.ndarray:
    """By default the site's origin is on the road under the camera, with x ahead."""
    cos, sin = np.cos(heading), np.sin(heading)
    transform = np.eye(4)
    transform[:3, :3] = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ level_axes(up).T
    transform[:3, 3] = place.real, place.imag, height
    return transform


def fit_survey(points: GroundPoints, camera: Camera, focal_known: bool) -> Survey:
    """Without `focal_known`, the camera's K is only a first guess, and its pixels are taken to be square."""
    for line, pixel in zip(points.lines, points.pixels, strict=True):
        if (pixel < 0).any() or (pixel > (camera.width, camera.height)).any():
            raise InputError(
                f"{points.path}, line {line}: the pixel is outside the {camera.width}x{camera.height} image"
            )
    survey, deviations = _fit(points.pixels, points.places, camera, focal_known)
    if deviations.max() > _MAX_RESIDUAL:
        if _fit(points.pixels, points.places[:, ::-1], camera, focal_known)[1].max() < _MAX_RESIDUAL:
            raise InputError(
                f"{points.path}: the places are mirrored. Seen from above, y must be to the left of x, "
                "as north is of east"
            )
        worst = deviations.argmax()
        raise InputError(
            f"{points.path}: no camera fits these points; line {points.lines[worst]} is farthest out, by "
            f"{survey.residuals[worst]:.0f} pixels. Check each, and that they are on one flat road. "
            "A lens that bends straight lines needs --calibration-file"
        )
    if not survey.mount.is_well_determined or not survey.focal_deviation < _WIDEST_FOCAL_DEVIATION:
        raise InputError(
            f"{points.path}: too little evidence. Use points near and far, left and right, not in one line"
            + ("" if focal_known else ", or give --fov-deg as well")
        )
    return survey


def _fit(
    pixels: np.ndarray, places: np.ndarray, camera: Camera, focal_known: bool
) -> tuple[Survey, np.ndarray]:
    """Also each point's misfit in standard deviations.

    The state is pitch, roll, log height, x, y, heading and then, if free, log zoom and the axis's offset.
    """
    middle = places.mean(axis=0)  # map coordinates run to millions
    local = np.column_stack([places - middle, np.zeros(len(places))])

    def lens(state: np.ndarray) -> Camera:
        if focal_known:
            return camera
        matrix = camera.K.copy()
        matrix[:2, :2] *= np.exp(np.clip(state[6], -5, 5))
        matrix[:2, 2] += state[7:] * _CENTER_DEVIATION * max(camera.width, camera.height)
        return replace(camera, K=matrix)

    def pose(state: np.ndarray) -> np.ndarray:
        height = np.exp(np.clip(state[2], -10, 10))
        return site_transform(up_from_angles(*state[:2]), height, complex(*state[3:5]), state[5])

    def project(state: np.ndarray, points: np.ndarray) -> np.ndarray:
        transform = pose(state)
        return np.nan_to_num(lens(state).project((points - transform[:3, 3]) @ transform[:3, :3]), nan=1e6)

    def refine(state: np.ndarray, whiten: np.ndarray) -> OptimizeResult:
        def residuals(state: np.ndarray) -> np.ndarray:
            return np.append(whiten @ (project(state, local) - pixels)[..., None], state[7:])

        return least_squares(residuals, state, x_scale="jac", ftol=1e-4, max_nfev=_MAX_STEPS)

    # The homography gives the horizon exactly, and with a focal length the horizon gives the tilt.
    first_rays = camera.rays(pixels)
    homography, _ = cv2.findHomography(first_rays[:, :2] / first_rays[:, 2:], local[:, :2].copy())
    horizon = up_from_angles(45) if homography is None else homography[2]  # None: they are in one line

    def start(zoom: float) -> tuple[float, np.ndarray]:
        """A first guess.

        The rays meet a plane one metre down in a scaled copy of the site, which is aligned with the survey.
        """
        free = [] if focal_known else [np.log(zoom), 0, 0]
        rays, normal = lens(np.array([0] * 6 + free)).rays(pixels), horizon * (zoom, zoom, 1)
        up = normal / np.linalg.norm(normal) * (-1 if normal @ rays[0] > 0 else 1)
        rays = rays @ level_axes(up)
        copy, site = rays[:, :2] @ (1, 1j) / np.maximum(-rays[:, 2], 1e-3), local[:, :2] @ (1, 1j)
        turn, shift = np.linalg.lstsq(np.column_stack([copy, np.ones(len(copy))]), site, rcond=None)[0]
        state = [*angles_from_up(up), np.log(abs(turn) + 1e-9), shift.real, shift.imag, np.angle(turn), *free]
        return float(np.linalg.norm(turn * copy + shift - site)), np.array(state)

    _, first = min(map(start, [1.0] if focal_known else _FIRST_ZOOMS), key=lambda pair: pair[0])
    initial = refine(first, np.eye(2)).x
    # An error of the survey is many pixels nearby, and far off only a few, all of them sideways.
    shifted = (
        project(initial, local[:, None] + _SURVEY_DEVIATION * np.eye(2, 3)) - project(initial, local)[:, None]
    )
    noise = shifted.transpose(0, 2, 1) @ shifted + _PIXEL_DEVIATION**2 * np.eye(2)
    best = refine(initial, np.linalg.inv(np.linalg.cholesky(noise)))

    scatter = max(2 * best.cost / (len(best.fun) - len(best.x)), 1.0)
    covariance = scatter * np.linalg.inv(best.jac.T @ best.jac + 1e-9 * np.eye(len(best.x)))
    transform = pose(best.x)
    transform[:2, 3] += middle
    mount = Mount(*angles_from_up(transform[2, :3]), float(transform[2, 3]), covariance[:3, :3])
    focal_deviation = 0.0 if focal_known else float(np.sqrt(abs(covariance[6, 6])))
    errors = np.linalg.norm(project(best.x, local) - pixels, axis=1)
    deviations = np.linalg.norm(best.fun[: pixels.size].reshape(-1, 2), axis=1)
    return Survey(lens(best.x), mount, transform, focal_deviation, errors), deviations
