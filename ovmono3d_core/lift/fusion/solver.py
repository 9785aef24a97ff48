"""Fuses cues into cuboids: Gauss-Newton for all N boxes and all R candidate rotations at once.

A cuboid's state is six numbers: its direction (two offsets from the ray through the middle of its 2D box),
the log of its distance, and the logs of its three sides over that distance. What the image says is then
free of scale, and what fixes the scale is nearly linear, so a few steps converge. Arrays of states are
...xNxRx6.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ovmono3d_core.geometry.vectors import outer

DIRECTION, LOG_DISTANCE, LOG_SPANS, STATE_SIZE = slice(0, 2), 2, slice(3, 6), 6
_POSITION = slice(0, 3)
_LONGEST_STEP = 0.7
_DAMPING, _ONES = 1e-6 * np.eye(STATE_SIZE), np.ones(STATE_SIZE)
_BEHIND_THE_CAMERA = 1e9  # in log weight


class Residuals(NamedTuple):
    """Errors in standard deviations, and their derivatives by the state, which have a last axis of 6."""

    errors: np.ndarray
    jacobians: np.ndarray


class Cue(Protocol):
    """K measurements of each cuboid, so its errors are ...xNxRxK."""

    linear: bool  # in the state

    def residuals(self, states: np.ndarray) -> Residuals: ...


class RobustCue(Cue, Protocol):
    """One measurement that may not apply: a cup need not stand on the floor. Its errors are ...xNxR."""

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        """NxR: how much likelier it is to apply than not, if its error were zero."""

    def log_chance_otherwise(self, errors: np.ndarray) -> np.ndarray | float:
        """What it still says against states for which it does not apply."""
        return 0.0


class Solution(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray  # averaged over the rotations
    best_sizes: np.ndarray  # for the likeliest one
    rotation_indices: np.ndarray
    rotation_weights: np.ndarray  # NxR probabilities
    covariances: np.ndarray


class _Posterior(NamedTuple):
    """What some cues say of the states, once they are linearized."""

    means: np.ndarray
    covariances: np.ndarray
    determinants: np.ndarray  # of the inverse covariances

    @classmethod
    def of(cls, cues: Sequence[Cue], states: np.ndarray) -> "_Posterior":
        information, gradients = _DAMPING, np.zeros(())
        for errors, jacobians in (cue.residuals(states) for cue in cues):
            information = information + jacobians.swapaxes(-1, -2).copy() @ jacobians
            gradients = gradients + errors[..., None, :] @ jacobians
        covariances = np.linalg.inv(information)
        return cls(states - (gradients @ covariances)[..., 0, :], covariances, np.linalg.det(information))

    def given(self, cue: RobustCue, states: np.ndarray) -> "_Posterior":
        """A Kalman update, which for one measurement needs no inverse."""
        errors, jacobians = cue.residuals(states)
        shared = np.einsum("nrij,nrj->nri", self.covariances, jacobians)
        variances = 1 + (shared * jacobians) @ _ONES
        gains = shared / variances[..., None]
        innovations = errors + ((self.means - states) * jacobians) @ _ONES
        means = self.means - gains * innovations[..., None]
        return _Posterior(means, self.covariances - outer(gains, shared), self.determinants * variances)


class _Fit(NamedTuple):
    """One explanation of the boxes: that these robust cues apply, and no others."""

    robust_cues: tuple[RobustCue, ...]
    log_priors: np.ndarray
    states: np.ndarray
    posterior: _Posterior


def directions(states: np.ndarray, ray_frames: np.ndarray) -> np.ndarray:
    """...xNxRx3: each centre over its distance. A ray frame's rows are two unit offsets, then the ray."""
    return states[..., DIRECTION] @ ray_frames[:, :2] + ray_frames[:, None, 2]


