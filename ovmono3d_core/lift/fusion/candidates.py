"""The network's guesses for one box that best suit the prompt, with their sides in the prompt's order."""

import math
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.camera import Mount
from ovmono3d_core.geometry.vec3 import (
    Mat3,
    Vec3,
    add,
    cross,
    mat,
    matmul,
    put,
    scale,
    sub,
    transpose,
    unit,
)
from ovmono3d_core.lift.fusion.cues import variance_of
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, STATE_SIZE, State
from ovmono3d_core.lift.size_table import Usual
from ovmono3d_core.networks.crop_design import Estimates

Order = tuple[int, ...]  # which of a guess's sides are the length, the width and the height
CANDIDATES = 4
# The network cannot know which side the prompt calls the length, so each order of the sides is a candidate.
_ORDERS = tuple(permutations(range(3)))
_ALWAYS_UPRIGHT = 0.9  # one crop is too little evidence that such a thing has fallen over


class Candidate(NamedTuple):
    guess: int  # which of the network's
    standing: bool  # whether its height is along gravity
    log_prior: float
    rotation: Mat3  # in the camera's frame
    state: State
    whitening: np.ndarray  # 6x6: from the state's errors to standard deviations


@inner
def best_candidates(
    estimates: Estimates, row: int, usual: Usual, ray_frame: Mat3, mount: Mount
) -> list[Candidate]:
    logits, upright = estimates.logits[row], min(max(usual.upright, 1e-3), 1 - 1e-3)
    costs = np.empty((len(logits), len(_ORDERS)))
    for guess, number in np.ndindex(costs.shape):
        standing, log_prior = _stance(logits, guess, _ORDERS[number], upright)
        misfits = sub(_reordered(estimates.states[row, guess], _ORDERS[number])[3:], usual.log_size)
        cost = 1.5 * variance_of(misfits) / (usual.shape_std**2 + 0.15**2) - log_prior
        toppled = mount.pitch_known and upright >= _ALWAYS_UPRIGHT and not standing
        costs[guess, number] = np.inf if toppled else cost

    best = []
    for _ in range(CANDIDATES):
        guess, number = divmod(int(costs.argmin()), len(_ORDERS))
        costs[guess, number], order = np.inf, _ORDERS[number]
        standing, log_prior = _stance(logits, guess, order, upright)
        axes = matmul(transpose(mat(estimates.rotations[row, guess])), ray_frame)
        up = mount.up if mount.pitch_known and guess < len(logits) - 1 else unit(axes[2])
        whitening = np.empty((STATE_SIZE, STATE_SIZE))
        for index in range(STATE_SIZE):
            put(whitening[index], _reordered(estimates.whitenings[row, guess, index], order))
            if index != LOG_DISTANCE:  # the density that the guess gives its own shape
                log_prior += math.log(estimates.whitenings[row, guess, index, index])
        state = _reordered(estimates.states[row, guess], order)
        best.append(Candidate(guess, standing, log_prior, _rotation(axes, up, order), state, whitening))
    return best


@inner
def _stance(logits: np.ndarray, guess: int, order: Order, upright: float) -> tuple[bool, float]:
    """Whether the object then stands, and the log prior of that. The last guess is the tumbled one."""
    standing = guess < len(logits) - 1 and order[2] == 2
    return standing, logits[guess] + math.log(upright / 2 if standing else (1 - upright) / 4)


@inner
def _reordered(values: np.ndarray, order: Order) -> State:
    length, width, height = order
    return values[0], values[1], values[2], values[3 + length], values[3 + width], values[3 + height]


@inner
def _rotation(axes: Mat3, up: Vec3, order: Order) -> Mat3:
    """From the nearest axes whose third is `up`. It is exact, whatever the network's precision."""
    left = unit(cross(up, add(add(axes[0], cross(axes[1], up)), scale(1e-9, axes[2]))))
    stood = cross(left, up), left, up
    along, height = stood[order[0]], stood[order[2]]
    return transpose((along, cross(height, along), height))
