"""The usual size as a cue, and what every robust cue needs."""

import math

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import EYE, ZERO, Vec3, add, dot, mean, scale, sub
from ovmono3d_core.lift.fusion.state import joined, put_measurement

SIZE_MEASUREMENTS = 3
_ONES = (1.0, 1.0, 1.0)


@inner
def log_odds_of(probability: float, std: float, outlier_range: float) -> float:
    """A zero error under a Gaussian of `std`, against one drawn evenly from `outlier_range`."""
    return math.log(probability / (1 - probability) / math.sqrt(2 * math.pi) * outlier_range / std)


@inner
def proportions(log_size: Vec3) -> Vec3:
    """The logs of the sides over their geometric mean."""
    return sub(log_size, scale(mean(log_size), _ONES))


@inner
def variance_of(values: Vec3) -> float:
    return dot(proportions(values), proportions(values)) / 3


@inner
def put_size_cue(rows: np.ndarray, log_size: Vec3, scale_std: float, shape_variance: float) -> None:
    """The sides are near the usual ones. Their errors share that of the scale."""
    # The covariance's eigenvalues are the shape's variance, and along (1, 1, 1) that plus thrice the scale's.
    across, along = 1 / math.sqrt(shape_variance), 1 / math.sqrt(shape_variance + 3 * scale_std**2)
    for side in range(SIZE_MEASUREMENTS):
        slopes = add(scale(across, EYE[side]), scale((along - across) / 3, _ONES))
        put_measurement(rows[side], joined((0.0, 0.0, along), slopes), joined(ZERO, log_size), 1.0)
