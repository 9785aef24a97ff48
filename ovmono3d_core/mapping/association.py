"""Which remembered object a track is, and which two objects are one."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core.mapping.table import drift_variances, isotropic, lengths, mahalanobis

GATE = 16.3  # chi-square of three degrees of freedom at 99.9%
_CENTER_SLACK = 0.15  # of the longest side: the apparent centre moves with the side that is seen


def center_slack(sizes: np.ndarray) -> np.ndarray:
    return isotropic(_CENTER_SLACK * sizes.max(axis=-1))


def candidate_pairs(seen: np.ndarray, objects: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the observations and objects that share a label and lie roughly on one ray.

    Only `rows` of `objects` are searched. Errors of range are large and those of bearing small, so this
    cheap test leaves few pairs.
    """
    origin = seen["views"]["origin"][0, 0]
    own, other = seen["center"] - origin, objects["center"][rows] - origin
    ranges, other_ranges = lengths(own)[:, None], lengths(other)
    along = own @ other.T / ranges
    width = 2 + seen["size"].max(axis=1, keepdims=True) + 0.2 * ranges
    near = (other_ranges**2 - along**2 < width**2) & (along > -width) & (along < 3 * ranges + width)
    observations, columns = (near & (seen["label"][:, None] == objects["label"][rows])).nonzero()
    return observations, rows[columns]


def distances(seen: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of an observation and an object: the squared Mahalanobis distance, and a cost to rank by."""
    covariances = (
        seen["covariance"]
        + objects["covariance"]
        + center_slack(seen["size"])
        + drift_variances(seen["odometer"] - objects["odometer"])
        + isotropic(objects["speed"] * (seen["clock"] - objects["clock"]))
    )
    squares = mahalanobis(seen["center"] - objects["center"], covariances)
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
