"""Axis-aligned image boxes, as rows of x1 y1 x2 y2."""

import numpy as np

_NMS_BLOCK = 64  # boxes compared with the rest at a time


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def box_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area shared by each pair: ...xAxB."""
    a, b = a[..., :, None, :], b[..., None, :, :]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of each pair: ...xAxB. An empty box overlaps nothing."""
    shared = box_intersections(a, b)
    return shared / np.maximum(box_areas(a)[..., :, None] + box_areas(b)[..., None, :] - shared, 1e-12)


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
    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) != most:
        block, waiting = waiting[:_NMS_BLOCK], waiting[_NMS_BLOCK:]
        rows = np.concatenate([block, waiting])
        limits = np.where(labels[block, None] == labels[rows], same_label_iou, any_label_iou)
        survives, alive = box_iou(boxes[block], boxes[rows]) <= limits, np.ones(len(rows), bool)
        for place, row in enumerate(block.tolist()):
            if alive[place] and len(kept) != most:
                kept.append(row)
                alive &= survives[place]
        waiting = waiting[alive[len(block) :]]
    return np.array(kept, dtype=int)
