"""The `prior` lifter: an upright cuboid fitted to the 2D box, with no learned weights."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.geometry.vec3 import EYE, blend, mat, mean, outer, scale, sub
from ovmono3d_core.lift.fusion.cues import SIZE_MEASUREMENTS, proportions, put_size_cue, variance_of
from ovmono3d_core.lift.fusion.depth import Samples, put_depth_cue, surface_in
from ovmono3d_core.lift.fusion.ground import ground_under
from ovmono3d_core.lift.fusion.outline import Outline, edges_of, reaches
from ovmono3d_core.lift.fusion.planes import on_shared_planes
from ovmono3d_core.lift.fusion.rescaling import Voters
from ovmono3d_core.lift.fusion.solver import Problem, Solution, solve
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, LOG_SPANS, ROW_SIZE, STATE_SIZE
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, LiftInput, blank_input, empty_cuboids, put_cuboid
from ovmono3d_core.lift.size_table import SizePrior, Usual, usual_of

_YAWS = np.radians(np.arange(-75, 91, 15))
_ALIGNMENT = 0.8  # cameras tend to look along roads and walls, which settles an outline's mirror ambiguity
_FIRST_STEPS, _LATER_STEPS = 4, 3
_UNKNOWN_TILT_STD = 0.15  # how much a tilt that is not known can seem to change each side
_HALF_TURN_VARIANCE = math.pi**2 / 12
_KNOWN_TILT_VARIANCE, _UNKNOWN_TILT_VARIANCE = math.radians(3) ** 2, math.radians(25) ** 2
# Hidden parts and loose boxes give errors with heavier tails than the solver's Gaussians. These two widen
# its covariance until the 95% ellipsoid holds about that share of truths in the indoor and KITTI train sets.
_COVARIANCE_FACTOR = 1.5
_CENTER_STD = 0.1  # of the cuboid's mean side


class PriorLifter:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self(blank_input())

    def __call__(self, seen: LiftInput) -> Detections:
        cuboids = lift_with_priors(seen)
        if seen.depth is None:
            cuboids = on_shared_planes(cuboids, seen, Voters.of(seen))
        return Detections(seen.labels, seen.scores, seen.boxes, *cuboids)


def lift_with_priors(seen: LiftInput) -> Cuboids:
    """A cuboid for each box by itself."""
    mount, priors, outline = seen.camera.mount, seen.priors.plain(), Outline.of(seen.camera, seen.boxes)
    rotations = floats(upright_rotations(np.array(mount.up), _YAWS))
    samples, starts = Samples.of(seen.depth, seen.camera, seen.boxes), _starts(outline, rotations, priors)
    log_priors = _ALIGNMENT * np.cos(4 * _YAWS)
    return _fit(outline, rotations, log_priors, starts, priors, samples, mount, seen.fixed_camera)


def _starts(outline: Outline, rotations: np.ndarray, priors: SizePrior) -> np.ndarray:
    """NxRx6: the usual size, at the distance where it fills the box."""
    reach = reaches(outline.edges.normals, rotations, priors.log_size)
    states = np.zeros((*reach.shape[:2], STATE_SIZE))
    states[..., LOG_DISTANCE] = np.log(2 * reach / outline.edges.extents[:, None]).mean(axis=-1)
    states[..., LOG_SPANS] = priors.log_size[:, None] - states[..., LOG_DISTANCE, None]
    return states


@compiled
def _fit(
    outline: Outline,
    rotations: np.ndarray,
    log_priors: np.ndarray,
    starts: np.ndarray,
    priors: SizePrior,
    samples: Samples,
    mount: Mount,
    fixed_camera: bool,
) -> Cuboids:
    cuboids, turns = empty_cuboids(len(starts)), len(rotations)
    for row in range(len(starts)):
        ray_frame, usual = mat(outline.ray_frames[row]), usual_of(priors, row)
        surface = surface_in(samples, row, ray_frame, rotations, starts[row], usual.scale_std)
        # Lying on another side exchanges an object's sides, which makes it seem rounder and less certain.
        tumbling = 1 - usual.upright
        log_size = sub(usual.log_size, scale(tumbling, proportions(usual.log_size)))
        shape_variance = usual.shape_std**2 + tumbling * variance_of(usual.log_size)
        shape_variance += 0.0 if mount.pitch_known else _UNKNOWN_TILT_STD**2

        linear, measured = np.empty((turns, SIZE_MEASUREMENTS, ROW_SIZE)), int(surface.measured)
        distances, log_odds = np.empty((turns, measured, ROW_SIZE)), np.empty((turns, measured))
        for number in range(turns):
            put_size_cue(linear[number], log_size, surface.scale_std, shape_variance)
            if measured:
                log_odds[number, 0] = put_depth_cue(distances[number, 0], surface)
        ground = ground_under(ray_frame, mount, usual.on_ground, fixed_camera)
        problem = Problem(ray_frame, rotations, log_priors, starts[row], linear, distances, log_odds, ground)
        solution = solve(problem, edges_of(outline, row), _FIRST_STEPS, _LATER_STEPS)
        put_cuboid(cuboids, row, _cuboid(solution, rotations, usual, mount))
    return cuboids


@inner
def _cuboid(solution: Solution, rotations: np.ndarray, usual: Usual, mount: Mount) -> Cuboid:
    covariance = blend(_COVARIANCE_FACTOR, solution.covariance, (_CENTER_STD * mean(solution.size)) ** 2, EYE)
    tilt = _KNOWN_TILT_VARIANCE if mount.pitch_known else _UNKNOWN_TILT_VARIANCE
    tilt += (1 - usual.upright) * _HALF_TURN_VARIANCE
    # An outline says little about yaw, and nothing about which end is the front.
    turns = blend(_HALF_TURN_VARIANCE - tilt, outer(mount.up, mount.up), tilt, EYE)
    return Cuboid(solution.center, solution.size, mat(rotations[solution.best_rotation]), covariance, turns)
