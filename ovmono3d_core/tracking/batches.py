"""Arithmetic on batches of small vectors (...x3) and of rows with gaps."""

import numpy as np


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Never zero, so that they can be divided by."""
    return np.sqrt(dot(vectors, vectors) + 1e-18)


def variances_along(covariances: np.ndarray, rays: np.ndarray) -> np.ndarray:
    return np.maximum(np.einsum("...i,...ij,...j->...", rays, covariances, rays), 1e-12)


def medians(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The median of the valid entries in each row of an NxK array, or 0 where there are none."""
    counts = valid.sum(axis=1)
    ordered, rows = np.sort(np.where(valid, values, np.inf), axis=1), np.arange(len(values))
    ordered[counts == 0] = 0
    return (ordered[rows, np.maximum(counts - 1, 0) // 2] + ordered[rows, counts // 2]) / 2
