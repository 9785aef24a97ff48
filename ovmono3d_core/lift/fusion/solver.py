"""Fuses the cues of one box into a cuboid, with an iterated Kalman filter for each candidate rotation.

A robust cue is a measurement that may not apply: a cup need not stand on the floor. Each subset of those
is one explanation of the box. The likeliest gives the cuboid, and the covariance spans them all.
"""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import (
    ZERO,
    Mat3,
    Vec3,
    blend,
    exp,
    mat,
    outer,
    put,
    sandwich,
    scale,
    sub,
    transpose,
    vec,
)
from ovmono3d_core.lift.fusion.ground import Ground, ground_residual, log_chance_off_ground, standing_log_odds
from ovmono3d_core.lift.fusion.outline import OUTLINE_MEASUREMENTS, Edges, outline_residual
from ovmono3d_core.lift.fusion.state import (
    LOG_DISTANCE,
    STATE_SIZE,
    Residual,
    State,
    direction,
    linear_residual,
    product,
    state_of,
)

_LONGEST_STEP = 0.7
_FIRST_VARIANCE = 1e5  # before any cue
_BEHIND_THE_CAMERA = 1e9  # in log weight
_MEAN = STATE_SIZE  # a Gaussian is stored as its covariance, with its mean as one more row
_GROUND = 1  # an explanation has a bit for each robust cue that applies. Those of the distances follow


class Problem(NamedTuple):
    """What is known of one box, for each of R candidate rotations. A measurement is a row of `ROW_SIZE`."""

    ray_frame: Mat3
    rotations: np.ndarray  # Rx3x3
    log_priors: np.ndarray  # R
    starts: np.ndarray  # Rx6 rough states
    linear: np.ndarray  # RxK measurements that always apply
    distances: np.ndarray  # RxD measurements that may
    log_odds: np.ndarray  # RxD: how much likelier each is to apply than not, if its error were zero
    ground: Ground


class Solution(NamedTuple):
    center: Vec3
    size: Vec3  # averaged over the rotations
    best_size: Vec3  # for the likeliest one
    best_rotation: int
    rotation_weights: np.ndarray  # R probabilities
    covariance: Mat3


@inner
def solve(problem: Problem, edges: Edges | None, first_steps: int, later_steps: int) -> Solution:
    """Takes `first_steps` from the start, and `later_steps` after adding each robust cue.

    Args:
        edges: Of the 2D box, if the cuboid is to touch them.
    """
    shape = 2 << problem.distances.shape[1], len(problem.rotations)  # explanations x rotations
    log_weights, states = np.full(shape, -np.inf), np.zeros((*shape, STATE_SIZE))
    posteriors = np.zeros((*shape, STATE_SIZE + 1, STATE_SIZE))
    prior = np.empty((STATE_SIZE + 1, STATE_SIZE))
    for rotation in range(shape[1]):
        prior_volume = _solve_linear(prior, problem.linear[rotation], state_of(problem.starts[rotation]))
        for used in range(shape[0]):
            if used & _GROUND and not problem.ground.probability:
                continue
            state, posterior = states[used, rotation], posteriors[used, rotation]
            put(state, state_of(states[_without_last(used), rotation] if used else problem.starts[rotation]))
            for step in range(1 + (later_steps if used else first_steps)):
                if step:
                    _step_towards(state, state_of(posterior[_MEAN]))
                _copy(prior, posterior)
                shrinking = _add_other_cues(posterior, state_of(state), problem, edges, rotation, used)
            # The evidence, by Laplace's approximation.
            log_weights[used, rotation] = _log_likelihood(state_of(state), problem, edges, rotation, used)
            log_weights[used, rotation] += 0.5 * math.log(prior_volume / shrinking)
    return _mixture(log_weights, states, posteriors, problem.ray_frame)


@inner
def _without_last(used: int) -> int:
    last = 1
    while 2 * last <= used:
        last *= 2
    return used - last


@inner
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(STATE_SIZE + 1):
        for column in range(STATE_SIZE):
            target[row, column] = source[row, column]


@inner
def _update(gaussian: np.ndarray, state: State, residual: Residual) -> float:
    """A Kalman update, linearized at `state`. Returns by how much the covariance's determinant shrinks."""
    error, slopes = residual
    shared = (
        product(state_of(gaussian[0]), slopes),
        product(state_of(gaussian[1]), slopes),
        product(state_of(gaussian[2]), slopes),
        product(state_of(gaussian[3]), slopes),
        product(state_of(gaussian[4]), slopes),
        product(state_of(gaussian[5]), slopes),
    )
    variance = 1 + product(shared, slopes)
    innovation = error + product(state_of(gaussian[_MEAN]), slopes) - product(state, slopes)
    for column, value in enumerate(shared):
        gain = value / variance
        for row, other in enumerate(shared):
            gaussian[row, column] -= gain * other
        gaussian[_MEAN, column] -= gain * innovation
    return variance


