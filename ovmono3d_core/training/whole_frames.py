"""A labelled frame as the models that see the whole picture train on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.datasets import Frame
from ovmono3d_core.networks.cube_head import Cubes
from ovmono3d_core.training.data import learnable

_LEAST_HEIGHT, _MOST_TRUNCATED = 0.05, 0.75  # Omni3D's limits in training


class Labelled(NamedTuple):
    K: np.ndarray
    truths: Detections


def labels_of(frame: Frame, mirrored: bool) -> Labelled:
    """The truths to learn from, of which there is at least one, and the intrinsics that go with them."""
    assert frame.truths is not None
    camera, usable, truths = frame.camera, learnable(frame), frame.truths.boxes
    tall = truths.boxes2d[:, 3] - truths.boxes2d[:, 1] > _LEAST_HEIGHT * camera.height
    clear = usable & tall & (frame.truths.truncation < _MOST_TRUNCATED)
    truths = truths[clear if clear.any() else usable]
    if not mirrored:
        return Labelled(camera.K, truths)
    flip, K = np.array([-1, 1, 1]), camera.K.copy()
    K[0, 2] = camera.width - K[0, 2]
    boxes = truths.boxes2d[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (camera.width, 0) * 2
    rotations = flip[:, None] * truths.rotations * (1, -1, 1)  # left and right swap, so it stays a rotation
    return Labelled(K, replace(truths, boxes2d=boxes, centers=truths.centers * flip, rotations=rotations))


def picture_of(frame: Frame, mirrored: bool) -> np.ndarray:
    return np.ascontiguousarray(frame.load_rgb()[:, :: -1 if mirrored else 1])


def targets(truths: Detections) -> dict[str, np.ndarray]:
    return {name: getattr(truths, name).astype(np.float32) for name in ("centers", "sizes", "rotations")}


def true_cubes(batch: dict[str, Tensor]) -> Cubes:
    return Cubes.at(batch["centers"], batch["sizes"], batch["rotations"])
