"""KITTI's AP3D and APBEV at 40 recall points, on label lines as written, which roadside sets use too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ovmono3d_core.evaluation.matching import greedy, may_touch, paired_overlaps, pairs_within_groups
from ovmono3d_core.evaluation.rope import rope_score, similarities
from ovmono3d_core.evaluation.table import Outcome
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.geometry.iou import Cuboids, bev_iou, cuboid_iou
from ovmono3d_core.io.datasets.kitti_format import (
    BOX2D,
    OCCLUSION,
    SCORE,
    TRUNCATION,
    boxes_from_rows,
    label_name,
    rows_from_boxes,
)

# Least 2D height in pixels, most occlusion, most truncation.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
_POINTS = 40


@dataclass(frozen=True)
class _Class:
    members: tuple[str, ...]
    ious: tuple[float, float]
    neutral: tuple[str, ...] = ()


_KITTI = {
    "car": _Class(("car",), (0.7, 0.5), ("van",)),
    "pedestrian": _Class(("pedestrian",), (0.5, 0.25), ("person sitting",)),
    "cyclist": _Class(("cyclist",), (0.5, 0.25)),
}
_ROADSIDE = {
    "car": _Class(("car", "van"), (0.7, 0.5)),
    "big vehicle": _Class(("bus", "truck", "big vehicle"), (0.7, 0.5)),
    "cyclist": _Class(("cyclist", "motorcyclist", "tricyclist"), (0.5, 0.25)),
    "pedestrian": _Class(("pedestrian", "barrow"), (0.5, 0.25)),
}


class _Lines:
    """The label lines of all frames, end to end."""

    def __init__(self, names: list[list[str]], rows: list[np.ndarray]) -> None:
        self.frames = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        self.rows = np.concatenate(rows)
        self._names = [name for in_frame in names for name in in_frame]
        self.heights = np.abs(self.rows[:, BOX2D][:, 3] - self.rows[:, BOX2D][:, 1])

    def named(self, names: Sequence[str]) -> np.ndarray:
        wanted = {name for name in set(self._names) if label_name(name) in names}
        return np.array([name in wanted for name in self._names], dtype=bool)

    def cuboids(self, chosen: np.ndarray) -> Cuboids:
        """The cuboids, upright in the camera's frame even if it is pitched, as in the published roadside
        scores.
        """
        boxes = boxes_from_rows([""] * len(chosen), self.rows[chosen], np.zeros(3), UPRIGHT)
        return boxes.centers, boxes.sizes, boxes.rotations


def kitti_figures(outcomes: Sequence[Outcome], categories: Sequence[str], roadside: bool) -> list[dict]:
    """A row for each class that has truths, at its strict and its loose IoU."""
    labelled = [(outcome, outcome.kitti) for outcome in outcomes if outcome.kitti is not None]
    truths = _Lines([labels.names for _, labels in labelled], [labels.rows for _, labels in labelled])
    found = _Lines(
        [outcome.found.labels for outcome, _ in labelled],
        [rows_from_boxes(outcome.found, labels.offset, labels.up) for outcome, labels in labelled],
    )
    kept = np.concatenate([outcome.kept for outcome, _ in labelled])
    figures = []
    for name, kind in (_ROADSIDE if roadside else _KITTI).items():
        members = [member for member in kind.members if member in map(label_name, categories)]
        if not (true_members := truths.named(members)).any():
            continue
        found_members = found.named(kind.members)
        rows = _class_figures(kind, found, found_members, truths, true_members)
        if roadside:
            shown = found_members & kept
            pairs = (
                found.frames[shown],
                found.rows[shown],
                truths.frames[true_members],
                truths.rows[true_members],
            )
            terms = similarities(*pairs, any_yaw=name == "pedestrian")
            for row in rows:
                row |= {
                    "similarity": terms,
                    "rope": {k: rope_score(ap, terms) for k, ap in row["ap3d"].items()},
                }
        figures += [{"class": name} | row for row in rows]
    return figures


def _class_figures(
    kind: _Class, found: _Lines, found_members: np.ndarray, truths: _Lines, true_members: np.ndarray
) -> list[dict]:
    # The benchmark makes a short detection neutral whatever its class, so one can use up a truth.
    our = np.flatnonzero(found_members | (found.heights < DIFFICULTIES["easy"][0]))
    their = np.flatnonzero(true_members | truths.named(kind.neutral))
    cuboids = found.cuboids(our), truths.cuboids(their)
    touch = may_touch(*((centers * (1, 0, 1), sizes, turns) for centers, sizes, turns in cuboids))
    detection, truth = pairs_within_groups(found.frames[our], truths.frames[their], touch)
    measures: dict[str, Callable] = {"ap3d": cuboid_iou, "apbev": partial(bev_iou, up=UPRIGHT)}
    overlaps = {
        key: paired_overlaps(measure, *cuboids, detection, truth) for key, measure in measures.items()
    }
    detection, truth = our[detection], their[truth]

    rows: list[dict] = [{"iou": iou, "truths": {}, "ap3d": {}, "apbev": {}} for iou in kind.ious]
    for level, (height, occlusion, truncation) in DIFFICULTIES.items():
        counted = true_members & (truths.heights > height)
        counted &= (truths.rows[:, OCCLUSION] <= occlusion) & (truths.rows[:, TRUNCATION] <= truncation)
        short = found.heights < height
        for row in rows:
            row["truths"][level] = int(counted.sum())
            for key, overlap in overlaps.items():
                close = (overlap > row["iou"]) & (found_members | short)[detection]
                pairs = detection[close], truth[close], overlap[close]
                row[key][level] = _average_precision(
                    *pairs, found.rows[:, SCORE], found_members & ~short, counted
                )
    return rows


def _average_precision(
    detection: np.ndarray,
    truth: np.ndarray,
    overlap: np.ndarray,
    scores: np.ndarray,
    judged: np.ndarray,
    counted: np.ndarray,
) -> float | None:
    """Detections that are not `judged` and truths that are not `counted` are neutral."""
    if not counted.any():
        return None
    right = judged[detection] & counted[truth]
    matches = greedy(detection, truth, np.lexsort((-scores[detection], truth)))
    thresholds = _thresholds(scores[detection[matches[right[matches]]]], int(counted.sum()))

    closest_first = np.lexsort((-overlap * judged[detection], truth))
    pair_scores, judged_scores = scores[detection[closest_first]], scores[judged]
    precision = np.zeros(_POINTS + 1)
    for slot, threshold in enumerate(thresholds):
        matches = greedy(detection, truth, closest_first[pair_scores >= threshold])
        wrong = np.count_nonzero(judged_scores >= threshold) - judged[detection[matches]].sum()
        precision[slot] = right[matches].sum() / max(right[matches].sum() + wrong, 1)
    return 100 * float(np.maximum.accumulate(precision[::-1])[:-1].mean())


def _thresholds(scores: np.ndarray, total: int) -> list[float]:
    """The scores of the right answers nearest to recall 0, 1/40, 2/40 and so on."""
    thresholds: list[float] = []
    target = 0.0
    for right, score in enumerate(np.sort(scores)[::-1].tolist(), 1):
        if right == len(scores) or (right + 1) / total - target >= target - right / total:
            thresholds.append(score)
            target += 1 / _POINTS
    return thresholds
