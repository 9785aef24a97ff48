"""How an object's place looks, to tell a thing that the detector misses from one that is gone."""

import cv2
import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.mapping.table import PATCH_SIDE

_SHIFTS = np.linspace(-1, 1, 11) / PATCH_SIDE  # of a box's sides, for errors of pose and range
_SENSOR_NOISE = 2.0  # grey levels, so that two blank patches are not alike
_ALIKE = 0.88  # a correlation, above what removed objects leave in `benchmarks/object_map.py rooms`


def record(
    views: np.ndarray, picture: np.ndarray, camera: Camera, tight: np.ndarray, outlines: np.ndarray
) -> None:
    """Give N views the look of their `tight` 2D boxes, and where those lie in their cuboids' `outlines`."""
    outlines = outlines.reshape(-1, 2, 2)
    sides = np.maximum(outlines[:, 1:] - outlines[:, :1], 1)
    views["window"] = (tight.reshape(-1, 2, 2) - outlines[:, :1]) / sides
    views["patch"] = _cell_means(picture, camera, tight.reshape(-1, 2, 2), np.zeros(1))[:, 0]


def unchanged(
    views: np.ndarray, picture: np.ndarray, camera: Camera, outlines: np.ndarray, rays: np.ndarray
) -> np.ndarray:
    """Whether each of N objects' places looks as it did from the nearest side, whatever the exposure.

    Args:
        views: Theirs, NxVIEWS.
        picture: Grey, at any scale.
        camera: That picture's.
        outlines: The Nx4 2D boxes in which the cuboids would now appear.
        rays: Nx3, from the camera to the objects.
    """
    is_known = views["patch"].any(axis=(2, 3)) & (views["source"] != 0)
    nearest = np.where(is_known, np.einsum("nki,ni->nk", views["direction"], rays), -np.inf).argmax(axis=1)
    views, outlines = views[np.arange(len(views)), nearest], outlines.reshape(-1, 2, 2)
    boxes = outlines[:, :1] + views["window"] * (outlines[:, 1:] - outlines[:, :1])
    now, before = _gradients(_cell_means(picture, camera, boxes, _SHIFTS)), _gradients(views["patch"])
    return is_known.any(axis=1) & ((now @ before[..., None]).max(axis=(1, 2)) > _ALIKE)


def _gradients(cells: np.ndarray) -> np.ndarray:
    """Of unit length. Grey levels themselves would mostly compare the wall and floor around the object."""
    steps = [np.diff(cells.astype(np.float32), axis=axis).reshape(*cells.shape[:-2], -1) for axis in (-1, -2)]
    both = np.concatenate(steps, axis=-1)
    return both / np.sqrt((both**2 + _SENSOR_NOISE**2).sum(axis=-1, keepdims=True))


def _cell_means(picture: np.ndarray, camera: Camera, boxes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """N x len(shifts)**2 patches: each Nx2x2 box, shifted across and down by each share of its sides."""
    height, width = picture.shape
    boxes = floats(boxes * (width / camera.width, height / camera.height))
    return _means_from_sums(cv2.integral(picture), boxes, shifts)


@compiled
def _means_from_sums(sums: np.ndarray, boxes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    means = np.empty((len(boxes), len(shifts) ** 2, PATCH_SIDE, PATCH_SIDE))
    for box, patch, row, column in np.ndindex(means.shape):
        down, across = shifts[patch // len(shifts)], shifts[patch % len(shifts)]
        top, bottom = _edges(boxes[box, 0, 1], boxes[box, 1, 1], down, row, sums.shape[0] - 1)
        left, right = _edges(boxes[box, 0, 0], boxes[box, 1, 0], across, column, sums.shape[1] - 1)
        total = sums[bottom, right] - sums[bottom, left] - sums[top, right] + sums[top, left]
        means[box, patch, row, column] = total / max((right - left) * (bottom - top), 1)
    return means


@inner
def _edges(low: float, high: float, shift: float, cell: int, side: int) -> tuple[int, int]:
    """The whole pixels between which a cell lies, along one side of the picture."""
    start = low + 0.5 + (high - low) * (shift + cell / PATCH_SIDE)
    end = low + 0.5 + (high - low) * (shift + (cell + 1) / PATCH_SIDE)
    return int(min(max(start, 0), side)), int(min(max(end, 0), side))
