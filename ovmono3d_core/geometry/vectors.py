"""3-vectors along the last axis. On a few of them, NumPy's general functions take several times as long."""

import numpy as np

IDENTITY = np.eye(3)
_NEXT, _PREVIOUS, _ONES = np.array([1, 2, 0]), np.array([2, 0, 1]), np.ones(3)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b) @ _ONES


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1)


def outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., :, None] * b[..., None, :]


def unit(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays zero."""
    return vectors / np.sqrt(dot(vectors, vectors) + 1e-60)[..., None]


def from_columns(*columns: np.ndarray) -> np.ndarray:
    """...x3x3 matrices."""
    matrices = np.empty((*columns[0].shape, 3))
    matrices[..., 0], matrices[..., 1], matrices[..., 2] = columns
    return matrices
