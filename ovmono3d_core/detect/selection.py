"""From every view's candidates to one scored box per object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovmono3d_core.detect.scoring import probabilities, score_features
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.boxes2d import box_iou, nms

_SAME_LABEL_IOU = 0.5
_ANY_LABEL_IOU = 0.75  # above what a rider shares with a bicycle
_VOTING_IOU = 0.6
_SEAM_MARGIN = 0.015  # of a view's long side
_SMALL = 0.1  # of the frame's long side
_MIN_SIDE = 2.0  # source pixels


class Boxes(NamedTuple):
    """N boxes in source pixels, each with a score and the row of its query."""

    boxes: np.ndarray
    scores: np.ndarray
    queries: np.ndarray

    def rows(self, index: np.ndarray | slice) -> "Boxes":
        return Boxes(*(column[index] for column in self))

    def best_first(self) -> "Boxes":
        return self.rows(np.argsort(-self.scores, kind="stable"))


def select(views: Sequence[View], candidates: Sequence[Candidates], weakest: float, most: int) -> Boxes:
    """NMS, then the score model. The arguments are those of `suppress`."""
    found, features = suppress(views, candidates, weakest, most)
    return found if features is None else found._replace(scores=probabilities(features))


def suppress(
    views: Sequence[View], candidates: Sequence[Candidates], weakest: float, most: int
) -> tuple[Boxes, np.ndarray | None]:
    """One box per object, with the network's own score.

    Args:
        views: The first is the whole frame.
        candidates: Each view's.
        weakest: Candidates that the network scores lower only vote.
        most: How many boxes to stop at.

    Returns:
        The boxes, and their `score_features` if the network gives the evidence for them.
    """
    boxes, usable = _in_source_pixels(views, candidates)
    scores, queries = (np.concatenate([found[part] for found in candidates]) for part in (1, 2))
    rows = np.flatnonzero(usable)[np.argsort(-scores[usable], kind="stable")]
    every = Boxes(boxes, scores.astype(float), queries).rows(rows)
    strong = every.rows(slice(np.count_nonzero(every.scores >= weakest)))
    kept = nms(strong.boxes, strong.queries, _SAME_LABEL_IOU, _ANY_LABEL_IOU, most)

    # Averaging with its duplicates makes a box more exact, and steadier from frame to frame.
    voters = box_iou(every.boxes[kept], every.boxes) > _VOTING_IOU
    votes = voters * (every.scores**2 + 1e-30)
    averaged = votes / votes.sum(axis=1, keepdims=True) @ every.boxes
    found = every.rows(kept)._replace(boxes=averaged.clip(0, views[0][2:4] * 2))
    evidence = [part.evidence for part in candidates if part.evidence is not None and part.evidence.size]
    if not evidence:
        return found, None
    # Overlapping views each see the object, so only the votes of the box's own view are counted.
    owners = np.repeat(range(len(views)), [len(part.scores) for part in candidates])[rows]
    counts = (voters & (owners[kept, None] == owners)).sum(axis=1)
    return found, score_features(*found, np.concatenate(evidence)[rows[kept]], counts)


def without_duplicates(found: Boxes) -> Boxes:
    """NMS on boxes that have changed since `select`. Best first."""
    found = found.best_first()
    return found.rows(nms(found.boxes, found.queries, _SAME_LABEL_IOU, _ANY_LABEL_IOU))


def _in_source_pixels(
    views: Sequence[View], candidates: Sequence[Candidates]
) -> tuple[np.ndarray, np.ndarray]:
    """All boxes, and which are usable: not cut by a seam between tiles, nor seen better by a tile."""
    regions = np.array([view[:4] for view in views], dtype=float)
    extents = np.tile(regions[:, 2:] - regions[:, :2], 2)
    margins = _SEAM_MARGIN * extents.max(axis=1, keepdims=True) * [1, 1, -1, -1]
    interiors = np.where(regions == regions[0], regions, regions + margins)

    owners = np.repeat(range(len(views)), [len(found.scores) for found in candidates])
    boxes = np.concatenate([found.boxes for found in candidates])
    fractions = (boxes / np.tile([view[4:] for view in views], 2)[owners]).clip(0, 1)
    boxes = np.tile(regions[:, :2], 2)[owners] + fractions * extents[owners]

    inside = ((boxes[:, None] - interiors) * [1, 1, -1, -1] >= 0).all(axis=2)
    sides = boxes[:, 2:] - boxes[:, :2]
    left_to_tiles = (
        (owners == 0) & (sides.max(axis=1) < _SMALL * extents[0].max()) & inside[:, 1:].any(axis=1)
    )
    return boxes, inside[np.arange(len(boxes)), owners] & ~left_to_tiles & (sides.min(axis=1) >= _MIN_SIDE)
