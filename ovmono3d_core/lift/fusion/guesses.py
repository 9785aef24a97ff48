"""The network's guesses as cues, fused with the usual size, the ground and depth."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.vectors import IDENTITY, cross, from_columns, outer, unit
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.cues import DistanceCue, LinearCue, log_odds_of, size_cue
from ovmono3d_core.lift.fusion.noise import NoiseModel
from ovmono3d_core.lift.fusion.planes import on_shared_planes
from ovmono3d_core.lift.fusion.rescaling import log_range_variances
from ovmono3d_core.lift.fusion.scene import SceneRanges, with_scene
from ovmono3d_core.lift.fusion.sensors import sensor_cues
from ovmono3d_core.lift.fusion.solver import LOG_DISTANCE, LOG_SPANS, STATE_SIZE, Solution, solve
from ovmono3d_core.lift.lifter import Cuboids, LiftInput
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.networks.crop_design import THINNEST, Estimates

# The network cannot know which side the prompt calls the length, so each order of the sides is a candidate.
_ORDERS = np.array(list(permutations(range(3))))
_TURNS = np.eye(3)[_ORDERS].transpose(0, 2, 1)
_TURNS[:, :, 1] *= np.linalg.det(_TURNS)[:, None]
_REORDERINGS = np.array([np.eye(STATE_SIZE)[:, [0, 1, 2, *3 + order]] for order in _ORDERS])  # of a state
_SHAPE_ROWS = np.delete(np.arange(STATE_SIZE), LOG_DISTANCE)
_THIRDS = np.full(3, 1 / 3)
_CANDIDATES = 4
_STEPS = 2, 2  # the guesses and the sizes are linear in the state

_ALWAYS_UPRIGHT = 0.9  # one crop is too little evidence that such a thing has fallen over
_SCALE_APPLIES, _SCALE_OUTLIER_RANGE = 0.9, 2.0
# From this height in metres the ground fixes the range far better than the network, whose errors are biased.
_HIGH_CAMERA, _HIGH_SHAPE_FACTOR, _HIGH_SCALE_FACTOR = 3.0, 2.35, 3.0
_VAGUEST = 0.5**2  # past this variance of the log range, its distribution is not known well enough
_KNOWN_TILT_VARIANCE = np.radians(3) ** 2
_QUARTER_TURN_VARIANCE = (np.pi / 2) ** 2


class _Candidates(NamedTuple):
    """For N boxes, the R guesses that best suit the prompt, with their sides in the prompt's order."""

    guesses: np.ndarray  # NxR: which of the network's
    standing: np.ndarray  # NxR: whether its height is along gravity
    log_priors: np.ndarray
    means: np.ndarray  # NxRx6 states
    whitenings: np.ndarray  # NxRx6x6
    rotations: np.ndarray  # NxRx3x3, in the camera's frame


def fuse(seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray], noise: NoiseModel) -> Cuboids:
    """A cuboid for each box of `seen`, from the network's `estimates` for its window alone."""
    camera = seen.camera.measured()
    usual = seen.priors._replace(log_size=_thickened(seen.priors.log_size))
    found = _candidates(usual, camera.up, windows, estimates)
    means, scale_rows = found.means, found.whitenings[:, :, LOG_DISTANCE]
    if seen.fixed_camera:  # MonoUNI's normalized depth takes the place of the network's own scale
        means[..., LOG_DISTANCE] = estimates.cube_depths[:, :1]
        scale_rows = np.zeros(scale_rows.shape)
        scale_rows[..., LOG_DISTANCE] = np.exp(-estimates.cube_depths[:, 1:])
    high = seen.fixed_camera if camera.ground is None else camera.ground[3] > _HIGH_CAMERA

    start = means.copy()
    start[..., LOG_DISTANCE] = (usual.log_size[:, None] - means[..., LOG_SPANS]) @ _THIRDS
    robust, priors = sensor_cues(seen._replace(priors=usual), windows.frames, found.rotations, start)

    # An object looks as large as its kind usually is. So whatever speaks against the usual size (a depth
    # image, or a given size that is unusual) speaks against the network's scale too.
    added = priors.scale_std**2 - usual.scale_std**2 + usual.oddness**2
    robust.append(
        _scale_cue(means, scale_rows, noise.network_scale * (_HIGH_SCALE_FACTOR if high else 1), added)
    )
    shape_factor = noise.network_shape * (_HIGH_SHAPE_FACTOR if high else 1)
    cues = (
        LinearCue(means, found.whitenings.take(_SHAPE_ROWS, axis=2) / shape_factor),
        size_cue(
            priors._replace(upright=np.ones(len(start)), shape_std=noise.table_shape * priors.shape_std)
        ),
    )
    solution = solve(start, windows.frames, found.log_priors, cues, robust, _STEPS)

    return Cuboids(
        solution.centers,
        solution.best_sizes * np.exp(seen.priors.log_size - usual.log_size),
        found.rotations[np.arange(len(start)), solution.rotation_indices],
        solution.covariances,
        _rotation_covariances(camera.up, estimates, found, solution, noise),
    )


def placed_together(
    cuboids: Cuboids, seen: LiftInput, scene: SceneRanges | None, noise: NoiseModel
) -> Cuboids:
    """The cuboids of `fuse`, with the ranges that the scene as a whole suggests."""
    if seen.depth is not None:
        return cuboids
    cuboids = on_shared_planes(with_scene(cuboids, seen, scene, noise) if scene else cuboids, seen)
    return _at_likeliest_range(cuboids) if seen.camera.measured().ground is None else cuboids


