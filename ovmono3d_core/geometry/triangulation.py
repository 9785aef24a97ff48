"""The depths of points seen from several poses: a small bundle adjustment that starts from odometry.

In the axes of the last view, a point at inverse depth r that appears at u0 (x/z, y/z) appears from a
position t at u = u0 + r (u t_z - t_xy). That is a straight-line fit for each point, which stays well
behaved out to infinity. Errors of the poses are shared by all points, so they are solved for together.
"""

from typing import NamedTuple

import numpy as np

_STEPS = 3
_WIDEST_COSINE = 0.1  # rays farther from the optical axis than this have no place on the image plane

# What odometry is taken to be good to, as standard deviations.
_STAMP_ERROR = 0.03  # seconds between a picture and its pose
_TURN_ERROR, _TURN_DRIFT = np.radians(0.1), np.radians(0.3)  # for each view; in a second
_POSITION_ERROR, _STEP_ERROR = 0.002, 0.03  # metres for each view; of each step between views


class Views(NamedTuple):
    """M poses of a camera, oldest first."""

    positions: np.ndarray  # Mx3 metres from the last view, in its axes
    seconds: np.ndarray
    turn_rates: np.ndarray  # radians a second


class Depths(NamedTuple):
    """For each of N points."""

    inverse: np.ndarray  # 1 / z in the last view; at or under 0 if there is no parallax
    own_errors: np.ndarray  # its standard deviation from the point's own noise
    shared_errors: np.ndarray  # and from the poses, which does not average out over points
    misfits: np.ndarray  # the residual's root mean square over that of a usual point: large if it moves
    wobbles: (
        np.ndarray
    )  # the parallax, in the same unit at an inverse depth of 1, that no steady motion fakes


def triangulate(rays: np.ndarray, views: Views, noise: float) -> Depths:
    """Triangulate N points from M views, of which there must be two or more.

    Args:
        rays: NxMx3 directions in the last view's axes, and NaN where a view did not see a point.
        views: Where they were seen from.
        noise: The standard deviation of a direction, in radians.
    """
    seen = rays[..., 2] > _WIDEST_COSINE
    plane = np.where(seen[..., None], rays[..., :2] / np.where(seen, rays[..., 2], 1)[..., None], 0)
    jacobians = _jacobians(plane) * seen[..., None, None]  # NxMx2x6: for a turn, then for a shift
    counts = np.maximum(seen.sum(axis=1), 1)
    prior, corrections = _prior_information(views), np.zeros((len(views.seconds), 6))

    def centred(values: np.ndarray) -> np.ndarray:
        return (values - values.sum(axis=1, keepdims=True) / counts[:, None, None]) * seen[..., None]

    for step in range(_STEPS + 1):
        turned = centred(plane + np.einsum("nmcj,mj->nmc", jacobians[..., :3], corrections[:, :3]))
        baselines = -centred(
            np.einsum("nmcj,mj->nmc", jacobians[..., 3:], views.positions + corrections[:, 3:])
        )
        spans = np.sqrt(_sums(baselines, baselines)) + 1e-12
        inverse = _sums(baselines, turned) / spans**2
        errors = turned - inverse[:, None, None] * baselines
        residuals = np.sqrt(_sums(errors, errors) / np.maximum(2 * counts - 3, 1))
        usual = max(float(np.median(residuals[counts > 1])), noise) if (counts > 1).any() else noise
        if step == _STEPS:
            break

        # Each point's own three unknowns are eliminated (the Schur complement), which leaves the poses'.
        weights = 1 / (usual * (1 + (residuals / usual) ** 2))  # Geman-McClure
        slopes = jacobians * weights[:, None, None, None]
        slopes[..., 3:] *= np.maximum(inverse, 0)[:, None, None, None]
        along = np.einsum("nmc,nmcj->nmj", baselines / spans[:, None, None], slopes).reshape(len(rays), -1)
        offsets = (slopes / np.sqrt(counts)[:, None, None, None]).swapaxes(1, 2).reshape(2 * len(rays), -1)
        by_view = slopes.swapaxes(0, 1).reshape(len(corrections), -1, 6)
        information = (
            _block_diagonal(by_view.swapaxes(1, 2) @ by_view) - along.T @ along - offsets.T @ offsets
        )
        gradient = np.einsum("nmcj,nmc->mj", slopes, errors * weights[:, None, None])
        covariance = np.linalg.inv(information[:-6, :-6] + prior)  # the last view is the reference
        change = covariance @ (gradient[:-1].ravel() + prior @ corrections[:-1].ravel())
        corrections[:-1] -= change.reshape(-1, 6)
        sensitivities = along[:, :-6] / (weights * spans)[:, None]

    times = centred(((views.seconds - views.seconds[-1]) * seen)[..., None])
    steady = (baselines * times).sum(axis=1) ** 2 / ((times**2).sum(axis=1) + 1e-12)
    return Depths(
        inverse,
        # A tracked corner drifts, so more views of it do not average its error away.
        np.maximum(residuals, usual) * np.sqrt(counts / 2) / spans,
        np.sqrt(np.maximum(((sensitivities @ covariance) * sensitivities).sum(axis=1), 0)),
        np.where(counts > 1, residuals / usual, 0),
        np.sqrt(np.maximum(spans**2 - steady.sum(axis=1), 0) / counts) / np.maximum(residuals, usual),
    )


def _sums(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("nmc,nmc->n", a, b)


def _jacobians(plane: np.ndarray) -> np.ndarray:
    x, y = plane[..., 0], plane[..., 1]
    one, zero = np.ones_like(x), np.zeros_like(x)
    entries = [-x * y, 1 + x * x, -y, one, zero, -x, -1 - y * y, x * y, x, zero, one, -y]
    return np.stack(entries, axis=-1).reshape(*x.shape, 2, 6)


def _block_diagonal(blocks: np.ndarray) -> np.ndarray:
    return np.einsum("mn,mij->minj", np.eye(len(blocks)), blocks).reshape(6 * len(blocks), -1)


def _prior_information(views: Views) -> np.ndarray:
    """Of the earlier views' turns and shifts against the last view: an error of each, and a random walk."""
    steps, gaps = np.linalg.norm(np.diff(views.positions, axis=0), axis=1), np.diff(views.seconds)
    turns = _TURN_ERROR**2 + (_STAMP_ERROR * views.turn_rates) ** 2, _TURN_DRIFT**2 * gaps
    shifts = np.full(len(views.seconds), _POSITION_ERROR**2), (_STEP_ERROR * steps) ** 2
    information = np.zeros((6 * len(steps), 6 * len(steps)))
    for axes, (own, walk) in zip(([1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]), (turns, shifts), strict=True):
        walked = np.cumsum(walk[::-1])[::-1]
        covariance = np.diag(own[:-1]) + own[-1] + np.minimum.outer(walked, walked)
        information += np.kron(np.linalg.inv(covariance), np.diag(axes))
    return information
