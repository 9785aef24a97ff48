"""The boxes of a view that may hold any object, and a descriptor of each.

A descriptor is the 2D network's features of the box, and then a histogram of its colours. The features say
what kind of thing it is, and hardly tell one product from another; the colours do that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.boxes2d import box_iou, nms
from ovmono3d_core.teaching.colours import CENTRE_WEIGHTED, colour_histograms, gaussian

FEATURES = 768  # of the 2D network, for each patch
_MAX_REGIONS = 100
_SAME_REGION, _VOTING_IOU = 0.55, 0.6


class EncodedView(NamedTuple):
    """What the 2D network made of one view.

    Attributes:
        candidates: One for each patch.
        patches: (rows, columns, FEATURES).
    """

    view: View
    candidates: Candidates
    patches: np.ndarray


class Regions(NamedTuple):
    """R boxes of one view.

    Attributes:
        boxes: (R, 4) in the view's pixels.
        descriptors: (R, FEATURES + COLOURS).
        objectness: (R, 2) how well any everyday name fits, and the log of how many patches gave the box.
        text: (R, Q, 2) for each of Q text queries: its score, and its share against the everyday names.
    """

    boxes: np.ndarray
    descriptors: np.ndarray
    objectness: np.ndarray
    text: np.ndarray


def propose(rgb: np.ndarray, seen: EncodedView, queries: Sequence[int]) -> Regions:
    """The likeliest objects in a view of `rgb`. `queries` are the rows of the text queries to report on."""
    found = seen.candidates
    order = np.argsort(-_objectness(found), kind="stable")
    kept = order[nms(found.boxes[order], np.zeros(len(order)), _SAME_REGION, _SAME_REGION, _MAX_REGIONS)]
    votes = _votes(found.boxes[kept], found)
    return describe(rgb, seen, (_shares(votes**2) @ found.boxes).clip(0, seen.view[4:] * 2), queries, votes)


def describe(
    rgb: np.ndarray,
    seen: EncodedView,
    boxes: np.ndarray,
    queries: Sequence[int],
    votes: np.ndarray | None = None,
) -> Regions:
    """The same for (N, 4) given boxes in the view's pixels."""
    found, (left, top, right, bottom, *size) = seen.candidates, seen.view
    votes = _votes(boxes, found) if votes is None else votes
    # The patches that predict the box describe the whole object, and those under it its surface.
    features = (votes + _under(boxes, seen)) @ seen.patches.reshape(-1, FEATURES) / 2
    colours = colour_histograms(cv2.resize(rgb[top:bottom, left:right], size), boxes)
    voters = votes > 0
    objectness = np.where(voters, _objectness(found), -np.inf).max(axis=1), np.log(voters.sum(axis=1))

    assert found.evidence is not None
    scores = found.scores.clip(1e-9, 1 - 1e-6)
    own = np.maximum(np.log(scores / (1 - scores)), found.evidence[:, 1])
    shares = np.exp(-np.logaddexp(0, found.evidence[:, 0] - own))
    chosen = (found.queries[:, None] == np.asarray(queries)).astype(np.float32)
    text = np.stack([(votes * values) @ chosen for values in (scores, shares)], axis=-1)
    return Regions(boxes, np.hstack([features, colours], dtype=np.float32), np.column_stack(objectness), text)


def _objectness(found: Candidates) -> np.ndarray:
    assert found.evidence is not None
    return np.logaddexp(found.evidence[:, 0], found.evidence[:, 1])


def _shares(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _votes(boxes: np.ndarray, found: Candidates) -> np.ndarray:
    """(N, patches): the share of each box that each patch predicted."""
    overlaps = box_iou(boxes, found.boxes).astype(np.float32) + 1e-6
    voters = overlaps >= np.minimum(overlaps.max(axis=1, keepdims=True), _VOTING_IOU)
    return _shares(voters * overlaps**2 * np.exp(_objectness(found).clip(-40, 40), dtype=np.float32))


def _under(boxes: np.ndarray, seen: EncodedView) -> np.ndarray:
    """(N, patches): a Gaussian over each box."""
    rows, columns = seen.patches.shape[:2]
    boxes = boxes * columns / seen.view.width
    centres, deviations = (boxes[:, :2] + boxes[:, 2:]) / 2, CENTRE_WEIGHTED * (boxes[:, 2:] - boxes[:, :2])
    across, down = (
        gaussian((np.arange(count) + 0.5 - centres[:, [axis]]) / np.hypot(deviations[:, [axis]], 0.3))
        for axis, count in enumerate((columns, rows))
    )
    return (_shares(down)[:, :, None] * _shares(across)[:, None]).reshape(len(boxes), rows * columns)
