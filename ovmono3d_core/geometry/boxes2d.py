"""Axis-aligned image boxes, as rows of x1 y1 x2 y2."""

import numpy as np

_NMS_BLOCK = 160  # boxes that are settled at a time
_EARLIER = ~np.tri(_NMS_BLOCK, dtype=bool)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def box_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area shared by each pair: ...xAxB."""
    # Small, contiguous and reused arrays make this several times as fast.
    a, b = a[..., None, :], b.swapaxes(-1, -2).copy()[..., None, :]
    widths, heights = (np.minimum(a[..., end], b[..., end, :, :]) for end in (2, 3))
    for start, lengths in enumerate((widths, heights)):
        lengths -= np.maximum(a[..., start], b[..., start, :, :])
        np.maximum(lengths, np.zeros(lengths.shape[-1], lengths.dtype), out=lengths)
    widths *= heights
    return widths


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of each pair: ...xAxB. An empty box overlaps nothing."""
    shared = box_intersections(a, b)
    unions = np.maximum(box_areas(a), 1e-12)[..., :, None] + box_areas(b)[..., None, :]
    unions -= shared
    return np.divide(shared, unions, out=unions)


def nms(
    boxes: np.ndarray,
    labels: np.ndarray,
    same_label_iou: float,
    any_label_iou: float,
    most: int | None = None,
) -> np.ndarray:
    """Non-maximum suppression.

    Args:
        boxes: (N, 4), best first.
        labels: (N,).
        same_label_iou: A box goes if it overlaps a better one of its label by more than this.
        any_label_iou: The same, for a better box of another label.
        most: How many to stop at.

    Returns:
        The rows that are kept, in order.
    """

    def suppresses(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        overlaps = box_iou(boxes.take(better, axis=0), boxes.take(worse, axis=0))
        same = labels[better, None] == labels[worse]
        return (same & (overlaps > same_label_iou)) | (~same & (overlaps > any_label_iou))

    kept = np.empty(0, int)
    for first in range(0, len(boxes), _NMS_BLOCK):
        block = np.arange(first, min(first + _NMS_BLOCK, len(boxes)))
        if len(kept):
            block = block[~suppresses(kept, block).any(axis=0)]
        beats = suppresses(block, block) & _EARLIER[: len(block), : len(block)]
        # A box lives if no living one beats it. Each pass settles at least one more, and a few settle all.
        alive = ~beats.any(axis=0)
        while ((survivors := ~beats[alive].any(axis=0)) != alive).any():
            alive = survivors
        kept = np.concatenate([kept, block[alive]])
        if most is not None and len(kept) >= most:
            break
    return kept[:most]
