"""The cue that a cuboid's base lies on the ground. Its error is an angle, so it is finite at the horizon."""

import math
from typing import NamedTuple

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.ground import level_left
from ovmono3d_core.geometry.vec3 import (
    Mat3,
    Vec3,
    absolute,
    apply,
    combine,
    dot,
    exp,
    multiply,
    scale,
)
from ovmono3d_core.lift.fusion.cues import log_odds_of
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, Residual, State, joined

_UNKNOWN_ROLL_STD = math.radians(2)
_BURIED_STD, _DEEPEST = 2.0, 14.0  # standard deviations. Deeper still, it is on a lower level


class _Noise(NamedTuple):
    tilt: float  # radians: slopes, suspension and calibration
    metres: float  # at most: a road undulates about its plane, and does not leave it for good
    height: float  # of the camera's height
    standing: float  # at most: even a car may be on a ramp, or have its wheels hidden


_MOVING = _Noise(0.012, 0.3, 0.015, 0.97)
# A pole does not pitch, and its plane was measured on the road that it watches, whose camber remains.
_FIXED = _Noise(0.004, 0.12, 0.008, 0.995)


class Ground(NamedTuple):
    """The ground under one box."""

    up: Vec3
    height: float  # of the camera. 0 if the ground is not known
    probability: float  # that the object stands on it
    rises: Vec3  # up, in the box's ray frame
    roll_variance: float
    noise: _Noise


@inner
def ground_under(ray_frame: Mat3, mount: Mount, on_ground: float, fixed_camera: bool) -> Ground:
    noise, height = _FIXED if fixed_camera else _MOVING, mount.height if mount.pitch_known else 0.0
    probability = min(on_ground, noise.standing) if height else 0.0
    # A roll that is not known tilts the ground by more, the farther an object is to the side.
    roll_std = 0.0 if mount.roll_known else _UNKNOWN_ROLL_STD * dot(ray_frame[2], level_left(mount.up))
    return Ground(mount.up, height, probability, apply(ray_frame, mount.up), roll_std**2, noise)


@inner
def _drop_and_std(ground: Ground, state: State) -> tuple[float, float]:
    """The drop is the camera's height over the distance."""
    drop, noise = ground.height * math.exp(-state[LOG_DISTANCE]), ground.noise
    tilt = min(noise.tilt, noise.metres / ground.height * drop)
    return drop, math.sqrt(tilt**2 + (noise.height * drop) ** 2 + ground.roll_variance)


@inner
def ground_residual(ground: Ground, rotation: Mat3, state: State) -> Residual:
    """Over the distance: the centre's height above the camera, plus the drop, less half the cuboid's."""
    (drop, std), rises = _drop_and_std(ground, state), ground.rises
    halves = scale(-0.5, multiply(absolute(combine(ground.up, rotation)), exp(state[3:])))
    error = dot(rises, (state[0], state[1], 1.0)) + drop + sum(halves)
    return Residual(error / std, joined(scale(1 / std, (rises[0], rises[1], -drop)), scale(1 / std, halves)))


@inner
def standing_log_odds(ground: Ground, state: State) -> float:
    drop, std = _drop_and_std(ground, state)
    return log_odds_of(ground.probability, std, drop + 4 * std)


@inner
def log_chance_off_ground(error: float) -> float:
    """What does not stand on the ground is above it, and hardly ever far under it."""
    return -0.5 * (max(min(error, 0.0), -_DEEPEST) / _BURIED_STD) ** 2
