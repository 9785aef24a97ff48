"""Objects on one floor, or on one table, correct one another's scale where that plane is not known.

Each object that stands on a plane is evidence for the camera's height above it and for its pitch. An object
is rescaled by what the others say, so that it never confirms itself.
"""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT, angles_from_up, up_from_angles
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

_BASE_STD = 0.12  # of the cuboid's height
_TILT_STD = 0.012  # radians
_MOST_STANDING, _ON_THE_TABLE = 0.9, 0.5  # the latter is the share of what is not on the floor
_SHARED_ERROR = 0.5  # the correlation between the scale errors of two objects of one label
_ELSEWHERE = 0.25  # the density, in log height, of an object that is not on the plane
# Medians and standard deviations. In a room, half of all cameras are held by someone, or are as high.
_PITCH = 15.0, 25.0  # degrees
_HELD, _ANY_HEIGHT = (np.log(1.35), 0.1), (np.log(1.3), 1.1)  # log metres
_ROOM = 7.0  # metres: things that are typically farther away than this are not in one


class _Planes(NamedTuple):
    """Candidates: each of A directions of up with each of H heights."""

    ups: np.ndarray  # 3xA
    log_heights: np.ndarray
    priors: np.ndarray  # AxH
    tilt_std: float


def on_shared_planes(cuboids: Cuboids, seen: LiftInput) -> Cuboids:
    """The cuboids, moved along their rays: first by the floor if it is not known, then by a table."""
    camera, on_ground = seen.camera, seen.priors.on_ground
    if len(on_ground) < (2 if camera.up is None else 1):
        return cuboids
    if camera.measured().ground is None:
        weights = on_ground * seen.scores**2 + 1e-9
        typical = np.exp(np.average(np.log(np.linalg.norm(cuboids.centers, axis=1)), weights=weights))
        held = camera.pitch_known / (1 + (typical / _ROOM) ** 6)
        cuboids = _vote(cuboids, _planes(camera, True, held), np.minimum(on_ground, _MOST_STANDING), seen)
    if not camera.pitch_known:  # small objects say too little about both the pitch and a height
        return cuboids
    return _vote(cuboids, _planes(camera, False), _ON_THE_TABLE * (1 - on_ground), seen)


def _planes(camera: Camera, floor: bool, held: float = 0.0) -> _Planes:
    """`held` is the odds that the camera is at a hand's height."""
    log_heights = np.linspace(np.log(0.05), np.log(40), 130 if camera.pitch_known else 65)
    usual = _normal(log_heights - _ANY_HEIGHT[0], _ANY_HEIGHT[1] ** 2)
    usual += held * _normal(log_heights - _HELD[0], _HELD[1] ** 2)
    step = 4.0
    if floor and camera.ground is not None:
        log_heights, usual, step = np.log(camera.ground[3:]), np.ones(1), 0.5
    up = UPRIGHT if camera.up is None else camera.up
    if camera.pitch_known:
        return _Planes(up[:, None], log_heights, usual[None], _TILT_STD)
    pitches = np.arange(-20, 90, step)
    priors = np.outer(_normal(pitches - _PITCH[0], _PITCH[1] ** 2), usual)
    tilt_std = np.hypot(_TILT_STD, np.radians(step / 2))
    return _Planes(up_from_angles(pitches, angles_from_up(up)[1]), log_heights, priors, tilt_std)


def _vote(cuboids: Cuboids, planes: _Planes, standing: np.ndarray, seen: LiftInput) -> Cuboids:
    """`standing` is each cuboid's chance of being on the plane. Arrays are N x directions x heights."""
    centers, sizes, rotations, covariances, _ = cuboids
    ranges = np.linalg.norm(centers, axis=1)[:, None, None]
    rays = centers / ranges[:, 0]
    variances = rays[:, None] @ covariances @ rays[..., None] / ranges**2  # of the log range
    heights = np.abs(planes.ups.T @ rotations) @ sizes[..., None]
    drops = heights / 2 - (centers @ planes.ups)[..., None]
    drop_stds = np.hypot(_BASE_STD * heights, planes.tilt_std * ranges)
    below = drops > 2 * drop_stds
    # At the horizon an object fits any plane that passes near the camera, at any range.
    level = ~below & (np.abs(np.exp(planes.log_heights) - drops) < 2 * drop_stds)
    drops = np.maximum(drops, drop_stds)
    totals = variances + (drop_stds / drops) ** 2
    gaps = planes.log_heights - np.log(drops)
    fits = below * _normal(gaps, totals) + level * _ELSEWHERE

    standing = standing[:, None, None]
    trust = standing * seen.scores.clip(0, 1)[:, None, None] ** 2
    # Objects of one label share much of their error, so each counts for less the more there are.
    labels = np.array(seen.labels)
    alike = ((labels[:, None] == labels) @ trust[:, 0])[..., None] - trust
    votes = np.log(trust * fits + (1 - trust) * _ELSEWHERE) / (1 + _SHARED_ERROR * alike)
    others = np.log(planes.priors) + votes.sum(axis=0) - votes
    others = np.exp(others - others.max(axis=(1, 2), keepdims=True))
    weights = standing * fits * others
    weights /= _sum(weights) + (1 - standing) * _ELSEWHERE * _sum(others)

    gains = below * variances / totals
    shifts = _sum(weights * gains * gaps)
    left = variances + _sum(weights * ((gains * gaps) ** 2 - gains * variances)) - shifts**2
    # Scaling about the camera leaves the image as it is. Only the variance along the ray shrinks.
    squeeze = np.exp(shifts) * (np.eye(3) + (np.sqrt(left / variances) - 1) * rays[..., None] * rays[:, None])
    scales = np.exp(shifts[:, 0])
    return cuboids._replace(
        centers=scales * centers, sizes=scales * sizes, covariances=squeeze @ covariances @ squeeze
    )


def _sum(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=(1, 2), keepdims=True)


def _normal(errors: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * errors**2 / variance) / np.sqrt(2 * np.pi * variance)
