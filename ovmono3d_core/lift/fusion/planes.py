"""Objects on one floor, or on one table, correct one another's scale where that plane is not known.

Each object that stands on a plane is evidence for the camera's height above it and for its pitch. An object
is rescaled by what the others say, so that it never confirms itself.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.ground import angles_from_up, up_from_angles
from ovmono3d_core.geometry.vec3 import Vec3, absolute, combine, dot, norm, vec
from ovmono3d_core.lift.fusion.rescaling import Voters, log_range_variance, rescaled, share_of_the_vote
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, LiftInput, cuboid_at, empty_cuboids, put_cuboid

_BASE_STD = 0.12  # of the cuboid's height
_TILT_STD = 0.012  # radians
_MOST_STANDING, _ON_THE_TABLE = 0.9, 0.5  # the latter is the share of what is not on the floor
_ELSEWHERE = 0.25  # the density, in log height, of an object that is not on the plane
# Medians and standard deviations. In a room, half of all cameras are held by someone, or are as high.
_PITCH = 15.0, 25.0  # degrees
_HELD, _ANY_HEIGHT = (np.log(1.35), 0.1), (np.log(1.3), 1.1)  # log metres
_ROOM = 7.0  # metres: things that are typically farther away than this are not in one
_FARTHEST = 4.0  # standard deviations, past which a plane does not fit at all
_UNLIKELY = 1e-6  # of the likeliest plane's chance


class _Planes(NamedTuple):
    """Candidates: each of A directions of up with each of H heights."""

    ups: np.ndarray  # Ax3
    up_log_priors: np.ndarray
    tilt_std: float
    heights: np.ndarray
    log_heights: np.ndarray
    height_log_priors: np.ndarray


class _Base(NamedTuple):
    """How far a cuboid's base is under the camera, for one direction of up."""

    drop: float
    std: float
    below: bool  # clearly under the horizon
    log_drop: float
    log_variance: float


def on_shared_planes(cuboids: Cuboids, seen: LiftInput, voters: Voters) -> Cuboids:
    """The cuboids, moved along their rays: first by the floor if it is not known, then by a table."""
    mount, on_ground = seen.camera.mount, floats(seen.priors.on_ground)
    if len(on_ground) < (2 if seen.camera.up is None else 1):
        return cuboids
    if not (mount.pitch_known and mount.height):
        held = mount.pitch_known and _odds_of_a_room(cuboids.centers, on_ground * seen.scores**2 + 1e-9)
        cuboids = _vote(cuboids, voters, _planes(mount, held), np.minimum(on_ground, _MOST_STANDING))
    if not mount.pitch_known:  # small objects say too little about both the pitch and a height
        return cuboids
    return _vote(cuboids, voters, _planes(mount._replace(height=0.0), 0), _ON_THE_TABLE * (1 - on_ground))


def _odds_of_a_room(centers: np.ndarray, weights: np.ndarray) -> float:
    typical = math.exp(np.log((centers**2).sum(axis=1)) @ weights / (2 * weights.sum()))
    return 1 / (1 + (typical / _ROOM) ** 6)


def _planes(mount: Mount, held: float) -> _Planes:
    """`held` is the odds that the camera is at a hand's height."""
    if mount.height:
        height = np.array([mount.height])
        return _Planes(*_pitches(mount.up, 0.5), height, np.log(height), np.zeros(1))
    heights, log_heights, any_height, held_height = _heights(130 if mount.pitch_known else 65)
    levels = heights, log_heights, np.log(any_height + held * held_height)
    if mount.pitch_known:
        return _Planes(np.array([mount.up]), np.zeros(1), _TILT_STD, *levels)
    return _Planes(*_pitches(mount.up, 4.0), *levels)


