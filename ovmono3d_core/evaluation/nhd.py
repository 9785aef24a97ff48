"""Normalized Hungarian distance: how far a cuboid's corners are from the true ones, whatever their order."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core.evaluation.figures import mean
from ovmono3d_core.evaluation.matching import best_of_each, pick
from ovmono3d_core.evaluation.table import Table
from ovmono3d_core.geometry.cuboid import corners
from ovmono3d_core.geometry.iou import Cuboids

PARTS = ("overall", "xy", "depth", "size", "pose")
_MIN_IOU_2D = 0.75
_BATCH = 4096


def nhd_figures(table: Table) -> dict:
    """Mean distances between each detection and its best truth in 2D, ignoring scores and ignore rules."""
    eligible = (table.iou2d >= _MIN_IOU_2D) & (table.truths.sizes[table.truth, 0] > 0)
    pairs = best_of_each(table.detection, table.iou2d, eligible)
    batches = [
        nhd(pick(table.found.cuboids, table.detection[batch]), pick(table.truths.cuboids, table.truth[batch]))
        for batch in np.array_split(pairs, len(pairs) // _BATCH + 1)
    ]
    return {"pairs": len(pairs)} | dict(zip(PARTS, map(mean, np.concatenate(batches).T), strict=True))


def nhd(found: Cuboids, truth: Cuboids) -> np.ndarray:
    """Pairs x PARTS. Each part takes one attribute from the detection and the rest from the truth."""
    offsets, origin = found[0] - truth[0], np.zeros_like(truth[0])
    true_corners = corners(origin, truth[1], truth[2])
    distances = [
        _matched_distance(corners(offsets, found[1], found[2]), true_corners),
        # After a shift or a resize each corner's best match is itself.
        8 * np.linalg.norm(offsets[:, :2], axis=1),
        8 * np.abs(offsets[:, 2]),
        4 * np.linalg.norm(found[1] - truth[1], axis=1),
        _matched_distance(corners(origin, truth[1], found[2]), true_corners),
    ]
    return np.column_stack(distances) / np.linalg.norm(np.ptp(true_corners, axis=1), axis=1, keepdims=True)


def _matched_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    costs = np.sqrt(sum((a[:, :, None, axis] - b[:, None, :, axis]) ** 2 for axis in range(3)))
    matches = np.array([linear_sum_assignment(cost)[1] for cost in costs], dtype=int).reshape(-1, 8, 1)
    return np.take_along_axis(costs, matches, axis=2).sum(axis=(1, 2))
