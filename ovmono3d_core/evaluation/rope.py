"""The Rope score: AP, blended with how alike matched boxes are on the ground."""

import numpy as np

from ovmono3d_core.evaluation.figures import mean
from ovmono3d_core.evaluation.matching import best_of_each, pairs_within_groups
from ovmono3d_core.geometry.boxes2d import paired_iou
from ovmono3d_core.io.datasets.kitti_format import BOTTOM, BOX2D, HEIGHT_WIDTH_LENGTH, YAW

_TERMS = ("acs", "aos", "aas", "ags")  # centre, orientation, area, ground corners


def similarities(
    frames: np.ndarray, rows: np.ndarray, true_frames: np.ndarray, true_rows: np.ndarray, any_yaw: bool
) -> dict:
    """Mean percentages over pairs of KITTI lines that are each other's best match in 2D."""

    def iou(detection: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return paired_iou(rows[detection, BOX2D], true_rows[truth, BOX2D])

    detection, truth = pairs_within_groups(frames, true_frames, lambda *pair: iou(*pair) > 0.5)
    usable = _tall_and_ahead(rows)[detection] & _tall_and_ahead(true_rows)[truth]
    best = [best_of_each(owner, iou(detection, truth), usable) for owner in (detection, truth)]
    mutual = np.intersect1d(best[0], best[1])
    ours, theirs = rows[detection[mutual]], true_rows[truth[mutual]]

    turn = (ours[:, YAW] - theirs[:, YAW] + np.pi / 2) % np.pi - np.pi / 2
    ours[:, YAW] = theirs[:, YAW] + (0 if any_yaw else turn)
    area, true_area = (part[:, HEIGHT_WIDTH_LENGTH][:, 1:].prod(axis=1) for part in (ours, theirs))
    bottom = theirs[:, BOTTOM]
    numberings = np.stack([np.roll(_ground_corners(ours), shift, axis=1) for shift in range(4)])
    corner_distance = np.linalg.norm(numberings - _ground_corners(theirs), axis=3).mean(axis=2).min(axis=0)
    errors = (
        np.linalg.norm(ours[:, BOTTOM] - bottom, axis=1) / np.linalg.norm(bottom, axis=1),
        (1 - np.cos(ours[:, YAW] - theirs[:, YAW])) / 4,
        np.abs(area - true_area) / true_area,
        corner_distance / np.hypot(bottom[:, 0], bottom[:, 2]),
    )
    terms = {name: mean(1 - error.clip(max=1), 100) for name, error in zip(_TERMS, errors, strict=True)}
    return {"pairs": len(mutual)} | terms


def rope_score(ap: float | None, terms: dict) -> float | None:
    return None if ap is None else 0.8 * ap + 0.2 * sum(terms[name] or 0 for name in _TERMS) / len(_TERMS)


def _tall_and_ahead(rows: np.ndarray) -> np.ndarray:
    return (rows[:, HEIGHT_WIDTH_LENGTH] > (1, 0, 0)).all(axis=1) & (rows[:, BOTTOM][:, 2] > 0)


def _ground_corners(rows: np.ndarray) -> np.ndarray:
    _, width, length = rows[:, HEIGHT_WIDTH_LENGTH].T
    cos, sin, zero = np.cos(rows[:, YAW]), np.sin(rows[:, YAW]), np.zeros(len(rows))
    sides = np.stack([np.stack([cos, zero, -sin]) * length, np.stack([sin, zero, cos]) * width]) / 2
    return rows[:, None, BOTTOM] + np.einsum("cs,sxn->ncx", [[1, 1], [1, -1], [-1, -1], [-1, 1]], sides)
