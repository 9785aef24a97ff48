"""From every view's candidates to one scored box per object."""

from collections.abc import Sequence
from functools import lru_cache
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
_INWARDS = np.array([[1], [1], [-1], [-1]])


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
    boxes, usable = _in_source_pixels(tuple(views), boxes, owners)
    rows = usable.nonzero()[0][(-scores[usable]).argsort(kind="stable")]
    every, owners = Boxes(boxes.take(rows, axis=0), scores[rows].astype(float), queries[rows]), owners[rows]
    coarse, strong = every.boxes.astype(np.float32), np.count_nonzero(every.scores >= weakest)  # for speed
    kept = nms(coarse[:strong], every.queries[:strong], _SAME_LABEL_IOU, _ANY_LABEL_IOU, most)

    # Averaging with its duplicates makes a box more exact, and steadier from frame to frame.
    winners, voters = np.divmod(np.flatnonzero(box_iou(coarse[kept], coarse) > _VOTING_IOU), len(coarse))
    firsts, votes = winners.searchsorted(np.arange(len(kept))), every.scores[voters, None] ** 2 + 1e-30
    averaged = np.add.reduceat(votes * every.boxes[voters], firsts) / np.add.reduceat(votes, firsts)
    found = Boxes(np.minimum(averaged, views[0][2:4] * 2), every.scores[kept], every.queries[kept])
    evidence = [part.evidence for part in candidates if part.evidence is not None and part.evidence.size]
    if not evidence:
        return found, None
    # Overlapping views each see the object, so only the votes of the box's own view are counted.
    counts = np.bincount(winners, owners[voters] == owners[kept[winners]])
    return found, score_features(*found, np.concatenate(evidence)[rows[kept]], counts)


def without_duplicates(found: Boxes) -> Boxes:
    """NMS on boxes that have changed since `select`. Best first."""
    found = found.best_first()
    return found.rows(nms(found.boxes, found.queries, _SAME_LABEL_IOU, _ANY_LABEL_IOU))


def _in_source_pixels(
    views: tuple[View, ...], boxes: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The views' boxes, and which are usable: not cut by a seam between tiles, nor seen better by a tile."""
    corners, extents, sizes, interiors = _regions(views)
    fractions = np.minimum(np.maximum(boxes.T / sizes.take(owners, axis=1), 0), 1)
    edges = corners.take(owners, axis=1) + fractions * extents.take(owners, axis=1)  # 4 x boxes
    widths, heights = edges[2:] - edges[:2]
    usable = np.minimum(widths, heights) >= _MIN_SIDE
    if len(views) > 1:
        inside = ((edges[:, None] - interiors[..., None]) * _INWARDS[..., None] >= 0).all(axis=0)
        is_small = np.maximum(widths, heights) < _SMALL * extents[:, 0].max()
        left_to_tiles = (owners == 0) & is_small & inside[1:].any(axis=0)
        usable &= inside[owners, np.arange(len(owners))] & ~left_to_tiles
    return edges.T, usable


@lru_cache(maxsize=16)
def _regions(views: tuple[View, ...]) -> tuple[np.ndarray, ...]:
    """Each is 4 x views, along x y x y: the top left, the extent, the size as seen, and the interior."""
    regions, sizes = np.split(np.array(views, dtype=float).T, [4])
    corners, extents, sizes = np.tile([regions[:2], regions[2:] - regions[:2], sizes], (2, 1))
    margins = _SEAM_MARGIN * extents.max(axis=0) * _INWARDS
    return corners, extents, sizes, np.where(regions == regions[:, :1], regions, regions + margins)
