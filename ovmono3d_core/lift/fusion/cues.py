"""Linear cues, and those that fix a cuboid's scale: its usual size, and the ground."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.geometry.vectors import IDENTITY
from ovmono3d_core.lift.fusion.solver import (
    DIRECTION,
    LOG_DISTANCE,
    LOG_SPANS,
    STATE_SIZE,
    Residuals,
    RobustCue,
)
from ovmono3d_core.lift.size_table import SizePrior

_UNKNOWN_TILT_STD = 0.15  # how much a tilt that is not known can seem to change each side
_UNKNOWN_ROLL_STD = np.radians(2)
_BURIED_STD, _DEEPEST = 2.0, 14.0  # standard deviations. Deeper still, it is on a lower level
_ONES, _THIRDS = np.ones(STATE_SIZE), np.full(3, 1 / 3)
_POWERS = np.array([0.0, 0, -1, 1, 1, 1])  # of the state's exponentials in the ground's error
_TO_LOG_SIZES = np.eye(STATE_SIZE)[LOG_SPANS] + np.eye(STATE_SIZE)[LOG_DISTANCE]


class _GroundNoise(NamedTuple):
    tilt: float  # radians: slopes, suspension and calibration
    metres: float  # at most: a road undulates about its plane, and does not leave it for good
    height: float  # of the camera's height
    standing: float  # at most: even a car may be on a ramp, or have its wheels hidden


_MOVING = _GroundNoise(0.012, 0.3, 0.015, 0.97)
# A pole does not pitch, and its plane was measured on the road that it watches, whose camber remains.
_FIXED = _GroundNoise(0.004, 0.12, 0.008, 0.995)


def log_odds_of(
    probability: np.ndarray | float, std: np.ndarray, outlier_range: np.ndarray | float
) -> np.ndarray:
    """A zero error under a Gaussian of `std`, against one drawn evenly from `outlier_range`."""
    with np.errstate(divide="ignore"):
        return np.log(probability / (1 - probability) / math.sqrt(math.tau) * outlier_range / std)


class LinearCue:
    """Its errors are `whitenings @ (states - means)`. Those are NxRxKx6 and NxRx6, where R may be 1."""

    linear = True

    def __init__(self, means: np.ndarray, whitenings: np.ndarray) -> None:
        self._means, self._whitenings = means, whitenings

    def residuals(self, states: np.ndarray) -> Residuals:
        return Residuals((self._whitenings @ (states - self._means)[..., None])[..., 0], self._whitenings)


class DistanceCue(RobustCue):
    """A measured distance. Its error is `rows · (states - means)`, of which each is NxRx6.

    Args:
        log_odds: From `log_odds_of`.
    """

    linear = True

    def __init__(self, means: np.ndarray, rows: np.ndarray, log_odds: np.ndarray) -> None:
        self._means, self._rows, self._log_odds = means, rows, log_odds

    def residuals(self, states: np.ndarray) -> Residuals:
        return Residuals(((states - self._means) * self._rows) @ _ONES, self._rows)

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        return self._log_odds


def size_cue(priors: SizePrior, gravity_known: bool = True) -> LinearCue:
    """The sides are near the usual ones. Their errors share that of the scale."""
    # Lying on another side exchanges an object's sides, which makes it seem rounder and less certain.
    shape, tumbling = priors.log_size - (priors.log_size @ _THIRDS)[:, None], 1 - priors.upright
    means = np.zeros((len(shape), 1, STATE_SIZE))
    means[:, 0, LOG_SPANS] = priors.log_size - tumbling[:, None] * shape
    variances = priors.shape_std**2 + tumbling * (shape**2 @ _THIRDS)
    variances += 0 if gravity_known else _UNKNOWN_TILT_STD**2
    # The covariance's eigenvalues are the shape's variance, and along (1, 1, 1) that plus thrice the scale's.
    across, along = variances**-0.5, (variances + 3 * priors.scale_std**2) ** -0.5
    whitenings = across[:, None, None] * IDENTITY + ((along - across) / 3)[:, None, None]
    return LinearCue(means, (whitenings @ _TO_LOG_SIZES)[:, None])


class GroundCue(RobustCue):
    """The cuboid's base lies on the ground. The error is an angle, so it stays finite at the horizon.

    Over the distance, it is the centre's height above the camera, plus the camera's above the ground (the
    drop), less half the cuboid's. The first is linear in the state, and the others in its exponential.
    """

    linear = False

    def __init__(
        self,
        camera: Camera,
        ray_frames: np.ndarray,
        rotations: np.ndarray,
        on_ground: np.ndarray,
        fixed_camera: bool,
    ) -> None:
        assert camera.ground is not None
        up, self._height = camera.ground[:3], float(camera.ground[3])
        self._noise = _FIXED if fixed_camera else _MOVING
        self._probability = np.minimum(on_ground, self._noise.standing)[:, None]
        self._roll_variances = 0.0
        if not camera.angles_known[1]:  # that tilts the ground by more, the farther an object is to the side
            self._roll_variances = (_UNKNOWN_ROLL_STD * ray_frames[:, 2] @ level_axes(up)[:, 1:2]) ** 2

        rises = (ray_frames @ up)[:, None]
        self._slopes, self._factors = np.zeros((2, len(ray_frames), rotations.shape[-3], STATE_SIZE))
        self._slopes[..., DIRECTION], self._offsets = rises[..., :2], rises[..., 2]
        self._factors[..., LOG_DISTANCE] = self._height
        self._factors[..., LOG_SPANS] = np.abs(up @ rotations) / -2

    def _stds(self, drops: np.ndarray) -> np.ndarray:
        tilts = np.minimum(self._noise.tilt, self._noise.metres / self._height * drops)
        return np.sqrt(tilts**2 + (self._noise.height * drops) ** 2 + self._roll_variances)

    def residuals(self, states: np.ndarray) -> Residuals:
        terms = self._factors * np.exp(_POWERS * states)
        stds = self._stds(terms[..., LOG_DISTANCE])
        errors = (self._slopes * states + terms) @ _ONES + self._offsets
        return Residuals(errors / stds, (self._slopes + _POWERS * terms) / stds[..., None])

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        drops = self._height * np.exp(-states[..., LOG_DISTANCE])
        stds = self._stds(drops)
        return log_odds_of(self._probability, stds, drops + 4 * stds)

    def log_chance_otherwise(self, errors: np.ndarray) -> np.ndarray:
        """What does not stand on the ground is above it, and hardly ever far under it."""
        return -0.5 / _BURIED_STD**2 * np.maximum(np.minimum(errors, 0), -_DEEPEST) ** 2
