"""The depths of points seen from several poses: a small bundle adjustment that starts from odometry.

In the axes of the last view, a point at inverse depth r that appears at u0 (x/z, y/z) appears from a
position t at u = u0 + r (u t_z - t_xy). That is a straight-line fit for each point, which stays well
behaved out to infinity. Errors of the poses are shared by all points, so they are solved for together.
"""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled_long, floats, inner
from ovmono3d_core.geometry.median import median

_STEPS = 4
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


# A point in one view. Places on the image plane are complex numbers: x/z + i y/z.
_OBSERVATION = np.dtype([("place", complex), ("baseline", complex), ("error", complex), ("seen", bool)], True)
# A point's straight line. Its span is the root of the summed squares of its baselines.
_FIT = np.dtype([(name, float) for name in ("count", "span", "inverse", "residual", "weight")])


def triangulate(rays: np.ndarray, views: Views, noise: float) -> Depths:
    """Triangulate N points from M views, of which there must be two or more.

    Args:
        rays: NxMx3 directions in the last view's axes, and NaN where a view did not see a point.
        views: Where they were seen from.
        noise: The standard deviation of a direction, in radians.
    """
    (x, y, z), positions = views.turn_rates[-1], floats(views.positions)
    turning = positions @ np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    rates = np.hstack(
        [views.turn_rates - views.turn_rates[-1], views.velocities - views.velocities[-1] - turning]
    )
    turn_variances = _TURN_ERROR**2 + _STAMP_JITTER**2 * np.square(views.turn_rates).sum(axis=1)
    path = floats(views.seconds), positions, floats(rates).ravel(), floats(turn_variances)
    return Depths(*_adjust(floats(rays), *path, float(noise)))


@compiled_long
def _adjust(
    rays: np.ndarray,
    seconds: np.ndarray,
    positions: np.ndarray,
    rates: np.ndarray,
    turn_variances: np.ndarray,
    noise: float,
) -> np.ndarray:
    """The rows of `Depths`, by Gauss-Newton steps on each earlier view's turn and shift: six unknowns."""
    points, unknowns = len(rays), 6 * (len(seconds) - 1)
    observations, fits = np.empty((points, len(seconds)), _OBSERVATION), np.empty(points, _FIT)
    corrections, couplings = np.zeros(unknowns + 6), np.zeros((3 * points, unknowns))
    for _ in range(_STEPS):
        usual = _fit_lines(rays, positions, corrections, noise, observations, fits)
        information = _prior_covariance(seconds, positions, rates, turn_variances, corrections)
        _invert(information)
        gradient = np.zeros(unknowns)
        _add_product(gradient, 1.0, information, corrections)
        _add_points(observations, fits, usual, information, gradient, couplings)
        _invert(information)
        _add_product(corrections, -1.0, information, gradient)

    usual = _fit_lines(rays, positions, corrections, noise, observations, fits)
    depths, shared = np.zeros((5, points)), np.dot(couplings[:points], information)
    for point in range(points):
        fit, variance = fits[point], 0.0
        for unknown in range(unknowns):
            variance += shared[point, unknown] * couplings[point, unknown]
        scatter = max(fit["residual"], usual)
        depths[0, point] = fit["inverse"]
        # A tracked corner drifts, so more views of it do not average its error away.
        depths[1, point] = scatter * math.sqrt(fit["count"] / 2) / fit["span"]
        depths[2, point] = math.sqrt(max(variance, 0.0)) / (fit["weight"] * fit["span"])
        depths[3, point] = fit["residual"] / usual if fit["count"] > 1 else 0.0
        depths[4, point] = _unsteady_baseline(observations[point], fit, seconds) / scatter
    return depths


@inner
def _slopes(place: complex) -> tuple[complex, ...]:
    """How a point moves as its view turns about each axis, and as it shifts along each at inverse depth 1."""
    return -place.imag * place - 1j, place.real * place + 1, 1j * place, 1 + 0j, 1j, -place


