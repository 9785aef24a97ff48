"""A person's corrections to a set's 2D boxes, from a COCO file, carried over to its 3D labels."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.label_files import explained, read_json
from ovmono3d_core.teaching.pictures import coco_boxes
from ovmono3d_core.training.labelling.writing import INFO, LABELS, flat_annotation, omni3d_document

_SAME_BOX = 0.5  # IoU


def corrected(folder: Path, coco: Path) -> tuple[dict[str, Any], Counter[str]]:
    """The set's labels as the COCO file has them, and a count of each kind of change.

    Editors number images and boxes anew, so images are matched by name and boxes by overlap. A box that is
    renamed or adjusted keeps its cuboid, and a new one is 2D only. An image that the file lacks is kept.
    """
    document, edits = read_json(folder / LABELS), _read_coco(coco)
    with explained(f"{folder / LABELS} was not written by `ovmono3d bag label`"):
        if document["info"]["version"] != INFO["version"]:
            raise ValueError(f"it is of version {document['info']['version']}, not {INFO['version']}")
        before = defaultdict(list)
        for annotation in document["annotations"]:
            before[annotation["image_id"]].append(annotation)
        annotations, changes = [], Counter[str]()
        for image in document["images"]:
            if (boxes := edits.get(Path(image["file_path"]).stem)) is None:
                annotations += before[image["id"]]
                changes["images not in the file"] += 1
            else:
                annotations += _edited(image["id"], before[image["id"]], boxes, changes)
        names = [category["name"] for category in document["categories"]]
    if changes["images not in the file"] == len(document["images"]):
        raise InputError(f"{coco} has none of the images of {folder}")
    return omni3d_document(document["images"], annotations, names), changes


def _edited(
    image_id: int, old: list[dict], new: list[tuple[str, list[float]]], changes: Counter[str]
) -> list[dict]:
    overlaps = box_iou(
        np.reshape([box for _, box in new], (-1, 4)),
        np.reshape([row["bbox2D_tight"] for row in old], (-1, 4)),
    )
    overlaps *= overlaps > _SAME_BOX
    pairs = {
        row: column
        for row, column in zip(*linear_sum_assignment(-overlaps), strict=True)
        if overlaps[row, column]
    }
    annotations = []
    for row, (name, box) in enumerate(new):
        kept = old[pairs[row]] if row in pairs else flat_annotation(image_id, name, box)
        annotations.append(kept | {"category_name": name, "bbox2D_tight": box})
        changes["added" if row not in pairs else "kept" if name == kept["category_name"] else "renamed"] += 1
    changes["removed"] += len(old) - len(pairs)
    return annotations


def _read_coco(path: Path) -> dict[str, list[tuple[str, list[float]]]]:
    """Each image's labels and boxes (x1 y1 x2 y2), by the name that the set gave it."""
    images, boxes = coco_boxes(path), {}
    with explained(f"{path} is not a COCO file"):
        for image, rows in images:
            # Label Studio puts a folder and a hash before the name.
            stem = re.split(r"[-/\\=]|__", image["file_name"])[-1].partition(".")[0]
            boxes[stem] = [(name, box) for name, box, _ in rows]
    return boxes
