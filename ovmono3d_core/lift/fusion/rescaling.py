"""What the votes of a frame's objects on one another's range have in common."""

from collections.abc import Sequence

import numpy as np

from ovmono3d_core.geometry.vectors import IDENTITY, dot, outer, unit
from ovmono3d_core.lift.lifter import Cuboids

_SHARED_ERROR = 0.5  # the correlation between the scale errors of two objects of one label


def log_range_variances(cuboids: Cuboids) -> np.ndarray:
    centers = cuboids.centers
    return np.einsum("ni,nij,nj->n", centers, cuboids.covariances, centers) / dot(centers, centers) ** 2


def trust_in(scores: np.ndarray) -> np.ndarray:
    """The chance that a box is right and well framed. Given scores may be on any scale."""
    return np.minimum(np.maximum(scores, 0), 1) ** 2


def shares_of_the_vote(trust: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Objects of one label share much of their error, so each counts for less the more there are."""
    names = np.array(labels)
    return 1 / (1 + _SHARED_ERROR * ((names[:, None] == names) @ trust - trust))


def rescaled(cuboids: Cuboids, shifts: np.ndarray, factors: np.ndarray) -> Cuboids:
    """Scaled about the camera, which leaves the image as it is.

    Args:
        shifts: (N,) added to the log of each range.
        factors: (N,) on the variance of that log.
    """
    rays, scales = unit(cuboids.centers), np.exp(shifts)[:, None]
    squeeze = scales[..., None] * (IDENTITY + outer((np.sqrt(factors)[:, None] - 1) * rays, rays))
    covariances = squeeze @ cuboids.covariances @ squeeze
    return cuboids._replace(
        centers=scales * cuboids.centers, sizes=scales * cuboids.sizes, covariances=covariances
    )
