"""Whether a camera has a clear view of an object's place, so that not finding it there means something."""

import math

import numpy as np

from ovmono3d_core.compiled import compiled, floats
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import area, box_at, intersection
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.vec3 import combine, mat, norm, sub, vec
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

    before, behind = overlaps(boxes, objects["center"][rows], longest, found, origin)
    # What was in front of it while it was being detected, as a table is of a chair, does not hide it.
    # It may be seen through a thing that covers all of its outline, but only along the same line.
    views, rays = objects.take(rows)["views"], centers @ turn.T / ranges[:, None]
    cosines = np.einsum("nki,ni->nk", views["direction"], rays) * (views["source"] != 0)
    usual = objects["covered"][rows]
    allowed = _MOST_HIDDEN + np.where(
        cosines.max(axis=1) > _SAME_LINE, usual, (1 - _MOST_HIDDEN) * np.minimum(usual, 1 - _MOST_HIDDEN)
    )
    uncovered = outside + before < allowed

    # Walls are never detected, so the line of sight must be known to be free: because the object was seen
    # along much the same line, because something behind it is seen now, or by depth.
    free = ((cosines > _KNOWN_SIDE) & (_MARGIN * views["reach"] >= ranges[:, None])).any(axis=1)
    free |= behind > 1 - _MOST_HIDDEN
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
    """For each of N objects: the shares of its 2D box that `found` overlap.

    Returns the sum of the shares of those that are in front of it, and the largest share of any other.
    """
    others = found.tight_boxes2d, found.centers, found.sizes, found.rotations
    return _overlaps(*map(floats, (boxes, centers, longest, *others, origin)))


@compiled
def _overlaps(
    boxes: np.ndarray,
    centers: np.ndarray,
    longest: np.ndarray,
    other_boxes: np.ndarray,
    other_centers: np.ndarray,
    other_sizes: np.ndarray,
    other_rotations: np.ndarray,
    origin: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    before, behind = np.zeros(len(boxes)), np.zeros(len(boxes))
    for row in range(len(boxes)):
        box, center = box_at(boxes, row), vec(centers[row])
        for other in range(len(other_boxes)):
            share = intersection(box, box_at(other_boxes, other)) / (area(box) + 1e-9)
            if share == 0:
                continue
            place, is_apart = vec(other_centers[other]), False
            # What it stands on or in is not before it, though that thing's centre may be nearer.
            for axis, offset in enumerate(combine(sub(center, place), mat(other_rotations[other]))):
                is_apart |= abs(offset) > (other_sizes[other, axis] + longest[row]) / 2
            if is_apart and norm(sub(place, vec(origin))) < norm(sub(center, vec(origin))):
                before[row] += share
            else:
                behind[row] = max(behind[row], share)
    return before, behind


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