@inner
def _along(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@inner
def _fit_lines(
    rays: np.ndarray,
    positions: np.ndarray,
    corrections: np.ndarray,
    noise: float,
    observations: np.ndarray,
    fits: np.ndarray,
) -> float:
    """Fill in `observations` and `fits` for the corrected views. Returns the residual of a usual point."""
    residuals, fitted = np.empty(len(rays)), 0
    for point in range(len(rays)):
        own, fit = observations[point], fits[point]
        for view in range(len(own)):
            one = own[view]
            one["seen"] = rays[point, view, 2] > _WIDEST_COSINE
            place = complex(rays[point, view, 0], rays[point, view, 1]) * (1 / rays[point, view, 2])
            one["place"], one["error"], one["baseline"], slopes = place, place, 0j, _slopes(place)
            for axis in range(3):
                one["error"] += slopes[axis] * corrections[6 * view + axis]
                one["baseline"] -= slopes[3 + axis] * (
                    positions[view, axis] + corrections[6 * view + 3 + axis]
                )
        _fit_line(own, fit)
        if fit["count"] > 1:
            residuals[fitted], fitted = fit["residual"], fitted + 1
    return max(median(residuals[:fitted]), noise)


@inner
def _fit_line(own: np.ndarray, fit: np.void) -> None:
    """Centre one point's baselines, and leave of its errors what no line explains."""
    count, errors, baselines = 0, 0j, 0j
    for one in own:
        if one["seen"]:
            count, errors, baselines = count + 1, errors + one["error"], baselines + one["baseline"]
    fit["count"] = max(count, 1)
    squares = product = misses = 0.0
    for one in own:
        one["error"] = one["error"] - errors * (1 / fit["count"]) if one["seen"] else 0j
        one["baseline"] = one["baseline"] - baselines * (1 / fit["count"]) if one["seen"] else 0j
        squares += _along(one["baseline"], one["baseline"])
        product += _along(one["baseline"], one["error"])
    fit["span"] = math.sqrt(squares) + 1e-12
    fit["inverse"] = product / (fit["span"] * fit["span"])
    for one in own:
        one["error"] -= fit["inverse"] * one["baseline"]
        misses += _along(one["error"], one["error"])
    fit["residual"] = math.sqrt(misses / max(2 * fit["count"] - 3, 1.0))


@inner
def _add_points(
    observations: np.ndarray,
    fits: np.ndarray,
    usual: float,
    information: np.ndarray,
    gradient: np.ndarray,
    couplings: np.ndarray,
) -> None:
    """Add what the points say of the views to the normal equations.

    Each point's own three unknowns are eliminated (the Schur complement). `couplings` gets how they go with
    the views' unknowns: N rows for the inverse depths, and then N for each axis of the image plane.
    """
    points, slopes = len(fits), np.empty(6, np.complex128)
    for point in range(points):
        fit = fits[point]
        weight = fit["weight"] = usual / (usual * usual + fit["residual"] * fit["residual"])  # Geman-McClure
        share = 1 / math.sqrt(fit["count"])
        for view in range(len(gradient) // 6):
            one = observations[point, view]
            if not one["seen"]:
                continue
            for axis, slope in enumerate(_slopes(one["place"])):
                slope *= weight if axis < 3 else weight * max(fit["inverse"], 0.0)
                slopes[axis], unknown = slope, 6 * view + axis
                gradient[unknown] += weight * _along(slope, one["error"])
                couplings[point, unknown] = _along(slope, one["baseline"]) / fit["span"]
                couplings[points + point, unknown] = slope.real * share
                couplings[2 * points + point, unknown] = slope.imag * share
            for row in range(6):
                for column in range(6):
                    information[6 * view + row, 6 * view + column] += _along(slopes[row], slopes[column])
    eliminated = np.dot(couplings.T, couplings)
    for row in range(len(gradient)):
        for column in range(len(gradient)):
            information[row, column] -= eliminated[row, column]


@inner
def _unsteady_baseline(own: np.ndarray, fit: np.void, seconds: np.ndarray) -> float:
    """The root mean square of what is left of a point's baselines once a steady motion is taken out."""
    mean, squares, trend = 0.0, 1e-12, 0j
    for view in range(len(own)):
        mean += own[view]["seen"] * (seconds[view] - seconds[-1]) / fit["count"]
    for view in range(len(own)):
        time = own[view]["seen"] * (seconds[view] - seconds[-1] - mean)
        squares, trend = squares + time * time, trend + time * own[view]["baseline"]
    return math.sqrt(max(fit["span"] * fit["span"] - _along(trend, trend) / squares, 0.0) / fit["count"])


@inner
def _prior_covariance(
    seconds: np.ndarray,
    positions: np.ndarray,
    rates: np.ndarray,
    turn_variances: np.ndarray,
    corrections: np.ndarray,
) -> np.ndarray:
    """What the odometry says of the earlier views' turns and shifts against the last view.

    Each view has an error of its own, the path drifts as a random walk, and all stamps share one offset,
    which acts through `rates`: those of the unknowns.
    """
    earlier = len(seconds) - 1
    covariance = np.zeros((6 * earlier, 6 * earlier))
    for row in range(6 * earlier):
        for column in range(6 * earlier):
            covariance[row, column] = _STAMP_OFFSET**2 * rates[row] * rates[column]
    turned, shifted = turn_variances[-1], _POSITION_ERROR**2
    for view in range(earlier - 1, -1, -1):
        step = slip = 0.0
        for axis in range(3):
            step += (_STEP_ERROR * (positions[view + 1, axis] - positions[view, axis])) ** 2
            slip += (corrections[6 * view + 9 + axis] - corrections[6 * view + 3 + axis]) ** 2 / 3
        turned += _TURN_DRIFT**2 * (seconds[view + 1] - seconds[view])
        # A step that has needed large corrections is trusted less, so one slip does not scale the path.
        shifted += max(step, slip)
        for axis in range(6):
            own, walked = (turn_variances[view], turned) if axis < 3 else (_POSITION_ERROR**2, shifted)
            unknown = 6 * view + axis
            covariance[unknown, unknown] += own + walked
            for before in range(axis, unknown, 6):
                covariance[unknown, before] += walked
                covariance[before, unknown] += walked
    return covariance


@inner
def _add_product(total: np.ndarray, factor: float, matrix: np.ndarray, vector: np.ndarray) -> None:
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            total[row] += factor * matrix[row, column] * vector[column]


@inner
def _invert(matrix: np.ndarray) -> None:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no exchange of rows."""
    rows, columns = matrix.shape
    for pivot in range(rows):
        factor, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(columns):
            matrix[pivot, column] *= factor
        for row in range(rows):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(columns):
                    matrix[row, column] -= factor * matrix[pivot, column]
