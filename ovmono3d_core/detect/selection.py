"""From every view's candidates to one box per object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections, box_iou

_SAME_LABEL_IOU = 0.5
_ANY_LABEL_IOU = 0.75  # above what a rider shares with a bicycle
_PART_SHARE, _PART_SCORE_RATIO = 0.85, 0.7  # a much weaker box inside one of its own label is a part of it
_VOTING_IOU = 0.6
_SEAM_MARGIN = 0.015  # of a view's long side
_SMALL = 0.1  # of the frame's long side
_MIN_SIDE = 2.0  # source pixels


class Boxes(NamedTuple):
    """Best first."""

    boxes: np.ndarray  # source pixels
    scores: np.ndarray
    queries: np.ndarray


def select(
    views: Sequence[View], candidates: Sequence[Candidates], thresholds: np.ndarray, most: int
) -> Boxes:
    """The first view is the whole frame.

    A query with an infinite threshold is a negative one: its boxes suppress others, and are not returned.
    """
    boxes, scores, queries = _in_source_pixels(views, candidates)
    areas = box_areas(boxes)
    kept: list[int] = []
    waiting = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= thresholds.min())]
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        if scores[best] >= thresholds[queries[best]]:
            kept.append(best)
        shared = box_intersections(boxes[best, None], boxes[waiting])[0]
        overlap = shared / (areas[best] + areas[waiting] - shared)
        part = (shared > _PART_SHARE * areas[waiting]) & (scores[waiting] < _PART_SCORE_RATIO * scores[best])
        same_label = queries[waiting] == queries[best]
        waiting = waiting[~((overlap > _ANY_LABEL_IOU) | (same_label & (part | (overlap > _SAME_LABEL_IOU))))]

    # Averaging with its duplicates makes a box more exact, and steadier from frame to frame.
    votes = (box_iou(boxes[kept], boxes) > _VOTING_IOU) * (scores**2 + 1e-30)
    averaged = np.einsum("kn,nc->kc", votes / votes.sum(axis=1, keepdims=True), boxes)
    return Boxes(averaged.clip(0, views[0][2:4] * 2), scores[kept], queries[kept])


def _in_source_pixels(views: Sequence[View], candidates: Sequence[Candidates]) -> Boxes:
    """Without the boxes that a seam between tiles cuts, or that a tile sees better than the whole view."""
    regions = np.array([view[:4] for view in views], dtype=float)
    extents = np.tile(regions[:, 2:] - regions[:, :2], 2)
    margins = _SEAM_MARGIN * extents.max(axis=1, keepdims=True) * [1, 1, -1, -1]
    interiors = np.where(regions == regions[0], regions, regions + margins)

    owners = np.repeat(range(len(views)), [len(found.scores) for found in candidates])
    boxes, scores, queries = (np.concatenate([found[part] for found in candidates]) for part in range(3))
    fractions = (boxes / np.tile([view[4:] for view in views], 2)[owners]).clip(0, 1)
    boxes = np.tile(regions[:, :2], 2)[owners] + fractions * extents[owners]

    inside = ((boxes[:, None] - interiors) * [1, 1, -1, -1] >= 0).all(axis=2)
    sides = boxes[:, 2:] - boxes[:, :2]
    left_to_tiles = (
        (owners == 0) & (sides.max(axis=1) < _SMALL * extents[0].max()) & inside[:, 1:].any(axis=1)
    )
    usable = inside[np.arange(len(boxes)), owners] & ~left_to_tiles & (sides.min(axis=1) >= _MIN_SIDE)
    return Boxes(boxes[usable], scores[usable].astype(float), queries[usable])
