"""Whether a camera has a clear view of an object's place, so that not finding it there means something."""

import math

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.mapping.index import Neighbours
from ovmono3d_core.tracking.batches import lengths

_MARGIN = 1.25  # how much farther or smaller than ever before an object would still be detected
_KNOWN_SIDE, _SAME_LINE = np.cos(np.radians([45, 5]))
_MOST_HIDDEN = 0.3  # the share of its outline that may be covered, or outside the image
_DEPTH_SAMPLES = np.linspace(0.25, 0.75, 5)


def in_sight(near: Neighbours, camera: Camera, map_from_camera: np.ndarray) -> np.ndarray:
    """The rows of the objects that are ahead of the camera, and large enough for the detector."""
    is_ahead = map_from_camera[:3, 2] @ near.offsets > _widest_cosine(camera) * near.ranges
    return near.rows[is_ahead & (near.ranges <= _MARGIN * camera.K[0, 0] * near.detectable)]


def in_picture(
    objects: np.ndarray, rows: np.ndarray, camera: Camera, map_from_camera: np.ndarray
) -> np.ndarray:
    """Those of `rows` whose places are mostly inside the image."""
    turn = map_from_camera[:3, :3]
    centers = (objects["center"][rows] - map_from_camera[:3, 3]) @ turn
    _, outside = outlines(camera, corners(centers, objects["size"][rows], turn.T @ objects["rotation"][rows]))
    return rows[(outside < _MOST_HIDDEN) & (centers[:, 2] > _widest_cosine(camera) * lengths(centers))]


def clear_views(
    objects: np.ndarray,
    rows: np.ndarray,
    camera: Camera,
    map_from_camera: np.ndarray,
    found: Detections,
    depth: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` whose places are in plain sight, and their 2D boxes.

    Args:
        objects: The map's table.
        rows: From `in_sight`.
        camera: This frame's.
        map_from_camera: Its 4x4 pose.
        found: This frame's boxes, in the map's frame. Nearer ones hide an object.
        depth: Metres, registered to the image, or None.
    """
    if not len(rows):
        return rows, np.empty((0, 4))
    turn, origin = map_from_camera[:3, :3], map_from_camera[:3, 3]
    centers = (objects["center"][rows] - origin) @ turn
    ranges, longest = lengths(centers), objects["size"][rows].max(axis=1)
    cuboids = corners(centers, objects["size"][rows], turn.T @ objects["rotation"][rows])
    boxes, outside = outlines(camera, cuboids)

    shares, nearer = overlaps(boxes, objects["center"][rows], longest, found, origin)
    # What was in front of it while it was being detected, as a table is of a chair, does not hide it.
    # It may be seen through a thing that covers all of its outline, but only along the same line.
    views, rays = objects["views"][rows], centers @ turn.T / ranges[:, None]
    cosines = np.einsum("nki,ni->nk", views["direction"], rays) * (views["source"] != 0)
    usual = objects["covered"][rows]
    allowed = _MOST_HIDDEN + np.where(
        cosines.max(axis=1) > _SAME_LINE, usual, (1 - _MOST_HIDDEN) * np.minimum(usual, 1 - _MOST_HIDDEN)
    )
    uncovered = outside + (shares * nearer).sum(axis=1) < allowed

    # Walls are never detected, so the line of sight must be known to be free: because the object was seen
    # along much the same line, because something behind it is seen now, or by depth.
    free = ((cosines > _KNOWN_SIDE) & (_MARGIN * views["reach"] >= ranges[:, None])).any(axis=1)
    free |= (shares * ~nearer > 1 - _MOST_HIDDEN).any(axis=1)
    if depth is not None:
        deviations = np.sqrt(np.einsum("nii->n", objects["covariance"][rows]))
        measured = middle_depths(depth, boxes, camera)
        valid = (measured > 0) & np.isfinite(measured)
        hidden = valid & (measured < (cuboids[..., 2].min(axis=1) - deviations)[:, None])
        free = np.where(valid.mean(axis=1) > 0.5, hidden.sum(axis=1) < _MOST_HIDDEN * valid.sum(axis=1), free)
    return rows[uncovered & free], boxes[uncovered & free]


def overlaps(
    boxes: np.ndarray, centers: np.ndarray, longest: np.ndarray, found: Detections, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """NxM: the share of each object's 2D box that each of `found` overlaps, and whether that is in front."""
    shares = box_intersections(boxes, found.tight_boxes2d) / (box_areas(boxes)[:, None] + 1e-9)
    nearer = lengths(found.centers - origin) < lengths(centers - origin)[:, None]
    # What it stands on or in is not before it, though that thing's centre may be nearer.
    inside = (centers[:, None] - found.centers).swapaxes(0, 1) @ found.rotations
    apart = (np.abs(inside) > (found.sizes[:, None] + longest[:, None]) / 2).any(axis=2)
    return shares, nearer & apart.T


def _widest_cosine(camera: Camera) -> float:
    """Of a ray in the image. A lens model may fold what is far outside the view back into the image."""
    size, center = np.array([camera.width, camera.height]), camera.K[:2, 2]
    corner = np.where(center > size / 2, 0, size)
    if camera.distortion is not None:
        return camera.rays(corner)[2]
    return 1 / math.hypot(1, *(corner - center) / camera.K.diagonal()[:2])


def middle_depths(depth: np.ndarray, boxes: np.ndarray, camera: Camera) -> np.ndarray:
    """Nx25 samples of a registered depth image, from the middle of N boxes that lie in the camera's image."""
    boxes = boxes / ([camera.width + 1, camera.height + 1] * 2)
    places = boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * _DEPTH_SAMPLES
    columns, rows = ((places[:, axis] * depth.shape[1 - axis]).astype(int) for axis in (0, 1))
    return depth[rows[:, :, None], columns[:, None]].reshape(len(boxes), -1)
