"""Axis-aligned image boxes, as rows of x1 y1 x2 y2."""

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner, integers

Box = tuple[float, float, float, float]


@inner
def box_at(boxes: np.ndarray, row: int) -> Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@inner
def intersection(a: Box, b: Box) -> float:
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return max(width, 0.0) * max(height, 0.0)


@inner
def area(box: Box) -> float:
    return intersection(box, box)


@inner
def iou(a: Box, b: Box) -> float:
    """An empty box overlaps nothing."""
    shared = intersection(a, b)
    return shared / max(area(a) + area(b) - shared, 1e-12)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def box_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area shared by each pair: AxB."""
    return _overlaps(floats(a), floats(b), False)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of each pair: AxB."""
    return _overlaps(floats(a), floats(b), True)


@compiled
def _overlaps(a: np.ndarray, b: np.ndarray, over_union: bool) -> np.ndarray:
    table = np.empty((len(a), len(b)))
    for row, column in np.ndindex(table.shape):
        pair = box_at(a, row), box_at(b, column)
        table[row, column] = iou(*pair) if over_union else intersection(*pair)
    return table


def paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each box with the one in the same row."""
    return _paired_iou(floats(a), floats(b))


@compiled
def _paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    overlaps = np.empty(len(a))
    for row in range(len(a)):
        overlaps[row] = iou(box_at(a, row), box_at(b, row))
    return overlaps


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
        labels: (N,) whole numbers.
        same_label_iou: A box goes if it overlaps a better one of its label by more than this.
        any_label_iou: The same, for a better box of another label.
        most: How many to stop at.

    Returns:
        The rows that are kept, in order.
    """
    most = len(boxes) if most is None else most
    return _nms(floats(boxes), integers(labels), float(same_label_iou), float(any_label_iou), most)


@compiled
def _nms(boxes: np.ndarray, labels: np.ndarray, same_label: float, any_label: float, most: int) -> np.ndarray:
    kept, count = np.empty(len(boxes), np.int64), 0
    for row in range(len(boxes)):
        if count == most:
            break
        for better in kept[:count]:
            limit = same_label if labels[better] == labels[row] else any_label
            if iou(box_at(boxes, better), box_at(boxes, row)) > limit:
                break
        else:
            kept[count] = row
            count += 1
    return kept[:count]
