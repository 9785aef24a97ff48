"""The site's grid drawn on the road, to judge a calibration by."""

from dataclasses import replace

import cv2
import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.io.drawing import draw_overlay

_REACH = 24  # squares from the camera
_FLATTEST_SQUARE = 10  # pixels
_YELLOW, _RED = (255, 230, 0), (255, 60, 60)


def grid_spacing(height: float) -> int:
    return 5 if height > 3 else 1


def draw_grid(rgb: np.ndarray, camera: Camera, site_from_camera: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Squares along the site's axes, the distance from the pole up the middle, and a ring at each mark."""
    turn, position = site_from_camera[:3, :3], site_from_camera[:3, 3]
    spacing, steps = grid_spacing(position[2]), np.arange(-_REACH, _REACH) + 0.5
    cells = np.stack(np.meshgrid(steps, steps, [0.0]), axis=-1).reshape(-1, 3)
    middles = spacing * (cells + np.append(np.round(position[:2] / spacing), 0))
    squares = _flat((middles - position) @ turn, spacing, turn.T)
    corners = camera.project(squares.corners)
    low, high = np.fmin.reduce(corners, axis=1), np.fmax.reduce(corners, axis=1)
    depths = camera.K[1, 1] * spacing * position[2] / (squares.centers**2).sum(axis=1)
    shown = ((high > 0) & (low < (camera.width, camera.height))).all(axis=1) & (depths > _FLATTEST_SQUARE)
    lined = draw_overlay(rgb, camera, squares[shown], _YELLOW, [""] * shown.sum())
    canvas = cv2.addWeighted(lined, 0.5, rgb, 0.5, 0)

    up, distances = turn[2], spacing * np.array([2, 4, 6, 8, 12, 20])
    places = np.outer(distances, level_axes(up)[:, 0]) - position[2] * up
    pixels = camera.project(places)
    shown = ((pixels > 0) & (pixels < (camera.width, camera.height))).all(axis=1)
    signs = replace(_flat(places[shown], 0, turn.T), boxes2d=np.tile(pixels[shown], 2))
    canvas = draw_overlay(canvas, camera, signs, _YELLOW, [f"{metres} m" for metres in distances[shown]])
    for mark in marks.round().astype(int).tolist():
        cv2.circle(canvas, mark, 8, _RED, 2, cv2.LINE_AA)
    return canvas


def _flat(centers: np.ndarray, side: float, rotation: np.ndarray) -> Detections:
    """Cuboids with no height.

    The grid is made of them, since cuboids are drawn correctly through any lens.
    """
    count = len(centers)
    sizes, rotations = np.tile([side, side, 0], (count, 1)), np.tile(rotation, (count, 1, 1))
    return Detections.without_covariance(
        [""] * count, np.ones(count), np.full((count, 4), -1), centers, sizes, rotations
    )
