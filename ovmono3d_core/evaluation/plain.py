"""What a robot gets at the score threshold: how much is found, how far off it is, and how much is false."""

from itertools import pairwise

import numpy as np

from ovmono3d_core.detections import UNKNOWN_POSITION_VARIANCE
from ovmono3d_core.evaluation.figures import mean, median
from ovmono3d_core.evaluation.matching import best_of_each, greedy
from ovmono3d_core.evaluation.table import MAX_TRUNCATION, Table
from ovmono3d_core.prompts import prompt_key

RANGE_EDGES = (0, 1, 2, 5, 10, 20, 35, 50, 100, np.inf)
MIN_IOU_2D = 0.5
_CHI2_95 = 7.815  # three degrees of freedom
_LEFT_OUT = "traffic cone"  # a few pixels tall in roadside sets, where they would swamp the vehicles
_WELL_PLACED = 0.1  # of the range


class Errors:
    """One row per truth that should be found. Its errors are NaN if it was not."""

    def __init__(self, table: Table) -> None:
        self.table, found, truths = table, table.found, table.truths
        wanted = (table.truncation < MAX_TRUNCATION) & truths.sizes.any(axis=1) & (truths.categories >= 0)
        rows = np.flatnonzero(wanted)
        self.categories, self.frames = truths.categories[rows], truths.frames[rows]
        self.ranges = np.linalg.norm(truths.centers[rows], axis=1)

        overlapping = table.kept[table.detection] & (table.iou2d > MIN_IOU_2D)
        pairs = best_of_each(table.truth, table.iou2d, overlapping & wanted[table.truth])
        self.values = {}
        for name, values in _errors(table, table.detection[pairs], table.truth[pairs]).items():
            self.values[name] = np.full(len(rows), np.nan)
            self.values[name][np.searchsorted(rows, table.truth[pairs])] = values
        self.is_found = ~np.isnan(self.values["distance"])

        # One to one, so that a second box on the same object is false.
        closest_first = np.flatnonzero(overlapping)[np.argsort(-table.iou2d[overlapping], kind="stable")]
        false = table.kept.copy()
        false[table.detection[greedy(table.detection, table.truth, closest_first)]] = False
        self.false_categories, self.false_frames = found.categories[false], found.frames[false]
        self.false_ranges = np.linalg.norm(found.centers[false], axis=1)

        pooled = np.array([prompt_key(name) != _LEFT_OUT for name in table.categories], dtype=bool)
        self.pooled = pooled[self.categories] | ~pooled.any()

    def overall(self) -> dict:
        return self._figures(self.pooled, len(self.false_ranges))

    def of_category(self, category: int) -> dict:
        return self._figures(self.categories == category, int(np.sum(self.false_categories == category)))

    def by_range(self) -> list[dict]:
        bins = []
        for near, far in pairwise(RANGE_EDGES):
            rows = self.pooled & (self.ranges >= near) & (self.ranges < far)
            false_count = int(np.sum((self.false_ranges >= near) & (self.false_ranges < far)))
            if rows.any() or false_count:
                edges = {"from_m": near, "to_m": far if np.isfinite(far) else None}
                bins.append(edges | self._figures(rows, false_count))
        return bins

    def faults_per_frame(self) -> np.ndarray:
        """How many objects are missed or badly placed, plus how many boxes are false."""
        missed = self.pooled & ~self.is_found
        misplaced = self.pooled & (self.values["relative"] > _WELL_PLACED)
        frames = np.concatenate([self.frames[missed | misplaced], self.false_frames])
        return np.bincount(frames, minlength=self.table.frame_count)

    def _figures(self, rows: np.ndarray, false_count: int) -> dict:
        values = {name: column[rows] for name, column in self.values.items()}
        return {
            "findable": int(rows.sum()),
            "found": mean(self.is_found[rows], 100),
            "center_error": median(values["relative"], 100),
            "center_error_m": median(values["distance"]),
            "size_error": median(values["size"], 100),
            "yaw_error_deg": median(values["yaw"]),
            "yaw_error_mod90_deg": median(np.minimum(values["yaw"], 90 - values["yaw"])),
            "false_per_frame": false_count / self.table.frame_count,
            "inside_ellipsoid": mean(values["inside"], 100),
            "ellipsoid_reach_m": median(values["reach"]),
            "ellipsoid_reach": median(values["reach"] / self.ranges[rows], 100),
            "ellipsoid_volume_m3": median(values["volume"]),
        }


def _errors(table: Table, detection: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    found, truths = table.found, table.truths
    offsets = found.centers[detection] - truths.centers[truth]
    distances = np.linalg.norm(offsets, axis=1)
    sizes, true_sizes = _long_side_first(found.sizes[detection]), _long_side_first(truths.sizes[truth])
    heading = np.abs(np.einsum("nij,ni->nj", truths.rotations[truth], found.rotations[detection, :, 0]))

    variances, axes = np.linalg.eigh(found.covariances[detection])
    stated = (variances[:, 0] > 0) & (variances[:, 0] < UNKNOWN_POSITION_VARIANCE / 2)
    semi_axes = np.sqrt(_CHI2_95 * np.where(stated[:, None], variances, np.nan))
    reached = np.linalg.norm(np.einsum("nij,ni->nj", axes, offsets) / semi_axes, axis=1)
    return {
        "distance": distances,
        "relative": distances / np.linalg.norm(truths.centers[truth], axis=1).clip(min=1e-9),
        "size": np.abs(sizes / true_sizes - 1).mean(axis=1),
        "yaw": np.degrees(np.arctan2(heading[:, 1], heading[:, 0])),  # a cuboid has no front
        "inside": np.where(stated, reached <= 1, np.nan),
        "reach": semi_axes[:, 2],
        "volume": 4 / 3 * np.pi * semi_axes.prod(axis=1),
    }


def _long_side_first(sizes: np.ndarray) -> np.ndarray:
    """Puts the longer side first, so that a quarter turn counts as an error of yaw and not also of size."""
    return np.column_stack([sizes[:, :2].max(axis=1), sizes[:, :2].min(axis=1), sizes[:, 2]])
