"""Fuses cues into cuboids: Gauss-Newton for all boxes and all candidate rotations at once.

A cuboid's state is six numbers: its direction (two offsets from the ray through the middle of its 2D box),
the log of its distance, and the logs of its three sides over that distance. What the image says is then
free of scale, and what fixes the scale is nearly linear, so a few steps converge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

DIRECTION, LOG_DISTANCE, LOG_SPANS, STATE_SIZE = slice(0, 2), 2, slice(3, 6), 6
_LONGEST_STEP = 0.7
_BEHIND_THE_CAMERA = 1e9  # in log weight


class Residuals(NamedTuple):
    """For N boxes and R rotations, K measurements' errors, in standard deviations."""

    errors: np.ndarray  # NxRxK
    jacobians: np.ndarray  # NxRxKx6


class Cue(Protocol):
    def residuals(self, states: np.ndarray) -> Residuals: ...


class RobustCue(Cue, Protocol):
    """One that may not apply at all: a cup need not stand on the floor."""

    def log_odds(self, states: np.ndarray) -> np.ndarray:
        """NxR: how much likelier it is to apply than not, if its error were zero."""

    def log_chance_otherwise(self, states: np.ndarray) -> np.ndarray | float:
        """NxR: what it still says against states for which it does not apply."""
        return 0.0


class Solution(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray  # averaged over the rotations
    best_sizes: np.ndarray  # for the likeliest one
    rotation_indices: np.ndarray
    rotation_weights: np.ndarray  # NxR probabilities
    covariances: np.ndarray


@dataclass
class _Fit:
    cues: list[Cue]
    states: np.ndarray
    information: np.ndarray
    log_evidence: np.ndarray


def directions(states: np.ndarray, ray_frames: np.ndarray) -> np.ndarray:
    """NxRx3: each centre over its distance. A ray frame's rows are two unit offsets, then the ray."""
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
    fits = [_fit(list(cues), start, steps[0])]
    log_priors = [np.broadcast_to(rotation_log_priors, start.shape[:2])]
    for cue in robust_cues:
        for fit, log_prior in list(zip(fits, log_priors, strict=True)):
            fits.append(_fit([*fit.cues, cue], fit.states, steps[1]))
            log_priors.append(log_prior + cue.log_odds(fits[-1].states))

    log_weights = np.array([fit.log_evidence for fit in fits]) + log_priors  # explanations x N x R
    for fit, row in zip(fits, log_weights, strict=True):
        row += sum(cue.log_chance_otherwise(fit.states) for cue in robust_cues if cue not in fit.cues)
        row -= _BEHIND_THE_CAMERA * (directions(fit.states, ray_frames)[..., 2] <= 0)
    weights = np.exp(log_weights - log_weights.max(axis=(0, 2), keepdims=True))
    weights /= weights.sum(axis=(0, 2), keepdims=True)
    states = np.array([fit.states for fit in fits])
    best, boxes = weights.sum(axis=2).argmax(axis=0), np.arange(len(start))
    chosen = weights[best, boxes] / weights[best, boxes].sum(axis=1, keepdims=True)
    mean = np.einsum("nr,nri->ni", chosen, states[best, boxes])

    position = slice(0, 3)
    departures = (states - mean[:, None])[..., position]
    own = np.linalg.inv(np.array([fit.information for fit in fits]))[..., position, position]
    mixed = np.einsum("enr,enrij->nij", weights, own + departures[..., None] * departures[..., None, :])
    distances = np.exp(mean[:, LOG_DISTANCE])[:, None]
    centers = distances * directions(mean[:, None], ray_frames)[:, 0]
    gradients = np.concatenate([distances[..., None] * ray_frames[:, :2], centers[:, None]], axis=1)
    covariances = gradients.transpose(0, 2, 1) @ mixed @ gradients
    rotations = chosen.argmax(axis=1)
    sizes, best_sizes = (distances * np.exp(s[:, LOG_SPANS]) for s in (mean, states[best, boxes, rotations]))
    return Solution(centers, sizes, best_sizes, rotations, chosen, covariances)


def _fit(cues: list[Cue], states: np.ndarray, steps: int) -> _Fit:
    for step in range(steps + 1):
        errors, jacobians = (
            np.concatenate(parts, axis=2)
            for parts in zip(*(cue.residuals(states) for cue in cues), strict=True)
        )
        transposed = jacobians.swapaxes(-1, -2)
        information = transposed @ jacobians + 1e-6 * np.eye(STATE_SIZE)
        if step < steps:
            change = np.linalg.solve(information, transposed @ errors[..., None])[..., 0]
            states = states - change / np.maximum(np.abs(change).max(-1, keepdims=True) / _LONGEST_STEP, 1)
    log_evidence = -0.5 * ((errors**2).sum(axis=-1) + np.linalg.slogdet(information)[1])  # Laplace's
    return _Fit(cues, states, information, log_evidence)
