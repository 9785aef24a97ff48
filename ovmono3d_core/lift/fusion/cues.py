"""The cues that fix a cuboid's scale: its usual size, and the ground."""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.lift.fusion.solver import (
    DIRECTION,
    LOG_DISTANCE,
    LOG_SPANS,
    STATE_SIZE,
    Residuals,
    RobustCue,
    directions,
)
from ovmono3d_core.lift.size_table import SizePrior

_UNKNOWN_TILT_STD = 0.15  # how much a tilt that is not known can seem to change each side
_UNKNOWN_ROLL_STD = np.radians(2)
_BURIED_STD, _DEEPEST = 2.0, 14.0  # standard deviations. Deeper still, it is on a lower level


class _GroundNoise(NamedTuple):
    tilt: float  # radians: slopes, suspension and calibration
    metres: float  # at most: a road undulates about its plane, and does not leave it for good
    height: float  # of the camera's height
    standing: float  # at most: even a car may be on a ramp, or have its wheels hidden


_MOVING = _GroundNoise(0.012, 0.3, 0.015, 0.97)
# A pole does not pitch, and its plane was measured on the road that it watches, whose camber remains.
_FIXED = _GroundNoise(0.004, 0.12, 0.008, 0.995)


def log_odds_of(probability: np.ndarray, std: np.ndarray, outlier_range: np.ndarray | float) -> np.ndarray:
    """A zero error under a Gaussian of `std`, against one drawn evenly from `outlier_range`."""
    with np.errstate(divide="ignore"):
        return np.log(probability / (1 - probability) * outlier_range / (np.sqrt(2 * np.pi) * std))


class SizeCue:
    def __init__(self, priors: SizePrior, gravity_known: bool) -> None:
        # Lying on another side exchanges an object's sides, which makes it seem rounder and less certain.
        shape = priors.log_size - priors.log_size.mean(axis=1, keepdims=True)
        tumbling = 1 - priors.upright
        self._log_sizes = priors.log_size - tumbling[:, None] * shape
        shape_variance = priors.shape_std**2 + tumbling * shape.var(axis=1)
        shape_variance += 0 if gravity_known else _UNKNOWN_TILT_STD**2
        covariances = priors.scale_std[:, None, None] ** 2 + shape_variance[:, None, None] * np.eye(3)
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariances))
        self._jacobians = np.zeros((len(covariances), 1, 3, STATE_SIZE))
        self._jacobians[:, 0, :, LOG_DISTANCE] = self._whiten.sum(axis=2)
        self._jacobians[:, 0, :, LOG_SPANS] = self._whiten

    def residuals(self, states: np.ndarray) -> Residuals:
        errors = states[..., LOG_SPANS] + states[..., LOG_DISTANCE, None] - self._log_sizes[:, None]
        jacobians = np.broadcast_to(self._jacobians, (*errors.shape, STATE_SIZE))
        return Residuals(errors @ self._whiten.transpose(0, 2, 1), jacobians)


class GroundCue(RobustCue):
    """The cuboid's base lies on the ground. The error is an angle, so it stays finite at the horizon."""

    def __init__(
        self,
        camera: Camera,
        ray_frames: np.ndarray,
        rotations: np.ndarray,
        on_ground: np.ndarray,
        fixed_camera: bool,
    ) -> None:
        assert camera.ground is not None
        self._up, self._height, self._ray_frames = camera.ground[:3], camera.ground[3], ray_frames
        # A roll that was left out tilts the ground by more, the farther an object is to the side.
        sideways = ray_frames[:, 2] @ level_axes(self._up)[:, 1:2]
        self._roll_stds = 0 if camera.angles_known[1] else _UNKNOWN_ROLL_STD * sideways
        self._verticals = np.abs(self._up @ rotations) / 2
        self._noise = _FIXED if fixed_camera else _MOVING
        self._probability = np.minimum(on_ground, self._noise.standing)[:, None]

    def _drop_and_std(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        drop = self._height * np.exp(-states[..., LOG_DISTANCE])
        tilt = np.minimum(self._noise.tilt, self._noise.metres * drop / self._height)
        return drop, np.hypot(np.hypot(tilt, self._roll_stds), self._noise.height * drop)

    def residuals(self, states: np.ndarray) -> Residuals:
        drop, std = self._drop_and_std(states)
        reaches = np.exp(states[..., LOG_SPANS]) * self._verticals
        errors = directions(states, self._ray_frames) @ self._up - reaches.sum(axis=-1) + drop
        jacobians = np.zeros(states.shape)
        jacobians[..., DIRECTION] = (self._ray_frames[:, :2] @ self._up)[:, None]
        jacobians[..., LOG_DISTANCE], jacobians[..., LOG_SPANS] = -drop, -reaches
        return Residuals((errors / std)[..., None], (jacobians / std[..., None])[:, :, None])

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        drop, std = self._drop_and_std(states)
        return log_odds_of(self._probability, std, drop + 4 * std)

    def log_chance_otherwise(self, states: np.ndarray) -> np.ndarray:
        """What does not stand on the ground is above it, and hardly ever far under it."""
        return -0.5 * (self.residuals(states).errors[..., 0].clip(-_DEEPEST, 0) / _BURIED_STD) ** 2
