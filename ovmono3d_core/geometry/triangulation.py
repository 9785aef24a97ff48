"""The depths of points seen from several poses: a small bundle adjustment that starts from odometry.

In the axes of the last view, a point at inverse depth r that appears at u0 (x/z, y/z) appears from a
position t at u = u0 + r (u t_z - t_xy). That is a straight-line fit for each point, which stays well
behaved out to infinity. Errors of the poses are shared by all points, so they are solved for together.
"""

from typing import NamedTuple

import numpy as np

_STEPS = 4
_TURN, _SHIFT = slice(0, 3), slice(3, 6)  # of a view's correction
_WIDEST_COSINE = 0.1  # rays farther from the optical axis than this have no place on the image plane

# What odometry is taken to be good to, as standard deviations.
_STAMP_OFFSET, _STAMP_JITTER = 0.03, 0.01  # seconds between pictures and poses: for all, and for each
_TURN_ERROR, _TURN_DRIFT = np.radians(0.1), np.radians(0.3)  # for each view; in a second
_POSITION_ERROR, _STEP_ERROR = 0.002, 0.05  # metres for each view; of each step between views


class Views(NamedTuple):
    """M poses of a camera, oldest first, in the axes of the last."""

    seconds: np.ndarray
    positions: np.ndarray  # Mx3 metres from the last view
    velocities: np.ndarray  # Mx3 metres a second
    turn_rates: np.ndarray  # Mx3 radians a second


class Depths(NamedTuple):
    """For each of N points."""

    inverse: np.ndarray  # 1 / z in the last view; at or under 0 if there is no parallax
    own_errors: np.ndarray  # its standard deviation from the point's own noise
    shared_errors: np.ndarray  # and from the poses, which does not average out over points
    misfits: np.ndarray  # the residual's root mean square over that of a usual point: large if it moves
    wobbles: np.ndarray  # the parallax that no steady motion can fake, in residuals, at inverse depth 1


def triangulate(rays: np.ndarray, views: Views, noise: float) -> Depths:
    """Triangulate N points from M views, of which there must be two or more.

    Args:
        rays: NxMx3 directions in the last view's axes, and NaN where a view did not see a point.
        views: Where they were seen from.
        noise: The standard deviation of a direction, in radians.
    """
    # Arrays are views x 2 x points, so that each product is one call to BLAS for each view.
    rays = np.ascontiguousarray(rays.transpose(1, 2, 0))
    seen = rays[:, 2:] > _WIDEST_COSINE
    plane = np.where(seen, rays[:, :2] / np.where(seen, rays[:, 2:], 1), 0)
    jacobians = _jacobians(plane, seen)
    counts, corrections = np.maximum(seen.sum(axis=(0, 1)), 1), np.zeros((len(rays), 6))

    def centred(values: np.ndarray) -> np.ndarray:
        return (values - values.sum(axis=0) / counts) * seen

    def applied(vectors: np.ndarray, columns: slice) -> np.ndarray:
        return (vectors[:, None] @ jacobians[:, columns].reshape(len(rays), 3, -1)).reshape(plane.shape)

    priors, earlier = _Priors(views), np.arange(len(rays) - 1)
    for step in range(_STEPS + 1):
        turned = centred(plane + applied(corrections[:, _TURN], _TURN))
        baselines = -centred(applied(views.positions + corrections[:, _SHIFT], _SHIFT))
        spans = np.sqrt(_sums(baselines, baselines)) + 1e-12
        inverse = _sums(baselines, turned) / spans**2
        errors = turned - inverse * baselines
        residuals = np.sqrt(_sums(errors, errors) / np.maximum(2 * counts - 3, 1))
        usual = max(float(np.median(residuals[counts > 1])), noise) if (counts > 1).any() else noise
        if step == _STEPS:
            break

        weights = 1 / (usual * (1 + (residuals / usual) ** 2))  # Geman-McClure
        slopes = jacobians[:-1] * np.repeat([weights, weights * inverse.clip(0)], 3, axis=0)[:, None]
        by_view = slopes.reshape(len(slopes), 6, -1)
        gradient = (by_view @ (errors[:-1] * weights).reshape(len(slopes), -1, 1)).ravel()
        # Each point's own three unknowns are eliminated (the Schur complement), which leaves the poses'.
        along = np.einsum("mjcn,mcn->mjn", slopes, baselines[:-1] / spans).reshape(len(gradient), -1)
        offsets = (slopes / np.sqrt(counts)).reshape(len(gradient), -1)
        prior = priors.information(corrections)
        information = prior - along @ along.T - offsets @ offsets.T
        information.reshape(len(slopes), 6, -1, 6)[earlier, :, earlier] += by_view @ by_view.swapaxes(1, 2)
        gradient += prior @ corrections[:-1].ravel()
        corrections[:-1] -= np.linalg.solve(information, gradient).reshape(-1, 6)

    sensitivities = along / (weights * spans)
    times = centred((views.seconds - views.seconds[-1])[:, None, None] * seen)
    steady = ((baselines * times).sum(axis=0) ** 2).sum(axis=0) / (_sums(times, times) + 1e-12)
    return Depths(
        inverse,
        # A tracked corner drifts, so more views of it do not average its error away.
        np.maximum(residuals, usual) * np.sqrt(counts / 2) / spans,
        np.sqrt(np.maximum((np.linalg.inv(information) @ sensitivities * sensitivities).sum(axis=0), 0)),
        np.where(counts > 1, residuals / usual, 0),
        np.sqrt(np.maximum(spans**2 - steady, 0) / counts) / np.maximum(residuals, usual),
    )


