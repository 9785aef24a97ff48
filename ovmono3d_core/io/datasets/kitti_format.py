"""KITTI's label lines, which Rope3D shares: a bottom centre and one angle for a box on the ground."""

from pathlib import Path

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.io.datasets.frames import Frame, KittiLabels, Truths
from ovmono3d_core.io.label_files import explained, finite_numbers, read_lines
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.prompts import prompt_key

# The columns after the name. A label has no score, and is read as if it had a score of 1.
TRUNCATION, OCCLUSION, ALPHA, YAW, SCORE = 0, 1, 2, 13, 14
BOX2D, HEIGHT_WIDTH_LENGTH, BOTTOM = slice(3, 7), slice(7, 10), slice(10, 13)

_SPELLINGS = {"trafficcone": "traffic cone"}
_NOT_CATEGORIES = ("dontcare", "misc", "person sitting", "unknown", "unknown movable", "unknown unmovable")
_MOSTLY_HIDDEN = 2  # the occlusion level at which Omni3D's visibility rule ignores a truth


def label_name(written: str) -> str:
    key = prompt_key(written)
    return _SPELLINGS.get(key, key)


def is_category(name: str) -> bool:
    return name not in _NOT_CATEGORIES


def read_rows(path: Path) -> tuple[list[str], np.ndarray]:
    names, rows = [], []
    for number, words in read_lines(path):
        with explained(f"{path}, line {number}"):
            if len(words) not in (15, 16):
                raise ValueError(f"expected a name, 14 numbers and perhaps a score, not {len(words)} words")
            rows.append(finite_numbers([*words[1:], 1][:15]))
        names.append(label_name(words[0]))
    return names, np.reshape(rows, (-1, 15))


def write_rows(path: Path, names: list[str], rows: np.ndarray) -> None:
    lines = [
        f"{'_'.join(name.split()).capitalize()} -1 -1 "
        + " ".join(f"{value:.4f}" for value in row[ALPHA:SCORE])
        + f" {row[SCORE]!r}\n"
        for name, row in zip(names, rows.tolist(), strict=True)
    ]
    write_file(path, "".join(lines))


def label_frame(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the up direction with which this frame's lines are read and written."""
    if frame.kitti is not None:
        return frame.kitti.offset, frame.kitti.up
    up = frame.camera.up
    # The angle turns about the camera's y, so it says nothing where the ground is parallel to that.
    return np.zeros(3), UPRIGHT if up is None or abs(up[1]) < 0.1 else up


def boxes_from_rows(names: list[str], rows: np.ndarray, offset: np.ndarray, up: np.ndarray) -> Detections:
    sizes = rows[:, HEIGHT_WIDTH_LENGTH][:, ::-1]
    sizes = sizes * (sizes > 0).all(axis=1, keepdims=True)
    along = np.column_stack([np.cos(rows[:, YAW]), np.zeros(len(rows)), -np.sin(rows[:, YAW])])
    along -= np.outer(along @ up, up)
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    rotations = np.stack([along, np.cross(up, along), np.broadcast_to(up, along.shape)], axis=-1)
    centers = rows[:, BOTTOM] + offset + np.outer(sizes[:, 2] / 2, up)
    return Detections.without_covariance(names, rows[:, SCORE], rows[:, BOX2D], centers, sizes, rotations)


def rows_from_boxes(boxes: Detections, offset: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The numbers of KITTI lines for these boxes. The format has no place for a tilt away from `up`."""
    along = boxes.rotations[:, :, 0]
    along = along - np.outer(along[:, 1] / up[1], up)
    yaws = np.arctan2(-along[:, 2], along[:, 0])
    bottoms = boxes.centers - offset - np.outer(boxes.sizes[:, 2] / 2, up)
    alphas = (yaws - np.arctan2(bottoms[:, 0], bottoms[:, 2]) + np.pi) % (2 * np.pi) - np.pi
    unknown = np.full((len(boxes), 2), -1)
    return np.column_stack(
        [unknown, alphas, boxes.boxes2d, boxes.sizes[:, ::-1], bottoms, yaws, boxes.scores]
    )


def labelled_truths(camera: Camera, boxes: Detections, labels: KittiLabels) -> Truths:
    """The lines that are cuboids of a category and in view, as Omni3D's conversions keep them."""
    kept = boxes.sizes.any(axis=1) & np.array([is_category(name) for name in boxes.labels], dtype=bool)
    truths = Truths.seen_by(camera, boxes[kept], labels.rows[kept, OCCLUSION] >= _MOSTLY_HIDDEN)
    return truths[truths.truncation < 1]
