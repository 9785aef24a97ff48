"""The fast model's guesses as cues, fused with the usual size, the ground and depth."""

from itertools import permutations

import numpy as np

from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.cues import SizeCue, log_odds_of
from ovmono3d_core.lift.fusion.floor import on_one_floor
from ovmono3d_core.lift.fusion.sensors import sensor_cues
from ovmono3d_core.lift.fusion.solver import (
    LOG_DISTANCE,
    LOG_SPANS,
    STATE_SIZE,
    Cue,
    Residuals,
    RobustCue,
    solve,
)
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.prior import Cuboids
from ovmono3d_core.networks.crop_design import Estimates

# The model cannot know which side the prompt calls the length, so each naming of the sides is a candidate.
_ORDERS = np.array(list(permutations(range(3))))
_TURNS = np.eye(3)[_ORDERS].transpose(0, 2, 1)
_TURNS[:, :, 1] *= np.linalg.det(_TURNS)[:, None]
_STATE_ORDERS = np.hstack([np.tile(range(3), (len(_ORDERS), 1)), 3 + _ORDERS])
_SHAPE_ROWS = [row for row in range(STATE_SIZE) if row != LOG_DISTANCE]
_CANDIDATES = 4
_STEPS = 2, 2  # the guesses and the sizes are linear in the state

# The model is surer of pictures like those it was trained on. These were chosen on held-out training scenes.
_SHAPE_DOUBT, _SCALE_DOUBT, _LEAST_SCALE_SPREAD = 1.6, 1.2, 0.03
_UNFAMILIAR_SPREAD = 0.1
_HIGHEST_REAL_CAMERA = 3.0  # from higher up, it has seen only synthetic pictures
_SYNTHETIC_SHAPE_DOUBT, _SYNTHETIC_SCALE_GAIN = 2.5, 3.0
_SCALE_APPLIES, _SCALE_OUTLIER_RANGE = 0.9, 2.0
_TABLE_SHAPE_DOUBT = 2.0
# The table and the model both know how large a car usually is, so their agreement is less than it seems.
_COVARIANCE_FACTOR, _CENTER_SPREAD = 2.0, 0.06
_VAGUEST = 0.5**2  # past this variance of the log range, its shape is not known well enough
_KNOWN_TILT_VARIANCE = np.radians(3) ** 2
_QUARTER_TURN_VARIANCE = (np.pi / 2) ** 2


class _Gaussian:
    def __init__(self, means: np.ndarray, whitenings: np.ndarray) -> None:
        self._means, self._whitenings = means, whitenings

    def residuals(self, states: np.ndarray) -> Residuals:
        return Residuals((self._whitenings @ (states - self._means)[..., None])[..., 0], self._whitenings)


class _ScaleCue(_Gaussian, RobustCue):
    """How far away the thing looks. That is wrong for a toy, and for anything unlike the training data."""

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        spreads = 1 / self._whitenings[:, :, 0, LOG_DISTANCE]
        return log_odds_of(np.array(_SCALE_APPLIES), spreads, _SCALE_OUTLIER_RANGE + 4 * spreads)


def fuse(seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray]) -> Cuboids:
    camera, rows = seen.camera, np.arange(len(seen.boxes))[:, None]
    guesses, orders, log_priors = _candidates(seen, estimates)
    columns = _STATE_ORDERS[orders]
    means = np.take_along_axis(estimates.states[rows, guesses].astype(float), columns, axis=2)
    whitenings = np.take_along_axis(estimates.whitenings[rows, guesses], columns[:, :, None], axis=3)
    rotations = windows.frames.transpose(0, 2, 1)[:, None] @ estimates.rotations[rows, guesses]
    upright = guesses < estimates.logits.shape[1] - 1
    if camera.up is not None:
        rotations = np.where(upright[..., None, None], _stood_along(camera.up, rotations), rotations)
    rotations = rotations @ _TURNS[orders]

    if seen.fixed_camera:
        means[..., LOG_DISTANCE] = estimates.cube_depths[:, :1]
    shape = whitenings[:, :, _SHAPE_ROWS] / (_SYNTHETIC_SHAPE_DOUBT if _is_high(seen) else _SHAPE_DOUBT)
    log_priors += np.log(np.diagonal(estimates.whitenings, 0, 2, 3)[rows, guesses][..., _SHAPE_ROWS]).sum(2)

    start = means.copy()
    start[..., LOG_DISTANCE] = (seen.priors.log_size[:, None] - means[..., LOG_SPANS]).mean(axis=2)
    doubtful, priors = sensor_cues(
        camera, seen.boxes, seen.priors, seen.depth, seen.fixed_camera, windows.frames, rotations, start
    )
    scale = _scale_rows(seen, estimates, whitenings, priors.scale_spread**2 - seen.priors.scale_spread**2)
    priors = priors._replace(
        upright=np.ones(len(rows)), shape_spread=_TABLE_SHAPE_DOUBT * priors.shape_spread
    )
    cues: list[Cue] = [_Gaussian(means, shape), SizeCue(priors, gravity_known=True)]
    solution = solve(start, windows.frames, log_priors, cues, [*doubtful, _ScaleCue(means, scale)], _STEPS)

    best = rows[:, 0], solution.rotation_indices
    center_variances = (_CENTER_SPREAD * solution.sizes.mean(axis=1)) ** 2
    cuboids = Cuboids(
        solution.centers,
        solution.best_sizes,
        rotations[best],
        _COVARIANCE_FACTOR * solution.covariances + center_variances[:, None, None] * np.eye(3),
        _rotation_covariances(seen, estimates, guesses[best], upright[best], solution.best_sizes),
    )
    if camera.ground is not None or seen.depth is not None:
        return cuboids
    if camera.up is not None:
        cuboids = on_one_floor(cuboids, camera.up, priors.on_ground, seen.scores)
    return _at_likeliest_range(cuboids)