def _sums(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("mcn,mcn->n", a, b)


def _jacobians(plane: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Mx6x2xN: how each point moves in each view as that view turns, and as it shifts at inverse depth 1."""
    x, y, one = plane[:, 0], plane[:, 1], seen[:, 0].astype(float)
    zero = np.zeros_like(x)
    entries = [-x * y, -one - y * y, one + x * x, x * y, -y, x, one, zero, zero, one, -x, -y]
    return np.stack(entries, axis=1).reshape(len(plane), 6, 2, -1)


class _Priors:
    """What the odometry says of the earlier views' turns and shifts against the last view.

    Each view has an error of its own, the path drifts as a random walk, and all stamps share one offset.
    """

    def __init__(self, views: Views) -> None:
        self._steps = _STEP_ERROR**2 * (np.diff(views.positions, axis=0) ** 2).sum(axis=1)
        x, y, z = views.turn_rates[-1]
        relative = (
            views.velocities - views.velocities[-1] - views.positions @ [[0, z, -y], [-z, 0, x], [y, -x, 0]]
        )
        late = _STAMP_OFFSET * np.hstack([views.turn_rates - views.turn_rates[-1], relative])[:-1].ravel()
        self._covariance = np.outer(late, late)
        own = _TURN_ERROR**2 + _STAMP_JITTER**2 * (views.turn_rates**2).sum(axis=1)
        _add_walk(self._covariance, _TURN, own, _TURN_DRIFT**2 * np.diff(views.seconds))

    def information(self, corrections: np.ndarray) -> np.ndarray:
        """A step that has needed large `corrections` is trusted less, so one slip does not scale the path."""
        slips = ((corrections[1:, _SHIFT] - corrections[:-1, _SHIFT]) ** 2).sum(axis=1) / 3
        covariance, own = self._covariance.copy(), np.full(len(corrections), _POSITION_ERROR**2)
        _add_walk(covariance, _SHIFT, own, np.maximum(self._steps, slips))
        return np.linalg.inv(covariance)


def _add_walk(covariance: np.ndarray, axes: slice, own: np.ndarray, steps: np.ndarray) -> None:
    """Add the variances of M views' own errors and of the M - 1 steps between them, to three of six axes."""
    walked = steps[::-1].cumsum()[::-1]
    block = np.diag(own[:-1]) + own[-1] + np.minimum.outer(walked, walked)
    for axis in range(axes.start, axes.stop):
        covariance[axis::6, axis::6] += block
