"""A room of textured planes with one poster in it, and a detector that knows where the poster is."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera, Detections
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.stream import Stream, StreamSettings

CAMERA = Camera([[260, 0, 160], [0, 260, 120], [0, 0, 1]], 320, 240)
SIZE, FLOOR = np.array([0.02, 0.7, 0.7]), 0.85  # the poster faces along z, and stands on the floor


def texture(seed, side=256):
    blocks = np.random.default_rng(seed).integers(30, 226, (side // 16, side // 16), np.uint8)
    return cv2.GaussianBlur(cv2.resize(blocks, (side, side), interpolation=cv2.INTER_NEAREST), (0, 0), 1.5)


def paint(picture, pose, pattern, corner, across, down):
    """The world is in optical axes: x right, y down, z ahead."""
    plane = np.column_stack(
        [np.divide(across, len(pattern)), np.divide(down, len(pattern)), corner - pose[:3, 3]]
    )
    homography = CAMERA.K @ pose[:3, :3].T @ plane
    cv2.warpPerspective(pattern, homography, (320, 240), picture, borderMode=cv2.BORDER_TRANSPARENT)


@dataclass
class World:
    """`poster` is its centre, or None. The detector's range is off by `scale`, and states `deviation`."""

    poster: np.ndarray | None = field(default_factory=lambda: np.array([0.3, 0.5, 3.0]))
    pattern: np.ndarray = field(default_factory=lambda: texture(3, 128))
    wall: np.ndarray = field(default_factory=lambda: texture(1, 1024))
    floor: np.ndarray = field(default_factory=lambda: texture(2, 1024))
    post: float | None = None  # the x of a post a metre in front of the poster
    scale: float = 1.3
    deviation: float = 0.2
    score: float = 0.9
    label: str = "poster"
    is_detected: bool = True
    settings: DetectorSettings = field(default_factory=lambda: DetectorSettings(prompts="poster, sign"))
    runs: int = 0

    def __post_init__(self):
        self.found = {}

    def stream(self, executor=None, **settings):
        return Stream(self, StreamSettings(**settings), executor)

    def picture(self, pose):
        gray = np.full((240, 320), 128, np.uint8)
        paint(gray, pose, self.wall, np.array([-8, -8, 6]), (16, 0, 0), (0, 16, 0))
        paint(gray, pose, self.floor, np.array([-4, FLOOR, 6]), (8, 0, 0), (0, 0, -4.5))
        if self.poster is not None:
            paint(gray, pose, self.pattern, self.poster - (0.35, 0.35, 0), (0.7, 0, 0), (0, 0.7, 0))
        if self.post is not None:
            paint(gray, pose, texture(4, 128)[:, :24], np.array([self.post, 0, 2]), (0.8, 0, 0), (0, 0.8, 0))
        rgb = cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)
        self.mark(rgb, pose)
        return rgb

    def mark(self, rgb, pose):
        self.found[hash(rgb.tobytes())] = self.detections(pose)

    def detections(self, pose):
        if self.poster is None or not self.is_detected:
            return Detections.empty()
        center, rotation = (
            (self.poster - pose[:3, 3]) @ pose[:3, :3],
            pose[:3, :3].T @ upright_rotations(UPRIGHT, 0.0),
        )
        box, _ = outlines(CAMERA, corners(center, SIZE, rotation)[None])
        center = center * self.scale
        covariance = self.deviation**2 * np.outer(center, center) + 0.02**2 * np.eye(3)
        return Detections(
            [self.label],
            [self.score],
            box,
            [center],
            [SIZE * self.scale],
            [rotation],
            [covariance],
            [np.eye(3)],
        )

    def timed(self, rgb, camera, depth=None):
        self.runs += 1
        return self.found[hash(rgb.tobytes())], {"network": 0.0}

    camera = CAMERA

    @staticmethod
    def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0, yaw, 0]).as_matrix(), (x, y, z)
        return pose


@pytest.fixture
def world():
    return World()
