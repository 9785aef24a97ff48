"""The range of each cuboid from triangulated points: its own, or else those of what it stands on.

Everything here is a shift of the log range, by which a cuboid is to be scaled about the camera.
"""

import math

import numpy as np

from ovmono3d_core.compiled import compiled_long, inner
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.median import median
from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.geometry.vec3 import Vec3, dot, vec
from ovmono3d_core.tracking.boxes import (
    SURFACE_INSIDE,
    crossing,
    height_of,
    log_range_variance,
    own_points,
    range_of,
    tight_box,
)
from ovmono3d_core.tracking.layers import SAMPLE, credibility, likeliest_layer, touching
from ovmono3d_core.tracking.points import POINTS_A_BOX, holds, middle_of

_LARGEST_MISFIT = 3.0  # a point that fits worse moves, or is where two outlines cross
_LARGEST_ERROR = 0.25  # of a point's depth; with less parallax than that it says nothing
_SHAPE_ERROR = 0.1  # of a cuboid's extent
_TILT_ERROR = np.radians(1)

RANGE = np.dtype(
    [
        ("shift", float),
        ("variance", float),  # infinite if nothing was measured
        ("still", bool),  # the object's own points gave it
    ],
    align=True,
)
_POINT = np.dtype(
    [
        ("ray", float, 3),
        ("range", float),
        ("own_error", float),  # as in `Depths`, but as shares of the range
        ("shared_error", float),
        ("wobble", float),
        ("fits", bool),
        ("usable", bool),
    ],
    align=True,
)


def measure(rows: np.ndarray, camera: Camera, pixels: np.ndarray, depths: Depths | None) -> np.ndarray:
    """A `RANGE` for each object, measured where that is credible beside the range that it has now."""
    ranges = np.zeros(len(rows), RANGE)
    ranges["variance"] = np.inf
    if depths is None or not len(rows):
        return ranges
    points, inverse = np.empty(len(pixels), _POINT), np.maximum(depths.inverse, 1e-9)
    points["ray"] = rays = camera.rays(pixels)
    points["range"], points["wobble"] = 1 / (inverse * rays[:, 2]), depths.wobbles * inverse
    points["own_error"], points["shared_error"] = errors = (
        depths.own_errors / inverse,
        depths.shared_errors / inverse,
    )
    points["fits"] = depths.misfits < _LARGEST_MISFIT
    points["usable"] = points["fits"] & (np.hypot(*errors) < _LARGEST_ERROR)
    _measure(rows, pixels, points, camera.mount.up, camera.up is not None, ranges)
    return ranges


@compiled_long
def _measure(
    rows: np.ndarray, pixels: np.ndarray, points: np.ndarray, up: Vec3, knows_up: bool, ranges: np.ndarray
) -> None:
    behind, covered = np.zeros((len(rows), len(points)), np.bool_), np.zeros(len(points), np.bool_)
    for row in range(len(rows)):
        _mark(rows[row]["box"], pixels, points, behind[row], covered)
    indices, counts = own_points(rows, pixels, behind)
    for row in range(len(rows)):
        _from_own_points(rows[row]["box"], points, indices[row], counts[row], ranges[row])
        if knows_up and not ranges[row]["still"]:
            _from_support(rows[row]["box"], up, pixels, points, covered, ranges[row])


@inner
def _mark(
    box: np.void, pixels: np.ndarray, points: np.ndarray, behind: np.ndarray, covered: np.ndarray
) -> None:
    """Mark the points in a 2D box as `covered`, and as `behind` those that lie beyond its cuboid.

    A 2D box holds more than its object, and what shows through the rest of it is not hidden. The cuboid's
    own range is a guess, so most of the points in its box are taken to be on its front.
    """
    tight, scales, count = tight_box(box), np.empty(POINTS_A_BOX), 0
    for index in range(len(points)):
        point = points[index]
        if (
            count < POINTS_A_BOX
            and point["usable"]
            and holds(middle_of(tight), pixels[index, 0], pixels[index, 1])
        ):
            scales[count], count = point["range"] / crossing(box, vec(point["ray"]))[0], count + 1
    usual = median(scales[:count]) if count else math.inf
    for index in range(len(points)):
        if holds(tight, pixels[index, 0], pixels[index, 1]):
            point, covered[index] = points[index], True
            enters, way = crossing(box, vec(point["ray"]))
            nearest = point["range"] / (1 + 2 * point["own_error"])
            behind[index] = point["usable"] and nearest > usual * (enters + way)


@inner
def _from_own_points(
    box: np.void, points: np.ndarray, indices: np.ndarray, count: int, result: np.void
) -> None:
    samples, usable, fitting, ways, distances = np.empty(count, SAMPLE), 0, 0, 0.0, 1e-12
    for number in range(count):
        point = points[indices[number]]
        enters, way = crossing(box, vec(point["ray"]))
        fitting, ways, distances = fitting + point["fits"], ways + way, distances + enters
        if point["usable"]:
            _sample(samples[usable], point, math.log(point["range"] / enters))
            usable += 1
    extent, samples, prior = ways / distances, samples[:usable], log_range_variance(box)
    inside = SURFACE_INSIDE * extent + 1e-4
    shift, variance, members = likeliest_layer(samples, inside, inside, prior)
    if variance == math.inf or 2 * fitting <= count:
        return
    shift, variance = touching(samples[:members], shift, variance, inside, _SHAPE_ERROR * extent)
    # Moving steadily along the camera's path looks just like standing still at another range. Only
    # the range that the object seems to have tells them apart, or a camera that does not move steadily.
    wobbles = np.empty(members)
    for member in range(members):
        wobbles[member] = samples[member]["wobble"]
    unfaked = median(wobbles) * math.expm1(shift)
    stillness = credibility(shift, variance + prior, min(unfaked**2 / 2, 20.0))
    if stillness > 0.5:
        result["shift"], result["variance"], result["still"] = (
            shift,
            variance + (1 - stillness) * shift**2,
            True,
        )


@inner
def _from_support(
    box: np.void, up: Vec3, pixels: np.ndarray, points: np.ndarray, covered: np.ndarray, result: np.void
) -> None:
    """The shift that stands a cuboid on the level of the points around its foot."""
    left, top, right, bottom = tight_box(box)
    around = 2 * left - right, (top + bottom) / 2, 2 * right - left, 2 * bottom - top
    tall, prior = height_of(box, up), log_range_variance(box)
    drop = max(tall / 2 - dot(vec(box["centers"]), up), 1e-6)
    samples, count = np.empty(POINTS_A_BOX, SAMPLE), 0
    for index in range(len(points)):
        point = points[index]
        if point["usable"] and not covered[index] and holds(around, pixels[index, 0], pixels[index, 1]):
            below = -point["range"] * dot(vec(point["ray"]), up)
            if below > 0 and count < POINTS_A_BOX:
                _sample(samples[count], point, math.log(max(below, 1e-9) / drop))
                count += 1
    base_error = math.hypot(_SHAPE_ERROR * tall, _TILT_ERROR * range_of(box)) / drop
    shift, variance, members = likeliest_layer(samples[:count], 0.0, base_error, prior)
    resting = credibility(shift, variance + prior, 0.0)
    if 2 * members > count and base_error < _LARGEST_ERROR and resting > 0.5:
        result["shift"], result["variance"] = shift, variance + (1 - resting) * shift**2


@inner
def _sample(sample: np.void, point: np.void, shift: float) -> None:
    sample["shift"], sample["wobble"] = shift, point["wobble"]
    sample["own_error"], sample["shared_error"] = point["own_error"], point["shared_error"]
