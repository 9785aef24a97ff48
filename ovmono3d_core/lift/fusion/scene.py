"""The scene model's ranges as a cue. They are good relative to one another, and share one error of scale.

Every object is evidence for that error, and is then rescaled by what the others say. So a mug of a well
known size fixes the range of the box beside it, and a half hidden chair is put at its table.
"""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.vec3 import norm
from ovmono3d_core.lift.fusion.noise import NoiseModel
from ovmono3d_core.lift.fusion.rescaling import Voters, log_range_variance, rescaled, share_of_the_vote
from ovmono3d_core.lift.lifter import Cuboids, cuboid_at, empty_cuboids, put_cuboid

_FREEDOM, _ROUNDS = 4.0, 4  # of Student's t, and of reweighting for it


class SceneRanges(NamedTuple):
    log_ranges: np.ndarray  # N, of the objects' centres
    stds: np.ndarray  # N, infinite for an object that the model was not shown
    shared_std: float


@compiled
def with_scene(cuboids: Cuboids, voters: Voters, scene: SceneRanges, noise: NoiseModel) -> Cuboids:
    """The cuboids, moved along their rays."""
    count = len(cuboids.centers)
    gaps, variances, shares = np.empty(count + 1), np.empty(count + 1), np.empty(count + 1)
    for row in range(count):
        cuboid = cuboid_at(cuboids, row)
        gaps[row] = scene.log_ranges[row] - math.log(norm(cuboid.center))
        variances[row] = log_range_variance(cuboid) + (noise.scene * scene.stds[row]) ** 2
        shares[row] = voters.trust[row] * share_of_the_vote(voters, row)
    # The model's own scale is one more vote, for an error of zero.
    gaps[count], variances[count], shares[count] = 0, (noise.scene_scale * scene.shared_std) ** 2, 1
    weights, total, weighted = _robust_weights(gaps, variances, shares)

    moved = empty_cuboids(count)
    for row in range(count):
        cuboid, others = cuboid_at(cuboids, row), total - weights[row]
        error = gaps[row] - (weighted - weights[row] * gaps[row]) / others
        variance = variances[row] + 1 / others
        gain = log_range_variance(cuboid) / variance
        # Where the two disagree, either may be the one that is wrong.
        surprise = max(error**2 / variance - 1, 0.0) / (_FREEDOM + 1)
        put_cuboid(moved, row, rescaled(cuboid, gain * error, (1 - gain) * (1 + surprise)))
    return moved


@inner
def _robust_weights(
    votes: np.ndarray, variances: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """A vote that the others contradict counts for less. Also their sum, and that of the weighted votes."""
    weights, total, weighted = np.empty(len(votes)), 1.0, 0.0
    for round_number in range(1 + _ROUNDS):
        consensus, total, weighted = weighted / total, 0.0, 0.0
        for row, vote in enumerate(votes):
            surprise = (vote - consensus) ** 2 / variances[row] if round_number else 0.0
            weights[row] = shares[row] / variances[row] * min((_FREEDOM + 1) / (_FREEDOM + surprise), 1.0)
            total, weighted = total + weights[row], weighted + weights[row] * vote
    return weights, total, weighted
