"""A small virtual camera for each 2D box, aimed at it and level with gravity.

What such a window shows does not depend on the real camera's focal length, roll or lens, nor on where in
the picture the object is.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.geometry.normalized_depth import pitch_factors

OUTSIDE = (124, 116, 104)  # what lies past the picture's border
_MARGIN = 1.25
_CONTROLS = 13  # points a side that are projected; the pixels between them are interpolated
_LEAST_AHEAD = 0.2  # no window is wider than about 160 degrees
_NOMINAL_FOCAL = 1000.0
# In a box's own width and height: the middles of its edges, then its corners.
_RIM = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1], [0, 0], [1, 0], [1, 1], [0, 1]])


class Windows(NamedTuple):
    frames: np.ndarray  # Nx3x3; the rows are right, down and the ray, in the camera's frame
    halves: np.ndarray  # Nx2: tangents of half the width and height

    @classmethod
    def around(cls, camera: Camera, boxes: np.ndarray) -> "Windows":
        rim = camera.rays(boxes[:, None, :2] + _RIM * (boxes[:, None, 2:] - boxes[:, None, :2]))
        ray = _unit(rim[:, :4].sum(axis=1))
        # Straight down has no horizon, so there the picture's own bottom decides.
        right = _unit(np.cross(ray, _up(camera) + 1e-6 * UPRIGHT))
        frames = np.stack([right, np.cross(ray, right), ray], axis=1)
        seen = rim @ frames.transpose(0, 2, 1)
        reach = np.abs(seen[..., :2]) / np.maximum(seen[..., 2:], _LEAST_AHEAD)
        halves = (reach[:, :4].max(axis=1) + reach[:, 4:].max(axis=1)) / 2 + 1e-9
        # A thin object is stretched half way to a square: more pixels for it, and still some surroundings.
        return cls(frames, _MARGIN * np.sqrt(halves * halves.max(axis=1, keepdims=True)))

    def box_shares(self) -> np.ndarray:
        """Nx2: how much of each window's width and height its box takes."""
        return (self.halves / self.halves.max(axis=1, keepdims=True)) / _MARGIN

    def rays(self, steps: np.ndarray) -> np.ndarray:
        """NxSxSx3, at depth 1 in their window, through a grid of S steps from -1 to 1."""
        across = (steps * self.halves[:, :1])[:, None, :, None] * self.frames[:, None, None, 0]
        down = (steps * self.halves[:, 1:])[:, :, None, None] * self.frames[:, None, None, 1]
        return across + down + self.frames[:, None, None, 2]

    def crops(self, rgb: np.ndarray, camera: Camera, side: int) -> np.ndarray:
        """N x side x side x 3."""
        controls = camera.project(self.rays(np.linspace(-1, 1, _CONTROLS) * (1 - 1 / side)))
        controls = np.fmax(controls, -1e6).clip(max=1e6)  # what is behind the camera is far outside
        middle = controls[:, _CONTROLS // 2 :, _CONTROLS // 2 :]
        pitch = np.linalg.norm(middle[:, [0, 1], [1, 0]] - middle[:, :1, 0], axis=-1) * _CONTROLS / side
        # Bilinear sampling aliases past a halving.
        levels = np.log2(np.maximum(np.sqrt(2 * pitch.prod(axis=1)), 1)).astype(int)
        levels = levels.clip(max=int(np.log2(min(rgb.shape[:2]))))
        pyramid = [rgb]
        while len(pyramid) <= levels.max(initial=0):
            pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))

        controls = (controls.transpose(0, 3, 1, 2).copy() + 0.5) / 2.0 ** levels[:, None, None, None] - 0.5
        # Only the part in view is handed over: OpenCV takes no side over 32,767.
        last = np.array([level.shape[1::-1] for level in pyramid])[levels] - 1
        firsts = controls.min(axis=(2, 3)).astype(int).clip(0, last)
        regions = np.hstack(
            [firsts, controls.max(axis=(2, 3)).astype(int).clip(0, last) + 2, levels[:, None]]
        )
        positions = np.linspace(0, _CONTROLS - 1, side, dtype=np.float32)
        weights = (1 - np.abs(np.arange(_CONTROLS, dtype=np.float32)[:, None] - positions)).clip(min=0)
        columns = weights.T @ (controls - firsts[..., None, None]).astype(np.float32)
        crops = np.empty((len(levels), side, side, 3), np.uint8)
        for crop, points, (left, top, right, bottom, level) in zip(
            crops, columns, regions.tolist(), strict=True
        ):
            source = pyramid[level][top:bottom, left:right]
            cv2.remap(source, *(points @ weights), cv2.INTER_LINEAR, crop, borderValue=OUTSIDE)
        return crops

    def geometry(self, camera: Camera) -> np.ndarray:
        """Nx5: whether gravity is known, the sine and cosine of the ray's elevation, and `halves`."""
        sines = (self.frames[:, 2] @ _up(camera)).clip(-1, 1)
        known = np.full(len(sines), camera.pitch_known)
        return np.column_stack([known, sines, np.sqrt(1 - sines**2), self.halves]).astype(np.float32)

    def log_depth_units(self, camera: Camera, cells: int, encoding: str) -> np.ndarray:
        """N x cells²: from a cell's depth in the `encoding`, times the window's pixel height, to its own."""
        rays = self.rays((2 * np.arange(cells) + 1) / cells - 1)
        rays[..., 2] = np.maximum(rays[..., 2], _LEAST_AHEAD)
        ends = rays[:, [0, -1], cells // 2]
        plane = ends[..., :2] / ends[..., 2:]
        heights = np.linalg.norm(plane[:, 1] - plane[:, 0], axis=1) * cells / (cells - 1)  # pixels over f
        units = 1 / (heights[:, None, None] * rays[..., 2])
        if encoding == "plain":
            units *= _NOMINAL_FOCAL / camera.K[1, 1]
        if encoding == "normalized":
            units *= np.maximum(pitch_factors(rays, _up(camera)), 0.1)
        return np.log(units).reshape(len(units), cells**2).astype(np.float32)


def _up(camera: Camera) -> np.ndarray:
    return UPRIGHT if camera.up is None else camera.up


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