@lru_cache(maxsize=16)
def _pitches(up: Vec3, step: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Directions of up, `step` degrees apart, with their log priors and the standard deviation of each."""
    pitches = np.arange(-20, 90, step)
    ups = floats(up_from_angles(pitches, angles_from_up(np.array(up))[1]).T)
    return ups, -0.5 * ((pitches - _PITCH[0]) / _PITCH[1]) ** 2, math.hypot(_TILT_STD, math.radians(step / 2))


@cache
def _heights(count: int) -> tuple[np.ndarray, ...]:
    """Heights and their logs, with their prior densities for any camera and for one that is held."""
    logs = np.linspace(np.log(0.05), np.log(40), count)
    priors = ([_normal(log - median, std**2) for log in logs] for median, std in (_ANY_HEIGHT, _HELD))
    return np.exp(logs), logs, *map(floats, priors)


@compiled
def _vote(cuboids: Cuboids, voters: Voters, planes: _Planes, standing: np.ndarray) -> Cuboids:
    """`standing` is each cuboid's chance of being on the plane."""
    count, shape = len(standing), (len(planes.ups), len(planes.heights))
    voters = Voters(standing * voters.trust, voters.labels)
    fits, votes = np.zeros((count, *shape), np.float32), np.zeros((count, *shape), np.float32)
    for row in range(count):
        trust = voters.trust[row]
        odds, share = trust / ((1 - trust) * _ELSEWHERE), share_of_the_vote(voters, row)
        _put_fits(fits[row], votes[row], cuboid_at(cuboids, row), planes, odds, share)
    chances, moved = _chances(planes, votes), empty_cuboids(count)
    for row in range(count):
        cuboid = cuboid_at(cuboids, row)
        put_cuboid(moved, row, _by_the_others(cuboid, standing[row], planes, chances, fits[row], votes[row]))
    return moved


@inner
def _base(cuboid: Cuboid, up: Vec3, tilt_std: float) -> _Base:
    height = dot(cuboid.size, absolute(combine(up, cuboid.rotation)))
    drop = height / 2 - dot(cuboid.center, up)
    std = math.sqrt((_BASE_STD * height) ** 2 + (tilt_std * norm(cuboid.center)) ** 2)
    least = max(drop, std)
    return _Base(drop, std, drop > 2 * std, math.log(least), log_range_variance(cuboid) + (std / least) ** 2)


@inner
def _put_fits(
    fits: np.ndarray, votes: np.ndarray, cuboid: Cuboid, planes: _Planes, odds: float, share: float
) -> None:
    """How well the cuboid fits each plane, and its vote: by how much that raises the log chance."""
    for pitch in range(len(planes.ups)):
        base = _base(cuboid, vec(planes.ups[pitch]), planes.tilt_std)
        for level in range(len(planes.heights)):
            gap = planes.log_heights[level] - base.log_drop
            if base.below and gap**2 < _FARTHEST**2 * base.log_variance:
                fit = _normal(gap, base.log_variance)
            elif not base.below and abs(planes.heights[level] - base.drop) < 2 * base.std:
                fit = _ELSEWHERE  # at the horizon it fits any plane that passes near the camera, at any range
            else:
                continue
            fits[pitch, level], votes[pitch, level] = fit, share * np.log(np.float32(1 + odds * fit))


@inner
def _chances(planes: _Planes, votes: np.ndarray) -> np.ndarray:
    """Of each plane given all the votes, over the likeliest's."""
    chances = np.empty(votes.shape[1:])
    for pitch, level in np.ndindex(chances.shape):
        total = planes.up_log_priors[pitch] + planes.height_log_priors[level]
        for row in range(len(votes)):
            total += votes[row, pitch, level]
        chances[pitch, level] = total
    return np.exp(chances - chances.max())


@inner
def _by_the_others(
    cuboid: Cuboid, standing: float, planes: _Planes, chances: np.ndarray, fits: np.ndarray, votes: np.ndarray
) -> Cuboid:
    """Its own `votes` are taken out of the planes' `chances` again."""
    variance, evidence, shift, change = log_range_variance(cuboid), 0.0, 0.0, 0.0
    for pitch in range(len(planes.ups)):
        base = _base(cuboid, vec(planes.ups[pitch]), planes.tilt_std)
        gain = base.below * variance / base.log_variance
        for level in range(len(planes.heights)):
            chance, fit = chances[pitch, level], fits[pitch, level]
            if fit and chance > _UNLIKELY:
                chance *= math.exp(-votes[pitch, level])
                step, weight = gain * (planes.log_heights[level] - base.log_drop), standing * fit * chance
                evidence, shift = evidence + weight, shift + weight * step
                change += weight * (step**2 - gain * variance)
            evidence += (1 - standing) * _ELSEWHERE * chance
    shift /= evidence
    return rescaled(cuboid, shift, 1 + (change / evidence - shift**2) / variance)


@inner
def _normal(error: float, variance: float) -> float:
    return np.exp(np.float32(-0.5 / variance * error**2)) * (1 / math.sqrt(2 * math.pi * variance))
