"""From a prompt's examples to the probability that a region shows the same thing.

`benchmarks/teaching_fit.py` fits everything here that does not come from the user's examples.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from ovmono3d_core.detect.selection import Boxes
from ovmono3d_core.detect.views import Candidates
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections
from ovmono3d_core.teaching.examples import Examples
from ovmono3d_core.teaching.regions import FEATURES, Regions

FITTED = Path(__file__).with_name("matcher.safetensors")
_RIDGE, _STEPS = 1e-3, 30
_HARDEST = 50  # stored background regions, against which a query's similarities are measured
_NEIGHBOURS = 30  # of the likeliest regions of a view
_MAX_NEIGHBOUR_SIMILARITY = 1.5  # above it, the neighbours are instances too, as in a bin of parts
_OWN_BACKGROUND = 0.5  # the most weight that the user's own pictures have among the negatives
_ONE_OBJECT = 0.6  # the usual agreement between pictures of one object, and so that of a single picture
_WELL_NAMED = 0.2  # a name's mean share of its examples, against everyday names
_FAINTEST_TEXT = 1e-4, 1e-3  # score and share
_LOOK_ALIKE_GAIN = 4.0  # a look-alike that fits clearly better leaves the box no score


class Template(NamedTuple):
    """A thing's whitened features and colours, as unit vectors.

    Attributes:
        common_features: The cosine with `features` that the most similar everyday regions have.
        common_colours: The same for `colours`: many things are grey, and few are purple.
    """

    features: np.ndarray
    colours: np.ndarray
    common_features: float
    common_colours: float


class Query(NamedTuple):
    """What regions are compared with, for one prompt.

    Attributes:
        agreement: The mean cosine between the colours of two examples: high for one object, and near 0
            for a kind of thing that comes in any colour.
        named: The weight of the prompt's text, from 0 to 1.
        in_scenes: Whether it was taught from whole scenes, and not from crops.
        calibration: As in `Examples`.
    """

    thing: Template
    look_alike: Template | None
    agreement: float
    named: float
    in_scenes: bool
    calibration: np.ndarray


class Matcher(NamedTuple):
    """The fitted constants.

    Attributes:
        mean: (D,) of descriptors.
        crop_shift: (D,) what a scene adds to a descriptor, against a crop that is seen alone.
        feature_whitening: (FEATURES, F) evens out pose, light and surroundings.
        colour_whitening: (COLOURS, C) likewise.
        background: (K, F) whitened features of everyday regions.
        background_colours: (K, C) their colours.
        region_weights: Of `region_terms`.
        box_weights: Of `box_terms`.
    """

    mean: np.ndarray
    crop_shift: np.ndarray
    feature_whitening: np.ndarray
    colour_whitening: np.ndarray
    background: np.ndarray
    background_colours: np.ndarray
    region_weights: np.ndarray
    box_weights: np.ndarray

    def whitened(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit vectors of the features and of the colours."""
        features, colours = np.hsplit(descriptors - self.mean, [FEATURES])
        return _unit(features @ self.feature_whitening), _unit(colours @ self.colour_whitening)

    def query(self, examples: Examples) -> Query:
        background = self.whitened(examples.background)[0]
        agreement = _agreement(self.whitened(examples.positives)[1], examples.sources)
        # The text helps to find a category, if it fits the examples, but not to tell its instances apart.
        is_kind = np.clip(2 - 2 * agreement / _ONE_OBJECT, 0, 1)
        return Query(
            self._template(examples.positives, background),
            self._template(examples.look_alikes, background) if len(examples.look_alikes) else None,
            agreement,
            is_kind * min(examples.named.mean() / _WELL_NAMED, 1),
            bool(len(background)),
            examples.calibration,
        )

    def most_similar(self, descriptors: np.ndarray, positives: np.ndarray, most: int) -> np.ndarray:
        """The rows of `descriptors` that are most like the positives."""
        direction = self.feature_whitening @ self.whitened(positives)[0].mean(axis=0)
        return np.argsort(-(descriptors[:, :FEATURES] @ direction), kind="stable")[:most]

    def _template(self, descriptors: np.ndarray, own_background: np.ndarray) -> Template:
        positives, colours = self.whitened(descriptors)
        own = _OWN_BACKGROUND * len(own_background) / (len(own_background) + 100)
        groups = (positives, 1.0), (self.background, 1 - own), (own_background, own)
        rows = np.concatenate([group for group, _ in groups])
        weights = np.concatenate([np.full(len(g), share / max(len(g), 1), np.float32) for g, share in groups])
        features = _unit(_logistic_regression(rows, np.arange(len(rows)) < len(positives), weights))
        colours = _unit(colours.mean(axis=0))
        cosines = np.sort([self.background @ features, self.background_colours @ colours])
        return Template(features, colours, *cosines[:, -_HARDEST:].mean(axis=1))

    def region_terms(self, regions: Regions, queries: Sequence[Query]) -> np.ndarray:
        """(R, Q, 24) for R regions and Q queries. Their product with `region_weights` is a logit."""
        features, colours = self.whitened(regions.descriptors)
        own = Template._make(map(np.array, zip(*(query.thing for query in queries), strict=True)))
        similarity = 10 * (features @ own.features.T - own.common_features)
        objectness, votes = regions.objectness.T[..., None]
        colour = 5 * colours @ own.colours.T
        # In a scene full of similar things, a box must also score higher than its neighbours.
        usual = np.median([similarity[:_NEIGHBOURS], colour[:_NEIGHBOURS]], axis=1).clip(
            max=_MAX_NEIGHBOUR_SIMILARITY
        )
        plain = 1, similarity, colour, *usual, 5 * own.common_colours, objectness, votes
        bend = (objectness + 2).clip(min=0)  # a hinge, so that the effect of objectness can level off
        terms = np.stack(np.broadcast_arrays(*plain, bend), axis=-1, dtype=np.float32)
        agreement, named, in_scenes = np.array([query[2:5] for query in queries], np.float32).T[..., None]
        text = np.concatenate(
            [terms[..., :2], np.log(regions.text + _FAINTEST_TEXT)], axis=-1, dtype=np.float32
        )
        return np.concatenate([terms, terms * agreement, terms[..., :2] * in_scenes, text * named], axis=-1)

    def candidates(self, regions: Regions, queries: Sequence[Query]) -> Candidates:
        """Each region's likeliest query. They compete with each other, and with being none of them."""
        logits = self.region_terms(regions, queries) @ self.region_weights
        if any(marked := [query.look_alike is not None for query in queries]):
            rivals = [query._replace(thing=query.look_alike or query.thing) for query in queries]
            lead = self.region_terms(regions, rivals) @ self.region_weights - logits
            logits -= np.logaddexp(0, _LOOK_ALIKE_GAIN * lead) * marked
        best = logits.max(axis=1).astype(float)
        total = np.logaddexp(0, best + np.log(np.exp(logits - best[:, None]).sum(axis=1)))
        return Candidates(regions.boxes, np.exp(best - total), logits.argmax(axis=1))

    def probabilities(self, found: Boxes, queries: Sequence[Query]) -> Boxes:
        """The boxes that NMS left of `candidates`, each with the probability that it is right."""
        slopes, offsets = np.array([query.calibration for query in queries])[found.queries].T
        scores = _sigmoid(slopes * (box_terms(found) @ self.box_weights) + offsets)
        # Of two nested boxes, one is a part or a group. The fitted data has too few large things to say so.
        better = np.tri(len(scores), k=-1) * (found.queries[:, None] == found.queries) * scores
        return found._replace(
            scores=scores * (1 - (better * _nested(found.boxes) ** 2).max(axis=1, initial=0))
        )


