"""The 2D box as a cue. Each edge and the camera centre span a plane that the object touches."""

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.vectors import IDENTITY, cross, unit
from ovmono3d_core.lift.fusion.solver import DIRECTION, LOG_SPANS, STATE_SIZE, Residuals, directions

# Real objects fill less than their cuboids: 1 is a cuboid's outline and 2 an ellipsoid's.
_ROUNDNESS = 1.17
_EDGE_STD = 0.045  # of the box's extent across that edge
_EDGE_STD_PIXELS = 1.5
_CUT_MEAN, _CUT_STD = 0.25, 0.8  # how far the object goes on past the border, in extents
_BOUND_SOFTNESS = 0.07  # in extents
_BORDER_MARGIN = 0.016  # of the image's long side


class Outline:
    """What N boxes say by themselves. Edges are in the boxes' order: left, top, right, bottom."""

    def __init__(self, camera: Camera, boxes: np.ndarray) -> None:
        middles = np.repeat(((boxes[:, :2] + boxes[:, 2:]) / 2)[:, None], 4, axis=1)
        middles[:, range(4), [0, 1, 0, 1]] = boxes
        # Each plane follows its edge's direction at the middle, which is exact without distortion.
        clockwise = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]]) / 2
        before, after = camera.rays(np.stack([middles - clockwise, middles + clockwise]))
        normals = cross(before, after)
        pixel_angles = np.linalg.norm(normals, axis=-1)
        self.normals = normals / pixel_angles[..., None]  # Nx4x3, pointing into the box

        ray = unit((before + after).sum(axis=1))
        down = unit(cross(ray, IDENTITY[0]))
        self.ray_frames = np.stack([cross(down, ray), down, ray], axis=1)
        halves = np.abs(self.normals @ ray[..., None])[..., 0]
        self.extents = np.maximum(halves + np.roll(halves, 2, axis=1), 1e-6)  # Nx4 radians

        margin = _BORDER_MARGIN * max(camera.width, camera.height)
        self.cut = np.hstack(
            [boxes[:, :2] < margin, boxes[:, 2:] > np.array([camera.width, camera.height]) - margin]
        )
        self.stds = np.hypot(_EDGE_STD * self.extents, _EDGE_STD_PIXELS * pixel_angles)


class OutlineCue:
    linear = False

    def __init__(self, outline: Outline, rotations: np.ndarray) -> None:
        self._outline = outline
        self._leverage = np.abs(outline.normals[:, None] @ rotations) / 2  # NxRx4x3
        self._direction_gradients = (outline.normals @ outline.ray_frames[:, :2].transpose(0, 2, 1))[:, None]

    def reach(self, log_spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far the object extends from its centre towards each edge, and the gradient of that."""
        parts = (self._leverage * np.exp(log_spans)[..., None, :]) ** _ROUNDNESS
        total = parts.sum(axis=-1)
        reach = total ** (1 / _ROUNDNESS)
        return reach, parts * (reach / total)[..., None]

    def residuals(self, states: np.ndarray) -> Residuals:
        outline = self._outline
        reach, gradients = self.reach(states[..., LOG_SPANS])
        gaps = directions(states, outline.ray_frames) @ outline.normals.transpose(0, 2, 1) - reach
        slopes = np.zeros((*gaps.shape, STATE_SIZE))
        slopes[..., DIRECTION], slopes[..., LOG_SPANS] = self._direction_gradients, -gradients

        # An edge on the image border is only a bound: the object must reach it, and may go far past it.
        # The bound is a softplus, since steps would jump to and fro across a sharp corner.
        cut, extents = outline.cut[:, None], outline.extents[:, None]
        stds = np.where(cut, _CUT_STD * extents, outline.stds[:, None])
        shortfalls = gaps / (_BOUND_SOFTNESS * extents)
        bounds = np.logaddexp(0, shortfalls)
        errors = [(gaps + cut * _CUT_MEAN * extents) / stds, cut * bounds]
        gains = [1 / stds, cut * np.exp(shortfalls - bounds) / (_BOUND_SOFTNESS * extents)]
        jacobians = [slopes * gain[..., None] for gain in gains]
        return Residuals(np.concatenate(errors, axis=-1), np.concatenate(jacobians, axis=-2))
