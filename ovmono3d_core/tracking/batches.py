"""Arithmetic on batches of small vectors (...x3) and of records, in a fraction of NumPy's usual time."""

import numpy as np

IDENTITY, _ONES = np.eye(3), np.ones(3)
_NEXT, _PREVIOUS = np.array([1, 2, 0]), np.array([2, 0, 1])


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b) @ _ONES


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1)


def outer(vectors: np.ndarray) -> np.ndarray:
    """Of each vector with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Never zero, so that they can be divided by."""
    return np.sqrt(dot(vectors, vectors) + 1e-18)


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two contiguous arrays of records as one. As bytes, since NumPy would go through them field by field."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
