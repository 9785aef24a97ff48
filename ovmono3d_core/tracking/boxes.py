"""The cuboids that a stream moves from frame to frame, as records that compiled code changes in place.

A `box` is one record of `BOX`. `rows` is an array of all of a camera's objects, which each have a "box".
"""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.boxes2d import Box, area, intersection
from ovmono3d_core.geometry.vec3 import (
    EYE,
    Mat3,
    Vec3,
    absolute,
    blend,
    combine,
    dot,
    mat,
    matmul,
    outer,
    put,
    put_mat,
    sandwich,
    scale,
    vec,
)
from ovmono3d_core.tracking.points import POINTS_A_BOX, holds, middle_of

# In the present camera's frame. The names are those of `Detections`.
COLUMNS: list[tuple] = [
    ("scores", float),
    ("boxes2d", float, 4),
    ("centers", float, 3),
    ("sizes", float, 3),
    ("rotations", float, (3, 3)),
    ("covariances", float, (3, 3)),
    ("rotation_covariances", float, (3, 3)),
    ("tight_boxes2d", float, 4),
]
BOX = np.dtype(
    [
        *COLUMNS,
        ("label", np.int64),  # its hash
        ("measured", bool),  # its range was triangulated
        ("still", bool),  # its points were, at the last triangulation
        ("velocity", float, 3),  # in the fixed frame, but in the camera's axes
    ],
    align=True,
)
FEWEST_POINTS = 3  # that say anything of a box
SURFACE_INSIDE = 0.25  # of the way through a cuboid: how deep in it the surface lies, on average
_CONTAINED = 0.8


@inner
def tight_box(box: np.void) -> Box:
    sides = box["tight_boxes2d"]
    return sides[0], sides[1], sides[2], sides[3]


@inner
def range_of(box: np.void) -> float:
    """Never zero, so that it can be divided by."""
    center = vec(box["centers"])
    return math.sqrt(dot(center, center) + 1e-18)


@inner
def height_of(box: np.void, up: Vec3) -> float:
    return dot(absolute(combine(up, mat(box["rotations"]))), vec(box["sizes"]))


@inner
def log_range_variance(box: np.void) -> float:
    center = vec(box["centers"])
    return max(dot(combine(center, mat(box["covariances"])), center), 1e-12) / range_of(box) ** 4


@inner
def rescale(box: np.void, shift: float, variance: float) -> None:
    """Scale a cuboid about the camera by exp(shift), which leaves its picture as it is.

    `variance` is that of the log range afterwards.
    """
    factor, ray = math.exp(shift), scale(1 / range_of(box), vec(box["centers"]))
    squeeze = math.sqrt(variance / log_range_variance(box))
    change = blend(factor, EYE, factor * (squeeze - 1), outer(ray, ray))
    put_mat(box["covariances"], sandwich(change, mat(box["covariances"])))
    put(box["centers"], scale(factor, vec(box["centers"])))
    put(box["sizes"], scale(factor, vec(box["sizes"])))


@inner
def put_turned(box: np.void, turn: Mat3, center: Vec3) -> None:
    """Give a cuboid the axes of another frame, and its centre there."""
    put(box["centers"], center)
    put_mat(box["rotations"], matmul(turn, mat(box["rotations"])))
    for covariance in (box["covariances"], box["rotation_covariances"]):
        put_mat(covariance, sandwich(turn, mat(covariance)))


@inner
def crossing(box: np.void, ray: Vec3) -> tuple[float, float]:
    """Along a unit ray: the range at which it enters the cuboid, and the length of its way through.

    A ray that misses the cuboid is given the range at which it passes it.
    """
    axes, size = mat(box["rotations"]), vec(box["sizes"])
    slopes, center = combine(ray, axes), combine(vec(box["centers"]), axes)
    enters, leaves = -math.inf, math.inf
    for axis in range(3):
        slope = slopes[axis] + 1e-12
        middle, reach = center[axis] / slope, size[axis] / 2 / abs(slope)
        enters, leaves = max(enters, middle - reach), min(leaves, middle + reach)
    distance, radius = range_of(box), math.sqrt(dot(size, size)) / 2
    nearest = max(min(enters, (enters + leaves) / 2), max(distance - radius, 0.1 * distance))
    return min(nearest, distance + radius), max(leaves - enters, 0.0)


@compiled
def own_points(rows: np.ndarray, pixels: np.ndarray, behind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box, a row of the indices of its first points that no nearer object covers, and their count.

    `behind` (boxes x points) marks the points that are known to be seen past an object, and not on it.
    """
    indices, counts = np.empty((len(rows), POINTS_A_BOX), np.int64), np.zeros(len(rows), np.int64)
    hiding = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        box, hiders = rows[row]["box"], 0
        for other in range(len(rows)):
            shared = intersection(tight_box(box), tight_box(rows[other]["box"]))
            # A table's box holds the mug on it, and does not hide it.
            if 0 < shared < _CONTAINED * area(tight_box(box)) and range_of(rows[other]["box"]) < range_of(
                box
            ):
                hiding[hiders], hiders = other, hiders + 1
        middle = middle_of(tight_box(box))
        for point in range(len(pixels)):
            x, y = pixels[point, 0], pixels[point, 1]
            if counts[row] == POINTS_A_BOX or not holds(middle, x, y):
                continue
            for other in hiding[:hiders]:
                if holds(tight_box(rows[other]["box"]), x, y) and not behind[other, point]:
                    break
            else:
                indices[row, counts[row]] = point
                counts[row] += 1
    return indices, counts