@inner
def _solve_linear(gaussian: np.ndarray, measurements: np.ndarray, start: State) -> float:
    """Returns the covariance's determinant, up to a constant."""
    gaussian.fill(0)
    for index, value in enumerate(start):
        gaussian[index, index], gaussian[_MEAN, index] = _FIRST_VARIANCE, value
    volume = 1.0
    for row in range(len(measurements)):
        volume /= _update(gaussian, start, linear_residual(measurements[row], start))
    return volume


@inner
def _add_other_cues(
    gaussian: np.ndarray, state: State, problem: Problem, edges: Edges | None, rotation: int, used: int
) -> float:
    turn, shrinking = mat(problem.rotations[rotation]), 1.0
    if edges is not None:
        for number in range(OUTLINE_MEASUREMENTS):
            residual = outline_residual(edges, number, problem.ray_frame, turn, state)
            shrinking *= _update(gaussian, state, residual)
    if used & _GROUND:
        shrinking *= _update(gaussian, state, ground_residual(problem.ground, turn, state))
    for number in range(problem.distances.shape[1]):
        if used & (2 << number):
            shrinking *= _update(gaussian, state, linear_residual(problem.distances[rotation, number], state))
    return shrinking


@inner
def _step_towards(state: np.ndarray, target: State) -> None:
    longest = _LONGEST_STEP
    for index, value in enumerate(target):
        longest = max(longest, abs(value - state[index]))
    for index, value in enumerate(target):
        state[index] += (value - state[index]) * (_LONGEST_STEP / longest)


@inner
def _log_likelihood(state: State, problem: Problem, edges: Edges | None, rotation: int, used: int) -> float:
    turn, ground, total = mat(problem.rotations[rotation]), problem.ground, problem.log_priors[rotation]
    for number in range(problem.linear.shape[1]):
        total -= linear_residual(problem.linear[rotation, number], state).error ** 2 / 2
    if edges is not None:
        for number in range(OUTLINE_MEASUREMENTS):
            total -= outline_residual(edges, number, problem.ray_frame, turn, state).error ** 2 / 2
    if ground.height:
        error = ground_residual(ground, turn, state).error
        total += (
            standing_log_odds(ground, state) - error**2 / 2
            if used & _GROUND
            else log_chance_off_ground(error)
        )
    for number in range(problem.distances.shape[1]):
        if used & (2 << number):
            error = linear_residual(problem.distances[rotation, number], state).error
            total += problem.log_odds[rotation, number] - error**2 / 2
    return total - _BEHIND_THE_CAMERA * (direction(state, problem.ray_frame)[2] <= 0)


@inner
def _mixture(
    log_weights: np.ndarray, states: np.ndarray, posteriors: np.ndarray, ray_frame: Mat3
) -> Solution:
    """The likeliest explanation, averaged over its rotations."""
    weights, totals = np.empty_like(log_weights), np.zeros(len(log_weights))
    peak = log_weights.max()
    for used, rotation in np.ndindex(weights.shape):
        weights[used, rotation] = math.exp(log_weights[used, rotation] - peak)
        totals[used] += weights[used, rotation]
    best = totals.argmax()
    chosen, mean = np.empty(weights.shape[1]), np.zeros(STATE_SIZE)
    for rotation in range(len(chosen)):
        chosen[rotation] = weights[best, rotation] / totals[best]
        for index in range(STATE_SIZE):
            mean[index] += chosen[rotation] * states[best, rotation, index]

    position, mixed, total = vec(mean), (ZERO, ZERO, ZERO), totals.sum()
    for used, rotation in np.ndindex(weights.shape):
        departure, share = sub(vec(states[used, rotation]), position), weights[used, rotation] / total
        about_mean = blend(1.0, mat(posteriors[used, rotation]), 1.0, outer(departure, departure))
        mixed = blend(1.0, mixed, share, about_mean)

    distance, likeliest = math.exp(mean[LOG_DISTANCE]), int(chosen.argmax())
    center = scale(distance, direction(state_of(mean), ray_frame))
    gradients = transpose((scale(distance, ray_frame[0]), scale(distance, ray_frame[1]), center))
    size = scale(distance, exp(state_of(mean)[3:]))
    best_size = scale(distance, exp(state_of(states[best, likeliest])[3:]))
    return Solution(center, size, best_size, likeliest, chosen, sandwich(gradients, mixed))
