"""The probability that a box is right, from a logistic model that is the same for every prompt.

`benchmarks/fit_scores.py` fits its weights, which hold for OWL-ViT B/32.
"""

import math
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from ovmono3d_core.compiled import compiled
from ovmono3d_core.geometry.boxes2d import area, box_at, intersection
from ovmono3d_core.geometry.vec3 import put

MODEL = Path(__file__).with_name("score_model.yaml")
FEATURES = ("constant", "logit", "synonym", "share", "generality", "votes", "behind_best", "nested")


@compiled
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
    features = np.empty((len(boxes), len(FEATURES)))
    for row in range(len(boxes)):
        score = min(max(scores[row], 1e-12), 1 - 1e-6)
        logit, box, behind, nested = math.log(score / (1 - score)), box_at(boxes, row), 0.0, 0.0
        for better in range(row):
            if queries[better] == queries[row]:
                other = box_at(boxes, better)
                behind = max(behind, features[better, 1] - logit)
                nested = max(nested, intersection(box, other) / (min(area(box), area(other)) + 1e-9))
        other_names, synonym, _, generality = evidence[row]
        own = max(logit, synonym)
        columns = (
            1.0,
            logit,
            own - logit,  # "cup" may fit a mug better than "mug" does
            -np.logaddexp(0.0, other_names - own),  # most false boxes are real objects with another name
            10 * generality,  # the network scores a name that is near to many others, such as "box", too low
            math.log(votes[row]),
            behind,
            nested,  # a part of a better box, or a group around one
        )
        put(features[row], columns)
    return features


def probabilities(features: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -features @ _weights()))


@cache
def _weights() -> np.ndarray:
    weights = yaml.safe_load(MODEL.read_bytes())["weights"]
    return np.array([weights[name] for name in FEATURES])
