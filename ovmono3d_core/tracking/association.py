"""Which detection continues which track."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core.tracking.batches import dot, lengths

_NEW_TRACK_COST = 20.0  # in units of -2 log likelihood
_MOST_VAGUENESS = 14.0  # leaves a slow camera, whose tracks are all vague, room to match them


class Positions(NamedTuple):
    """Where tracks are expected, or where detections are, relative to the camera."""

    offsets: np.ndarray  # Nx3
    covariances: np.ndarray  # Nx3x3


def best_pairs(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the one-to-one pairs whose positive gains have the largest sum."""
    rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
    paired = gains[rows, columns] > 0
    return rows[paired], columns[paired]


def associate(
    expected: Positions, seen: Positions, allowed: np.ndarray, missed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The paired tracks and detections, by likelihood, among those that a tracks x detections mask allows.

    `missed` counts the frames since each track was last seen.
    """
    # Bearing is good, so it rules out nearly every pair at the cost of one product.
    (track_rays, track_slack), (rays, slack) = _bearings(expected), _bearings(seen)
    tracks, rows = (allowed & (track_rays @ rays.T + slack > 1 - track_slack[:, None])).nonzero()

    gaps = expected.offsets[tracks] - seen.offsets[rows]
    covariances = expected.covariances[tracks] + seen.covariances[rows]
    distances = dot(gaps, np.linalg.solve(covariances, gaps[..., None])[..., 0])
    # A vague or long-unseen track must not take a detection that a sure one explains.
    vagueness = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(seen.covariances)[1][rows]
    vagueness += 2 * np.log1p(missed[tracks])
    gains = np.zeros(allowed.shape)
    gains[tracks, rows] = _NEW_TRACK_COST - distances - np.minimum(vagueness, _MOST_VAGUENESS)
    return best_pairs(gains)


def _bearings(positions: Positions) -> tuple[np.ndarray, np.ndarray]:
    """Unit rays, and by how much each one's uncertainty may lower the cosine of a pair."""
    ranges = lengths(positions.offsets)
    rays = positions.offsets / ranges[:, None]
    across = positions.covariances.trace(0, 1, 2) - dot(dot(positions.covariances, rays[:, None]), rays)
    return rays, _NEW_TRACK_COST / 2 * across / ranges**2
