"""The cuboids that a stream moves from frame to frame, as rows that are cheap to change."""

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections
from ovmono3d_core.geometry.vectors import dot
from ovmono3d_core.tracking.batches import lengths, outer, variances_along
from ovmono3d_core.tracking.points import gathered, points_in

# In the present camera's frame. The names are those of `Detections`.
_COLUMNS: list[tuple] = [
    ("labels", object),
    ("scores", float),
    ("boxes2d", float, 4),
    ("centers", float, 3),
    ("sizes", float, 3),
    ("rotations", float, (3, 3)),
    ("covariances", float, (3, 3)),
    ("rotation_covariances", float, (3, 3)),
    ("tight_boxes2d", float, 4),
]
BOX = np.dtype(
    [
        *_COLUMNS,
        ("measured", bool),  # its range was triangulated
        ("still", bool),  # its points were, at the last triangulation
        ("velocity", float, 3),  # in the fixed frame, but in the camera's axes
    ]
)
_CONTAINED = 0.8


def to_rows(found: Detections) -> np.ndarray:
    boxes = np.zeros(len(found), BOX)
    for name, *_ in _COLUMNS:
        boxes[name] = getattr(found, name)
    return boxes


def to_detections(boxes: np.ndarray) -> Detections:
    return Detections(**{name: boxes[name].copy() for name, *_ in _COLUMNS})


def log_range_variances(boxes: np.ndarray) -> np.ndarray:
    centers = boxes["centers"]
    return variances_along(boxes["covariances"], centers) / (dot(centers, centers) + 1e-18) ** 2


def rescale(boxes: np.ndarray, shifts: np.ndarray, variances: np.ndarray) -> None:
    """Scale each cuboid about the camera by exp(shift), in place, which leaves its picture as it is.

    `variances` are those of the log range afterwards.
    """
    scales, rays = np.exp(shifts)[:, None], boxes["centers"] / lengths(boxes["centers"])[:, None]
    squeezes = np.sqrt(variances / log_range_variances(boxes))[:, None, None]
    changes = scales[..., None] * (np.eye(3) + (squeezes - 1) * outer(rays))
    boxes["covariances"] = changes @ boxes["covariances"] @ changes
    boxes["centers"] *= scales
    boxes["sizes"] *= scales


def own_points(
    boxes: np.ndarray, pixels: np.ndarray, behind: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the points in each box that no nearer object covers, and which entries are used.

    `behind` (boxes x points) marks the points that are known to be seen past an object, and not on it.
    """
    tight, ranges = boxes["tight_boxes2d"], lengths(boxes["centers"])
    shared = box_intersections(tight, tight)
    # A table's box holds the mug on it, and does not hide it.
    hidden_by = (ranges < ranges[:, None]) & (shared > 0) & (shared < _CONTAINED * box_areas(tight)[:, None])
    inside = points_in(tight, pixels)
    if hidden_by.any():
        on = points_in(tight, pixels, 1) if behind is None else points_in(tight, pixels, 1) & ~behind
        inside &= hidden_by.astype(np.float32) @ on.astype(np.float32) == 0
    return gathered(inside)


def crossings(boxes: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along NxK unit rays: the range at which each enters its cuboid, and the length of its way through.

    A ray that misses the cuboid is given the range at which it passes it.
    """
    axes = boxes["rotations"].swapaxes(1, 2)
    slopes = axes @ rays.swapaxes(1, 2) + 1e-12
    middles = (axes @ boxes["centers"][..., None]) / slopes
    reaches = boxes["sizes"][..., None] / 2 / np.abs(slopes)
    enters, leaves = (middles - reaches).max(axis=1), (middles + reaches).min(axis=1)
    ways = np.maximum(leaves - enters, 0)
    ranges, radii = lengths(boxes["centers"])[:, None], lengths(boxes["sizes"])[:, None] / 2
    enters = np.minimum(enters, (enters + leaves) / 2)
    return enters.clip(np.maximum(ranges - radii, 0.1 * ranges), ranges + radii), ways
