"""A whole run in columns, with the overlap of every detection and truth that could be matched."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.evaluation.matching import may_touch, paired_overlaps, pairs_within_groups
from ovmono3d_core.geometry.boxes2d import paired_iou
from ovmono3d_core.geometry.iou import Cuboids, cuboid_iou
from ovmono3d_core.io.datasets.frames import KittiLabels, Truths
from ovmono3d_core.prompts import prompt_key

MAX_TRUNCATION = 1 / 3
_HEIGHT_LIMITS = 0.0625, 1.5  # of the image's height


@dataclass(frozen=True, eq=False)
class Outcome:
    """What scoring needs of one frame. It holds no pixels."""

    found: Detections
    kept: np.ndarray  # which of them pass the score threshold
    truths: Truths | None
    image_height: int
    proximity: bool = False
    kitti: KittiLabels | None = None


def counted(truths: Truths, image_height: int) -> np.ndarray:
    """The truths that Omni3D's rules do not ignore."""
    heights = (truths.boxes.boxes2d[:, 3] - truths.boxes.boxes2d[:, 1]) / image_height
    well_sized = (heights > _HEIGHT_LIMITS[0]) & (heights < _HEIGHT_LIMITS[1])
    return (
        well_sized & ~truths.ignored & truths.boxes.sizes.any(axis=1) & (truths.truncation < MAX_TRUNCATION)
    )


class Boxes:
    """The boxes of all frames, end to end. A label that is not being scored has category -1."""

    def __init__(self, per_frame: Sequence[Detections], categories: Sequence[str]) -> None:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(boxes, name) for boxes in per_frame])

        numbers = {prompt_key(name): number for number, name in enumerate(categories)}
        labels = [label for boxes in per_frame for label in boxes.labels]
        of_label = {label: numbers.get(prompt_key(label), -1) for label in set(labels)}
        self.categories = np.array([of_label[label] for label in labels], dtype=int)
        self.frames = np.repeat(np.arange(len(per_frame)), [len(boxes) for boxes in per_frame])
        self.groups = self.frames * (len(categories) + 1) + self.categories + 1
        self.scores = joined("scores")
        self.boxes2d = joined("boxes2d")
        self.covariances = joined("covariances")
        self.centers, self.sizes, self.rotations = joined("centers"), joined("sizes"), joined("rotations")

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def cuboids(self) -> Cuboids:
        return self.centers, self.sizes, self.rotations


class Table:
    """All truths and detections of a run. It needs at least one labelled frame."""

    def __init__(self, outcomes: Sequence[Outcome], categories: Sequence[str]) -> None:
        labelled = [(outcome, outcome.truths) for outcome in outcomes if outcome.truths is not None]
        self.categories, self.frame_count = list(categories), len(labelled)
        self.found = found = Boxes([outcome.found for outcome, _ in labelled], categories)
        self.truths = truths = Boxes([labels.boxes for _, labels in labelled], categories)
        self.kept = np.concatenate([outcome.kept for outcome, _ in labelled]) & (found.categories >= 0)
        self.counted = np.concatenate([counted(labels, outcome.image_height) for outcome, labels in labelled])
        self.counted &= truths.categories >= 0
        self.truncation = np.concatenate([labels.truncation for _, labels in labelled])
        self.proximity = np.array([outcome.proximity for outcome, _ in labelled])[found.frames]

        touch = may_touch(found.cuboids, truths.cuboids)

        def near(detection: np.ndarray, truth: np.ndarray) -> np.ndarray:
            in_the_image = paired_iou(found.boxes2d[detection], truths.boxes2d[truth]) > 0.25
            return (in_the_image | touch(detection, truth)) & (found.categories[detection] >= 0)

        # One row per pair of the same frame and category that is near in 2D or in 3D.
        self.detection, self.truth = pairs_within_groups(found.groups, truths.groups, near)
        self.iou2d = paired_iou(found.boxes2d[self.detection], truths.boxes2d[self.truth])
        self.iou3d = paired_overlaps(cuboid_iou, found.cuboids, truths.cuboids, self.detection, self.truth)
