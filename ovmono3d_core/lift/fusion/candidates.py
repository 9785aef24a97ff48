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
    scale,
    sub,
    transpose,
    unit,
)
from ovmono3d_core.lift.fusion.cues import variance_of
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, STATE_SIZE, State
from ovmono3d_core.lift.size_table import Usual
from ovmono3d_core.networks.crop_design import Estimates

CANDIDATES = 4
# The network cannot know which side the prompt calls the length, so each order of the sides is a candidate.
_ORDERS = tuple(permutations(range(3)))
_ALWAYS_UPRIGHT = 0.9  # one crop is too little evidence that such a thing has fallen over


class Candidate(NamedTuple):
    guess: int  # which of the network's
    order: tuple[int, ...]  # which of its sides are the length, the width and the height
    standing: bool  # whether its height is along gravity
    log_prior: float


@inner
def best_candidates(estimates: Estimates, row: int, usual: Usual, gravity_known: bool) -> list[Candidate]:
    guesses = estimates.logits.shape[1]
    upright, costs = min(max(usual.upright, 1e-3), 1 - 1e-3), np.empty((guesses, len(_ORDERS)))
    for guess, number in np.ndindex(costs.shape):
        candidate = _candidate(estimates.logits[row], guess, number, upright)
        misfits = sub(reordered(estimates.states[row, guess], candidate)[3:], usual.log_size)
        costs[guess, number] = (
            1.5 * variance_of(misfits) / (usual.shape_std**2 + 0.15**2) - candidate.log_prior
        )
        if gravity_known and not candidate.standing and upright >= _ALWAYS_UPRIGHT:
            costs[guess, number] = np.inf
    best = []
    for _ in range(CANDIDATES):
        guess, number = divmod(int(costs.argmin()), len(_ORDERS))
        best.append(_candidate(estimates.logits[row], guess, number, upright))
        costs[guess, number] = np.inf
    return best


@inner
def _candidate(logits: np.ndarray, guess: int, number: int, upright: float) -> Candidate:
    standing = guess < len(logits) - 1 and _ORDERS[number][2] == 2
    chance = upright / 2 if standing else (1 - upright) / 4
    return Candidate(guess, _ORDERS[number], standing, logits[guess] + math.log(chance))


@inner
def reordered(values: np.ndarray, candidate: Candidate) -> State:
    """A state of the network's, or a measurement's slopes."""
    length, width, height = candidate.order
    return values[0], values[1], values[2], values[3 + length], values[3 + width], values[3 + height]


@inner
def sharpness(whitening: np.ndarray) -> float:
    """The log density that a guess gives its own shape, up to a constant."""
    determinant = 1.0
    for index in range(STATE_SIZE):
        determinant *= 1.0 if index == LOG_DISTANCE else whitening[index, index]
    return math.log(determinant)


@inner
def rotation_of(estimates: Estimates, row: int, candidate: Candidate, ray_frame: Mat3, mount: Mount) -> Mat3:
    """In the camera's frame."""
    axes = matmul(transpose(mat(estimates.rotations[row, candidate.guess])), ray_frame)
    along_gravity = mount.pitch_known and candidate.guess < estimates.logits.shape[1] - 1
    axes = _stood_along(mount.up if along_gravity else unit(axes[2]), axes)
    forward, up = axes[candidate.order[0]], axes[candidate.order[2]]
    return transpose((forward, cross(up, forward), up))


@inner
def _stood_along(up: Vec3, axes: Mat3) -> Mat3:
    """The nearest axes whose third is `up`. They are exact, whatever the network's precision."""
    left = unit(cross(up, add(add(axes[0], cross(axes[1], up)), scale(1e-9, axes[2]))))
    return cross(left, up), left, up
