"""What the votes of a frame's objects on one another's range have in common."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.vec3 import EYE, apply, blend, dot, outer, sandwich, scale, unit
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, LiftInput, cuboid_at, empty_cuboids, put_cuboid

_SHARED_ERROR = 0.5  # the correlation between the scale errors of two objects of one label
_VAGUEST = 0.5**2  # past this variance of the log range, its distribution is not known well enough


class Voters(NamedTuple):
    trust: np.ndarray  # N: the chance that a box is right and well framed
    labels: np.ndarray  # N numbers

    @classmethod
    def of(cls, seen: LiftInput) -> "Voters":
        trust = np.minimum(np.maximum(seen.scores, 0), 1) ** 2  # given scores may be on any scale
        return cls(floats(trust), np.fromiter(map(seen.labels.index, seen.labels), np.int64))


@inner
def share_of_the_vote(voters: Voters, row: int) -> float:
    """Objects of one label share much of their error, so each counts for less the more there are."""
    alike = -voters.trust[row]
    for other in range(len(voters.trust)):
        alike += voters.trust[other] * (voters.labels[other] == voters.labels[row])
    return 1 / (1 + _SHARED_ERROR * alike)


@inner
def log_range_variance(cuboid: Cuboid) -> float:
    center = cuboid.center
    return dot(center, apply(cuboid.covariance, center)) / dot(center, center) ** 2


@inner
def rescaled(cuboid: Cuboid, shift: float, factor: float) -> Cuboid:
    """Scaled about the camera, which leaves the image as it is.

    Args:
        shift: Added to the log of its range.
        factor: On the variance of that log.
    """
    center, size, rotation, covariance, turns = cuboid
    ray, gain = unit(center), math.exp(shift)
    squeeze = blend(gain, EYE, gain * (math.sqrt(factor) - 1), outer(ray, ray))
    return Cuboid(scale(gain, center), scale(gain, size), rotation, sandwich(squeeze, covariance), turns)


@compiled
def at_likeliest_range(cuboids: Cuboids) -> Cuboids:
    """A range from sizes is log-normal, so its relative error is least nearer than its median."""
    nearer = empty_cuboids(len(cuboids.centers))
    for row in range(len(cuboids.centers)):
        cuboid = cuboid_at(cuboids, row)
        gain = math.exp(-min(log_range_variance(cuboid), _VAGUEST))
        put_cuboid(nearer, row, Cuboid(scale(gain, cuboid.center), scale(gain, cuboid.size), *cuboid[2:]))
    return nearer
