"""The network's guesses as cues, fused with the usual size, the ground and depth."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.vec3 import (
    EYE,
    Mat3,
    blend,
    exp,
    mat,
    mean,
    multiply,
    outer,
    put,
    put_mat,
    sub,
)
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.candidates import (
    CANDIDATES,
    Candidate,
    best_candidates,
)
from ovmono3d_core.lift.fusion.cues import SIZE_MEASUREMENTS, log_odds_of, put_size_cue
from ovmono3d_core.lift.fusion.depth import Samples, Surface, put_depth_cue, surface_in
from ovmono3d_core.lift.fusion.ground import ground_under
from ovmono3d_core.lift.fusion.noise import NoiseModel
from ovmono3d_core.lift.fusion.solver import Problem, Solution, solve
from ovmono3d_core.lift.fusion.state import (
    LOG_DISTANCE,
    ROW_SIZE,
    STATE_SIZE,
    only_distance,
    put_measurement,
    state_of,
)
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, LiftInput, empty_cuboids, put_cuboid
from ovmono3d_core.lift.size_table import SizePrior, Usual, usual_of
from ovmono3d_core.networks.crop_design import THINNEST, Estimates

_SHAPE_ROWS = (0, 1, 3, 4, 5)  # of a whitening: all but the distance's
_STEPS = 2  # the guesses and the sizes are linear in the state
_SCALE_APPLIES, _SCALE_OUTLIER_RANGE = 0.9, 2.0
# From this height in metres the ground fixes the range far better than the network, whose errors are biased.
_HIGH_CAMERA, _HIGH_SHAPE_FACTOR, _HIGH_SCALE_FACTOR = 3.0, 2.35, 3.0
_KNOWN_TILT_VARIANCE = math.radians(3) ** 2
_QUARTER_TURN_VARIANCE = (math.pi / 2) ** 2


def fuse(seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray], noise: NoiseModel) -> Cuboids:
    """A cuboid for each box of `seen`, from the network's `estimates` for its window alone."""
    samples, estimates = Samples.of(seen.depth, seen.camera, seen.boxes), Estimates(*map(floats, estimates))
    return _fuse(
        windows.frames, estimates, seen.priors.plain(), samples, seen.camera.mount, seen.fixed_camera, noise
    )


@compiled
def _fuse(
    ray_frames: np.ndarray,
    estimates: Estimates,
    priors: SizePrior,
    samples: Samples,
    mount: Mount,
    fixed_camera: bool,
    noise: NoiseModel,
) -> Cuboids:
    high = mount.height > _HIGH_CAMERA if mount.pitch_known and mount.height else fixed_camera
    shape_factor = noise.network_shape * (_HIGH_SHAPE_FACTOR if high else 1.0)
    scale_factor = noise.network_scale * (_HIGH_SCALE_FACTOR if high else 1.0)
    cuboids = empty_cuboids(len(ray_frames))
    for row in range(len(ray_frames)):
        ray_frame, given = mat(ray_frames[row]), usual_of(priors, row)
        usual = _thickened(given)
        candidates = best_candidates(estimates, row, usual, ray_frame, mount)
        rotations, log_priors, starts = _starts(candidates, usual)
        surface = surface_in(samples, row, ray_frame, rotations, starts, usual.scale_std)
        linear = _shape_cues(candidates, usual, surface, shape_factor, noise.table_shape)
        cube_depth = estimates.cube_depths[row]
        distances, log_odds = _distance_cues(
            candidates, usual, surface, scale_factor, fixed_camera, cube_depth
        )
        ground = ground_under(ray_frame, mount, usual.on_ground, fixed_camera)

        problem = Problem(ray_frame, rotations, log_priors, starts, linear, distances, log_odds, ground)
        solution = solve(problem, None, _STEPS, _STEPS)
        size = multiply(solution.best_size, exp(sub(given.log_size, usual.log_size)))
        turns = _rotation_covariance(estimates, row, candidates, solution, mount, noise.network_shape)
        rotation = candidates[solution.best_rotation].rotation
        put_cuboid(cuboids, row, Cuboid(solution.center, size, rotation, solution.covariance, turns))
    return cuboids


@inner
def _thickened(usual: Usual) -> Usual:
    """As the network would see it: it is trained to give a sheet some thickness."""
    (length, width, height), least = usual.log_size, max(usual.log_size) + math.log(THINNEST)
    log_size = max(length, least), max(width, least), max(height, least)
    return Usual(log_size, *usual[1:])


