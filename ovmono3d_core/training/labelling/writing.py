"""The set's pictures, and its labels as Omni3D and as COCO."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import outlines
from ovmono3d_core.io.datasets.omni3d import to_omni3d
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.parameters import to_parameter
from ovmono3d_core.training.labelling.measuring import KeyFrame

LABELS, COCO, CORRECTED, IMAGES = "train.json", "coco.json", "corrected.json", "images"
SIZES = "sizes.yaml"
INFO = {"description": "Model-labelled by ovmono3d", "version": 1}


def write_set(folder: Path, frames: Iterable[tuple[KeyFrame, np.ndarray]], names: Sequence[str]) -> None:
    """Write each frame's picture, and the labels of all. A box with no measured range is 2D only."""
    images, annotations = [], list[dict[str, Any]]()
    for frame, rgb in frames:
        camera, found = frame.camera, frame.tracks.detections
        tight = found.tight_boxes2d
        if camera.distortion is not None:  # Omni3D has no lens model
            camera = replace(camera, distortion=None)
            rgb, tight = _undistorted(rgb, tight, frame.camera, camera)
        name = f"{IMAGES}/{frame.number:08}.jpg"
        write_rgb(folder / name, rgb)
        image = {"id": frame.number, "file_path": name, "width": camera.width, "height": camera.height}
        mount = {"up": camera.up, "ground": camera.ground} if camera.pitch_known else {}
        images.append(
            image | {"K": camera.K} | {key: value for key, value in mount.items() if value is not None}
        )
        (outline, truncation), (dimensions, rotations) = outlines(camera, found.corners), to_omni3d(found)
        for row in np.flatnonzero((tight[:, 2:] > tight[:, :2]).all(axis=1)):
            annotation = flat_annotation(frame.number, found.labels[row], tight[row].round(1).tolist())
            if frame.tracks.measured[row]:
                annotation |= {
                    "valid3D": True,
                    "bbox2D_trunc": outline[row].round(1),
                    "truncation": round(truncation[row], 3),
                    "center_cam": found.centers[row].round(4),
                    "dimensions": dimensions[row].round(4),
                    "R_cam": rotations[row].round(6),
                }
            annotations.append(annotation)
    document = omni3d_document(images, annotations, names)
    write_json(folder / LABELS, document)
    write_json(folder / COCO, _as_coco(document))


def write_sizes(folder: Path, sizes: dict[str, tuple[float, ...]], prompts: Sequence[str]) -> None:
    """As a parameter file, for the node and for `--params-file`."""
    parameters = {"prompts": list(prompts), "sizes": to_parameter(sizes)}
    write_file(
        folder / SIZES, yaml.safe_dump({"/**/ovmono3d": {"ros__parameters": parameters}}, allow_unicode=True)
    )


def flat_annotation(image_id: int, name: str, box: list[float]) -> dict[str, Any]:
    return {"image_id": image_id, "category_name": name, "bbox2D_tight": box, "valid3D": False}


def omni3d_document(images: list[dict], annotations: list[dict], names: Sequence[str]) -> dict[str, Any]:
    """Numbers the annotations, and the categories that they or `names` have."""
    used = dict.fromkeys([*names, *(annotation["category_name"] for annotation in annotations)])
    numbers = {name: number for number, name in enumerate(used, 1)}
    numbered = [
        annotation | {"id": number, "category_id": numbers[annotation["category_name"]]}
        for number, annotation in enumerate(annotations, 1)
    ]
    categories = [{"id": number, "name": name} for name, number in numbers.items()]
    return {"info": INFO, "categories": categories, "images": images, "annotations": numbered}


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_file(path, json.dumps(document, default=np.ndarray.tolist) + "\n")


def _as_coco(document: dict[str, Any]) -> dict[str, Any]:
    images = [
        {key: image[key] for key in ("id", "width", "height")} | {"file_name": Path(image["file_path"]).name}
        for image in document["images"]
    ]
    annotations = []
    for annotation in document["annotations"]:
        x1, y1, x2, y2 = annotation["bbox2D_tight"]
        box = {"bbox": np.round([x1, y1, x2 - x1, y2 - y1], 1), "area": round((x2 - x1) * (y2 - y1), 1)}
        ids = {key: annotation[key] for key in ("id", "image_id", "category_id")}
        annotations.append(ids | box | {"iscrowd": 0, "segmentation": []})
    return document | {"licenses": [], "images": images, "annotations": annotations}


def _undistorted(
    rgb: np.ndarray, boxes: np.ndarray, lens: Camera, pinhole: Camera
) -> tuple[np.ndarray, np.ndarray]:
    grid = np.indices(rgb.shape[:2])[::-1].transpose(1, 2, 0)
    sources = lens.project(pinhole.rays(grid)).astype(np.float32)
    shares = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]])  # where an object is likely to touch its box
    moved = pinhole.project(
        lens.rays(boxes[:, None, :2] + shares * (boxes[:, None, 2:] - boxes[:, None, :2]))
    )
    straight = np.hstack([moved.min(axis=1), moved.max(axis=1)]).clip(0, (lens.width, lens.height) * 2)
    return cv2.remap(rgb, sources[..., 0], sources[..., 1], cv2.INTER_CUBIC), straight
