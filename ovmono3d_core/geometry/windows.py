"""A small virtual camera for each 2D box, aimed at it and level with gravity.

What such a window shows does not depend on the real camera's focal length, roll or lens, nor on where in
the picture the object is.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.geometry.normalized_depth import pitch_factors
from ovmono3d_core.geometry.vectors import cross, from_columns, unit

OUTSIDE = (124, 116, 104)  # what lies past the picture's border
_MARGIN = 1.25
CONTROLS = 13  # points a side that are projected; the pixels between them are interpolated
_LEAST_AHEAD = 0.2  # no window is wider than about 160 degrees
_NOMINAL_FOCAL = 1000.0
# From a box to the x and y of the middles of its edges, then of its corners.
_RIM = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1], [0, 0], [1, 0], [1, 1], [0, 1]])
_TO_RIM = np.vstack([(shares * np.eye(2)[:, None]).reshape(2, -1) for shares in (1 - _RIM, _RIM)])


class Windows(NamedTuple):
    frames: np.ndarray  # Nx3x3; the rows are right, down and the ray, in the camera's frame
    halves: np.ndarray  # Nx2: tangents of half the width and height

    @classmethod
    def around(cls, camera: Camera, boxes: np.ndarray) -> "Windows":
        rim = camera.rays((boxes @ _TO_RIM).reshape(-1, len(_RIM), 2))
        ray = unit(rim[:, :4].sum(axis=1))
        # Straight down has no horizon, so there the picture's own bottom decides.
        right = unit(cross(ray, _up(camera) + 1e-6 * UPRIGHT))
        frames = from_columns(right, cross(ray, right), ray).swapaxes(1, 2)
        seen = frames @ rim.swapaxes(1, 2)
        reach = np.abs(seen[:, :2]) / np.maximum(seen[:, 2:], _LEAST_AHEAD)
        halves = reach.reshape(-1, 2, 2, 4).max(axis=3) @ (0.5, 0.5) + 1e-9  # of the edges' and the corners'
        # A thin object is stretched half way to a square: more pixels for it, and still some surroundings.
        return cls(frames, _MARGIN * np.sqrt(halves * np.maximum(halves, halves[:, ::-1])))

    def box_shares(self) -> np.ndarray:
        """Nx2: how much of each window's width and height its box takes."""
        return (self.halves / self.halves.max(axis=1, keepdims=True)) / _MARGIN

    def rays(self, count: int, side: int) -> np.ndarray:
        """N x count x count x 3, at depth 1 in their window: evenly from a crop's first pixel to its last."""
        axes = self.frames.copy()
        axes[:, :2] *= self.halves[..., None] * (1 - 1 / side)
        return (_grid(count) @ axes).reshape(-1, count, count, 3)

    def controls(self, camera: Camera, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Where crops of `side` pixels come from.

        Returns:
            (N, 2, CONTROLS, CONTROLS) x and y in the picture, and (N,) how often to halve it first.
        """
        points = camera.project(self.rays(CONTROLS, side)).transpose(0, 3, 1, 2).copy()
        points = np.minimum(np.fmax(points, -1e6), 1e6)  # what is behind the camera is far outside
        middle = points[..., CONTROLS // 2 :, CONTROLS // 2 :]
        across, down = (
            np.hypot(*(step - middle[..., 0, 0]).T) for step in (middle[..., 0, 1], middle[..., 1, 0])
        )
        # Bilinear sampling aliases past a halving.
        shrink = np.sqrt(2 * across * down) * (CONTROLS / side)
        return points, np.log2(np.minimum(np.maximum(shrink, 1), min(camera.width, camera.height))).astype(
            int
        )

    def crops(self, rgb: np.ndarray, camera: Camera, side: int) -> np.ndarray:
        """N x side x side x 3."""
        controls, levels = self.controls(camera, side)
        pyramid = [rgb]
        while len(pyramid) <= levels.max(initial=0):
            pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))

        controls = (controls + 0.5) / 2.0 ** levels[:, None, None, None] - 0.5
        # Only the part in view is handed over: OpenCV takes no side over 32,767.
        last = np.array([level.shape[1::-1] for level in pyramid])[levels] - 1
        firsts = controls.min(axis=(2, 3)).astype(int).clip(0, last)
        regions = np.hstack(
            [firsts, controls.max(axis=(2, 3)).astype(int).clip(0, last) + 2, levels[:, None]]
        )
        weights = control_weights(side)
        columns = weights.T @ (controls - firsts[..., None, None]).astype(np.float32)
        crops = np.empty((len(levels), side, side, 3), np.uint8)
        for crop, points, (left, top, right, bottom, level) in zip(
            crops, columns, regions.tolist(), strict=True
        ):
            # OpenCV remaps four channels in half the time of three.
            source = cv2.cvtColor(pyramid[level][top:bottom, left:right], cv2.COLOR_RGB2RGBA)
            remapped = cv2.remap(source, *(points @ weights), cv2.INTER_LINEAR, borderValue=OUTSIDE)
            cv2.cvtColor(remapped, cv2.COLOR_RGBA2RGB, crop)
        return crops

    def geometry(self, camera: Camera) -> np.ndarray:
        """Nx5: whether gravity is known, the sine and cosine of the ray's elevation, and `halves`."""
        sines, table = self.frames[:, 2] @ _up(camera), np.empty((len(self.frames), 5), np.float32)
        table[:, 0], table[:, 1], table[:, 3:] = camera.pitch_known, sines, self.halves
        table[:, 2] = np.sqrt(np.maximum(1 - sines**2, 0))
        return table

    def log_depth_units(self, camera: Camera, cells: int, encoding: str) -> np.ndarray:
        """N x cells²: from a cell's depth in the `encoding`, times the window's pixel height, to its own."""
        rays = self.rays(cells, cells)
        rays[..., 2] = np.maximum(rays[..., 2], _LEAST_AHEAD)
        column = rays[:, :, cells // 2]
        span = column[:, -1] / column[:, -1, 2:] - column[:, 0] / column[:, 0, 2:]
        heights = np.hypot(span[:, 0], span[:, 1]) * (cells / (cells - 1))  # pixels over f
        units = 1 / (heights[:, None, None] * rays[..., 2])
        if encoding == "plain":
            units *= _NOMINAL_FOCAL / camera.K[1, 1]
        if encoding == "normalized":
            units *= np.maximum(pitch_factors(rays, _up(camera)), 0.1)
        return np.log(units).reshape(len(units), cells**2).astype(np.float32)


def _up(camera: Camera) -> np.ndarray:
    return UPRIGHT if camera.up is None else camera.up


@cache
def control_weights(side: int) -> np.ndarray:
    """CONTROLS x side: each control point's share in each pixel along a crop's side."""
    positions = np.linspace(0, CONTROLS - 1, side, dtype=np.float32)
    return (1 - np.abs(np.arange(CONTROLS, dtype=np.float32)[:, None] - positions)).clip(min=0)


@cache
def _grid(count: int) -> np.ndarray:
    """count² x 3: x and y from -1 to 1, and 1."""
    steps = np.linspace(-1, 1, count)
    return np.array([(across, down, 1) for down in steps for across in steps])
