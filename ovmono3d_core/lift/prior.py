"""The `prior` lifter: an upright cuboid fitted to the 2D box, with no learned weights."""

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.lift.fusion.cues import size_cue
from ovmono3d_core.lift.fusion.outline import Outline, OutlineCue
from ovmono3d_core.lift.fusion.planes import on_shared_planes
from ovmono3d_core.lift.fusion.sensors import sensor_cues
from ovmono3d_core.lift.fusion.solver import LOG_DISTANCE, LOG_SPANS, STATE_SIZE, solve
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

_YAWS = np.radians(np.arange(-75, 91, 15))
_ALIGNMENT = 0.8  # cameras tend to look along roads and walls, which settles an outline's mirror ambiguity
_HALF_TURN_VARIANCE = np.pi**2 / 12
_KNOWN_TILT_VARIANCE, _UNKNOWN_TILT_VARIANCE = np.radians([3, 25]) ** 2
# Hidden parts and loose boxes give errors with heavier tails than the solver's Gaussians. These two widen
# its covariance until the 95% ellipsoid holds about that share of truths in the indoor and KITTI train sets.
_COVARIANCE_FACTOR = 1.5
_CENTER_STD = 0.1  # of the cuboid's mean side


class PriorLifter:
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def __call__(self, seen: LiftInput) -> Detections:
        cuboids = lift_with_priors(seen)
        if seen.depth is None:
            cuboids = on_shared_planes(cuboids, seen)
        return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)


def lift_with_priors(seen: LiftInput) -> Cuboids:
    """A cuboid for each box by itself."""
    camera, boxes, priors = seen.camera, seen.boxes, seen.priors
    up = UPRIGHT if camera.up is None else camera.up
    rotations = upright_rotations(up, _YAWS)
    outline = Outline(camera, boxes)
    outline_cue = OutlineCue(outline, rotations)
    start = _start(outline, outline_cue, priors.log_size)

    robust, priors = sensor_cues(seen, outline.ray_frames, rotations, start)
    cues = outline_cue, size_cue(priors, camera.pitch_known)
    log_priors = _ALIGNMENT * np.cos(4 * _YAWS)
    solution = solve(start, outline.ray_frames, log_priors, cues, robust)

    center_variances = (_CENTER_STD * solution.sizes.mean(axis=1)) ** 2
    # An outline says little about yaw, and nothing about which end is the front.
    about_up = np.outer(up, up)
    tilt = _KNOWN_TILT_VARIANCE if camera.pitch_known else _UNKNOWN_TILT_VARIANCE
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
