"""The network's guesses as cues, fused with the usual size, the ground and depth."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.vec3 import (
    EYE,
    ZERO,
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
    reordered,
    rotation_of,
    sharpness,
)
from ovmono3d_core.lift.fusion.cues import SIZE_MEASUREMENTS, log_odds_of, put_size_cue
from ovmono3d_core.lift.fusion.depth import Samples, put_depth_cue, surface_in
from ovmono3d_core.lift.fusion.ground import ground_under
from ovmono3d_core.lift.fusion.noise import NoiseModel
from ovmono3d_core.lift.fusion.solver import Problem, Solution, solve
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, ROW_SIZE, STATE_SIZE, joined, put_measurement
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
    mount = seen.camera.mount
    samples, estimates = Samples.of(seen.depth, seen.camera, seen.boxes), Estimates(*map(floats, estimates))
    return _fuse(windows.frames, estimates, seen.priors.plain(), samples, mount, seen.fixed_camera, noise)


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
        candidates = best_candidates(estimates, row, usual, mount.pitch_known)
        rotations, starts = np.empty((CANDIDATES, 3, 3)), np.empty((CANDIDATES, STATE_SIZE))
        for number, candidate in enumerate(candidates):
            put_mat(rotations[number], rotation_of(estimates, row, candidate, ray_frame, mount))
            state = reordered(estimates.states[row, candidate.guess], candidate)
            put(starts[number], state)
            starts[number, LOG_DISTANCE] = mean(sub(usual.log_size, state[3:]))
        surface = surface_in(samples, row, ray_frame, rotations, starts, usual.scale_std)

        # An object looks as large as its kind usually is. So whatever speaks against the usual size (a depth
        # image, or a given size that is unusual) speaks against the network's scale too.
        added = surface.scale_std**2 - usual.scale_std**2 + usual.oddness**2
        log_priors, log_odds = np.empty(CANDIDATES), np.empty((CANDIDATES, 1 + surface.measured))
        linear = np.empty((CANDIDATES, len(_SHAPE_ROWS) + SIZE_MEASUREMENTS, ROW_SIZE))
        distances = np.empty((CANDIDATES, 1 + surface.measured, ROW_SIZE))
        shape_variance = (noise.table_shape * usual.shape_std) ** 2
        for number, candidate in enumerate(candidates):
            log_priors[number] = candidate.log_prior + sharpness(estimates.whitenings[row, candidate.guess])
            _put_shape_cue(linear[number], estimates, row, candidate, shape_factor)
            put_size_cue(
                linear[number, len(_SHAPE_ROWS) :], usual.log_size, surface.scale_std, shape_variance
            )
            if surface.measured:
                log_odds[number, 0] = put_depth_cue(distances[number, 0], surface)
            log_odds[number, -1] = _put_scale_cue(
                distances[number, -1], estimates, row, candidate, fixed_camera, scale_factor, added
            )

        ground = ground_under(ray_frame, mount, usual.on_ground, fixed_camera)
        problem = Problem(ray_frame, rotations, log_priors, starts, linear, distances, log_odds, ground)
        solution = solve(problem, None, _STEPS, _STEPS)
        size = multiply(solution.best_size, exp(sub(given.log_size, usual.log_size)))
        turns = _rotation_covariance(estimates, row, candidates, solution, mount, noise.network_shape)
        rotation = mat(rotations[solution.best_rotation])
        put_cuboid(cuboids, row, Cuboid(solution.center, size, rotation, solution.covariance, turns))
    return cuboids


@inner
def _thickened(usual: Usual) -> Usual:
    """As the network would see it: it is trained to give a sheet some thickness."""
    (length, width, height), least = usual.log_size, max(usual.log_size) + math.log(THINNEST)
    log_size = max(length, least), max(width, least), max(height, least)
    return Usual(log_size, *usual[1:])


@inner
def _put_shape_cue(
    rows: np.ndarray, estimates: Estimates, row: int, candidate: Candidate, factor: float
) -> None:
    """The direction and the sides over the distance. `factor` is on the network's standard deviations."""
    state = reordered(estimates.states[row, candidate.guess], candidate)
    for number, index in enumerate(_SHAPE_ROWS):
        slopes = reordered(estimates.whitenings[row, candidate.guess, index], candidate)
        put_measurement(rows[number], slopes, state, 1 / factor)


@inner
def _put_scale_cue(
    measurement: np.ndarray,
    estimates: Estimates,
    row: int,
    candidate: Candidate,
    fixed_camera: bool,
    factor: float,
    added: float,
) -> float:
    """How far away the object looks. That is wrong for a toy, and for anything unlike the training data.

    The network's standard deviation is multiplied by `factor`, and then has the variance `added`.
    Returns the log odds.
    """
    state = reordered(estimates.states[row, candidate.guess], candidate)
    slopes = reordered(estimates.whitenings[row, candidate.guess, LOG_DISTANCE], candidate)
    if fixed_camera:  # MonoUNI's normalized depth takes the place of the network's own scale
        state = joined((0.0, 0.0, estimates.cube_depths[row, 0]), ZERO)
        slopes = joined((0.0, 0.0, math.exp(-estimates.cube_depths[row, 1])), ZERO)
    precision = slopes[LOG_DISTANCE]
    std = math.sqrt((factor / precision) ** 2 + added)
    put_measurement(measurement, slopes, state, 1 / (precision * std))
    return log_odds_of(_SCALE_APPLIES, std, _SCALE_OUTLIER_RANGE + 4 * std)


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
