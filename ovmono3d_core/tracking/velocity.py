"""A followed object's velocity: from how its points moved, fused with how its detections did."""

import math

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import (
    EYE,
    ZERO,
    Mat3,
    Vec3,
    add,
    apply,
    blend,
    dot,
    inverse_covariance,
    mat,
    matmul,
    norm,
    outer,
    put,
    put_mat,
    sandwich,
    scale,
    sub,
    vec,
)
from ovmono3d_core.tracking.boxes import FEWEST_POINTS, log_range_variance, range_of
from ovmono3d_core.tracking.frames import Frame

# In the present camera's axes. The first four are sums over the frames in which it had points, which fade.
MOTION = np.dtype(
    [
        ("seconds", float),
        ("shift", float, 3),  # its own
        ("travel", float, 3),  # the camera's
        ("extent", float),  # of its points, times the seconds
        ("misled", bool),  # its points are on the background
        ("box_velocity", float, 3),  # from the tracker
        ("box_covariance", float, (3, 3)),
    ],
    align=True,
)
_MEMORY = 0.4  # seconds
_DRIFT = 1.0  # pixels by which a point slides over its object in that time
_POINTING_ERROR = np.radians(0.2)  # of a moving camera's poses
_SHAPE_CHANGE = 0.1  # of the motion across the ray: a turning view of a solid also changes its size
_LAG = 0.1  # of the speed
_CONTRADICTION = 16.0  # a squared Mahalanobis distance


Drift = tuple[float, float]  # `_DRIFT` in source pixels, and in radians


def drift_in(frame: Frame) -> Drift:
    pixels = _DRIFT * frame.scale[0]
    return pixels, pixels / float(frame.camera.K[0, 0])


@inner
def add_move(motion: np.void, move: np.void, turn: Mat3, shift: Vec3, elapsed: float) -> None:
    """`turn` and `shift` lead from the old camera's frame to the new one's."""
    kept, weight = math.exp(-elapsed / _MEMORY), 1.0 if move["count"] >= FEWEST_POINTS else 0.0
    motion["seconds"] = kept * motion["seconds"] + weight * elapsed
    motion["extent"] = kept * motion["extent"] + weight * elapsed * move["extent"]
    put(
        motion["shift"],
        add(scale(kept, apply(turn, vec(motion["shift"]))), scale(weight, vec(move["shift"]))),
    )
    put(motion["travel"], sub(scale(kept, apply(turn, vec(motion["travel"]))), scale(weight, shift)))
    put(motion["box_velocity"], apply(turn, vec(motion["box_velocity"])))
    put_mat(motion["box_covariance"], sandwich(turn, mat(motion["box_covariance"])))


@inner
def rescale_motion(motion: np.void, box_shift: float, points_shift: float) -> None:
    """Follow shifts of the log range: against the one that the tracker had, and the one that the points had.

    The points say how an object moved against the camera, up to the scale of its range.
    """
    factor, travel, covariance = math.exp(box_shift), vec(motion["travel"]), mat(motion["box_covariance"])
    put(motion["box_velocity"], scale(factor, vec(motion["box_velocity"])))
    put_mat(motion["box_covariance"], blend(factor * factor, covariance, 0.0, covariance))
    put(motion["shift"], add(travel, scale(math.exp(points_shift), sub(vec(motion["shift"]), travel))))


@inner
def estimate(motion: np.void, box: np.void, drift: Drift) -> tuple[Vec3, Mat3]:
    """The velocity and its covariance, in the camera's axes."""
    velocity, covariance = vec(motion["box_velocity"]), mat(motion["box_covariance"])
    if motion["misled"]:
        return velocity, covariance
    seen, errors = _from_points(motion, box, drift)
    gain = matmul(covariance, inverse_covariance(blend(1.0, covariance, 1.0, errors)))
    kept = sandwich(blend(1.0, EYE, -1.0, gain), covariance)
    return add(velocity, apply(gain, sub(seen, velocity))), blend(1.0, kept, 1.0, sandwich(gain, errors))


@inner
def is_misled(motion: np.void, box: np.void, drift: Drift) -> bool:
    """Points that stand still in a box that surely moves are the background's."""
    seen, errors = _from_points(motion, box, drift)
    gap = sub(vec(motion["box_velocity"]), seen)
    information = inverse_covariance(blend(1.0, mat(motion["box_covariance"]), 1.0, errors))
    return dot(gap, apply(information, gap)) > _CONTRADICTION and norm(seen) < norm(gap) / 4


@inner
def _from_points(motion: np.void, box: np.void, drift: Drift) -> tuple[Vec3, Mat3]:
    seconds, center, travel = motion["seconds"] + 1e-6, vec(box["centers"]), vec(motion["travel"])
    seen, relative = (
        scale(1 / seconds, vec(motion["shift"])),
        scale(1 / seconds, sub(vec(motion["shift"]), travel)),
    )
    distance, pointing = range_of(box), _POINTING_ERROR if norm(travel) > 1e-6 else 0.0
    across = math.hypot(drift[1], pointing) * distance / seconds
    along = 2 * drift[0] / (motion["extent"] / seconds + 1e-3) * distance / seconds
    along = math.hypot(along, _SHAPE_CHANGE * norm(relative))
    if box["still"]:  # What points that triangulate seemed to do came from the range that they had then.
        seen, along = ZERO, 0.0
    errors = blend(across**2 + (_LAG * norm(seen)) ** 2, EYE, (along / distance) ** 2, outer(center, center))
    return seen, blend(1.0, errors, log_range_variance(box), outer(relative, relative))
