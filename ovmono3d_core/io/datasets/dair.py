"""DAIR-V2X-I: labels in a z-up virtual LiDAR frame, and files found through data_info.json."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.linalg import rq

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.datasets.frames import Dataset, Frame, KittiLabels
from ovmono3d_core.io.datasets.kitti_format import (
    OCCLUSION,
    TRUNCATION,
    label_name,
    labelled_truths,
    rows_from_boxes,
)
from ovmono3d_core.io.label_files import explained, find_image, finite_numbers, read_json, read_sized_rgb

INDEX = "data_info.json"
_MIN_FOR_A_PLANE = 10
_STEEPEST_ROAD = 0.2
_NOTE = (
    "DAIR-V2X-I has no ground plane: each camera's is fitted to the labels of the first half of its frames."
)


@dataclass(frozen=True)
class _Record:
    name: str
    image: Path
    stated: Camera  # as the files give it, which tells one physical camera from another
    K: np.ndarray
    camera_from_lidar: np.ndarray
    boxes: Detections  # in the LiDAR frame
    levels: np.ndarray  # of truncation and occlusion


def read_dair(folder: Path, names: list[str] | None, title: str) -> Dataset:
    index = read_json(folder / INDEX)
    with explained(f"{folder / INDEX} is not a DAIR-V2X-I index"):
        entries = {Path(entry["image_path"]).stem: _paths(folder, entry) for entry in index}
    records, by_camera = [], defaultdict(list)
    for name in entries if names is None else names:
        if name not in entries:
            raise InputError(f"{folder / INDEX} has no frame {name}")
        records.append(record := _read_record(name, *entries[name]))
        by_camera[record.stated.K.tobytes()].append(record)
    grounds = {key: _fit_ground(group[: (len(group) + 1) // 2]) for key, group in by_camera.items()}
    frames = [_frame(record, grounds[record.stated.K.tobytes()]) for record in records]
    categories = sorted({label for frame in frames if frame.truths for label in frame.truths.boxes.labels})
    return Dataset(title, "DAIR-V2X-I", tuple(categories), frames, len(frames), notes=(_NOTE,))


def _paths(folder: Path, entry: dict) -> list[Path]:
    keys = "image", "calib_camera_intrinsic", "calib_virtuallidar_to_camera", "label_camera_std"
    return [folder / entry[f"{key}_path"] for key in keys]


def _read_record(name: str, image: Path, intrinsics: Path, extrinsics: Path, labels: Path) -> _Record:
    lens, pose, objects = read_json(intrinsics), read_json(extrinsics), read_json(labels)
    with explained(str(intrinsics)):
        stated = Camera(lens["cam_K"], int(lens.get("width", 1920)), int(lens.get("height", 1080)))
    with explained(str(extrinsics)):
        turn, shift = finite_numbers(pose["rotation"]), finite_numbers(pose["translation"])
        rigid = _split(stated.K @ np.column_stack([turn.reshape(3, 3), shift.reshape(3)]))
    with explained(str(labels)):
        levels = finite_numbers([[item["truncated_state"], item["occluded_state"]] for item in objects])
        return _Record(name, image, stated, *rigid, _boxes(objects), levels.reshape(-1, 2))


def _split(projection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """K and a rigid pose with the same projection: the files' "rotation" is not orthonormal."""
    K = rq(projection[:, :3])[0]
    K = K * np.sign(K.diagonal())
    camera_from_lidar = np.vstack([np.linalg.solve(K, projection), [0, 0, 0, 1]])
    K[0, 1] = 0  # CameraInfo and most tools have no skew
    return K / K[2, 2], camera_from_lidar


def _boxes(objects: list[dict]) -> Detections:
    def numbers(group: str, *keys: str) -> np.ndarray:
        return finite_numbers([[item[group][key] for key in keys] for item in objects]).reshape(-1, len(keys))

    if not all(item["type"].strip() for item in objects):
        raise ValueError("an object has an empty type")
    yaws = finite_numbers([item["rotation"] for item in objects])
    rotations = np.tile(np.eye(3), (len(objects), 1, 1))
    rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(yaws)
    rotations[:, 1, 0], rotations[:, 0, 1] = np.sin(yaws), -np.sin(yaws)
    sizes = numbers("3d_dimensions", "l", "w", "h")
    return Detections.without_covariance(
        [label_name(item["type"]) for item in objects],
        np.ones(len(objects)),
        numbers("2d_box", "xmin", "ymin", "xmax", "ymax"),
        numbers("3d_location", "x", "y", "z"),
        sizes * (sizes > 0).all(axis=1, keepdims=True),
        rotations,
    )


def _fit_ground(records: list[_Record]) -> np.ndarray | None:
    """The least-squares plane through the boxes' bottom centres, if they spread enough to show one."""
    centers = np.concatenate([record.boxes.centers for record in records])
    heights = np.concatenate([record.boxes.sizes[:, 2] for record in records])
    x, y, z = centers[heights > 0].T
    if len(z) < _MIN_FOR_A_PLANE:
        return None
    a, b, c = np.linalg.lstsq(np.column_stack([x, y, np.ones(len(z))]), z - heights[heights > 0] / 2, None)[0]
    return np.array([-a, -b, 1, -c]) if np.hypot(a, b) < _STEEPEST_ROAD else None


def _frame(record: _Record, lidar_ground: np.ndarray | None) -> Frame:
    up = record.camera_from_lidar[:3, 2]
    ground = None if lidar_ground is None else lidar_ground @ np.linalg.inv(record.camera_from_lidar)
    with explained(f"the calibration of {record.image}"):
        camera = Camera(record.K, record.stated.width, record.stated.height, up, ground)
    boxes = record.boxes.transformed(record.camera_from_lidar)
    rows = rows_from_boxes(boxes, np.zeros(3), up)
    rows[:, [TRUNCATION, OCCLUSION]] = record.levels
    labels = KittiLabels(boxes.labels, rows, np.zeros(3), up)
    return Frame(
        record.name,
        camera,
        lambda: read_sized_rgb(find_image(record.image), camera),
        labelled_truths(camera, boxes, labels),
        kitti=labels,
        name=record.name,
    )
