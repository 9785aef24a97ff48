"""Whether a followed object is real enough to show, and what it is called."""

import numpy as np

from ovmono3d_core.tracking.following import FEWEST_POINTS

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
    ]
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


def add_frame(evidence: np.ndarray, counts: np.ndarray, elapsed: float) -> np.ndarray:
    """Note how many points each object has left. Returns which of those shown have just lost them."""
    was_followed = is_followed(evidence)
    evidence["lost"] |= was_followed & (counts < _LEAST_POINTS_LEFT * evidence["points"])
    evidence["unseen"] += elapsed
    # A sure detection that its points find again in the next frame need not wait for the next key frame.
    evidence["confirmed"] |= evidence["sure"] & is_followed(evidence) & (evidence["misses"] == 0)
    return was_followed & evidence["lost"] & is_shown(evidence)


def add_miss(evidence: np.ndarray) -> None:
    evidence["misses"] += 1


def vote(evidence: np.ndarray, rows: np.ndarray, agree: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count a detection for or against the label of each of `rows`. Returns where its other label loses."""
    leads = evidence["lead"][rows] + np.where(agree, scores, -scores)
    evidence["lead"][rows] = np.where(agree, np.minimum(leads, _LONGEST_LEAD * scores), np.abs(leads))
    return ~agree & (leads >= 0)


def is_followed(evidence: np.ndarray) -> np.ndarray:
    return (evidence["points"] >= FEWEST_POINTS) & ~evidence["lost"]


def is_alive(evidence: np.ndarray) -> np.ndarray:
    return (evidence["misses"] <= 1) | (evidence["unseen"] <= _LONGEST_UNSEEN + 1e-3)


def is_shown(evidence: np.ndarray) -> np.ndarray:
    """One miss is forgiven, and a sure object's for as long as it was detected, unless its points go too."""
    lasting = evidence["sure"] & (evidence["unseen"] <= evidence["age"])
    trusted = (evidence["hits"] > 1) & ((evidence["misses"] == 1) | lasting)
    return evidence["confirmed"] & ((evidence["misses"] == 0) | (trusted & ~evidence["lost"]))
