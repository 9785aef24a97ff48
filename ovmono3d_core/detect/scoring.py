"""The probability that a box is right, from a logistic model that is the same for every prompt.

`benchmarks/fit_scores.py` fits its weights, which hold for OWL-ViT B/32.
"""

from functools import cache
from pathlib import Path

import numpy as np
import yaml

from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections

MODEL = Path(__file__).with_name("score_model.yaml")
FEATURES = ("constant", "logit", "synonym", "share", "generality", "votes", "behind_best", "nested")


def score_features(
    boxes: np.ndarray, scores: np.ndarray, queries: np.ndarray, evidence: np.ndarray, votes: np.ndarray
) -> np.ndarray:
    """(N, 8), in the order of `FEATURES`. No box's depend on a weaker box, and so on no threshold.

    Args:
        boxes: (N, 4) after NMS, best first.
        scores: (N,) the network's own.
        queries: (N,) each box's query.
        evidence: (N, 4) as in `Candidates`.
        votes: (N,) how many patches gave each box.
    """
    scores = scores.clip(1e-12, 1 - 1e-6)
    logits = np.log(scores / (1 - scores))
    other_names, synonyms, _, generality = evidence.T
    own = np.maximum(logits, synonyms)
    better = (queries[:, None] == queries) & np.tri(len(boxes), k=-1, dtype=bool)
    areas = box_areas(boxes) + 1e-9
    nested = box_intersections(boxes, boxes) / np.minimum(areas, areas[:, None])
    columns = (
        np.ones(len(boxes)),
        logits,
        own - logits,  # "cup" may fit a mug better than "mug" does
        -np.logaddexp(0, other_names - own),  # most false boxes are real objects with another name
        10 * generality,  # the network scores a name that is near to many others, such as "box", too low
        np.log(votes),
        (better * (logits - logits[:, None])).max(axis=1, initial=0),
        (better * nested).max(axis=1, initial=0),  # a part of a better box, or a group around one
    )
    return np.column_stack(columns)


def probabilities(features: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -features @ _weights()))


@cache
def _weights() -> np.ndarray:
    weights = yaml.safe_load(MODEL.read_bytes())["weights"]
    return np.array([weights[name] for name in FEATURES])
