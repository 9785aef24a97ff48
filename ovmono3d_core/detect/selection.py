"""From every view's candidates to one scored box per object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner, integers
from ovmono3d_core.detect.scoring import probabilities, score_features
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.boxes2d import Box, box_at, iou, nms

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
        return Boxes(self.boxes[index], self.scores[index], self.queries[index])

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
    owners = np.arange(len(views)).repeat([len(found.scores) for found in candidates])
    boxes, scores, queries = (np.concatenate([found[part] for found in candidates]) for part in range(3))
    boxes, usable = _in_source_pixels(np.array(views, float), floats(boxes), owners)
    rows = usable.nonzero()[0][(-scores[usable]).argsort(kind="stable")]
    every = Boxes(boxes.take(rows, axis=0), floats(scores[rows]), integers(queries[rows]))
    strong = np.count_nonzero(every.scores >= weakest)
    kept = nms(every.boxes[:strong], every.queries[:strong], _SAME_LABEL_IOU, _ANY_LABEL_IOU, most)
    found, votes = _voted(every, owners[rows], kept)
    evidence = [part.evidence for part in candidates if part.evidence is not None and part.evidence.size]
    if not evidence:
        return found, None
    return found, score_features(*found, floats(np.concatenate(evidence).take(rows[kept], axis=0)), votes)


def without_duplicates(found: Boxes) -> Boxes:
    """NMS on boxes that have changed since `select`. Best first."""
    found = found.best_first()
    return found.rows(nms(found.boxes, found.queries, _SAME_LABEL_IOU, _ANY_LABEL_IOU))


@compiled
def _voted(every: Boxes, owners: np.ndarray, kept: np.ndarray) -> tuple[Boxes, np.ndarray]:
    """Each kept box averaged with its duplicates, which makes it exact and steady, and how many it has."""
    boxes, scores, queries = every
    found = Boxes(np.zeros((len(kept), 4)), np.empty(len(kept)), np.empty(len(kept), np.int64))
    votes = np.zeros(len(kept))
    for row, winner in enumerate(kept):
        box, total = box_at(boxes, winner), 0.0
        found.scores[row], found.queries[row] = scores[winner], queries[winner]
        for voter in range(len(boxes)):
            if iou(box, box_at(boxes, voter)) > _VOTING_IOU:
                weight = scores[voter] ** 2 + 1e-30
                total += weight
                for edge in range(4):  # a running mean, which never leaves the picture
                    found.boxes[row, edge] += weight / total * (boxes[voter, edge] - found.boxes[row, edge])
                # Overlapping views each see the object, so only the box's own view is counted.
                votes[row] += owners[voter] == owners[winner]
    return found, votes


@compiled
def _in_source_pixels(
    views: np.ndarray, boxes: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The views' boxes, and which are usable: not cut by a seam between tiles, nor seen better by a tile."""
    moved, usable = np.empty((len(boxes), 4)), np.empty(len(boxes), np.bool_)
    small = _SMALL * max(views[0, 2] - views[0, 0], views[0, 3] - views[0, 1])
    for row, view in enumerate(owners):
        for edge in range(4):
            start, end, seen = views[view, edge % 2], views[view, 2 + edge % 2], views[view, 4 + edge % 2]
            moved[row, edge] = start + min(max(boxes[row, edge] / seen, 0.0), 1.0) * (end - start)
        box = left, top, right, bottom = box_at(moved, row)
        usable[row] = (
            right - left >= _MIN_SIDE and bottom - top >= _MIN_SIDE and _clear_of_seams(box, views, view)
        )
        if view == 0 and max(right - left, bottom - top) < small:
            for tile in range(1, len(views)):
                usable[row] &= not _clear_of_seams(box, views, tile)
    return moved, usable


@inner
def _clear_of_seams(box: Box, views: np.ndarray, view: int) -> bool:
    """Whether the box lies inside the view. A side of the view that is the frame's own is no seam."""
    region, frame = box_at(views, view), box_at(views, 0)
    margin = _SEAM_MARGIN * max(region[2] - region[0], region[3] - region[1])
    for edge in range(4):
        inside = box[edge] - region[edge] if edge < 2 else region[edge] - box[edge]
        if region[edge] != frame[edge] and inside < margin:
            return False
    return True
