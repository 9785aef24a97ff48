"""A depth image as a cue: how far away the cuboid must be for the measured surface to lie just inside it."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import floats, inner
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.vec3 import Mat3, combine, exp, mat, vec
from ovmono3d_core.io.pixels import depths_in
from ovmono3d_core.lift.fusion.cues import log_odds_of
from ovmono3d_core.lift.fusion.state import LOG_DISTANCE, direction, only_distance, put_measurement, state_of

_ACROSS = np.linspace(0.1, 0.9, 9)  # the margin of a box is mostly background
_GRID = np.reshape(np.meshgrid(_ACROSS, _ACROSS), (2, -1))
_FEWEST_SAMPLES = 8
# In thicknesses of the cuboid along the rays. They were chosen on rendered rooms and tables.
_SURFACE_INSIDE, _SURFACE_STD, _LAYER = 0.25, 0.25, 0.4
_SENSOR_STD = 0.02  # of the distance
_APPLIES = 0.97
_OUTLIER_LOG_RANGE = 3.0
_ADDED_SCALE_STD = 0.35  # a sensor that contradicts the usual size is more often right than wrong
_NEAREST = 0.1  # of the centre's distance


class Samples(NamedTuple):
    """A grid of S rays through each of N boxes. Without a depth image, S is 0."""

    rays: np.ndarray  # NxSx3
    depths: np.ndarray  # NxS

    @classmethod
    def of(cls, depth: np.ndarray | None, camera: Camera, boxes: np.ndarray) -> "Samples":
        if depth is None:
            return cls(np.empty((len(boxes), 0, 3)), np.empty((len(boxes), 0)))
        pixels, depths = depths_in(boxes, _GRID, depth, camera)
        return cls(camera.rays(pixels), floats(depths))


class Surface(NamedTuple):
    """What the depth image says of one box."""

    measured: bool
    log_distance: float  # of the cuboid's centre
    std: float
    scale_std: float  # to take for the usual size


@inner
def surface_in(
    samples: Samples, row: int, ray_frame: Mat3, rotations: np.ndarray, starts: np.ndarray, scale_std: float
) -> Surface:
    """`starts` has a rough state for each of the box's candidate rotations."""
    implied, thickness = _implied_distances(
        samples.rays[row], samples.depths[row], ray_frame, rotations, starts
    )
    expected, widened = starts[:, LOG_DISTANCE].mean(), math.hypot(scale_std, _ADDED_SCALE_STD)
    expected += _SURFACE_INSIDE * thickness
    count, near_face = _likeliest_layer(implied, expected, widened, _LAYER * thickness + _SENSOR_STD)
    measured, std = count >= _FEWEST_SAMPLES, math.hypot(_SENSOR_STD, _SURFACE_STD * thickness)
    return Surface(measured, near_face - _SURFACE_INSIDE * thickness, std, widened if measured else scale_std)


@inner
def put_depth_cue(row: np.ndarray, surface: Surface) -> float:
    """Returns its log odds."""
    put_measurement(row, only_distance(1.0), only_distance(surface.log_distance), 1 / surface.std)
    return log_odds_of(_APPLIES, surface.std, _OUTLIER_LOG_RANGE)


@inner
def _implied_distances(
    rays: np.ndarray, depths: np.ndarray, ray_frame: Mat3, rotations: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, float]:
    """The log distance that each usable sample gives if it lies on the near face, and the mean thickness.

    Both are averaged over the rotations. A slanted surface gives just one distance.
    """
    hits, entries, exits = np.zeros(len(rays)), np.ones(len(rays)), np.ones(len(rays))
    for number in range(len(rotations)):
        rotation, state = mat(rotations[number]), state_of(starts[number])
        center, sides = combine(direction(state, ray_frame), rotation), exp(state[3:])
        for sample in range(len(rays)):
            slopes, enters, leaves = combine(vec(rays[sample]), rotation), _NEAREST, np.inf
            for axis in range(3):
                inverse = 1 / (slopes[axis] + 1e-12)
                middle, reach = center[axis] * inverse, sides[axis] / 2 * abs(inverse)
                enters, leaves = max(enters, middle - reach), min(leaves, middle + reach)
            if leaves > enters:
                hits[sample] += 1
                entries[sample] *= enters
                exits[sample] *= leaves

    implied, count, thickness = np.empty(len(rays)), 0, 0.0
    for sample in range(len(rays)):
        measured = depths[sample] / rays[sample, 2]
        if hits[sample] and 0 < measured < np.inf:
            implied[count] = math.log(measured) - math.log(entries[sample]) / hits[sample]
            thickness += math.log(exits[sample] / entries[sample]) / hits[sample]
            count += 1
    return implied[:count], thickness / max(count, 1)


@inner
def _likeliest_layer(samples: np.ndarray, expected: float, std: float, band: float) -> tuple[int, float]:
    """The size and mean of the one that is large and near what is expected: no occluder, and no wall."""
    best, best_merit = 0.0, 0.0
    for middle in samples:
        count = 0
        for other in samples:
            count += abs(other - middle) < band
        surprise = 1 + ((middle - expected) / std) ** 2 / 4
        merit = count / (surprise**2 * math.sqrt(surprise))  # Student's t
        if merit > best_merit:
            best, best_merit = middle, merit
    count, total = 0, 0.0
    for other in samples:
        if abs(other - best) < band:
            count, total = count + 1, total + other
    return count, total / max(count, 1)
