"""Which remembered object a track is, and which two objects are one."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core.compiled import compiled, floats
from ovmono3d_core.geometry.vec3 import dot, vec
from ovmono3d_core.mapping.index import Neighbours
from ovmono3d_core.mapping.table import LARGEST_DRIFT, drift_variances, isotropic, mahalanobis
from ovmono3d_core.tracking.batches import lengths

GATE = 16.3  # chi-square of three degrees of freedom at 99.9%
_CENTER_SLACK = 0.15  # of the longest side: the apparent centre moves with the side that is seen
_SIZE_ERROR = 0.35  # a standard deviation of the log of that side, between two views


def center_slack(sizes: np.ndarray) -> np.ndarray:
    return isotropic(_CENTER_SLACK * sizes.max(axis=-1))


def candidate_pairs(seen: np.ndarray, near: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the observations, and rows of the objects, that share a label and may be in one place.

    No direction has more than the summed variance. And errors of range are large but those of bearing
    small, so the two must lie roughly on one ray. These cheap tests leave few pairs.
    """
    variances = seen["covariance"].trace(0, 1, 2) + LARGEST_DRIFT**2
    own = seen["views"]["direction"][:, 0], seen["reach"], seen["size"].max(axis=1), variances, seen["label"]
    observations, columns = np.divmod(np.flatnonzero(_are_close(near, *map(floats, own))), len(near.rows))
    return observations, near.rows[columns]


@compiled
def _are_close(
    near: Neighbours,
    rays: np.ndarray,
    ranges: np.ndarray,
    longest: np.ndarray,
    variances: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    close = np.zeros((len(rays), len(near.rows)), np.bool_)
    offsets, distances, other_labels, other_variances = near.offsets, near.ranges, near.labels, near.variances
    for row in range(len(rays)):
        ray, width = vec(rays[row]), 2 + longest[row] + 0.2 * ranges[row]
        for other in range(len(distances)):
            if other_labels[other] != labels[row]:
                continue
            along = dot(ray, (offsets[0, other], offsets[1, other], offsets[2, other]))
            aside = distances[other] ** 2 - along**2
            if aside < width**2 and -width < along < 3 * ranges[row] + width:
                slack = _CENTER_SLACK * longest[row] * distances[other] / ranges[row]
                variance = variances[row] + other_variances[other] + slack**2
                close[row, other] = aside + (along - ranges[row]) ** 2 < GATE * variance
    return close


def distances(seen: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of an observation and an object: the squared Mahalanobis distance, and a cost to rank by."""
    origins = seen["views"]["origin"][:, 0]
    offsets, rays = objects["center"] - origins, seen["views"]["direction"][:, 0]
    # The observation's size if it were at the object's range.
    own = seen["size"].max(axis=1) * lengths(offsets) / seen["reach"]
    longest = objects["size"].max(axis=1) + 1e-9
    place = (
        objects["covariance"]
        + drift_variances(seen["odometer"] - objects["odometer"])
        + isotropic(objects["speed"] * (seen["clock"] - objects["clock"]))
    )
    covariances = place + seen["covariance"] + isotropic(_CENTER_SLACK * np.minimum(own, longest))
    squares = mahalanobis(seen["center"] - objects["center"], covariances)
    squares += (np.log(own / longest + 1e-9) / _SIZE_ERROR) ** 2
    if seen["cut"].any():
        # The centre of what the border cuts is vague, but it still lies on the object.
        aside = offsets - rays * np.einsum("ni,ni->n", offsets, rays)[:, None]
        gaps = lengths(aside)
        deviations = np.sqrt(np.abs(np.einsum("ni,nij,nj->n", aside, place, aside))) / gaps
        squares[seen["cut"] & (gaps > np.maximum(own, longest) / 2 + 3 * deviations)] += GATE
    return squares, squares + np.linalg.slogdet(covariances)[1]


def assign(observations: np.ndarray, rows: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest one-to-one choice among the given pairs."""
    if not len(costs):
        return observations, rows
    (left, at_left), (right, at_right) = (
        np.unique(side, return_inverse=True) for side in (observations, rows)
    )
    table = np.zeros((len(left), len(right)))
    table[at_left, at_right] = costs - costs.max() - 1
    chosen = linear_sum_assignment(table)
    paired = table[chosen] < 0
    return left[chosen[0][paired]], right[chosen[1][paired]]


def overlap(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For pairs of objects: whether they share too much space to be two solid things."""
    offsets = np.einsum("nij,ni->nj", one["rotation"], other["center"] - one["center"])
    return (np.abs(offsets) < 0.3 * (one["size"] + other["size"])).all(axis=1)


def seen_by_others(seen: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """For pairs: whether the object stands, and another track than the observation's has placed it."""
    own, views = seen["views"][:, :1], objects["views"]
    foreign = (views["source"] != own["source"]) | (views["track"] != own["track"])
    return (foreign & (views["source"] != 0)).any(axis=1) & objects["remembered"]


def may_be_one(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For pairs of objects that agree in position: whether they overlap, or were never seen together."""
    in_turn = (one["first_clock"] > other["clock"]) | (other["first_clock"] > one["clock"])
    return (in_turn & (one["speed"] == 0) & (other["speed"] == 0)) | overlap(one, other)
