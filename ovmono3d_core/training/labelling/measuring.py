"""Which key frames to keep, and the best box that hindsight gives each of their tracks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.mapping.visibility import middle_depths
from ovmono3d_core.tracking import Tracks

_HINDSIGHT = 5.0  # seconds over which poses are trusted, and a still object taken to have stayed
_THUMBNAIL = (24, 18)
_SAME_PICTURE = 0.2  # the RMS difference of two thumbnails, in their own standard deviations
_FEWEST_SIZES, _ONE_SIZE = 5, 0.15  # boxes of a label, and the standard deviation of their log scale


@dataclass(frozen=True, eq=False)
class KeyFrame:
    """What is kept of a key frame until the recording ends.

    Attributes:
        number: Its place among the camera's frames.
        tracks: In the optical frame. `measured` also covers depth.
        camera: Its calibration and mount.
        pose: fixed_from_camera, or None.
        thumbnail: For telling frames apart.
    """

    number: int
    tracks: Tracks
    camera: Camera
    pose: np.ndarray | None
    thumbnail: np.ndarray


def key_frame(
    number: int,
    rgb: np.ndarray,
    camera: Camera,
    tracks: Tracks,
    pose: np.ndarray | None,
    depth: np.ndarray | None,
) -> KeyFrame:
    """From the arguments and the result of a stream's call."""
    tracks = tracks if pose is None else tracks.transformed(np.linalg.inv(pose))
    if depth is not None and len(tracks):  # a box that holds the surface which the sensor sees
        surfaces = middle_depths(depth, tracks.detections.tight_boxes2d, camera)
        extents = tracks.detections.corners[..., 2]
        inside = np.abs(surfaces - extents.mean(axis=1)[:, None]) < 0.6 * np.ptp(extents, axis=1)[:, None]
        on_surface = inside.mean(axis=1) > 0.5
        tracks = replace(tracks, measured=tracks.measured | on_surface)
    small = cv2.resize(rgb, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
    return KeyFrame(number, tracks, camera, pose, (small - small.mean()) / (small.std() + 1))


def with_hindsight(frames: Sequence[KeyFrame]) -> list[KeyFrame]:
    """Each box takes its range from the surest measurement of its track, be that earlier or later.

    It keeps its own bearing and apparent size, which no drift of the poses can spoil.
    """
    measurements = defaultdict(list)
    for frame in frames:
        if frame.pose is not None:
            found = frame.tracks.detections.transformed(frame.pose)
            variances = np.trace(found.covariances, axis1=1, axis2=2)
            for row in np.flatnonzero(frame.tracks.measured):
                measurements[frame.tracks.ids[row]].append(
                    (frame.tracks.seconds, variances[row], *found.centers[row])
                )
    tables = {track: np.array(rows) for track, rows in measurements.items()}
    return [frame if frame.pose is None else _revised(frame, frame.pose, tables) for frame in frames]


def _revised(frame: KeyFrame, pose: np.ndarray, tables: dict[int, np.ndarray]) -> KeyFrame:
    tracks, found = frame.tracks, frame.tracks.detections
    scales, measured = np.ones(len(tracks)), tracks.measured.copy()
    for row, track in enumerate(tracks.ids):
        table = tables.get(track, np.empty((0, 5)))
        if len(table := table[np.abs(table[:, 0] - tracks.seconds) <= _HINDSIGHT]):
            center = (table[table[:, 1].argmin(), 2:] - pose[:3, 3]) @ pose[:3, :3]
            scale = center @ found.centers[row] / (found.centers[row] @ found.centers[row])
            # A place that is off this frame's ray is of a thing that has moved.
            if np.linalg.norm(center - scale * found.centers[row]) < scale * found.sizes[row].max() / 3:
                scales[row], measured[row] = scale, True
    boxes: Detections = replace(
        found, centers=found.centers * scales[:, None], sizes=found.sizes * scales[:, None]
    )
    return replace(frame, tracks=replace(tracks, detections=boxes, measured=measured))


def varied(frames: Sequence[KeyFrame], most: int) -> list[KeyFrame]:
    """Picks frames with a measured box, each time the one least like those already picked.

    Returns them in order.
    """
    frames = [frame for frame in frames if frame.tracks.measured.any()]
    if not frames:
        return []
    thumbnails, differences = np.array([frame.thumbnail for frame in frames]), np.full(len(frames), np.inf)
    chosen = [int(np.argmax([frame.tracks.measured.sum() for frame in frames]))]
    while len(chosen) < most:
        differences = np.minimum(differences, (thumbnails - thumbnails[chosen[-1]]).std(axis=1))
        if differences.max() < _SAME_PICTURE:
            break
        chosen.append(int(differences.argmax()))
    return [frames[index] for index in sorted(chosen)]


def measured_sizes(frames: Sequence[KeyFrame]) -> dict[str, tuple[float, ...]]:
    """The median length, width and height of each label whose measured boxes are of about one size."""
    sizes = defaultdict(list)
    for frame in frames:
        found = frame.tracks.detections[frame.tracks.measured]
        for label, size in zip(found.labels, found.sizes, strict=True):
            sizes[label].append(size)
    return {
        label: tuple(np.median(own, axis=0).round(3).clip(min=0.001).tolist())
        for label, own in sizes.items()
        if len(own) >= _FEWEST_SIZES and np.log(own).mean(axis=1).std() < _ONE_SIZE
    }
