"""Which way people, vehicles and chairs face."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.vec3 import (
    Vec3,
    add,
    blend,
    cross,
    dot,
    mat,
    outer,
    put,
    scale,
    sub,
    transpose,
    vec,
)
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, cuboid_at, empty_cuboids, put_cuboid
from ovmono3d_core.lift.size_table import SizePrior

# The network has seen only rendered fronts. At this, its variance fits its errors on KITTI's training set.
_TRUST = 0.15
_SQUARE = math.log(1.3)  # with a usual length over width under this, any side may be the front
# Vehicles in one lane, or parked in one row, mostly face the same way.
_SHORTEST_VEHICLE, _HALF_LANE, _PARALLEL, _ROW_WEIGHT = 3.0, 1.5, math.cos(math.radians(20)), 1.0


@compiled
def facing_front(
    cuboids: Cuboids, priors: SizePrior, scores: np.ndarray, ray_frames: np.ndarray, fronts: np.ndarray
) -> Cuboids:
    """The same cuboids with x towards the front, and the chance that it is not in their yaw variance.

    Args:
        fronts: (N, 2) from `Estimates`.
    """
    count = len(scores)
    pulls, vehicles, turned = np.empty((count, 3)), np.empty(count), empty_cuboids(count)
    for row in range(count):
        left, up = scale(-1.0, vec(ray_frames[row, 0])), transpose(mat(cuboids.rotations[row]))[2]
        put(
            pulls[row],
            scale(_TRUST, add(scale(fronts[row, 0], cross(left, up)), scale(fronts[row, 1], left))),
        )
        vehicles[row] = priors.front[row] * (cuboids.sizes[row, 0] > _SHORTEST_VEHICLE)
    for row in range(count):
        cuboid, pull = cuboid_at(cuboids, row), vec(pulls[row])
        for other in range(count):
            weight = _ROW_WEIGHT * vehicles[row] * vehicles[other] * scores[other]
            if weight and other != row and _in_one_row(cuboid, cuboid_at(cuboids, other)):
                pull = add(pull, scale(weight, vec(pulls[other])))
        if priors.front[row] >= 0.5:
            cuboid = _turned_towards(
                pull, cuboid, priors.log_size[row, 0] - priors.log_size[row, 1] <= _SQUARE
            )
        put_cuboid(turned, row, cuboid)
    return turned


@inner
def _in_one_row(cuboid: Cuboid, other: Cuboid) -> bool:
    forward, left, _ = transpose(cuboid.rotation)
    sideways = dot(left, sub(other.center, cuboid.center))
    return abs(sideways) < _HALF_LANE and abs(dot(forward, transpose(other.rotation)[0])) > _PARALLEL


@inner
def _turned_towards(pull: Vec3, cuboid: Cuboid, square: bool) -> Cuboid:
    """The logit of a side being the front is its normal's product with `pull`."""
    (forward, left, up), size = transpose(cuboid.rotation), cuboid.size
    if square and abs(dot(pull, left)) > abs(dot(pull, forward)):
        forward, size = left, (size[1], size[0], size[2])
    forward = scale(-1.0 if dot(pull, forward) < 0 else 1.0, forward)
    left = cross(up, forward)
    ahead, aside = dot(pull, forward), dot(pull, left)
    back, sides = math.exp(-2 * ahead), square * (math.exp(aside - ahead) + math.exp(-aside - ahead))
    variance = (back + sides / 4) * math.pi**2 / (1 + back + sides)
    turns = blend(1.0, cuboid.rotation_covariance, variance, outer(up, up))
    return Cuboid(cuboid.center, size, transpose((forward, left, up)), cuboid.covariance, turns)
