"""Arithmetic on batches of small vectors (...x3), in a fraction of the time of NumPy's general functions."""

import numpy as np

IDENTITY, _ONES = np.eye(3), np.ones(3)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b) @ _ONES


def outer(vectors: np.ndarray) -> np.ndarray:
    """Of each vector with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Never zero, so that they can be divided by."""
    return np.sqrt(dot(vectors, vectors) + 1e-18)


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two contiguous arrays of records as one. As bytes, since NumPy would go through them field by field."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
