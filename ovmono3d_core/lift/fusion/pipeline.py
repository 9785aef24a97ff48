"""From the networks' outputs for a frame's boxes to its detections."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, floats
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import paired_iou
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.vec3 import EYE, blend, dot, mean, trace
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.front import facing_front
from ovmono3d_core.lift.fusion.guesses import fuse
from ovmono3d_core.lift.fusion.noise import NoiseModel, fitted_noise
from ovmono3d_core.lift.fusion.planes import on_shared_planes
from ovmono3d_core.lift.fusion.rescaling import Voters, at_likeliest_range
from ovmono3d_core.lift.fusion.scene import SceneRanges, with_scene
from ovmono3d_core.lift.lifter import Cuboid, Cuboids, LiftInput, cuboid_at, empty_cuboids, put_cuboid
from ovmono3d_core.networks.crop_design import Estimates

_LEAST_OVERLAP = 0.2  # an outline that shares less with its 2D box does not replace it
_RANKING_SHARE = 0.15  # of a score: enough to order the sure boxes, and too little to spoil calibration
_WELL_PLACED = 0.4  # the centre's standard deviation over the cuboid's diagonal


def detections_from(
    seen: LiftInput, windows: Windows, estimates: Estimates[np.ndarray], scene: SceneRanges | None = None
) -> Detections:
    noise, scores = fitted_noise(), floats(seen.scores)
    alone = fuse(seen, windows, estimates, noise)
    cuboids = widened(placed_together(alone, seen, scene, noise), noise)
    cuboids = facing_front(cuboids, seen.priors.plain(), scores, windows.frames, floats(estimates.fronts))
    # With neither gravity nor depth no position is sure, so all would be marked down alike.
    by_position = seen.camera.up is not None or seen.depth is not None
    scores = _ranked(scores, floats(estimates.framing), widened(alone, noise), by_position)
    boxes, _ = outlines(seen.camera, corners(*cuboids[:3]))
    agree = paired_iou(boxes, seen.boxes) > _LEAST_OVERLAP
    return Detections(seen.labels, scores, np.where(agree[:, None], boxes, seen.boxes), *cuboids, seen.boxes)


def placed_together(
    cuboids: Cuboids, seen: LiftInput, scene: SceneRanges | None, noise: NoiseModel
) -> Cuboids:
    """The cuboids of `fuse`, with the ranges that the scene as a whole suggests."""
    if seen.depth is not None:
        return cuboids
    voters, camera = Voters.of(seen), seen.camera
    cuboids = on_shared_planes(with_scene(cuboids, voters, scene, noise) if scene else cuboids, seen, voters)
    return cuboids if camera.pitch_known and camera.ground is not None else at_likeliest_range(cuboids)


@compiled
def widened(cuboids: Cuboids, noise: NoiseModel) -> Cuboids:
    """With the covariances that real cameras bear out, in place of the solver's own."""
    wider = empty_cuboids(len(cuboids.centers))
    for row in range(len(cuboids.centers)):
        center, size, rotation, covariance, turns = cuboid_at(cuboids, row)
        covariance = blend(noise.result**2, covariance, (noise.center * mean(size)) ** 2, EYE)
        put_cuboid(wider, row, Cuboid(center, size, rotation, covariance, turns))
    return wider


@compiled
def _ranked(scores: np.ndarray, framing: np.ndarray, cuboids: Cuboids, by_position: bool) -> np.ndarray:
    """A box keeps its score if it frames one whole object, whose position is sure for its size."""
    ranked = np.empty(len(scores))
    for row in range(len(scores)):
        quality, (_, size, _, covariance, _) = (1 + math.tanh(framing[row] / 2)) / 2, cuboid_at(cuboids, row)
        if by_position:
            variance = trace(covariance) / dot(size, size)
            quality /= 1 + variance / _WELL_PLACED**2
        ranked[row] = scores[row] * (1 - _RANKING_SHARE * (1 - quality))
    return ranked
