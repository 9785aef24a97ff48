"""The `prior` lifter: an upright cuboid fitted to the 2D box, with no learned weights."""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.lift.fusion.cues import SizeCue
from ovmono3d_core.lift.fusion.outline import Outline, OutlineCue
from ovmono3d_core.lift.fusion.sensors import sensor_cues
from ovmono3d_core.lift.fusion.solver import LOG_DISTANCE, LOG_SPANS, STATE_SIZE, solve
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.size_table import SizePrior

_YAWS = np.radians(np.arange(-75, 91, 15))
_ALIGNMENT = 0.8  # cameras tend to look along roads and walls, which settles an outline's mirror ambiguity
_HALF_TURN_VARIANCE = np.pi**2 / 12
_KNOWN_TILT_VARIANCE, _UNKNOWN_TILT_VARIANCE = np.radians([3, 25]) ** 2
# Hidden parts and loose boxes give errors with heavier tails than the solver's Gaussians. These two widen
# its covariance until the 95% ellipsoid holds about that share of truths in the indoor and KITTI train sets.
_COVARIANCE_FACTOR = 1.5
_CENTER_SPREAD = 0.1  # of the cuboid's mean side


class Cuboids(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray
    rotations: np.ndarray
    covariances: np.ndarray
    rotation_covariances: np.ndarray


class PriorLifter:
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def __call__(self, seen: LiftInput) -> Detections:
        cuboids = lift_with_priors(seen.camera, seen.boxes, seen.priors, seen.depth, seen.fixed_camera)
        return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)


def lift_with_priors(
    camera: Camera, boxes: np.ndarray, priors: SizePrior, depth: np.ndarray | None, fixed_camera: bool = False
) -> Cuboids:
    up = UPRIGHT if camera.up is None else camera.up
    rotations = upright_rotations(up, _YAWS)
    outline = Outline(camera, boxes)
    outline_cue = OutlineCue(outline, rotations)
    start = _start(outline, outline_cue, priors.log_size)

    doubtful, priors = sensor_cues(
        camera, boxes, priors, depth, fixed_camera, outline.ray_frames, rotations, start
    )
    size_cue = SizeCue(priors, camera.up is not None)
    log_priors = _ALIGNMENT * np.cos(4 * _YAWS)
    solution = solve(start, outline.ray_frames, log_priors, [outline_cue, size_cue], doubtful)

    center_variances = (_CENTER_SPREAD * solution.sizes.mean(axis=1)) ** 2
    # An outline says little about yaw, and nothing about which end is the front.
    about_up = np.outer(up, up)
    tilt = _UNKNOWN_TILT_VARIANCE if camera.up is None else _KNOWN_TILT_VARIANCE
    tilts = tilt + (1 - priors.upright) * _HALF_TURN_VARIANCE
    return Cuboids(
        solution.centers,
        solution.sizes,
        rotations[solution.rotation_indices],
        _COVARIANCE_FACTOR * solution.covariances + center_variances[:, None, None] * np.eye(3),
        _HALF_TURN_VARIANCE * about_up + tilts[:, None, None] * (np.eye(3) - about_up),
    )


def _start(outline: Outline, outline_cue: OutlineCue, log_sizes: np.ndarray) -> np.ndarray:
    """The usual size, at the distance where it fills the box."""
    reach, _ = outline_cue.reach(log_sizes[:, None])
    states = np.zeros((*reach.shape[:2], STATE_SIZE))
    states[..., LOG_DISTANCE] = np.log(2 * reach / outline.extents[:, None]).mean(axis=-1)
    states[..., LOG_SPANS] = log_sizes[:, None] - states[..., LOG_DISTANCE, None]
    return states