def widened(cuboids: Cuboids, noise: NoiseModel) -> Cuboids:
    """With the covariances that real cameras bear out, in place of the solver's own."""
    added = (noise.center * (cuboids.sizes @ _THIRDS))[:, None, None] ** 2 * IDENTITY
    return cuboids._replace(covariances=noise.result**2 * cuboids.covariances + added)


def _candidates(
    priors: SizePrior, up: np.ndarray | None, windows: Windows, estimates: Estimates[np.ndarray]
) -> _Candidates:
    rows, last = np.arange(len(windows.frames))[:, None], estimates.logits.shape[1] - 1
    standing = np.zeros((last + 1, len(_ORDERS)), bool)
    standing[:last] = _ORDERS[:, 2] == 2
    upright = np.minimum(np.maximum(priors.upright, 1e-3), 1 - 1e-3)[:, None, None]
    log_priors = estimates.logits[..., None] + np.where(
        standing, np.log(upright / 2), np.log((1 - upright) / 4)
    )
    misfits = estimates.states.take(LOG_SPANS.start + _ORDERS, axis=2) - priors.log_size[:, None, None]
    variances = misfits**2 @ _THIRDS - (misfits @ _THIRDS) ** 2
    costs = variances * (1.5 / (priors.shape_std**2 + 0.15**2))[:, None, None] - log_priors
    if up is not None:
        costs[~standing & (upright >= _ALWAYS_UPRIGHT)] = np.inf
    guesses, orders = np.divmod(
        costs.reshape(len(rows), standing.size).argsort()[:, :_CANDIDATES], len(_ORDERS)
    )

    whitenings, reorderings = estimates.whitenings[rows, guesses].astype(float), _REORDERINGS[orders]
    sharpness = np.log(whitenings[..., _SHAPE_ROWS, _SHAPE_ROWS]).sum(axis=2)
    rotations = windows.frames.swapaxes(1, 2)[:, None] @ estimates.rotations[rows, guesses]
    ups = rotations[..., 2] if up is None else np.where(guesses[..., None] < last, up, rotations[..., 2])
    return _Candidates(
        guesses,
        standing[guesses, orders],
        log_priors[rows, guesses, orders] + sharpness,
        (estimates.states[rows, guesses, None] @ reorderings)[:, :, 0],
        whitenings @ reorderings,
        _stood_along(unit(ups), rotations) @ _TURNS[orders],
    )


def _scale_cue(means: np.ndarray, rows: np.ndarray, factor: float, added: np.ndarray) -> DistanceCue:
    """How far away the object looks. That is wrong for a toy, and for anything unlike the training data.

    The network's standard deviation is multiplied by `factor`, and then has the variances `added`.
    """
    precisions = rows[..., LOG_DISTANCE]
    stds = np.sqrt((factor / precisions) ** 2 + added[:, None])
    log_odds = log_odds_of(_SCALE_APPLIES, stds, _SCALE_OUTLIER_RANGE + 4 * stds)
    return DistanceCue(means, rows / (precisions * stds)[..., None], log_odds)


def _thickened(log_sizes: np.ndarray) -> np.ndarray:
    """As the network would see them: it is trained to give a sheet some thickness."""
    return np.maximum(log_sizes, log_sizes.max(axis=1, keepdims=True) + np.log(THINNEST))


def _stood_along(ups: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """The nearest rotations whose z is along `ups`. They are exact, whatever the network's precision."""
    along = rotations[..., 0] + cross(rotations[..., 1], ups) + 1e-9 * rotations[..., 2]
    across = unit(cross(ups, along))
    return from_columns(cross(across, ups), across, ups)


def _at_likeliest_range(cuboids: Cuboids) -> Cuboids:
    """A range from sizes is log-normal, so its relative error is least nearer than its median."""
    scales = np.exp(-np.minimum(log_range_variances(cuboids), _VAGUEST))[:, None]
    return cuboids._replace(centers=scales * cuboids.centers, sizes=scales * cuboids.sizes)


def _rotation_covariances(
    up: np.ndarray | None,
    estimates: Estimates[np.ndarray],
    found: _Candidates,
    solution: Solution,
    noise: NoiseModel,
) -> np.ndarray:
    """Of the box's axes, whichever end is the front."""
    rows, sizes = np.arange(len(found.guesses)), solution.best_sizes
    guesses, standing = (part[rows, solution.rotation_indices] for part in (found.guesses, found.standing))
    sure = 1 / np.exp(estimates.logits - estimates.logits[rows, guesses, None]).sum(axis=1)
    own = (noise.network_shape * np.exp(estimates.log_stds[rows, guesses, 0])) ** 2
    # On a square base, either side may have been called the length.
    square = np.exp(-((np.log(sizes[:, 0] / sizes[:, 1]) / 0.3) ** 2))
    yaws = own + ((1 - sure) / 9 + square / 2) * _QUARTER_TURN_VARIANCE
    if up is None:
        return yaws[:, None, None] * IDENTITY
    fallen = (solution.rotation_weights * ~found.standing).sum(axis=1)
    tilts = np.where(standing, _KNOWN_TILT_VARIANCE, yaws)
    tilts += np.where(standing, fallen, np.maximum(1 - fallen, 0.1)) * _QUARTER_TURN_VARIANCE
    return (yaws - tilts)[:, None, None] * outer(up, up) + tilts[:, None, None] * IDENTITY