def solve(
    start: np.ndarray,
    ray_frames: np.ndarray,
    rotation_log_priors: np.ndarray,
    cues: Sequence[Cue],
    robust_cues: Sequence[RobustCue],
    steps: tuple[int, int] = (4, 3),
) -> Solution:
    """Each box uses the robust cues that best explain it. Its covariance spans the other explanations.

    `steps` is how many to take from the start, and how many after adding a robust cue.
    """
    problem = _Problem(cues, start)
    fits = [_Fit((), rotation_log_priors, *problem.minimize((), start, steps[0]))]
    for cue in robust_cues:
        for fit in fits.copy():
            used = (*fit.robust_cues, cue)
            states, posterior = problem.minimize(used, fit.states, steps[1])
            fits.append(_Fit(used, fit.log_priors + cue.log_odds(states), states, posterior))

    states = np.array([fit.states for fit in fits])  # explanations x N x R x 6
    # Each one's evidence, by Laplace's approximation.
    log_weights = np.array([fit.log_priors - 0.5 * np.log(fit.posterior.determinants) for fit in fits])
    for errors, _ in (cue.residuals(states) for cue in cues):
        log_weights -= 0.5 * np.einsum("...k,...k", errors, errors)
    for cue in robust_cues:
        errors, applies = cue.residuals(states).errors, np.array([[[cue in fit.robust_cues]] for fit in fits])
        log_weights += np.where(applies, -0.5 * errors**2, cue.log_chance_otherwise(errors))
    log_weights -= _BEHIND_THE_CAMERA * (directions(states, ray_frames)[..., 2] <= 0)
    covariances = np.array([fit.posterior.covariances[..., _POSITION, _POSITION] for fit in fits])
    return _mixture(log_weights, states, covariances, ray_frames)


class _Problem:
    """The cues that always apply. If they are linear they are solved once, as is each linear robust cue."""

    def __init__(self, cues: Sequence[Cue], start: np.ndarray) -> None:
        self._cues, self._solved = cues, dict[tuple[RobustCue, ...], _Posterior]()
        if all(cue.linear for cue in cues):
            self._solved[()] = _Posterior.of(cues, start)

    def minimize(
        self, robust_cues: tuple[RobustCue, ...], states: np.ndarray, steps: int
    ) -> tuple[np.ndarray, _Posterior]:
        for _ in range(steps):
            changes = self._posterior(robust_cues, states).means - states
            longest = np.abs(changes).max(axis=-1, keepdims=True, initial=_LONGEST_STEP)
            states = states + changes * (_LONGEST_STEP / longest)
        return states, self._posterior(robust_cues, states)

    def _posterior(self, robust_cues: tuple[RobustCue, ...], states: np.ndarray) -> _Posterior:
        if self._solved:
            linear = tuple(cue for cue in robust_cues if cue.linear)
            if linear not in self._solved:
                self._solved[linear] = self._posterior(linear[:-1], states).given(linear[-1], states)
            posterior, rest = self._solved[linear], [cue for cue in robust_cues if not cue.linear]
        else:
            posterior, rest = _Posterior.of(self._cues, states), list(robust_cues)
        for cue in rest:
            posterior = posterior.given(cue, states)
        return posterior


def _mixture(
    log_weights: np.ndarray, states: np.ndarray, covariances: np.ndarray, ray_frames: np.ndarray
) -> Solution:
    """The likeliest explanation, averaged over its rotations. `covariances` are those of the positions."""
    weights = np.exp(log_weights - log_weights.max(axis=(0, 2), keepdims=True))
    totals = weights.sum(axis=2)
    best = totals.argmax(axis=0), np.arange(len(ray_frames))
    chosen, own = weights[best] / totals[best][:, None], states[best]
    mean, rotations = chosen[:, None] @ own, chosen.argmax(axis=1)

    departures = states[..., _POSITION] - mean[..., _POSITION]
    mixed = np.einsum("enr,enrij->nij", weights, covariances + outer(departures, departures))
    distances, rays = np.exp(mean[..., LOG_DISTANCE]), directions(mean, ray_frames)
    gradients = distances[..., None] * np.concatenate([ray_frames[:, :2], rays], axis=1)
    return Solution(
        distances * rays[:, 0],
        distances * np.exp(mean[:, 0, LOG_SPANS]),
        distances * np.exp(own[best[1], rotations, LOG_SPANS]),
        rotations,
        chosen,
        gradients.swapaxes(1, 2) @ mixed @ gradients / totals.sum(axis=0)[:, None, None],
    )
