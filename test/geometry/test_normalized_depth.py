from pathlib import Path

import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.geometry.ground import angles_from_up, up_from_angles
from ovmono3d_core.geometry.normalized_depth import pitch_factor
from ovmono3d_core.io.datasets import open_dataset

ROPE3D = Path(__file__).parents[3] / "shared/data/rope3d"


def pitch_factors(rays, up):
    return np.apply_along_axis(pitch_factor, -1, rays, up)


def depths_by_equation_8(camera, feet, heights, rays):
    """z = H / h x (cos θ - sin θ tan δ) x f, for the point H above each foot. h is measured along the
    picture's own downward direction, and in units of f."""
    plane = [
        (camera.project(at) - camera.K[:2, 2]) / np.diag(camera.K)[:2]
        for at in (feet, feet + np.outer(heights, camera.up))
    ]
    spans = (plane[1] - plane[0]) @ camera.up[:2] / np.linalg.norm(camera.up[:2])
    return heights / spans * pitch_factors(rays, camera.up)


def test_equation_8_is_exact_for_any_pitch_roll_and_focal_length():
    rng = np.random.default_rng(0)
    for pitch, roll, fx, fy in rng.uniform((-20, -180, 800, 800), (50, 180, 4000, 4000), (100, 4)):
        camera = Camera([[fx, 0, 900], [0, fy, 500], [0, 0, 1]], 1920, 1080, up_from_angles(pitch, roll))
        feet, heights = rng.uniform((-5, -5, 10), (5, 5, 150), (20, 3)), rng.uniform(0.2, 2, 20)
        depths = depths_by_equation_8(camera, feet, heights, camera.rays(camera.project(feet)))
        assert depths == pytest.approx(feet[:, 2] + heights * camera.up[2], rel=1e-8)


def test_without_roll_it_is_the_papers_factor_and_a_roll_only_turns_it():
    rng = np.random.default_rng(0)
    for pitch, roll in rng.uniform((-89, -180), (89, 180), (100, 2)):
        rays = rng.uniform((-1, -1, 0.5), (1, 1, 2), (4, 5, 3))
        theta, cos, sin = np.radians(pitch), np.cos(np.radians(roll)), np.sin(np.radians(roll))
        expected = np.cos(theta) - np.sin(theta) * rays[..., 1] / rays[..., 2]
        rolled = rays @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        assert pitch_factors(rays, up_from_angles(pitch)) == pytest.approx(expected)
        assert pitch_factors(3 * rolled, up_from_angles(pitch, roll)) == pytest.approx(expected)


def test_it_is_one_when_level_and_zero_under_the_camera():
    assert pitch_factors(np.array([[0.3, -0.4, 1.0]]), up_from_angles(0, 30)) == pytest.approx([1])
    for up in up_from_angles(60, 20), np.array([0.0, 0.0, -1.0]):
        assert pitch_factors(-up, up) == pytest.approx(0)


@pytest.mark.skipif(not ROPE3D.exists(), reason="needs the Rope3D frame in ../shared/data")
def test_equation_8_closes_on_a_real_rope3d_frame():
    (frame,) = open_dataset(ROPE3D).frames
    camera, boxes = frame.camera, frame.truths.boxes[frame.truths.boxes.sizes.any(axis=1)]
    halves = boxes.sizes[:, 2] / 2
    feet = boxes.centers - np.outer(halves, camera.up)
    assert len(boxes) == 40 and angles_from_up(camera.up)[0] == pytest.approx(12.265, abs=1e-3)

    def worst_error(rays):
        return abs(depths_by_equation_8(camera, feet, halves, rays) / boxes.centers[:, 2] - 1).max()

    assert worst_error(feet) < 6e-5
    assert (
        0.004 < worst_error(boxes.centers) < 0.01
    )  # MonoUNI's code takes δ at the centre; its paper, the foot
    top_and_bottom = camera.rays(np.array([[camera.K[0, 2], 0], [camera.K[0, 2], 1080]]))
    assert pitch_factors(top_and_bottom, camera.up) == pytest.approx([1.017, 0.939], abs=5e-4)
