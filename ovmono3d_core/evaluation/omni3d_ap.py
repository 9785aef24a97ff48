"""Omni3D's average precision and recall: COCO's, with cuboids, lower thresholds and depth bands."""

from dataclasses import dataclass

import numpy as np

from ovmono3d_core.evaluation.matching import greedy, places_in_runs
from ovmono3d_core.evaluation.table import Table

IOUS_3D = np.linspace(0.05, 0.5, 10)
IOUS_2D = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MAX_DETECTIONS = (1, 10, 100)  # per image and category
BANDS = {"near": (0.0, 10.0), "medium": (10.0, 35.0), "far": (35.0, 1e5)}
_ALL_DEPTHS = (0.0, 1e5)
_PROXIMITY_IOU = 0.3


@dataclass(frozen=True)
class Curves:
    """Precision and recall for each category. They are NaN for one with no counted truth."""

    precision: np.ndarray  # categories x IoU thresholds x RECALLS
    recall: np.ndarray  # categories x IoU thresholds x MAX_DETECTIONS


def omni3d_curves(table: Table) -> dict[str, Curves]:
    """The curves by name: "2d", "3d" and each depth band's."""
    scorer = _Scorer(table)
    curves = {"2d": scorer.curves(table.iou2d, IOUS_2D, None)}
    for name, band in {"3d": _ALL_DEPTHS, **BANDS}.items():
        curves[name] = scorer.curves(table.iou3d, IOUS_3D, band)
    return curves


class _Scorer:
    def __init__(self, table: Table) -> None:
        self.table, found = table, table.found
        best_first = np.lexsort((-found.scores, found.groups))
        self.ranks = np.empty(len(found), dtype=int)
        self.ranks[best_first] = places_in_runs(found.groups[best_first])
        scored = self.ranks < MAX_DETECTIONS[-1]

        close = table.iou2d > _PROXIMITY_IOU
        self.allowed = scored[table.detection] & (close | ~table.proximity[table.detection])
        # With the proximity rule, a detection far from its category's truths may be an unlabelled object.
        excused = table.proximity & np.isin(found.groups, table.truths.groups)
        excused[table.detection[close]] = False

        order = np.lexsort((-found.scores, found.categories))
        order = order[(scored & ~excused)[order]]
        bounds = np.searchsorted(found.categories[order], np.arange(len(table.categories) + 1))
        self.by_category = np.split(order, bounds)[1:-1]

    def curves(self, ious: np.ndarray, thresholds: np.ndarray, band: tuple[float, float] | None) -> Curves:
        table = self.table
        counted, in_band = table.counted, np.ones(len(table.found), dtype=bool)
        if band is not None:
            counted = counted & _within(table.truths.centers[:, 2], band)
            in_band = _within(table.found.centers[:, 2], band)
        totals = np.bincount(table.truths.categories[counted], minlength=len(table.categories))

        # Best detection first; it prefers a counted truth, then the highest IoU, then the last truth.
        pairs = np.flatnonzero(self.allowed & (ious >= thresholds[0]))
        truth = table.truth[pairs]
        pairs = pairs[np.lexsort((-truth, -ious[pairs], ~counted[truth], self.ranks[table.detection[pairs]]))]

        precision = np.full((len(totals), len(thresholds), len(RECALLS)), np.nan)
        recall = np.full((len(totals), len(thresholds), len(MAX_DETECTIONS)), np.nan)
        for column, threshold in enumerate(thresholds):
            pairs = pairs[ious[pairs] >= threshold]
            matches = greedy(table.detection, table.truth, pairs)
            right, judged = np.zeros_like(in_band), in_band.copy()
            right[table.detection[matches]] = judged[table.detection[matches]] = counted[table.truth[matches]]
            for category in np.flatnonzero(totals):
                ranked = self.by_category[category]
                ranked = ranked[judged[ranked]]
                hits = np.flatnonzero(right[ranked])
                precision[category, column] = _interpolated(hits, totals[category])
                within_limit = self.ranks[ranked[hits], None] < MAX_DETECTIONS
                recall[category, column] = within_limit.sum(axis=0) / totals[category]
        return Curves(precision, recall)


def _within(depths: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    return (depths >= band[0]) & (depths <= band[1])


def _interpolated(hits: np.ndarray, total: int) -> np.ndarray:
    """The best precision at or past each of RECALLS, given where in the ranking the right answers are."""
    right_so_far = np.arange(1, len(hits) + 1)
    best = np.maximum.accumulate((right_so_far / (hits + 1))[::-1])[::-1]
    return np.append(best, 0)[np.searchsorted(right_so_far / total, RECALLS)]