@inner
def _starts(candidates: list[Candidate], usual: Usual) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's rotation and log prior, and its state at the distance where it has the usual size."""
    rotations, log_priors = np.empty((CANDIDATES, 3, 3)), np.empty(CANDIDATES)
    starts = np.empty((CANDIDATES, STATE_SIZE))
    for number, candidate in enumerate(candidates):
        put_mat(rotations[number], candidate.rotation)
        put(starts[number], candidate.state)
        starts[number, LOG_DISTANCE] = mean(sub(usual.log_size, candidate.state[3:]))
        log_priors[number] = candidate.log_prior
    return rotations, log_priors, starts


@inner
def _shape_cues(
    candidates: list[Candidate], usual: Usual, surface: Surface, network_factor: float, table_factor: float
) -> np.ndarray:
    """The network's direction and sides over the distance, then the usual size."""
    rows = np.empty((CANDIDATES, len(_SHAPE_ROWS) + SIZE_MEASUREMENTS, ROW_SIZE))
    shape_variance = (table_factor * usual.shape_std) ** 2
    for number, candidate in enumerate(candidates):
        for row, index in enumerate(_SHAPE_ROWS):
            slopes = state_of(candidate.whitening[index])
            put_measurement(rows[number, row], slopes, candidate.state, 1 / network_factor)
        put_size_cue(rows[number, len(_SHAPE_ROWS) :], usual.log_size, surface.scale_std, shape_variance)
    return rows


@inner
def _distance_cues(
    candidates: list[Candidate],
    usual: Usual,
    surface: Surface,
    factor: float,
    fixed_camera: bool,
    cube_depth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The depth image's if it has one, then how far away the object looks, with their log odds.

    The look is wrong for a toy, and for anything unlike the training data. `factor` is on the standard
    deviation that the network states.
    """
    count = 1 + surface.measured
    rows, log_odds = np.empty((CANDIDATES, count, ROW_SIZE)), np.empty((CANDIDATES, count))
    # An object looks as large as its kind usually is. So whatever speaks against the usual size (a depth
    # image, or a given size that is unusual) speaks against the network's scale too.
    added = surface.scale_std**2 - usual.scale_std**2 + usual.oddness**2
    for number, candidate in enumerate(candidates):
        if surface.measured:
            log_odds[number, 0] = put_depth_cue(rows[number, 0], surface)
        state, slopes = candidate.state, state_of(candidate.whitening[LOG_DISTANCE])
        if fixed_camera:  # MonoUNI's normalized depth takes the place of the network's own scale
            state, slopes = only_distance(cube_depth[0]), only_distance(math.exp(-cube_depth[1]))
        std = math.sqrt((factor / slopes[LOG_DISTANCE]) ** 2 + added)
        put_measurement(rows[number, -1], slopes, state, 1 / (slopes[LOG_DISTANCE] * std))
        log_odds[number, -1] = log_odds_of(_SCALE_APPLIES, std, _SCALE_OUTLIER_RANGE + 4 * std)
    return rows, log_odds


@inner
def _rotation_covariance(
    estimates: Estimates,
    row: int,
    candidates: list[Candidate],
    solution: Solution,
    mount: Mount,
    factor: float,
) -> Mat3:
    """Of the box's axes, whichever end is the front."""
    best, logits, odds, fallen = candidates[solution.best_rotation], estimates.logits[row], 0.0, 0.0
    for logit in logits:
        odds += math.exp(logit - logits[best.guess])
    for number, candidate in enumerate(candidates):
        fallen += 0.0 if candidate.standing else solution.rotation_weights[number]
    own = (factor * math.exp(estimates.log_stds[row, best.guess, 0])) ** 2
    # On a square base, either side may have been called the length.
    square = math.exp(-((math.log(solution.best_size[0] / solution.best_size[1]) / 0.3) ** 2))
    yaw = own + ((1 - 1 / odds) / 9 + square / 2) * _QUARTER_TURN_VARIANCE
    if not mount.pitch_known:
        tilt = yaw
    elif best.standing:
        tilt = _KNOWN_TILT_VARIANCE + fallen * _QUARTER_TURN_VARIANCE
    else:
        tilt = yaw + max(1 - fallen, 0.1) * _QUARTER_TURN_VARIANCE
    return blend(yaw - tilt, outer(mount.up, mount.up), tilt, EYE)
