"""Cuboids given by centre, size (length, width, height) and a rotation whose columns are their axes."""

from itertools import combinations, product

import numpy as np

from ovmono3d_core.compiled import compiled, floats, inner
from ovmono3d_core.geometry.boxes2d import area
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.geometry.lens import Lens, pixel_of
from ovmono3d_core.geometry.vec3 import put

CORNER_SIGNS = np.array(list(product((-1.0, 1.0), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_NEAR_PLANE = 0.05  # metres; corners nearer than this are projected from it


def corners(centers: np.ndarray, sizes: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """...x8x3, in the order of `CORNER_SIGNS`."""
    return centers[..., None, :] + (CORNER_SIGNS * sizes[..., None, :] / 2) @ np.swapaxes(rotations, -1, -2)


def upright_rotations(up: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """...x3x3 for boxes standing along `up`. Yaw 0 points away from the camera; positive turns left."""
    forward, left, _ = level_axes(up).T
    cos, sin = np.cos(yaws)[..., None], np.sin(yaws)[..., None]
    along = cos * forward + sin * left
    return np.stack([along, cos * left - sin * forward, np.broadcast_to(up, along.shape)], axis=-1)


def outlines(camera: Camera, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cuboid's 2D box clipped to the image, and the share of its area that the clipping cut off."""
    return _outlines(camera.lens, floats(corners), camera.width - 1.0, camera.height - 1.0)


@compiled
def _outlines(lens: Lens, corners: np.ndarray, last_x: float, last_y: float) -> tuple[np.ndarray, np.ndarray]:
    boxes, outside = np.empty((len(corners), 4)), np.empty(len(corners))
    for row in range(len(corners)):
        left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
        for x, y, z in corners[row]:
            u, v = pixel_of(lens, (x, y, max(z, _NEAR_PLANE)))
            left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
        clipped = _within(left, last_x), _within(top, last_y), _within(right, last_x), _within(bottom, last_y)
        put(boxes[row], clipped)
        outside[row] = 1 - area(clipped) / max(area((left, top, right, bottom)), 1e-12)
    return boxes, outside


@inner
def _within(place: float, last: float) -> float:
    return min(max(place, 0.0), last)
