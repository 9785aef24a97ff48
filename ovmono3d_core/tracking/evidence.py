"""Whether a followed object is real enough to show, and what it is called."""

from typing import Any

import numpy as np

from ovmono3d_core.compiled import inner
from ovmono3d_core.tracking.boxes import FEWEST_POINTS

EVIDENCE = np.dtype(
    [
        ("confirmed", bool),
        ("sure", bool),  # by the score of its last detection
        ("lost", bool),  # its points have gone since that detection
        ("points", int),  # that it had then
        ("hits", int),
        ("misses", int),  # key frames in a row
        ("age", float),  # seconds from its first detection to its last
        ("unseen", float),  # seconds since then
        ("lead", float),  # the summed scores by which its label leads all others
    ],
    align=True,
)
_SURE_SCORE = 0.5  # likelier to be right than wrong
_LEAST_POINTS_LEFT = 1 / 3
_LONGEST_UNSEEN = 1.0  # seconds
_LONGEST_LEAD = 5.0  # detections


def add_detection(evidence: np.ndarray, scores: np.ndarray, counts: np.ndarray, is_first: bool) -> None:
    """A second detection confirms an object. A camera's first frame has nothing to be checked against."""
    evidence["confirmed"] |= is_first | (evidence["hits"] > 0)
    evidence["lead"] = np.where(evidence["hits"] > 0, evidence["lead"], scores)
    evidence["hits"] += 1
    evidence["age"] += evidence["unseen"]
    evidence["sure"], evidence["points"] = scores >= _SURE_SCORE, counts
    evidence["lost"], evidence["misses"], evidence["unseen"] = False, 0, 0


@inner
def add_frame(evidence: np.void, count: int, elapsed: float) -> bool:
    """Note how many points one object has left. Returns whether it is shown, and has just lost them."""
    has_lost = is_followed(evidence) and count < _LEAST_POINTS_LEFT * evidence["points"]
    evidence["lost"] |= has_lost
    evidence["unseen"] += elapsed
    # A sure detection that its points find again in the next frame need not wait for the next key frame.
    evidence["confirmed"] |= evidence["sure"] and is_followed(evidence) and evidence["misses"] == 0
    return has_lost and is_shown(evidence)


def add_miss(evidence: np.ndarray) -> None:
    evidence["misses"] += 1


def vote(evidence: np.ndarray, rows: np.ndarray, agree: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count a detection for or against the label of each of `rows`. Returns where its other label loses."""
    leads = evidence["lead"][rows] + np.where(agree, scores, -scores)
    evidence["lead"][rows] = np.where(agree, np.minimum(leads, _LONGEST_LEAD * scores), np.abs(leads))
    return ~agree & (leads >= 0)


@inner
def is_followed(evidence: Any) -> Any:
    """Of one record, or outside compiled code of many."""
    return (evidence["points"] >= FEWEST_POINTS) & ~evidence["lost"]


def is_alive(evidence: np.ndarray) -> np.ndarray:
    return (evidence["misses"] <= 1) | (evidence["unseen"] <= _LONGEST_UNSEEN + 1e-3)


@inner
def is_shown(evidence: np.void) -> bool:
    """One miss is forgiven, and a sure object's for as long as it was detected, unless its points go too."""
    lasting = evidence["sure"] and evidence["unseen"] <= evidence["age"]
    trusted = evidence["hits"] > 1 and (evidence["misses"] == 1 or lasting)
    return evidence["confirmed"] and (evidence["misses"] == 0 or (trusted and not evidence["lost"]))
