"""Arithmetic on batches of small vectors (...x3) and of rows with gaps."""

from collections.abc import Callable

import numpy as np

from ovmono3d_core.geometry.vectors import dot


def outer(vectors: np.ndarray) -> np.ndarray:
    """Of each vector with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Never zero, so that they can be divided by."""
    return np.sqrt(dot(vectors, vectors) + 1e-18)


def variances_along(covariances: np.ndarray, rays: np.ndarray) -> np.ndarray:
    return np.maximum(np.einsum("...i,...ij,...j->...", rays, covariances, rays), 1e-12)


def medians(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The median of the valid entries in each row of an NxK array, or 0 where there are none."""
    return medians_of(valid)(values)


def medians_of(valid: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """`medians`, for many arrays with the same valid entries."""
    counts, starts = valid.sum(axis=1), np.arange(len(valid)) * valid.shape[1]
    lower, upper = starts + np.maximum(counts - 1, 0) // 2, starts + counts // 2
    padding = np.where(counts, np.inf, 0)[:, None]

    def of(values: np.ndarray) -> np.ndarray:
        ordered = np.where(valid, values, padding)
        ordered.sort()
        return (ordered.take(lower) + ordered.take(upper)) / 2

    return of


def median(values: np.ndarray) -> float:
    """Of one row that is not empty, in a fraction of np.median's time."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