def box_terms(found: Boxes) -> np.ndarray:
    """(N, 6) inputs of `box_weights`, for boxes sorted best first.

    A box's terms depend only on better boxes.
    """
    scores = found.scores.clip(1e-12, 1 - 1e-6)
    logits, nested = np.log(scores / (1 - scores)), _nested(found.boxes)
    better = np.tri(len(scores), k=-1) * scores
    alike = better * (found.queries[:, None] == found.queries)
    behind_best = ((alike > 0) * (logits - logits[:, None])).max(axis=1, initial=0)
    part, other_part = ((rivals * nested).max(axis=1, initial=0) for rivals in (alike, better - alike))
    # A part has its whole's colours, so its own score then says little.
    return np.column_stack(
        [np.ones(len(scores)), logits, behind_best, part, part * logits.clip(min=0), other_part]
    )


@cache
def fitted_matcher() -> Matcher:
    return Matcher(**{name: array.astype(np.float32) for name, array in load_file(FITTED).items()})


def _nested(boxes: np.ndarray) -> np.ndarray:
    """(N, N): the share of the smaller box of each pair that is in the other."""
    areas = box_areas(boxes) + 1e-9
    return box_intersections(boxes, boxes) / np.minimum(areas, areas[:, None])


def _logistic_regression(rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize  # slow to import, and only teaching needs it

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        direction = values[1:]
        logits = rows @ direction.astype(np.float32) + np.float32(5 * values[0])
        errors = weights * (_sigmoid(logits) - targets)
        value = weights @ (np.logaddexp(0, logits) - targets * logits) + _RIDGE / 2 * direction @ direction
        return value, np.append(5 * errors.sum(), errors @ rows + _RIDGE * direction)

    result = minimize(
        loss, np.zeros(rows.shape[1] + 1), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}
    )
    return result.x[1:].astype(np.float32)


def _agreement(colours: np.ndarray, sources: np.ndarray) -> float:
    means = np.array([colours[sources == source].mean(axis=0) for source in np.unique(sources)])
    means, pairs = _unit(means), len(means) * (len(means) - 1)
    return float(((means.sum(axis=0) ** 2).sum() - len(means) + _ONE_OBJECT) / (pairs + 1))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
