"""A synced and rectified KITTI raw drive: the left colour camera, its GPS/IMU poses and its tracklets."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.io.datasets.frames import Dataset, Frame, Truths
from ovmono3d_core.io.datasets.kitti_format import is_category, label_name
from ovmono3d_core.io.label_files import explained, find_image, finite_numbers, read_lines, read_sized_rgb

_EARTH_RADIUS = 6_378_137.0
_CAMERA_HEIGHT = 1.65
_FULLY_OCCLUDED = 2


@dataclass(frozen=True, eq=False)
class DriveFrame(Frame):
    world_from_camera: np.ndarray = field(kw_only=True)  # east, north and up from the first GPS fix
    track_ids: list[int] = field(kw_only=True)  # one for each truth


def find_drive(path: Path) -> Path | None:
    """The drive at a path, or the only one within two levels below it."""
    patterns = [f"{'*/' * depth}oxts" for depth in range(3)]
    drives = [oxts.parent for pattern in patterns for oxts in sorted(path.glob(pattern))]
    if len(drives) > 1:
        raise InputError(f"{path} holds several drives; name one: {', '.join(map(str, drives)):.500}")
    return drives[0] if drives else None


def read_kitti_raw(drive: Path) -> Dataset:
    """A drive, whose calibration files are in the folder above. Without tracklets it has no truth."""
    day = drive.resolve().parent
    camera, camera_from_lidar = _read_camera(day / "calib_cam_to_cam.txt")
    camera_from_lidar = camera_from_lidar @ _read_rigid(day / "calib_velo_to_cam.txt")
    imu_from_camera = np.linalg.inv(camera_from_lidar @ _read_rigid(day / "calib_imu_to_velo.txt"))
    stamps = _read_stamps(drive / "image_02" / "timestamps.txt")
    names = [f"{number:010}" for number in range(len(stamps))]
    poses = _read_poses([drive / "oxts" / "data" / f"{name}.txt" for name in names]) @ imu_from_camera
    labelled = (drive / "tracklet_labels.xml").is_file()
    annotations = _read_tracklets(drive / "tracklet_labels.xml") if labelled else {}

    frames = []
    for number, name in enumerate(names):
        ids, labels, rows = zip(*annotations[number], strict=True) if number in annotations else ((), (), ())
        frames.append(
            DriveFrame(
                number,
                camera,
                partial(_read_image, drive / "image_02" / "data" / f"{name}.png", camera),
                _truths(camera, camera_from_lidar, labels, np.reshape(rows, (-1, 8))) if labelled else None,
                stamp=stamps[number],
                name=name,
                world_from_camera=poses[number],
                track_ids=list(ids),
            )
        )
    categories = tuple(sorted({label for seen in annotations.values() for _, label, _ in seen}))
    return Dataset(str(drive), "KITTI raw", categories, frames, len(frames))


def _read_image(path: Path, camera: Camera) -> np.ndarray:
    return read_sized_rgb(find_image(path), camera)


def _read_values(path: Path, **shapes: tuple[int, ...]) -> list[np.ndarray]:
    lines = {words[0].rstrip(":"): words[1:] for _, words in read_lines(path)}
    with explained(str(path)):
        return [finite_numbers(lines[key]).reshape(shape) for key, shape in shapes.items()]


def _rigid(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_matrix(
        rotation
    ).as_matrix()  # made orthonormal, as only 7 digits are given
    matrix[:3, 3] = translation
    return matrix


def _read_rigid(path: Path) -> np.ndarray:
    rotation, translation = _read_values(path, R=(3, 3), T=(3,))
    with explained(str(path)):
        return _rigid(rotation, translation)


def _read_camera(path: Path) -> tuple[Camera, np.ndarray]:
    """The colour camera, and the transform to it from the unrectified first one, in which the lidar is
    calibrated.
    """
    projection, rectification, size = _read_values(path, P_rect_02=(3, 4), R_rect_00=(3, 3), S_rect_02=(2,))
    with explained(str(path)):
        camera = Camera(projection[:, :3], size[0], size[1], ground=np.append(UPRIGHT, _CAMERA_HEIGHT))
        return camera, _rigid(rectification, np.linalg.solve(camera.K, projection[:, 3]))


def _read_stamps(path: Path) -> list[int]:
    stamps = []
    for number, words in read_lines(path):
        with explained(f"{path}, line {number}"):
            date, time = words
            stamps.append(np.datetime64(f"{date}T{time}", "ns").item())
    if not stamps:
        raise InputError(f"{path} lists no frames")
    return stamps


def _read_poses(paths: list[Path]) -> np.ndarray:
    """World from IMU, by a Mercator projection that is true to scale at the first fix."""
    fixes = np.zeros((len(paths), 6))
    for row, path in enumerate(paths):
        words = [word for _, line in read_lines(path) for word in line]
        with explained(f"{path} must start with latitude, longitude, altitude, roll, pitch and yaw"):
            fixes[row] = finite_numbers(words[:6]).reshape(6)
    latitudes, longitudes = np.radians(fixes[:, :2].T)
    scale = _EARTH_RADIUS * np.cos(latitudes[0])
    positions = np.column_stack([scale * longitudes, scale * np.arcsinh(np.tan(latitudes)), fixes[:, 2]])
    poses = np.tile(np.eye(4), (len(paths), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", fixes[:, 3:]).as_matrix()
    poses[:, :3, 3] = positions - positions[0]
    return poses


def _read_tracklets(path: Path) -> dict[int, list[tuple[int, str, np.ndarray]]]:
    """By frame: id, label, and a row of size, bottom centre, yaw and occlusion in the lidar's frame."""
    with explained(f"cannot read {path}"):
        try:
            tracklets = ElementTree.parse(path).findall("tracklets/item")
        except ElementTree.ParseError as error:
            raise ValueError(error) from None
    annotations = defaultdict(list)
    for track_id, tracklet in enumerate(tracklets):
        with explained(f"{path}, tracklet number {track_id + 1}"):
            fields = {child.tag: child.text or "" for child in tracklet}
            label, size = label_name(fields["objectType"]), [fields[side] for side in "lwh"]
            poses = tracklet.iterfind("poses/item") if is_category(label) else ()
            for number, pose in enumerate(poses, int(fields["first_frame"])):
                state = {child.tag: child.text or "" for child in pose}
                row = finite_numbers(size + [state[key] for key in ("tx", "ty", "tz", "rz", "occlusion")])
                annotations[number].append((track_id, label, row))
    return annotations


def _truths(camera: Camera, camera_from_lidar: np.ndarray, labels: tuple, rows: np.ndarray) -> Truths:
    sizes, bottoms, yaws, occlusions = rows[:, :3], rows[:, 3:6], rows[:, 6], rows[:, 7]
    rotations = [Rotation.from_rotvec([0, 0, yaw]).as_matrix() for yaw in yaws]
    boxes = Detections.without_covariance(
        labels, np.ones(len(rows)), np.zeros((len(rows), 4)), bottoms + sizes * (0, 0, 0.5), sizes, rotations
    )
    return Truths.seen_by(camera, boxes.transformed(camera_from_lidar), occlusions == _FULLY_OCCLUDED)
