"""Cropped examples, and the small pictures in which the 2D network sees each."""

from collections.abc import Iterator

import cv2
import numpy as np

from ovmono3d_core.errors import InputError

_PATCH, _SMALLEST_SIDE = 32, 4  # pixels
_SMALL, _LARGE, _FRAME = 128, 256, 192


def cut(rgb: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The pixels of a box, which is x1 y1 x2 y2 and may pass the picture's edge. A large one is shrunk."""
    left, top, right, bottom = np.rint(box).clip(0, rgb.shape[1::-1] * 2).astype(int)
    if min(right - left, bottom - top) < _SMALLEST_SIDE:
        raise InputError(
            f"the box {np.round(box).tolist()} must cover at least {_SMALLEST_SIDE}x{_SMALLEST_SIDE} pixels "
            f"of the {rgb.shape[1]}x{rgb.shape[0]} picture"
        )
    return _resized(rgb[top:bottom, left:right], min(_LARGE, max(right - left, bottom - top)), 1)


def augmentations(crop: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pictures of whole patches, each with the crop's box in it: large, small and mirrored, and framed.

    Each crop is seen alone and upright: rotations and mosaics weaken the features of its category.
    """
    for rgb in _resized(crop, _LARGE, _PATCH), _resized(crop[:, ::-1], _SMALL, _PATCH):
        yield rgb, np.array([0.0, 0, *rgb.shape[1::-1]])
    inner, framed = _resized(crop, _FRAME - _PATCH, 1), np.full((_FRAME, _FRAME, 3), 128, np.uint8)
    height, width = inner.shape[:2]
    left, top = (_FRAME - width) // 2, (_FRAME - height) // 2
    framed[top : top + height, left : left + width] = inner
    yield framed, np.array([left, top, left + width, top + height], float)


def _resized(crop: np.ndarray, long_side: int, step: int) -> np.ndarray:
    scale = long_side / max(crop.shape[:2])
    size = [max(round(length * scale / step), 2) * step for length in crop.shape[1::-1]]
    return cv2.resize(crop, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LANCZOS4)
