"""Omni3D's JSON, with the optional `up`, `ground` and `depth_path` of an image."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.datasets.frames import Dataset, Frame, Truths
from ovmono3d_core.io.images import read_depth
from ovmono3d_core.io.label_files import (
    collector_paused,
    explained,
    find_image,
    finite_numbers,
    read_json,
    read_sized_rgb,
)
from ovmono3d_core.prompts import prompt_key

# An Omni3D box's axes are length, down and width; ours are length, width and up.
_AXES_FROM_OMNI3D = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_NOT_CATEGORIES = ("dontcare", "ignore", "void")
_OUTLINES = ("bbox2D_trunc", "bbox2D_proj")
_PARTLY_LABELLED = ("sunrgbd", "objectron")


def from_omni3d(dimensions: Any, poses: Any) -> tuple[np.ndarray, np.ndarray]:
    """Sizes and rotations, from Omni3D's (width, height, length) and its poses."""
    sizes = np.array(dimensions, dtype=float).reshape(len(dimensions), 3)[:, [2, 0, 1]]
    return sizes, np.array(poses, dtype=float).reshape(len(poses), 3, 3) @ _AXES_FROM_OMNI3D


def to_omni3d(boxes: Detections) -> tuple[np.ndarray, np.ndarray]:
    return boxes.sizes[:, [1, 2, 0]], boxes.rotations @ _AXES_FROM_OMNI3D.T


@collector_paused()
def read_omni3d(path: Path) -> Dataset:
    document = read_json(path)
    with explained(f"{path} is not an Omni3D dataset"):
        images, annotations = document["images"], defaultdict(list)
        for annotation in document["annotations"]:
            annotations[str(annotation["image_id"])].append(annotation)
        names = [category["name"] for category in document["categories"]]
        names += [annotation["category_name"] for annotation in document["annotations"]]
        keys = dict.fromkeys(map(prompt_key, dict.fromkeys(names)))
        numbers = {prompt_key(category["name"]): int(category["id"]) for category in document["categories"]}
        if len({str(image["id"]) for image in images}) < len(images):
            raise ValueError("two images have the same id")
    frames = []
    for number, image in enumerate(images):
        with explained(f"{path}, image number {number + 1}"):
            frames.append(_frame(path, image, annotations[str(image["id"])]))
    if len({frame.name for frame in frames}) < len(frames):  # the same name in several folders
        frames = [replace(frame, name="") for frame in frames]
    categories = tuple(key for key in keys if key not in _NOT_CATEGORIES)
    return Dataset(str(path), "Omni3D", categories, frames, len(frames), numbers)


def _frame(path: Path, image: dict, annotations: list[dict]) -> Frame:
    camera = Camera(
        image["K"], int(image["width"]), int(image["height"]), image.get("up"), image.get("ground")
    )
    name, depth = image["file_path"].replace("\\", "/"), image.get("depth_path")
    pose = image.get("world_from_camera")
    # The release keeps its JSON files in a folder beside those of the images.
    places = path.parent / name, path.parent.parent / name
    return Frame(
        image["id"],
        camera,
        lambda: read_sized_rgb(find_image(*places), camera),
        _truths(annotations),
        load_depth=partial(read_depth, path.parent / depth.replace("\\", "/")) if depth else None,
        stamp=round(float(image["stamp"]) * 1e9) if "stamp" in image else None,
        world_from_camera=None if pose is None else finite_numbers(pose).reshape(4, 4),
        proximity=name.lower().startswith(_PARTLY_LABELLED),
        name=Path(name).stem,
    )


def _box2d(annotation: dict, keys: tuple[str, ...] = (*_OUTLINES, "bbox2D_tight")) -> list[float] | None:
    for key in keys:
        box = [float(value) for value in annotation.get(key) or ()]
        if any(value != -1 for value in box):
            return box
    return None


def _truths(annotations: list[dict]) -> Truths:
    rows = [row for row in annotations if prompt_key(row["category_name"]) not in _NOT_CATEGORIES]
    rows = [row for row in rows if _box2d(row)]

    valid, behind = (
        msgspec.convert([row.get(key, usual) for row in rows], list[bool], strict=False)
        for key, usual in (("valid3D", True), ("behind_camera", False))
    )

    def column(key: str) -> np.ndarray:
        return np.nan_to_num(np.array([row.get(key) for row in rows], dtype=float), nan=-1).reshape(len(rows))

    def if_valid(key: str, otherwise: Any) -> list:
        return [row[key] if is_valid else otherwise for row, is_valid in zip(rows, valid, strict=True)]

    sizes, rotations = from_omni3d(if_valid("dimensions", (0, 0, 0)), if_valid("R_cam", np.eye(3)))
    boxes = Detections.without_covariance(
        [prompt_key(row["category_name"]) for row in rows],
        np.ones(len(rows)),
        [_box2d(row) for row in rows],
        if_valid("center_cam", (0, 0, 0)),
        sizes * (sizes > 0).all(axis=1, keepdims=True),
        rotations,
    )
    boxes = replace(
        boxes, tight_boxes2d=np.array([_box2d(row, ("bbox2D_tight", *_OUTLINES)) for row in rows])
    )
    visibility = column("visibility")
    ignored = (
        np.array(behind, dtype=bool)
        | (column("lidar_pts") == 0)
        | (column("segmentation_pts") == 0)
        | (column("depth_error") > 0.5)
        | ((visibility >= 0) & (visibility <= 1 / 3))
    )
    return Truths(boxes, column("truncation").clip(min=0), ignored)
