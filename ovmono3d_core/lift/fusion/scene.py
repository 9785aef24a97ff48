"""The scene model's ranges as a cue. They are good relative to one another, and share one error of scale.

Every object is evidence for that error, and is then rescaled by what the others say. So a mug of a well
known size fixes the range of the box beside it, and a half hidden chair is put at its table.
"""

from typing import NamedTuple

import numpy as np

from ovmono3d_core.geometry.vectors import dot
from ovmono3d_core.lift.fusion.noise import NoiseModel
from ovmono3d_core.lift.fusion.rescaling import log_range_variances, rescaled, shares_of_the_vote, trust_in
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

_FREEDOM, _ROUNDS = 4.0, 4  # of Student's t, and of reweighting for it


class SceneRanges(NamedTuple):
    log_ranges: np.ndarray  # N, of the objects' centres
    stds: np.ndarray  # N, infinite for an object that the model was not shown
    shared_std: float


def with_scene(cuboids: Cuboids, seen: LiftInput, scene: SceneRanges, noise: NoiseModel) -> Cuboids:
    """The cuboids, moved along their rays."""
    own, theirs = log_range_variances(cuboids), (noise.scene * scene.stds) ** 2
    gaps = scene.log_ranges - np.log(dot(cuboids.centers, cuboids.centers)) / 2
    trust = trust_in(seen.scores)
    precisions = trust * shares_of_the_vote(trust, seen.labels) / (own + theirs)
    # The model's own scale is one more vote, for an error of zero.
    precisions, gaps = np.append(precisions, (noise.scene_scale * scene.shared_std) ** -2), np.append(gaps, 0)
    totals, weights = np.append(own + theirs, 1 / precisions[-1]), precisions
    for _ in range(_ROUNDS):  # a vote that the others contradict counts for less
        surprises = _FREEDOM + (gaps - weights @ gaps / weights.sum()) ** 2 / totals
        weights = precisions * np.minimum((_FREEDOM + 1) / surprises, 1)
    variances = 1 / (weights.sum() - weights[:-1])
    errors = gaps[:-1] - (weights @ gaps - (weights * gaps)[:-1]) * variances
    gains = own / (own + theirs + variances)
    # Where the two disagree, either may be the one that is wrong.
    surprises = np.maximum(errors**2 / (own + theirs + variances) - 1, 0) / (_FREEDOM + 1)
    return rescaled(cuboids, gains * errors, (1 - gains) * (1 + surprises))