def _is_high(seen: LiftInput) -> bool:
    ground = seen.camera.ground
    return seen.fixed_camera if ground is None else ground[3] > _HIGHEST_REAL_CAMERA


def _scale_rows(
    seen: LiftInput, estimates: Estimates[np.ndarray], whitenings: np.ndarray, added_variances: np.ndarray
) -> np.ndarray:
    """NxRx1x6. A depth image casts the same doubt on how far a thing looks as on its usual size."""
    rows = whitenings[:, :, LOG_DISTANCE, None].astype(float)
    if seen.fixed_camera:
        rows[:] = np.eye(STATE_SIZE)[LOG_DISTANCE] * np.exp(-estimates.cube_depths[:, 1, None, None, None])
    stated = 1 / rows[..., LOG_DISTANCE, None]
    # When the model is unsure of the scale it is also biased, towards the things that it has seen most.
    spreads = (
        np.hypot(_SCALE_DOUBT * stated, _LEAST_SCALE_SPREAD) + stated * (stated / _UNFAMILIAR_SPREAD) ** 4
    )
    if _is_high(seen):
        spreads *= _SYNTHETIC_SCALE_GAIN
    # A thing looks as large as its kind usually is, so a given size that is not says how far to doubt that.
    added_variances = added_variances + seen.priors.oddness**2
    return rows * stated / np.sqrt(spreads**2 + added_variances[:, None, None, None])


def _at_likeliest_range(cuboids: Cuboids) -> Cuboids:
    """A range from sizes is log-normal, so likeliest nearer than its median. That is also the safer side."""
    centers, covariances = cuboids.centers, cuboids.covariances
    variances = np.einsum("ni,nij,nj->n", centers, covariances, centers) / (centers**2).sum(axis=1) ** 2
    scales = np.exp(-np.minimum(variances / _COVARIANCE_FACTOR, _VAGUEST))[:, None]
    return cuboids._replace(centers=scales * centers, sizes=scales * cuboids.sizes)


def _candidates(seen: LiftInput, estimates: Estimates[np.ndarray]) -> tuple[np.ndarray, ...]:
    """NxR each: the guesses and orders whose proportions best suit the prompt, and their log priors."""
    upright = seen.priors.upright.clip(1e-3, 1 - 1e-3)[:, None, None]
    standing = np.zeros((estimates.logits.shape[1], len(_ORDERS)), bool)
    standing[:-1] = _ORDERS[:, 2] == 2
    log_priors = estimates.logits[..., None] + np.log(np.where(standing, upright / 2, (1 - upright) / 4))
    misfits = estimates.states[..., LOG_SPANS][..., _ORDERS] - seen.priors.log_size[:, None, None]
    variances = seen.priors.shape_spread[:, None, None] ** 2 + 0.15**2
    fits = (log_priors - 1.5 * misfits.var(axis=3) / variances).reshape(len(upright), standing.size)
    chosen = np.argsort(-fits, axis=1)[:, :_CANDIDATES]
    return *np.divmod(chosen, len(_ORDERS)), np.take_along_axis(
        log_priors.reshape(fits.shape), chosen, axis=1
    )


def _stood_along(up: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    along = rotations[..., 0] + np.cross(rotations[..., 1], up) + 1e-9 * rotations[..., 2]
    along -= (along @ up)[..., None] * up
    along /= np.linalg.norm(along, axis=-1, keepdims=True)
    return np.stack([along, np.cross(up, along), np.broadcast_to(up, along.shape)], axis=-1)


def _rotation_covariances(
    seen: LiftInput,
    estimates: Estimates[np.ndarray],
    guesses: np.ndarray,
    upright: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Of the box's axes. Which end is the front is not estimated."""
    rows = np.arange(len(guesses))
    sure = 1 / np.exp(estimates.logits - estimates.logits[rows, guesses, None]).sum(axis=1)
    tilts = (_SHAPE_DOUBT * np.exp(estimates.log_spreads[rows, guesses, 0])) ** 2
    # On a square base, either side may have been called the length.
    square = np.exp(-((np.log(sizes[:, 0] / sizes[:, 1]) / 0.3) ** 2))
    yaws = tilts + ((1 - sure) / 9 + square / 2) * _QUARTER_TURN_VARIANCE
    up = seen.camera.up
    if up is None:
        return yaws[:, None, None] * np.eye(3)
    tilts = np.where(upright, _KNOWN_TILT_VARIANCE, yaws)
    return yaws[:, None, None] * np.outer(up, up) + tilts[:, None, None] * (np.eye(3) - np.outer(up, up))
