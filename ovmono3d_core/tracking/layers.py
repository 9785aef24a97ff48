"""One shift of a cuboid's log range from those of its points, of which some lie on other things."""

import math

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.tracking.boxes import FEWEST_POINTS

_ODOMETRY_SCALE_ERROR = 0.01  # a standard deviation, so 2% is not rare
_LEAST_SCATTER = 0.02  # of the points on one surface
_STRAY_DENSITY = 0.1  # in log range, of points that lie on something else
_GRID = np.linspace(-3, 3, 19)
_STILL_ODDS = 4.0  # beforehand, for an object whose points fit a still one
_MOVING_LOG_RANGE = 3.0  # over which steady motion along the camera's path may put an object

# What one point says. The errors are standard deviations: its own, and the one that all points share.
SAMPLE = np.dtype([(name, float) for name in ("shift", "own_error", "shared_error", "wobble")])


@inner
def likeliest_layer(
    samples: np.ndarray, inside: float, model_error: float, prior: float
) -> tuple[float, float, int]:
    """The points that are many, agree, and are near the expected range: not an occluder's, nor the wall's.

    Args:
        samples: The layer's members are moved to the front.
        inside: How far behind the cuboid's surface a point lies on average, as a shift.
        model_error: The standard deviation of a shift even for exact points.
        prior: The variance of the range as it is now.

    Returns:
        The layer's shift, its variance, which is infinite with too few members, and their number.
    """
    floor = model_error**2 + _LEAST_SCATTER**2
    most, best_shift, best_variance = -1.0, 0.0, 0.0
    for one in samples:
        variance, agreeing = one["own_error"] ** 2 + floor, 0
        for other in samples:
            agreeing += (one["shift"] - other["shift"]) ** 2 < 4 * min(
                variance, other["own_error"] ** 2 + floor
            )
        support = agreeing * _student(
            (one["shift"] - inside) ** 2 / (variance + one["shared_error"] ** 2 + prior)
        )
        if support > most:
            most, best_shift, best_variance = support, one["shift"], variance

    members, total, shift, own, shared = 0, 1e-12, 0.0, 0.0, 0.0
    for one in samples:
        variance = one["own_error"] ** 2 + floor
        if (one["shift"] - best_shift) ** 2 < 4 * (variance + best_variance):
            weight = 1 / (variance + one["shared_error"] ** 2)
            total, shift = total + weight, shift + weight * (one["shift"] - inside)
            own, shared = own + weight * one["own_error"], shared + weight * one["shared_error"]
            samples[members], members = one, members + 1
    # Neighbouring points drift alike, so their errors average out only in part.
    variance = (own**2 / FEWEST_POINTS + shared**2) / total**2 + model_error**2 + _ODOMETRY_SCALE_ERROR**2
    return shift / total, variance if members >= FEWEST_POINTS else math.inf, members


@inner
def touching(
    members: np.ndarray, shift: float, variance: float, inside: float, shape_error: float
) -> tuple[float, float]:
    """A cuboid touches its object, so a layer's nearest points say most: the others may lie deep inside it.

    How deep is taken as exponential, with the mean `inside`. The posterior is found on a grid.
    """
    total = moment = 0.0
    for deviations in _GRID:
        tried, weight = shift + deviations * math.sqrt(variance), 1.0
        for member in members:
            noise = min(max(math.hypot(member["own_error"], shape_error), 1e-3), 1.0)
            weight *= _depth_density(member["shift"] - tried, inside, noise) + _STRAY_DENSITY
        total, moment = total + weight, moment + weight * tried
    return moment / total, variance - inside**2 + inside**2 / len(members) + shape_error**2


@inner
def _depth_density(depth: float, mean: float, noise: float) -> float:
    """Of an exponential variable plus Gaussian noise."""
    z = noise / mean - depth / noise
    if z < 25:
        return math.exp((noise / mean) ** 2 / 2 - depth / mean) * math.erfc(z / math.sqrt(2)) / (2 * mean)
    # Those two factors would overflow, so the series of Mills' ratio stands in.
    return (
        math.exp(-((depth / noise) ** 2) / 2)
        * (1 - (1 - 3 / z**2) / z**2)
        / (z * math.sqrt(2 * math.pi) * mean)
    )


@inner
def credibility(shift: float, variance: float, log_odds: float) -> float:
    """The probability that a measurement is of the object's true range. `variance` includes the prior's."""
    density = 0.375 * _student(shift**2 / variance) / math.sqrt(variance)
    odds = _STILL_ODDS * density * _MOVING_LOG_RANGE * math.exp(log_odds)
    return odds / (1 + odds)


@inner
def _student(squared_distance: float) -> float:
    """Student's t with four degrees of freedom, over its peak of 0.375."""
    return (1 + squared_distance / 4) ** -2.5
