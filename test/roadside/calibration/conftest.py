import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations

SIZES = {"car": (4.4, 1.8, 1.55), "person": (0.5, 0.5, 1.72)}


@pytest.fixture
def pole():
    def camera(height=7.0, pitch=12.0, roll=0.0, focal=2200.0, distortion=None):
        matrix = [[focal, 0, 960], [0, focal, 540], [0, 0, 1]]
        return Camera(matrix, 1920, 1080, distortion=distortion).mounted(height, pitch, roll)

    return camera


@pytest.fixture
def traffic():
    """One frame's 2D boxes, as a detector might give them: noisy, and some of them only of a part."""

    def frame(camera, rng, count=12, where=((0, 0), (1920, 1080)), scale=1.0, boxy=False):
        rays = camera.rays(rng.uniform(*where, (count, 2)))
        drops = -rays @ camera.up
        rays, drops = rays[drops > 0.03], drops[drops > 0.03]
        labels = rng.choice(list(SIZES), len(rays), p=(0.8, 0.2)).tolist()
        sizes = scale * np.reshape([SIZES[label] for label in labels], (-1, 3))
        sizes *= rng.lognormal(0, 0.05, (len(rays), 1)) * rng.lognormal(0, 0.04, sizes.shape)
        centers = rays * (camera.ground[3] / drops)[:, None] + camera.up * sizes[:, 2:] / 2
        rotations = upright_rotations(camera.up, rng.uniform(0, np.pi, len(rays)))
        body = corners(centers - camera.up * sizes[:, 2:] * 0.15, sizes * (1, 1, 0.4), rotations)
        cabin_and_wheels = corners(centers, sizes * (1 if boxy else (0.55, 0.85, 1)), rotations)
        boxes, _ = outlines(camera, np.hstack([body, cabin_and_wheels]))
        extents = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        shrink = np.where(rng.random((len(rays), 1)) < 0.1, 0.25, 0)
        boxes += extents * (shrink * [1, 1, -1, -1] + rng.normal(0, 0.025, boxes.shape))
        return Detections.without_covariance(labels, np.ones(len(rays)), boxes, centers, sizes, rotations)

    return frame
