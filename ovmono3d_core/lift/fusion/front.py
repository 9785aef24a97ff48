"""Which way people, vehicles and chairs face."""

import numpy as np

from ovmono3d_core.geometry.vectors import cross, dot, outer
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

# The network has seen only rendered fronts. At this, its variance fits its errors on KITTI's training set.
_TRUST = 0.15
_SQUARE = np.log(1.3)  # with a usual length over width under this, any side may be the front
_QUARTERS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
_TURNS = np.array([[[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]] for cos, sin in _QUARTERS], float)
_SQUARED_TURNS = np.array([np.roll(np.pi / 2 * np.array([0, 1, 2, 1]), best) ** 2 for best in range(4)])
# Vehicles in one lane, or parked in one row, mostly face the same way.
_SHORTEST_VEHICLE, _HALF_LANE, _PARALLEL, _ROW_WEIGHT = 3.0, 1.5, np.cos(np.radians(20)), 1.0


def facing_front(cuboids: Cuboids, seen: LiftInput, windows: Windows, fronts: np.ndarray) -> Cuboids:
    """The same cuboids with x towards the front, and the chance that it is not in their yaw variance.

    Args:
        fronts: (N, 2) from `Estimates`.
    """
    centers, sizes, rotations, _, rotation_covariances = cuboids
    if seen.priors.front.max(initial=0) < 0.5:
        return cuboids
    ups, lefts, rows = rotations[..., 2], -windows.frames[:, 0], np.arange(len(centers))
    pulls = _TRUST * (fronts[:, :1] * cross(lefts, ups) + fronts[:, 1:] * lefts)

    vehicles = seen.priors.front * (sizes[:, 0] > _SHORTEST_VEHICLE)
    if np.count_nonzero(vehicles) > 1:
        along, across = rotations[..., 0], rotations[..., 1]
        sideways = np.abs(across @ centers.T - dot(across, centers)[:, None])
        in_row = (sideways < _HALF_LANE) & (np.abs(along @ along.T) > _PARALLEL) & (rows[:, None] != rows)
        pulls = pulls + _ROW_WEIGHT * (in_row * outer(vehicles, vehicles * seen.scores)) @ pulls

    logits = (pulls[:, None] @ rotations[..., :2])[:, 0] @ _QUARTERS.T
    logits[seen.priors.log_size[:, 0] - seen.priors.log_size[:, 1] > _SQUARE, 1::2] = -np.inf
    logits[seen.priors.front < 0.5, 1:] = -np.inf
    best = logits.argmax(axis=1)
    chances = np.exp(logits - logits[rows, best, None])
    variances = (chances * _SQUARED_TURNS[best]).sum(axis=1) / chances.sum(axis=1)

    turns = _TURNS[best]
    return cuboids._replace(
        sizes=(sizes[:, None] @ np.abs(turns))[:, 0],
        rotations=rotations @ turns,
        rotation_covariances=rotation_covariances + outer(variances[:, None] * ups, ups),
    )
