"""What is to be drawn. The world has z up and its ground at z = 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import level_axes

# A paint is red, green, blue and a layer: a texture's, a photo's from FIRST_PHOTO on, or one of these.
PLAIN, TINTED, OWN = -1, -2, -3
FIRST_PHOTO = 4096
Paint = tuple[float, ...]
UNPAINTED: Paint = (1, 1, 1, OWN)


def about_z(yaw: float) -> np.ndarray:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


@dataclass
class Item:
    """An asset stretched to fill a cuboid. One with no category is scenery, and gets no label."""

    asset: int
    category: str
    size: np.ndarray
    center: np.ndarray
    rotation: np.ndarray
    paints: tuple[Paint, Paint] = (UNPAINTED, UNPAINTED)
    gloss: float = 0.0
    repeats: tuple[float, ...] = (1.0, 1.0, 0.0)  # of a paint's texture in a metre each way, and its offset
    glow: float = 0.0
    casts_shadow: bool = True
    warp: tuple[float, ...] = (0.0, 0.0, 0.0)  # from -1 to 1: moves the mesh's middle within its cuboid

    def rows(self, number: int, own_size: Sequence[float]) -> np.ndarray:
        rows = np.empty((9, 4), np.float32)
        rows[:3, :3], rows[:3, 3], rows[3, :3], rows[3, 3] = self.rotation, self.center, self.size, number
        rows[4:6], rows[6, :3], rows[6, 3] = self.paints, own_size / self.size, self.gloss
        rows[7], rows[8] = (*self.repeats, self.glow), (*self.warp, 0)
        return rows


@dataclass
class PlacedCamera:
    """A camera, which knows its `ground`, at a place in the world and facing a heading there."""

    camera: Camera
    eye: np.ndarray
    heading: float

    @cached_property
    def rotation(self) -> np.ndarray:
        """From the world's axes to the camera's."""
        assert self.camera.up is not None
        return level_axes(self.camera.up) @ about_z(self.heading).T

    def seen(self, points: np.ndarray) -> np.ndarray:
        return (points - self.eye) @ self.rotation.T

    def shows(self, points: np.ndarray) -> np.ndarray:
        pixels = self.camera.project(self.seen(points))
        return np.asarray(((pixels > 0) & (pixels < (self.camera.width, self.camera.height))).all(axis=-1))


@dataclass
class Light:
    """Shadows fall within `reach` of `focus`; the three lengths after it are how far they spread."""

    sun: np.ndarray
    sun_colour: np.ndarray
    ambient: np.ndarray
    lamp: np.ndarray
    focus: np.ndarray
    reach: float
    sun_blur: float
    sky_blur: float
    corner_blur: float
    haze: float
    bounce: float  # the share of the ambient light that reaches the ground under things
    stains: tuple[float, float, float]  # layer, repeats in a metre, strength
    reflected_photo: int


@dataclass
class Scene:
    view: PlacedCamera
    light: Light
    items: list[Item]
