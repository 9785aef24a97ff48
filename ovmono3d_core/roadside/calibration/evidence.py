"""The 2D boxes that can serve as references of scale: whole, and of things whose size varies little."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import compress
from typing import NamedTuple

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.lift.fusion.outline import Outline
from ovmono3d_core.lift.size_table import read_table
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.roadside.road import hidden_shares

# How much a box's width and height vary at one range and heading. Arms and strides spoil a person's width.
_DEVIATIONS = {"car": (0.1, 0.08), "person": (0.4, 0.06)}
_SPELLINGS = {"car": "car", "cars": "car", "person": "person", "people": "person", "pedestrian": "person"}
REFERENCE_CLASSES = tuple(_DEVIATIONS)
MAX_BOXES = 1000
_YAWS = np.radians(np.arange(0, 180, 15))
# 1 is a rectangle and 2 an ellipse. A cuboid would put cars seen from above too far off, and tilt the road.
_SIDE_ROUNDNESS, _PLAN_ROUNDNESS = 1.45, 1.1
_SAME_PLACE_IOU = 0.7
_HIDDEN_SHARE = 0.25
_SHORTEST = 12  # pixels

Sizes = Mapping[str, Sequence[float]]


class GroundContacts(NamedTuple):
    """Where things meet the road, if they are of the usual size."""

    rays: np.ndarray
    distances: np.ndarray


class Evidence:
    """Boxes gathered over one camera's frames. A parked car counts once, however long it stays."""

    def __init__(self, camera: Camera) -> None:
        self.camera, self.frames = camera, 0
        self.boxes = np.empty((0, 4))
        self.labels: list[str] = []

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, found: Detections) -> None:
        self.frames += 1
        boxes, labels = found.boxes2d, [_SPELLINGS.get(prompt_key(label), "") for label in found.labels]
        if not any(labels):
            return
        hidden = hidden_shares(boxes) > _HIDDEN_SHARE
        seen_before = (box_iou(boxes, self.boxes) > _SAME_PLACE_IOU).any(axis=1)
        tiny = (boxes[:, 3] - boxes[:, 1]) < _SHORTEST
        cut = Outline.of(self.camera, boxes).edges.cut.any(axis=1)
        usable = np.array(labels, bool) & ~(hidden | seen_before | tiny | cut)
        rows = np.flatnonzero(usable)[: MAX_BOXES - len(self)]
        self.boxes = np.vstack([self.boxes, boxes[rows]])
        self.labels += [labels[row] for row in rows]

    def where(self, mask: np.ndarray) -> "Evidence":
        part = copy(self)
        part.boxes, part.labels = self.boxes[mask], list(compress(self.labels, mask))
        return part


class ReferenceObjects:
    """The evidence, prepared so that a fit can place it under many tilts."""

    def __init__(self, evidence: Evidence, sizes: Sizes) -> None:
        names, table = read_table()
        log_sizes = {name: table.log_size[names.index(name)] for name in REFERENCE_CLASSES}
        log_sizes |= {_SPELLINGS.get(prompt_key(name), ""): np.log(size) for name, size in sizes.items()}
        self._log_sizes = np.array([log_sizes[label] for label in evidence.labels])
        self._variances = np.array([_DEVIATIONS[label] for label in evidence.labels])[:, None] ** 2
        self._outline = Outline.of(evidence.camera, evidence.boxes)

    def contacts(self, up: np.ndarray) -> GroundContacts:
        """A box's width and height each give a distance. The headings at which they agree count most."""
        outline = self._outline
        halves = np.exp(self._log_sizes)[:, None, None] / 2
        along, across, upward = np.moveaxis(
            abs(outline.edges.normals[:, None] @ upright_rotations(up, _YAWS)) * halves, -1, 0
        )
        reach = _norm(_norm(along, upward, _SIDE_ROUNDNESS), across, _PLAN_ROUNDNESS)
        both = np.log((reach[..., :2] + reach[..., 2:]) / outline.edges.extents[:, None, :2])  # N x yaws x 2
        residuals = (both[..., 0] - both[..., 1]) ** 2 / self._variances.sum(axis=2)
        weights = np.exp((residuals.min(axis=1, keepdims=True) - residuals) / 2)[..., None] / self._variances
        distances = np.exp((weights * both).sum(axis=(1, 2)) / weights.sum(axis=(1, 2)))
        contacts = distances[:, None] * outline.ray_frames[:, 2] - np.exp(self._log_sizes[:, 2:]) / 2 * up
        lengths = np.linalg.norm(contacts, axis=1)
        return GroundContacts(contacts / lengths[:, None], lengths)


def _norm(a: np.ndarray, b: np.ndarray, power: float) -> np.ndarray:
    return (a**power + b**power) ** (1 / power)
