"""The 2D box as a cue. Each edge and the camera centre span a plane that the object touches."""

import math
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import compiled, inner
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.vec3 import (
    ZERO,
    Mat3,
    Vec3,
    absolute,
    combine,
    dot,
    exp,
    mat,
    multiply,
    scale,
    vec,
)
from ovmono3d_core.lift.fusion.state import Residual, State, direction, joined

OUTLINE_MEASUREMENTS = 8  # for each edge, where it is and that it is reached
# Real objects fill less than their cuboids: 1 is a cuboid's outline and 2 an ellipsoid's.
_ROUNDNESS = 1.17
_EDGE_STD = 0.045  # of the box's extent across that edge
_EDGE_STD_PIXELS = 1.5
_CUT_MEAN, _CUT_STD = 0.25, 0.8  # how far the object goes on past the border, in extents
_BOUND_SOFTNESS = 0.07  # in extents
_BORDER_MARGIN = 0.016  # of the image's long side


class Edges(NamedTuple):
    """Those of one box or, with a leading axis, of several. They are left, top, right and bottom."""

    normals: np.ndarray  # 4x3, pointing into the box
    extents: np.ndarray  # 4: radians across the box
    stds: np.ndarray  # 4
    cut: np.ndarray  # 4: whether it lies on the image's border


class Outline(NamedTuple):
    """What N boxes say by themselves."""

    ray_frames: np.ndarray  # Nx3x3
    edges: Edges

    @classmethod
    def of(cls, camera: Camera, boxes: np.ndarray) -> "Outline":
        middles = np.repeat(((boxes[:, :2] + boxes[:, 2:]) / 2)[:, None], 4, axis=1)
        middles[:, range(4), [0, 1, 0, 1]] = boxes
        # Each plane follows its edge's direction at the middle, which is exact without distortion.
        clockwise = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]]) / 2
        before, after = camera.rays(np.stack([middles - clockwise, middles + clockwise]))
        normals, pixel_angles = _normalized(np.cross(before, after))
        ray, _ = _normalized((before + after).sum(axis=1))
        down, _ = _normalized(np.cross(ray, (1, 0, 0)))
        halves = np.abs(normals @ ray[..., None])[..., 0]
        extents = np.maximum(halves + np.roll(halves, 2, axis=1), 1e-6)

        margin = _BORDER_MARGIN * max(camera.width, camera.height)
        cut = np.hstack(
            [boxes[:, :2] < margin, boxes[:, 2:] > np.array([camera.width, camera.height]) - margin]
        )
        stds = np.hypot(_EDGE_STD * extents, _EDGE_STD_PIXELS * pixel_angles)
        return cls(np.stack([np.cross(down, ray), down, ray], axis=1), Edges(normals, extents, stds, cut))


def _normalized(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.linalg.norm(vectors, axis=-1)
    return vectors / lengths[..., None], lengths


@inner
def edges_of(outline: Outline, row: int) -> Edges:
    normals, extents, stds, cut = outline.edges
    return Edges(normals[row], extents[row], stds[row], cut[row])


@inner
def _reach(normal: Vec3, rotation: Mat3, log_sides: Vec3) -> tuple[float, Vec3]:
    """How far the object extends from its centre towards an edge, and the gradient of that."""
    x, y, z = scale(0.5, multiply(absolute(combine(normal, rotation)), exp(log_sides)))
    parts = x**_ROUNDNESS, y**_ROUNDNESS, z**_ROUNDNESS
    reach = sum(parts) ** (1 / _ROUNDNESS)
    return reach, scale(reach / sum(parts), parts)


@compiled
def reaches(normals: np.ndarray, rotations: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
    """NxRx4: how far each of N objects, at each of R rotations, extends towards each edge of its box."""
    table = np.empty((len(normals), len(rotations), 4))
    for row, turn, edge in np.ndindex(table.shape):
        table[row, turn, edge], _ = _reach(vec(normals[row, edge]), mat(rotations[turn]), vec(log_sizes[row]))
    return table


@inner
def outline_residual(edges: Edges, number: int, ray_frame: Mat3, rotation: Mat3, state: State) -> Residual:
    """An edge on the image's border is only a bound: the object must reach it, and may go far past it."""
    is_bound, edge = divmod(number, 4)
    normal, extent, cut = vec(edges.normals[edge]), edges.extents[edge], edges.cut[edge]
    if is_bound and not cut:
        return Residual(0.0, joined(ZERO, ZERO))
    reach, gradient = _reach(normal, rotation, state[3:])
    gap = dot(direction(state, ray_frame), normal) - reach
    if is_bound:  # a softplus, since steps would jump to and fro across a sharp corner
        shortfall = gap / (_BOUND_SOFTNESS * extent)
        error = np.logaddexp(0.0, shortfall)
        gain = math.exp(shortfall - error) / (_BOUND_SOFTNESS * extent)
    else:
        gain = 1 / (_CUT_STD * extent if cut else edges.stds[edge])
        error = gain * (gap + cut * _CUT_MEAN * extent)
    offsets = dot(normal, ray_frame[0]), dot(normal, ray_frame[1]), 0.0
    return Residual(error, joined(scale(gain, offsets), scale(-gain, gradient)))
