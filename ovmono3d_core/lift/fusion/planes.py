"""Objects on one floor, or on one table, correct one another's scale where that plane is not known.

Each object that stands on a plane is evidence for the camera's height above it and for its pitch. An object
is rescaled by what the others say, so that it never confirms itself.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT, angles_from_up, up_from_angles
from ovmono3d_core.geometry.vectors import dot
from ovmono3d_core.lift.fusion.rescaling import log_range_variances, rescaled, shares_of_the_vote, trust_in
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

_BASE_STD = 0.12  # of the cuboid's height
_TILT_STD = 0.012  # radians
_MOST_STANDING, _ON_THE_TABLE = 0.9, 0.5  # the latter is the share of what is not on the floor
_ELSEWHERE = 0.25  # the density, in log height, of an object that is not on the plane
# Medians and standard deviations. In a room, half of all cameras are held by someone, or are as high.
_PITCH = 15.0, 25.0  # degrees
_HELD, _ANY_HEIGHT = (np.log(1.35), 0.1), (np.log(1.3), 1.1)  # log metres
_ROOM = 7.0  # metres: things that are typically farther away than this are not in one
_NEGLIGIBLE = -30.0  # a log ratio. Much lower ones would give subnormal numbers, which are slow


class _Planes(NamedTuple):
    """Candidates: each of A directions of up with each of H heights."""

    ups: np.ndarray  # 3xA
    log_heights: np.ndarray
    log_priors: np.ndarray  # AxH
    tilt_std: float


def on_shared_planes(cuboids: Cuboids, seen: LiftInput) -> Cuboids:
    """The cuboids, moved along their rays: first by the floor if it is not known, then by a table."""
    camera, on_ground = seen.camera, seen.priors.on_ground
    if len(on_ground) < (2 if camera.up is None else 1):
        return cuboids
    if camera.measured().ground is None:
        weights = on_ground * seen.scores**2 + 1e-9
        typical = np.exp(np.log(dot(cuboids.centers, cuboids.centers)) @ weights / (2 * weights.sum()))
        held = camera.pitch_known / (1 + (typical / _ROOM) ** 6)
        cuboids = _vote(cuboids, _planes(camera, True, held), np.minimum(on_ground, _MOST_STANDING), seen)
    if not camera.pitch_known:  # small objects say too little about both the pitch and a height
        return cuboids
    return _vote(cuboids, _planes(camera, False), _ON_THE_TABLE * (1 - on_ground), seen)


def _planes(camera: Camera, floor: bool, held: float = 0.0) -> _Planes:
    """`held` is the odds that the camera is at a hand's height."""
    log_heights, any_height, held_height = _heights(130 if camera.pitch_known else 65)
    log_priors, step = np.log(any_height + held * held_height), 4.0
    if floor and camera.ground is not None:
        log_heights, log_priors, step = np.log(camera.ground[3:]), np.zeros(1), 0.5
    up = UPRIGHT if camera.up is None else camera.up
    if camera.pitch_known:
        return _Planes(up[:, None], log_heights, log_priors, _TILT_STD)
    pitches = np.arange(-20, 90, step)
    log_priors = log_priors - 0.5 * ((pitches[:, None] - _PITCH[0]) / _PITCH[1]) ** 2
    tilt_std = np.hypot(_TILT_STD, np.radians(step / 2))
    return _Planes(up_from_angles(pitches, angles_from_up(up)[1]), log_heights, log_priors, tilt_std)


@cache
def _heights(count: int) -> tuple[np.ndarray, ...]:
    """Log heights, with their prior densities for any camera and for one that is held."""
    logs = np.linspace(np.log(0.05), np.log(40), count)
    return logs, *(_normal(logs - median, np.array(std**2)) for median, std in (_ANY_HEIGHT, _HELD))


def _vote(cuboids: Cuboids, planes: _Planes, standing: np.ndarray, seen: LiftInput) -> Cuboids:
    """`standing` is each cuboid's chance of being on the plane."""
    centers, sizes, rotations = cuboids[:3]
    ranges = np.sqrt(dot(centers, centers))[:, None]
    variances = log_range_variances(cuboids)[:, None]
    heights = (sizes[:, None] @ np.abs(rotations.swapaxes(1, 2) @ planes.ups))[:, 0]  # N x directions
    drops = heights / 2 - centers @ planes.ups
    drop_stds = np.hypot(_BASE_STD * heights, planes.tilt_std * ranges)
    below, least_drops = drops > 2 * drop_stds, np.maximum(drops, drop_stds)
    totals = variances + (drop_stds / least_drops) ** 2

    # N x directions x heights is large, so it is in single precision.
    log_heights = planes.log_heights.astype(np.float32)
    gaps = log_heights - _column(np.log(least_drops))
    # At the horizon an object fits any plane that passes near the camera, at any range.
    level = np.abs(np.exp(log_heights) - _column(drops)) < _column(2 * drop_stds)
    fits = np.where(below[..., None], _normal(gaps, _column(totals)), level * np.float32(_ELSEWHERE))
    others = _by_the_others(fits, standing * trust_in(seen.scores), planes, seen.labels)
    weights = fits * others
    # For each direction, the moments of the gaps.
    ones, weighted = np.ones_like(log_heights), weights * gaps
    shares, firsts, seconds = weights @ ones, weighted @ ones, (weighted * gaps) @ ones
    evidence = standing * shares.sum(axis=1) + (1 - standing) * _ELSEWHERE * others.sum(axis=(1, 2))

    gains, chances = below * variances / totals, standing / evidence
    shifts = chances * (gains * firsts).sum(axis=1)
    changes = chances * (gains * (gains * seconds - variances * shares)).sum(axis=1) - shifts**2
    return rescaled(cuboids, shifts, 1 + changes / variances[:, 0])


def _by_the_others(fits: np.ndarray, trust: np.ndarray, planes: _Planes, labels: list[str]) -> np.ndarray:
    """For each object, how likely all the others make each plane, over the likeliest."""
    votes = np.log(_column(trust[:, None]) * fits + _column((1 - trust[:, None]) * _ELSEWHERE))
    votes *= _column(shares_of_the_vote(trust, labels)[:, None])
    others = (planes.log_priors + votes.sum(axis=0)).astype(np.float32) - votes
    others -= others.max(axis=(1, 2), keepdims=True)
    return np.exp(np.maximum(others, _NEGLIGIBLE))


def _column(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[..., None]


def _normal(errors: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(errors**2 * (-0.5 / variances), _NEGLIGIBLE)) / np.sqrt(2 * np.pi * variances)
