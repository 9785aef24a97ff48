"""What a dataset knows and Detection3DArray has no field for, as JSON beside a converted bag's truth."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.bags.reader import STRING
from ovmono3d_core.io.datasets.frames import Dataset, Frame, KittiLabels, Truths
from ovmono3d_core.io.messages.types import make_stored

TRUTH_TOPIC, DATASET_TOPIC, FRAME_TOPIC = "/truth", "/truth/dataset", "/truth/frame"
DEPTH_TOPIC = "/camera/depth"
VERSION = 1


def dataset_note(dataset: Dataset) -> Any:
    notes = {"categories": dataset.categories, "category_ids": dataset.category_ids, "notes": dataset.notes}
    return _message(notes)


def frame_note(stamp: int, frame: Frame) -> Any:
    note: dict[str, Any] = {"stamp": stamp, "id": frame.id, "name": frame.name, "proximity": frame.proximity}
    note |= {"up": frame.camera.up, "ground": frame.camera.ground, "kitti": frame.kitti and vars(frame.kitti)}
    if frame.truths is not None:
        truths = frame.truths
        note |= {"boxes2d": truths.boxes.boxes2d, "truncation": truths.truncation, "ignored": truths.ignored}
    return _message(note)


def _message(note: dict[str, Any]) -> Any:
    return make_stored(STRING, data=json.dumps({"version": VERSION, **note}, default=np.ndarray.tolist))


def read_note(text: str) -> dict[str, Any]:
    note = json.loads(text)
    if note["version"] != VERSION:
        raise ValueError(
            f"its notes are of version {note['version']}, not {VERSION}; convert the dataset again"
        )
    return note


def as_noted(frame: Frame, boxes: Detections | None, note: dict[str, Any]) -> Frame:
    """The frame as its dataset had it. A mount that the user gave is kept."""
    camera, truths, kitti = frame.camera, None, note["kitti"]
    if camera.up is None:
        camera = replace(camera, up=note["up"], ground=note["ground"])
    if boxes is not None:
        boxes = replace(boxes, boxes2d=np.reshape(note["boxes2d"], (-1, 4)))
        truths = Truths(boxes, np.array(note["truncation"], float), np.array(note["ignored"], bool))
    if kitti is not None:
        rows, offset, up = (np.array(kitti[name]) for name in ("rows", "offset", "up"))
        kitti = KittiLabels(kitti["names"], rows.reshape(-1, 15), offset, up)
    identity = {name: note[name] for name in ("id", "name", "proximity")}
    return replace(frame, camera=camera, truths=truths, kitti=kitti, **identity)
