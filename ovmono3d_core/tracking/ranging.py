"""The range of each cuboid from triangulated points: its own, or else those of what it stands on.

Everything here is a shift of the log range, by which a cuboid is to be scaled about the camera.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.tracking.batches import lengths, medians
from ovmono3d_core.tracking.boxes import crossings, log_range_variances, own_points
from ovmono3d_core.tracking.following import FEWEST_POINTS, SURFACE_INSIDE
from ovmono3d_core.tracking.points import gathered, points_in

_LARGEST_MISFIT = 3.0  # a point that fits worse moves, or is where two outlines cross
_LARGEST_ERROR = 0.25  # of a point's depth; with less parallax than that it says nothing
_ODOMETRY_SCALE_ERROR = 0.01  # a standard deviation, so 2% is not rare
_LEAST_SCATTER = 0.02  # of the points on one surface
_SHAPE_ERROR = 0.1  # of a cuboid's extent
_STRAY_DENSITY = 0.1  # in log range, of points that lie on something else
_GRID = np.linspace(-3, 3, 19)
_TILT_ERROR = np.radians(1)
_STILL_ODDS = 4.0  # beforehand, for an object whose points fit a still one
_MOVING_LOG_RANGE = 3.0  # over which steady motion along the camera's path may put an object


class Ranges(NamedTuple):
    """For N cuboids. A variance is infinite where nothing was measured."""

    shifts: np.ndarray
    variances: np.ndarray
    still: np.ndarray  # whether the object's own points gave it


class _Layer(NamedTuple):
    shifts: np.ndarray
    variances: np.ndarray
    members: np.ndarray  # NxK


def measure(boxes: np.ndarray, camera: Camera, pixels: np.ndarray, depths: Depths | None) -> Ranges:
    """The measured ranges of rows of `BOX`, where they are credible beside the range that each has now."""
    if depths is None or not len(boxes):
        return Ranges(np.zeros(len(boxes)), np.full(len(boxes), np.inf), np.zeros(len(boxes), bool))
    rays, inverse = camera.rays(pixels), np.maximum(depths.inverse, 1e-9)
    ranges, errors = 1 / (inverse * rays[:, 2]), np.array([depths.own_errors, depths.shared_errors]) / inverse
    fitting = depths.misfits < _LARGEST_MISFIT
    usable = fitting & (np.hypot(*errors) < _LARGEST_ERROR)
    priors = log_range_variances(boxes)

    indices, used = own_points(boxes, pixels, _behind(boxes, pixels, rays, ranges, errors[0], usable))
    enters, ways = crossings(boxes, rays[indices])
    extents = (ways * used).sum(axis=1) / (enters * used + 1e-12).sum(axis=1)
    shifts, insides = np.log(ranges[indices] / enters), SURFACE_INSIDE * extents + 1e-4
    own = _likeliest_layer(
        shifts - insides[:, None], errors[:, indices], used & usable[indices], insides, priors
    )
    own = _touching(own, shifts, errors[:, indices], insides, _SHAPE_ERROR * extents)
    # Moving steadily along the camera's path looks just like standing still at another range. Only
    # the range that the object seems to have tells them apart, or a camera that does not move steadily.
    unfaked = medians((depths.wobbles * inverse)[indices], own.members) * np.abs(np.expm1(own.shifts))
    stillness = _credibility(own, priors, np.minimum(unfaked**2 / 2, 20))
    still = (stillness > 0.5) & (2 * (used & fitting[indices]).sum(axis=1) > used.sum(axis=1))
    result = Ranges(
        own.shifts, np.where(still, own.variances + (1 - stillness) * own.shifts**2, np.inf), still
    )
    if camera.up is None or still.all():
        return result

    places = rays * ranges[:, None]
    under = _support(boxes, camera.up, pixels, places, errors, usable, priors)
    resting = _credibility(under, priors, 0.0)
    variances = np.where(resting > 0.5, under.variances + (1 - resting) * under.shifts**2, np.inf)
    return Ranges(
        np.where(still, own.shifts, under.shifts), np.where(still, result.variances, variances), still
    )


def _behind(
    boxes: np.ndarray,
    pixels: np.ndarray,
    rays: np.ndarray,
    ranges: np.ndarray,
    errors: np.ndarray,
    usable: np.ndarray,
) -> np.ndarray:
    """Boxes x points: which points lie beyond a cuboid, even if most of those in its box are on its front.

    A 2D box holds more than its object, and what shows through the rest of it is not hidden.
    """
    indices, used = gathered(points_in(boxes["tight_boxes2d"], pixels) & usable)
    scales = medians(ranges[indices] / crossings(boxes, rays[indices])[0], used)  # its own range is a guess
    behind = points_in(boxes["tight_boxes2d"], pixels, 1) & usable
    rows, points = np.nonzero(behind)
    enters, ways = crossings(boxes[rows], rays[points, None])
    behind[rows, points] = ranges[points] / (1 + 2 * errors[points]) > scales[rows] * (enters + ways)[:, 0]
    return behind & used.any(axis=1, keepdims=True)


def _support(
    boxes: np.ndarray,
    up: np.ndarray,
    pixels: np.ndarray,
    places: np.ndarray,
    errors: np.ndarray,
    usable: np.ndarray,
    priors: np.ndarray,
) -> _Layer:
    """The shift that stands each cuboid on the level of the points around its foot."""
    tight = boxes["tight_boxes2d"]
    width, height = (tight[:, 2:] - tight[:, :2]).T
    around = tight + np.column_stack([-width, height / 2, width, height])
    heights, bare = places @ up, ~points_in(tight, pixels, 1).any(axis=0)
    indices, used = gathered(points_in(around, pixels, 1) & usable & bare & (heights < 0))
    tall = (np.abs(up @ boxes["rotations"]) * boxes["sizes"]).sum(axis=1)
    drops = np.maximum(tall / 2 - boxes["centers"] @ up, 1e-6)
    base_errors = np.hypot(_SHAPE_ERROR * tall, _TILT_ERROR * lengths(boxes["centers"])) / drops
    shifts = np.log(np.maximum(-heights[indices], 1e-9) / drops[:, None])
    layer = _likeliest_layer(shifts, errors[:, indices], used, base_errors, priors)
    level = (2 * layer.members.sum(axis=1) > used.sum(axis=1)) & (base_errors < _LARGEST_ERROR)
    return layer._replace(variances=np.where(level, layer.variances, np.inf))


def _likeliest_layer(
    shifts: np.ndarray, errors: np.ndarray, used: np.ndarray, model_errors: np.ndarray, priors: np.ndarray
) -> _Layer:
    """The points that are many, agree, and are near the expected range: not an occluder's, nor the wall's.

    Args:
        shifts: NxK, as each point has it.
        errors: 2xNxK standard deviations: the point's own, and the one that all points share.
        used: NxK.
        model_errors: N standard deviations of a shift even for exact points.
        priors: N variances of the range as it is now.
    """
    own, shared = errors
    variances = own**2 + model_errors[:, None] ** 2 + _LEAST_SCATTER**2
    gaps = (shifts[:, :, None] - shifts[:, None]) ** 2
    agree = (gaps < 4 * np.minimum(variances[:, :, None], variances[:, None])) & used[:, None]
    support = used * agree.sum(axis=2) * _student(shifts**2 / (variances + shared**2 + priors[:, None]))
    rows, best = np.arange(len(shifts)), support.argmax(axis=1)
    members = used & (gaps[rows, best] < 4 * (variances + variances[rows, best, None]))
    weights = members / (variances + shared**2)
    weights /= weights.sum(axis=1, keepdims=True) + 1e-12
    # Neighbouring points drift alike, so their errors average out only in part.
    variance = (weights * own).sum(axis=1) ** 2 / FEWEST_POINTS + (weights * shared).sum(axis=1) ** 2
    variance += model_errors**2 + _ODOMETRY_SCALE_ERROR**2
    enough = members.sum(axis=1) >= FEWEST_POINTS
    return _Layer((weights * shifts).sum(axis=1), np.where(enough, variance, np.inf), members)


def _touching(
    layer: _Layer, shifts: np.ndarray, errors: np.ndarray, insides: np.ndarray, shape_errors: np.ndarray
) -> _Layer:
    """A cuboid touches its object, so the nearest points say most: the others may lie deep inside it.

    How deep is taken as exponential, with the means `insides`. The posterior is found on a grid.
    """
    measured = np.isfinite(layer.variances)
    tried = layer.shifts[:, None] + _GRID * np.sqrt(np.where(measured, layer.variances, 0))[:, None]
    noise, inside = np.hypot(errors[0], shape_errors[:, None]).clip(1e-3, 1)[:, None], insides[:, None, None]
    depths = shifts[:, None] - tried[..., None]
    log_densities = (noise / inside) ** 2 / 2 - depths / inside + log_ndtr(depths / noise - noise / inside)
    log_densities = np.logaddexp(log_densities - np.log(inside), np.log(_STRAY_DENSITY))
    log_weights = (log_densities * layer.members[:, None]).sum(axis=2)
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    variances = layer.variances - insides**2 + insides**2 / np.maximum(layer.members.sum(axis=1), 1)
    return _Layer(
        (weights * tried).sum(axis=1) / weights.sum(axis=1), variances + shape_errors**2, layer.members
    )


def _credibility(layer: _Layer, priors: np.ndarray, log_odds: np.ndarray | float) -> np.ndarray:
    """The probability that a measurement is of the object's true range."""
    variances = layer.variances + priors
    density = 0.375 * _student(layer.shifts**2 / variances) / np.sqrt(variances)
    odds = _STILL_ODDS * density * _MOVING_LOG_RANGE * np.exp(log_odds)
    return odds / (1 + odds)


def _student(squared_distances: np.ndarray) -> np.ndarray:
    """Student's t with four degrees of freedom, over its peak of 0.375."""
    return (1 + squared_distances / 4) ** -2.5
