"""What teaching gains on a data set of 2D labels, by cross-validation."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ovmono3d_core.detect.selection import Boxes, select, suppress
from ovmono3d_core.evaluation.matching import greedy
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections, box_iou
from ovmono3d_core.teaching.matching import Matcher
from ovmono3d_core.teaching.teacher import EncodedPicture, collect_examples

FOLDS = 4
_LONGEST_RUN, _MAX_BOXES, _RIGHT_IOU = 10, 100, 0.5
_SLOPE_STD, _OFFSET_STD = 0.2, 0.7  # priors of the calibration, on the log slope and in logits


class Validation(NamedTuple):
    """For one class: AP50 in percent from text and from examples, and `Examples.calibration`."""

    before: float
    after: float
    calibration: np.ndarray


def cross_validate(
    encoded: Sequence[EncodedPicture], names: Sequence[str], matcher: Matcher
) -> list[Validation]:
    """Each picture is searched by text, and by examples from the other folds' pictures.

    Args:
        encoded: With `names` as the text prompts.
    """
    before = [select(each.views, each.candidates, 0, _MAX_BOXES) for each in encoded]
    after = [found.rows(slice(0)) for found in before]
    # Consecutive pictures share a fold, because neighbouring frames of a recording are near copies.
    folds = np.arange(len(encoded)) // np.clip(len(encoded) // (4 * FOLDS), 1, _LONGEST_RUN) % FOLDS
    for fold in np.unique(folds):
        others = [encoded[number] for number in np.flatnonzero(folds != fold).tolist()]
        examples = {
            row: own
            for row, name in enumerate(names)
            if (own := collect_examples(others, name, matcher)).picture_count
        }
        rows, queries = np.array(list(examples)), list(map(matcher.query, examples.values()))
        for number in np.flatnonzero(folds == fold).tolist() if queries else ():
            regions = (each._replace(text=each.text[:, rows]) for each in encoded[number].regions)
            candidates = [matcher.candidates(each, queries) for each in regions]
            found = matcher.probabilities(
                suppress(encoded[number].views, candidates, 0, _MAX_BOXES)[0], queries
            )
            after[number] = found._replace(queries=rows[found.queries])
    old, new = (_ranked(encoded, found, names) for found in (before, after))
    truths = Counter(
        np.concatenate([np.array(s.picture.labels, str)[~s.picture.crowds] for s in encoded]).tolist()
    )
    calibrations = _calibrations(*new, len(names))
    return [
        Validation(
            average_precision(old[2][old[1] == row], truths[name]),
            average_precision(new[2][new[1] == row], truths[name]),
            calibrations[row],
        )
        for row, name in enumerate(names)
    ]


def average_precision(right: np.ndarray, truths: int) -> float:
    """In percent, from whether each box is right, best first."""
    precisions = np.maximum.accumulate((right.cumsum() / np.arange(1, len(right) + 1))[::-1])[::-1]
    return float(100 * precisions @ right / max(truths, 1))


def _calibrations(scores: np.ndarray, queries: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    """Platt scaling, with one slope and an offset for each query. Few boxes leave the scores as they are."""
    logits = logit(scores.clip(1e-9, 1 - 1e-6))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(values[0]) * logits
        moved = scaled + values[1] + values[2:][queries]
        errors, precisions = expit(moved) - right, np.r_[_SLOPE_STD, np.full(count + 1, _OFFSET_STD)] ** -2
        value = (np.logaddexp(0, moved) - right * moved).sum() + precisions @ values**2 / 2
        gradient = np.r_[errors @ scaled, errors.sum(), np.bincount(queries, errors, count)]
        return value, gradient + precisions * values

    log_slope, shared, *own = minimize(loss, np.zeros(count + 2), jac=True, method="L-BFGS-B").x
    return np.array([[np.exp(log_slope), shared + offset] for offset in own], np.float32)


def _ranked(
    encoded: Sequence[EncodedPicture], found: Sequence[Boxes], names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, queries and verdicts of the boxes that count, best first."""
    verdicts = np.concatenate([_correctness(*pair, names) for pair in zip(encoded, found, strict=True)])
    _, scores, queries = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-scores, kind="stable")
    order = order[~np.isnan(verdicts[order])]
    return scores[order], queries[order], verdicts[order]


def _correctness(encoded: EncodedPicture, found: Boxes, names: Sequence[str]) -> np.ndarray:
    """1 for a right box, 0 for a wrong one, and NaN for one in a crowd."""
    crowds = encoded.picture.crowds
    alike = np.array(names)[found.queries, None] == np.array(encoded.picture.labels, str)
    overlaps = box_iou(found.boxes, encoded.boxes) * alike * ~crowds
    boxes, truths = np.nonzero(overlaps >= _RIGHT_IOU)
    taken = greedy(boxes, truths, np.lexsort((-overlaps[boxes, truths], -found.scores[boxes])))
    inside = box_intersections(found.boxes, encoded.boxes) > _RIGHT_IOU * box_areas(found.boxes)[:, None]
    verdicts = np.where((inside & alike & crowds).any(axis=1), np.nan, 0)
    verdicts[boxes[taken]] = 1
    return verdicts
